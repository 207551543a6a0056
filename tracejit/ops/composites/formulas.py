"""Elementwise operations that are formulas in the others."""

import math
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import numpy as np

from tracejit.hlo import Instruction, Kind, Op, Shape
from tracejit.ops.building.scalar_computations import spread
from tracejit.ops.building.shape_checks import require, require_kind, require_same_dtype
from tracejit.ops.building.terms import Term
from tracejit.ops.composites.composite import EXPANDERS, composite
from tracejit.ops.primitives import elementwise

# Past this, the error function rounds to 1.
_ERF_END = 6.0


def _unary(opcode: str, formula: Callable[[Term], Term], domain: str, doc: str, evaluate: Any = None) -> Op:
    def infer(x: Shape) -> Shape:
        require_kind(x, domain)
        return Shape(x.dtype, x.dims)

    def expand(x: Instruction) -> Instruction:
        return formula(Term(x).to(np.float32 if x.dtype == np.float16 else x.dtype)).to(x.dtype).value

    return composite(opcode, infer, expand, evaluate, 1, Kind.ELEMENTWISE, domain=domain, doc=doc)


def polynomial(x: Term, coefficients: Iterable[float]) -> Term:
    """Horner's rule. The constant coefficient comes first."""
    *others, highest = coefficients
    total = x.filled(highest)
    for coefficient in reversed(others):
        total = total * x + coefficient
    return total


@cache
def _scaled_tail(degree: int) -> tuple[float, ...]:
    """Fits `erfc(x) * exp(x * x)` for x from 1 to 6 in `2.6 - 14.4 / (x + 3)`, which goes from -1 to 1."""

    def missing(t: Any) -> Any:
        return np.vectorize(lambda x: math.erfc(x) * math.exp(x * x))(14.4 / (2.6 - t) - 3) - fit(t)

    fit = np.polynomial.Chebyshev([0])
    for _ in range(2):  # the second round fits the first one's rounding errors
        fit += fit.interpolate(missing, degree)
    return tuple(np.polynomial.chebyshev.cheb2poly(fit.coef))


def _erf(x: Term) -> Term:
    terms, degree = (19, 14) if x.dtype == np.float64 else (11, 7)
    series = [2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(terms)]
    size = abs(x).apply(elementwise.minimum, _ERF_END)
    square = size * size
    scaled = polynomial(2.6 - 14.4 / (size + 3), _scaled_tail(degree))
    tail = scaled * (-square).apply(elementwise.exponential)
    return (size < 1).select(size * polynomial(square, series), 1 - tail).copysign(x)


def _rounded_away(x: Term) -> Term:
    whole = abs(x).apply(elementwise.floor)
    return (abs(x) - whole >= 0.5).select(whole + 1, whole).copysign(x)


def _leading_zeros(x: Term) -> Term:
    for step in range((8 * x.dtype.itemsize - 1).bit_length()):
        x |= x.apply(elementwise.shift_right_logical, 1 << step)
    return (~x).apply(elementwise.popcnt)


def _clamp_shape(low: Shape, x: Shape, high: Shape) -> Shape:
    """`minimum(maximum(low, x), high)`. The bounds may be scalars."""
    require_same_dtype(low, x, high)
    require_kind(x, "iuf")
    require(all(bound.dims in ((), x.dims) for bound in (low, high)), "dimensions differ")
    return Shape(x.dtype, x.dims)


def _clamp(low: Instruction, x: Instruction, high: Instruction) -> Instruction:
    low, high = (bound if bound.dims else spread(bound, x.dims) for bound in (low, high))
    return elementwise.minimum(elementwise.maximum(low, x), high)


def _precision_shape(x: Shape, *, exponent_bits: int, mantissa_bits: int) -> Shape:
    """Rounds to a narrower format, halves to even. That format's subnormal numbers become zero."""
    require_kind(x, "f")
    require(exponent_bits >= 1 and mantissa_bits >= 0, "needs exponent_bits >= 1 and mantissa_bits >= 0")
    return Shape(x.dtype, x.dims)


def _reduce_precision(x: Instruction, *, exponent_bits: int, mantissa_bits: int) -> Instruction:
    number, format = Term(x), np.finfo(x.dtype)
    bits = abs(number).bits("u")
    if (dropped := format.nmant - mantissa_bits) > 0:
        bits = (bits + ((bits >> dropped) & 1) + ((1 << dropped - 1) - 1)) >> dropped << dropped
    if exponent_bits < format.nexp:
        exponent, bias, reach = bits >> format.nmant, format.maxexp - 1, (1 << exponent_bits - 1) - 1
        bits = (exponent > bias + reach).select(number.filled(np.inf).bits("u"), bits)
        bits = (exponent <= bias - reach).select(0, bits)
    return number.is_nan().select(number, bits.bits("f").copysign(number)).value


def _in_total_order(x: Term) -> Term:
    bits = x.bits("i")
    return bits ^ ((bits >> (8 * x.dtype.itemsize - 1)) & np.iinfo(bits.dtype).max)


def _plain_compare(
    a: Instruction, b: Instruction, *, direction: str, type: str | None = None
) -> Instruction | None:
    if type is None:
        return None
    if type == "TOTALORDER" and a.dtype.kind == "f":
        a, b = (_in_total_order(Term(x)).value for x in (a, b))
    return elementwise.compare(a, b, direction=direction)


EXPANDERS[elementwise.compare] = _plain_compare

rsqrt = _unary("rsqrt", lambda x: 1 / x.apply(elementwise.sqrt), "fc", "`1 / sqrt(a)`.")
logistic = _unary(
    "logistic", lambda x: 1 / (1 + (-x).apply(elementwise.exponential)), "fc", "`1 / (1 + e ** -a)`."
)
erf = _unary("erf", _erf, "f", "The error function.", evaluate=np.vectorize(math.erf, [float]))
round_nearest_afz = _unary(
    "round-nearest-afz", _rounded_away, "f", "Rounds to the nearest integer, and halves away from zero."
)
count_leading_zeros = _unary(
    "count-leading-zeros", _leading_zeros, "iu", "The number of zeros above the highest bit that is set."
)
clamp = composite(
    "clamp",
    _clamp_shape,
    _clamp,
    lambda low, x, high: np.minimum(np.maximum(low, x), high),
    3,
    Kind.ELEMENTWISE,
)
reduce_precision = composite(
    "reduce-precision", _precision_shape, _reduce_precision, None, 1, Kind.ELEMENTWISE, domain="f"
)
