"""Python's own arithmetic on numbers that are known only at run time.

Wherever Python would raise, or would need more than 64 bits, the call fails and runs plainly.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.analysis.ranges import fits
from tracejit.reasons import Reason
from tracejit.rules.core.abstract_values import NUMBER_DTYPES, Number
from tracejit.rules.core.arguments import type_of
from tracejit.rules.core.casts import converted, out_of_range
from tracejit.rules.core.context import CURRENT
from tracejit.rules.core.partial_evaluation import concrete, fold
from tracejit.rules.core.traced_terms import Term, emit, fail_if
from tracejit.rules.scalars.libm_math import c_power
from tracejit.rules.ufuncs.exact_loops import LOOPS, integer_power
from tracejit.rules.ufuncs.transcendental import plain_power

_LOWEST = -(2**63)
_EXACT_IN_FLOAT = 2**53
# An estimate in floats that is below this proves that the exact result fits 64 bits.
_SURELY_FITS = 2.0**63 * (1 - 2.0**-40)
_BITWISE = (operator.and_, operator.or_, operator.xor)
_ON_INTS_ONLY = (*_BITWISE, operator.lshift, operator.rshift, operator.invert)
_COMPARISONS = (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)
_DIVISIONS = (operator.truediv, operator.floordiv, operator.mod, divmod)


def as_term(number: Any, kind: type) -> Term:
    """A number, converted to the Python type `kind`."""
    return Term(converted(number, NUMBER_DTYPES[kind]))


def whole_number(x: Term) -> Number:
    """`int(x)`."""
    if not np.can_cast(x.dtype, np.int64):
        fail_if(out_of_range(x, np.dtype(np.int64)), Reason.INTEGER_OVERFLOW)
    return Number(x.to(np.int64).value)


def check_domain(value: Term, *operands: Term) -> Term:
    """Returns `value`. The call fails, as Python raises, where finite operands have made it not finite."""
    broken = ~emit(ops.is_finite, value)
    for operand in operands:
        if operand.value.op is not ops.constant or not np.isfinite(operand.constant()):
            broken &= emit(ops.is_finite, operand)
    fail_if(broken, Reason.INVALID_VALUE)
    return value


def _too_large(estimate: Term) -> Term:
    return abs(estimate) >= _SURELY_FITS


def _past_end(x: Term, step: int | None) -> Term | None:
    """Whether a known step overflows, as a comparison that LLVM's range analysis can see through."""
    return None if not step else x > -_LOWEST - 1 - step if step > 0 else x < _LOWEST - step


# When an operation on ints leaves 64 bits, given its result and its operands.
_OVERFLOWS: dict[Callable[..., Any], Callable[..., Term]] = {
    operator.add: lambda total, a, b: _past_end(a, b.constant()) or ((total ^ a) & (total ^ b)) < 0,
    operator.sub: lambda rest, a, b: _past_end(a, -(b.constant() or 0)) or ((a ^ b) & (a ^ rest)) < 0,
    operator.mul: lambda _, a, b: _too_large(a.to(np.float64) * b.to(np.float64)),
    operator.floordiv: lambda _, a, b: a.eq(_LOWEST) & b.eq(-1),
    divmod: lambda _, a, b: a.eq(_LOWEST) & b.eq(-1),
    operator.lshift: lambda shifted, a, b: (shifted >> b).ne(a),
    operator.neg: lambda _, a: a.eq(_LOWEST),
    operator.abs: lambda _, a: a.eq(_LOWEST),
}


def _surely_fits(function: Callable[..., Any], terms: list[Term]) -> bool:
    op = {operator.add: ops.add, operator.sub: ops.subtract, operator.mul: ops.multiply}.get(function)
    bounds = op and CURRENT.get().ranges.unwrapped(op, *(term.value for term in terms))
    return bool(bounds and fits(bounds, terms[0].dtype))


def _power(base: Any, exponent: Any) -> Any:
    if float not in (type_of(base), type_of(exponent)):
        # The sign of the exponent decides the type of the result.
        exponent = concrete(exponent) if isinstance(exponent, Number) else exponent
        if not isinstance(base, Number):
            return base**exponent
        if exponent >= 0:
            estimate = plain_power(as_term(base, float), as_term(exponent, float))
            fail_if(_too_large(estimate), Reason.INTEGER_OVERFLOW)
            return Number(integer_power(as_term(base, int), as_term(exponent, int)).value)
    return float_power(base, exponent)


def float_power(base: Any, exponent: Any) -> Number:
    """`math.pow`."""
    x, y = as_term(base, float), as_term(exponent, float)
    return Number(check_domain(c_power(x, y), x, y).value)


def arithmetic(function: Callable[..., Any], ufunc: np.ufunc, *operands: Any) -> Any:
    """An operator on Python numbers, of which some are abstract. `ufunc` is its NumPy counterpart."""
    kinds = {type_of(x) for x in operands}
    wide = any(type(x) is int and not _LOWEST <= x < -_LOWEST for x in operands)
    if wide or (float in kinds and function in _ON_INTS_ONLY) or ufunc.signature:
        return fold(function, *operands)
    if function is operator.invert and kinds == {bool}:
        function(True)  # where Python warns of this, the trace hears it
    if function is operator.pow:
        return _power(*operands)
    kind: type = float if float in kinds or function is operator.truediv else int
    if kinds == {bool} and function in _BITWISE:
        kind = bool
    if kind is float and (function in _COMPARISONS or float not in kinds):
        # Python compares and divides ints without rounding them first.
        for x in (as_term(x, int) for x in operands if type_of(x) is int):
            fail_if((x > _EXACT_IN_FLOAT) | (x < -_EXACT_IN_FLOAT), Reason.EXTREME_VALUE)
    terms = [as_term(x, kind) for x in operands]
    value = LOOPS[ufunc, terms[0].dtype.kind](*terms)
    if function in _DIVISIONS:
        fail_if(terms[1].eq(0), Reason.DIVISION_BY_ZERO)
    if function in (operator.lshift, operator.rshift):
        fail_if(terms[1] < 0, Reason.INVALID_VALUE)
    if kind is int and function in _OVERFLOWS and not _surely_fits(function, terms):
        fail_if(_OVERFLOWS[function](value, *terms), Reason.INTEGER_OVERFLOW)
    return tuple(Number(part.value) for part in value) if function is divmod else Number(value.value)
