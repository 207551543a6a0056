"""Elementwise functions that are not ufuncs: where, clip and round."""

import operator
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.errors import numpy_error
from tracejit.rules.core import arguments, moves
from tracejit.rules.core.abstract_values import Array
from tracejit.rules.core.arguments import NO_VALUE, as_array, result, type_of
from tracejit.rules.core.casts import converted
from tracejit.rules.core.partial_evaluation import fold, has_abstract
from tracejit.rules.core.registry import call, invalid, method, no_rule, rule
from tracejit.rules.ufuncs.exact_loops import CLIP

_ROUNDING_INTS_ALIASES = (_ints := np.arange(1)).round() is _ints  # before NumPy 2.4
_ROUNDING_KEEPS_ORDER = np.ones((2, 2), complex).T.round().flags.f_contiguous


@rule(np.where)
def _where(condition: Any, /, *choices: Any) -> Any:
    if not choices:
        return call(np.nonzero, condition)
    if len(choices) != 2:
        raise numpy_error(ValueError("either both or neither of x and y should be given"))
    operands = [arguments.as_operand(x) for x in (condition, *choices)]
    dtype, shape = arguments.common_dtype(*operands[1:]), arguments.common_shape(operands)
    try:
        values = [converted(x, to) for x, to in zip(operands, (np.dtype(bool), dtype, dtype))]
    except OverflowError:
        raise invalid(f"np.where with a Python int that does not fit {dtype}") from None
    chosen = ops.select(*(moves.broadcast(value, shape) for value in values))
    return Array.holding(chosen, arguments.result_order(len(shape), operands))


@method("clip")
def _clip(a: Array, min: Any = None, max: Any = None, out: Any = None, **options: Any) -> Any:
    if a.dtype.kind in "iu":
        # A Python int beyond the dtype's range is no bound at all.
        lowest, highest = np.iinfo(a.dtype).min, np.iinfo(a.dtype).max
        if type_of(min) is int:
            min = None if type(min) is int and min <= lowest else _limited(min, np.maximum, lowest)
        if type_of(max) is int:
            max = None if type(max) is int and max >= highest else _limited(max, np.minimum, highest)
    if min is None and max is None:
        return call(np.positive, a, out=out, **options)
    if min is None:
        return call(np.minimum, a, max, out=out, **options)
    if max is None:
        return call(np.maximum, a, min, out=out, **options)
    return call(CLIP, a, min, max, out=out, **options)


def _limited(bound: Any, ufunc: np.ufunc, limit: int) -> Any:
    return bound if type(bound) is int or limit >= 2**63 else call(int, ufunc(bound, limit))


@rule(np.clip)
def _clip_function(
    a: Any, a_min: Any = NO_VALUE, a_max: Any = NO_VALUE, out: Any = None, **options: Any
) -> Any:
    if a_min is NO_VALUE or a_max is NO_VALUE or options.keys() & {"min", "max"}:
        return NotImplemented
    if not has_abstract((a, a_min, a_max, out, options)):
        return fold(np.clip, a, a_min, a_max, **options)
    return _clip(as_array(a), a_min, a_max, out, **options)


@rule(np.round, np.around)
@method("round")
def _round(a: Any, decimals: Any = 0, out: Any = None) -> Any:
    if not has_abstract((a, out)):
        return fold(np.round, a, decimals)
    a, decimals, out = as_array(a), operator.index(decimals), arguments.as_output(out)
    if a.dtype.kind == "b" or abs(decimals) > 22 or (out is not None and out.dtype != a.dtype):
        raise no_rule(f"rounding {a.dtype} to {decimals} decimals, with these arguments,")
    if a.dtype.kind in "iu" and decimals >= 0:
        if out is None and a.shape and _ROUNDING_INTS_ALIASES:
            return a
        return result(a.read(), arguments.order_like(a), out)
    if a.dtype.kind == "c":
        parts = (_round(part, decimals).read() for part in (a.real, a.imag))
        return result(
            ops.complex_(*parts), arguments.order_like(a, "K" if _ROUNDING_KEEPS_ORDER else "C"), out
        )
    if decimals == 0:
        return np.rint(a, out=out)
    scale = float(10 ** abs(decimals))
    rounded = np.rint(a * scale) / scale if decimals > 0 else np.rint(a / scale) * scale
    return result(converted(rounded, a.dtype), arguments.order_like(a, "A"), out)


@method("conj", "conjugate")
def _conjugate(a: Array) -> Any:
    return np.conjugate(a) if a.dtype.kind == "c" else a
