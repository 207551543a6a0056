"""NumPy's functions on bounded arrays: each runs its ordinary rule on the padded data."""

import inspect
import math
import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from tracejit.reasons import Reason
from tracejit.rules.bounded.bounded_array import (
    Bounded,
    Sizes,
    agreed,
    as_bounded,
    as_padded,
    bounded_rule,
    broadcast_sizes,
    compacted,
    counted,
    filled,
    fitted,
    mapped,
    owning,
    refusal,
    sizes_of,
    tamed,
    view_of,
)
from tracejit.rules.bounded.extents import Selection
from tracejit.rules.core import moves
from tracejit.rules.core.abstract_values import Array, Value
from tracejit.rules.core.arguments import NO_VALUE, as_axes, as_axis, as_dtype, is_scalar, order_like
from tracejit.rules.core.partial_evaluation import static
from tracejit.rules.core.registry import Rule, call
from tracejit.rules.core.traced_terms import Term, fail_if
from tracejit.rules.float_errors.watching import only_where
from tracejit.rules.host.routine_calls import Chosen, on_host
from tracejit.rules.indexing.slicing import WHOLE, sliced
from tracejit.rules.numerics.reducing import extreme_value
from tracejit.rules.scalars.builtins_and_math import added_up
from tracejit.rules.ufuncs.exact_loops import LOOPS


def _both(*names: str) -> list[Any]:
    """NumPy's functions and ndarray's methods of these names."""
    return [vars(owner)[name] for name in names for owner in (np, np.ndarray) if name in vars(owner)]


# Conversions


@bounded_rule(*_both("astype", "copy"), np.ndarray.conj, np.ndarray.conjugate)
@bounded_rule(np.array, np.asarray, np.asanyarray, np.zeros_like, np.ones_like, np.empty_like)
def _converted(ordinary: Rule, a: Any, *args: Any, **options: Any) -> Any:
    options = {name: value for name, value in options.items() if value is not None or name == "copy"}
    if len(args) > 1 or options.keys() - {"dtype", "copy", "order", "subok", "ndmin"}:
        return NotImplemented
    if options.get("order", "K") != "K":
        return NotImplemented  # whether that needs a copy would depend on the lengths
    if not isinstance(a, Bounded):
        rows = [_converted(ordinary, x) if type(x) in (tuple, list) else x for x in a]
        if args or options or any(row is NotImplemented for row in rows):
            return NotImplemented
        return ordinary(call(np.ndarray.copy, call(np.stack, rows)))
    if (added := operator.index(options.pop("ndmin", 0)) - a.ndim) > 0:
        return sliced(_converted(ordinary, a, *args, **options), [None] * added)
    with only_where(counted(a.sizes)):
        data = ordinary(a.data, *args, **options)
    if data is a.data:
        return a
    return view_of(data, a.sizes) if data.storage is a.data.storage else owning(data, a.sizes)


@bounded_rule(np.ndarray.fill)
def _fill(ordinary: Rule, a: Any, value: Any) -> Any:
    return ordinary(a.data, value) if is_scalar(value) else NotImplemented


@bounded_rule(np.copyto)
def _copyto(ordinary: Rule, dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> Any:
    src, where = as_padded(src), as_padded(where)
    sizes = broadcast_sizes([sizes_of(src), sizes_of(where)], sizes_of(dst))
    with only_where(counted(sizes)):
        return ordinary(fitted(dst, sizes), fitted(src, sizes), casting, fitted(where, sizes))


# Elementwise functions


def _elementwise(function: Any, operands: Sequence[Any], out: Any = None, harmless: bool = True) -> Any:
    """`function` takes the operands, and `out` if there is one.

    Unless it is `harmless`, some values may make it fail or take long, so it is given ones as padding.
    """
    operands = [None if x is None else as_padded(x) for x in operands]
    sizes = broadcast_sizes([sizes_of(x) for x in operands], None if out is None else sizes_of(out))
    data = [fitted(x, sizes) for x in operands]
    counts = counted(sizes)
    if not harmless and counts is not None:
        data = [call(np.where, Array.holding(counts), x, x.dtype.type(1)) if _varies(x) else x for x in data]
    with only_where(counts):
        if out is not None:
            function(*data, out=fitted(out, sizes))
            return out
        result = function(*data)
    return tuple(owning(x, sizes) for x in result) if type(result) is tuple else owning(result, sizes)


def _varies(operand: Any) -> bool:
    return isinstance(operand, Array) and operand.ndim > 0


def _is_harmless(ufunc: np.ufunc, operands: Sequence[Any]) -> bool:
    if ufunc is np.power:
        return not isinstance(operands[-1], Array | Bounded | list | tuple) or any(
            isinstance(x, Value | Bounded) and x.dtype.kind in "fc" for x in operands
        )
    return vars(np).get(ufunc.__name__) is ufunc or (ufunc, "f") in LOOPS


@bounded_rule(vars(np.ufunc)["__call__"])
def _ufunc(ordinary: Rule, ufunc: np.ufunc, /, *args: Any, out: Any = None, **options: Any) -> Any:
    outs = [x for x in (*args[ufunc.nin :], *(out if type(out) is tuple else [out])) if x is not None]
    most_outs = 1 if ufunc.nout == 1 else 0
    if ufunc.signature or len(outs) > most_outs or any(x is ... for x in outs) or "order" in options:
        return NotImplemented
    operands, where = args[: ufunc.nin], options.pop("where", True)

    def apply(*data: Any, **out: Any) -> Any:
        return ordinary(ufunc, *data[:-1], where=data[-1], **out, **options)

    return _elementwise(apply, [*operands, where], outs[0] if outs else None, _is_harmless(ufunc, operands))


def _operator(ufunc: np.ufunc | None, ordinary: Rule, *operands: Any) -> Any:
    if not all(isinstance(x, Value | Bounded | list | tuple) or is_scalar(x) for x in operands):
        return NotImplemented
    return _elementwise(ordinary, operands, harmless=ufunc is None or _is_harmless(ufunc, operands))


def _in_place(name: str, ordinary: Rule, target: Any, other: Any) -> Any:
    if not isinstance(target, Array | Bounded):
        return call(vars(operator)[f"__{name}__"], target, other) if is_scalar(target) else NotImplemented
    harmless = name != "pow" or _is_harmless(np.power, [target, other])
    return _elementwise(lambda x, out: ordinary(out, x), [other], target, harmless)


for _name in "add sub mul truediv floordiv mod pow lshift rshift and or xor eq ne lt le gt ge".split():  # noqa: SIM905
    bounded_rule(vars(operator)[f"__{_name}__"])(partial(_operator, np.power if _name == "pow" else None))
    if f"__i{_name}__" in vars(operator):
        bounded_rule(vars(operator)[f"__i{_name}__"])(partial(_in_place, _name))
bounded_rule(operator.neg, operator.pos, operator.abs, operator.invert, abs, divmod)(partial(_operator, None))


@bounded_rule(np.where)
def _where(ordinary: Rule, *operands: Any) -> Any:
    return call(np.nonzero, *operands) if len(operands) == 1 else _elementwise(ordinary, operands)


@bounded_rule(*_both("clip"))
def _clip(ordinary: Rule, *operands: Any, out: Any = None, **options: Any) -> Any:
    return NotImplemented if options or len(operands) != 3 else _elementwise(ordinary, operands, out)


@bounded_rule(*_both("round", "around"))
def _round(ordinary: Rule, a: Any, decimals: Any = 0) -> Any:
    with only_where(counted(sizes_of(a))):
        return mapped(a, lambda data: ordinary(data, decimals))


def _by_element(function: Any, place: int, most: int, _: Rule, *args: Any, **options: Any) -> Any:
    """A function that maps each element of one argument, if it has no more than `most` positional ones."""
    others = (*args[:place], *args[place + 1 :], *options.values())
    if not place < len(args) <= most or options.keys() & {"copy", "assume_unique"}:
        return NotImplemented
    if not isinstance(x := args[place], Bounded) or any(isinstance(other, Bounded) for other in others):
        return NotImplemented
    result = call(function, *args[:place], filled(x, 0), *args[place + 1 :], **options)
    if type(result) is tuple:
        return tuple(owning(part.copy(), x.sizes) for part in result)
    return owning(result, x.sizes)


bounded_rule(np.interp)(partial(_by_element, np.interp, 0, 6))
bounded_rule(np.digitize)(partial(_by_element, np.digitize, 0, 3))
bounded_rule(np.searchsorted)(partial(_by_element, np.searchsorted, 1, 4))
bounded_rule(np.unravel_index)(partial(_by_element, np.unravel_index, 0, 3))


@bounded_rule(np.nan_to_num)
def _nan_to_num(_: Rule, x: Any, **options: Any) -> Any:
    are_scalars = all(map(is_scalar, options.values()))
    return _by_element(np.nan_to_num, 0, 1, _, x, **options) if are_scalars else NotImplemented


@bounded_rule(vars(np.ufunc)["outer"])
def _ufunc_outer(_: Rule, ufunc: np.ufunc, a: Any, b: Any, /) -> Any:
    a, b = as_bounded(a), as_bounded(b)
    return call(ufunc, sliced(a, [..., *[None] * b.ndim]), b) if ufunc.nin == 2 else NotImplemented


@bounded_rule(np.outer)
def _outer(_: Rule, a: Any, b: Any) -> Any:
    a, b = (x if x.ndim == 1 else call(np.ndarray.flatten, x) for x in map(as_bounded, (a, b)))
    return call(np.multiply, sliced(a, [WHOLE, None]), b)


# Reductions


def _left(sizes: Sizes, axes: Sequence[int], result: Any) -> Any:
    """A reduction's result, with the extents of the axes that it has kept."""
    if isinstance(result, Array) and result.ndim == len(sizes):
        return owning(result, [1 if axis in axes else size for axis, size in enumerate(sizes)])
    return owning(result, [size for axis, size in enumerate(sizes) if axis not in axes])


def _fail_if_empty(a: Bounded, axes: Sequence[int]) -> None:
    for size in (a.sizes[axis] for axis in axes):
        if not isinstance(size, int):
            fail_if(Term(size.length).eq(0), Reason.EMPTY_ARRAY)


def _options(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """A reduction's arguments after the first, by name."""
    options = dict(list(inspect.signature(function).bind(None, *args, **kwargs).arguments.items())[1:])
    options = {name: value for name, value in options.items() if value is not NO_VALUE}
    if options.pop("out", None) is not None or options.pop("where", True) is not True or "mean" in options:
        raise refusal(f"{function.__name__} with out=, where= or mean=")
    return options


def _quiet(function: Any, a: Bounded, axes: Sequence[int]) -> Bounded:
    """A slice of padding must not count as one that is all NaN, of which these functions warn."""
    if function not in (np.nanmean, np.nanvar, np.nanmax, np.nanmin):
        return a
    return Bounded(filled(a, 0, [axis for axis in range(a.ndim) if axis not in axes]), a.sizes)


def _where_counted(function: Any, _: Rule, a: Any, *args: Any, **kwargs: Any) -> Any:
    options = _options(function, args, kwargs)
    axes = as_axes(options.get("axis"), a.ndim)
    if (counts := counted(a.sizes, axes)) is not None:
        options["where"] = Array.holding(counts, order_like(a.data))
    return _left(a.sizes, axes, call(function, _quiet(function, tamed(a), axes).data, **options))


def _extreme(function: Any, largest: bool, _: Rule, a: Any, *args: Any, **kwargs: Any) -> Any:
    options = _options(function, args, kwargs)
    axes = as_axes(options.get("axis"), a.ndim)
    if options.get("initial") is None:
        _fail_if_empty(a, axes)
    elif a.dtype.kind == "c":
        return NotImplemented
    skips_nan = function in (np.nanmax, np.nanmin) and a.dtype.kind == "f"
    padding = math.nan if skips_nan else extreme_value(a.dtype, not largest)
    return _left(a.sizes, axes, call(function, filled(_quiet(function, a, axes), padding, axes), **options))


for _name in ("sum", "prod", "mean", "var", "std", "any", "all", "nansum", "nanprod", "nanmean", "nanvar"):
    bounded_rule(*_both(_name))(partial(_where_counted, vars(np)[_name]))
for _name in ("max", "amax", "nanmax", "min", "amin", "nanmin"):
    bounded_rule(*_both(_name))(partial(_extreme, vars(np)[_name], "max" in _name))

_REDUCTIONS = {np.add: np.sum, np.multiply: np.prod, np.maximum: np.max, np.minimum: np.min}


@bounded_rule(vars(np.ufunc)["reduce"])
def _reduce(_: Rule, ufunc: np.ufunc, a: Any, axis: Any = 0, **options: Any) -> Any:
    return call(_REDUCTIONS[ufunc], a, axis, **options) if ufunc in _REDUCTIONS else NotImplemented


@bounded_rule(np.count_nonzero)
def _count_nonzero(ordinary: Rule, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    axes = as_axes(axis, a.ndim)
    return _left(a.sizes, axes, ordinary(filled(a, 0, axes), axis, keepdims=keepdims))


@bounded_rule(np.ptp)
def _ptp(_: Rule, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return call(np.subtract, *(call(end, a, axis, keepdims=keepdims) for end in (np.max, np.min)))


def _position(largest: bool, ordinary: Rule, a: Any, axis: Any = None) -> Any:
    """Padding wins only a tie with all that counts, and then only if nothing that counts is before it."""
    if axis is None and a.ndim > 1:
        a = call(np.ndarray.flatten, a)
    axis = as_axis(0 if axis is None else axis, a.ndim)
    _fail_if_empty(a, [axis])
    found = ordinary(filled(a, extreme_value(a.dtype, not largest), [axis]), axis)
    if isinstance(extent := a.sizes[axis], Selection):
        before = Array.holding(moves.iota(a.data.shape, axis)) < call(np.expand_dims, found, axis)
        found = (before & Array.holding(extent.mask(a.data.shape, axis))).sum(axis)
    return _left(a.sizes, [axis], found)


bounded_rule(*_both("argmax"))(partial(_position, True))
bounded_rule(*_both("argmin"))(partial(_position, False))


def _truth_of_items(neutral: bool, ordinary: Rule, items: Any) -> Any:
    return ordinary(filled(items, neutral)) if items.ndim == 1 else NotImplemented


bounded_rule(any)(partial(_truth_of_items, False))
bounded_rule(all)(partial(_truth_of_items, True))


def for_host(x: Any) -> Any:
    """An argument of a host call. A bounded vector reaches the routine without its padding."""
    is_vector = isinstance(x, Bounded) and x.ndim == 1
    return Chosen(x.data.read(), x.sizes[0].mask(x.data.shape, 0)) if is_vector else x


def _on_host(routine: Any, _: Rule, *args: Any, **options: Any) -> Any:
    if routine is np.average and len(args) < 3 and "weights" not in options:
        return NotImplemented
    return on_host(routine, *map(for_host, args), **{name: for_host(x) for name, x in options.items()})


_function: Any
for _function in (
    *(np.median, np.percentile, np.quantile, np.nanmedian, np.nanpercentile, np.nanquantile),
    *(np.average, np.histogram, np.bincount, np.polyfit, np.corrcoef, np.cov, np.trapezoid, np.array_equal),
):
    bounded_rule(_function)(partial(_on_host, _function))


@bounded_rule(np.linalg.norm)
def _norm(_: Rule, x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    axes = as_axes(axis, x.ndim)
    if ord is not None and (len(axes) > 1 or static(ord) not in (1, 2, math.inf)):
        return NotImplemented
    return _left(x.sizes, axes, call(np.linalg.norm, filled(tamed(x), 0, axes), ord, axis, keepdims))


@bounded_rule(sum)
def _sum(_: Rule, items: Any, /, start: Any = 0) -> Any:
    if not isinstance(items, Bounded) or not is_scalar(start):
        return NotImplemented
    _fail_if_empty(items, [0])  # the result would be `start`, which has another type
    counts = counted(items.sizes, [0])
    total = added_up(tamed(items).data, start, None if counts is None else Array.holding(counts))
    return owning(total, items.sizes[1:])


def _extreme_item(ordinary: Rule, *args: Any, **options: Any) -> Any:
    """Python's `min` or `max`. Padding gets the first item's value, which wins all ties anyway."""
    if len(args) > 1 or options or not isinstance(items := args[0], Bounded) or items.ndim > 1:
        return NotImplemented
    counts = Array.holding(items.sizes[0].mask(items.data.shape, 0))  # type: ignore[union-attr]
    _fail_if_empty(items, [0])
    return ordinary(call(np.where, counts, items.data, items.data[counts.argmax()]))


bounded_rule(min, max)(_extreme_item)


# Products


@bounded_rule(np.matmul, operator.matmul, *_both("dot"))
def _product(ordinary: Rule, a: Any, b: Any) -> Any:
    a, b = as_bounded(a), as_bounded(b)
    if not (0 < a.ndim < 3 and 0 < b.ndim < 3):
        return NotImplemented
    left, right = sizes_of(a), sizes_of(b)
    inner = agreed([left[-1], right[0]])
    left, right = (*left[:-1], inner), (inner, *right[1:])
    a, b = tamed(view_of(fitted(a, left), left)), tamed(view_of(fitted(b, right), right))
    return owning(ordinary(filled(a, 0, [a.ndim - 1]), filled(b, 0, [0])), (*left[:-1], *right[1:]))


@bounded_rule(np.inner, np.vdot)
def _vector_product(ordinary: Rule, a: Any, b: Any) -> Any:
    return _product(ordinary, a, b) if as_bounded(a).ndim == as_bounded(b).ndim == 1 else NotImplemented


# Functions of an axis's order


@bounded_rule(*_both("cumsum", "cumprod"))
def _accumulated(ordinary: Rule, a: Any, axis: Any = None, dtype: Any = None) -> Any:
    if axis is None and a.ndim > 1:
        a = call(np.ndarray.flatten, a)
    a = tamed(compacted(a, [axis := as_axis(0 if axis is None else axis, a.ndim)]))
    return owning(ordinary(a.data, axis, None if dtype is None else as_dtype(dtype)), a.sizes)
