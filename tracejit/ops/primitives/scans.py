"""Scans, which HLO spells as a window that is padded to reach back to the start of one dimension."""

from collections.abc import Sequence

import numpy as np

from tracejit.hlo import Computation, Shape
from tracejit.hlo.window import Window, WindowAxis
from tracejit.ops.primitives.elementwise import Array
from tracejit.ops.primitives.reduction import accumulated


def scan_window(dims: tuple[int, ...], axis: int) -> Window:
    return tuple(
        WindowAxis(size, size - 1) if each == axis else WindowAxis() for each, size in enumerate(dims)
    )


def scanned_axis(window: Window) -> int:
    return next((number for number, axis in enumerate(window) if axis.size != 1), 0)


def is_scan(arrays: Sequence[Shape], window: Window) -> bool:
    """Whether the back ends take this `reduce-window` as it is."""
    x, axis = arrays[0], scanned_axis(window)
    is_one_real_array = len(arrays) == 1 and x.rank > 0 and x.dtype.kind != "c"
    return is_one_real_array and window == scan_window(x.dims, axis) and x.dims[axis] > 1


def evaluate_scan(x: Array, initial: Array, *, window: Window, to_apply: Computation) -> Array:
    """Elements combine as `to_apply(total, element)`, in order."""
    rows = np.moveaxis(x, axis := scanned_axis(window), 0)
    rows = np.concatenate([np.broadcast_to(initial, (1, *rows.shape[1:])), rows])
    return np.moveaxis(accumulated(to_apply, [rows])[0][1:], 0, axis)
