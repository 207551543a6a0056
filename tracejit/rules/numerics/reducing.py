"""Reductions: `ufunc.reduce`, the functions that are built on it, and argmin and argmax."""

import itertools
import math
from functools import cache, partial
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.errors import a_or_an, numpy_error
from tracejit.hlo import Computation, Dims, Instruction, Shape, from_source
from tracejit.ops.primitives.reduction import other_axes
from tracejit.rules.core import arguments, moves
from tracejit.rules.core.abstract_values import Array, supported
from tracejit.rules.core.arguments import NO_VALUE, as_array, result, type_of
from tracejit.rules.core.casts import DType, cast, packed, widened
from tracejit.rules.core.context import narrowed
from tracejit.rules.core.partial_evaluation import static
from tracejit.rules.core.registry import invalid, method, no_rule, rule
from tracejit.rules.core.traced_terms import Term, select
from tracejit.rules.float_errors.reduction_errors import check_total
from tracejit.rules.float_errors.watching import unwatched
from tracejit.rules.ufuncs.dispatch import qualified_name, run_loop
from tracejit.rules.ufuncs.exact_loops import LOOPS
from tracejit.rules.ufuncs.float16_loops import formula_for

_WITH_IDENTITY = (np.add, np.multiply, np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.hypot, np.logaddexp)
_LOGICAL = (np.logical_and, np.logical_or, np.logical_xor)
_EXTREMES = (np.maximum, np.minimum, np.fmax, np.fmin)
REORDERABLE = (*_WITH_IDENTITY, *_LOGICAL, *_EXTREMES)
# The longest axis for other ufuncs, which are applied to one element after another.
MAX_FOLDED = 64


def extreme_value(dtype: DType, largest: bool) -> Any:
    """The dtype's largest value, or its smallest."""
    if dtype.kind == "c":
        return complex(np.inf, np.inf) if largest else complex(-np.inf, -np.inf)
    if dtype.kind == "f":
        return np.inf if largest else -np.inf
    return largest if dtype.kind == "b" else np.iinfo(dtype).max if largest else np.iinfo(dtype).min


def _identity(ufunc: np.ufunc, dtype: DType) -> Instruction:
    if ufunc in (np.fmax, np.fmin) and dtype.kind in "fc":
        return ops.literal(np.nan, dtype)
    if ufunc in _EXTREMES:
        return ops.literal(extreme_value(dtype, largest=ufunc in (np.minimum, np.fmin)), dtype)
    return ops.literal(np.array(ufunc.identity).astype(dtype))


def exact_identity(ufunc: np.ufunc, dtype: DType) -> Instruction:
    """An identity that changes no value at all. Starting from 0.0 would change a sum of negative zeros."""
    if ufunc is np.add and dtype.kind in "fc":
        return ops.literal(-np.zeros((), dtype)[()], dtype)
    return _identity(ufunc, dtype)


def shared_computation(name: str, dtypes: list[DType], combine: Any) -> Computation:
    """A computation that every trace shares, and that therefore has no source line."""

    def body(*parameters: Instruction) -> Any:
        with unwatched():
            combined = combine(*map(Term, parameters))
        return combined.value if isinstance(combined, Term) else [term.value for term in combined]

    with from_source(None):
        return ops.computation(name, [Shape(dtype) for dtype in dtypes] * 2, body)


@cache
def combiner(ufunc: np.ufunc, dtype: DType) -> Computation:
    """The ufunc as the scalar computation of a reduce, a scan or a scatter."""
    return shared_computation(ufunc.__name__, [dtype], formula_for(ufunc, dtype))


def _reduced(ufunc: np.ufunc, x: Instruction, identity: Instruction, axes: Dims) -> Instruction:
    kept = tuple(size for axis, size in enumerate(x.dims) if axis not in axes)
    if x.dtype == np.float16 and ufunc in _WITH_IDENTITY:
        return cast(_reduced(ufunc, widened(Term(x)).value, widened(Term(identity)).value, axes), x.dtype)
    if not x.shape.size:
        return moves.broadcast(identity, kept)
    if x.shape.size == math.prod(kept):
        return run_loop(ufunc, [moves.broadcast(identity, kept), moves.reshape(x, kept)], [x.dtype])[0]
    if x.dtype.kind == "c" and ufunc in _EXTREMES:  # NaNs differ in their other part, so the first counts
        return _first_extreme(ufunc, x, _positions(x.dims), axes)[0]
    return ops.reduce(x, identity, dimensions=axes, to_apply=combiner(ufunc, x.dtype))


def _skipping_product(total: Term, _: Term, factor: Term, counts: Term) -> tuple[Term, Term]:
    return select(counts, total * factor, total), counts


def _preceded(first: Instruction, x: Instruction, rank: int) -> Instruction:
    """All axes after the first `rank` become one, which begins with this scalar."""
    dims, length = x.dims[:rank], math.prod(x.dims[rank:])
    return moves.concatenate([moves.broadcast(first, (*dims, 1)), moves.reshape(x, (*dims, length))], rank)


def total_in_order(
    ufunc: np.ufunc, x: Instruction, axes: Dims, start: Instruction | None, mask: Array | None
) -> Instruction:
    """A sum or product that takes one element after another. `axes` lists the slowest first."""
    kept, combine = other_axes(len(x.dims), axes), LOOPS[ufunc, x.dtype.kind]
    initial = [_identity(ufunc, x.dtype) if start is None else exact_identity(ufunc, x.dtype)]
    if mask is None:
        arrays = [x]
    elif x.dtype.kind == "c" and ufunc is np.multiply:  # 1 + 0j does not leave an infinity alone
        initial, combine = [*initial, ops.literal(False)], _skipping_product
        arrays = [x, _masked(moves.full(x.dims, True, bool), mask, initial[1])]
    else:
        arrays = [_masked(x, mask, initial[0])]
    arrays = [moves.transpose(array, (*kept, *axes)) for array in arrays]
    if start is not None:
        arrays = [_preceded(first, x, len(kept)) for first, x in zip((start, ops.literal(True)), arrays)]
    totals = ops.reduce(
        *arrays,
        *initial,
        dimensions=tuple(range(len(kept), len(arrays[0].dims))),
        to_apply=shared_computation(ufunc.__name__, [array.dtype for array in arrays], combine),
        in_order=True,
    )
    return totals if len(arrays) == 1 else ops.get_tuple_element(totals, index=0)


def _product(
    a: Array, x: Instruction, axes: Dims, start: Instruction | None, mask: Array | None
) -> Instruction:
    """Regrouped factors would overflow and underflow elsewhere, so they go in NumPy's order of memory."""
    walk = [axis for axis in arguments.result_order(a.ndim, [a, mask]) if a.shape[axis] != 1]
    ordered = (*(axis for axis in axes if axis not in walk), *(axis for axis in walk if axis in axes))
    if x.dtype != np.float16 or not a.size or not walk or walk[-1] not in axes:
        return total_in_order(np.multiply, x, ordered, start, mask)
    # Each call of NumPy's inner loop works in float32, and rounds at its end.
    run = walk[-sum(axis in axes for axis in walk) :]
    is_one_run = all(a.strides[i] == a.strides[j] * a.shape[j] for i, j in itertools.pairwise(run))
    if not (is_one_run and set(run) <= set(axes)) or mask is not None or a.dtype != x.dtype:
        raise no_rule("a product that rounds to float16 at points of NumPy's choosing")
    wide_start = None if start is None else widened(Term(start)).value
    return cast(total_in_order(np.multiply, widened(Term(x)).value, ordered, wide_start, None), x.dtype)


def _masked(x: Instruction, mask: Array, identity: Instruction) -> Instruction:
    if mask.ndim > len(x.dims):
        raise invalid("a where= with more dimensions than the array")
    return ops.select(arguments.stretched(mask.read(), x.dims), x, moves.broadcast(identity, x.dims))


def _folded(ufunc: np.ufunc, x: Instruction, start: Instruction | None, axis: int) -> Instruction:
    """A reduction that is unrolled, for a ufunc whose operands cannot be reordered."""
    kept = x.dims[:axis] + x.dims[axis + 1 :]
    rows = [moves.reshape(moves.slice_along(x, axis, n, n + 1), kept) for n in range(x.dims[axis])]
    value = rows.pop(0) if start is None else moves.broadcast(start, kept)
    for row in rows:
        (value,) = run_loop(ufunc, [value, row], [x.dtype])
    return value


def kept_as_ones(shape: Dims, axes: Dims) -> Dims:
    """The shape that `keepdims=True` gives."""
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape))


def _flag(value: Any) -> bool:
    if value is not NO_VALUE and type_of(value) not in (bool, int):
        raise no_rule(f"{a_or_an(type_of(value))} object as keepdims=")
    return value is not NO_VALUE and bool(static(value))


def reduction_dtypes(
    ufunc: np.ufunc, a: Array, dtype: Any, out: Any
) -> tuple[tuple[DType, ...], Array | None]:
    """The dtypes of the loop by which a ufunc's method combines the elements, and the method's `out=`."""
    qualified_name(ufunc)
    if ufunc.nin != 2 or ufunc.nout != 1 or ufunc.signature:
        raise invalid(f"reducing or accumulating with {ufunc.__name__}")
    out = arguments.as_output(out[0] if isinstance(out, tuple) and len(out) == 1 else out)
    signature = (None if dtype is None else arguments.as_dtype(dtype), None, None)
    given = (None if out is None else out.dtype, a.dtype, None)
    return ufunc.resolve_dtypes(given, signature=signature, casting="unsafe", reduction=True), out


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
    """`ufunc.reduce`."""
    a, mask = as_array(array), arguments.as_mask(where)
    dtypes, out = reduction_dtypes(ufunc, a, dtype, out)
    axes, dtype = arguments.as_axes(axis, a.ndim), supported(dtypes[0])
    if out is not None and out.dtype != dtype:
        raise no_rule(f"a reduction in {dtype} into an out= of dtype {out.dtype}")
    has_initial = initial is not NO_VALUE and initial is not None
    may_be_empty = mask is not None or any(a.shape[axis] == 0 for axis in axes)
    if may_be_empty and not has_initial and (ufunc.identity is None or initial is None):
        raise numpy_error(ValueError(f"{ufunc.__name__} has no identity, so this reduction needs initial="))
    if has_initial and arguments.shape_of(initial := arguments.as_operand(initial)):
        raise invalid("an initial= that is not a scalar")
    x, start = cast(a.read(), dtype), packed(initial, dtype) if has_initial else None
    if ufunc is np.multiply and dtype.kind in "fc":
        value = _product(a, x, axes, start, mask)
    elif ufunc in REORDERABLE:
        identity = (_identity if initial is NO_VALUE else exact_identity)(ufunc, dtype)
        value = _reduced(ufunc, x if mask is None else _masked(x, mask, identity), identity, axes)
        if start is not None:
            value = run_loop(ufunc, [moves.broadcast(start, value.dims), value], [dtype])[0]
    elif dtype == np.float16:
        raise no_rule(f"{ufunc.__name__}.reduce, which rounds to float16 at points of NumPy's choosing,")
    elif mask is None and len(axes) == 1 and 0 < a.shape[axes[0]] <= MAX_FOLDED and dtypes[1] == dtype:
        if initial is NO_VALUE and ufunc.identity is not None:
            start = _identity(ufunc, dtype)
        value = _folded(ufunc, x, start, axes[0])
    else:
        raise no_rule(f"{ufunc.__name__}.reduce of anything but one axis of up to {MAX_FOLDED} elements")
    if ufunc in REORDERABLE:
        check_total(ufunc, x, axes, value, start, mask)
    order = arguments.result_order(a.ndim, [a, mask])
    if _flag(keepdims):
        return result(moves.reshape(value, kept_as_ones(a.shape, axes)), order, out)
    kept = other_axes(a.ndim, axes)
    return result(value, [kept.index(axis) for axis in order if axis in kept], out)


def _total(ufunc: np.ufunc, a: Any, axis: Any = None, *args: Any, **options: Any) -> Any:
    return reduce(ufunc, a, axis, *args, **options)


def extreme(ufunc: np.ufunc, a: Any, axis: Any = None, *args: Any, **options: Any) -> Any:
    """`np.max` and its kin, which take no dtype."""
    return reduce(ufunc, a, axis, None, *args, **options)


def _logical(
    ufunc: np.ufunc, a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True
) -> Any:
    return reduce(ufunc, a, axis, bool, out, keepdims, where=where)


rule(np.sum)(method("sum")(partial(_total, np.add)))
rule(np.prod)(method("prod")(partial(_total, np.multiply)))
rule(np.max, np.amax)(method("max")(partial(extreme, np.maximum)))
rule(np.min, np.amin)(method("min")(partial(extreme, np.minimum)))
rule(np.any)(method("any")(partial(_logical, np.logical_or)))
rule(np.all)(method("all")(partial(_logical, np.logical_and)))


@rule(np.count_nonzero)
def _count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return reduce(np.add, as_array(a, np.dtype(bool)), axis, np.intp, keepdims=keepdims)


@cache
def _first_extreme_combiner(ufunc: np.ufunc, dtype: DType) -> Computation:
    largest = ufunc in (np.maximum, np.fmax)

    def holds(earlier: Term, later: Term) -> Term:
        unbeaten = LOOPS[np.greater_equal if largest else np.less_equal, dtype.kind](earlier, later)
        if dtype.kind not in "fc":
            return unbeaten
        return unbeaten | (later if ufunc in (np.fmax, np.fmin) else earlier).is_nan()

    def combine(a: Term, i: Term, b: Term, j: Term) -> tuple[Term, Term]:
        first = select(i < j, holds(a, b), ~holds(b, a))
        return select(first, a, b), select(first, i, j)

    return shared_computation("argmax" if largest else "argmin", [dtype, np.dtype(np.intp)], combine)


def first_extreme(x: Instruction, axis: int | None, largest: bool) -> tuple[Instruction, Instruction]:
    """The first NaN or else the first largest or smallest element, and its position."""
    ufunc = np.maximum if largest else np.minimum
    if axis is None:
        return _first_extreme(ufunc, x, _positions(x.dims), tuple(range(len(x.dims))))
    return _first_extreme(ufunc, x, moves.iota(x.dims, axis), (axis,))


def _positions(dims: Dims) -> Instruction:
    return moves.reshape(moves.iota((math.prod(dims),), 0), dims)


def _first_extreme(
    ufunc: np.ufunc, x: Instruction, positions: Instruction, axes: Dims
) -> tuple[Instruction, Instruction]:
    worst = _identity(ufunc, x.dtype)
    # A start before every position spares a loop the test for ties. Complex NaNs differ, so must beat it.
    start = ops.literal(np.iinfo(np.intp).max if x.dtype.kind == "c" else -1, np.intp)
    pair = ops.reduce(
        x, positions, worst, start, dimensions=axes, to_apply=_first_extreme_combiner(ufunc, x.dtype)
    )
    position = Term(ops.get_tuple_element(pair, index=1))
    return ops.get_tuple_element(pair, index=0), ops.maximum(position.value, position.filled(0).value)


def _arg_extreme(largest: bool, a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Any:
    a = as_array(a)
    x = moves.reshape(a.read(), a.shape or (1,))
    axis = None if axis is None else arguments.as_axis(axis, len(x.dims))
    if not (length := a.size if axis is None else x.dims[axis]):
        raise numpy_error(ValueError("an empty sequence has no argmin or argmax"))
    if (out := arguments.as_output(out)) is not None and out.dtype != np.intp:
        raise no_rule(f"argmin or argmax with an out= of dtype {out.dtype}")
    position = narrowed(first_extreme(x, axis, largest)[1], 0, length - 1)
    if _flag(keepdims):
        position = moves.reshape(position, kept_as_ones(a.shape, arguments.as_axes(axis, a.ndim)))
    return result(position, out=out)


rule(np.argmax)(method("argmax")(partial(_arg_extreme, True)))
rule(np.argmin)(method("argmin")(partial(_arg_extreme, False)))
