"""What lets the code of `numpy.polynomial` be traced: its trimming of zero coefficients."""

import itertools
from collections.abc import Iterator
from typing import Any

from tracejit.errors import Unsupported
from tracejit.hlo import post_order
from tracejit.reasons import Reason
from tracejit.rules.core.abstract_values import Array
from tracejit.rules.core.context import CURRENT, Trace
from tracejit.rules.core.registry import rule_by_name
from tracejit.rules.host import sample_inputs
from tracejit.rules.numerics.searching import require_all

# A routine whose coefficients take more instructions than these compiles slowly, and is left to the host.
MAX_STEPS, MAX_STEPS_IF_TRIMMED = 400, 8
MAX_TRIMS = 40  # in one trace, for the same reason


def _trims(trace: Trace) -> Iterator[int]:
    return itertools.count(1)


@rule_by_name("numpy.polynomial.polyutils", "trimseq")
def _trimseq(seq: Any) -> Any:
    """If this call has no zero to trim, the program checks that no later call has one either."""
    if not isinstance(seq, Array) or seq.ndim != 1 or not seq.size:
        return NotImplemented
    if next(CURRENT.get().part(_trims)) > MAX_TRIMS:
        raise Unsupported(Reason.NO_RULE, f"it has over {MAX_TRIMS} steps of polynomial arithmetic")
    if seq.size == 1:
        return seq
    last: Any = seq[-1]
    steps = len(post_order([last.read()]))
    if steps <= MAX_STEPS and sample_inputs.likely(last.read()):
        require_all(last != 0, Reason.LENGTH_CHANGED)
        return seq
    if steps > MAX_STEPS_IF_TRIMMED:
        raise Unsupported(Reason.NO_RULE, "a polynomial's degree depends on a long computation")
    return NotImplemented
