"""Sorting by any comparator."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tracejit.hlo import Computation, Dims, Instruction, Shape, post_order
from tracejit.ops.building.shape_checks import alone, one_or_tuple, require, require_axes
from tracejit.ops.building.terms import Term
from tracejit.ops.composites.batched_indexing import taken
from tracejit.ops.composites.calls import mapped
from tracejit.ops.composites.composite import composite
from tracejit.ops.primitives import structure
from tracejit.ops.primitives.control import PRED
from tracejit.ops.primitives.elementwise import compare, convert, select
from tracejit.ops.primitives.leaves import iota, literal
from tracejit.ops.primitives.loops import repeated
from tracejit.ops.primitives.movement import broadcast, dynamic_slice, reshape, slice_


def _pairs(shapes: Sequence[Shape]) -> list[Shape]:
    return [Shape(shape.dtype) for shape in shapes for _ in range(2)]


def _sort_shape(*operands: Shape, dimensions: Dims, to_apply: Computation, is_stable: bool = False) -> Shape:
    """Sorts arrays together along one dimension, always stably. `to_apply(a0, b0, a1, b1, ...)` says
    whether `a` goes before `b`."""
    require(operands and len(dimensions) == 1, "sorts one or more arrays along one dimension")
    require(all(x.dims == operands[0].dims for x in operands), "dimensions differ")
    require_axes(dimensions, operands[0].rank)
    structure.require_signature(to_apply, _pairs(operands))
    require(to_apply.root.shape == PRED, f"{to_apply.name} must return pred[]")
    return one_or_tuple(operands)


def positions_along(dims: Dims, axis: int) -> Term:
    """Each element's index along the axis, in a type that is narrow yet leaves room to compute."""
    dtype = np.dtype(np.int32 if dims[axis] <= 2**30 else np.int64)
    return Term(iota(dtype=dtype, sizes=dims, iota_dimension=axis))


def _by_network(*operands: Instruction, dimensions: Dims, to_apply: Computation, **_: Any) -> Instruction:
    """A bitonic network whose exchanges all point one way, so that those past the end can be left out.

    Only what the comparator reads goes through it, with the first positions, which break ties.
    """
    (axis,), dims = dimensions, operands[0].dims
    if 0 in dims or dims[axis] == 1:
        return structure.together(operands)
    levels, read = (dims[axis] - 1).bit_length(), set(post_order([to_apply.root]))
    keys = [n for n in range(len(operands)) if read.intersection(to_apply.parameters[2 * n : 2 * n + 2])]
    start = positions_along(dims, axis)
    masks = []  # for each stage, the bits in which an element's position differs from its partner's
    for level in range(levels):
        masks += [(2 << level) - 1, *(1 << bit for bit in reversed(range(level)))]

    def precedes(first: Sequence[Instruction], second: Sequence[Instruction]) -> Term:
        pairs = dict(zip(keys, zip(first, second)))
        arguments = [x for n, unread in enumerate(operands) for x in pairs.get(n, (unread, unread))]
        return Term(mapped(*arguments, to_apply=to_apply))

    def exchange(stage: Instruction, *mine: Instruction) -> list[Instruction]:
        mask = dynamic_slice(literal(masks, start.dtype), stage, dynamic_slice_sizes=(1,))
        at = positions_along(dims, axis)
        across = at ^ Term(broadcast(reshape(mask, sizes=()), sizes=dims, dimensions=()))
        theirs = [taken(x, across.value, axis) for x in mine]
        low = [select((at < across).value, a, b) for a, b in zip(mine, theirs)]
        high = [select((at < across).value, b, a) for a, b in zip(mine, theirs)]
        swap = precedes(high, low) | (~precedes(low, high) & (Term(high[-1]) < Term(low[-1])))
        swap &= across < dims[axis]
        return [select(swap.value, b, a) for a, b in zip(mine, theirs)]

    *ordered, origins = repeated(len(masks), [*(operands[n] for n in keys), start.value], exchange)
    done = dict(zip(keys, ordered))
    return structure.together([done.get(n) or taken(x, origins, axis) for n, x in enumerate(operands)])


def _top_shape(x: Shape, *, k: int, largest: bool = True) -> Shape:
    """The `k` largest or smallest along the last dimension, in total order, and their s32 positions."""
    require(x.dtype.kind != "c", "complex numbers have no order")
    require(x.rank and 0 <= k <= x.dims[-1] < 2**31, f"its last dimension does not have {k} elements")
    return Shape.tuple_of(Shape.array(dtype, (*x.dims[:-1], k)) for dtype in (x.dtype, np.dtype(np.int32)))


def _top(x: Instruction, *, k: int, largest: bool = True) -> Instruction:
    last = len(x.dims) - 1
    positions = positions_along(x.dims, last).to(np.int32).value
    before = structure.computation(
        "before",
        _pairs([x.shape, positions.shape]),
        lambda a, b, *_: compare(a, b, direction="GT" if largest else "LT", type="TOTALORDER"),
    )
    order = structure.get_tuple_element(sort(x, positions, dimensions=(last,), to_apply=before), index=1)
    order = slice_(order, slice=tuple((0, size, 1) for size in (*x.dims[:-1], k)))
    return structure.tuple_(taken(x, order, last) if x.shape.size else convert(order, dtype=x.dtype), order)


sort = composite("sort", _sort_shape, _by_network, passes=_pairs, partners=alone)
topk = composite("topk", _top_shape, _top, arity=1)
