"""Scans, which HLO spells as a window that is padded to reach back to the start of one dimension."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tracejit.hlo import Computation, Op, Shape
from tracejit.hlo.window import Window, WindowAxis
from tracejit.ops.reduction import Array, combine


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


def plain_operation(to_apply: Computation) -> Op | None:
    """The operation that a combiner applies to its two parameters, if that is all it does."""
    return to_apply.root.op if list(to_apply.root.operands) == list(to_apply.parameters) else None


def evaluate_scan(x: Array, initial: Array, *, window: Window, to_apply: Computation) -> Array:
    """Elements combine as `to_apply(total, element)`, in order."""
    axis, operation = scanned_axis(window), plain_operation(to_apply)
    rows: Any = np.moveaxis(x, axis, 0)
    rows = np.concatenate([np.broadcast_to(initial, (1, *rows.shape[1:])), rows])
    if operation is not None and isinstance(operation.evaluate, np.ufunc):
        rows = operation.evaluate.accumulate(rows, dtype=x.dtype)
    else:
        for row in range(1, len(rows)):
            (rows[row],) = combine(to_apply, [rows[row - 1, ...]], [rows[row, ...]])
    return np.moveaxis(rows[1:], 0, axis)
