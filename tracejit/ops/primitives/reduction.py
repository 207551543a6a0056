"""Reductions and products."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracejit.hlo import Computation, Dims, Instruction, Kind, Op, Shape
from tracejit.ops.building.scalar_computations import require_elementwise, without_branches
from tracejit.ops.building.shape_checks import (
    one_or_tuple,
    other_half,
    require,
    require_axes,
    require_same_dtype,
    scalars_of,
)
from tracejit.ops.evaluator import evaluate
from tracejit.ops.primitives import elementwise
from tracejit.ops.primitives.elementwise import Array
from tracejit.ops.primitives.leaves import literal
from tracejit.ops.primitives.structure import computation, require_signature

_ACCUMULATING: dict[Op | None, np.ufunc] = {
    elementwise.add: np.add,
    elementwise.multiply: np.multiply,
    elementwise.and_: np.bitwise_and,
    elementwise.or_: np.bitwise_or,
    elementwise.xor: np.bitwise_xor,
}


def other_axes(rank: int, axes: Sequence[int]) -> Dims:
    return tuple(axis for axis in range(rank) if axis not in axes)


def require_combiner(to_apply: Computation, operands: Sequence[Shape]) -> None:
    """A combiner takes a total and then an element for each array, and gives the new totals."""
    scalars = scalars_of(operands)
    require_signature(to_apply, scalars * 2)
    require(list(to_apply.root.shape.arrays) == scalars, f"{to_apply.name} must return what it accumulates")
    require_elementwise(to_apply)


def combine(to_apply: Computation, left: Sequence[Array], right: Sequence[Array]) -> list[Array]:
    """Apply a scalar computation to whole arrays."""
    result = evaluate(without_branches(to_apply), *left, *right)
    return [np.broadcast_to(r, left[0].shape) for r in (result if isinstance(result, tuple) else [result])]


def combined_at(flat: Array, places: Array, values: Array, to_apply: Computation) -> Array:
    """Combines each value into its place in `flat`, in order, and gives `flat`."""
    while len(places):
        # Each round applies the earliest remaining update of every element.
        targets, first = np.unique(places, return_index=True)
        (flat[targets],) = combine(to_apply, [flat[targets]], [values[first]])
        places, values = np.delete(places, first), np.delete(values, first)
    return flat


def reduced_arrays(operands: Sequence[Shape], to_apply: Computation) -> Sequence[Shape]:
    """The first half of a reduction's operands, once all are checked."""
    require(operands and len(operands) % 2 == 0, "needs one initial value for each array")
    arrays, initial = operands[: len(operands) // 2], operands[len(operands) // 2 :]
    require(all(array.dims == arrays[0].dims for array in arrays), "dimensions differ")
    require(list(initial) == scalars_of(arrays), "initial values must be scalars of the arrays' types")
    require_combiner(to_apply, arrays)
    return arrays


def _reduce_shape(*operands: Shape, dimensions: Dims, to_apply: Computation, in_order: bool = False) -> Shape:
    """Combines N arrays along `dimensions`, in any order unless `in_order`. N identities follow them."""
    arrays = reduced_arrays(operands, to_apply)
    require_axes(dimensions, arrays[0].rank)
    kept = tuple(arrays[0].dims[axis] for axis in other_axes(arrays[0].rank, dimensions))
    return one_or_tuple([Shape(array.dtype, kept) for array in arrays])


def _grouped(x: Array, *groups: Dims) -> Array:
    """One dimension for each group of axes."""
    return x.transpose(sum(groups, ())).reshape([math.prod(x.shape[axis] for axis in g) for g in groups])


def plain_operation(to_apply: Computation) -> Op | None:
    """The operation that a combiner applies to its two parameters, if that is all it does."""
    return to_apply.root.op if list(to_apply.root.operands) == list(to_apply.parameters) else None


def accumulated(to_apply: Computation, rows: Sequence[Array]) -> Sequence[Array]:
    """The total after each step along the first axis. The arrays may be overwritten."""
    if ufunc := _ACCUMULATING.get(plain_operation(to_apply)):
        return [ufunc.accumulate(rows[0], dtype=rows[0].dtype)]
    for at in range(1, len(rows[0])):
        totals = combine(to_apply, [r[at - 1, ...] for r in rows], [r[at, ...] for r in rows])
        for r, total in zip(rows, totals):
            r[at] = total
    return rows


def is_in_order(node: Instruction) -> bool:
    """Whether this is a reduction or a scan that takes its elements one after another, in C order."""
    return node.op.kind is Kind.REDUCTION and (node.op is not reduce or node.attrs.get("in_order", False))


def _reduce(*operands: Array, dimensions: Dims, to_apply: Computation, in_order: bool = False) -> Any:
    arrays, initial = operands[: len(operands) // 2], operands[len(operands) // 2 :]
    kept = other_axes(arrays[0].ndim, dimensions)
    rows = [_grouped(array, tuple(sorted(dimensions)), kept) for array in arrays]
    rows = [np.concatenate([np.full((1, r.shape[1]), value), r]) for r, value in zip(rows, initial)]
    if in_order:
        rows = [r[-1:] for r in accumulated(to_apply, rows)]
    while (count := len(rows[0])) > 1:
        paired = combine(to_apply, [r[: count - 1 : 2] for r in rows], [r[1::2] for r in rows])
        rows = [np.concatenate([pair, r[count - count % 2 :]]) for pair, r in zip(paired, rows)]
    results = tuple(r.reshape([arrays[0].shape[axis] for axis in kept]) for r in rows)
    return results[0] if len(results) == 1 else results


def _dot_shape(
    lhs: Shape,
    rhs: Shape,
    *,
    lhs_contracting_dims: Dims,
    rhs_contracting_dims: Dims,
    lhs_batch_dims: Dims = (),
    rhs_batch_dims: Dims = (),
) -> Shape:
    """Sums of products. It has the batch dimensions, then the left operand's free ones, then the right's."""
    require_same_dtype(lhs, rhs)
    left, right = lhs_batch_dims + lhs_contracting_dims, rhs_batch_dims + rhs_contracting_dims
    require_axes(left, lhs.rank)
    require_axes(right, rhs.rank)
    require(len(lhs_batch_dims) == len(rhs_batch_dims), "the numbers of batch dimensions differ")
    require([lhs.dims[a] for a in left] == [rhs.dims[a] for a in right], "paired dimensions differ")
    from_left = [lhs.dims[axis] for axis in lhs_batch_dims + other_axes(lhs.rank, left)]
    return Shape(lhs.dtype, (*from_left, *(rhs.dims[axis] for axis in other_axes(rhs.rank, right))))


def dot_axes(lhs_rank: int, rhs_rank: int, attrs: Any) -> list[tuple[Dims, Dims, Dims]]:
    """The (batch, free, contracting) dimensions of a dot's left operand, then of its right."""
    sides = []
    for side, rank in (("lhs", lhs_rank), ("rhs", rhs_rank)):
        batch, contracting = attrs.get(f"{side}_batch_dims", ()), attrs[f"{side}_contracting_dims"]
        sides.append((batch, other_axes(rank, batch + contracting), contracting))
    return sides


def _dot(lhs: Array, rhs: Array, **attrs: Dims) -> Array:
    left, right = dot_axes(lhs.ndim, rhs.ndim, attrs)
    shape = _dot_shape(Shape(lhs.dtype, lhs.shape), Shape(rhs.dtype, rhs.shape), **attrs)
    return (_grouped(lhs, *left) @ _grouped(rhs, *right).swapaxes(1, 2)).reshape(shape.dims)


reduce = Op("reduce", Kind.REDUCTION, _reduce_shape, _reduce, passes=scalars_of, partners=other_half)
dot = Op("dot", Kind.OPAQUE, _dot_shape, _dot, 2)


def summed(x: Instruction, axes: Dims) -> Instruction:
    """The sum along these axes, which for booleans is their `or`."""
    plus = elementwise.or_ if x.dtype.kind == "b" else elementwise.add
    combiner = computation(plus.opcode, [Shape(x.dtype)] * 2, plus)
    return reduce(x, literal(0, x.dtype), dimensions=axes, to_apply=combiner)
