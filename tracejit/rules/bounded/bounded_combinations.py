"""Functions of several bounded arrays whose axes pair up: einsum, cross, select and the set operations."""

import operator
from functools import partial
from typing import Any

import numpy as np

from tracejit.hlo import Shape
from tracejit.rules.bounded import bounded_array as bounded
from tracejit.rules.bounded.bounded_array import Bounded, bounded_rule, data_of, for_bounded_too, sizes_of
from tracejit.rules.bounded.bounded_functions import for_host
from tracejit.rules.bounded.extents import MIN_FOR_HOST
from tracejit.rules.core.abstract_values import supported
from tracejit.rules.core.arguments import as_axis
from tracejit.rules.core.partial_evaluation import static
from tracejit.rules.core.registry import Rule, call
from tracejit.rules.host.routine_calls import Arguments, on_host
from tracejit.rules.indexing.nonzero import counted_on_host
from tracejit.rules.linalg.einsum import parse_subscripts


@bounded_rule(np.einsum)
def _einsum(_: Rule, text: Any, *operands: Any, **options: Any) -> Any:
    if type(text) is not str or options or len(operands) < 2:
        return NotImplemented
    arrays = [bounded.as_bounded(x) for x in operands]
    terms, wanted = parse_subscripts(text.replace(" ", ""), [data_of(a) for a in arrays])
    axes = [pair for a, term in zip(arrays, terms) for pair in zip(term, sizes_of(a))]
    sizes = {
        label: bounded.agreed([size for own, size in axes if own == label and size != 1] or [1])
        for label in dict(axes)
    }
    # Zeros in one factor would meet the infinities of another that lacks the axis.
    summed = [label for label, size in sizes.items() if label not in wanted and not isinstance(size, int)]
    if any((label, 1) in axes or label not in term for label in summed for term in terms):
        return NotImplemented
    factors = []
    for a, term in zip(arrays, terms):
        own = [1 if size == 1 else sizes[label] for label, size in zip(term, sizes_of(a))]
        along = [axis for axis, label in enumerate(term) if label in summed]
        factors.append(bounded.filled(bounded.view_of(bounded.fitted(a, own), own), 0, along))
    return bounded.owning(call(np.einsum, text, *factors), [sizes[label] for label in wanted])


@bounded_rule(np.cross, np.linalg.cross)
def _cross(_: Rule, a: Any, b: Any, **options: Any) -> Any:
    pair = [bounded.as_bounded(a), bounded.as_bounded(b)]
    if options.keys() - {"axis"} or any(not x.ndim or sizes_of(x)[-1] != 3 for x in pair):
        return NotImplemented
    if any(as_axis(options.get("axis", -1), x.ndim) != x.ndim - 1 for x in pair):
        return NotImplemented
    sizes = bounded.broadcast_sizes([sizes_of(x) for x in pair])
    pair = [bounded.tamed(x) for x in pair]
    return bounded.owning(call(np.cross, *(bounded.fitted(x, sizes) for x in pair)), sizes)


@bounded_rule(np.select)
def _select(_: Rule, condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    if not {type(condlist), type(choicelist)} <= {tuple, list}:
        return NotImplemented
    groups = [[bounded.as_padded(x) for x in group] for group in (condlist, choicelist, [default])]
    sizes = bounded.broadcast_sizes([sizes_of(x) for group in groups for x in group])
    conditions, choices, (otherwise,) = ([bounded.fitted(x, sizes) for x in group] for group in groups)
    return bounded.owning(call(np.select, conditions, choices, otherwise), sizes)


@bounded_rule(np.isin)
def _isin(_: Rule, element: Any, test_elements: Any, *, invert: Any = False) -> Any:
    a, candidates = bounded.as_bounded(element), bounded.as_bounded(test_elements)
    if not isinstance(candidates, Bounded):
        return bounded.owning(call(np.isin, bounded.filled(a, 0), candidates, invert=invert), sizes_of(a))
    chosen = for_host(call(np.ndarray.flatten, candidates))
    return bounded.owning(on_host(np.isin, bounded.filled(a, 0), chosen, invert=invert), sizes_of(a))


def _merged(name: str, ar1: Any, ar2: Any, *args: Any, **options: Any) -> Any:
    """The distinct values are often few, so the host merges them without their padding."""
    pair = [bounded.as_bounded(ar1), bounded.as_bounded(ar2)]
    sizes = [data_of(a).size for a in pair]
    is_complex = any(a.dtype.kind == "c" for a in pair)
    if args or options or sum(sizes) < MIN_FOR_HOST or not all(sizes) or is_complex:
        return NotImplemented
    distinct = [call(np.unique, a) for a in pair]
    arguments = Arguments([for_host(a) for a in distinct], {"assume_unique": True})
    dtype = supported(np.result_type(*(a.dtype for a in pair)))
    # A cast can make the values of one array equal, so even an intersection may be longer than the other.
    is_short = name == "intersect1d" and pair[0].dtype == pair[1].dtype
    room = Shape.array(dtype, (min(sizes) if is_short else sum(sizes),))
    return counted_on_host(f"numpy.{name}", arguments.spec, arguments.operands, room)


for _name in ("intersect1d", "setxor1d"):
    for_bounded_too(vars(np)[_name])(partial(_merged, _name))


@for_bounded_too(np.setdiff1d)
def _setdiff1d(ar1: Any, ar2: Any, assume_unique: Any = False) -> Any:
    if static(assume_unique):
        return NotImplemented
    distinct, others = call(np.unique, ar1), bounded.as_bounded(ar2)
    return call(operator.getitem, distinct, call(np.isin, distinct, others, invert=True))
