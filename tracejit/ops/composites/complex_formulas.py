"""The steps that NumPy's and Python's complex arithmetic have in common."""

from tracejit.ops.building.terms import T
from tracejit.ops.primitives.elementwise import absolute


def textbook_product(x: T, y: T) -> T:
    """A complex product in which each of the four real ones is rounded."""
    (a, b), (c, d) = x.parts, y.parts
    return (a * c - b * d).with_imag(a * d + b * c)


def scaled_fraction(x: T, y: T) -> tuple[T, T, T]:
    """The parts of x / y over a real denominator, by Smith's method, which squares nothing. x may be real."""
    c, d = y.parts
    wide = c.apply(absolute) >= d.apply(absolute)
    large, small = wide.select(c, d), wide.select(d, c)
    ratio = small / large
    if x.dtype.kind == "c":
        a, b = x.parts
        real, imag = wide.select(a + b * ratio, a * ratio + b), wide.select(b - a * ratio, b * ratio - a)
    else:
        real, imag = wide.select(x, x * ratio), -wide.select(x * ratio, x)
    return real, imag, large + small * ratio


def divided(x: T, y: T) -> T:
    """A quotient whose parts are each divided by the denominator, not multiplied by its reciprocal."""
    real, imag, denominator = scaled_fraction(x, y)
    return (real / denominator).with_imag(imag / denominator)
