"""Powers whose exponent is a small whole number or half of one, in twice the format's precision."""

from math import inf
from typing import NamedTuple

from tracejit.codegen.llvm import Value
from tracejit.codegen.math.real import Real, magnitude
from tracejit.ops.costs import factor_count


class Pair(NamedTuple):
    """The unevaluated sum `high + low`. Where `high` is zero or not finite, `low` may be anything."""

    high: Value
    low: Value | None = None  # None if `high` is exact
    is_rounded: bool = True  # whether `high` is the float nearest the sum

    def rounded(self) -> "Pair":
        if self.is_rounded or self.low is None:
            return self
        total = self.high + self.low
        nearest = ((total < 0) | (total > 0)).select(total, self.high)
        return Pair(nearest, self.high - nearest + self.low)


def rounded_power(real: Real, x: Value, exponent: float) -> Value:
    """The high part of `multiplied_out`. With a fused multiply-add, that can be had in fewer steps."""
    if not (real.fma and exponent > 2 and exponent.is_integer()):
        return multiplied_out(real, x, exponent).high
    first, second = _factors(real, Pair(x), int(exponent))
    assert first.low is not None
    cross = first.low * (second.high if exponent % 2 else second.high + second.high)
    # Beyond this the power overflows, and the cross term might make a NaN of it.
    limit = 2.0 ** ((real.bias + 2) / exponent)
    return real.mul_add(first.high, second.high, (magnitude(x) < limit).select(cross, 0))


def multiplied_out(real: Real, x: Value, exponent: float) -> Pair:
    """A power by squaring and multiplying, after a square root and a reciprocal if it needs them."""
    count = factor_count(exponent)
    if not count:
        return Pair(x.like(1))
    base = _root(real, x) if exponent % 1 else Pair(x)
    base = base if exponent > 0 else _reciprocal(real, base)
    return (base if count == 1 else _product(real, *_factors(real, base, count))).rounded()


def _factors(real: Real, base: Pair, count: int) -> tuple[Pair, Pair]:
    """Two that are well rounded, so that their product overflows only where the power does."""
    if count % 2:
        return _raised(real, base, count - 1).rounded(), base.rounded()
    half = _raised(real, base, count // 2).rounded()
    return half, half


def _root(real: Real, x: Value) -> Pair:
    x = x.eq(-inf).select(inf, x + 0)  # unlike sqrt, pow takes -0 for 0 and -inf for inf
    root = x.intrinsic("sqrt")
    rest = real.residual(-root, root, x)
    if not real.fma:  # the products of the halves underflow
        rest = (x > real.smallest_normal * 2.0**real.fraction_bits).select(rest, 0)
    return Pair(root, rest / (root + root))


def _reciprocal(real: Real, x: Pair) -> Pair:
    inverse = 1 / x.high
    shortfall = real.residual(-x.high, inverse, inverse.like(1))
    if x.low is not None:
        shortfall = real.mul_add(-x.low, inverse, shortfall)
    return Pair(inverse, shortfall * inverse, x.low is None)


def _product(real: Real, a: Pair, b: Pair) -> Pair:
    high = a.high * b.high
    low = real.residual(a.high, b.high, -high)
    for one, other in ((a, b), (b, a)):
        low = low if one.low is None else real.mul_add(one.low, other.high, low)
    return Pair(high, low, a.low is None and b.low is None)


def _raised(real: Real, base: Pair, count: int) -> Pair:
    result = base
    for bit in f"{count:b}"[1:]:
        result = _product(real, result, result)
        result = _product(real, result, base) if bit == "1" else result
    return result
