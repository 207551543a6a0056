"""Pads an array whose length changes a little in each trip, so that a loop can carry it."""

import math
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.hlo import Instruction
from tracejit.rules import Array
from tracejit.rules.bounded.bounded_array import MAX_BOUND, Bounded, bound_of, data_of, sizes_of
from tracejit.rules.bounded.extents import Selection, Size
from tracejit.rules.core import moves
from tracejit.rules.core.moves import Dims

# An array that loses a larger share than one in this many is soon gone, so its loop is better unrolled.
MIN_TRIPS_TO_VANISH = 16


def common_bounds(before: Any, after: Any, trips: int | None) -> Dims | None:
    """A padded shape that should hold the array in all of the trips, if it needs one and can have one."""
    if not (_is_plain(before) and _is_plain(after)):
        return None
    old, new = data_of(before), data_of(after)
    if (old.dtype, old.ndim) != (new.dtype, new.ndim) or (type(before), old.shape) == (
        type(after),
        new.shape,
    ):
        return None
    bounds = []
    for size, following in zip(sizes_of(before), new.shape):
        bound = bound_of(size)
        if (growth := following - bound) <= 0:
            fits = -growth <= max(bound // MIN_TRIPS_TO_VANISH, 1)
        elif trips is None:
            return None
        elif isinstance(size, int):
            bound, fits = bound + growth * trips, True
        else:
            fits = growth * trips <= bound  # else it grows ever faster
        if not fits:
            return None
        bounds.append(bound)
    return tuple(bounds) if 0 < math.prod(bounds) <= max(MAX_BOUND, old.size) else None


def _is_plain(array: Any) -> bool:
    """Whether a new array with the same contents could not be told from this one."""
    if type(array) not in (Array, Bounded) or any(isinstance(size, Selection) for size in sizes_of(array)):
        return False
    data = data_of(array)
    return bool(data.writeable and data.is_contiguous("C") and (data.owner is None or data.ndim == 1))


def padded(data: Array, stored: Instruction, bounds: Dims) -> Instruction:
    """The array's contents when its storage holds `stored`, cut or padded to these bounds."""
    for step in data.steps:
        stored = step.read(stored)
    if stored.dims == bounds:
        return stored
    corner = [ops.literal(0, np.int64)] * len(bounds)
    kept = ops.dynamic_slice(stored, *corner, dynamic_slice_sizes=tuple(map(min, stored.dims, bounds)))
    return ops.dynamic_update_slice(moves.full(bounds, 0, stored.dtype), kept, *corner)


def length(size: Size) -> Instruction:
    return ops.literal(size, np.int64) if isinstance(size, int) else size.length
