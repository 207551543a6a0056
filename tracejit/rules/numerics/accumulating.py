"""Running totals and totals of segments: `ufunc.accumulate`, `cumsum`, `cumprod` and `ufunc.reduceat`."""

import itertools
from functools import partial
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.hlo import Instruction
from tracejit.ops.composites.complex_formulas import textbook_product
from tracejit.reasons import Reason
from tracejit.rules.core import moves
from tracejit.rules.core.abstract_values import Array, supported
from tracejit.rules.core.arguments import as_array, as_axis, result, result_order
from tracejit.rules.core.casts import cast, widened
from tracejit.rules.core.partial_evaluation import constant_value
from tracejit.rules.core.registry import call, invalid, method, no_rule, rule
from tracejit.rules.core.traced_terms import Term, select
from tracejit.rules.float_errors.reduction_errors import check_segments
from tracejit.rules.float_errors.ufunc_errors import check_loop
from tracejit.rules.indexing.tables import looked_up, tallied, totals_at
from tracejit.rules.numerics import reducing
from tracejit.rules.numerics.searching import require_all
from tracejit.rules.ufuncs.dispatch import run_loop
from tracejit.rules.ufuncs.exact_loops import LOOPS

# `reduceat` takes rows in blocks of these sizes, which vectorise wherever its segments begin.
SHORT_BLOCK, LONG_BLOCK = 8, 32


def _prepared(ufunc: np.ufunc, a: Array, dtype: Any, out: Any) -> tuple[Instruction, Array | None]:
    """The elements in the dtype that they are combined in, and the output."""
    dtypes, out = reducing.reduction_dtypes(ufunc, a, dtype, out)
    if len(set(dtypes)) > 1 or not a.ndim:
        raise invalid(f"accumulating {a.ndim} dimensions of {a.dtype} with {ufunc.__name__}")
    return cast(a.read(), supported(dtypes[0])), out


def _running(ufunc: np.ufunc, x: Instruction, axis: int) -> Instruction:
    length = x.dims[axis]
    if length < 2 or not x.shape.size:
        return x
    if x.dtype.kind == "c" and ufunc is np.add:
        parts = (_running(ufunc, part(x), axis) for part in (ops.real, ops.imag))
        return ops.complex_(*parts)
    is_first = Term(moves.iota(x.dims, axis)).eq(0)
    if ufunc is np.subtract and x.dtype.kind in "if":
        return _running(np.add, select(is_first, Term(x), -Term(x)).value, axis)
    if ufunc in reducing.REORDERABLE and x.dtype.kind != "c":
        totals = ops.running_totals(
            x, reducing.exact_identity(ufunc, x.dtype), axis, reducing.combiner(ufunc, x.dtype)
        )
        # Their identities would change the sign of the first element.
        signless = ufunc in (np.hypot, np.logaddexp)
        return select(is_first, Term(x), Term(totals)).value if signless else totals
    if length > reducing.MAX_FOLDED:
        raise no_rule(f"{ufunc.__name__}.accumulate of over {reducing.MAX_FOLDED} elements")
    rows = (moves.slice_along(x, axis, n, n + 1) for n in range(length))

    def step(total: Instruction, row: Instruction) -> Instruction:
        if ufunc is np.multiply and length > 2:  # complex; NumPy's vector loop takes only a lone step
            return textbook_product(Term(total), Term(row)).value
        return run_loop(ufunc, [total, row], [x.dtype])[0]

    return moves.concatenate(list(itertools.accumulate(rows, step)), axis)


@method("accumulate", of=np.ufunc)
def _accumulate(ufunc: np.ufunc, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None) -> Any:
    a = as_array(array)
    x, out = _prepared(ufunc, a, dtype, out)
    totals = _running(ufunc, x, axis := as_axis(axis, a.ndim))
    if (length := x.dims[axis]) > 1 and (ufunc, x.dtype.kind) in LOOPS:
        earlier = moves.slice_along(totals, axis, 0, length - 1)
        terms, later = (moves.slice_along(each, axis, 1, length) for each in (x, totals))
        check_loop(ufunc, [earlier, terms], later)
    return result(totals, result_order(a.ndim, [a]), out)


def _cumulative(ufunc: np.ufunc, a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    a = as_array(a)
    flat = a.ravel() if axis is None or not a.ndim else a
    return _accumulate(ufunc, flat, 0 if axis is None else axis, dtype, out)


rule(np.cumsum)(method("cumsum")(partial(_cumulative, np.add)))
rule(np.cumprod)(method("cumprod")(partial(_cumulative, np.multiply)))


def _totals(ufunc: np.ufunc, a: Any, axis: int, keepdims: bool = False) -> Any:
    return reducing.reduce(ufunc, a, axis, a.dtype, keepdims=keepdims, initial=None)


def _known_segments(ufunc: np.ufunc, x: Instruction, starts: list[int], axis: int) -> Instruction:
    totals = []
    for start, stop in itertools.pairwise([*starts, x.dims[axis]]):
        segment = Array.holding(moves.slice_along(x, axis, start, max(stop, start + 1)))
        total = _totals(ufunc, segment, axis, keepdims=True) if segment.shape[axis] > 1 else segment
        totals.append(total.read())
    return moves.concatenate(totals, axis)


def _short_runs(ufunc: np.ufunc, rows: Instruction, starts: Any, stops: Any, block: int) -> Any:
    """The totals of runs of up to `block` rows."""
    firsts, rank = np.minimum(starts, rows.dims[0] - block), len(rows.dims)
    windows = ops.gather(
        rows,
        firsts.read(),
        offset_dims=tuple(range(1, rank + 1)),
        collapsed_slice_dims=(),
        start_index_map=(0,),
        index_vector_dim=1,
        slice_sizes=(block, *rows.dims[1:]),
    )
    offsets = Array.holding(moves.iota(windows.dims, 1))
    low, high = ((bound - firsts).reshape((-1,) + (1,) * rank) for bound in (starts, stops))
    blank = Array.holding(reducing.exact_identity(ufunc, rows.dtype))
    return _totals(ufunc, np.where((low <= offsets) & (offsets < high), Array.holding(windows), blank), 1)


def _owners(firsts: Any, count: int) -> Any:
    """For each of `count` places, the last segment that begins at or before it, or -1."""
    return totals_at(firsts, count).cumsum() - 1


def _segment_products(rows: Instruction, starts: Any, stops: Any) -> Instruction:
    """The product of each segment. A scatter takes the factors in order, as floats need."""
    ones = moves.full((starts.size, *rows.dims[1:]), 1, rows.dtype)
    products = Array.holding(tallied(np.multiply, ones, _owners(starts, rows.dims[0]), rows))
    is_empty = (starts == stops).reshape((-1,) + (1,) * (products.ndim - 1))
    return call(np.where, is_empty, looked_up(rows, starts), products).read()


def _ascending_segments(ufunc: np.ufunc, rows: Instruction, starts: Any) -> Instruction:
    """Each segment is totalled as the end of one block of rows, whole blocks, and the start of another."""
    length, rest = rows.dims[0], rows.dims[1:]
    stops: Any = np.append(starts[1:], length)
    require_all((starts >= 0) & (starts < length) & (starts <= stops), Reason.NOT_ASCENDING)
    if ufunc is np.multiply and rows.dtype.kind == "f":
        return _segment_products(rows, starts, stops)
    block = min(length, LONG_BLOCK if length >= LONG_BLOCK * starts.size else SHORT_BLOCK)
    count, first_blocks = length // block, (starts + block - 1) // block
    middles = np.where(starts == stops, starts + 1, np.minimum(first_blocks * block, stops))
    heads = _short_runs(ufunc, rows, starts, middles, block)
    tails = _short_runs(ufunc, rows, np.maximum(stops // block * block, middles), stops, block)
    owners = _owners(first_blocks, count)
    is_whole = looked_up(stops.read(), owners) >= (Array.holding(moves.iota((count,), 0)) + 1) * block
    blocks = _totals(ufunc, Array.holding(rows)[: count * block].reshape(count, block, *rest), 1)
    # A sum in order loses more than NumPy's pairwise one, unless it has digits to spare.
    dtype = np.dtype(float) if ufunc is np.add and rows.dtype.kind == "f" else rows.dtype
    table = cast(heads.read(), dtype)
    totals = tallied(ufunc, table, np.where(is_whole, owners, -1), cast(blocks.read(), dtype))
    return cast(run_loop(ufunc, [totals, cast(tails.read(), dtype)], [dtype])[0], rows.dtype)


@method("reduceat", of=np.ufunc)
def _reduceat(
    ufunc: np.ufunc, array: Any, indices: Any, axis: Any = 0, dtype: Any = None, out: Any = None
) -> Any:
    a, starts = as_array(array), as_array(indices)
    x, out = _prepared(ufunc, a, dtype, out)
    if starts.ndim != 1 or not starts.size or not a.size or not np.can_cast(starts.dtype, np.intp):
        return NotImplemented
    axis, starts = as_axis(axis, a.ndim), starts.astype(np.intp)
    dtype = x.dtype
    if ufunc is np.multiply:  # along any axis, a segment of float16 is rounded once
        x = widened(Term(x)).value
    known = constant_value(starts.read()) if starts.size <= reducing.MAX_FOLDED else None
    if known is not None and known.min() >= 0 and known.max() < a.shape[axis]:
        value = _known_segments(ufunc, x, known.tolist(), axis)
    elif ufunc in reducing.REORDERABLE and ufunc not in (np.hypot, np.logaddexp) and x.dtype.kind != "c":
        order = [axis, *(other for other in range(a.ndim) if other != axis)]
        totals = _ascending_segments(ufunc, moves.transpose(x, order), starts)
        value = moves.transpose(totals, moves.inverse(order))
        check_segments(ufunc, x, axis, value)
    else:
        return NotImplemented
    # The array's stride along the axis has no say in the result's order.
    return result(cast(value, dtype), result_order(a.ndim, [a[(slice(None),) * axis + (slice(1),)]]), out)
