"""Reductions: `ufunc.reduce`, the functions that are built on it, and argmin and argmax."""

import math
from functools import cache, partial
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.errors import Unsupported
from tracejit.hlo import SOURCE, Computation, Instruction, Shape
from tracejit.rules import moves
from tracejit.rules.arguments import (
    NO_VALUE,
    as_array,
    as_axes,
    as_axis,
    as_dtype,
    as_mask,
    as_operand,
    as_output,
    result,
    result_order,
    shape_of,
    stretched,
    type_of,
)
from tracejit.rules.casts import DType, cast, packed
from tracejit.rules.known import static
from tracejit.rules.loops import LOOPS
from tracejit.rules.moves import Dims
from tracejit.rules.registry import call, method, rule
from tracejit.rules.terms import Term, select
from tracejit.rules.values import Array, supported

_WITH_IDENTITY = (np.add, np.multiply, np.bitwise_and, np.bitwise_or, np.bitwise_xor)
_LOGICAL = (np.logical_and, np.logical_or, np.logical_xor)
_EXTREMES = (np.maximum, np.minimum, np.fmax, np.fmin)


def _extreme_value(dtype: DType, largest: bool) -> Any:
    if dtype.kind == "f":
        return np.inf if largest else -np.inf
    return largest if dtype.kind == "b" else np.iinfo(dtype).max if largest else np.iinfo(dtype).min


def _identity(ufunc: np.ufunc, dtype: DType) -> Instruction:
    if ufunc in (np.fmax, np.fmin) and dtype.kind == "f":
        return ops.literal(np.nan, dtype)
    if ufunc in _EXTREMES:
        return ops.literal(_extreme_value(dtype, largest=ufunc in (np.minimum, np.fmin)), dtype)
    return ops.literal(np.array(ufunc.identity).astype(dtype))


def _combiner(name: str, dtypes: list[DType], combine: Any) -> Computation:
    """A computation that every trace shares, and that therefore has no source line."""

    def body(*parameters: Instruction) -> Any:
        combined = combine(*map(Term, parameters))
        return combined.value if isinstance(combined, Term) else [term.value for term in combined]

    token = SOURCE.set(None)
    try:
        return ops.computation(name, [Shape(dtype) for dtype in dtypes] * 2, body)
    finally:
        SOURCE.reset(token)


@cache
def combiner(ufunc: np.ufunc, dtype: DType) -> Computation:
    return _combiner(ufunc.__name__, [dtype], LOOPS[ufunc, dtype.kind])


def _reduced(ufunc: np.ufunc, x: Instruction, identity: Instruction, axes: Dims) -> Instruction:
    kept = tuple(size for axis, size in enumerate(x.dims) if axis not in axes)
    if not x.shape.size:
        return moves.broadcast(identity, kept)
    if x.shape.size == math.prod(kept):
        return LOOPS[ufunc, x.dtype.kind](
            Term(moves.broadcast(identity, kept)), Term(moves.reshape(x, kept))
        ).value
    return ops.reduce(x, identity, dimensions=axes, to_apply=combiner(ufunc, x.dtype))


def _kept_as_ones(shape: Dims, axes: Dims) -> Dims:
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape))


def _flag(value: Any) -> bool:
    return value is not NO_VALUE and bool(static(value))


@method("reduce", of=np.ufunc)
def reduce(
    ufunc: np.ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = NO_VALUE,
    where: Any = True,
) -> Any:
    if ufunc not in (*_WITH_IDENTITY, *_LOGICAL, *_EXTREMES):
        raise Unsupported(f"{ufunc.__name__}.reduce is not compiled")
    a, mask = as_array(array), as_mask(where)
    out = as_output(out[0] if isinstance(out, tuple) and len(out) == 1 else out)
    axes = as_axes(axis, a.ndim)
    signature = (None if dtype is None else as_dtype(dtype), None, None)
    given = (None if out is None else out.dtype, a.dtype, None)
    dtype = supported(ufunc.resolve_dtypes(given, signature=signature, casting="unsafe", reduction=True)[0])
    if out is not None and out.dtype != dtype:
        raise Unsupported(f"{ufunc.__name__}.reduce in {dtype} into an out= of dtype {out.dtype}")
    has_initial = initial is not NO_VALUE and initial is not None
    if not has_initial and (ufunc.identity is None or initial is None):
        if mask is not None:
            raise ValueError(
                f"reduction operation '{ufunc.__name__}' does not have an identity, "
                "so to use a where mask one has to specify 'initial'"
            )
        if any(a.shape[axis] == 0 for axis in axes):
            raise ValueError(f"zero-size array to reduction operation {ufunc.__name__} which has no identity")
    x, identity = cast(a.read(), dtype), _identity(ufunc, dtype)
    if ufunc is np.add and initial is not NO_VALUE:
        identity = ops.literal(-0.0, dtype)  # 0.0 would change a sum of negative zeros
    if mask is not None:
        if mask.ndim > a.ndim:
            raise Unsupported("where= has more dimensions than the array")
        x = ops.select(stretched(mask.read(), a.shape), x, moves.broadcast(identity, a.shape))
    value = _reduced(ufunc, x, identity, axes)
    if has_initial:
        if shape_of(initial := as_operand(initial)):
            raise Unsupported("initial= is not a scalar")
        start = moves.broadcast(packed(initial, dtype), value.dims)
        value = LOOPS[ufunc, dtype.kind](Term(start), Term(value)).value
    order = result_order(a.ndim, [a, mask])
    if _flag(keepdims):
        return result(moves.reshape(value, _kept_as_ones(a.shape, axes)), order, out)
    return result(
        value, [axis - sum(gone < axis for gone in axes) for axis in order if axis not in axes], out
    )


def _accumulated(
    ufunc: np.ufunc,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = NO_VALUE,
    where: Any = True,
) -> Any:
    return reduce(ufunc, a, axis, dtype, out, keepdims, initial, where)


def _extreme(
    ufunc: np.ufunc,
    a: Any,
    axis: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = NO_VALUE,
    where: Any = True,
) -> Any:
    return reduce(ufunc, a, axis, None, out, keepdims, initial, where)


def _logical(
    ufunc: np.ufunc, a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True
) -> Any:
    return reduce(ufunc, a, axis, bool, out, keepdims, where=where)


rule(np.sum)(method("sum")(partial(_accumulated, np.add)))
rule(np.prod)(method("prod")(partial(_accumulated, np.multiply)))
rule(np.max, np.amax)(method("max")(partial(_extreme, np.maximum)))
rule(np.min, np.amin)(method("min")(partial(_extreme, np.minimum)))
rule(np.any)(method("any")(partial(_logical, np.logical_or)))
rule(np.all)(method("all")(partial(_logical, np.logical_and)))


@rule(np.count_nonzero)
def _count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    count = reduce(np.add, as_array(a, np.dtype(bool)), axis, np.intp, keepdims=keepdims)
    as_int = axis is None and not keepdims and type_of(np.count_nonzero(0)) is int  # before NumPy 2.3
    return call(int, count) if as_int else count


def _count(a: Array, axis: Any, keepdims: Any, where: Any) -> Any:
    """How many elements a reduction takes in."""
    if (mask := as_mask(where)) is not None:
        return reduce(np.add, np.broadcast_to(mask, a.shape), axis, np.intp, keepdims=keepdims)
    if not a.shape and axis is not None and static(axis) != ():
        as_axis(axis, 0)
    return np.intp(math.prod(a.shape[axis] for axis in as_axes(axis, a.ndim)))


def _divided(total: Any, count: Any) -> Any:
    """The quotient in the total's dtype. NumPy divides by an int64, so in float64."""
    if total.dtype.kind == "f" and isinstance(count, np.generic) and total.dtype.type(count) == count:
        count = total.dtype.type(count)  # rounding twice, through float64, gives the same quotient
    if isinstance(total, Array):
        return call(np.divide, total, count, out=total, casting="unsafe")
    return call(total.dtype.type, total / count)


def _mean_dtype(a: Array, dtype: Any) -> Any:
    return np.float64 if dtype is None and a.dtype.kind in "biu" else dtype


@rule(np.mean)
@method("mean")
def _mean(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True
) -> Any:
    a = as_array(a)
    count = _count(a, axis, keepdims, where)
    return _divided(reduce(np.add, a, axis, _mean_dtype(a, dtype), out, keepdims, where=where), count)


@rule(np.var)
@method("var")
def _var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
    *,
    where: Any = True,
    mean: Any = NO_VALUE,
) -> Any:
    a = as_array(a)
    if mean is NO_VALUE or mean is None:
        # Reshaped afterwards, so that it is shared with the mean that callers tend to take too.
        mean = as_array(_mean(a, axis, dtype, where=where))
        mean = mean.reshape(_kept_as_ones(a.shape, as_axes(axis, a.ndim)))
    deviation = call(np.subtract, a, mean)
    total = reduce(np.add, deviation * deviation, axis, _mean_dtype(a, dtype), out, keepdims, where=where)
    return _divided(total, call(np.maximum, _count(a, axis, keepdims, where) - ddof, 0))


@rule(np.std)
@method("std")
def _std(*args: Any, **kwargs: Any) -> Any:
    variance = call(np.var, *args, **kwargs)
    if isinstance(variance, Array):
        return call(np.sqrt, variance, out=variance)
    return call(variance.dtype.type, np.sqrt(variance))


@rule(np.ptp)
def _ptp(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> Any:
    highest, lowest = (_extreme(ufunc, a, axis, None, keepdims) for ufunc in (np.maximum, np.minimum))
    return np.subtract(highest, lowest, out)


@cache
def _first_extreme_combiner(dtype: DType, largest: bool) -> Computation:
    def combine(a: Term, i: Term, b: Term, j: Term) -> tuple[Term, Term]:
        beats, ties = a > b if largest else a < b, a.eq(b)
        if dtype.kind == "f":
            beats, ties = beats | (a.is_nan() & b.eq(b)), ties | (a.is_nan() & b.is_nan())
        first = beats | (ties & (i < j))
        return select(first, a, b), select(first, i, j)

    return _combiner("argmax" if largest else "argmin", [dtype, np.dtype(np.intp)], combine)


def first_extreme(x: Instruction, axis: int | None, largest: bool) -> tuple[Instruction, Instruction]:
    """The first NaN or else the first largest or smallest element, and its position."""
    if axis is None:
        axes = tuple(range(len(x.dims)))
        positions = moves.reshape(moves.iota((x.shape.size,), 0), x.dims)
    else:
        axes, positions = (axis,), moves.iota(x.dims, axis)
    worst = ops.literal(_extreme_value(x.dtype, not largest), x.dtype)
    last = ops.literal(np.iinfo(np.intp).max, np.intp)
    pair = ops.reduce(
        x, positions, worst, last, dimensions=axes, to_apply=_first_extreme_combiner(x.dtype, largest)
    )
    return ops.get_tuple_element(pair, index=0), ops.get_tuple_element(pair, index=1)


def _arg_extreme(largest: bool, a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Any:
    a = as_array(a)
    x = moves.reshape(a.read(), a.shape or (1,))
    axis = None if axis is None else as_axis(axis, len(x.dims))
    if (a.size if axis is None else x.dims[axis]) == 0:
        raise ValueError(f"attempt to get {'argmax' if largest else 'argmin'} of an empty sequence")
    if (out := as_output(out)) is not None and out.dtype != np.intp:
        raise Unsupported(f"out= of dtype {out.dtype} for argmin or argmax")
    _, position = first_extreme(x, axis, largest)
    if _flag(keepdims):
        position = moves.reshape(position, _kept_as_ones(a.shape, as_axes(axis, a.ndim)))
    return result(position, out=out)


rule(np.argmax)(method("argmax")(partial(_arg_extreme, True)))
rule(np.argmin)(method("argmin")(partial(_arg_extreme, False)))
