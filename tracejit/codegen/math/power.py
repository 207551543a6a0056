"""Powers and cube roots."""

from math import inf, log, nan

from tracejit.codegen.llvm import Value, Variable
from tracejit.codegen.math.coefficients import EXPM1, INVERSE_CBRT
from tracejit.codegen.math.exponential import count_doublings, exponent_limit, split_power_of_two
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
    return _any_power(real, x, y, mild=abs(known) <= _LARGEST_MILD_EXPONENT)


def _any_power(real: Real, x: Value, y: Value, mild: bool) -> Value:
    """exp(y log |x|). A `mild` exponent is too small to magnify the logarithm's error much.

    Special cases would take a third of the time, so vectors with none skip them.
    """
    high, low = extended_log(real, magnitude(x), precise=not mild)
    product = y * high
    product_low = real.mul_add(y, low, real.residual(y, high, -product))
    estimate = product if mild else y * (high + low)
    n, exponent = count_doublings(real, estimate, real.bias)
    # The reduced argument stays in two parts, so that 10.0 ** 2.0 is exact.
    r_high = real.mul_add(n, -real.ln2_parts[0], product)
    r_low = real.mul_add(n, -real.ln2_parts[1], product_low)
    r = r_high + r_low
    growth = r_high + real.mul_add(r * r, real.polynomial(r, EXPM1), r_low)
    scale = from_bits(exponent << real.fraction_bits)
    result = Variable(real.mul_add(growth, scale, scale))
    ordinary = (x > 0) & (x < inf) & (magnitude(estimate) < (real.bias - 2) * log(2))
    with x.function.if_((~ordinary).any(), rare=True):
        first, second = split_power_of_two(real, exponent + real.bias)
        in_range = magnitude(estimate) < exponent_limit(real)
        result.set(_with_special_values(x, y, real.mul_add(growth, first, first) * second, in_range))
    return result.get()


def _with_special_values(x: Value, y: Value, result: Value, in_range: Value) -> Value:
    size = magnitude(x)
    extreme = ((size > 1) ^ (y > 0)).select(x.like(0), inf)
    result = (in_range & (size > 0) & (size < inf)).select(result, extreme)
    result = (size.eq(1) | y.eq(0)).select(1, result)
    whole, half = y.intrinsic("rint").eq(y), y * 0.5
    result = (whole & half.intrinsic("rint").ne(half)).select(result.intrinsic("copysign", x), result)
    undefined = (x < 0) & (size < inf) & ~whole | x.ne(x) & y.ne(0) | y.ne(y) & x.ne(1)
    return undefined.select(nan, result)


def _half_power(x: Value, exponent: float) -> Value:
    x = x.eq(-inf).select(inf, x + 0)  # unlike sqrt, pow takes -0 for 0 and -inf for inf
    root = x.intrinsic("sqrt")
    return root if exponent == 0.5 else 1 / root if exponent < 0 else x * root


def _whole_power(real: Real, x: Value, exponent: int) -> Value:
    """The product of two well-rounded factors, which overflows only where the power does."""
    if exponent == 0:
        return x.like(1)
    step = 1 if exponent > 0 else -1
    if exponent == step:
        return _rounded_power(real, x, step)
    part = exponent - step if exponent % 2 else exponent // 2
    return _rounded_power(real, x, part) * _rounded_power(real, x, exponent - part)


def _rounded_power(real: Real, x: Value, exponent: int) -> Value:
    """Squares and multiplies, carrying the rounding errors along to add them at the end."""
    base = x if exponent > 0 else 1 / x
    if exponent in (-1, 1, 2):
        return base * base if exponent == 2 else base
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
    assert error is not None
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
