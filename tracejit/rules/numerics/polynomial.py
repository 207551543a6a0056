"""What lets the code of `numpy.polynomial` be traced: its trimming of zero coefficients."""

from typing import Any

from tracejit.errors import Unsupported
from tracejit.hlo.module import post_order
from tracejit.rules.core.abstract_values import Array
from tracejit.rules.core.context import CURRENT
from tracejit.rules.core.registry import rule_by_name
from tracejit.rules.host import sample_inputs
from tracejit.rules.numerics.searching import require_all

# A routine whose coefficients take more instructions than these compiles slowly, and is left to the host.
MAX_STEPS, MAX_STEPS_IF_TRIMMED = 400, 8
MAX_TRIMS = 40  # in one trace, for the same reason


@rule_by_name("numpy.polynomial.polyutils", "trimseq")
def _trimseq(seq: Any) -> Any:
    """If the traced call has nothing to trim, calls that have run plainly."""
    if not isinstance(seq, Array) or seq.ndim != 1 or not seq.size:
        return NotImplemented
    trace = CURRENT.get()
    trace.trims += 1
    if trace.trims > MAX_TRIMS:
        raise Unsupported(f"trimming coefficients more than {MAX_TRIMS} times is not compiled")
    if seq.size == 1:
        return seq
    last: Any = seq[-1]
    steps = len(post_order([last.read()]))
    if steps <= MAX_STEPS and sample_inputs.likely(last.read()):
        require_all(last != 0)
        return seq
    if steps > MAX_STEPS_IF_TRIMMED:
        raise Unsupported("trimming the coefficients of a long computation is not compiled")
    return NotImplemented
