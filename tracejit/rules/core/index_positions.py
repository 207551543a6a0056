"""Works out the positions to read and write at, and checks that they are in range."""

import numpy as np

from tracejit import ops
from tracejit.hlo import Instruction
from tracejit.ops.primitives.loops import repeated
from tracejit.reasons import Reason
from tracejit.rules.core import moves
from tracejit.rules.core.context import CURRENT, interval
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

    def step(at: Instruction, count: Instruction, places: Instruction) -> list[Instruction]:
        chosen = Term(moves.reshape(ops.dynamic_slice(mask, at, dynamic_slice_sizes=(1,)), ()))
        found = ops.dynamic_update_slice(places, moves.reshape(at, (1,)), count)
        return [(Term(count) + chosen.to(np.int64)).value, found]

    return repeated(mask.shape.size, [ops.literal(0, np.int64), moves.full(mask.dims, 0, np.int64)], step)[1]
