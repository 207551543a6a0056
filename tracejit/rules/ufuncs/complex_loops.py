"""The ufuncs' inner loops for complex numbers. Those that are not here call NumPy's own."""

from functools import partial

import numpy as np

from tracejit import ops
from tracejit.ops.composites.complex_formulas import divided, textbook_product
from tracejit.ops.primitives.elementwise import DIRECTIONS
from tracejit.rules.core.traced_terms import Term, emit, select
from tracejit.rules.ufuncs.exact_loops import LOOPS, loop

# NumPy and Python multiply out whole powers up to about here.
MAX_MULTIPLIED_POWER = 99

for _ufunc, _op in [
    (np.add, ops.add),
    (np.subtract, ops.subtract),
    (np.multiply, ops.multiply),
    (np.divide, ops.divide),
    (np.negative, ops.negate),
    (np.absolute, ops.absolute),
    (np.exp, ops.exponential),
    (np.sqrt, ops.sqrt),
]:
    loop(_ufunc, "c")(partial(emit, _op))
for _ufunc in (
    *(np.positive, np.square, np.isnan, np.equal, np.not_equal),
    *(np.logical_and, np.logical_or, np.logical_xor, np.logical_not),
):
    loop(_ufunc, "c")(LOOPS[_ufunc, "f"])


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


@loop(np.reciprocal, "c")
def _reciprocal(z: Term) -> Term:
    return divided(z.parts[0].filled(1), z)


def _ordered(direction: str, x: Term, y: Term) -> Term:
    """Real parts decide first. Nothing with a NaN in either part is less or greater."""
    (a, b), (c, d) = x.parts, y.parts
    decided = emit(ops.compare, a, c, direction=f"{direction[0]}T") & b.eq(b) & d.eq(d)
    return decided | (a.eq(c) & emit(ops.compare, b, d, direction=direction))


for _direction in ("LT", "LE", "GT", "GE"):
    loop(DIRECTIONS[_direction], "c")(partial(_ordered, _direction))
loop(np.maximum, "c")(lambda x, y: select(x.is_nan() | _ordered("GE", x, y), x, y))
loop(np.minimum, "c")(lambda x, y: select(x.is_nan() | _ordered("LE", x, y), x, y))
loop(np.fmax, "c")(lambda x, y: select(y.is_nan() | _ordered("GE", x, y), x, y))
loop(np.fmin, "c")(lambda x, y: select(y.is_nan() | _ordered("LE", x, y), x, y))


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
