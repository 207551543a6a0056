"""log and log1p, from x = 2^n (1 + f) with an integer n and 1 + f between sqrt(1/2) and sqrt(2)."""

import math
from fractions import Fraction
from math import inf, nan

from tracejit.codegen.llvm import Value
from tracejit.codegen.math.coefficients import LOG1P, LOG_RATIO, LOG_RATIO_TAIL
from tracejit.codegen.math.real import Real, from_bits, to_bits


def log(real: Real, x: Value) -> Value:
    """In float64 it nearly always rounds correctly, as NumPy's does: people truncate ratios of these."""
    if real.width == 64:
        high, low = extended_log(real, x, precise=False)
        return _with_special_values(x, high + low)
    n, mantissa = _decompose(real, x)
    return _with_special_values(x, _combine(real, n, mantissa - 1))


def log1p(real: Real, x: Value) -> Value:
    total = x + 1
    n, mantissa = _decompose_normal(real, total, None)
    # What the sum rounded away is put back, times 2^-n. Doubling keeps that factor's exponent in range.
    scale = from_bits(to_bits(mantissa) - to_bits(total) + real.encode(2)) * 0.5
    f = real.mul_add(x - (total - 1), scale, mantissa - 1)
    return _with_special_values(total, _combine(real, n, f)).intrinsic("copysign", x)


def extended_log(real: Real, x: Value, precise: bool) -> tuple[Value, Value]:
    """The logarithm of a positive finite number as an unevaluated sum. Both parts are always finite.

    The sum has about 6 bits more than the format, or 11 if it is `precise`.
    """
    n, mantissa = _decompose(real, x)
    f = mantissa - 1
    s = f / (mantissa + 1)
    square = s * s
    cube = square * s
    whole = n * real.ln2_parts[0]
    high = real.mul_add(s, 2, whole)
    low = real.mul_add(n, real.ln2_parts[1], real.mul_add(s, 2, whole - high))
    # The division's remainder adds remainder / (1 + s) to the logarithm.
    remainder = real.residual(-s, f, real.mul_add(s, -2, f))
    correction = real.mul_add(-s, remainder, remainder)
    if not precise:
        return high, real.mul_add(cube, real.polynomial(square, LOG_RATIO), low + correction)
    correction = real.mul_add(correction, real.mul_add(square, square, square), correction)
    cube_error = real.mul_add(s, real.residual(s, s, -square), real.residual(square, s, -cube))
    factor, factor_error = real.parts(Fraction(2, 3), 2)
    higher = real.mul_add(cube, factor, high)
    low = low + real.residual(cube, factor, high - higher) + real.mul_add(cube_error, factor, correction)
    tail = real.mul_add(square, real.polynomial(square, LOG_RATIO_TAIL), factor_error)
    return higher, real.mul_add(cube, tail, low)


def _decompose(real: Real, x: Value) -> tuple[Value, Value]:
    subnormal = x < real.smallest_normal
    normal = subnormal.select(x * 2.0**real.fraction_bits, x)
    return _decompose_normal(real, normal, subnormal)


def _decompose_normal(real: Real, x: Value, scaled: Value | None) -> tuple[Value, Value]:
    """n and 1 + f. Where `scaled` is true, x has been multiplied out of the subnormal range."""
    lowest = real.encode(math.sqrt(0.5))
    shifted = to_bits(x) + (real.encode(1) - lowest)
    mantissa = from_bits((shifted & (1 << real.fraction_bits) - 1) + lowest)
    # The exponent becomes a float by way of the rounder's low bits: AVX2 cannot convert int64.
    biased = from_bits(shifted >> real.fraction_bits | real.encode(real.rounder))
    zero = real.rounder + real.bias
    offset = zero if scaled is None else scaled.select(x.like(zero + real.fraction_bits), zero)
    return biased - offset, mantissa


def _combine(real: Real, n: Value, f: Value) -> Value:
    if real.width in LOG1P:
        fraction = real.mul_add(f * f, real.polynomial(f, LOG1P), f)
    else:
        # A division replaces thirteen terms. As 2 s = f - s f, its rounding touches only the smaller part.
        s = f / (f + 2)
        fraction = real.mul_add(s, real.mul_add(s * s, real.polynomial(s * s, LOG_RATIO), -f), f)
    return real.mul_add(n, math.log(2), fraction)


def _with_special_values(x: Value, result: Value) -> Value:
    return (x < 0).select(nan, x.eq(0).select(-inf, (x < inf).select(result, x)))
