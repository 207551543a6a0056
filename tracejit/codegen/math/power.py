"""Powers and cube roots."""

from math import inf, nan

from tracejit.codegen.llvm import Value
from tracejit.codegen.math.coefficients import EXPM1, INVERSE_CBRT
from tracejit.codegen.math.exponential import clamp_exponent, exponent_limit, nearest_power_of_two
from tracejit.codegen.math.logarithm import extended_log
from tracejit.codegen.math.real import Real, from_bits, magnitude, to_bits

# Constant exponents up to these sizes get shorter code.
_LARGEST_MULTIPLIED_OUT = 64
_LARGEST_MILD_EXPONENT = 8
# Centres the error of the first guess at a cube root, which is then within 3.5%.
_GUESS_OFFSET = 0.067


def power(real: Real, x: Value, y: Value) -> Value:
    known = nan if y.number is None else real.round(y.number)
    if known.is_integer() and abs(known) <= _LARGEST_MULTIPLIED_OUT:
        return _whole_power(real, x, int(known))
    if known in (0.5, -0.5, 1.5):
        return _half_power(x, known)
    if abs(known) <= _LARGEST_MILD_EXPONENT:
        return _mild_power(real, x, known)
    return _any_power(real, x, y)


def _any_power(real: Real, x: Value, y: Value) -> Value:
    size = magnitude(x)
    high, low = extended_log(real, size, precise=True)
    estimate = y * size.eq(0).select(-inf, (size < inf).select(high + low, size))
    # Zero times infinity gives 1. So does a NaN, for now: it is right in 1 ** NaN and NaN ** 0.
    result = estimate.ne(estimate).select(1, _exp_of_product(real, y, high, low, estimate))
    whole, half = y.intrinsic("rint").eq(y), y * 0.5
    result = (whole & half.intrinsic("rint").ne(half)).select(result.intrinsic("copysign", x), result)
    undefined = (x < 0) & (size < inf) & ~whole | x.ne(x) & y.ne(0) | y.ne(y) & x.ne(1)
    return undefined.select(nan, result)


def _mild_power(real: Real, x: Value, exponent: float) -> Value:
    """For an exponent that is not whole, and too small to magnify the logarithm's error much."""
    y = x.like(exponent)
    high, low = extended_log(real, x, precise=False)
    result = (x >= 0).select(_exp_of_product(real, y, high, low, y * (high + low)), nan)
    at_zero, at_infinity = (0.0, inf) if exponent > 0 else (inf, 0.0)
    return magnitude(x).eq(inf).select(at_infinity, x.eq(0).select(at_zero, result))


def _exp_of_product(real: Real, y: Value, high: Value, low: Value, estimate: Value) -> Value:
    """exp(y * (high + low)). The reduced argument stays in two parts, so that 10.0 ** 2.0 is exact."""
    n, first, second = nearest_power_of_two(real, clamp_exponent(real, estimate))
    product = y * high
    r_high = real.mul_add(n, -real.ln2_parts[0], product)
    r_low = real.mul_add(n, -real.ln2_parts[1], real.mul_add(y, low, real.residual(y, high, -product)))
    r = r_high + r_low
    growth = r_high + real.mul_add(r * r, real.polynomial(r, EXPM1), r_low)
    growth = (magnitude(estimate) < exponent_limit(real)).select(growth, 0)
    return real.mul_add(growth, first, first) * second


def _half_power(x: Value, exponent: float) -> Value:
    x = x.eq(-inf).select(inf, x + 0)  # unlike sqrt, pow takes -0 for 0 and -inf for inf
    root = x.intrinsic("sqrt")
    return root if exponent == 0.5 else 1 / root if exponent < 0 else x * root


def _whole_power(real: Real, x: Value, exponent: int) -> Value:
    """Squares and multiplies. Past the fourth power, the rounding errors are carried along and added."""
    if exponent == 0:
        return x.like(1)
    base = x if exponent > 0 else 1 / x
    base_error = None if exponent > 0 else real.residual(-x, base, x.like(1)) * base
    result, error = base, base_error
    for bit in f"{abs(exponent):b}"[1:]:
        square = result * result
        lost = real.residual(result, result, -square)
        result, error = square, lost if error is None else real.mul_add(result + result, error, lost)
        if bit == "1":
            result = square * base
            error = real.mul_add(base, error, real.residual(square, base, -result))
            error = error if base_error is None else real.mul_add(square, base_error, error)
    if error is None or -2 <= exponent <= 4:
        return result
    return (magnitude(error) < magnitude(result)).select(result + error, result)


def cbrt(real: Real, x: Value) -> Value:
    """Estimates 1 / cbrt(x) from the bits, refines it, and ends with a Newton step. Nothing is divided."""
    size, shift = magnitude(x), real.fraction_bits
    # Moving towards 1 keeps every step clear of subnormals and of overflow.
    small = size < 1
    a = size * small.select(x.like(8.0**shift), 8.0**-shift)
    half_width = real.width // 2
    third = (to_bits(a) >> half_width) * ((1 << half_width) // 3)
    guess = from_bits(int((4 / 3 * real.bias - _GUESS_OFFSET) * 2**shift) - third)
    inverse = guess * real.polynomial(real.mul_add(-(a * guess), guess * guess, 1), INVERSE_CBRT)
    slope = inverse * inverse
    root = a * slope
    root = real.mul_add(real.mul_add(root * root, root, -a), slope * (-1 / 3), root)
    root = root * small.select(x.like(2.0**-shift), 2.0**shift)
    return (size < inf).select(root.intrinsic("copysign", x), x)
