"""Python's complex numbers, NumPy's complex scalars and `cmath`.

Both kinds of scalar round every product, unlike arrays. Where Python's arithmetic meets an infinity or
a NaN, it raises or has rules that vary with its version, so the call fails and runs plainly.
"""

import cmath
import operator
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tracejit.ops.composites.complex_formulas import divided, textbook_product
from tracejit.reasons import Reason
from tracejit.rules.core.abstract_values import Number
from tracejit.rules.core.arguments import is_scalar, type_of
from tracejit.rules.core.partial_evaluation import fold, has_abstract
from tracejit.rules.core.registry import family
from tracejit.rules.core.traced_terms import Term, fail_if, select
from tracejit.rules.scalars.cmath_functions import FORMULAS, Formula
from tracejit.rules.scalars.libm_math import c_math
from tracejit.rules.scalars.python_arithmetic import as_term, check_domain
from tracejit.rules.ufuncs.complex_loops import MAX_MULTIPLIED_POWER, is_finite, repeated_product
from tracejit.rules.ufuncs.exact_loops import LOOPS

# Before this, Python makes a real operand complex first, which can change a zero's sign.
_KEEPS_REALS = sys.version_info >= (3, 14)


def _modulus(z: Term) -> Term:
    return c_math("hypot", *z.parts)


def _scalar_order(function: Callable[[Term, Term], Term], x: Term, y: Term) -> Term:
    (a, b), (c, d) = x.parts, y.parts
    return select(a.eq(c), function(b, d), function(a, c))


# Where an operator on NumPy's complex scalars differs from its ufunc.
SCALAR_OPERATORS: dict[Callable[..., Any], Callable[..., Term]] = {
    operator.mul: textbook_product,
    operator.abs: _modulus,
    **{f: partial(_scalar_order, f) for f in (operator.lt, operator.le, operator.gt, operator.ge)},
}


def _finite(value: Term, *operands: Term) -> Term:
    for z in (value, *operands):
        fail_if(~is_finite(z), Reason.EXTREME_VALUE)
    return value


def _quotient(x: Term, y: Term) -> Term:
    return _finite(divided(x, y), y)


def _with_real(function: Callable[..., Any], left: Any, right: Any) -> Term:
    """Arithmetic that never makes its real operand complex."""
    flipped = type_of(right) is complex
    (a, b), x = as_term(right if flipped else left, complex).parts, as_term(left if flipped else right, float)
    if function is operator.add:
        return (a + x).with_imag(b)
    if function is operator.sub:
        return (x - a).with_imag(-b) if flipped else (a - x).with_imag(b)
    if function is operator.mul or not flipped:
        return _finite(function(a, x).with_imag(function(b, x)))
    return _quotient(x, a.with_imag(b))


def _power(base: Any, exponent: Any) -> Any:
    multiplied = range(-MAX_MULTIPLIED_POWER, MAX_MULTIPLIED_POWER)
    if type(exponent) not in (int, float) or exponent not in multiplied:
        return fold(operator.pow, base, exponent)
    power = _finite(repeated_product(as_term(base, complex), abs(int(exponent))))
    return Number((power if exponent >= 0 else _quotient(power.filled(1), power)).value)


_OPERATORS: dict[Callable[..., Any], Callable[..., Term]] = {
    **{f: f for f in (operator.add, operator.sub, operator.neg)},
    operator.pos: lambda z: z,
    operator.mul: lambda x, y: _finite(textbook_product(x, y)),
    operator.truediv: _quotient,
    operator.abs: lambda z: check_domain(_modulus(z), *z.parts),
    operator.eq: Term.eq,
    operator.ne: Term.ne,
}


def complex_arithmetic(function: Callable[..., Any], *operands: Any) -> Any:
    """An operator on Python numbers, of which some are complex and some are abstract."""
    kinds = {type_of(x) for x in operands}
    if function is operator.pow:
        return _power(*operands)
    if function not in _OPERATORS:
        return function(*(type_of(x)(1) for x in operands))  # raises Python's TypeError
    if function in (operator.eq, operator.ne):
        for x in (as_term(x, float) for x in operands if type_of(x) is int):
            fail_if(abs(x) >= 2.0**53, Reason.EXTREME_VALUE)  # Python does not round the int first
    elif _KEEPS_REALS and len(kinds) > 1:
        return Number(_with_real(function, *operands).value)
    return Number(_OPERATORS[function](*(as_term(x, complex) for x in operands)).value)


def _through(formula: Formula, z: Term) -> Term:
    real, imag = formula(*z.parts)
    return _finite(real.with_imag(imag), z)


def _phase(z: Term) -> Term:
    real, imag = z.parts
    angle = c_math("atan2", imag, real)
    fail_if(angle.eq(0) & imag.ne(0), Reason.EXTREME_VALUE)  # some versions of Python raise at an underflow
    return angle


def _rect(modulus: Term, angle: Term) -> Term:
    return _finite((modulus * c_math("cos", angle)).with_imag(modulus * c_math("sin", angle)))


_CMATH: dict[str, Callable[..., Any]] = {
    **{name: partial(_through, formula) for name, formula in FORMULAS.items()},
    **{name: LOOPS[getattr(np, name), "c"] for name in ("isfinite", "isinf", "isnan")},
    "phase": _phase,
    "polar": lambda z: (_OPERATORS[operator.abs](z), _phase(z)),
    "rect": _rect,
}


def _cmath(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if not all(map(is_scalar, args)):
        return NotImplemented
    kind, count = (float, 2) if function is cmath.rect else (complex, 1)
    if function.__name__ not in _CMATH or kwargs or len(args) != count or not has_abstract(args):
        return fold(function, *args, **kwargs)
    value = _CMATH[function.__name__](*(as_term(x, kind) for x in args))
    return tuple(Number(part.value) for part in value) if function is cmath.polar else Number(value.value)


family(_cmath, *(member for member in vars(cmath).values() if type(member) is type(cmath.sqrt)))
