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
    """The quotient would add its terms' errors, so it is corrected by what they leave over."""
    n, quadrant = real.nearest_integer(magnitude(x), 2 / pi)
    odd, (sine, cosine) = (quadrant & 1).ne(0), _in_two_parts(real, x, n)
    top, top_tail = map(odd.select, cosine, sine)
    bottom, bottom_tail = map(odd.select, sine, cosine)
    inverse = 1 / (bottom + bottom_tail)
    rough = (top + top_tail) * inverse
    rest = real.mul_add(-rough, bottom_tail, real.residual(-rough, bottom, top) + top_tail)
    ratio = real.mul_add(rest, inverse, rough)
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


def _sine_and_cosine(real: Real, x: Value) -> tuple[Value, Value, Value, Value]:
    """The low bits of n, whether n is odd, sin(r) and cos(r)."""
    n, quadrant = real.nearest_integer(magnitude(x), 2 / pi)
    odd = (quadrant & 1).ne(0)
    if real.width == 64:  # so that special angles, such as 120 degrees, give NumPy's bits
        sine, cosine = (head + tail for head, tail in _in_two_parts(real, x, n))
        return quadrant, odd, sine, cosine
    first, second, third = real.parts(_HALF_PI, 3)
    r = real.mul_add(n, -third, real.residual(n, -second, real.residual(n, -first, magnitude(x))))
    z = r * r
    sine = real.mul_add(r * z, real.polynomial(z, SIN), r)
    return quadrant, odd, sine, real.mul_add(z, real.polynomial(z, COS), 1)


def _in_two_parts(real: Real, x: Value, n: Value) -> tuple[tuple[Value, Value], tuple[Value, Value]]:
    """sin(r) and cos(r), each as a head and a far smaller tail."""
    first, second, third = real.parts(_HALF_PI, 3)
    rough, step = real.residual(n, -first, magnitude(x)), n * second
    r = rough - step
    r_low = real.mul_add(n, -third, rough - r - step - real.residual(n, second, -step))
    z, half = r * r, r * -0.5
    head = real.mul_add(half, r, 1)
    lost = real.mul_add(-r, r_low, real.residual(half, r, 1 - head))
    beyond_half = {width: terms[1:] for width, terms in COS.items()}  # the first term is -1/2
    cosine_tail = real.mul_add(z * z, real.polynomial(z, beyond_half), lost)
    return (r, real.mul_add(r * z, real.polynomial(z, SIN), r_low * head)), (head, cosine_tail)


def _flip(x: Value, signs: Value) -> Value:
    """Negates x where the top bit of `signs` is set."""
    return from_bits(to_bits(x) ^ signs & 1 << x.type.bits - 1)


def _with_huge_arguments(real: Real, name: str, x: Value, result: Value) -> Value:
    return libm.patch(result, magnitude(x) > LARGEST_REDUCED[real.width], name, x)
