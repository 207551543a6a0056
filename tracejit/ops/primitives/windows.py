"""Reductions over sliding windows, scans among them, and the scatter that is their gradient."""

from collections.abc import Iterator, Sequence
from operator import index
from typing import Any

import numpy as np

from tracejit.hlo import Computation, Dims, Instruction, Kind, Op, Shape
from tracejit.hlo.window import Window, WindowAxis
from tracejit.ops.building import shape_checks
from tracejit.ops.building.shape_checks import require, require_same_dtype
from tracejit.ops.primitives import movement
from tracejit.ops.primitives.elementwise import Array
from tracejit.ops.primitives.reduction import (
    accumulated,
    combine,
    combined_at,
    reduced_arrays,
    require_combiner,
)
from tracejit.ops.primitives.structure import require_signature


def window(
    sizes: Sequence[int],
    strides: Any = 1,
    padding: Any = "valid",
    *,
    lhs_dilation: Any = 1,
    rhs_dilation: Any = 1,
    reversal: Any = False,
    over: Sequence[int] | None = None,
) -> Window:
    """A `window` attribute. Each setting is one value for all dimensions, or a sequence with one for each.

    A dimension's padding is a number or a (low, high) pair. With `"same"`, a window that steps by one has a
    position for each element of an array whose dimensions are `over`.
    """
    settings = {"strides": strides, "lhs_dilation": lhs_dilation, "rhs_dilation": rhs_dilation}
    columns = [_each(name, value, len(sizes)) for name, value in {**settings, "reversal": reversal}.items()]
    axes = [WindowAxis(index(size), 0, 0, *map(index, rest)) for size, *rest in zip(sizes, *columns)]
    if padding == "same":
        require(over is not None, 'padding="same" needs the array\'s dimensions, as `over`')
        padding = [_same(axis, length) for axis, length in zip(axes, _each("over", over, len(sizes)))]
    padding = 0 if padding == "valid" else padding
    require(not isinstance(padding, str), f'padding is "same", "valid" or numbers, not {padding!r}')
    edges = [_each("a dimension's padding", edge, 2) for edge in _each("padding", padding, len(sizes))]
    return tuple(
        WindowAxis(axis.size, index(low), index(high), *axis[3:]) for axis, (low, high) in zip(axes, edges)
    )


def _each(name: str, value: Any, count: int) -> Sequence[Any]:
    values = value if isinstance(value, (tuple, list)) else [value] * count
    require(len(values) == count, f"{name} needs {count} values, not {len(values)}")
    return values


def _same(axis: WindowAxis, length: int) -> tuple[int, int]:
    last = axis.padded(length) - 1
    total = max(axis.reach - 1 - last % max(axis.stride, 1), 0)
    return total // 2, total - total // 2


def windowed_dims(dims: Dims, window: Window) -> Dims:
    """How many positions the window has in each dimension."""
    is_window = isinstance(window, tuple) and all(isinstance(axis, WindowAxis) for axis in window)
    require(is_window, "the window must come from ops.window")
    require(len(window) == len(dims), f"the window has {len(window)} dimensions, and needs {len(dims)}")
    for axis in window:
        steps = (axis.size, axis.stride, axis.lhs_dilate, axis.rhs_dilate)
        require(min(steps) > 0, "a window's sizes, strides and dilations must be positive")
        require(axis.rhs_reversal in (0, 1), "a window's reversal must be 0 or 1")
    return tuple(axis.positions(length) for axis, length in zip(window, dims))


def padding_of(window: Window) -> movement.Triples:
    """The attribute of the `pad` that dilates and pads an array as this window does."""
    return tuple((axis.low, axis.high, axis.lhs_dilate - 1) for axis in window)


def tap_bounds(window: Window, dims: Dims) -> Iterator[movement.Triples]:
    """For each element of the window, in C order, the slice of the padded array that it passes over."""
    for tap in np.ndindex(*(axis.size for axis in window)):
        yield tuple(
            (at * axis.rhs_dilate, at * axis.rhs_dilate + (count - 1) * axis.stride + 1, axis.stride)
            for at, axis, count in zip(tap, window, dims)
        )


def taps(x: Array, filler: Any, window: Window) -> Iterator[Array]:
    """What each element of the window passes over. There is nothing if the window fits nowhere."""
    dims = windowed_dims(x.shape, window)
    if 0 not in dims:
        padded = movement.pad.evaluate(x, np.asarray(filler, x.dtype), padding=padding_of(window))
        for bounds in tap_bounds(window, dims):
            yield np.asarray(movement.slice_.evaluate(padded, slice=bounds))


def scan_window(dims: tuple[int, ...], axis: int) -> Window:
    """HLO spells a scan as a window that is padded to reach back to the start of one dimension."""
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


def _reduce_window_shape(*operands: Shape, window: Window = (), to_apply: Computation) -> Shape:
    """Reduces each position of a window. It takes N arrays, then N initial values.

    An initial value is used once for each result. Padding, and the holes that dilation makes, take no part.
    """
    arrays = reduced_arrays(operands, to_apply)
    results = [Shape.array(array.dtype, windowed_dims(array.dims, window)) for array in arrays]
    require(not any(axis.rhs_reversal for axis in window), "only a convolution's window can be reversed")
    return shape_checks.one_or_tuple(results)


def _reduce_window(*operands: Array, window: Window = (), to_apply: Computation) -> Any:
    arrays, initial = operands[: len(operands) // 2], operands[len(operands) // 2 :]
    if is_scan([Shape(x.dtype, x.shape) for x in arrays], window):
        return evaluate_scan(*operands, window=window, to_apply=to_apply)
    totals: Sequence[Array] = [np.broadcast_to(x, windowed_dims(arrays[0].shape, window)) for x in initial]
    for inside, *parts in zip(*(taps(x, 0, window) for x in (np.ones(arrays[0].shape, bool), *arrays))):
        totals = [np.where(inside, new, old) for new, old in zip(combine(to_apply, totals, parts), totals)]
    return totals[0] if len(totals) == 1 else tuple(totals)


def _select_and_scatter_shape(
    x: Shape, source: Shape, initial: Shape, *, window: Window = (), select: Computation, scatter: Computation
) -> Shape:
    """Chooses an element of `x` in each window, and scatters that window's `source` value to its place.

    A window keeps its choice while `select(choice, next)` holds. Padding is never chosen.
    """
    require_same_dtype(x, source, initial)
    require(not initial.dims, "the initial value must be a scalar")
    require_signature(select, [initial] * 2)
    require(select.root.shape == Shape.array(bool), f"{select.name} must return pred[]")
    require_combiner(scatter, [x])
    dims = windowed_dims(x.dims, window)
    is_plain = all((axis.lhs_dilate, axis.rhs_dilate, axis.rhs_reversal) == (1, 1, 0) for axis in window)
    require(is_plain, "its window cannot be dilated or reversed")
    require(source.dims == dims, f"the source needs an element for each position of the window, {dims}")
    return Shape(x.dtype, x.dims)


def _select_and_scatter(
    x: Array, source: Array, initial: Array, *, window: Window = (), select: Computation, scatter: Computation
) -> Array:
    chosen, places = np.zeros_like(source), np.full(source.shape, -1)
    for values, at in zip(taps(x, 0, window), taps(np.arange(x.size).reshape(x.shape), -1, window)):
        takes = (at >= 0) & ((places < 0) | ~combine(select, [chosen], [values])[0])
        chosen, places = np.where(takes, values, chosen), np.where(takes, at, places)
    result = combined_at(np.full(x.size, initial), places[places >= 0], source[places >= 0], scatter)
    return result.reshape(x.shape)


# The back ends see only those that are scans.
reduce_window = Op(
    "reduce-window",
    Kind.REDUCTION,
    _reduce_window_shape,
    _reduce_window,
    passes=shape_checks.scalars_of,
    partners=shape_checks.other_half,
)
select_and_scatter = Op("select-and-scatter", Kind.OPAQUE, _select_and_scatter_shape, _select_and_scatter, 3)


def running_totals(x: Instruction, identity: Instruction, axis: int, to_apply: Computation) -> Instruction:
    """A scan: the total so far at each place along an axis, which has two or more elements."""
    return reduce_window(x, identity, window=scan_window(x.dims, axis), to_apply=to_apply)
