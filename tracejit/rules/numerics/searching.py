"""Searches of sorted tables, with no branches, so that they fuse: searchsorted, digitize and interp.

What NumPy finds in a table that is not sorted depends on where it looks first, so such calls run plainly.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tracejit.hlo import Instruction, Scope
from tracejit.ops.primitives.control import build_conditional
from tracejit.reasons import Reason
from tracejit.rules.core import moves
from tracejit.rules.core.abstract_values import Array, supported
from tracejit.rules.core.arguments import as_array, is_scalar, result
from tracejit.rules.core.context import narrowed
from tracejit.rules.core.registry import invalid, method, no_rule, rule
from tracejit.rules.core.traced_terms import Term, fail_if, select
from tracejit.rules.float_errors.watching import unwatched
from tracejit.rules.host.routine_calls import on_host
from tracejit.rules.indexing.tables import looked_up

# Comparing with this many entries, which stay in registers, costs less than looking up the same levels.
MAX_PIVOTS = 20
# A long table is tested for even spacing, which makes a search one look-up, if enough keys share the cost.
MIN_GUESSED, MAX_GUESSED, MAX_ENTRIES_PER_KEY = 128, 1 << 22, 8
FLOAT = np.dtype(float)


def require_all(condition: Any, reason: Reason) -> None:
    """Have the call run as plain NumPy unless every element is true."""
    fail_if(~Term(as_array(condition).read()), reason)


def require_ascending(table: Any) -> None:
    """Have the call run as plain NumPy unless the table is sorted, and free of NaN."""
    require_all((table[:-1] <= table[1:]).all() & (table[:1] == table[:1]).all(), Reason.NOT_ASCENDING)


@unwatched()
def entries_before(table: Array, keys: Array, inclusive: bool) -> Any:
    """How many entries of a sorted table are less than each key, or else at most it. NaN is neither."""
    dtype = supported(np.result_type(table.dtype, keys.dtype, np.uint8 if table.dtype == bool else bool))
    if dtype.kind == "c":
        raise no_rule("searching among complex numbers")
    table, keys = as_array(table, dtype), as_array(keys, dtype)
    entries, key = table.read(), Term(keys.read())

    def passed(entry: Term) -> Term:
        return entry <= key if inclusive else entry < key

    longest = min(MAX_ENTRIES_PER_KEY * keys.size, MAX_GUESSED)
    if dtype.kind != "f" or not MIN_GUESSED <= table.size <= longest:
        return Array.holding(_bisected(entries, key, passed))
    start: Any = table[0]
    scale = (table.size - 1) / (table[-1] - start)
    is_even = _nearest(table, start, scale, table.size) == Array.holding(moves.iota(table.shape, 0))
    even, sides = is_even.all().read(), Scope()
    # Rounding never swaps two values, so the entries before the guess are less, and those after it greater.
    guess = _nearest(keys, start, scale, table.size)
    guessed = Term(guess.read()) + passed(Term(looked_up(entries, guess).read())).to(np.intp)
    bisected = _bisected(entries, key, passed)
    (found,) = build_conditional(even, [guessed.value], [bisected], sides.contains)
    return Array.holding(narrowed(found, 0, table.size))


def _nearest(values: Any, start: Any, scale: Any, size: int) -> Any:
    """Where values would lie in an evenly spaced table. A NaN goes first."""
    place = (values - start) * scale + 0.5
    return np.minimum(np.where(place > 0, place, 0), size - 1).astype(np.int32).astype(np.intp)


def _bisected(entries: Instruction, key: Term, passed: Callable[[Term], Term]) -> Instruction:
    """How many entries have been `passed`, by a binary search that is unrolled."""
    (size,) = entries.dims
    # The answer is always between `low` and `low + span`.
    stride = 1 << (size // (MAX_PIVOTS + 1)).bit_length()
    low, span = Term(moves.full(key.value.dims, 0, np.intp)), stride - 1
    for count in range(stride, size + 1, stride):
        pivot = Term(moves.reshape(moves.slice_along(entries, 0, count - 1, count), ()))
        low = select(passed(pivot.spread(key)), min(count, size - span), low)
    while span:
        span //= 2
        middle = looked_up(moves.slice_along(entries, 0, span, size), Array.holding(low.value))
        low = select(passed(Term(middle.read())), low + (span + 1), low)
    return low.value


def _insertion_points(table: Any, keys: Any, right: bool) -> Any:
    """`np.searchsorted` in a table that has any NaNs at its end."""
    found = entries_before(table, keys, right)
    if keys.dtype.kind != "f":
        return found
    return np.where(keys != keys, table.size if right else np.count_nonzero(table == table), found)


def _is_sparse_search(table: Array, keys: Array) -> bool:
    """Whether checking the table's order would take longer than NumPy's whole search."""
    return table.size > 8192 + 256 * keys.size


@rule(np.searchsorted)
@method("searchsorted")
def _searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Any:
    table, keys = as_array(a), as_array(v)
    if table.ndim != 1 or side not in ("left", "right"):
        raise invalid(f"searching an array of {table.ndim} dimensions with side={side!r}")
    if _is_sparse_search(table, keys):
        return on_host(np.searchsorted, a, v, side, sorter)
    if sorter is not None:
        order = as_array(sorter)
        if order.shape != table.shape or order.dtype.kind != "i" or not table.size:
            raise invalid(f"a sorter of shape {order.shape} and dtype {order.dtype}")
        require_all((order >= 0) & (order < table.size), Reason.INDEX_OUT_OF_RANGE)
        table = looked_up(table.read(), order)
    require_all((table[:-1] <= table[1:]) | (table[1:] != table[1:]), Reason.NOT_ASCENDING)
    return result(_insertion_points(table, keys, side == "right").read())


@rule(np.digitize)
def _digitize(x: Any, bins: Any, right: Any = False) -> Any:
    keys, edges = as_array(x), as_array(bins)
    if edges.ndim != 1:
        raise invalid(f"np.digitize with bins of {edges.ndim} dimensions")
    descends = (edges[:1].astype(float) > edges[-1:].astype(float)).any()
    table = np.where(descends, edges[::-1], edges)
    require_ascending(table)
    found = _insertion_points(table, keys, not right)
    places: Any = np.where(descends, edges.size - found, found)
    return result(places.read())


@unwatched()
def _between(x: Any, xp: Any, fp: Any) -> Any:
    """The line through the points on either side of x, with NumPy's remedies for infinite ones."""
    place = entries_before(xp[1:], x, inclusive=True)
    x0, y0, x1, y1 = (looked_up(table.read(), place) for table in (xp, fp, xp[1:], fp[1:]))
    slope = (y1 - y0) / (x1 - x0)
    forwards, backwards = slope * (x - x0) + y0, slope * (x - x1) + y1
    remedy = np.where((backwards != backwards) & (y0 == y1) & (x == x), y0, backwards)
    return np.where(x == x0, y0, np.where(forwards != forwards, remedy, forwards))


@rule(np._core.multiarray.interp)
def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    """The routine that `np.interp` calls, once it has dealt with `period`."""
    if any(as_array(each).dtype.kind == "c" for each in (x, xp, fp)):
        raise no_rule("interpolating at complex numbers")
    x, xp, fp = (as_array(each, FLOAT) for each in (x, xp, fp))
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise invalid(f"interpolating between points of shapes {xp.shape} and {fp.shape}")
    if _is_sparse_search(xp, x):
        return on_host(np.interp, x, xp, fp, left, right)
    left, right = fp[0] if left is None else left, fp[-1] if right is None else right
    if not all(is_scalar(end) and as_array(end).dtype.kind != "c" for end in (left, right)):
        raise no_rule("np.interp with a left= or right= that is not a real number")
    require_ascending(xp)
    inside = _between(x, xp, fp) if xp.size > 1 else fp[0]
    y: Any = np.where(x < xp[0], as_array(left, FLOAT), np.where(x > xp[-1], as_array(right, FLOAT), inside))
    return result(y.read())
