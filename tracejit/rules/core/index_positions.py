"""Works out the positions to read and write at, and checks that they are in range."""

import numpy as np

from tracejit import ops
from tracejit.hlo import Instruction
from tracejit.ops.primitives.control import build_while, placeholder
from tracejit.reasons import Reason
from tracejit.rules.core import moves
from tracejit.rules.core.context import CURRENT
from tracejit.rules.core.intervals import interval
from tracejit.rules.core.traced_terms import Term, fail_if, select


def in_range(index: Term, size: int | Instruction, counts: Term | None = None) -> Term:
    """Indices counted from the start. The call fails if one that `counts` is out of range."""
    trace, key = CURRENT.get(), (index.value, size)
    if counts is None and key in trace.checked and trace.has_failure(trace.checked[key][1]):
        return Term(trace.checked[key][0])
    low, high = interval(index.value)
    limit = index.filled(size) if isinstance(size, int) else Term(size).spread(index)
    least = size if isinstance(size, int) else interval(size)[0]
    # One unsigned test lets an ordinary index pass both the wrap and the check.
    wraps = index < 0 if index.value.dims else index.bits("u") >= limit.bits("u")
    position = index if low >= 0 else select(wraps, index + limit, index)
    if low < -least or high >= least:
        outside = position.bits("u") >= limit.bits("u")
        fail_if(outside if counts is None else outside & counts, Reason.INDEX_OUT_OF_RANGE)
        trace.checked[key] = position.value, outside.value
    return position


def true_places(mask: Instruction) -> Instruction:
    """Where a vector is true, followed by unspecified padding. It takes one pass, with no branch."""
    (size,), zero = mask.dims, ops.literal(0, np.int64)
    blank = moves.full((size,), 0, np.int64)
    turn, count, places = (placeholder(x.shape) for x in (zero, zero, blank))
    chosen = moves.reshape(ops.dynamic_slice(mask, turn, dynamic_slice_sizes=(1,)), ())
    following = [
        (Term(turn) + 1).value,
        (Term(count) + Term(chosen).to(np.int64)).value,
        ops.dynamic_update_slice(places, moves.reshape(turn, (1,)), count),
    ]
    more = (Term(turn) < size).value
    return build_while(
        [zero, zero, blank], [turn, count, places], more, following, lambda x: x.serial > turn.serial, size
    )[-1]
