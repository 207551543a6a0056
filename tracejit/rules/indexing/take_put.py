"""Functions that read and write at arrays of positions: take, put, `ufunc.at` and their kin."""

import operator
from typing import Any

import numpy as np

from tracejit.errors import Unsupported
from tracejit.hlo import Computation, Kind
from tracejit.reasons import Reason
from tracejit.rules.bounded.bounded_array import Bounded, as_bounded, data_of, filled, for_bounded_too, mapped
from tracejit.rules.core.abstract_values import Array
from tracejit.rules.core.arguments import as_array, as_axis, as_output, result
from tracejit.rules.core.casts import DType, cast
from tracejit.rules.core.overlap import require_apart
from tracejit.rules.core.partial_evaluation import fold
from tracejit.rules.core.registry import call, family, invalid, method, no_rule, rule
from tracejit.rules.core.traced_terms import Term
from tracejit.rules.float_errors.reduction_errors import check_updates
from tracejit.rules.indexing.advanced import locate
from tracejit.rules.indexing.choose import repeated, within
from tracejit.rules.indexing.slicing import INDEX, WHOLE, is_basic
from tracejit.rules.indexing.subscripts import assigned, index_items
from tracejit.rules.numerics.reducing import shared_computation
from tracejit.rules.ufuncs.dispatch import loop_dtypes, qualified_name, run_loop

# On integers, these give the same low bits in any width.
_WRAPPING = (np.add, np.subtract, np.multiply, np.bitwise_and, np.bitwise_or, np.bitwise_xor)


def _positions(indices: Any, size: int, mode: Any) -> Any:
    """Indices after the argument `mode`. Those for "raise" are checked when they are used."""
    positions = as_bounded(indices)
    if positions.dtype.kind not in "biu" or positions.dtype == np.uint64 or not size:
        raise invalid(f"indexing {size} elements by values of dtype {positions.dtype}")
    positions = mapped(positions, lambda data: data.astype(INDEX, order="C"))
    return positions if mode == "raise" else mapped(positions, lambda x: as_array(within(x, size, mode)))


@for_bounded_too(np.take, np.ndarray.take)
def _take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: Any = "raise") -> Any:
    a = as_bounded(a)
    if isinstance(a, Bounded) and mode != "raise":
        raise Unsupported(Reason.VARYING_LENGTH, f"take has mode={mode!r}, and a length depends on data")
    a = call(np.ndarray.flatten, a) if axis is None or not a.ndim else a
    axis = as_axis(0 if axis is None else axis, a.ndim)
    taken = locate(a, [*[WHOLE] * axis, _positions(indices, data_of(a).shape[axis], mode)]).read()
    if (out := as_output(out)) is not None and (isinstance(taken, Bounded) or out.dtype != a.dtype):
        raise no_rule("take with an out= of another dtype, or where a length depends on data,")
    return mapped(taken, lambda data: result(data.read(), out=out))


@method("put")
def _put(a: Array, indices: Any, values: Any, mode: Any = "raise") -> None:
    require_apart(a, indices, values)
    if not a.writeable:
        raise invalid("putting values in a read-only array")
    positions = _positions(indices, a.size, mode).ravel()
    a.in_c_order()[positions] = repeated(values, a.dtype, positions.shape)


def _step(ufunc: np.ufunc, dtypes: tuple[DType, ...], stored: DType) -> Computation:
    """One application of the ufunc, in its loop's dtype, and rounded as storing it would."""

    def combine(*operands: Term) -> Term:
        (value,) = run_loop(ufunc, [x.value for x in operands[: ufunc.nin]], dtypes[-1:])
        return Term(cast(cast(value, stored), dtypes[0]))

    step = shared_computation(ufunc.__name__, [dtypes[0]], combine)
    if any(node.op.kind not in (Kind.ELEMENTWISE, Kind.LEAF) for node in step.instructions):
        raise no_rule(f"{ufunc.__name__}.at on {stored}")
    return step


@for_bounded_too(vars(np.ufunc)["at"])
def _at(ufunc: np.ufunc, a: Any, indices: Any, /, *b: Any) -> None:
    qualified_name(ufunc)
    is_elementwise = ufunc.nout == 1 and not ufunc.signature
    if not (isinstance(a, Array) and a.writeable and is_elementwise and len(b) == ufunc.nin - 1):
        raise invalid(f"{ufunc.__name__}.at with these arguments")
    items, operands = index_items(indices), [as_bounded(x) for x in b]
    require_apart(a, *map(data_of, (*items, *operands)))
    dtypes = loop_dtypes(ufunc, [a, *map(data_of, operands)], [None], None, "unsafe")
    if ufunc in _WRAPPING and {a.dtype.kind, dtypes[0].kind} <= {"i", "u"}:
        dtypes = (a.dtype,) * 3
    loses_digits = a.dtype.kind not in "fc" and a.itemsize == 8 and a.dtype != dtypes[0]
    exact = np.can_cast(a.dtype, dtypes[0]) and not loses_digits
    may_raise = ufunc is np.power and dtypes[0].kind == "i"
    if len(set(dtypes[: ufunc.nin])) > 1 or not exact or may_raise or not a.shape:
        raise no_rule(f"{ufunc.__name__}.at with these dtypes")
    work = a if a.dtype == dtypes[0] else a.astype(dtypes[0])
    if all(map(is_basic, items)):
        work, items = call(operator.getitem, work, (*items, None)), [..., as_array(0)]
    places = locate(work, items)
    values = mapped(operands[0] if operands else as_array(0), lambda data: as_array(data, dtypes[0]))
    if values.ndim > len(places.sizes()):
        raise invalid(f"{ufunc.__name__}.at with more dimensions than the index gives")
    before = data_of(work).read()
    places.write(values, _step(ufunc, dtypes, a.dtype))
    check_updates(ufunc, before, filled(values, 1).read(), data_of(work).read())
    if (written := data_of(work)).storage is not a.storage:
        a.write_changes(cast(written.storage.value, a.dtype))


@rule(np.place)
def _place(arr: Any, mask: Any, vals: Any) -> None:
    if call(np.size, vals) == 1:
        return call(np.putmask, arr, mask, vals)
    mask = as_array(mask, np.dtype(bool))
    if not isinstance(arr, Array) or mask.size != arr.size or not arr.size or not call(np.size, vals):
        raise invalid("np.place with no values, or with a mask of another size than the array,")
    require_apart(arr, vals)
    turns = mask.cumsum() - 1
    values = vals if isinstance(vals, Array) else Array.holding(assigned(vals, arr.dtype))
    call(np.putmask, arr, mask, _take(values, turns, mode="wrap"))


family(fold, np.tril_indices, np.triu_indices)
