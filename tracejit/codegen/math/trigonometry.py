"""sin, cos and tan, from |x| = n pi / 2 + r with an integer n and |r| <= pi / 4; and atan2."""

from fractions import Fraction
from math import pi

from tracejit.codegen.llvm import Value
from tracejit.codegen.math import libm
from tracejit.codegen.math.coefficients import ATAN, COS, SIN
from tracejit.codegen.math.real import Real, from_bits, magnitude, to_bits

_HALF_PI = Fraction("3.14159265358979323846264338327950288419716939937510582097494") / 2
# Beyond these, three parts of pi / 2 are too few, or n is too far from the nearest integer.
LARGEST_REDUCED = {32: 1e5, 64: 1e12}


def sin(real: Real, x: Value) -> Value:
    quadrant, odd, sine, cosine = _sine_and_cosine(real, x)
    result = _flip(odd.select(cosine, sine), quadrant << real.width - 2 ^ to_bits(x))
    return _with_huge_arguments(real, "sin", x, result)


def cos(real: Real, x: Value) -> Value:
    quadrant, odd, sine, cosine = _sine_and_cosine(real, x)
    result = _flip(odd.select(sine, cosine), quadrant + 1 << real.width - 2)
    return _with_huge_arguments(real, "cos", x, result)


def tan(real: Real, x: Value) -> Value:
    """The quotient adds its terms' errors, so r is kept in two parts."""
    quadrant, n = _count_quadrants(real, x)
    first, second, third = real.parts(_HALF_PI, 3)
    rough, step = real.residual(n, -first, magnitude(x)), n * second
    r = rough - step
    r_low = real.mul_add(n, -third, rough - r - step - real.residual(n, second, -step))
    z = r * r
    curve = real.polynomial(z, COS)
    cosine = real.mul_add(z, curve, 1)
    # The sine makes up for r_low and for the cosine's rounding, with weights that need only be rough.
    correction = real.mul_add(real.residual(z, curve, 1 - cosine), -r, r_low)
    correction = real.mul_add(z * 0.5, correction, correction)
    sine = r + real.mul_add(r * z, real.polynomial(z, SIN), correction)
    odd = (quadrant & 1).ne(0)
    ratio = odd.select(cosine, sine) / odd.select(sine, cosine)
    return _with_huge_arguments(real, "tan", x, _flip(ratio, quadrant << real.width - 1 ^ to_bits(x)))


def atan2(real: Real, y: Value, x: Value) -> Value:
    width, height = magnitude(x), magnitude(y)
    steep = height > width
    t = steep.select(width, height) / steep.select(height, width)
    angle = real.mul_add(t * t * t, real.polynomial(t * t, ATAN), t)
    # The diagonal is exact, and takes in 0 / 0 and inf / inf.
    angle = height.eq(width).select(height.eq(0).select(height, pi / 4), angle)
    angle = steep.select(pi / 2 - angle, angle)
    leftwards = x.bitcast(x.type.with_kind("i")) < 0
    return leftwards.select(pi - angle, angle).intrinsic("copysign", y)


def _count_quadrants(real: Real, x: Value) -> tuple[Value, Value]:
    """An integer whose low bits are n's, and n as a float."""
    shifted = real.mul_add(magnitude(x), 2 / pi, real.rounder)
    return to_bits(shifted), shifted - real.rounder


def _sine_and_cosine(real: Real, x: Value) -> tuple[Value, Value, Value, Value]:
    """The low bits of n, whether n is odd, sin(r) and cos(r)."""
    quadrant, n = _count_quadrants(real, x)
    first, second, third = real.parts(_HALF_PI, 3)
    r = real.mul_add(n, -third, real.residual(n, -second, real.residual(n, -first, magnitude(x))))
    z = r * r
    sine = real.mul_add(r * z, real.polynomial(z, SIN), r)
    return quadrant, (quadrant & 1).ne(0), sine, real.mul_add(z, real.polynomial(z, COS), 1)


def _flip(x: Value, signs: Value) -> Value:
    """Negates x where the top bit of `signs` is set."""
    return from_bits(to_bits(x) ^ signs & 1 << x.type.bits - 1)


def _with_huge_arguments(real: Real, name: str, x: Value, result: Value) -> Value:
    return libm.patch(result, magnitude(x) > LARGEST_REDUCED[real.width], name, x)
