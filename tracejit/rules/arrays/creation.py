"""New arrays: filled, counted, copied or converted."""

import itertools
import operator
from functools import partial
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.errors import Unsupported, numpy_error
from tracejit.reasons import Reason
from tracejit.rules.bounded.bounded_array import as_size, as_sizes, bound_of, owning
from tracejit.rules.bounded.extents import Selection
from tracejit.rules.core import arguments, moves
from tracejit.rules.core.abstract_values import Array, supported
from tracejit.rules.core.arguments import as_array, is_scalar
from tracejit.rules.core.casts import cast
from tracejit.rules.core.partial_evaluation import static
from tracejit.rules.core.registry import call, invalid, method, no_rule, rule
from tracejit.rules.core.traced_terms import Term, select
from tracejit.rules.core.views import Retype
from tracejit.rules.float_errors.watching import on_constants
from tracejit.rules.indexing.slicing import is_integer


def _require_numpy(device: Any = None, like: Any = None) -> None:
    if not (device is None or device == "cpu") or not (like is None or isinstance(like, Array)):
        raise Unsupported(Reason.ARRAY_TYPE, "device= or like= asks for another kind of array")


def _plain_order(order: Any, rank: int) -> range:
    return range(rank)[:: -1 if arguments.as_order(order, "C", "CF") == "F" else 1]


def _filled(value: int, /, shape: Any, dtype: Any = None, order: Any = "C", **placement: Any) -> Any:
    _require_numpy(**placement)
    sizes = as_sizes(shape)
    filled = moves.full(tuple(map(bound_of, sizes)), value, arguments.as_dtype(dtype))
    return owning(Array.holding(filled, _plain_order(order, len(sizes))), sizes)


def _filled_like(
    value: int,
    a: Any,
    /,
    dtype: Any = None,
    order: Any = "K",
    subok: Any = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Array:
    _require_numpy(device)
    a = as_array(a)
    dims = a.shape if shape is None else arguments.as_shape(shape)
    return Array.holding(
        moves.full(dims, value, arguments.as_dtype(dtype, a.dtype)), arguments.order_like(a, order, len(dims))
    )


rule(np.empty, np.zeros)(partial(_filled, 0))
rule(np.ones)(partial(_filled, 1))
rule(np.empty_like, np.zeros_like)(partial(_filled_like, 0))
rule(np.ones_like)(partial(_filled_like, 1))


@rule(np.ndarray)
def _ndarray(
    shape: Any,
    dtype: Any = float,
    buffer: Any = None,
    offset: Any = 0,
    strides: Any = None,
    order: Any = None,
) -> Any:
    if buffer is not None or strides is not None or static(offset):
        raise no_rule("np.ndarray with a buffer, an offset or strides")
    return _filled(0, shape, dtype, order)


@rule(np.diag)
def _diag(v: Any, k: Any = 0) -> Any:
    """NumPy's own code writes through `flat`, which takes more passes and does not fuse."""
    if not isinstance(v, Array) or v.ndim != 1 or not v.size:
        return NotImplemented
    k, zero = operator.index(k), ops.literal(0, v.dtype)
    dims = (v.size + abs(k),) * 2
    columns = ops.pad(v.read(), zero, padding=((max(k, 0), max(-k, 0), 0),)) if k else v.read()
    on_diagonal = call(np.eye, dims[0], k=k, dtype=bool).read()
    return Array.holding(ops.select(on_diagonal, moves.broadcast(columns, dims), moves.broadcast(zero, dims)))


@rule(np.diagflat)
def _diagflat(v: Any, k: Any = 0) -> Any:
    return call(np.diag, v.ravel(), k) if isinstance(v, Array) else NotImplemented


@rule(np.eye)
def _eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float, order: Any = "C", **placement: Any) -> Array:
    _require_numpy(**placement)
    dims = arguments.as_shape((N, N if M is None else M))
    on_diagonal = (Term(moves.iota(dims, 0)) + operator.index(k)).eq(Term(moves.iota(dims, 1)))
    return Array.holding(on_diagonal.to(arguments.as_dtype(dtype)).value, _plain_order(order, 2))


@rule(np.arange)
def _arange(*bounds: Any, dtype: Any = None, device: Any = None, like: Any = None, **named: Any) -> Any:
    _require_numpy(device, like)
    is_count = len(bounds) == 1 and not named and dtype is None and is_integer(bounds[0])
    if is_count and (varying := _up_to(bounds[0])) is not None:
        return varying
    bounds, dtype, named = static((bounds, dtype, named))
    counts = not named and 1 <= len(bounds) <= 3 and all(type(b) is int and abs(b) < 2**53 for b in bounds)
    if counts and bounds[2:] != (0,):
        numbers = range(*bounds)
        size, head = len(numbers), np.array(numbers[:2], np.intp if dtype is None else dtype)
    else:
        with on_constants():
            real = np.arange(*bounds, dtype=dtype, **named)
        size, head = len(real), real[:2]
    if size <= 2 or supported(head.dtype).kind == "b":
        return as_array(list(np.arange(*bounds, dtype=dtype, **named)), head.dtype)
    return Array.holding(_progression(head, size).value)


def _up_to(stop: Any) -> Any:
    """`np.arange(stop)` as a bounded array, or None if the program can be specialised on `stop`."""
    try:
        static(stop)
    except Unsupported:
        if stop.dtype != np.uint64 and not isinstance(size := as_size(stop), int):
            size = size.prefix if isinstance(size, Selection) else size
            return owning(Array.holding(moves.iota((size.bound,), 0)), [size])
    return None


def _progression(head: Any, size: int) -> Term:
    """NumPy sets the first two elements, and continues with their difference."""
    if head.dtype.kind == "c":
        return _progression(head.real, size).with_imag(_progression(head.imag, size))
    if head.dtype == np.float16:
        return _progression(head.astype(np.float32), size).to(head.dtype)
    with np.errstate(all="ignore"):
        step = np.diff(head)[0]
        formula = head[0] + np.arange(2, dtype=head.dtype) * step
    position = Term(moves.iota((size,), 0))
    value = Term(moves.iota((size,), 0, head.dtype))
    value = value if step == 1 else value * step
    value = value if head[0] == 0 and step > 0 else value + head[0]
    for place in range(2):
        if formula[place].tobytes() != head[place].tobytes():
            value = select(position.eq(place), head[place], value)
    return value


@rule(np.linspace)
def _linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: Any = True,
    retstep: Any = False,
    dtype: Any = None,
    axis: Any = 0,
    *,
    device: Any = None,
) -> Any:
    """NumPy's arithmetic, with no branch on the ends, so that they may change from call to call."""
    _require_numpy(device)
    count, start, stop = operator.index(num), arguments.as_operand(start), arguments.as_operand(stop)
    if count < 0:
        raise numpy_error(ValueError(f"Number of samples, {count}, must be non-negative."))
    working = arguments.common_dtype(start, stop, 0.0)
    first, last = as_array(start, working), as_array(stop, working)
    span, gaps = last - first, count - 1 if endpoint else count
    place = _arange(count, dtype=working).reshape((count,) + (1,) * span.ndim)
    if gaps > 0:
        step = span / gaps
        y = np.where(np.any(step == 0), place / gaps * span, place * step) + first
    else:
        step, y = np.nan, place * span + first
    if endpoint and count > 1:
        y = np.where(_arange(count).reshape(place.shape) == gaps, last, y)
    if static(axis) != 0:
        y = np.moveaxis(y, 0, axis)
    dtype = arguments.as_dtype(dtype, working)
    y = as_array(np.floor(y) if dtype.kind in "iu" else y, dtype)
    return (y, step) if retstep else y


def _has_order(a: Array, order: Any) -> bool:
    letter = arguments.as_order(order, "K")
    return letter in "KA" or a.is_contiguous(letter)


@rule(np.array)
def _array(
    object: Any,
    dtype: Any = None,
    *,
    copy: Any = True,
    order: Any = "K",
    subok: Any = False,
    ndmin: Any = 0,
    like: Any = None,
) -> Array:
    _require_numpy(like=like)
    dtype, copy = None if dtype is None else arguments.as_dtype(dtype), static(copy)
    copy = None if copy is np._CopyMode.IF_NEEDED else copy
    a = object if isinstance(object, Array) else as_array(object, dtype)
    dtype = a.dtype if dtype is None else dtype
    if copy or a is not object or dtype != a.dtype or not _has_order(a, order):
        if copy is not None and not copy:
            raise numpy_error(ValueError("Unable to avoid copy while creating an array as requested."))
        order = "K" if dtype != a.dtype and arguments.as_order(order, "K") == "A" else order
        a = Array.holding(cast(a.read(), dtype), arguments.order_like(a, order))
    elif dtype.num != a.dtype.num:  # C's long and long long, where they are as wide
        a = a.viewed(Retype(dtype), a.shape, a.strides, dtype)
    missing = operator.index(ndmin) - a.ndim
    return a[(None,) * missing] if missing > 0 else a


@rule(np.fromiter)
def _fromiter(iter: Any, dtype: Any, count: Any = -1) -> Array:
    count = operator.index(count)
    items = call(list, iter if count < 0 else call(itertools.islice, iter, count))
    if len(items) < count or not all(map(is_scalar, items)):
        raise invalid("np.fromiter with too few items, or with some that are not numbers,")
    return as_array(items, arguments.as_dtype(dtype))


@rule(np.asarray, np.asanyarray)
def _asarray(a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None, **placement: Any) -> Array:
    _require_numpy(**placement)
    return _array(a, dtype, copy=copy, order=order)


def _contiguous(order: str, /, a: Any, dtype: Any = None, *, like: Any = None) -> Array:
    return _array(a, dtype, copy=None, order=order, ndmin=1, like=like)


rule(np.ascontiguousarray)(partial(_contiguous, "C"))
rule(np.asfortranarray)(partial(_contiguous, "F"))


@method("copy")
def _copy(a: Array, order: Any = "C") -> Array:
    return Array.holding(a.read(), arguments.order_like(a, arguments.as_order(order, "C")))


@method("__copy__", "__deepcopy__")
def _copy_protocol(a: Array, memo: Any = None, /) -> Array:
    return _copy(a, "K")


@method("astype")
def _astype(
    a: Array, dtype: Any, order: Any = "K", casting: Any = "unsafe", subok: Any = True, copy: Any = True
) -> Array:
    dtype = arguments.as_dtype(dtype)
    if casting == "same_value":
        raise no_rule("astype with casting='same_value'")
    np.empty(0, a.dtype).astype(dtype, casting=casting)  # checks the cast
    if (letter := arguments.as_order(order, "K")) == "A":
        letter = "F" if a.is_contiguous("F") else "C"
    if not static(copy) and dtype == a.dtype and _has_order(a, letter):
        return a  # even if one is `long` and the other `longlong`
    return _array(a, dtype, copy=True if static(copy) else None, order=letter)
