"""Lists that grow in a rolled loop. They end in a `Tail`, which only the operations here understand."""

import gc
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.ops.host.effects import Column
from tracejit.ops.host.host_call import is_in_order
from tracejit.ops.primitives.python_calls import get_row, put_row
from tracejit.reasons import Reason
from tracejit.rules import Array, Number, Scalar
from tracejit.rules.core.abstract_values import NUMBER_DTYPES, supported
from tracejit.rules.core.arguments import dtype_of, is_scalar
from tracejit.rules.core.traced_terms import Term, fail_if
from tracejit.rules.host.routine_calls import Form
from tracejit.rules.scalars.python_arithmetic import as_term
from tracejit.tracing.control.counted_iterators import CountedSequence, items_from, late
from tracejit.tracing.control.heap_snapshots import HeapSnapshot, mirror_copies
from tracejit.tracing.effects.chains import Effects, shaped
from tracejit.tracing.interpreter import Interpreter
from tracejit.tracing.lists import stacking
from tracejit.tracing.lists.tapes import MAX_COLUMNS, TAGS, Layout, Slot, Tail, Tape, is_growing, mark_of
from tracejit.tracing.models.model_table import model
from tracejit.tracing.outside.sources import ABSENT
from tracejit.tracing.python import prelude
from tracejit.tracing.python.kinds import Mixed, definite, map_leaves, parts, type_of

MAX_FORMS = 8
# Reading a list by a run-time index branches on each of the items that it had before the loop.
MAX_HEAD = 8


class Lists:
    """What one trace knows about the lists that grow in it."""

    def __init__(self, tracer: Interpreter, may_grow: bool) -> None:
        self._tracer, self._may_grow = tracer, may_grow
        self.have_grown = False
        self.iterators: list[Any] = []  # over lists, which would hand out a tail as if it were an item

    def begin(self, items: Any) -> bool:
        """Give a list a tail, if it can have one."""
        if not self._may_grow or type(items) is not list or is_growing(items):
            return False
        if any(each is items for each in gc.get_referents(*self.iterators)):
            return False
        items.append(Tail(Tape(), 0))
        self.have_grown = True
        return True

    def call(self, callee: Any, items: list[Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call something with a growing list. NotImplemented if that is nothing special."""
        if (operation := _OPERATIONS.get(id(callee))) and not kwargs:
            return operation(self._tracer, items, *args)
        return stacking.applied(self._tracer, callee, items, *args, **kwargs)

    def rows(self, items: list[Any]) -> CountedSequence:
        """The items of a growing list, for a loop to go through."""
        tracer = self._tracer
        tracer.outside.open(items)[-1].tape.is_gone_through = True
        return CountedSequence(
            _length(tracer, items), lambda position: _item(tracer, items, position), late(items_from, items)
        )


def _append(tracer: Interpreter, items: list[Any], item: Any, /) -> None:
    tape, length = items[-1]
    if tape.is_gone_through:
        raise stacking.refusal("appending to a list that a rolled loop goes through")
    _require_unshared_containers(tracer, tape, item)
    values: list[tuple[Layout, Any]] = []

    def slot(leaf: Any) -> Any:
        if leaf is None or type(leaf) is str:
            return leaf
        is_array = type(leaf) is Array and not leaf.is_memmap and is_in_order(leaf.strides, leaf.shape)
        if not (is_array or is_scalar(leaf)) or (type(leaf) is int and abs(leaf) >= 2**63):
            raise stacking.refusal(f"appending this {type_of(leaf).__name__} in a rolled loop")
        layout = Layout(len(values), supported(dtype_of(leaf)), leaf.shape if is_array else ())
        values.append((layout, leaf))
        return Slot(type_of(leaf), _column(tracer, tape, layout))

    _column(tracer, tape, TAGS)
    if repr(form := map_leaves(slot, item)) not in map(repr, tape.forms):
        if len(tape.forms) == MAX_FORMS:
            raise stacking.refusal("appending items of so many kinds in a rolled loop")
        tape.forms.append(form)
    tracer.count_operation()
    position, effects = Number(as_term(length, int).value), tracer.part(Effects)
    for layout, value in [(TAGS, list(map(repr, tape.forms)).index(repr(form))), *values]:
        if type(value) is Array:
            _note_as_item(tape, value, Term(position.value) * MAX_COLUMNS + _column(tracer, tape, layout))
        row = value.read() if isinstance(value, Array | Number | Scalar) else ops.literal(value, layout.dtype)
        name = tape.columns[layout]
        arguments = effects.arguments([position, Array.holding(row)], {}, native=True)
        effects.emit(effects.lists, put_row, f"{name}.put", arguments, Form(None), f"{name}.address")
    items[-1] = Tail(tape, length + 1 if isinstance(length, int) else Number((Term(length.value) + 1).value))


def _require_unshared_containers(tracer: Interpreter, tape: Tape, item: Any) -> None:
    """The tape takes copies, so nothing else may be able to change a list or a dict in an item."""
    pending, containers = [item], list[int]()
    while pending:
        value = definite(pending.pop())
        if type(value) in (list, dict) or isinstance(value, tuple):
            if id(value) in containers or is_growing(value):
                raise stacking.refusal("appending this list in a rolled loop")
            if not isinstance(value, tuple):
                containers.append(id(value))
            pending += parts(value) or ()
    if containers:
        outside, tape.has_containers = tracer.outside, True
        held = [*tracer.frames, *outside.stores.values(), *mirror_copies(outside)]
        if not HeapSnapshot(outside, held).containers.keys().isdisjoint(containers):
            raise stacking.refusal("appending a list or a dict that is still in use in a rolled loop")


def _column(tracer: Interpreter, tape: Tape, layout: Layout) -> int:
    """The number of the tape's column for this layout, which is added if it is new."""
    if layout not in tape.columns:
        if len(tape.columns) == MAX_COLUMNS:
            raise stacking.refusal("appending so large a tuple in a rolled loop")
        constant = tracer.outside.script.constant
        column, dtype, dims, name = map(constant, (Column, layout.dtype, layout.dims, tape))
        tape.columns[layout] = tracer.part(Effects).per_call(f"{column}({dtype}, {dims}, {name}.reserved)")
    return list(tape.columns).index(layout)


def _note_as_item(tape: Tape, array: Array, mark: Term) -> None:
    """Mark an array as appended: from now on its memory must stay equal to the tape's copy."""
    storage: Any = array.storage
    is_own = storage.parameter is None and not storage.lender and tape.scope.contains(storage)
    is_whole = array.owner is None and array.writeable
    if storage.tapes or not (is_own and is_whole):
        for each in (tape, *storage.tapes):
            each.has_shared_arrays = True
    mark_of(storage).replace(mark.value)
    while storage:
        storage.tapes, storage = storage.tapes | {tape}, storage.lender


def _extend(tracer: Interpreter, items: list[Any], more: Any, /) -> list[Any]:
    for item in tracer.call(tuple, more):
        _append(tracer, items, item)
    return items


def _length(tracer: Interpreter, items: list[Any], /) -> Any:
    outside = tracer.outside
    length = stacking.known_length(items[-1])
    if outside.is_closed(items):
        length = tracer.call(operator.add, length, outside.measure(items, len))
    head = len(items) - 1
    return length + head if isinstance(length, int) else Number((Term(length.value) + head).value)


def _is_not_empty(tracer: Interpreter, items: list[Any], /) -> Any:
    return tracer.call(operator.gt, _length(tracer, items), 0)


def _item(tracer: Interpreter, items: list[Any], index: Any, /) -> Any:
    if not is_scalar(index) or dtype_of(index).kind not in "iu":
        raise stacking.refusal("slicing a list that grows in a rolled loop")
    outside, (tape, length) = tracer.outside, items[-1]
    if type(index) is int and -MAX_HEAD <= index < 0:
        earlier = (outside.element(items, -back) for back in range(2, 2 - index))
        is_closed = outside.is_closed(items)
        head = [x for x in earlier if x is not ABSENT][::-1] if is_closed else items[index - 1 : -1]
    elif len(head := outside.open(items)[:-1]) > MAX_HEAD:
        raise stacking.refusal("indexing a long list that then grows in a rolled loop")
    return tracer.call(prelude.grown_item, tuple(head), tape, length, tracer.call(int, index))


@model(prelude.taped_item)
def _taped_item(tracer: Interpreter, tape: Tape, position: Any, /) -> Any:
    if tape.has_containers:
        raise stacking.refusal("reading a list or a dict that a rolled loop has appended")
    if not tape.forms:
        raise tracer.expected(IndexError())  # nothing is appended before the first trip gets here
    effects, position = tracer.part(Effects), Number(as_term(position, int).value)

    def row(slot: Any) -> Any:
        if type(slot) is not Slot:
            return slot
        layout, name = list(tape.columns.items())[slot.column]
        arguments, form = effects.arguments([position], {}, native=True), shaped(layout.dtype, layout.dims)
        array = effects.emit(effects.lists, get_row, f"{name}.get", arguments, form, f"{name}.address")
        if slot.kind is not np.ndarray:
            return (Number if slot.kind in NUMBER_DTYPES else Scalar)(array.read())
        array.storage.tapes, tape.has_lent_arrays = frozenset([tape]), True
        return array

    tag = row(Slot(np.int8, 0)).value
    fail_if(Term(tag) >= len(tape.forms), Reason.INDEX_OUT_OF_RANGE)
    if len(tape.forms) == 1:
        return map_leaves(row, tape.forms[0])
    if len(tape.columns) > 1 + len({layout.place for layout in tape.columns if layout is not TAGS}):
        raise stacking.refusal("reading items of several dtypes or shapes that a rolled loop appends")
    tracer.has_mixed = True
    return Mixed(tag, tuple(map_leaves(row, form) for form in tape.forms))


_OPERATIONS: dict[int, Callable[..., Any]] = {
    id(list.append): _append,
    id(list.extend): lambda *args: _extend(*args) and None,
    id(operator.iadd): lambda tracer, items, more: (
        _extend(tracer, items, more) if type(more) in (list, tuple) else NotImplemented
    ),
    id(len): _length,
    id(bool): _is_not_empty,
    id(operator.not_): lambda tracer, items: tracer.call(operator.not_, _is_not_empty(tracer, items)),
    id(operator.getitem): _item,
}
