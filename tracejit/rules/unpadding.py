"""Cuts the padding off the arrays that outlive a call, once the program has run."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracejit.hlo import Instruction
from tracejit.rules import moves
from tracejit.rules.bounded import Sizes
from tracejit.rules.extents import Selection
from tracejit.rules.moves import Dims

Finish = Callable[..., NDArray[Any]]


def extent_values(sizes: Sizes) -> list[Instruction]:
    """For each axis that has padding, its mask or its length."""
    extents = [size for size in sizes if not isinstance(size, int)]
    return [extent.chosen if isinstance(extent, Selection) else extent.length for extent in extents]


def padded_axes(sizes: Sizes) -> Dims:
    return tuple(axis for axis, size in enumerate(sizes) if not isinstance(size, int))


def trimmed(axes: Dims, array: NDArray[Any], extents: Sequence[Any]) -> NDArray[Any]:
    for axis, extent in zip(axes, extents):
        if isinstance(extent, int):
            array = array[(slice(None),) * axis + (slice(extent),)]
        else:
            array = array.compress(extent.ravel(), axis)
    return array


def _copied(dims: Dims, order: Dims, axes: Dims, array: NDArray[Any], *extents: Any) -> NDArray[Any]:
    in_memory = array.reshape(dims).transpose(order)
    result = trimmed(tuple(map(order.index, axes)), in_memory, extents)
    result = result if result.base is None else result.copy()
    return result if list(order) == sorted(order) else result.transpose(moves.inverse(order))


def copier(dims: Dims, order: Dims, sizes: Sizes) -> Finish:
    """Takes the padded data and the `extent_values`. Its result has no more memory than it needs."""
    return partial(_copied, dims, order, padded_axes(sizes))


def coordinate(axis: int, stride: int, mask: NDArray[Any]) -> NDArray[Any]:
    """`np.nonzero(mask)[axis]`, with this many bytes from one element to the next."""
    positions = np.flatnonzero(mask)
    if axis < mask.ndim - 1:
        positions //= math.prod(mask.shape[axis + 1 :])
    if axis:
        positions -= positions // mask.shape[axis] * mask.shape[axis]  # quicker than %
    if stride <= positions.itemsize:
        return positions
    column = np.empty((positions.size, stride // positions.itemsize), positions.dtype)[:, 0]
    column[...] = positions
    return column
