"""Functions whose results have a length that depends on data: nonzero, compress, unique and their kin."""

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.errors import Unsupported
from tracejit.hlo import Instruction, Shape
from tracejit.ops.host.call_spec import CallSpec, Const, Masked, Operand, PaddedResult
from tracejit.ops.primitives.control import elements
from tracejit.ops.primitives.custom_calls import pure_call
from tracejit.reasons import Reason
from tracejit.rules.bounded import bounded_array as bounded
from tracejit.rules.bounded.bounded_array import Bounded, bounded_rule, data_of, for_bounded_too, sizes_of
from tracejit.rules.bounded.extents import Prefix, Selection
from tracejit.rules.core import moves
from tracejit.rules.core.abstract_values import Array
from tracejit.rules.core.arguments import as_axis, order_like
from tracejit.rules.core.context import narrowed
from tracejit.rules.core.indexed import NOWHERE
from tracejit.rules.core.partial_evaluation import static
from tracejit.rules.core.registry import Rule, call, rule
from tracejit.rules.core.traced_terms import Term, fail_if
from tracejit.rules.indexing.advanced import coordinates
from tracejit.rules.indexing.slicing import WHOLE


def _as_bools(a: Any) -> Any:
    return bounded.mapped(bounded.as_bounded(a), lambda data: data.astype(bool))


def _flat(a: Any) -> Any:
    return a if a.ndim == 1 else call(np.ndarray.flatten, a)


@for_bounded_too(np.nonzero, np.ndarray.nonzero)
def _nonzero(a: Any) -> tuple[Any, ...]:
    if not (mask := _as_bools(a)).ndim:
        raise Unsupported(Reason.NO_RULE, "nonzero of an array with no axes")
    found = coordinates(bounded.compacted(mask))
    for column in map(data_of, found):  # NumPy's are the columns of one table
        column.strides = column.storage.strides = (mask.ndim * column.dtype.itemsize,)
    return tuple(found)


@for_bounded_too(np.flatnonzero)
def _flatnonzero(a: Any) -> Any:
    return _nonzero(_flat(bounded.as_bounded(a)))[0]


@for_bounded_too(np.argwhere)
def _argwhere(a: Any) -> Any:
    found = _nonzero(a)
    rows = call(np.stack, [data_of(positions) for positions in found], axis=1)
    return bounded.owning(rows.copy("F"), (*sizes_of(found[0]), len(found)))


@for_bounded_too(np.ndarray.compress)
def _compress(a: Any, condition: Any, axis: Any = None, out: Any = None) -> Any:
    mask = _as_bools(condition)
    a = _flat(a) if axis is None or not a.ndim else a
    axis = as_axis(0 if axis is None else axis, a.ndim)
    if mask.ndim != 1 or out is not None:
        raise Unsupported(Reason.NO_RULE, "compress with out=, or with a condition that is not a vector")
    # A condition may be shorter than the axis, and longer too if it is false there.
    fits = isinstance(a, Bounded) or isinstance(mask, Bounded) or len(mask) == a.shape[axis]
    chosen = call(operator.getitem, a, (*[WHOLE] * axis, mask if fits else _nonzero(mask)[0]))
    return call(np.ndarray.copy, chosen)


@for_bounded_too(np.extract)
def _extract(condition: Any, arr: Any) -> Any:
    return _compress(bounded.as_bounded(arr), _flat(bounded.as_bounded(condition)))


@rule(np.trim_zeros)
def _trim_zeros(filt: Any, trim: Any = "fb", axis: Any = None) -> Any:
    if not isinstance(filt, Array) or filt.ndim != 1 or not filt.size or axis is not None:
        return NotImplemented
    if type(trim) is not str or trim not in ("fb", "f", "b"):
        return NotImplemented
    kept = filt.astype(bool)
    start = kept.argmax() if "f" in trim else 0
    stop = filt.size - kept[::-1].argmax() if "b" in trim else filt.size
    return filt[start : stop * kept.any()]


def _sorted(name: str, _: Rule, a: Any, axis: Any = -1, kind: Any = None) -> Any:
    if a.ndim > 1 or static(axis) not in (0, -1, None) or kind not in (None, "stable", "mergesort"):
        return NotImplemented
    (extent,), data = a.sizes, a.data.read()
    operands = [extent.mask(data.dims, 0), data]
    shape = Shape.array(a.dtype if name == "sort" else np.intp, data.dims)
    spec = CallSpec((Masked(0, 1),), (("kind", Const(kind)),), PaddedResult())
    ranked, failed = elements(pure_call(f"numpy.{name}", spec, operands, [shape]))
    fail_if(Term(failed), Reason.ROUTINE_FAILED)
    return bounded.owning(Array.holding(ranked), [extent.prefix if isinstance(extent, Selection) else extent])


bounded_rule(np.sort)(partial(_sorted, "sort"))
bounded_rule(np.argsort, np.ndarray.argsort)(partial(_sorted, "argsort"))


@bounded_rule(np.ndarray.sort)
def _sort_in_place(_: Rule, a: Any) -> None:
    call(operator.setitem, a, ..., call(np.sort, a))


@rule(np.delete)
def _delete_one(arr: Any, obj: Any, axis: Any = None) -> Any:
    """NumPy's own code would fill a new array in two steps."""
    if not isinstance(arr, Array) or type(obj) is not int or not arr.ndim or (axis is None and arr.ndim > 1):
        return NotImplemented
    axis = as_axis(0 if axis is None else axis, arr.ndim)
    if not -(size := arr.shape[axis]) <= obj < size:
        return NotImplemented
    ends = (0, obj % size), (obj % size + 1, size)
    parts = [moves.slice_along(arr.read(), axis, *each) for each in ends]
    return Array.holding(moves.concatenate(parts, axis), order_like(arr, "A"))


@bounded_rule(np.delete)
def _delete(_: Rule, arr: Any, obj: Any, axis: Any = None) -> Any:
    a = bounded.as_bounded(arr)
    positions = bounded.as_bounded(obj[0] if type(obj) is tuple and len(obj) == 1 else obj)
    a = _flat(a) if axis is None else a
    if positions.dtype.kind not in "iu" or a.ndim > 1:  # the memory order would depend on how many go
        return NotImplemented
    keep = call(np.ones, call(np.size, a, 0 if axis is None else axis), bool)
    call(operator.setitem, keep, positions, False)
    return call(operator.getitem, a, keep)


@rule(np.unique_values)
def _unique_values(x: Any, /) -> Any:
    """The order of whole numbers is that of NumPy's hash table."""
    if not isinstance(x, Array) or x.dtype.kind not in "biu" or not x.size:
        return NotImplemented
    spec, room = CallSpec((Operand(0),)), Shape.array(x.dtype, (x.size,))
    return counted_on_host("numpy.unique_values", spec, [x.flatten().read()], room)


def counted_on_host(target: str, spec: CallSpec, operands: Sequence[Instruction], room: Shape) -> Any:
    """The vector that a routine returns, whatever its length."""
    spec = spec._replace(result=PaddedResult(is_counted=True))
    vector, length, failed = elements(pure_call(target, spec, operands, [room, Shape.array(np.int64)]))
    fail_if(Term(failed), Reason.ROUTINE_FAILED)
    return bounded.owning(Array.holding(vector), [Prefix(room.size, narrowed(length, 0, room.size))])


@for_bounded_too(np.unique)
def _unique(
    ar: Any,
    return_index: Any = False,
    return_inverse: Any = False,
    return_counts: Any = False,
    axis: Any = None,
    *,
    equal_nan: Any = True,
    sorted: Any = True,
) -> Any:
    a = bounded.as_bounded(ar)
    wanted = wants_index, wants_inverse, wants_counts = static((return_index, return_inverse, return_counts))
    is_hashed = not (static(sorted) or any(wanted) or a.dtype.kind == "f")
    if axis is not None or is_hashed or not data_of(a).size or a.dtype.kind == "c":
        return NotImplemented
    if isinstance(a, Bounded) and (wants_index or wants_inverse):
        return NotImplemented
    flat = _flat(a)
    if wants_index or wants_inverse:
        order = call(np.argsort, flat, kind="mergesort" if wants_index else "quicksort")
        ranked = flat[order]
    else:
        ranked = call(np.sort, flat)
    data = data_of(ranked)
    differs = data[1:] != data[:-1]
    if static(equal_nan) and a.dtype.kind == "f":
        differs &= data[:-1] == data[:-1]
    first = call(np.concatenate, [[True], differs])
    counts = bounded.counted(sizes_of(ranked))
    runs = Selection(first.read() if counts is None else ops.and_(first.read(), counts))
    results = [bounded.owning(data.copy(), [runs])]
    if wants_index:
        results.append(bounded.owning(order.copy(), [runs]))
    if wants_inverse:
        inverse = call(np.empty, a.size, np.intp)
        inverse[order] = first.cumsum() - 1
        results.append(inverse.reshape(a.shape))
    if wants_counts:
        starts = Array.holding(runs.positions())
        ends = call(np.concatenate, [starts[1:], [NOWHERE]])
        lengths = call(np.where, ends == NOWHERE, call(len, ranked), ends) - starts
        results.append(bounded.owning(lengths, [runs.prefix]))
    return tuple(results) if any(wanted) else results[0]
