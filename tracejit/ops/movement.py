"""Operations whose every element is a copy of one operand element."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracejit.hlo import Kind, Op, Shape
from tracejit.ops.checks import require, require_axes, require_same_dtype, require_start_indices

Array = NDArray[Any]
Dims = tuple[int, ...]
Triples = tuple[tuple[int, int, int], ...]


def _broadcast_shape(x: Shape, *, sizes: Dims, dimensions: Dims) -> Shape:
    """Dimension `i` of the operand becomes `dimensions[i]` of the result."""
    require_axes(dimensions, len(sizes))
    require(tuple(sizes[axis] for axis in dimensions) == x.dims, f"does not fit {sizes} at {dimensions}")
    return Shape.array(x.dtype, sizes)


def _broadcast(x: Array, *, sizes: Dims, dimensions: Dims) -> Array:
    new_axes = tuple(axis for axis in range(len(sizes)) if axis not in dimensions)
    return np.broadcast_to(np.expand_dims(x.transpose(np.argsort(dimensions)), new_axes), sizes)


def _reshape_shape(x: Shape, *, sizes: Dims) -> Shape:
    require(math.prod(sizes) == x.size, f"cannot become {sizes}")
    return Shape.array(x.dtype, sizes)


def _transpose_shape(x: Shape, *, dimensions: Dims) -> Shape:
    require(sorted(dimensions) == list(range(x.rank)), f"{dimensions} is not a permutation of its dimensions")
    return Shape(x.dtype, tuple(x.dims[axis] for axis in dimensions))


def _reverse_shape(x: Shape, *, dimensions: Dims) -> Shape:
    require_axes(dimensions, x.rank)
    return Shape(x.dtype, x.dims)


def _slice_shape(x: Shape, *, slice: Triples) -> Shape:
    """`slice` has (start, limit, stride) for each dimension."""
    require(len(slice) == x.rank, "needs one range for each dimension")
    for (start, limit, stride), size in zip(slice, x.dims):
        require(0 <= start <= limit <= size and stride > 0, f"[{start}:{limit}:{stride}] is out of range")
    return Shape(x.dtype, tuple(len(range(*bounds)) for bounds in slice))


def _slice(x: Array, **attrs: Triples) -> Array:
    return x[tuple(slice(*bounds) for bounds in attrs["slice"])]


def _concatenate_shape(*parts: Shape, dimensions: Dims) -> Shape:
    require(parts and len(dimensions) == 1, "joins one or more arrays along one dimension")
    require_same_dtype(*parts)
    first, (axis,) = parts[0], dimensions
    require_axes(dimensions, first.rank)
    before, after = first.dims[:axis], first.dims[axis + 1 :]
    for part in parts:
        fits = part.rank == first.rank and part.dims[:axis] == before and part.dims[axis + 1 :] == after
        require(fits, "the other dimensions differ")
    return Shape(first.dtype, (*before, sum(part.dims[axis] for part in parts), *after))


def _pad_shape(x: Shape, value: Shape, *, padding: Triples) -> Shape:
    """`padding` has (low, high, interior) for each dimension. Negative edges remove elements."""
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


def _window(starts: tuple[Array, ...], sizes: Dims, within: Dims) -> tuple[slice, ...]:
    """Start indices are clamped so that the window fits."""
    clamped = [min(max(int(start), 0), limit - size) for start, size, limit in zip(starts, sizes, within)]
    return tuple(slice(start, start + size) for start, size in zip(clamped, sizes))


def _require_window(sizes: Dims, x: Shape, starts: tuple[Shape, ...]) -> None:
    require_start_indices(starts, x.rank)
    require(len(sizes) == x.rank and all(0 <= a <= b for a, b in zip(sizes, x.dims)), f"{sizes} does not fit")


def _dynamic_slice_shape(x: Shape, *starts: Shape, dynamic_slice_sizes: Dims) -> Shape:
    _require_window(dynamic_slice_sizes, x, starts)
    return Shape(x.dtype, dynamic_slice_sizes)


def _dynamic_slice(x: Array, *starts: Array, dynamic_slice_sizes: Dims) -> Array:
    return x[_window(starts, dynamic_slice_sizes, x.shape)]


def _update_shape(x: Shape, update: Shape, *starts: Shape) -> Shape:
    require_same_dtype(x, update)
    _require_window(update.dims, x, starts)
    return Shape(x.dtype, x.dims)


def _update(x: Array, update: Array, *starts: Array) -> Array:
    result = np.array(x)
    result[_window(starts, update.shape, x.shape)] = update
    return result


copy = Op("copy", Kind.MOVEMENT, Shape.without_layout, np.array, 1)
broadcast = Op("broadcast", Kind.MOVEMENT, _broadcast_shape, _broadcast, 1)
reshape = Op("reshape", Kind.MOVEMENT, _reshape_shape, lambda x, *, sizes: x.reshape(sizes), 1)
transpose = Op(
    "transpose", Kind.MOVEMENT, _transpose_shape, lambda x, *, dimensions: x.transpose(dimensions), 1
)
reverse = Op("reverse", Kind.MOVEMENT, _reverse_shape, lambda x, *, dimensions: np.flip(x, dimensions), 1)
slice_ = Op("slice", Kind.MOVEMENT, _slice_shape, _slice, 1)
concatenate = Op(
    "concatenate",
    Kind.MOVEMENT,
    _concatenate_shape,
    lambda *xs, dimensions: np.concatenate(xs, dimensions[0]),
)
pad = Op("pad", Kind.MOVEMENT, _pad_shape, _pad, 2)
dynamic_slice = Op("dynamic-slice", Kind.MOVEMENT, _dynamic_slice_shape, _dynamic_slice)
dynamic_update_slice = Op("dynamic-update-slice", Kind.MOVEMENT, _update_shape, _update)
