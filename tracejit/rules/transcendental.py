"""The ufuncs' inexact inner loops. Each formula keeps within 3 ulp, and gives NumPy's special values."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from tracejit import ops
from tracejit.hlo import Op
from tracejit.rules.loops import copysign, loop
from tracejit.rules.terms import Term, emit, select

for _ufunc, _op in [
    (np.exp, ops.exponential),
    (np.expm1, ops.exponential_minus_one),
    (np.log, ops.log),
    (np.log1p, ops.log_plus_one),
    (np.sin, ops.sine),
    (np.cos, ops.cosine),
    (np.tan, ops.tan),
    (np.tanh, ops.tanh),
    (np.cbrt, ops.cbrt),
    (np.arctan2, ops.atan2),
]:
    loop(_ufunc, "f")(partial(emit, _op))

_sqrt = partial(emit, ops.sqrt)
# Three roundings at most, and no step overflows or underflows unless the result does.
_POWERS: dict[float, Callable[[Term], Term]] = {
    -2: lambda x: (inverse := 1 / x) * inverse,
    -1.5: lambda x: 1 / x / _sqrt(x),
    -1: lambda x: 1 / x,
    -0.5: lambda x: 1 / _sqrt(x),
    0: lambda x: x.filled(1),
    0.5: _sqrt,
    1: lambda x: x,
    1.5: lambda x: x * _sqrt(x),
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    4: lambda x: (square := x * x) * square,
}


@loop(np.float_power, "f")
def c_power(base: Term, exponent: Term) -> Term:
    """C's `pow`, which scalars use."""
    known = exponent.constant()
    if known not in _POWERS:
        return emit(ops.power, base, exponent)
    # A fractional power ignores the sign of a zero and of an infinity.
    return _POWERS[known](select(base.eq(-np.inf), np.inf, base + 0) if known % 1 else base)


@loop(np.power, "f")
def _power(base: Term, exponent: Term) -> Term:
    """NumPy takes a square root where one exponent of 0.5 serves the whole array."""
    scalar, known = exponent.uniform(), exponent.constant()
    if known == 0.5:
        return _sqrt(base)
    power = c_power(base, exponent)
    if scalar is None or known is not None:
        return power
    root = select(base.eq(0), base, select(base < 0, np.nan, power))
    return select(scalar.eq(0.5).spread(base), root, power)


@loop(np.exp2, "f")
def _exp2(x: Term) -> Term:
    return emit(ops.power, 2, x)


def _split_log(x: Term) -> tuple[Term, Term]:
    """A whole number n, and the natural logarithm of x / 2**n, which is small."""
    info = np.finfo(x.dtype)
    tiny = x < info.smallest_normal
    bits = select(tiny, x * 2.0**info.nmant, x).bits("i")
    exponent = (bits - x.filled(math.sqrt(0.5)).bits("i")) >> info.nmant
    ordinary = (x > 0) & (x < np.inf)
    fraction = select(ordinary, (bits - (exponent << info.nmant)).bits("f"), x)
    whole = select(tiny, exponent - info.nmant, exponent).to(np.int32).to(x.dtype)
    return whole, emit(ops.log, fraction)


@loop(np.log2, "f")
def _log2(x: Term) -> Term:
    whole, rest = _split_log(x)
    return whole + rest * math.log2(math.e)


@loop(np.log10, "f")
def _log10(x: Term) -> Term:
    """Only the last sum rounds much, so powers of ten give whole numbers."""
    whole, rest = _split_log(x)
    leading = 1233 / 4096  # so few bits of log10(2) that its product is exact
    trailing = 4.605038981195214e-06
    return whole * leading + (whole * trailing + rest * math.log10(math.e))


@loop(np.arctanh, "f")
def _arctanh(x: Term) -> Term:
    a = abs(x)
    ratio = (a + a) / (1 - a)
    doubled = emit(ops.log_plus_one, select(a < 0.5, a + a + a * ratio, ratio))
    return select(a > 1, np.nan, copysign(0.5 * doubled, x))


def _area(x: Term, less_one: Term) -> Term:
    """log(1 + less_one), which is log(2 * x) where squaring x might overflow."""
    huge = x > 2.0**60
    return emit(ops.log_plus_one, select(huge, x, less_one)) + select(huge, math.log(2), x.filled(0))


@loop(np.arcsinh, "f")
def _arcsinh(x: Term) -> Term:
    a, square = abs(x), x * x
    return copysign(_area(a, a + square / (1 + _sqrt(1 + square))), x)


@loop(np.arccosh, "f")
def _arccosh(x: Term) -> Term:
    t = x - 1
    return select(x < 1, np.nan, _area(x, t + _sqrt(t + t + t * t)))


@loop(np.arctan, "f")
def _arctan(x: Term) -> Term:
    return emit(ops.atan2, x, 1)


@loop(np.arcsin, "f")
def _arcsin(x: Term) -> Term:
    return emit(ops.atan2, x, _other_leg(x))


@loop(np.arccos, "f")
def _arccos(x: Term) -> Term:
    return emit(ops.atan2, _other_leg(x), x)


def _other_leg(x: Term) -> Term:
    return _sqrt(select(abs(x) < 0.7, 1 - x * x, (1 - x) * (1 + x)))


def _hyperbolic(x: Term, exponential: Op, formula: Callable[[Term], Term]) -> Term:
    """exp(x) overflows a little before sinh(x) and cosh(x) do, so there they take exp(x - log(2))."""
    info = np.finfo(x.dtype)
    limit = math.floor(math.log(info.max))
    grain = float(np.spacing(x.dtype.type(limit)))
    shift = math.ceil(math.log(2) / grain) * grain  # subtracting this is exact
    large = abs(x) > limit
    e = emit(exponential, select(large, abs(x) - shift, abs(x)))
    return select(large, e + e * math.expm1(shift - math.log(2)), formula(e))


@loop(np.cosh, "f")
def _cosh(x: Term) -> Term:
    return _hyperbolic(x, ops.exponential, lambda e: 0.5 * e + 0.5 / e)


@loop(np.sinh, "f")
def _sinh(x: Term) -> Term:
    return copysign(_hyperbolic(x, ops.exponential_minus_one, lambda e: 0.5 * (e + e / (e + 1))), x)


@loop(np.hypot, "f")
def _hypot(a: Term, b: Term) -> Term:
    reach = np.finfo(a.dtype).maxexp
    total = abs(a) + abs(b)
    # Powers of two that keep the squares clear of overflow and of subnormals.
    huge, tiny, step = total > 2.0 ** (reach // 3), total < 2.0 ** -(reach // 3), 2.0 ** (reach * 3 // 4)
    scale = select(huge, 1 / step, select(tiny, step, a.filled(1)))
    unscale = select(huge, step, select(tiny, 1 / step, a.filled(1)))
    x, y = a * scale, b * scale
    return select(abs(a).eq(np.inf) | abs(b).eq(np.inf), np.inf, _sqrt(x * x + y * y) * unscale)


@loop(np.logaddexp, "f")
def _logaddexp(a: Term, b: Term) -> Term:
    gap = select(a.eq(b), 0, abs(a - b))
    return emit(ops.maximum, a, b) + emit(ops.log_plus_one, emit(ops.exponential, -gap))
