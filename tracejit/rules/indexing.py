"""Basic indexing, read and written, and the other ways to assign to an array."""

import operator
from typing import Any

import numpy as np

from tracejit.errors import Unsupported
from tracejit.hlo import Instruction
from tracejit.rules import moves
from tracejit.rules.arguments import (
    as_array,
    as_mask,
    as_operand,
    common_dtype,
    dtype_of,
    is_python_number,
    is_scalar,
    shape_of,
    stand_in,
    store,
    stretched,
)
from tracejit.rules.attributes import get_attribute
from tracejit.rules.casts import DType, converted, packed
from tracejit.rules.known import constant_value, static
from tracejit.rules.overlap import require_apart, require_safe_copy, require_safe_mask
from tracejit.rules.registry import method, rule
from tracejit.rules.terms import Term, fail_if
from tracejit.rules.trace import Abstract
from tracejit.rules.values import Array, Number, Scalar, Value
from tracejit.rules.views import Motion, Pick, Window


def is_integer(item: Any) -> bool:
    return type(item) is int or (isinstance(item, Scalar | Number | np.integer) and item.dtype.kind in "iu")


def _is_basic(item: Any) -> bool:
    return type(item) is slice or item is None or item is ... or is_integer(item)


def _is_mask(item: Any) -> bool:
    return (isinstance(item, Array) or is_scalar(item)) and dtype_of(item).kind == "b"


def _items(index: Any) -> tuple[Any, ...]:
    return tuple(index) if isinstance(index, tuple) else (index,)


def _view(a: Array, items: tuple[Any, ...]) -> Array:
    """The view for basic indices."""
    ellipses = sum(item is ... for item in items)
    indexed = len(items) - ellipses - sum(item is None for item in items)
    if ellipses > 1 or indexed > a.ndim:
        stand_in(a)[stand_in(items)]  # raises NumPy's IndexError
    source = a
    starts: list[int] = []
    axes: list[tuple[int, Motion]] = []
    for item in items if ellipses else (*items, ...):
        axis = len(starts)
        if item is None:
            axes.append((1, ()))
        elif item is ...:
            axes += [(a.shape[whole], ((whole, 1),)) for whole in range(axis, axis + a.ndim - indexed)]
            starts += [0] * (a.ndim - indexed)
        elif type(item) is slice:
            chosen = range(a.shape[axis])[static(item)]
            axes.append((len(chosen), ((axis, chosen.step if len(chosen) > 1 else 1),)))
            starts.append(chosen.start if chosen else 0)
        elif a.shape[axis] and isinstance(item, Value) and constant_value(item.read()) is None:
            index = packed(item, np.dtype(np.int64))
            fail_if((Term(index) < -a.shape[axis]) | (Term(index) >= a.shape[axis]))
            shape = (*source.shape[:axis], 1, *source.shape[axis + 1 :])
            source = source.viewed(Pick(axis, index), shape, source.strides)
            starts.append(0)
        else:
            position, size = operator.index(item), a.shape[axis]
            if not -size <= position < size:
                raise IndexError(f"index {position} is out of bounds for axis {axis} with size {size}")
            starts.append(position % size)
    shape, motions = tuple(size for size, _ in axes), tuple(motion for _, motion in axes)
    return source.through(Window(tuple(starts), shape, motions))


def _picks_element(a: Array, items: tuple[Any, ...]) -> bool:
    return len(items) == a.ndim and all(map(is_integer, items))


def _refuse(a: Array, items: tuple[Any, ...]) -> Unsupported:
    if any(is_scalar(item) and dtype_of(item).kind in "fc" for item in items):
        stand_in(a)[stand_in(items)]  # raises NumPy's IndexError
    return Unsupported("indexing by arrays, lists or booleans is not compiled")


@rule(operator.getitem)
@method("__getitem__")
def _getitem(a: Any, index: Any, /) -> Any:
    if isinstance(a, Number):
        return stand_in(a)[0]
    if isinstance(a, Scalar):
        if not all(item is None or item is ... for item in _items(index)):
            raise Unsupported("indexing a NumPy scalar")
        a = as_array(a)
    if not isinstance(a, Array):
        return get_attribute(a, "__getitem__")(index) if isinstance(a, Abstract) else NotImplemented
    items = _items(index)
    if not all(map(_is_basic, items)):
        raise _refuse(a, items)
    view = _view(a, items)
    return Scalar(view.read()) if _picks_element(a, items) else view


def assigned(value: Any, dtype: DType) -> Instruction:
    """The right-hand side of an assignment to an array of this dtype."""
    return packed(value, dtype) if is_scalar(value) else as_array(value, dtype).read()


def _assign_masked(a: Array, items: tuple[Any, ...], value: Any) -> None:
    """`a[..., mask, ...] = value`, where all the chosen places get the same value."""
    masks = [n for n, item in enumerate(items) if _is_mask(item)]
    others = [item for n, item in enumerate(items) if n not in masks]
    if len(masks) != 1 or not all(map(_is_basic, others)):
        raise _refuse(a, items)
    (place,) = masks
    mask, update = as_array(items[place]), assigned(value, a.dtype)
    stand_in(a)[stand_in(items)]  # raises NumPy's IndexError if the mask does not fit
    view = _view(a, (*items[:place], *[slice(None)] * mask.ndim, *items[place + 1 :]))
    # The axes of the view that follow the mask's.
    after = [item for item in items[place + 1 :] if not is_integer(item)]
    if any(item is ... for item in items[:place]):
        trailing = len(after)
    else:
        trailing = view.ndim - mask.ndim - sum(not is_integer(item) for item in items[:place])
    if update.dims and (len(update.dims) > trailing or any(map(is_integer, others))):
        raise Unsupported("assigning an array to the elements that a mask chooses is not compiled")
    require_safe_mask(a, mask)
    store(view, update, mask.reshape(mask.shape + (1,) * trailing))


@rule(operator.setitem)
@method("__setitem__")
def _setitem(a: Any, index: Any, value: Any, /) -> Any:
    if isinstance(a, Value) and not isinstance(a, Array):
        return operator.setitem(stand_in(a), 0, 0)
    if not isinstance(a, Array):
        return get_attribute(a, "__setitem__")(index, value) if isinstance(a, Abstract) else NotImplemented
    if not a.writeable:
        raise ValueError("assignment destination is read-only")
    items = _items(index)
    if not all(map(_is_basic, items)):
        return _assign_masked(a, items, value)
    view = _view(a, items)
    if (
        isinstance(value, Array)
        and value.storage is a.storage
        and value.steps == view.steps
        and a.storage.written
    ):
        return None  # the second half of `a[index] += ...`
    update = assigned(value, a.dtype)
    if len(update.dims) > view.ndim and (_picks_element(a, items) or not isinstance(value, Array)):
        raise Unsupported("setting an array element with a sequence")
    require_safe_copy(view, value)
    view.write(stretched(update, view.shape))
    return None


@method("fill")
def _fill(a: Array, value: Any) -> None:
    if shape_of(value := as_operand(value)):
        raise Unsupported("filling an array with a sequence")
    store(a, packed(value[()] if isinstance(value, Array) else value, a.dtype))


@rule(np.copyto)
def _copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    if not isinstance(dst, Array):
        raise Unsupported("np.copyto into something that is not an array")
    src = as_operand(src)
    dtype = common_dtype(src, dst) if is_python_number(src) else dtype_of(src)
    np.copyto(np.empty(0, dst.dtype), stand_in(src) if is_scalar(src) else np.empty(0, dtype), casting)
    require_safe_copy(dst, src)
    require_safe_mask(dst, mask := as_mask(where))
    store(dst, converted(src, dtype), mask)


@rule(np.fill_diagonal)
def _fill_diagonal(a: Any, val: Any, wrap: Any = False) -> Any:
    if not isinstance(a, Array) or a.ndim < 2 or (a.ndim > 2 and len(set(a.shape)) > 1) or static(wrap):
        return NotImplemented
    require_apart(a, val)
    values = assigned(val, a.dtype)
    if values.shape.size not in (1, a.shape[-1]):
        raise Unsupported("np.fill_diagonal with values that have to be repeated or cut short")
    first, *others = (Array.holding(moves.iota(a.shape, axis)) for axis in range(a.ndim))
    on_diagonal = first == others[0]
    for other in others[1:]:
        on_diagonal = on_diagonal & (first == other)
    store(a, moves.reshape(values, (values.shape.size,)), on_diagonal)
    return None
