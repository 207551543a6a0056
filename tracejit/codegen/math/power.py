"""Powers and cube roots."""

import platform
from math import inf, log, nan

from tracejit.codegen.llvm import Value, Variable
from tracejit.codegen.math import libm
from tracejit.codegen.math.coefficients import EXPM1, INVERSE_CBRT
from tracejit.codegen.math.exponential import exponent_limit, split_power_of_two
from tracejit.codegen.math.fixed_powers import multiplied_out, rounded_power
from tracejit.codegen.math.logarithm import extended_log
from tracejit.codegen.math.real import Real, from_bits, magnitude, to_bits
from tracejit.ops.costs import factor_count

# Centres the error of the first guess at a cube root, which is then within 3.5%.
_GUESS_OFFSET = 0.067
# Since 2.28, glibc's `pow` errs by less than 0.52 ulp where the exponent and the result are moderate.
_LIBC, _LIBC_VERSION = platform.libc_ver()
_POW_IS_SHARP = _LIBC == "glibc" and [int(part) for part in _LIBC_VERSION.split(".")[:2]] >= [2, 28]
_MODERATE_EXPONENT, _MODERATE_RESULT = 4, {32: 2.0**64, 64: 2.0**256}
_ROUNDING_MARGIN = 0.5 / 0.48


def power(real: Real, x: Value, y: Value) -> Value:
    """Both ways round correctly nearly always, so it rarely shows whether the exponent is a constant."""
    known = nan if y.number is None else real.round(y.number)
    return _any_power(real, x, y) if factor_count(known) is None else rounded_power(real, x, known)


def c_power(real: Real, x: Value, y: Value) -> Value:
    """The C library's `pow`. Only a power that lies near the middle between two floats needs the call."""
    known = nan if y.number is None else real.round(y.number)
    if not (_POW_IS_SHARP and 0 < abs(known) <= _MODERATE_EXPONENT and factor_count(known)):
        return libm.call("pow", x, y)
    nearest, rest, _ = multiplied_out(real, x, known)
    if rest is None:
        return nearest
    size, limit = magnitude(nearest), _MODERATE_RESULT[real.width]
    is_clear = (nearest + rest * _ROUNDING_MARGIN).eq(nearest) & (size < limit) & (size > 1 / limit)
    return libm.patch(nearest, ~(is_clear | x.eq(0)), "pow", x, y)


def _any_power(real: Real, x: Value, y: Value) -> Value:
    """exp(y log |x|). Special cases would take a third of the time, so vectors with none skip them."""
    high, low = extended_log(real, magnitude(x), precise=True)
    product = y * high
    product_low = real.mul_add(y, low, real.residual(y, high, -product))
    estimate = y * (high + low)
    n, exponent = real.nearest_integer(estimate, 1 / log(2), real.bias)
    r_high = real.mul_add(n, -real.ln2_parts[0], product)
    r_low = real.mul_add(n, -real.ln2_parts[1], product_low)
    fraction = _rounded_exp(real, r_high, r_low)
    result = Variable(fraction * from_bits(exponent << real.fraction_bits))
    ordinary = (x > 0) & (x < inf) & (magnitude(estimate) < (real.bias - 2) * log(2))
    with x.function.if_((~ordinary).any(), rare=True):
        first, second = split_power_of_two(real, exponent + real.bias)
        in_range = magnitude(estimate) < exponent_limit(real)
        result.set(_with_special_values(x, y, fraction * first * second, in_range))
    return result.get()


def _rounded_exp(real: Real, high: Value, low: Value) -> Value:
    """Of a small sum. What rounding takes from the first terms is put back, so only the last sum rounds."""
    r = high + low
    head = r + 1
    lost, terms = real.mul_add(high - r + low, head, 1 - head + r), EXPM1[real.width]
    if real.width == 64:  # with r^2 / 2 among those, 10.0 ** -17 is 1e-17
        half, linear, terms = r * 0.5, head, (terms[0] - 0.5, *terms[1:])
        head = real.mul_add(half, r, linear)
        lost = real.mul_add(high - r + low, head - linear, lost + real.residual(half, r, linear - head))
    return head + real.mul_add(r * r, real.polynomial(r, {real.width: terms}), lost)


def _with_special_values(x: Value, y: Value, result: Value, in_range: Value) -> Value:
    size = magnitude(x)
    extreme = ((size > 1) ^ (y > 0)).select(x.like(0), inf)
    result = (in_range & (size > 0) & (size < inf)).select(result, extreme)
    result = (size.eq(1) | y.eq(0)).select(1, result)
    whole, half = y.intrinsic("rint").eq(y), y * 0.5
    result = (whole & half.intrinsic("rint").ne(half)).select(result.intrinsic("copysign", x), result)
    undefined = (x < 0) & (size < inf) & ~whole | x.ne(x) & y.ne(0) | y.ne(y) & x.ne(1)
    return undefined.select(nan, result)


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
