"""The ufuncs' inexact inner loops. Each formula keeps within 3 ulp, and gives NumPy's special values."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from tracejit import ops
from tracejit.hlo import Op
from tracejit.rules.core.traced_terms import Term, emit, select
from tracejit.rules.ufuncs.exact_loops import L, Loop, add_loops, copysign, loop

# The ufuncs whose last bits may not be NumPy's. Those of `sqrt` may for complex numbers.
INEXACT: set[np.ufunc] = {np.sqrt}


def _inexact(ufunc: np.ufunc) -> Callable[[L], L]:
    INEXACT.add(ufunc)
    return loop(ufunc, "f")


_SHORT_FORMULAS: dict[np.ufunc, Loop | Op] = {
    np.exp: ops.exponential,
    np.exp2: lambda x: emit(ops.power, 2, x),
    np.expm1: ops.exponential_minus_one,
    np.log: ops.log,
    np.log1p: ops.log_plus_one,
    np.sin: ops.sine,
    np.cos: ops.cosine,
    np.tan: ops.tan,
    np.tanh: ops.tanh,
    np.cbrt: ops.cbrt,
    np.arctan2: ops.atan2,
    np.arctan: lambda x: emit(ops.atan2, x, 1),
    np.arcsin: lambda x: emit(ops.atan2, x, _other_leg(x)),
    np.arccos: lambda x: emit(ops.atan2, _other_leg(x), x),
}
INEXACT.update(_SHORT_FORMULAS)
add_loops(*((ufunc, "f", formula) for ufunc, formula in _SHORT_FORMULAS.items()))

_sqrt = partial(emit, ops.sqrt)
# Each of these rounds once.
_POWERS: dict[float, Callable[[Term], Term]] = {
    -1: lambda x: 1 / x,
    0: lambda x: x.filled(1),
    1: lambda x: x,
    2: lambda x: x * x,
}


@_inexact(np.float_power)
def plain_power(base: Term, exponent: Term) -> Term:
    """A power with the special values of C's `pow`."""
    known = exponent.constant()
    if known in _POWERS:
        return _POWERS[known](base)
    return emit(ops.power, base, exponent if known is None else known)


@_inexact(np.power)
def _power(base: Term, exponent: Term) -> Term:
    """NumPy takes a square root where one exponent of 0.5 serves the whole array."""
    scalar, known = exponent.uniform(), exponent.constant()
    if known == 0.5:
        return _sqrt(base)
    power = plain_power(base, exponent)
    if scalar is None or known is not None:
        return power
    root = select(base.eq(0), base, select(base < 0, np.nan, power))
    return select(scalar.eq(0.5).spread(base), root, power)


def _split_log(x: Term, lowest: Term) -> tuple[Term, Term]:
    """A whole number n, and the natural logarithm of x / 2**n, which is from `lowest` to twice that."""
    info = np.finfo(x.dtype)
    tiny = x < info.smallest_normal
    bits = select(tiny, x * 2.0**info.nmant, x).bits("i")
    exponent = (bits - lowest.bits("i")) >> info.nmant
    ordinary = (x > 0) & (x < np.inf)
    fraction = select(ordinary, (bits - (exponent << info.nmant)).bits("f"), x)
    whole = select(tiny, exponent - info.nmant, exponent).to(np.int32).to(x.dtype)
    return whole, emit(ops.log, fraction)


@_inexact(np.log2)
def _log2(x: Term) -> Term:
    whole, rest = _split_log(x, x.filled(math.sqrt(0.5)))
    return whole + rest * math.log2(math.e)


# With AVX-512, NumPy's float64 `log10` nearly always rounds correctly. Otherwise it is the C library's, which
# may reduce its argument less far, and then misses by an ulp for one integer in 60 and for this power of two.
_LOG10_IS_ROUNDED = np.log10(2.0**-11) == -3.3113299523037933


@_inexact(np.log10)
def _log10(x: Term) -> Term:
    """Only the last sum rounds much, so powers of ten give whole numbers."""
    # The leading part has so few bits of log10(2) that its product is exact.
    if x.dtype == np.float32 or _LOG10_IS_ROUNDED:
        lowest, leading, trailing = x.filled(math.sqrt(0.5)), 1233 / 4096, 4.605038981195214e-06
    else:
        lowest = select(x < 1, 0.5, x.filled(1))
        leading, trailing = 0.30102999566361177, 3.694239077158931e-13
    whole, rest = _split_log(x, lowest)
    return whole * leading + (whole * trailing + rest * math.log10(math.e))


@_inexact(np.arctanh)
def _arctanh(x: Term) -> Term:
    a = abs(x)
    ratio = (a + a) / (1 - a)
    doubled = emit(ops.log_plus_one, select(a < 0.5, a + a + a * ratio, ratio))
    return select(a > 1, np.nan, copysign(0.5 * doubled, x))


def _area(x: Term, less_one: Term) -> Term:
    """log(1 + less_one), which is log(2 * x) where squaring x might overflow."""
    huge = x > 2.0**60
    return emit(ops.log_plus_one, select(huge, x, less_one)) + select(huge, math.log(2), x.filled(0))


@_inexact(np.arcsinh)
def _arcsinh(x: Term) -> Term:
    a, square = abs(x), x * x
    return copysign(_area(a, a + square / (1 + _sqrt(1 + square))), x)


@_inexact(np.arccosh)
def _arccosh(x: Term) -> Term:
    t = x - 1
    return select(x < 1, np.nan, _area(x, t + _sqrt(t + t + t * t)))


def _other_leg(x: Term) -> Term:
    """sqrt(1 - x**2)."""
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


@_inexact(np.cosh)
def _cosh(x: Term) -> Term:
    return _hyperbolic(x, ops.exponential, lambda e: 0.5 * e + 0.5 / e)


@_inexact(np.sinh)
def _sinh(x: Term) -> Term:
    return copysign(_hyperbolic(x, ops.exponential_minus_one, lambda e: 0.5 * (e + e / (e + 1))), x)


def scales_for_squaring(size: Term) -> tuple[Term, Term]:
    """A power of two that keeps squares of this size clear of overflow and of subnormals, and its inverse."""
    reach, one = np.finfo(size.dtype).maxexp, size.filled(1)
    huge, tiny, step = size > 2.0 ** (reach // 3), size < 2.0 ** -(reach // 3), 2.0 ** (reach * 3 // 4)
    return select(huge, 1 / step, select(tiny, step, one)), select(huge, step, select(tiny, 1 / step, one))


@_inexact(np.hypot)
def _hypot(a: Term, b: Term) -> Term:
    scale, unscale = scales_for_squaring(abs(a) + abs(b))
    x, y = a * scale, b * scale
    return select(abs(a).eq(np.inf) | abs(b).eq(np.inf), np.inf, _sqrt(x * x + y * y) * unscale)


@_inexact(np.logaddexp)
def _logaddexp(a: Term, b: Term) -> Term:
    gap = select(a.eq(b), 0, abs(a - b))
    return emit(ops.maximum, a, b) + emit(ops.log_plus_one, emit(ops.exponential, -gap))
