"""Reads and writes at computed positions along some axes, and the check that they are in range."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from tracejit import ops
from tracejit.hlo import Computation, Instruction, Shape
from tracejit.ops.control import build_while, elements, placeholder
from tracejit.ops.ufunc_call import FLAG
from tracejit.rules import moves
from tracejit.rules.casts import DType
from tracejit.rules.intervals import interval
from tracejit.rules.reductions import shared_computation
from tracejit.rules.terms import Term, fail_if, select
from tracejit.rules.trace import CURRENT

# A write at this position is skipped.
NOWHERE = -1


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
        fail_if(outside if counts is None else outside & counts)
        trace.checked[key] = position.value, outside.value
    return position


def _numbers(
    rank: int, axes: Sequence[int], positions: Sequence[Instruction], place: int
) -> tuple[Instruction, tuple[int, ...], int]:
    """The index vectors, the result's dimensions that are taken whole, and the vectors' dimension."""
    batch = positions[0].dims
    columns = [moves.reshape(position, (*batch, 1)) for position in positions]
    vectors = positions[0] if len(positions) == 1 else moves.concatenate(columns, len(batch))
    whole = (axis if axis < place else axis + len(batch) for axis in range(rank - len(axes)))
    return vectors, tuple(whole), len(batch)


def gathered(
    x: Instruction, axes: Sequence[int], positions: Sequence[Instruction], place: int
) -> Instruction:
    """The positions have one shape, which goes after the first `place` of the axes that are left."""
    if not x.shape.size or not positions[0].shape.size:
        left = [size for axis, size in enumerate(x.dims) if axis not in axes]
        return moves.full((*left[:place], *positions[0].dims, *left[place:]), 0, x.dtype)
    vectors, whole, vector_dim = _numbers(len(x.dims), axes, positions, place)
    return ops.gather(
        x,
        vectors,
        offset_dims=whole,
        collapsed_slice_dims=tuple(axes),
        start_index_map=tuple(axes),
        index_vector_dim=vector_dim,
        slice_sizes=tuple(1 if axis in axes else size for axis, size in enumerate(x.dims)),
    )


@cache
def _replacing(dtype: DType) -> Computation:
    return shared_computation("replace", [dtype], lambda old, new: new)


def scattered(
    x: Instruction,
    axes: Sequence[int],
    positions: Sequence[Instruction],
    place: int,
    updates: Instruction,
    combine: Computation | None = None,
    unique: bool = False,
) -> Instruction:
    """Write what `gathered` reads, in C order. Without `combine`, the last write to a place wins."""
    if not x.shape.size or not updates.shape.size:
        return x
    vectors, whole, vector_dim = _numbers(len(x.dims), axes, positions, place)
    return ops.scatter(
        x,
        vectors,
        updates,
        update_window_dims=whole,
        inserted_window_dims=tuple(axes),
        scatter_dims_to_operand_dims=tuple(axes),
        index_vector_dim=vector_dim,
        to_apply=combine or _replacing(x.dtype),
        **({"unique_indices": True} if unique else {}),
    )


def vector_from_host(
    target: str, arguments: str, operands: Sequence[Instruction], shape: Shape
) -> tuple[Instruction, Instruction]:
    """A routine's vector followed by unspecified padding, and whether the routine raised."""
    call = ops.custom_call(
        *operands,
        custom_call_target=target,
        backend_config=f"{arguments} -> front()",
        shape=Shape.tuple_of([shape, FLAG]),
    )
    vector, failed = elements(call)
    return vector, failed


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
