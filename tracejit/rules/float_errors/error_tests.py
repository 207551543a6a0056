"""The tests that checks for floating-point errors are made of, and the check of a cast."""

import functools
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.hlo import Instruction
from tracejit.reasons import Reason
from tracejit.rules.core import moves
from tracejit.rules.core.context import Errors
from tracejit.rules.core.traced_terms import Term, fail_if
from tracejit.rules.float_errors.watching import computed, watched

# For the errors that an operation can meet, what gives the elements at which it may.
Risks = Mapping[Errors, Callable[[], Term]]

# These make every NaN a quiet one.
_QUIETING = (ops.add, ops.subtract, ops.multiply, ops.divide, ops.sqrt, ops.exponential, ops.log, ops.iota)


def check(risks: Risks) -> None:
    """Have the call run plainly if a watched error may arise."""
    errors = watched()
    if found := [risk() for own, risk in risks.items() if own & errors]:
        anywhere = either(found)
        mask = computed(anywhere.value.dims)
        fail_if(anywhere if mask is None else anywhere & Term(mask), Reason.FLOATING_POINT)


def either(conditions: Iterable[Term]) -> Term:
    return functools.reduce(operator.or_, conditions)


def every(conditions: Iterable[Term]) -> Term:
    return functools.reduce(operator.and_, conditions)


def parts_of(*terms: Term) -> list[Term]:
    """The terms, with each complex one replaced by its real and imaginary parts."""
    return [part for x in terms for part in (x.parts if x.dtype.kind == "c" else [x])]


def largest(x: Term) -> float:
    return float(np.finfo(x.dtype).max)


def smallest(x: Term) -> float:
    """The smallest normal number. A result below it that is not exact has underflowed."""
    return float(np.finfo(x.dtype).smallest_normal)


def is_finite(x: Term) -> Term:
    return abs(x) < np.inf


def is_below(x: Term, limit: float) -> Term:
    """Where numbers are that small without being zero."""
    return (abs(x) < limit) & x.ne(0)


def _magnitude(x: Term) -> Term:
    """Integers in the order of the sizes, which is followed by infinity, signalling NaNs and quiet ones."""
    return (bits := x.bits("i")) & np.iinfo(bits.dtype).max


def _infinity(x: Term) -> int:
    return int(np.array(np.inf, x.dtype).view(f"i{x.dtype.itemsize}"))


def is_signalling(x: Term) -> Term:
    """Where x is a signalling NaN, on which arithmetic is invalid. No arithmetic gives one."""
    source = x.value.operands[0] if x.value.op is ops.broadcast else x.value
    is_known = source.op is ops.constant and not np.isnan(source.attrs["literal"]).any()
    if is_known or source.op in _QUIETING:
        return Term(moves.full(x.value.dims, False, bool))
    count = (1 << (np.finfo(x.dtype).nmant - 1)) - 1
    return (_magnitude(x) - (_infinity(x) + 1)).bits("u") < count


def is_new_special(result: Term, *operands: Term) -> Term:
    """Where finite numbers have led to an infinity, or numbers to a NaN."""
    worst = _magnitude(result).filled(_infinity(result) - 1)
    for x in operands:
        worst = worst.apply(ops.maximum, _magnitude(x))
    return either([_magnitude(result) > worst, *map(is_signalling, operands)])


def check_cast(source: Instruction, result: Instruction) -> None:
    """Check a cast to floats or complex numbers."""
    if source.dtype.kind in "biu":
        if result.dtype == np.float16 and source.dtype.itemsize > 1:
            check({Errors.OVER: lambda: ~is_finite(Term(result))})
        return
    for x, y in zip(parts_of(Term(source)), parts_of(Term(result))):
        if x.dtype != y.dtype:
            check(_rounding_risks(x, y))


def _rounding_risks(x: Term, rounded: Term) -> Risks:
    risks: dict[Errors, Any] = {Errors.INVALID: lambda: is_signalling(x)}
    if rounded.dtype.itemsize < x.dtype.itemsize:
        risks[Errors.OVER] = lambda: is_finite(x) & ~is_finite(rounded)
        risks[Errors.UNDER] = lambda: is_below(x, smallest(rounded))
    return risks
