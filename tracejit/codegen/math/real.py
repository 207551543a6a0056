"""What the math functions need to know about a floating-point format and the target."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from math import floor, frexp, ldexp

import numpy as np

from tracejit.codegen.llvm import Value

_LN2 = Fraction("0.693147180559945309417232121458176568075500134360255254")
_LONGEST_CHAIN = 4


class Real:
    """float32 or float64 arithmetic, with or without fused multiply-add."""

    def __init__(self, width: int, fma: bool) -> None:
        info = np.finfo(f"f{width // 8}")
        self.width, self.fma, self._scalar = width, fma, info.dtype.type
        self.fraction_bits, self.bias = int(info.nmant), int(info.maxexp) - 1
        self.smallest_normal = float(info.smallest_normal)
        # Adding this to a small number rounds it to an integer, and leaves that in the lowest bits.
        self.rounder = 1.5 * 2.0**self.fraction_bits
        # The first part is short enough for its product with any exponent to be exact.
        ln2_high = _truncated(_LN2, self.fraction_bits + 1 - self.bias.bit_length() - 1)
        self.ln2_parts = ln2_high, float(_LN2 - Fraction(ln2_high))

    def parts(self, number: Fraction, count: int) -> list[float]:
        """Positive numbers of this format, each far smaller than the last, that add up to `number`."""
        parts: list[float] = []
        for _ in range(count):
            parts.append(_truncated(number - sum(map(Fraction, parts)), self.fraction_bits + 1))
        return parts

    def round(self, number: float) -> float:
        return float(self._scalar(number))

    def encode(self, number: float) -> int:
        """The bits of a number in this format."""
        return int(self._scalar(number).view(f"u{self.width // 8}"))

    def mul_add(self, a: Value, b: Value | float, c: Value | float) -> Value:
        return a.intrinsic("fma", b, c) if self.fma else a * b + c

    def nearest_integer(self, x: Value, factor: float, bias: int = 0) -> tuple[Value, Value]:
        """The n nearest to `x * factor`: as a float, and as an integer whose low bits are `n + bias`."""
        shifted = self.mul_add(x, factor, self.rounder + bias)
        return shifted - (self.rounder + bias), to_bits(shifted)

    def residual(self, a: Value, b: Value | float, c: Value) -> Value:
        """`a * b + c` without rounding the product, for sums that cancel."""
        if self.fma:
            return a.intrinsic("fma", b, c)
        product = a * b
        (a_high, a_low), (b_high, b_low) = self._halves(a), self._halves(a.like(b))
        return (product + c) + (a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low)

    def _halves(self, a: Value) -> tuple[Value, Value]:
        high = from_bits(to_bits(a) & (-1 << self.fraction_bits // 2 + 1))
        return high, a - high

    def polynomial(self, x: Value, coefficients: Mapping[int, Sequence[float]]) -> Value:
        """Estrin's scheme pairs up terms, to cut latency, until few enough remain for Horner's rule."""
        terms = [x.like(coefficient) for coefficient in coefficients[self.width]]
        while len(terms) > _LONGEST_CHAIN:
            pairs = [self.mul_add(x, odd, even) for even, odd in zip(terms[::2], terms[1::2])]
            terms, x = pairs + terms[2 * len(pairs) :], x * x
        total = terms.pop()
        while terms:
            total = self.mul_add(total, x, terms.pop())
        return total


def _truncated(number: Fraction, digits: int) -> float:
    shift = digits - frexp(number)[1]
    return ldexp(floor(number * 2**shift), -shift)


def to_bits(x: Value) -> Value:
    return x.bitcast(x.type.with_kind("u"))


def from_bits(bits: Value) -> Value:
    return bits.bitcast(bits.type.with_kind("f"))


def magnitude(x: Value) -> Value:
    return x.intrinsic("fabs")
