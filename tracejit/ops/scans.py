"""Scans, which HLO spells as a window that is padded to reach back to the start of one dimension."""

from typing import Any

import numpy as np

from tracejit.hlo import Computation, Instruction, Kind, Op, Shape
from tracejit.ops.checks import require
from tracejit.ops.reduction import Array, combine, require_combiner

# For each dimension: the window's size, and the padding before and after.
Window = tuple[tuple[int, int, int], ...]


def _window(dims: tuple[int, ...], axis: int) -> Window:
    return tuple((size, size - 1, 0) if each == axis else (1, 0, 0) for each, size in enumerate(dims))


def scanned_axis(window: Window) -> int:
    return next((axis for axis, (size, _, _) in enumerate(window) if size != 1), 0)


def plain_operation(to_apply: Computation) -> Op | None:
    """The operation that a combiner applies to its two parameters, if that is all it does."""
    return to_apply.root.op if list(to_apply.root.operands) == list(to_apply.parameters) else None


def _scan_shape(x: Shape, initial: Shape, *, window: Window, to_apply: Computation) -> Shape:
    """The initial value must be an identity. Elements combine as `to_apply(total, element)`, in order."""
    axis = scanned_axis(window)
    require(
        x.rank and window == _window(x.dims, axis) and x.dims[axis] > 1,
        "the window must be a scan's: all of one dimension, padded before by its size less one",
    )
    require(initial == Shape(x.dtype), "the initial value must be a scalar of the array's type")
    require_combiner(to_apply, [x])
    return Shape(x.dtype, x.dims)


def _scan(x: Array, initial: Array, *, window: Window, to_apply: Computation) -> Array:
    axis, operation = scanned_axis(window), plain_operation(to_apply)
    rows: Any = np.moveaxis(x, axis, 0)
    rows = np.concatenate([np.broadcast_to(initial, (1, *rows.shape[1:])), rows])
    if operation is not None and isinstance(operation.evaluate, np.ufunc):
        rows = operation.evaluate.accumulate(rows, dtype=x.dtype)
    else:
        for row in range(1, len(rows)):
            (rows[row],) = combine(to_apply, [rows[row - 1, ...]], [rows[row, ...]])
    return np.moveaxis(rows[1:], 0, axis)


reduce_window = Op("reduce-window", Kind.REDUCTION, _scan_shape, _scan, 2, domain="biuf")


def running_totals(x: Instruction, identity: Instruction, axis: int, to_apply: Computation) -> Instruction:
    """Along an axis of two or more elements."""
    return reduce_window(x, identity, window=_window(x.dims, axis), to_apply=to_apply)
