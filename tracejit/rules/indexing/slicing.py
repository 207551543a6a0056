"""Views by integers, slices, `None` and `...`, whose values may be known only at run time."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.analysis import affine
from tracejit.errors import Unsupported, numpy_error
from tracejit.hlo import Instruction
from tracejit.rules.bounded.bounded_array import bound_of, compacted, data_of, sizes_of, view_of
from tracejit.rules.bounded.extents import AxisSlice, BoundedView, Prefix, Size
from tracejit.rules.core.abstract_values import Array, Number, Scalar, Value
from tracejit.rules.core.casts import packed
from tracejit.rules.core.context import interval
from tracejit.rules.core.index_positions import in_range
from tracejit.rules.core.partial_evaluation import constant_value, static
from tracejit.rules.core.registry import invalid
from tracejit.rules.core.traced_terms import Term, emit, select
from tracejit.rules.core.views import AffineView

INDEX = np.dtype(np.int64)
WHOLE = slice(None)


def is_integer(item: Any) -> bool:
    return type(item) is int or (isinstance(item, Scalar | Number | np.integer) and item.dtype.kind in "iu")


def is_basic(item: Any) -> bool:
    """Whether this item of an index gives a view, as opposed to a copy."""
    return type(item) is slice or item is None or item is ... or is_integer(item)


def _is_whole(item: Any) -> bool:
    return type(item) is slice and item.start is None and item.stop is None and item.step is None


def whole_axes(rank: int, indexed: int, items: Sequence[Any]) -> int:
    """How many axes `...` stands for."""
    if sum(item is ... for item in items) > 1:
        raise numpy_error(IndexError("an index can only have a single ellipsis ('...')"))
    if indexed > rank:
        raise numpy_error(IndexError(f"too many indices: {indexed} for an array of {rank} dimensions"))
    return rank - indexed


def sliced(a: Any, items: Sequence[Any]) -> Any:
    """The view of an array, which may be bounded, for basic indices."""
    rest = whole_axes(a.ndim, sum(item is not None and item is not ... for item in items), items)
    place = next((n for n, item in enumerate(items) if item is ...), len(items))
    items = [*items[:place], *[WHOLE] * rest, *items[place + 1 :]]
    along = [item for item in items if item is not None]
    a = compacted(a, [axis for axis, item in enumerate(along) if not _is_whole(item)])
    data, sizes = data_of(a), sizes_of(a)
    runs = [_run(item, size, axis) for axis, (item, size) in enumerate(zip(along, sizes))]
    kept = [size if _is_whole(item) else run.size for item, size, run in zip(along, sizes, runs)]
    if not all(run.is_fixed for run in runs):
        data, runs = _spanned(data, runs)
    # For each axis of the view, the source's axis that it runs along, or None for a new one.
    numbers = iter(range(len(along)))
    sources = [None if item is None else next(numbers) for item in items]
    sources = [axis for axis in sources if axis is None or type(along[axis]) is slice]
    new_sizes = [1 if axis is None else kept[axis] for axis in sources]
    motions = [() if axis is None else ((axis, runs[axis].step),) for axis in sources]
    starts = tuple(run.start for run in runs if isinstance(run.start, int))
    window = AffineView(starts, tuple(map(bound_of, new_sizes)), tuple(motions))
    return view_of(data.through(window), new_sizes)


def _spanned(data: Array, runs: Sequence[AxisSlice]) -> tuple[Array, list[AxisSlice]]:
    """Take the slices that are known only at run time. Gives that view, and the slices that are left."""
    later = [run.is_fixed and (run.step != 1 or not run.bound) for run in runs]
    span = BoundedView(
        tuple(AxisSlice(0, 1, size) if left else run for run, left, size in zip(runs, later, data.shape))
    )
    view = data.viewed(span, span.shape, span.strides(data.strides))
    view.offset = None
    return view, [run if left else AxisSlice(0, 1, run.bound) for run, left in zip(runs, later)]


def _run(item: Any, size: Size, axis: int) -> AxisSlice:
    """What an integer or a slice takes from an axis."""
    if _is_whole(item):
        return AxisSlice(0, 1, bound_of(size))
    if type(item) is not slice:
        return AxisSlice(_position(item, size, axis), 1, 1)
    if isinstance(size, int):
        try:
            chosen = range(size)[static(item)]
        except Unsupported:
            return _varying(item, size)
        return AxisSlice(chosen.start if chosen else 0, chosen.step if len(chosen) > 1 else 1, len(chosen))
    return _varying(item, size)


def as_position(item: Value) -> Term:
    """One integer as an index. It must fit, even if it is a 0-d array."""
    return Term(packed(Scalar(item.read()) if isinstance(item, Array) else item, INDEX))


def _known_or_term(item: Any) -> int | Term:
    if not isinstance(item, Value) or constant_value(item.read()) is not None:
        return operator.index(item)
    return as_position(item)


def _position(item: Any, size: Size, axis: int) -> int | Instruction:
    index, bound = _known_or_term(item), bound_of(size)
    if isinstance(index, Term) and bound:
        return in_range(index, size if isinstance(size, int) else size.length).value
    position = operator.index(item)
    if not -bound <= position < bound:
        raise numpy_error(IndexError(f"index {position} is out of bounds for axis {axis} with size {bound}"))
    if isinstance(size, int):
        return position % size
    checked = in_range(Term(ops.literal(position, INDEX)), size.length)
    return position if position >= 0 else checked.value


def _slice_bound(item: Any, limit: int) -> int | Term | None:
    if item is None:
        return None
    if not is_integer(item) and not (isinstance(item, Array) and not item.shape and item.dtype.kind in "iu"):
        raise invalid("a slice whose bounds depend on data, and are not all integers,")
    value = _known_or_term(item)
    return value if isinstance(value, Term) else max(-limit - 1, min(value, limit))


def _clamped(bound: int | Term, length: Term, first: int) -> Term:
    """A slice's start or stop as a position. `first` is -1 for a slice that runs backwards, and else 0."""
    value = length.filled(bound) if isinstance(bound, int) else bound
    low, high = interval(value.value)
    if low < 0:
        value = emit(ops.maximum, select(value < 0, value + length, value), first)
    if high <= interval(length.value)[0] + first:
        return value
    return emit(ops.minimum, value, length + first if first else length)


def _varying(item: slice, size: Size) -> AxisSlice:
    """The run of a slice whose bounds, or whose axis's length, are known only at run time."""
    limit, step = bound_of(size), 1 if item.step is None else operator.index(item.step)
    if not step:
        raise numpy_error(ValueError("slice step cannot be zero"))
    start, stop = _slice_bound(item.start, limit), _slice_bound(item.stop, limit)
    places = range(limit)
    bound = min(
        len(places[None if isinstance(start, Term) else start :: step]),
        len(places[: None if isinstance(stop, Term) else stop : step]),
    )
    distance = None
    if isinstance(start, Term) and isinstance(stop, Term):
        distance = affine.distance(start.value, stop.value, constant_value)
    if distance is not None and distance * step >= 0:
        bound = min(bound, len(range(0, distance, step)))
        if isinstance(start, Term) and isinstance(size, int) and step > 0 and bound:
            low, high = interval(start.value)
            if low >= 0 and high + distance <= size:
                return AxisSlice(start.value, step, bound)
    if not bound:
        return AxisSlice(0, 1, 0)
    step = max(-limit, min(step, limit))
    length = Term(ops.literal(size, INDEX) if isinstance(size, int) else size.length)
    first = 0 if step > 0 else -1
    if start is None:
        start = first
    begin: int | Term
    if isinstance(start, int) and (isinstance(size, int) or (start >= 0 and step > 0)):
        begin = places[start::step].start
    else:
        begin = _clamped(start, length, first)
    last = length if step > 0 else length.filled(-1)
    end = last if stop is None else _clamped(stop, length, first)
    reach: Term = begin - end if step < 0 else end if isinstance(begin, int) and not begin else end - begin
    count = emit(ops.maximum, reach if abs(step) == 1 else (reach + (abs(step) - 1)) / abs(step), 0)
    extent = Prefix(bound, emit(ops.minimum, count, bound).value)
    return AxisSlice(begin if isinstance(begin, int) else begin.value, step, extent)
