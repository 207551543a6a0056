"""The ufuncs' inner loops for complex numbers. Those that are the same for reals are in `exact_loops`."""

from functools import partial

import numpy as np

from tracejit import ops
from tracejit.ops.composites.complex_formulas import divided, textbook_product
from tracejit.ops.primitives.elementwise import DIRECTIONS
from tracejit.rules.core.traced_terms import Term, emit, select
from tracejit.rules.ufuncs.exact_loops import add_loops, loop

# NumPy and Python multiply out whole powers up to about here.
MAX_MULTIPLIED_POWER = 99


@loop(np.conjugate, "c")
def _conjugate(z: Term) -> Term:
    real, imag = z.parts
    return real.with_imag(-imag)


@loop(np.rint, "c")
def _rint(z: Term) -> Term:
    real, imag = (emit(ops.round_nearest_even, part) for part in z.parts)
    return real.with_imag(imag)


@loop(np.isinf, "c")
def _isinf(z: Term) -> Term:
    real, imag = z.parts
    return abs(real).eq(np.inf) | abs(imag).eq(np.inf)


@loop(np.isfinite, "c")
def is_finite(z: Term) -> Term:
    real, imag = z.parts
    return emit(ops.is_finite, real) & emit(ops.is_finite, imag)


def _ordered(direction: str, x: Term, y: Term) -> Term:
    """Real parts decide first. Nothing with a NaN in either part is less or greater."""
    (a, b), (c, d) = x.parts, y.parts
    decided = emit(ops.compare, a, c, direction=f"{direction[0]}T") & b.eq(b) & d.eq(d)
    return decided | (a.eq(c) & emit(ops.compare, b, d, direction=direction))


add_loops(
    (np.exp, "c", ops.exponential),
    (np.reciprocal, "c", lambda z: divided(z.parts[0].filled(1), z)),
    (np.equal, "c", Term.eq),
    (np.not_equal, "c", Term.ne),
    *((DIRECTIONS[direction], "c", partial(_ordered, direction)) for direction in ("LT", "LE", "GT", "GE")),
    (np.maximum, "c", lambda x, y: select(x.is_nan() | _ordered("GE", x, y), x, y)),
    (np.minimum, "c", lambda x, y: select(x.is_nan() | _ordered("LE", x, y), x, y)),
    (np.fmax, "c", lambda x, y: select(y.is_nan() | _ordered("GE", x, y), x, y)),
    (np.fmin, "c", lambda x, y: select(y.is_nan() | _ordered("LE", x, y), x, y)),
)


def repeated_product(base: Term, count: int) -> Term:
    """A whole power by repeated squaring. It starts from 1, which can change a zero's sign."""
    product = base.filled(1)
    for bit in reversed(f"{count:b}"):
        product = textbook_product(product, base) if bit == "1" else product
        base = textbook_product(base, base)
    return product


@loop(np.power, "c")
def _power(base: Term, exponent: Term) -> Term:
    count = exponent.constant()
    if count not in range(-MAX_MULTIPLIED_POWER, MAX_MULTIPLIED_POWER + 1):
        return emit(ops.power, base, exponent)
    count = int(count.real)
    if count in (1, 2, 3):
        power = base
        for _ in range(count - 1):
            power = textbook_product(base, power)
    else:
        power = repeated_product(base, abs(count))
    if count < 0:
        return select(base.eq(0), complex(np.nan, np.nan), 1 / power)
    return select(base.eq(0), 0, power) if count else power
