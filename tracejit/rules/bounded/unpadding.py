"""Cuts the padding off the arrays that outlive a call, once the program has run."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracejit.device_arrays import host_array
from tracejit.hlo import Dims, Instruction
from tracejit.rules.bounded.bounded_array import Sizes
from tracejit.rules.bounded.extents import Selection
from tracejit.rules.core import moves


def extent_values(sizes: Sizes) -> list[Instruction]:
    """For each axis that has padding, its mask or its length."""
    extents = [size for size in sizes if not isinstance(size, int)]
    return [extent.chosen if isinstance(extent, Selection) else extent.length for extent in extents]


def padded_axes(sizes: Sizes) -> Dims:
    return tuple(axis for axis, size in enumerate(sizes) if not isinstance(size, int))


def trimmed(axes: Dims, array: NDArray[Any], extents: Sequence[Any]) -> NDArray[Any]:
    """The array without the padding along these axes, given their `extent_values`."""
    for axis, extent in zip(axes, extents):
        if isinstance(extent, int):
            array = array[(slice(None),) * axis + (slice(extent),)]
        else:
            array = array.compress(extent.ravel(), axis)
    return array


def _with_strides(array: NDArray[Any], strides: Dims) -> NDArray[Any]:
    """A copy that is a view, with gaps or backwards, as the real array is."""
    view = host_array(array.shape, strides, array.dtype)
    view[...] = array
    return view


def unpadded(
    dims: Dims, order: Dims, axes: Dims, strides: Dims | None, array: NDArray[Any], *extents: Any
) -> NDArray[Any]:
    """A copy without the padding, given the `extent_values`. It is dense, unless it has these strides."""
    in_memory = array.reshape(dims).transpose(order)
    result = trimmed(tuple(map(order.index, axes)), in_memory, extents)
    if strides is not None:
        return _with_strides(result.transpose(moves.inverse(order)), strides)
    result = result if result.base is None else result.copy()
    return result if list(order) == sorted(order) else result.transpose(moves.inverse(order))


def coordinate(axis: int, stride: int, mask: NDArray[Any]) -> NDArray[Any]:
    """`np.nonzero(mask)[axis]`, with this many bytes from one element to the next."""
    positions = np.flatnonzero(mask)
    if axis < mask.ndim - 1:
        positions //= math.prod(mask.shape[axis + 1 :])
    if axis:
        positions -= positions // mask.shape[axis] * mask.shape[axis]  # quicker than %
    return positions if stride <= positions.itemsize else _with_strides(positions, (stride,))
