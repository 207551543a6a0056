"""The floating-point errors of the ufuncs' loops.

A loop that fuses is checked by its operands and its result. While errors are watched, any other is left
to NumPy, as a host call that fails if it meets one.
"""

import math
import operator
import re
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tracejit.hlo import Instruction, Shape
from tracejit.ops.host.call_spec import ArrayResult, CallSpec, Const, Operand, SequenceResult
from tracejit.ops.primitives.control import elements
from tracejit.ops.primitives.custom_calls import pure_call
from tracejit.ops.primitives.elementwise import DIRECTIONS
from tracejit.reasons import Reason
from tracejit.rules.core.casts import widened
from tracejit.rules.core.context import CURRENT, Errors
from tracejit.rules.core.traced_terms import Term
from tracejit.rules.float_errors.error_tests import (
    Risks,
    check,
    either,
    every,
    is_below,
    is_finite,
    is_new_special,
    is_signalling,
    largest,
    parts_of,
    smallest,
)
from tracejit.rules.float_errors.watching import error_policy, watched
from tracejit.rules.ufuncs.exact_loops import CLIP, LOOPS

DIVIDE, OVER, UNDER, INVALID = Errors.DIVIDE, Errors.OVER, Errors.UNDER, Errors.INVALID
Test = Callable[..., Term]


def _named(names: str) -> list[np.ufunc]:
    return [getattr(np, name) for name in names.split()]


# These only move or look at bits, or else NumPy clears the flags after them.
_SAFE = set(_named("negative positive conjugate isnan isinf isfinite signbit copysign fabs"))
_SAFE_ON_REALS = {*_named("absolute maximum minimum fmax fmin"), *DIRECTIONS.values(), CLIP}
_USUAL = DIVIDE | OVER | INVALID
# These meet one of the usual errors just where they make an infinity or a NaN.
_PLAIN = set(_named("add subtract multiply divide square reciprocal sqrt log log2 log10 log1p sin cos"))
# Whatever the error state is, these loops of SciPy's may raise or warn, which needs the calling thread.
_RAISING = re.compile(r"_\w+_(pdf|pmf|cdf|sf|ppf|isf)|(obl|pro)_\w+|pb[dv]v")
# So may these, when the count that they take is a float.
_TRUNCATING = re.compile(r"n?bdtr[ci]?|expn|kn|yn|pdtri|_?smirnov\w*")

# By the ufunc and the kind of its operands: the risks, given its first result and then its operands.
_RISKS: dict[tuple[np.ufunc, str], Callable[..., Risks]] = {}


def can_fail(ufunc: np.ufunc, dtype: np.dtype[Any]) -> bool:
    """Whether the loop can meet a floating-point error at all."""
    if dtype.kind in "biu" and (ufunc, dtype.kind) in LOOPS:
        return (ufunc, dtype.kind) in _RISKS
    return ufunc not in _SAFE and (ufunc not in _SAFE_ON_REALS or dtype.kind == "c")


def check_loop(ufunc: np.ufunc, operands: Sequence[Instruction], result: Instruction) -> None:
    """Have the call fail if the fused loop may have met an error that is watched."""
    dtype = operands[0].dtype
    if can_fail(ufunc, dtype) and result.shape.size and (errors := watched()):
        check(risks_of(ufunc, errors, Term(result), *map(Term, operands)))


def risks_of(ufunc: np.ufunc, errors: Errors, result: Term, *operands: Term) -> Risks:
    """A test for each error. If all the usual ones are watched, one cheaper test serves for them."""
    risks = _RISKS.get((ufunc, operands[0].dtype.kind), unless_ordinary)(result, *operands)
    if ufunc not in _PLAIN or result.dtype.kind != "f" or _USUAL not in errors:
        return risks
    others = {error: test for error, test in risks.items() if error not in _USUAL}
    return {_USUAL: partial(is_new_special, result, *operands), **others}


def reports_special_errors() -> bool:
    """Whether `scipy.special.errstate` asks for any. It holds only on the calling thread."""
    geterr = getattr(sys.modules.get("scipy.special"), "geterr", None)
    modes = CURRENT.get().observe(geterr) if geterr else {}
    return any(mode != "ignore" for error, mode in modes.items() if error != "memory")


def is_scipys(ufunc: np.ufunc) -> bool:
    return ufunc is not CLIP and vars(np).get(ufunc.__name__) is not ufunc


def needs_host(ufunc: np.ufunc, dtypes: Sequence[np.dtype[Any]]) -> bool:
    """Whether the loop must be called through Python, for its errors to be seen."""
    if is_scipys(ufunc):
        name, has_only_floats = ufunc.__name__, all(dtype.kind == "f" for dtype in dtypes)
        if _RAISING.fullmatch(name) or (has_only_floats and _TRUNCATING.fullmatch(name)):
            return True
        return reports_special_errors() or bool(watched())
    key = ufunc, dtypes[0].kind
    return (key not in LOOPS or key not in _RISKS) and can_fail(ufunc, dtypes[0]) and bool(watched())


def loop_on_host(target: str, operands: Sequence[Instruction], shapes: Sequence[Shape]) -> list[Instruction]:
    """The ufunc's results from a call through Python, which sees the errors that its loop reports."""
    args, kwargs = tuple(map(Operand, range(len(operands)))), (("out", Const(...)), ("order", Const("C")))
    result = ArrayResult() if len(shapes) == 1 else SequenceResult("tuple", (ArrayResult(),) * len(shapes))
    spec = CallSpec(args, kwargs, result, error_policy())
    *values, failed = elements(pure_call(target, spec, operands, shapes))
    CURRENT.get().fail_if(failed, Reason.FLOATING_POINT)
    return values


# Integers


def _integer_quotient(_: Term, a: Term, b: Term) -> Risks:
    overflow = {OVER: lambda: a.eq(np.iinfo(a.dtype).min) & b.eq(-1)} if a.dtype.kind == "i" else {}
    return {DIVIDE: lambda: b.eq(0), **overflow}


for _kind in "iu":
    _RISKS[np.floor_divide, _kind] = _RISKS[np.divmod, _kind] = _integer_quotient
    _RISKS[np.remainder, _kind] = _RISKS[np.fmod, _kind] = lambda _, a, b: {DIVIDE: lambda: b.eq(0)}


def _sum_wraps(total: Term, a: Term, b: Term) -> Term:
    return ((total ^ a) & (total ^ b)) < 0 if a.dtype.kind == "i" else total < a


def _product_wraps(_: Term, a: Term, b: Term) -> Term:
    estimate, limits = a.to(np.float64) * b.to(np.float64), np.iinfo(a.dtype)
    margin = 1 - 2.0**-50 if limits.bits > 32 else 1  # for the estimate's own rounding
    return (estimate > limits.max * margin) | (estimate < limits.min * margin)


def _negation_wraps(_: Term, a: Term) -> Term:
    return a.eq(np.iinfo(a.dtype).min) if a.dtype.kind == "i" else a.ne(0)


# Unlike arrays, NumPy's integer scalars report that they wrap around.
WRAPS: dict[Callable[..., Any], Test] = {
    operator.add: _sum_wraps,
    operator.sub: lambda rest, a, b: _sum_wraps(a, b, rest),
    operator.mul: _product_wraps,
    operator.neg: _negation_wraps,
    operator.abs: lambda magnitude, _: magnitude < 0,
}


# Real numbers


def _real(
    result: Term,
    *operands: Term,
    pole: Test | None = None,
    overflows: bool = False,
    underflow: Test | None = None,
    is_exact: bool = False,
    minds_nan: bool = False,
) -> Risks:
    """An infinity from finite operands is a division by zero at a `pole`, and elsewhere an overflow."""

    def overflow() -> Term:
        # NumPy's functions may round the other way.
        limit = np.inf if is_exact else largest(result) * (1 - 8 * float(np.finfo(result.dtype).eps))
        found = every([abs(result) >= limit, *map(is_finite, operands)])
        return found if pole is None else found & ~pole(*operands)

    def invalid() -> Term:
        if minds_nan:
            return either(x.is_nan() for x in (result, *operands))
        is_new = every([result.is_nan(), *(x.eq(x) for x in operands)])
        return either([is_new, *map(is_signalling, operands)])

    risks: dict[Errors, Callable[[], Term]] = {INVALID: invalid}
    if pole:
        risks[DIVIDE] = partial(pole, *operands)
    if overflows:
        risks[OVER] = overflow
    if underflow:
        risks[UNDER] = partial(underflow, result, *operands)
    return risks


def _vanishes(result: Term, *operands: Term) -> Term:
    """For a function that is zero only where an operand is zero or infinite."""
    ordinary = (is_finite(x) & x.ne(0) for x in operands)
    return every([abs(result) <= smallest(result), *ordinary])


def _series_limit(x: Term) -> float:
    """A library's series may underflow in a power of an argument below this. Those of float16 are wider."""
    return 2 * smallest(x) if x.dtype == np.float16 else smallest(x) ** 0.25


def _is_tiny(_: Term, *operands: Term) -> Term:
    return either(is_below(x, _series_limit(x)) for x in operands)


def _decays(result: Term, *operands: Term) -> Term:
    return _is_tiny(result, *operands) | _vanishes(result, *operands)


def _exp_limit(x: Term) -> float:
    """Beyond this, `exp(-2 * x)` may underflow inside a library."""
    return -math.log(smallest(widened(x))) / 2 - 1


def _is_beyond_exp(x: Term) -> Term:
    return is_finite(x) & (abs(x) > _exp_limit(x))


def _saturates(result: Term, x: Term) -> Term:
    return _is_tiny(result, x) | _is_beyond_exp(x)


def _is_extreme(result: Term, *operands: Term) -> Term:
    """For a function that may take the inverse of a large operand, or the ratio of two."""
    huge = (is_finite(x) & (abs(x) > 1 / _series_limit(x)) for x in operands)
    return either([_decays(result, *operands), *huge])


def _divides_by_zero(a: Term, b: Term) -> Term:
    return b.eq(0) & a.ne(0) & is_finite(a)


def _floored_quotient(quotient: Term, a: Term, b: Term) -> Risks:
    """It is worked out from the remainder, which is invalid wherever the quotient is infinite."""
    return {
        **_real(quotient, a, b, pole=lambda a, b: b.eq(0), overflows=True),
        INVALID: lambda: ~is_finite(quotient) | ~is_finite(b),
        UNDER: lambda: _vanishes(a / b, a, b) | is_below(a, smallest(a)),
    }


def _power(result: Term, x: Term, y: Term) -> Risks:
    """Some libraries report an overflow for an infinite exponent too."""
    risks = _real(result, x, y, overflows=True, underflow=_decays, pole=lambda x, y: x.eq(0) & (y < 0))
    return {**risks, OVER: lambda: risks[OVER]() | (y.eq(np.inf) & (abs(x) > 1))}


def _log_of_sum(total: Term, a: Term, b: Term) -> Risks:
    def underflow(*_: Term) -> Term:
        are_far_apart = is_finite(a) & is_finite(b) & (abs(a - b) > _exp_limit(a))
        return are_far_apart | _is_tiny(total, a, b) | (abs(total) <= smallest(total))

    return {
        **_real(total, a, b, minds_nan=True, underflow=underflow),
        OVER: lambda: is_finite(a) & is_finite(b) & ~(is_finite(a - b) & is_finite(total)),
    }


def _logical(_: Term, *operands: Term) -> Risks:
    return {INVALID: lambda: either(map(is_signalling, parts_of(*operands)))}


def _define(names: str, **traits: Any) -> None:
    _RISKS.update({(ufunc, "f"): partial(_real, **traits) for ufunc in _named(names)})


_define("sqrt floor ceil rint trunc sign modf")
_define("heaviside", minds_nan=True)
_define("fmod remainder", underflow=lambda result, *_: is_below(result, smallest(result)))
_define("add subtract", overflows=True, is_exact=True)
_define("multiply square deg2rad radians rad2deg degrees", overflows=True, is_exact=True, underflow=_vanishes)
_define("divide", overflows=True, is_exact=True, underflow=_vanishes, pole=_divides_by_zero)
_define("reciprocal", overflows=True, is_exact=True, underflow=_vanishes, pole=lambda x: x.eq(0))
_define("exp exp2", overflows=True, underflow=_decays)
_define("expm1 sinh cosh tanh", overflows=True, underflow=_saturates)
_define("log log2 log10", pole=lambda x: x.eq(0))
_define("log1p", pole=lambda x: x.eq(-1), underflow=_is_extreme)
_define("arctanh", pole=lambda x: abs(x).eq(1), underflow=_is_tiny)
_define("sin cos tan", overflows=True, underflow=_decays)
_define("arcsin arccos cbrt", underflow=_is_tiny)
_define("arccosh", underflow=lambda _, x: _is_extreme(x, x))
_define("arctan arctan2 arcsinh", underflow=_is_extreme)
_define("hypot", overflows=True, underflow=_is_extreme)
_RISKS[np.floor_divide, "f"] = _RISKS[np.divmod, "f"] = _floored_quotient
_RISKS[np.power, "f"] = _RISKS[np.float_power, "f"] = _power
_RISKS[np.logaddexp, "f"] = _log_of_sum
for _ufunc in _named("logical_and logical_or logical_xor logical_not"):
    _RISKS[_ufunc, "f"] = _RISKS[_ufunc, "c"] = _logical


# Complex numbers


def unless_ordinary(result: Term, *operands: Term) -> Risks:
    """For a few steps of any arithmetic: all is well while no number is very large or very small."""
    parts, results = parts_of(*operands), parts_of(result) if result.dtype.kind in "fc" else []
    return {
        DIVIDE | OVER | INVALID: lambda: ~every(abs(x) < largest(x) / 4 for x in (*parts, *results)),
        UNDER: lambda: either(
            [_is_extreme(parts[0].filled(1), *parts), *(is_below(x, 2 * smallest(x)) for x in results)]
        ),
    }


def _complex_sum(total: Term, a: Term, b: Term) -> Risks:
    parts = [_RISKS[np.add, "f"](*each) for each in zip(total.parts, a.parts, b.parts)]
    return {error: partial(_in_any, parts, error) for error in parts[0]}


def _in_any(parts: Sequence[Risks], error: Errors) -> Term:
    return either(risks[error]() for risks in parts)


def _complex_product(_: Term, *factors: Term) -> Risks:
    parts = parts_of(*factors)
    return {
        OVER | INVALID: lambda: either(
            (abs(x) > math.sqrt(largest(x)) / 2) | is_signalling(x) for x in parts
        ),
        UNDER: lambda: either(is_below(x, math.sqrt(smallest(x) / np.finfo(x.dtype).eps)) for x in parts),
    }


def _complex_exponential(result: Term, z: Term) -> Risks:
    risks = unless_ordinary(result, z)
    return {**risks, UNDER: lambda: risks[UNDER]() | _is_beyond_exp(z.parts[0])}


_RISKS[np.add, "c"] = _RISKS[np.subtract, "c"] = _complex_sum
_RISKS[np.multiply, "c"] = _RISKS[np.square, "c"] = _complex_product
_RISKS[np.exp, "c"] = _complex_exponential
_RISKS.update({(ufunc, "c"): unless_ordinary for ufunc in _named("divide reciprocal absolute sqrt")})
_RISKS.update({(ufunc, "c"): unless_ordinary for ufunc in (*DIRECTIONS.values(), np.maximum, np.minimum)})
