"""Python's numeric builtins and the `math` module."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.ops.libm_functions import ARITIES
from tracejit.reasons import Reason
from tracejit.rules.core import arguments
from tracejit.rules.core.abstract_values import NUMBER_DTYPES, Array, Number, Scalar, Value
from tracejit.rules.core.arguments import dtype_of, is_scalar, result, type_of
from tracejit.rules.core.casts import cast, converted
from tracejit.rules.core.partial_evaluation import fold, has_abstract
from tracejit.rules.core.registry import call, family, method, rule
from tracejit.rules.core.traced_terms import Term, emit, fail_if
from tracejit.rules.float_errors.reduction_errors import check_integer_sum, check_total
from tracejit.rules.float_errors.watching import unwatched
from tracejit.rules.numerics.reducing import first_extreme, total_in_order
from tracejit.rules.scalars.libm_math import c_math, rounded_norm
from tracejit.rules.scalars.python_arithmetic import as_term, check_domain, float_power, whole_number
from tracejit.rules.ufuncs.exact_loops import LOOPS
from tracejit.rules.ufuncs.operators import truth_of


def _is_real(x: Any) -> bool:
    """Whether `float(x)` has a rule."""
    return (is_scalar(x) or (isinstance(x, Array) and not x.shape)) and dtype_of(x).kind in "biuf"


@rule(len)
def _len(x: Any, /) -> Any:
    if isinstance(x, Array):
        return len(x)
    return len(arguments.stand_in(x)) if isinstance(x, Value) else NotImplemented


@rule(bool)
def _bool(x: Any = False, /) -> Any:
    return Number(truth_of(x).value) if isinstance(x, Value) else NotImplemented


def _conversion(kind: type, convert: Callable[[Value], Any], /, *args: Any, **kwargs: Any) -> Any:
    if not any(isinstance(x, Value) for x in (*args, *kwargs.values())):
        return NotImplemented
    if len(args) == 1 and not kwargs and _is_real(args[0]):
        return args[0] if type_of(args[0]) is kind else convert(args[0])
    kind(*arguments.stand_in(args), **arguments.stand_in(kwargs))  # a wrong type raises whatever the value is
    return fold(kind, *args, **kwargs)


rule(int)(partial(_conversion, int, lambda x: whole_number(Term(x.read()))))
rule(float)(partial(_conversion, float, lambda x: Number(as_term(x, float).value)))


@rule(complex)
def _complex(*args: Any, **kwargs: Any) -> Any:
    if not has_abstract((args, kwargs)):
        return NotImplemented
    if not kwargs and len(args) == 2 and all(map(_is_real, args)):
        return Number(as_term(args[0], float).with_imag(as_term(args[1], float)).value)
    if not kwargs and len(args) == 1 and isinstance(args[0], Value) and not args[0].shape:
        return Number(as_term(args[0], complex).value)
    return _conversion(complex, partial(fold, complex), *args, **kwargs)


@rule(round)
def _round(number: Any, ndigits: Any = None) -> Any:
    if not has_abstract((number, ndigits)):
        return NotImplemented
    round(*arguments.stand_in((number, ndigits)))
    if ndigits is None:
        x = Term(number.read())
        return whole_number(emit(ops.round_nearest_even, x) if x.dtype.kind == "f" else x)
    if type_of(number) is float and type(ndigits) is int and 0 <= ndigits <= 22:
        return _round_to_digits(number, 10.0**ndigits)
    return np.round(number, ndigits) if isinstance(number, Scalar) else fold(round, number, ndigits)


@unwatched()
def _round_to_digits(number: Number, scale: float) -> Number:
    """Python rounds the exact product. The rounded one does as well, unless it is huge or falls on a tie."""
    x = Scalar(number.read())
    whole = call(np.rint, scaled := x * scale)
    is_unclear = (abs(scaled - whole) == 0.5) | ((abs(scaled) >= 2.0**52) & call(np.isfinite, x))
    fail_if(Term(is_unclear.read()), Reason.EXTREME_VALUE)
    return Number((whole / scale).read())


@method("item")
def _item(a: Array, *index: Any) -> Any:
    if len(index) == 1 and isinstance(index[0], tuple):
        index = index[0]
    arguments.stand_in(a).item(*map(operator.index, index))
    element = Term((a[index] if len(index) > 1 else a.ravel()[index[0] if index else 0]).read())
    if element.dtype.kind in "iu":
        return whole_number(element)
    return Number(element.to(NUMBER_DTYPES[type(element.dtype.type(0).item())]).value)


@method("tolist")
def _tolist(a: Array) -> Any:
    return [_tolist(a[row, ...]) for row in range(len(a))] if a.shape else _item(a)


def _extreme(beats: Callable[[Any, Any], Any], /, *args: Any, **options: Any) -> Any:
    """`min` and `max`, which keep the earlier of two items unless the later one beats it."""
    items = args[0] if len(args) == 1 else args
    if options:
        return NotImplemented
    if isinstance(items, Array) and items.ndim == 1 and items.size and items.dtype.kind != "c":
        # A NaN never beats anything, and is never beaten.
        candidates = call(np.where, items != items, items[0], items)
        return Scalar(first_extreme(candidates.read(), 0, largest=beats is operator.gt)[0])
    if not (isinstance(items, tuple | list) and has_abstract(items) and all(map(is_scalar, items))):
        return NotImplemented
    best = items[0]
    for item in items[1:]:
        wins = beats(item, best)
        if isinstance(wins, Value) and type_of(item) is type_of(best) and dtype_of(item) == dtype_of(best):
            dtype = dtype_of(best)
            chosen = ops.select(wins.read(), converted(item, dtype), converted(best, dtype))
            best = Number(chosen) if type_of(best) in NUMBER_DTYPES else Scalar(chosen)
        elif wins:
            best = item
    return best


rule(min)(partial(_extreme, operator.lt))
rule(max)(partial(_extreme, operator.gt))


def added_up(items: Array, start: Any, mask: Array | None = None) -> Any:
    """`sum` of the rows that count. Python adds them in order, and rounds each total."""
    dtype = arguments.common_dtype(items, start)
    if dtype.kind not in "fc":
        check_integer_sum(cast(items.read(), dtype), converted(start, dtype), mask)
        return start + items.sum(axis=0, dtype=dtype, where=True if mask is None else mask)
    first = None if type(start) is int and start == 0 else converted(start, dtype)
    total = total_in_order(np.add, terms := cast(items.read(), dtype), (0,), first, mask)
    check_total(np.add, terms, (0,), total, first, mask)
    return result(total, arguments.result_order(items.ndim - 1, [items[0]]))


@rule(sum)
def _sum(items: Any, /, start: Any = 0) -> Any:
    if not (isinstance(items, Array) and items.shape and is_scalar(start)):
        return NotImplemented
    return added_up(items, start) if len(items) else start


@rule(any)
def _any(items: Any, /) -> Any:
    return _bool(items.any()) if isinstance(items, Array) and items.ndim == 1 else NotImplemented


@rule(all)
def _all(items: Any, /) -> Any:
    return _bool(items.all()) if isinstance(items, Array) and items.ndim == 1 else NotImplemented


def _checked(value: Term, terms: list[Term]) -> Number:
    """The result of a function of `math`, which raises where that is a new NaN or a new infinity."""
    fail_if(abs(terms[0]).eq(np.inf) & value.is_nan() & terms[-1].eq(terms[-1]), Reason.INVALID_VALUE)
    return Number(check_domain(value, *terms).value)


def _through(ufunc: np.ufunc, *numbers: Any) -> Any:
    """For the functions that are exact, and so the same in NumPy."""
    if len(numbers) != ufunc.nin:
        return NotImplemented
    terms = [as_term(x, float) for x in numbers]
    value = LOOPS[ufunc, "f"](*terms)
    overflows_quietly = ufunc is np.degrees
    return Number(value.value) if value.dtype.kind != "f" or overflows_quietly else _checked(value, terms)


def _in_c(name: str, *numbers: Any) -> Any:
    if len(numbers) != ARITIES[name]:
        return NotImplemented
    terms = [as_term(x, float) for x in numbers]
    return _checked(c_math(name, *terms), terms)


def _rounded(ufunc: np.ufunc, x: Any) -> Any:
    whole = x if type_of(x) in (bool, int) else call(ufunc, call(np.float64, x))
    return whole_number(Term(whole.read()))


def _log(x: Any, *base: Any) -> Any:
    return _in_c("log", x) / call(math.log, *base) if base else _in_c("log", x)


def _is_close(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    x, y, relative, absolute = (as_term(each, float) for each in (a, b, rel_tol, abs_tol))
    fail_if((relative < 0) | (absolute < 0), Reason.INVALID_VALUE)
    gap = abs(y - x)
    near = (gap <= abs(relative * y)) | (gap <= abs(relative * x)) | (gap <= absolute)
    return Number((x.eq(y) | (near & emit(ops.is_finite, x) & emit(ops.is_finite, y))).value)


_EXACT = "copysign degrees fabs fmod isfinite isinf isnan radians sqrt"
MATH: dict[str, Callable[..., Any]] = {
    **{name: partial(_through, getattr(np, name)) for name in _EXACT.split()},
    **{name: partial(_in_c, name) for name in ARITIES},
    "hypot": lambda *numbers: Number(rounded_norm(*(as_term(x, float) for x in numbers)).value),
    "floor": partial(_rounded, np.floor),
    "ceil": partial(_rounded, np.ceil),
    "trunc": lambda x: call(int, x) if type_of(x) in (bool, int, float, np.float64) else NotImplemented,
    "log": _log,
    "pow": float_power,
    "isclose": _is_close,
}


def _math(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    traced = MATH.get(function.__name__)
    given = (*args, *kwargs.values())
    if traced and (not kwargs or traced is _is_close) and has_abstract(given) and all(map(_is_real, given)):
        value = traced(*args, **kwargs)
        if value is not NotImplemented:
            return value
    if all(is_scalar(x) or isinstance(x, Value | tuple | list | range) for x in args):
        return fold(function, *args, **kwargs)
    return NotImplemented


family(_math, *(member for member in vars(math).values() if type(member) is type(math.sqrt)))
