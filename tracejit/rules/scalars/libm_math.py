"""Math on scalars with the bits that Python gives: the C library's functions, and `math.hypot`."""

import functools
import operator

import numpy as np

from tracejit import ops
from tracejit.ops.libm_functions import libm
from tracejit.reasons import Reason
from tracejit.rules.core.traced_terms import Term, emit, fail_if, select
from tracejit.rules.ufuncs.transcendental import scales_for_squaring

# Multiplying by this, and subtracting, leaves the upper half of a float64's digits.
_SPLITTER = 2.0**27 + 1


def c_math(name: str, *operands: Term | float) -> Term:
    """Call the C library's function of this name."""
    return emit(libm, *operands, c_function=name)


def c_power(base: Term, exponent: Term) -> Term:
    known = exponent.constant()  # a literal gets shorter code
    return c_math("pow", base, exponent if known is None else known)


def _exact_square(x: Term) -> tuple[Term, Term]:
    """The rounded square, and what rounding took from it."""
    spread = x * _SPLITTER
    high = spread - (spread - x)
    low, square = x - high, x * x
    return square, high * high - square + 2 * high * low + low * low


def rounded_norm(*coordinates: Term) -> Term:
    """Python's `hypot` works in twice the precision, so that it rounds correctly. So does this."""
    sizes = [abs(x) for x in coordinates]
    scale, unscale = scales_for_squaring(functools.reduce(operator.add, sizes))
    (total, lost), *others = (_exact_square(size * scale) for size in sizes)
    for square, rest in others:
        before, total = total, total + square
        taken = total - before
        lost += before - (total - taken) + (square - taken) + rest
    root = emit(ops.sqrt, total + lost)
    square, rest = _exact_square(root)
    norm = select(root.eq(0), 0, root + (total - square - rest + lost) / (root + root)) * unscale
    fail_if((norm > 0) & (norm < 2.0**-1020), Reason.EXTREME_VALUE)  # rounding varies with the version
    return select(functools.reduce(operator.or_, (size.eq(np.inf) for size in sizes)), np.inf, norm)
