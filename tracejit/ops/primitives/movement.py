"""Operations whose every element is a copy of one operand element."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tracejit.hlo import Dims, Instruction, Kind, Op, Shape, Spelling
from tracejit.hlo.index import ZERO, Index, Position, linear
from tracejit.ops.building.shape_checks import alone, require, require_axes, require_same_dtype
from tracejit.ops.primitives.elementwise import Array

Triples = tuple[tuple[int, int, int], ...]


class Read(NamedTuple):
    """The element is `operand[position]` if every test is >= 0. The first such read counts.

    Where a read does not count, its position may be out of range.
    """

    operand: Instruction
    position: Position
    tests: tuple[Index, ...] = ()


# Gives an element of an integer operand as an index.
Fetch = Callable[[Instruction, Position], Index]


def _broadcast_shape(x: Shape, *, sizes: Dims, dimensions: Dims) -> Shape:
    """Repeats it to `sizes`. Its dimension `i` becomes `dimensions[i]` of the result."""
    require_axes(dimensions, len(sizes))
    require(tuple(sizes[axis] for axis in dimensions) == x.dims, f"does not fit {sizes} at {dimensions}")
    return Shape.array(x.dtype, sizes)


def _broadcast(x: Array, *, sizes: Dims, dimensions: Dims) -> Array:
    new_axes = tuple(axis for axis in range(len(sizes)) if axis not in dimensions)
    return np.broadcast_to(np.expand_dims(x.transpose(np.argsort(dimensions)), new_axes), sizes)


def _broadcast_reads(node: Instruction, at: Position, fetch: Fetch) -> list[Read]:
    return [Read(node.operands[0], tuple(at[axis] for axis in node.attrs["dimensions"]))]


def _reshape_shape(x: Shape, *, sizes: Dims) -> Shape:
    """The same elements, in C order, with other dimensions."""
    require(math.prod(sizes) == x.size, f"cannot become {sizes}")
    return Shape.array(x.dtype, sizes)


def _reshape_reads(node: Instruction, at: Position, fetch: Fetch) -> list[Read]:
    """Each run of dimensions with the same product on both sides is mapped by itself."""
    source = node.operands[0]
    position = [ZERO] * len(source.dims)
    old = [axis for axis, size in enumerate(source.dims) if size > 1]
    new = [axis for axis, size in enumerate(node.dims) if size > 1]
    while old:
        axes: list[int] = []
        parts, old_size, new_size = [], 1, 1
        while not axes or old_size != new_size:
            if old_size <= new_size:
                axes.append(old.pop())
                old_size *= source.dims[axes[-1]]
            else:
                parts.append((at[new[-1]], new_size))
                new_size *= node.dims[new.pop()]
        flat = linear(parts)
        for axis in axes[:-1]:
            flat, position[axis] = divmod(flat, source.dims[axis])
        position[axes[-1]] = flat
    return [Read(source, tuple(position))]


def _transpose_shape(x: Shape, *, dimensions: Dims) -> Shape:
    """Dimension `i` of the result is `dimensions[i]` of the operand."""
    require(sorted(dimensions) == list(range(x.rank)), f"{dimensions} is not a permutation of its dimensions")
    return Shape(x.dtype, tuple(x.dims[axis] for axis in dimensions))


def _transpose_reads(node: Instruction, at: Position, fetch: Fetch) -> list[Read]:
    order = node.attrs["dimensions"]
    return [Read(node.operands[0], tuple(at[order.index(axis)] for axis in range(len(at))))]


def _reverse_shape(x: Shape, *, dimensions: Dims) -> Shape:
    """Reverses the order along these dimensions."""
    require_axes(dimensions, x.rank)
    return Shape(x.dtype, x.dims)


def _reverse_reads(node: Instruction, at: Position, fetch: Fetch) -> list[Read]:
    flipped = node.attrs["dimensions"]
    position = (node.dims[axis] - 1 - index if axis in flipped else index for axis, index in enumerate(at))
    return [Read(node.operands[0], tuple(position))]


def _slice_shape(x: Shape, *, slice: Triples) -> Shape:
    """A block of it. `slice` has (start, limit, stride) for each dimension."""
    require(len(slice) == x.rank, "needs one range for each dimension")
    for (start, limit, stride), size in zip(slice, x.dims):
        require(0 <= start <= limit <= size and stride > 0, f"[{start}:{limit}:{stride}] is out of range")
    return Shape(x.dtype, tuple(len(range(*bounds)) for bounds in slice))


def _slice(x: Array, **attrs: Triples) -> Array:
    return x[tuple(slice(*bounds) for bounds in attrs["slice"])]


def _slice_reads(node: Instruction, at: Position, fetch: Fetch) -> list[Read]:
    position = (index * stride + start for index, (start, _, stride) in zip(at, node.attrs["slice"]))
    return [Read(node.operands[0], tuple(position))]


def _concatenate_shape(*parts: Shape, dimensions: Dims) -> Shape:
    """Joins arrays along the one dimension in `dimensions`."""
    require(parts and len(dimensions) == 1, "joins one or more arrays along one dimension")
    require_same_dtype(*parts)
    first, (axis,) = parts[0], dimensions
    require_axes(dimensions, first.rank)
    before, after = first.dims[:axis], first.dims[axis + 1 :]
    for part in parts:
        fits = part.rank == first.rank and part.dims[:axis] == before and part.dims[axis + 1 :] == after
        require(fits, "the other dimensions differ")
    return Shape(first.dtype, (*before, sum(part.dims[axis] for part in parts), *after))


def _concatenate_reads(node: Instruction, at: Position, fetch: Fetch) -> list[Read]:
    (axis,), start, reads = node.attrs["dimensions"], 0, []
    for part in node.operands:
        index = at[axis] - start
        reads.append(Read(part, (*at[:axis], index, *at[axis + 1 :]), (part.dims[axis] - 1 - index,)))
        start += part.dims[axis]
    return reads


def _spell_pad(node: Instruction) -> Spelling | None:
    """XLA's text has no way to write the padding of a scalar."""
    return None if node.dims else Spelling("copy", node.operands[:1], {})


def _spell_bitcast(node: Instruction) -> Spelling | None:
    """XLA's bitcast would follow the operand's layout."""
    return Spelling("reshape", node.operands, {}) if node.operands[0].shape.layout else None


def _pad_shape(x: Shape, value: Shape, *, padding: Triples) -> Shape:
    """Adds `value` by (low, high, interior) counts for each dimension. Negative edges remove elements."""
    require_same_dtype(x, value)
    require(not value.dims, "the padding value must be a scalar")
    require(
        len(padding) == x.rank and all(p[2] >= 0 for p in padding),
        "needs one valid padding for each dimension",
    )
    return Shape.array(
        x.dtype, [low + high + n + max(n - 1, 0) * gap for (low, high, gap), n in zip(padding, x.dims)]
    )


def _pad(x: Array, value: Array, *, padding: Triples) -> Array:
    result = np.full(_pad_shape(Shape(x.dtype, x.shape), Shape(x.dtype), padding=padding).dims, value)
    places = [low + np.arange(n) * (gap + 1) for (low, _, gap), n in zip(padding, x.shape)]
    kept = [(place >= 0) & (place < size) for place, size in zip(places, result.shape)]
    result[np.ix_(*(place[keep] for place, keep in zip(places, kept)))] = x[np.ix_(*kept)]
    return result


def _inside(position: Position, inner: Dims, outer: Dims) -> tuple[Index, ...]:
    """The tests that put a position within `inner`, skipping dimensions that it spans."""
    cut = [(index, size) for index, size, whole in zip(position, inner, outer) if size != whole]
    return tuple(test for index, size in cut for test in (index, size - 1 - index))


def _pad_reads(node: Instruction, at: Position, fetch: Fetch) -> list[Read]:
    source, value = node.operands
    position, tests = [], []
    for index, size, (low, high, gap) in zip(at, source.dims, node.attrs["padding"]):
        quotient, remainder = divmod(index - low, gap + 1)
        position.append(quotient)
        if low > 0:
            tests.append(index - low)
        if high > 0:
            tests.append(low + (size - 1) * (gap + 1) - index)
        tests.append(0 - remainder)
    return [Read(source, tuple(position), tuple(tests)), Read(value, ())]


def _window(starts: tuple[Array, ...], sizes: Dims, within: Dims) -> tuple[slice, ...]:
    """Start indices are clamped so that the window fits."""
    clamped = [min(max(int(start), 0), limit - size) for start, size, limit in zip(starts, sizes, within)]
    return tuple(slice(start, start + size) for start, size in zip(clamped, sizes))


def window_start(starts: tuple[Instruction, ...], sizes: Dims, within: Dims, fetch: Fetch) -> Position:
    """Where a dynamic slice or update begins, once its starts are clamped."""
    return tuple(fetch(start, ()).clamp(0, limit - size) for start, size, limit in zip(starts, sizes, within))


def _require_window(sizes: Dims, x: Shape, starts: tuple[Shape, ...]) -> None:
    require(len(starts) == x.rank, f"needs {x.rank} start indices")
    require(all(not s.dims and s.dtype.kind in "iu" for s in starts), "start indices must be integer scalars")
    require(len(sizes) == x.rank and all(0 <= a <= b for a, b in zip(sizes, x.dims)), f"{sizes} does not fit")


def _dynamic_slice_shape(x: Shape, *starts: Shape, dynamic_slice_sizes: Dims) -> Shape:
    """The block at one integer start for each dimension. Starts are clamped so that it fits."""
    _require_window(dynamic_slice_sizes, x, starts)
    return Shape(x.dtype, dynamic_slice_sizes)


def _dynamic_slice(x: Array, *starts: Array, dynamic_slice_sizes: Dims) -> Array:
    return x[_window(starts, dynamic_slice_sizes, x.shape)]


def _dynamic_slice_reads(node: Instruction, at: Position, fetch: Fetch) -> list[Read]:
    source = node.operands[0]
    start = window_start(node.operands[1:], node.dims, source.dims, fetch)
    return [Read(source, tuple(index + offset for index, offset in zip(at, start)))]


def _update_shape(x: Shape, update: Shape, *starts: Shape, in_place: bool = False) -> Shape:
    """`x` with `update` at one integer start for each dimension. Starts are clamped so that it fits."""
    require_same_dtype(x, update)
    _require_window(update.dims, x, starts)
    return Shape(x.dtype, x.dims)


def _update(x: Array, update: Array, *starts: Array, **_: Any) -> Array:
    result = np.array(x)
    result[_window(starts, update.shape, x.shape)] = update
    return result


def _update_reads(node: Instruction, at: Position, fetch: Fetch) -> list[Read]:
    source, update = node.operands[:2]
    start = window_start(node.operands[2:], update.dims, node.dims, fetch)
    position = tuple(index - offset for index, offset in zip(at, start))
    return [Read(update, position, _inside(position, update.dims, node.dims)), Read(source, at)]


def _sized_shape(x: Shape, length: Shape, *, dimensions: Dims) -> Shape:
    """The operand, of which only the first `length` elements along one dimension are specified."""
    require(
        len(dimensions) == 1 and length == Shape.array(np.int64), "takes one dimension and an s64[] length"
    )
    require_axes(dimensions, x.rank)
    return Shape(x.dtype, x.dims)


def _sized_reads(node: Instruction, at: Position, fetch: Fetch) -> list[Read]:
    fetch(node.operands[1], ())
    return [Read(node.operands[0], at)]


def _movement(
    opcode: str,
    infer: Callable[..., Shape],
    evaluate: Callable[..., Any],
    reads: Callable[[Instruction, Position, Fetch], list[Read]],
    arity: int | None = 1,
    **fields: Any,
) -> Op:
    return Op(opcode, Kind.MOVEMENT, infer, evaluate, arity, reads=reads, **fields)


copy = _movement(
    "copy",
    Shape.without_layout,
    np.array,
    lambda node, at, _: [Read(node.operands[0], at)],
    doc="The same elements in new memory.",
)
broadcast = _movement("broadcast", _broadcast_shape, _broadcast, _broadcast_reads)
reshape = _movement("reshape", _reshape_shape, lambda x, *, sizes: x.reshape(sizes), _reshape_reads)
transpose = _movement(
    "transpose", _transpose_shape, lambda x, *, dimensions: x.transpose(dimensions), _transpose_reads
)
reverse = _movement(
    "reverse", _reverse_shape, lambda x, *, dimensions: np.flip(x, dimensions), _reverse_reads
)
slice_ = _movement("slice", _slice_shape, _slice, _slice_reads)
concatenate = _movement(
    "concatenate",
    _concatenate_shape,
    lambda *xs, dimensions: np.concatenate(xs, dimensions[0]),
    _concatenate_reads,
    None,
)
pad = _movement("pad", _pad_shape, _pad, _pad_reads, 2, spell=_spell_pad)
dynamic_slice = _movement(
    "dynamic-slice", _dynamic_slice_shape, _dynamic_slice, _dynamic_slice_reads, None, partners=alone
)
dynamic_update_slice = _movement(
    "dynamic-update-slice",
    _update_shape,
    _update,
    _update_reads,
    None,
    partners=lambda at, count: (0,) if at == 1 else (),
)
set_dimension_size = _movement(
    "set-dimension-size", _sized_shape, lambda x, length, *, dimensions: x, _sized_reads, 2
)
# A reshape that keeps its operand's memory, which is in C order.
bitcast = Op("bitcast", Kind.OPAQUE, _reshape_shape, reshape.evaluate, 1, spell=_spell_bitcast)
