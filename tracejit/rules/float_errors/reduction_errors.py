"""The floating-point errors of reductions and products.

NumPy may take the terms in another order than compiled code, so these checks hold for any order.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tracejit import ops
from tracejit.hlo import Instruction
from tracejit.rules.core import moves
from tracejit.rules.core.abstract_values import Array
from tracejit.rules.core.casts import widened
from tracejit.rules.core.context import Errors
from tracejit.rules.core.traced_terms import Term, select
from tracejit.rules.float_errors.error_tests import (
    check,
    is_below,
    is_finite,
    is_signalling,
    largest,
    parts_of,
    smallest,
)
from tracejit.rules.float_errors.ufunc_errors import can_fail, unless_ordinary
from tracejit.rules.float_errors.watching import watched

OVER, UNDER, INVALID = Errors.OVER, Errors.UNDER, Errors.INVALID
_EXTREMES = (np.maximum, np.minimum, np.fmax, np.fmin)


def check_total(
    ufunc: np.ufunc,
    terms: Instruction,
    axes: Sequence[int],
    total: Instruction,
    start: Instruction | None = None,
    mask: Array | None = None,
) -> None:
    """Check `ufunc.reduce`, which gives `total`."""
    if not (terms.dtype.kind in "fc" and terms.shape.size and can_fail(ufunc, terms.dtype) and watched()):
        return
    x = Term(terms)
    if mask is not None:
        x = select(Term(mask.read()).spread(x), x, 0 if ufunc is np.add else 1)
    firsts = [] if start is None else [Term(start)]
    if ufunc is np.add:
        for part in parts_of(x, *firsts):
            _check_sum(part, axes if part.value.dims else ())
    elif ufunc is np.multiply:
        _check_product(x, axes, Term(total), firsts)
    else:
        check_ordinary(x.value, total, *(first.value for first in firsts))
    if ufunc is np.logaddexp:
        for each in (x, *firsts):
            check({UNDER: partial(_may_be_far_apart, each)})


def check_segments(ufunc: np.ufunc, terms: Instruction, axis: int, totals: Instruction) -> None:
    """Check `ufunc.reduceat`. No segment can go wrong unless the whole axis may."""
    if terms.dtype.kind == "f" and can_fail(ufunc, terms.dtype) and watched():
        check_total(ufunc, terms, [axis], abs(Term(totals)).reduced(ops.add, 0, [axis]).value)


def _may_be_far_apart(x: Term) -> Term:
    return is_finite(x) & (abs(x) > -math.log(smallest(x)) / 4)


def _check_sum(x: Term, axes: Sequence[int]) -> None:
    def is_huge(terms: Term) -> Term:
        return widened(terms).reduced(ops.add, 0, axes) >= largest(x) / 2

    check({OVER: lambda: is_huge(select(is_finite(x), abs(x), 0))})
    check({INVALID: lambda: is_huge(select(x > 0, x, 0)) & is_huge(select(x < 0, -x, 0))})
    check({INVALID: lambda: is_signalling(x)})


def _check_product(x: Term, axes: Sequence[int], product: Term, firsts: Sequence[Term]) -> None:
    """The factors are taken in NumPy's order, so a product that has overflowed ends up not finite."""

    def product_of(counts: Callable[[Term], Term]) -> Term:
        sizes = [widened(abs(each)) for each in (x, *firsts)]
        factors, *others = (select(counts(size), size, 1) for size in sizes)
        found = factors.reduced(ops.multiply, 1, axes)
        return found * others[0].spread(found) if others else found

    def may_overflow() -> Term:
        return (product_of(lambda size: size > 1) >= largest(x) / 2) & ~(abs(product) < largest(x) / 2)

    least = math.sqrt(smallest(x)) if x.dtype.kind == "c" else 2 * smallest(x)
    check({OVER | INVALID: may_overflow, UNDER: lambda: product_of(lambda size: is_below(size, 1)) < least})
    if x.dtype.kind == "c":
        check_ordinary(x.value, *(first.value for first in firsts))
    else:
        check({INVALID: lambda: is_signalling(x)})


def check_sums_of_products(factors: Sequence[Instruction], count: int, result: Instruction) -> None:
    """Check a matrix product or a transform, each of whose elements has `count` terms."""
    if result.dtype.kind not in "fc" or not (count and result.shape.size) or not watched():
        return
    for x in parts_of(*map(Term, factors)):
        _check_factor(x, count)
    if result.dtype == np.float16:  # it is rounded once, at the end
        size = abs(Term(result))
        check({OVER: lambda: size > largest(size) * 0.99, UNDER: lambda: size <= smallest(size)})


def _check_factor(x: Term, count: int) -> None:
    wide = widened(x)
    most, least = math.sqrt(largest(wide) / (4 * count)), math.sqrt(smallest(wide) / np.finfo(wide.dtype).eps)
    check({OVER | INVALID: lambda: (abs(wide) > most) | is_signalling(x)})
    check({UNDER: lambda: is_below(wide, least)})


def check_ordinary(*values: Instruction) -> None:
    """Check any other arithmetic, given its operands and results."""
    for x in (Term(value) for value in values if value.dtype.kind in "fc" and value.shape.size):
        check(unless_ordinary(x, x))


def check_integer_sum(terms: Instruction, start: Instruction, mask: Array | None) -> None:
    """Check integers that are added one by one as scalars, which report that they wrap around."""

    def may_wrap() -> Term:
        sizes, first = (abs(Term(x).to(np.float64)) for x in (terms, start))
        sizes = sizes if mask is None else select(Term(mask.read()), sizes, 0)
        return sizes.reduced(ops.add, 0) + first > np.iinfo(start.dtype).max * (1 - 2.0**-30)

    if start.dtype.kind in "iu" and len(terms.dims) == 1:
        check({OVER: may_wrap})


def check_updates(ufunc: np.ufunc, before: Instruction, values: Instruction, after: Instruction) -> None:
    """Check `ufunc.at`, which may apply any of the values to any element."""
    compares_floats = ufunc in _EXTREMES and values.dtype.kind == "f"
    if not (can_fail(ufunc, values.dtype) or compares_floats) or not watched():
        return
    if values.dtype.kind not in "fc":
        x = Term(values)
        check({Errors.DIVIDE: lambda: x.eq(0), OVER: lambda: (x + 1).eq(0)})
    elif compares_floats:
        check({INVALID: Term(before).is_nan})
        check({INVALID: Term(values).is_nan})
    elif ufunc in (np.add, np.subtract):
        terms = values if ufunc is np.add else ops.negate(values)
        flat = [moves.reshape(x, (x.shape.size,)) for x in (before, terms)]
        check_total(np.add, moves.concatenate(flat, 0), [0], after)
    else:
        check_ordinary(before, values, after)
        check({UNDER: lambda: Term(ops.literal(True))})  # the steps between are not seen
