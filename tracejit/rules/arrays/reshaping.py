"""Views of an array with other axes: reshapes, transposes, broadcasts, diagonals and strided windows."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from tracejit.errors import numpy_error
from tracejit.hlo import Dims
from tracejit.rules.core import arguments, moves
from tracejit.rules.core.abstract_values import Array
from tracejit.rules.core.arguments import as_array
from tracejit.rules.core.array_attributes import HelperObject
from tracejit.rules.core.memory_order import agreed_order, is_dense, reshaped_strides, stride_order
from tracejit.rules.core.partial_evaluation import static
from tracejit.rules.core.registry import attribute, method, no_rule, rule
from tracejit.rules.core.views import AffineView, Motion, Reshape


def _along(a: Array, shape: Dims, axes: Sequence[int | None]) -> Array:
    """The view whose axes run along these of `a`'s, or along none."""
    motions = tuple(() if axis is None else ((axis, 1),) for axis in axes)
    return a.through(AffineView((0,) * a.ndim, shape, motions))


def _read_only(view: Array) -> Array:
    view.writeable = False
    return view


def _permuted(a: Array, axes: Sequence[int]) -> Array:
    return _along(a, tuple(a.shape[axis] for axis in axes), axes)


@attribute("T")
@method("transpose")
def _transpose(a: Array, *axes: Any) -> Array:
    given = static(axes[0] if len(axes) == 1 else axes or None)
    if given is None:
        return _permuted(a, range(a.ndim)[::-1])
    arguments.stand_in(a).transpose(given)  # raises unless they are a permutation
    return _permuted(a, normalize_axis_tuple(given, a.ndim))


@method("swapaxes")
def _swapaxes(a: Array, axis1: Any, axis2: Any, /) -> Array:
    first, second = arguments.as_axis(axis1, a.ndim), arguments.as_axis(axis2, a.ndim)
    return _permuted(a, [{first: second, second: first}.get(axis, axis) for axis in range(a.ndim)])


@attribute("mT")
def _matrix_transpose(a: Array) -> Array:
    if a.ndim < 2:
        raise numpy_error(ValueError("matrix transpose with ndim < 2 is undefined"))
    return _swapaxes(a, -1, -2)


@method("squeeze")
def _squeeze(a: Array, axis: Any = None) -> Array:
    shape = arguments.stand_in(a).squeeze(static(axis)).shape
    if shape == a.shape:
        return a
    gone = arguments.as_axes(axis, a.ndim)
    return _along(a, shape, [axis for axis in range(a.ndim) if axis not in gone or a.shape[axis] != 1])


def _reshaped_view(a: Array, shape: Dims) -> Array | None:
    """A C-order reshape, or None if it needs a copy."""
    moving = [axis for axis, size in enumerate(a.shape) if size != 1]
    if [a.shape[axis] for axis in moving] == [size for size in shape if size != 1]:
        remaining = iter(moving)
        return _along(a, shape, [None if size == 1 else next(remaining) for size in shape])
    strides = reshaped_strides(a.shape, a.strides, a.dtype.itemsize, shape)
    return None if strides is None else a.viewed(Reshape(shape), shape, strides)


def _is_fortran(a: Array, letter: str) -> bool:
    return letter == "F" or (letter == "A" and a.is_contiguous("F") and not a.is_contiguous("C"))


@method("reshape")
def _reshape(a: Array, *shape: Any, order: Any = "C", copy: Any = None) -> Array:
    dims = arguments.stand_in(a).reshape(*static(shape)).shape
    fortran = _is_fortran(a, arguments.as_order(order, "C", "CFA"))
    source, dims = (_transpose(a), dims[::-1]) if fortran else (a, dims)
    view = None if static(copy) else _reshaped_view(source, dims)
    if view is None:
        if copy is not None and not copy:
            raise numpy_error(ValueError("Unable to avoid creating a copy while reshaping."))
        view = Array.holding(moves.reshape(source.read(), dims))
    return _transpose(view) if fortran else view


@rule(np.reshape)
def _reshape_function(a: Any, /, shape: Any, order: Any = "C", *, copy: Any = None) -> Any:
    return _reshape(a, shape, order=order, copy=copy) if isinstance(a, Array) else NotImplemented


def _in_reading_order(a: Array, order: Any) -> Array:
    letter = arguments.as_order(order, "C")
    if letter == "K":
        return _permuted(a, agreed_order(a.ndim, [(a.shape, a.strides)]))
    return _transpose(a) if _is_fortran(a, letter) else a


@method("flatten")
def _flatten(a: Array, order: Any = "C") -> Array:
    return Array.holding(moves.reshape(_in_reading_order(a, order).read(), (a.size,)))


@rule(np.ravel)
@method("ravel")
def _ravel(a: Any, order: Any = "C") -> Array:
    a = _in_reading_order(as_array(a), order)
    return _reshape(a, a.size) if a.is_contiguous("C") else _flatten(a)


@rule(np.broadcast_to)
def _broadcast_to(array: Any, shape: Any, subok: Any = False) -> Array:
    a = as_array(array)
    dims = arguments.ask_numpy(np.broadcast_to, a, static(shape)).shape
    axes = [None if size == 1 else axis for axis, size in enumerate(a.shape)]
    return _read_only(_along(a, dims, [None] * (len(dims) - a.ndim) + axes))


@rule(np.broadcast_arrays)
def _broadcast_arrays(*args: Any, subok: Any = False) -> tuple[Array, ...]:
    arrays = [as_array(x) for x in args]
    shape = arguments.common_shape(arrays)
    views = [a if a.shape == shape else _broadcast_to(a, shape) for a in arrays]
    for view, a in zip(views, arrays):
        view.writeable = a.writeable
        view.warns_of_writes |= view is not a
    return tuple(views)


@rule(np.broadcast)
def _broadcast(*args: Any) -> HelperObject:
    real = np.broadcast(*arguments.stand_in(args))
    return HelperObject(np.broadcast, shape=real.shape, ndim=real.ndim, nd=real.nd, size=real.size)


@method("diagonal")
def _diagonal(a: Array, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Array:
    offset = operator.index(offset)
    shape = arguments.stand_in(a).diagonal(offset, static(axis1), static(axis2)).shape
    rows, columns = arguments.as_axis(axis1, a.ndim), arguments.as_axis(axis2, a.ndim)
    corner = {rows: max(-offset, 0), columns: max(offset, 0)} if shape[-1] else {}
    motions = [((axis, 1),) for axis in range(a.ndim) if axis not in (rows, columns)]
    starts = tuple(corner.get(axis, 0) for axis in range(a.ndim))
    return _read_only(a.through(AffineView(starts, shape, (*motions, ((rows, 1), (columns, 1))))))


@rule(sliding_window_view)
def _sliding_window_view(
    x: Any, window_shape: Any, axis: Any = None, *, subok: Any = False, writeable: Any = False
) -> Array:
    a, axis = as_array(x), static(axis)
    shape = arguments.ask_numpy(sliding_window_view, a, static(window_shape), axis).shape
    slid = range(a.ndim) if axis is None else normalize_axis_tuple(axis, a.ndim, allow_duplicate=True)
    view = _along(a, shape, [*range(a.ndim), *slid])
    return view if static(writeable) else _read_only(view)


def _strided(a: Array, shape: Dims, strides: Dims) -> Array | None:
    """The view with these byte strides, if each is a sum of steps along `a`'s axes and it stays in `a`."""
    axes = [axis for axis in stride_order(a.strides) if a.shape[axis] > 1 and a.strides[axis]]
    motions: list[Motion] = []
    reach = [0] * a.ndim
    for size, stride in zip(shape, strides):
        motion, stride = [], stride if size > 1 else 0
        for axis in axes:
            distance, stride = divmod(stride, a.strides[axis])
            reach[axis] += distance * (size - 1)
            if distance:
                motion.append((axis, distance))
        if stride or any(distance < 0 for _, distance in motion):
            return None
        motions.append(tuple(motion))
    inside = all(far < size for far, size in zip(reach, a.shape))
    return a.through(AffineView((0,) * a.ndim, shape, tuple(motions))) if inside else None


@rule(as_strided)
def _as_strided(
    x: Any, shape: Any = None, strides: Any = None, subok: Any = False, writeable: Any = True
) -> Array:
    a = as_array(x)
    dims = a.shape if shape is None else tuple(map(operator.index, shape))
    if strides is None and shape is not None:
        raise no_rule("as_strided with a shape and no strides")
    steps = a.strides if strides is None else tuple(map(operator.index, strides))
    view = None
    if len(steps) == len(dims) and min(dims, default=0) >= 0:
        view = _strided(a, dims, steps)
        if view is None and is_dense(a.shape, a.strides, a.dtype.itemsize, stride_order(a.strides)):
            view = _strided(_ravel(a, "K"), dims, steps)
    if view is None:
        raise no_rule("an as_strided that reaches memory outside the array's elements")
    return view if static(writeable) else _read_only(view)
