"""exp, expm1 and tanh, from x = n ln 2 + r with an integer n and |r| <= ln 2 / 2."""

from math import log

from tracejit.codegen.llvm import Value
from tracejit.codegen.math.coefficients import EXP, EXPM1
from tracejit.codegen.math.real import Real, from_bits, magnitude

_LN2 = log(2)


def exp(real: Real, x: Value) -> Value:
    x = _clamp(x, -exponent_limit(real), exponent_limit(real))
    n, exponent = real.nearest_integer(x, 1 / _LN2, 2 * real.bias)
    first, second = split_power_of_two(real, exponent)
    r = _reduce(real, x, n)
    return real.mul_add(r * first, real.polynomial(r, EXP), first) * second


def expm1(real: Real, x: Value) -> Value:
    bounded = _clamp(x, _saturation(real), (real.bias + 1.25) * _LN2)
    # Half of 2^n, because 2^n itself can overflow when the result does not.
    n, exponent = real.nearest_integer(bounded, 1 / _LN2, real.bias - 1)
    half = from_bits(exponent << real.fraction_bits)
    result = real.mul_add(half, _expm1_reduced(real, _reduce(real, bounded, n)), half - 0.5) * 2
    return (magnitude(x) < 2 * real.smallest_normal).select(x, result)


def tanh(real: Real, x: Value) -> Value:
    """(1 - e) / (1 + e) for e = exp(-2 |x|)."""
    t = magnitude(x) * -2
    t = (t < _saturation(real)).select(_saturation(real), t)
    n, exponent = real.nearest_integer(t, 1 / _LN2, real.bias)
    scale = from_bits(exponent << real.fraction_bits)
    # One part of ln 2 is enough: its error grows as n, but counts for 2^n.
    growth = _expm1_reduced(real, real.mul_add(n, -_LN2, t))
    ratio = real.mul_add(scale, growth, scale - 1) / real.mul_add(scale, growth, scale + 1)
    return ratio.intrinsic("copysign", x)


def exponent_limit(real: Real) -> float:
    """Here both factors of 2^n are zero, so that very negative arguments meet no slow subnormals."""
    return 2 * real.bias * _LN2


def split_power_of_two(real: Real, exponent: Value) -> tuple[Value, Value]:
    """2^n as two factors, given n plus twice the bias. A product with them overflows only if it must."""
    half = exponent >> 1
    return from_bits(half << real.fraction_bits), from_bits(exponent - half << real.fraction_bits)


def _clamp(x: Value, low: float, high: float) -> Value:
    """NaN stays NaN."""
    x = (x < low).select(low, x)
    return (x > high).select(high, x)


def _reduce(real: Real, x: Value, n: Value) -> Value:
    high, low = real.ln2_parts
    return real.mul_add(n, -low, real.mul_add(n, -high, x))


def _expm1_reduced(real: Real, r: Value) -> Value:
    return real.mul_add(r * r, real.polynomial(r, EXPM1), r)


def _saturation(real: Real) -> float:
    """Below this, exp(x) vanishes beside 1."""
    return -(real.fraction_bits + 4) * _LN2
