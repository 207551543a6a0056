"""The ufuncs' exact inner loops: NumPy's arithmetic, logic and comparisons in terms of XLA's."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np

from tracejit import ops
from tracejit.hlo import Op
from tracejit.ops.primitives.elementwise import DIRECTIONS
from tracejit.reasons import Reason
from tracejit.rules.core.context import narrowed
from tracejit.rules.core.traced_terms import Term, emit, fail_if, select

Loop = Callable[..., Any]
L = TypeVar("L", bound=Loop)

# By the ufunc and the dtype kind of its first operand. A loop takes terms that are already converted
# and broadcast. A ufunc with no entry calls NumPy's own loop.
LOOPS: dict[tuple[np.ufunc, str], Loop] = {}
CLIP: np.ufunc = np._core.umath.clip  # type: ignore[attr-defined]


def loop(ufunc: Any, kinds: str) -> Callable[[L], L]:
    """Register a ufunc's loop for these kinds of dtype."""

    def register(function: L) -> L:
        LOOPS.update({(ufunc, kind): function for kind in kinds})
        return function

    return register


def add_loops(*entries: tuple[np.ufunc, str, Loop | Op]) -> None:
    """Register a table of loops. One may be just an operation."""
    for ufunc, kinds, formula in entries:
        loop(ufunc, kinds)(partial(emit, formula) if isinstance(formula, Op) else formula)


def _same(x: Term) -> Term:
    return x


def _truth(x: Term) -> Term:
    return x if x.dtype.kind == "b" else x.ne(0)


add_loops(
    (np.add, "iufc", ops.add),
    (np.subtract, "iufc", ops.subtract),
    (np.multiply, "iufc", ops.multiply),
    (np.divide, "fc", ops.divide),
    (np.fmod, "f", ops.remainder),
    (np.maximum, "iuf", ops.maximum),
    (np.minimum, "iuf", ops.minimum),
    (np.fmax, "iu", ops.maximum),
    (np.fmin, "iu", ops.minimum),
    *((ufunc, "b", ops.or_) for ufunc in (np.add, np.maximum, np.fmax)),
    *((ufunc, "b", ops.and_) for ufunc in (np.multiply, np.minimum, np.fmin)),
    (np.negative, "iufc", ops.negate),
    (np.absolute, "ifc", ops.absolute),
    (np.fabs, "f", ops.absolute),
    (np.sign, "i", ops.sign),
    (np.floor, "f", ops.floor),
    (np.ceil, "f", ops.ceil),
    (np.rint, "f", ops.round_nearest_even),
    (np.sqrt, "fc", ops.sqrt),
    (np.isfinite, "f", ops.is_finite),
    (np.bitwise_and, "biu", ops.and_),
    (np.bitwise_or, "biu", ops.or_),
    (np.bitwise_xor, "biu", ops.xor),
    (np.invert, "biu", ops.not_),
    (np.left_shift, "iu", ops.shift_left),
    (np.right_shift, "i", ops.shift_right_arithmetic),
    (np.right_shift, "u", ops.shift_right_logical),
    *((ufunc, "biu", _same) for ufunc in (np.floor, np.ceil, np.trunc)),
    (np.positive, "iufc", _same),
    (np.conjugate, "iuf", _same),
    (np.absolute, "bu", _same),
    (np.square, "iufc", lambda x: x * x),
    (np.reciprocal, "f", lambda x: 1 / x),
    (np.sign, "u", lambda x: x.ne(0).to(x.dtype)),
    (np.sign, "f", lambda x: select(x.eq(0), 0, emit(ops.sign, x))),
    (np.trunc, "f", lambda x: select(x < 0, emit(ops.ceil, x), emit(ops.floor, x))),
    (np.fmax, "f", lambda a, b: select((a > b) | b.is_nan(), a, b)),
    (np.fmin, "f", lambda a, b: select((a < b) | b.is_nan(), a, b)),
    (np.fmod, "iu", lambda a, b: _unless_zero(b, a % b)),
    (np.heaviside, "f", lambda x, h: select(x.eq(0), h, select(x.is_nan(), x, (x > 0).to(x.dtype)))),
    (np.isnan, "biufc", Term.is_nan),
    (np.isinf, "f", lambda x: abs(x).eq(np.inf)),
    (np.isinf, "biu", lambda x: x.ne(x)),
    (np.isfinite, "biu", lambda x: x.eq(x)),
    (np.signbit, "f", lambda x: x.bits("i") < 0),
    (np.bitwise_count, "i", lambda x: emit(ops.popcnt, abs(x)).to(np.uint8)),
    (np.bitwise_count, "u", lambda x: emit(ops.popcnt, x).to(np.uint8)),
    (np.logical_and, "biufc", lambda a, b: _truth(a) & _truth(b)),
    (np.logical_or, "biufc", lambda a, b: _truth(a) | _truth(b)),
    (np.logical_xor, "biufc", lambda a, b: _truth(a) ^ _truth(b)),
    (np.logical_not, "biufc", lambda x: ~_truth(x)),
    *((f, "f", lambda x: x * (x.dtype.type(np.pi) / 180)) for f in (np.deg2rad, np.radians)),
    *((f, "f", lambda x: x * (180 / x.dtype.type(np.pi))) for f in (np.rad2deg, np.degrees)),
)


def _compare(direction: str, a: Term, b: Term) -> Term:
    if a.dtype == b.dtype:
        return emit(ops.compare, a, b, direction=direction)
    # int64 against uint64: a negative number is below them all.
    negative, order = (a < 0, (0, 1)) if a.dtype.kind == "i" else (b < 0, (1, 0))
    unsigned = _compare(direction, a.to(np.uint64), b.to(np.uint64))
    return select(negative, DIRECTIONS[direction](*order), unsigned)


add_loops(*((ufunc, "biuf", partial(_compare, direction)) for direction, ufunc in DIRECTIONS.items()))
copysign = loop(np.copysign, "f")(Term.copysign)


@loop(CLIP, "biuf")
def _clip(x: Term, low: Term, high: Term) -> Term:
    larger, smaller = LOOPS[np.maximum, x.dtype.kind], LOOPS[np.minimum, x.dtype.kind]
    if low.uniform() and high.uniform():  # NumPy then keeps the sign of a zero that equals a bound
        return smaller(high, larger(low, x))
    return smaller(larger(x, low), high)


def _unless_zero(divisor: Term, value: Term) -> Term:
    return value if divisor.constant() else select(divisor.eq(0), 0, value)


@loop(np.divmod, "iu")
def _integer_divmod(a: Term, b: Term) -> tuple[Term, Term]:
    divisor = b.constant()
    if divisor and divisor > 0 and divisor.bit_count() == 1:
        return a >> (divisor.bit_length() - 1), a & (divisor - 1)
    quotient, rest = a / b, a % b
    if a.dtype.kind == "i":
        rounded_up = rest < 0 if divisor and divisor > 0 else rest.ne(0) & ((rest ^ b) < 0)
        quotient, rest = quotient - rounded_up.to(a.dtype), select(rounded_up, rest + b, rest)
        if divisor and divisor > 0:
            rest = Term(narrowed(rest.value, 0, divisor - 1))
    return _unless_zero(b, quotient), _unless_zero(b, rest)


@loop(np.divmod, "f")
def _float_divmod(a: Term, b: Term) -> tuple[Term, Term]:
    rest = a % b
    rounded_up = rest.ne(0) & ((b < 0) ^ (rest < 0))
    nearly = (a - rest) / b - rounded_up.to(a.dtype)
    whole = emit(ops.floor, nearly)
    quotient = select(nearly.eq(0), copysign(nearly, a / b), select(nearly - whole > 0.5, whole + 1, whole))
    rest = select(rest.eq(0), copysign(rest, b), select(rounded_up, rest + b, rest))
    return select(b.eq(0), a / b, quotient), rest


add_loops(
    (np.floor_divide, "iuf", lambda a, b: LOOPS[np.divmod, a.dtype.kind](a, b)[0]),
    (np.remainder, "iuf", lambda a, b: LOOPS[np.divmod, a.dtype.kind](a, b)[1]),
)


@loop(np.modf, "f")
def _modf(x: Term) -> tuple[Term, Term]:
    whole = LOOPS[np.trunc, "f"](x)
    return copysign(select(abs(x).eq(np.inf), 0, x - whole), x), whole


@loop(np.power, "iu")
def integer_power(base: Term, exponent: Term) -> Term:
    """A known exponent is multiplied out. A negative one is an error in NumPy."""
    count = exponent.constant()
    if count is None or count < 0:
        if base.dtype.kind == "i" and base.value.shape.size:
            fail_if((exponent.uniform() or exponent) < 0, Reason.INVALID_VALUE)
        return emit(ops.power, base, exponent)
    product = base if count else base.filled(1)
    for bit in bin(count)[3:]:
        product = product * product * base if bit == "1" else product * product
    return product
