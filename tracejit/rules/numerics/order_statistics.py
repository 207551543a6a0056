"""Sorting and order statistics.

NumPy's own vectorised sorts are the fastest, so they are called. Only many short rows do better in a
sorting network, which fuses and fills its lanes with rows.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.errors import numpy_error
from tracejit.rules.core import moves
from tracejit.rules.core.abstract_values import Array
from tracejit.rules.core.arguments import as_array, as_axis, order_like, type_of
from tracejit.rules.core.partial_evaluation import static
from tracejit.rules.core.registry import family, method, rule
from tracejit.rules.core.traced_terms import Term, emit, select
from tracejit.rules.float_errors.reduction_errors import check_total
from tracejit.rules.host.routine_calls import on_host

MIN_ROWS = 256
MAX_SORTED_LENGTH = 9
MAX_MEDIAN_LENGTH = 27

family(on_host, np.argsort, np.partition, np.argpartition, np.lexsort, np.sort_complex)
family(on_host, np.percentile, np.quantile, np.nanmedian, np.nanpercentile, np.nanquantile)

method("argsort")(partial(on_host, np.argsort))
method("argpartition")(partial(on_host, np.argpartition))


def comparators(length: int) -> Iterator[tuple[int, int]]:
    """Batcher's odd-even merge sort, without the positions past `length`."""
    for level in range((length - 1).bit_length()):
        run = 1 << level
        for gap in (run >> shift for shift in range(level + 1)):
            for low in range(gap % run, length - gap):
                if (low - gap % run) % (2 * gap) < gap and low // (2 * run) == (low + gap) // (2 * run):
                    yield low, low + gap


def _network(a: Array, axis: int, order: Callable[[Term, Term], tuple[Term, Term]]) -> list[Term]:
    """The slices along an axis, sorted."""
    items = [Term(moves.slice_along(a.read(), axis, at, at + 1)) for at in range(a.shape[axis])]
    for low, high in comparators(len(items)):
        items[low], items[high] = order(items[low], items[high])
    return items


def _nan_spreading(x: Term, y: Term) -> tuple[Term, Term]:
    return emit(ops.minimum, x, y), emit(ops.maximum, x, y)


def _nan_last(x: Term, y: Term) -> tuple[Term, Term]:
    swap = (y < x) | x.is_nan()
    return select(swap, y, x), select(swap, x, y)


def _has_short_rows(a: Array, length: int, limit: int) -> bool:
    is_real = a.dtype.kind in "iu" or a.dtype.char in "fd"
    return is_real and 1 < length <= limit and a.size >= MIN_ROWS * length


@rule(np.sort)
def _sort(a: Any, axis: Any = -1, *args: Any, **kwargs: Any) -> Any:
    a = as_array(a)
    if a.ndim > 1 and type_of(axis) is int and not args and not kwargs:
        at = as_axis(axis, a.ndim)
        if _has_short_rows(a, a.shape[at], MAX_SORTED_LENGTH):
            items = _network(a, at, _nan_last if a.dtype.kind == "f" else _nan_spreading)
            return Array.holding(moves.concatenate([item.value for item in items], at), order_like(a))
    # NumPy sorts a copy, and that of a broadcast array has an order of its own.
    return on_host(np.sort, a.copy("K") if 0 in a.strides else a, axis, *args, **kwargs)


@rule(np.median)
def _median(a: Any, axis: Any = None, *args: Any, **kwargs: Any) -> Any:
    a = as_array(a)
    if type_of(axis) in (int, tuple) and not args and set(kwargs) <= {"keepdims"}:
        axes = np.lib.array_utils.normalize_axis_tuple(static(axis), a.ndim)
        length = math.prod(a.shape[at] for at in axes)
        if _has_short_rows(a, length, MAX_MEDIAN_LENGTH):
            median = _median_of_short_rows(a, axes, length)
            return np.expand_dims(median, axes) if static(kwargs.get("keepdims")) else median
    return on_host(np.median, a, axis, *args, **kwargs)


def _median_of_short_rows(a: Array, axes: tuple[int, ...], length: int) -> Any:
    axis = axes[0]
    if len(axes) > 1:
        others = [at for at in range(a.ndim) if at not in axes]
        a, axis = a.transpose(*others, *axes).reshape(*(a.shape[at] for at in others), length), len(others)
    middle = _network(a, axis, _nan_spreading)[(length - 1) // 2 : length // 2 + 1]
    median = Array.holding(moves.concatenate([item.value for item in middle], axis), order_like(a)).mean(axis)
    if len(middle) > 1:  # NumPy adds two numbers even in a row that has a NaN
        check_total(np.add, a.read(), [axis], median.read())
    return median


@method("sort")
def _sort_in_place(a: Array, /, axis: Any = -1, *args: Any, **kwargs: Any) -> None:
    a.write(_sort(a, _not_flat(axis), *args, **kwargs).read())


@method("partition")
def _partition_in_place(a: Array, kth: Any, /, axis: Any = -1, *args: Any, **kwargs: Any) -> None:
    a.write(on_host(np.partition, a, kth, _not_flat(axis), *args, **kwargs).read())


def _not_flat(axis: Any) -> Any:
    if axis is None:
        raise numpy_error(TypeError("'NoneType' object cannot be interpreted as an integer"))
    return axis
