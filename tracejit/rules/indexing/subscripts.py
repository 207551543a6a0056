"""Indexing, read and written, and the other ways to assign to an array."""

import functools
import operator
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.errors import numpy_error
from tracejit.hlo import Instruction
from tracejit.ops.primitives.leaves import placeholder
from tracejit.rules.bounded import bounded_array as bounded
from tracejit.rules.bounded.bounded_array import Bounded, data_of, for_bounded_too, sizes_of
from tracejit.rules.core import arguments, moves
from tracejit.rules.core.abstract_values import Array, Number, Scalar
from tracejit.rules.core.arguments import as_array, dtype_of, is_scalar
from tracejit.rules.core.array_attributes import get_attribute
from tracejit.rules.core.casts import DType, converted, packed
from tracejit.rules.core.context import Abstract
from tracejit.rules.core.overlap import require_apart, require_safe_copy, require_safe_mask
from tracejit.rules.core.partial_evaluation import static
from tracejit.rules.core.registry import invalid, method, no_rule, rule
from tracejit.rules.float_errors.watching import only_where
from tracejit.rules.indexing.advanced import as_index, is_mask, locate
from tracejit.rules.indexing.slicing import is_basic, is_integer, sliced


def index_items(index: Any) -> list[Any]:
    """The items of an index, each as `as_index` gives it."""
    return [as_index(item) for item in (index if isinstance(index, tuple) else (index,))]


def _picks_element(a: Any, items: list[Any]) -> bool:
    def is_position(item: Any) -> bool:
        return is_integer(item) or (isinstance(item, Array) and not item.shape and not is_mask(item))

    return len(items) == a.ndim and all(map(is_position, items))


@for_bounded_too(operator.getitem, np.ndarray.__getitem__)
def _getitem(a: Any, index: Any, /) -> Any:
    if isinstance(a, Number):
        return arguments.stand_in(a)[0]  # raises
    if isinstance(a, Scalar):
        if not all(item is None or item is ... for item in (index if isinstance(index, tuple) else (index,))):
            raise invalid("indexing a NumPy scalar")
        a = as_array(a)
    if not isinstance(a, Array | Bounded):
        return get_attribute(a, "__getitem__")(index) if isinstance(a, Abstract) else NotImplemented
    items = index_items(index)
    chosen = sliced(a, items) if all(map(is_basic, items)) else locate(a, items).read()
    return Scalar(chosen.read()) if _picks_element(a, items) else chosen


def assigned(value: Any, dtype: DType) -> Instruction:
    """The right-hand side of an assignment to an array of this dtype."""
    return packed(value, dtype) if is_scalar(value) else as_array(value, dtype).read()


def _write_view(view: Any, value: Any, is_element: bool) -> None:
    target, source = data_of(view), data_of(value)
    same = isinstance(source, Array) and source.storage is target.storage and source.steps == target.steps
    if same:  # as in the second half of `a[index] += ...`
        if not target.storage.written:
            target.write(target.read())
        return
    if isinstance(view, Bounded) or isinstance(value, Bounded):
        sizes = bounded.broadcast_sizes([sizes_of(bounded.as_padded(value))], sizes_of(view))
        target, source = bounded.fitted(view, sizes), bounded.fitted(value, sizes)
    with only_where(bounded.counted(sizes) if isinstance(value, Bounded) else None):
        update = assigned(source, target.dtype)
    if len(update.dims) > target.ndim and (is_element or not isinstance(source, Array)):
        raise invalid("setting an array element with a sequence")
    require_safe_copy(target, source)
    target.write(arguments.stretched(update, target.shape))


def _write_places(a: Any, items: list[Any], value: Any) -> None:
    data, source = data_of(a), data_of(value)
    for item in (item for item in items if not is_basic(item)):
        if is_mask(item):
            require_safe_mask(data, data_of(item))
            if item.ndim == a.ndim:  # NumPy copies the value for any other index
                require_apart(data, source)
        else:
            require_apart(data, data_of(item))
    # Unlike a store to a view, this one casts a NumPy scalar whether or not it fits.
    is_cast = isinstance(value, Scalar | np.generic) and not _picks_element(a, items)
    with only_where(bounded.counted(value.sizes) if isinstance(value, Bounded) else None):
        update = Array.holding(converted(value, a.dtype) if is_cast else assigned(source, a.dtype))
    places = locate(a, items)
    rank = len(places.sizes())
    if update.ndim > rank and (len(items) == 1 or not isinstance(source, Array) or not rank):
        raise invalid("assigning an array with more dimensions than the index gives")
    places.require_c_order(source if isinstance(source, Array) else update)
    places.write(bounded.view_of(update, value.sizes) if isinstance(value, Bounded) else update)


@for_bounded_too(operator.setitem, np.ndarray.__setitem__)
def _setitem(a: Any, index: Any, value: Any, /) -> Any:
    if isinstance(a, Number | Scalar):
        return operator.setitem(arguments.stand_in(a), 0, 0)  # raises
    if not isinstance(a, Array | Bounded):
        return get_attribute(a, "__setitem__")(index, value) if isinstance(a, Abstract) else NotImplemented
    if not data_of(a).writeable:
        raise numpy_error(ValueError("assignment destination is read-only"))
    items = index_items(index)
    if all(map(is_basic, items)):
        return _write_view(sliced(a, items), value, _picks_element(a, items))
    return _write_places(a, items, value)


@method("fill")
def _fill(a: Array, value: Any) -> None:
    if arguments.shape_of(value := arguments.as_operand(value)):
        raise invalid("filling an array with a sequence")
    arguments.store(a, packed(value[()] if isinstance(value, Array) else value, a.dtype))


@rule(np.copyto)
def _copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    if not isinstance(dst, Array):
        raise invalid("np.copyto into something that is not an array")
    src = arguments.as_operand(src)
    dtype = arguments.common_dtype(src, dst) if arguments.is_python_number(src) else dtype_of(src)
    np.copyto(
        np.empty(0, dst.dtype), arguments.stand_in(src) if is_scalar(src) else np.empty(0, dtype), casting
    )
    require_safe_copy(dst, src)
    require_safe_mask(dst, mask := arguments.as_mask(where))
    arguments.store(dst, converted(src, dtype), mask)


@rule(np.fill_diagonal)
def _fill_diagonal(a: Any, val: Any, wrap: Any = False) -> Any:
    if not isinstance(a, Array) or a.ndim < 2 or (a.ndim > 2 and len(set(a.shape)) > 1) or static(wrap):
        return NotImplemented
    require_apart(a, val)
    values = assigned(val, a.dtype)
    if values.shape.size not in (1, a.shape[-1]):
        raise no_rule("np.fill_diagonal with values that have to be repeated or cut short")
    values = moves.reshape(values, (values.shape.size,))
    is_in_memory = a.storage.is_shared or (a.storage.value.op in (ops.parameter, placeholder) and not a.steps)
    if is_in_memory and 1 < min(a.shape) == a.shape[-1]:
        # The array is in memory already, so a mask would have nothing to fuse with.
        places = moves.iota(a.shape[-1:], 0)
        updates = moves.broadcast(values, places.dims)
        return a.scatter(range(a.ndim), [places] * a.ndim, 0, updates, unique=True)
    first, *others = (Array.holding(moves.iota(a.shape, axis)) for axis in range(a.ndim))
    arguments.store(a, values, functools.reduce(operator.and_, (first == other for other in others)))
    return None
