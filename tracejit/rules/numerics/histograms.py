"""Counts and histograms. Every value goes to the very bin that NumPy's arithmetic puts it in."""

import math
import operator
from typing import Any

import numpy as np

from tracejit.errors import Unsupported, a_or_an
from tracejit.reasons import Reason
from tracejit.rules.core.abstract_values import Array
from tracejit.rules.core.arguments import as_array, common_dtype, dtype_of, is_scalar, type_of
from tracejit.rules.core.registry import call, invalid, no_rule, rule
from tracejit.rules.float_errors.reduction_errors import check_total
from tracejit.rules.float_errors.watching import only_where
from tracejit.rules.host import sample_inputs
from tracejit.rules.indexing.tables import looked_up, totals_at
from tracejit.rules.numerics.searching import FLOAT, entries_before, require_all, require_ascending

# Integers below this are floats too.
EXACT = 2.0**53


def _totals(places: Any, size: int, weights: Array | None) -> Any:
    return totals_at(places, size, None if weights is None else as_array(weights, FLOAT).read())


def _as_weights(weights: Any, shape: tuple[int, ...]) -> Array | None:
    if weights is None:
        return None
    if (array := as_array(weights)).shape != shape or array.dtype.kind == "c":
        raise invalid(f"counting {shape} values with {array.dtype} weights of shape {array.shape}")
    return array


@rule(np.bincount)
def _bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    """The result's length is that of the call being traced. Calls that need another one run plainly."""
    a, least = as_array(x), operator.index(minlength)
    if a.ndim != 1 or not a.size or not np.can_cast(a.dtype, np.intp) or least < 0:
        return NotImplemented
    places = a.astype(np.intp)
    largest = places.max()
    size = max(int(sample_inputs.likely(largest.read())) + 1, least, 1)
    require_all(places.min() >= 0, Reason.INVALID_VALUE)
    require_all(largest < size if size == least else largest == size - 1, Reason.LENGTH_CHANGED)
    return _totals(places, size, _as_weights(weights, a.shape))


def _as_limit(limit: Any) -> Any:
    """An end of a range, as a float that promotes in the same way."""
    if not is_scalar(limit) or dtype_of(limit) not in (np.float32, np.float64, np.int64):
        raise no_rule(f"a histogram whose range ends at {a_or_an(type_of(limit))} object")
    if dtype_of(limit).kind == "f":
        return limit
    require_all(abs(limit * 1.0) < EXACT, Reason.EXTREME_VALUE)
    return limit * 1.0


def _limits(a: Any, given: Any) -> tuple[Any, Any]:
    if given is not None or not a.size:
        first, last = map(_as_limit, (0, 1) if given is None else given)
    else:
        first, last = a.min(), a.max()
        if a.dtype.kind != "f":
            first, last = first * 1.0, last * 1.0
            require_all((first > -EXACT) & (last < EXACT), Reason.EXTREME_VALUE)
        is_point = first == last
        first, last = np.where(is_point, first - 0.5, first)[()], np.where(is_point, last + 0.5, last)[()]
    require_all((-math.inf < first) & (first < last) & (last < math.inf), Reason.INVALID_VALUE)
    return first, last


def _bin_count(bins: Any) -> int | None:
    """The number of equal bins, or None if their edges are given."""
    if isinstance(bins, str):
        raise Unsupported(Reason.VALUE_NEEDED, f"with bins={bins!r}, the number of bins depends on the data")
    if call(np.ndim, bins):
        return None
    if as_array(bins).dtype.kind not in "iu" or (count := operator.index(bins)) < 1:
        raise invalid("a number of bins that is not a positive integer")
    return count


def _given_edges(bins: Any) -> Array:
    edges = as_array(bins)
    if edges.ndim != 1 or edges.size < 2:
        raise invalid(f"a histogram with bins of shape {edges.shape}")
    require_ascending(edges)
    return edges


def _searched_places(a: Any, edges: Any) -> Any:
    """The bin of each value, counted from 1. Values that are in no bin get 0."""
    dtype = common_dtype(a, edges)
    inside = as_array(a, dtype) <= as_array(edges, dtype)[-1]
    return np.where(inside, entries_before(edges[:-1], a, inclusive=True), 0)


def _equal_bins(a: Any, count: int, given: Any) -> tuple[Any, Any]:
    """The places, as in `_searched_places`, and the edges."""
    first, last = _limits(a, given)
    dtype = common_dtype(first, last, a)
    edges = as_array(call(np.linspace, first, last, count + 1, dtype=dtype))
    require_all(edges[:-1] < edges[1:], Reason.INVALID_VALUE)
    x = a.astype(dtype)
    is_inside = (a >= first) & (a <= last)
    with only_where(is_inside.read()):
        guess = ((x - first) / call(np.subtract, last, first) * count).astype(np.intp).clip(0, count - 1)
    # A value that moves down is below the edge above it, so both tests can start from the guess.
    below = x < looked_up(edges.read(), guess)
    above = (x >= looked_up(edges[1:].read(), guess)) & (guess != count - 1)
    return np.where(is_inside, guess + 1 - below + above, 0), edges


def _as_sample(a: Any) -> Any:
    if (array := as_array(a)).dtype.kind not in "iuf":
        raise no_rule(f"a histogram of dtype {array.dtype}")
    return array


@rule(np.histogram)
def _histogram(a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    a, count = _as_sample(a), _bin_count(bins)
    weights = _as_weights(weights, a.shape)
    if weights is not None and (count is None or weights.dtype.kind != "f"):
        return NotImplemented  # NumPy's rounding then depends on sorting, or on its blocks
    a, weights = a.ravel(), None if weights is None else weights.ravel()
    if count is None:
        edges = _given_edges(bins)
        places = _searched_places(a, edges)
    else:
        places, edges = _equal_bins(a, count, range)
    if weights is not None:
        check_total(np.add, weights.read(), [0], weights.read())
    totals = _totals(places, edges.size, weights)[1:].astype(np.intp if weights is None else weights.dtype)
    return totals / (edges[1:] - edges[:-1]).astype(float) / totals.sum() if density else totals, edges


@rule(np.histogramdd)
def _histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    is_table = isinstance(sample, Array) and sample.ndim == 2
    columns = _as_sample(sample.T if is_table else call(np.atleast_2d, sample))
    rank = len(columns)
    bins, ranges = [bins] * rank if is_scalar(bins) else bins, [None] * rank if range is None else range
    if columns.ndim != 2 or not columns.size or not rank == len(bins) == len(ranges):
        raise invalid(f"a histogram of {columns.shape} values with these bins and ranges")
    edges, places = [], 0
    for column, each, given in zip(columns, bins, ranges):
        count = _bin_count(each)
        edges.append(_given_edges(call(np.linspace, *_limits(column, given), count + 1) if count else each))
        places = places * (edges[-1].size + 1) + _searched_places(column, edges[-1])
    # NumPy's result is a view of a table with a border on every side.
    shape = [each.size + 1 for each in edges]
    totals = _totals(places, math.prod(shape), _as_weights(weights, columns.shape[1:]))
    totals = totals.astype(float).reshape(shape)[(slice(1, -1),) * rank]
    if density:
        whole = totals.sum()
        for axis, each in enumerate(edges):
            totals = totals / (each[1:] - each[:-1]).reshape((-1,) + (1,) * (rank - 1 - axis))
        totals = totals / whole
    return totals, edges
