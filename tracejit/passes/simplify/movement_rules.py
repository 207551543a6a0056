"""Rules for broadcasts, reshapes, transposes, reversals and tuples."""

import itertools
import operator
from collections.abc import Sequence

from tracejit import ops
from tracejit.hlo import OPS, Dims, Instruction, Kind
from tracejit.passes.lowering.flatten import forward_tuple_element
from tracejit.passes.simplify.rule_table import simplifies

_ELEMENTWISE = [op for op in OPS.values() if op.kind is Kind.ELEMENTWISE]


def sorting_order(values: Sequence[int]) -> Dims:
    """The positions of `values` from the least up. For a permutation, that is its inverse."""
    return tuple(sorted(range(len(values)), key=values.__getitem__))


def place_among(dims: Dims, wider: Dims) -> Dims | None:
    """Where each of `dims` lies in `wider`, if that only has more dimensions of size 1."""
    places: list[int] = []
    for axis, size in enumerate(wider):
        if len(places) < len(dims) and size == dims[len(places)]:
            places.append(axis)
        elif size != 1:
            return None
    return tuple(places) if len(places) == len(dims) else None


@simplifies(ops.copy)
def drop_copy(instruction: Instruction) -> Instruction | None:
    """Values are immutable: copies matter only once buffers are assigned."""
    return instruction.operands[0]


simplifies(ops.get_tuple_element)(forward_tuple_element)


@simplifies(ops.broadcast)
def sort_broadcast_dimensions(instruction: Instruction) -> Instruction | None:
    """The other rules count on this: it has run on every broadcast that they meet."""
    (x,), axes = instruction.operands, instruction.attrs["dimensions"]
    if len(axes) < 2 or axes == tuple(sorted(axes)):
        return None
    x = ops.transpose(x, dimensions=sorting_order(axes))
    return ops.broadcast(x, sizes=instruction.dims, dimensions=tuple(sorted(axes)))


@simplifies(ops.broadcast, ops.reshape, ops.slice_, ops.dynamic_slice, ops.concatenate)
def drop_move_to_same_shape(instruction: Instruction) -> Instruction | None:
    x = instruction.operands[0]
    return x if x.shape.dims == instruction.shape.dims else None


@simplifies(ops.broadcast)
def merge_into_broadcast(instruction: Instruction) -> Instruction | None:
    (x,), axes = instruction.operands, instruction.attrs["dimensions"]
    if x.op is ops.broadcast:
        merged = tuple(axes[axis] for axis in x.attrs["dimensions"])
        return ops.broadcast(x.operands[0], sizes=instruction.dims, dimensions=merged)
    if x.op is ops.reshape and x.shape.size == instruction.shape.size:
        return ops.reshape(x.operands[0], sizes=instruction.dims)
    return None


@simplifies(ops.reshape)
def merge_reshapes(instruction: Instruction) -> Instruction | None:
    (x,) = instruction.operands
    if x.op is ops.reshape or (x.op is ops.broadcast and x.operands[0].shape.size == x.shape.size):
        return ops.reshape(x.operands[0], sizes=instruction.dims)
    return None


@simplifies(ops.reshape)
def broadcast_to_new_axes(instruction: Instruction) -> Instruction | None:
    """A reshape that only adds dimensions of size 1 is a broadcast, and can sink like one."""
    (x,) = instruction.operands
    places = place_among(x.dims, instruction.dims)
    return None if places is None else ops.broadcast(x, sizes=instruction.dims, dimensions=places)


def _spans(dims: Dims) -> list[tuple[int, int]]:
    """A dimension comes through a reshape intact if the result has one with the same span."""
    return list(itertools.pairwise(itertools.accumulate(dims, operator.mul, initial=1)))


@simplifies(ops.reshape)
def sink_broadcast_below_reshape(instruction: Instruction) -> Instruction | None:
    (x,) = instruction.operands
    if x.op is not ops.broadcast:
        return None
    before, after = _spans(x.dims), _spans(instruction.dims)
    needed = [before[axis] for axis in x.attrs["dimensions"] if x.dims[axis] != 1]
    if not all(span in after for span in needed):
        return None
    axes = tuple(map(after.index, needed))
    source = ops.reshape(x.operands[0], sizes=tuple(instruction.dims[axis] for axis in axes))
    return ops.broadcast(source, sizes=instruction.dims, dimensions=axes)


@simplifies(ops.transpose)
def merge_into_transpose(instruction: Instruction) -> Instruction | None:
    (x,), order = instruction.operands, instruction.attrs["dimensions"]
    if x.op is ops.transpose:
        return ops.transpose(x.operands[0], dimensions=tuple(x.attrs["dimensions"][axis] for axis in order))
    if x.op is ops.broadcast:
        axes = tuple(map(order.index, x.attrs["dimensions"]))
        return ops.broadcast(x.operands[0], sizes=instruction.dims, dimensions=axes)
    if x.op is ops.iota:
        axis = order.index(x.attrs["iota_dimension"])
        return ops.iota(dtype=x.dtype, sizes=instruction.dims, iota_dimension=axis)
    return None


@simplifies(ops.transpose)
def reshape_for_trivial_transpose(instruction: Instruction) -> Instruction | None:
    (x,) = instruction.operands
    moved = [axis for axis in instruction.attrs["dimensions"] if x.dims[axis] != 1]
    return ops.reshape(x, sizes=instruction.dims) if moved == sorted(moved) else None


@simplifies(ops.reverse)
def merge_into_reverse(instruction: Instruction) -> Instruction | None:
    (x,), given = instruction.operands, instruction.attrs["dimensions"]
    axes = {axis for axis in given if x.dims[axis] > 1}
    if not axes:
        return x
    if x.op is ops.reverse:
        return ops.reverse(x.operands[0], dimensions=tuple(axes.symmetric_difference(x.attrs["dimensions"])))
    if x.op is ops.transpose:
        inner = tuple(x.attrs["dimensions"][axis] for axis in axes)
    elif x.op is ops.broadcast:
        inner = tuple(number for number, axis in enumerate(x.attrs["dimensions"]) if axis in axes)
    else:
        return None if given == tuple(sorted(axes)) else ops.reverse(x, dimensions=tuple(sorted(axes)))
    return x.op(ops.reverse(x.operands[0], dimensions=inner), **x.attrs)


@simplifies(*_ELEMENTWISE)
def sink_broadcasts(instruction: Instruction) -> Instruction | None:
    """Compute only along the dimensions in which some operand varies."""
    for operand in instruction.operands:
        if operand.op is not ops.broadcast:
            return None
    varying = tuple(sorted({axis for x in instruction.operands for axis in x.attrs["dimensions"]}))
    if len(varying) == len(instruction.dims):
        return None
    sizes = tuple(instruction.dims[axis] for axis in varying)
    operands = [
        ops.broadcast(x.operands[0], sizes=sizes, dimensions=tuple(map(varying.index, x.attrs["dimensions"])))
        for x in instruction.operands
    ]
    smaller = instruction.op(*operands, **instruction.attrs)
    return ops.broadcast(smaller, sizes=instruction.dims, dimensions=varying)


def before_transpose(operands: Sequence[Instruction]) -> tuple[Dims, list[Instruction]] | None:
    """The permutation that the operands share, and what they were before it.

    Broadcasts and iotas go along with any permutation, since they absorb its inverse.
    """
    order = None
    for x in operands:
        if x.op is ops.transpose and order in (None, x.attrs["dimensions"]):
            order = x.attrs["dimensions"]
        elif x.op is not ops.broadcast and x.op is not ops.iota:
            return None
    if order is None:
        return None
    return order, [ops.transpose(x, dimensions=sorting_order(order)) for x in operands]


@simplifies(*_ELEMENTWISE)
def sink_transposes(instruction: Instruction) -> Instruction | None:
    if (shared := before_transpose(instruction.operands)) is None:
        return None
    order, operands = shared
    return ops.transpose(instruction.op(*operands, **instruction.attrs), dimensions=order)


@simplifies(*_ELEMENTWISE)
def sink_reshapes(instruction: Instruction) -> Instruction | None:
    """Compute before a reshape that merges dimensions, so that it can meet its inverse and cancel."""
    varying = [x for x in instruction.operands if x.op is not ops.broadcast or x.operands[0].dims]
    if not varying or any(x.op is not ops.reshape for x in varying):
        return None
    dims = varying[0].operands[0].dims
    is_flattening = len(dims) > len(instruction.dims) and instruction.shape.size > 1
    if not is_flattening or any(x.operands[0].dims != dims for x in varying):
        return None
    operands = (
        x.operands[0] if x in varying else ops.broadcast(x.operands[0], sizes=dims, dimensions=())
        for x in instruction.operands
    )
    return ops.reshape(instruction.op(*operands, **instruction.attrs), sizes=instruction.dims)
