"""Where the items go that a rolled loop appends to a list: each number or array has a row in a column."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracejit import ops
from tracejit.hlo import Instruction, Scope
from tracejit.ops.host.effects import Column
from tracejit.rules import Number
from tracejit.rules.core.abstract_values import NUMBER_DTYPES, Storage
from tracejit.tracing.python.kinds import map_leaves

MAX_COLUMNS = 256
# These give for a list what they give for its items in one array.
_AS_ARRAY = (np.array, np.asarray, np.asanyarray, np.mean, np.sum, np.std, np.var, np.max, np.min, np.cumsum)


@dataclass(frozen=True)
class Slot:
    """Stands in an item for a number or an array."""

    kind: type
    column: int


class Layout(NamedTuple):
    """What a column holds. Items of different forms share the column if they agree in this."""

    place: int  # among an item's slots
    dtype: np.dtype[Any]
    dims: tuple[int, ...]


TAGS = Layout(-1, np.dtype(np.int8), ())


@dataclass(eq=False)
class Tape:
    """The items that a list gains in a rolled loop. Column 0 says which of the `forms` each item has."""

    forms: list[Any] = field(default_factory=list)
    columns: dict[Layout, str] = field(default_factory=dict)  # with their names in the script
    scope: Scope = field(default_factory=Scope)  # what has been made since the list began to grow
    reserved: int = 0  # how many items it certainly gets
    has_containers: bool = False  # that can be changed
    has_shared_arrays: bool = False  # so that a list of copies would not do
    has_lent_arrays: bool = False  # a copy of an item stands for the item
    is_gone_through: bool = False  # by a loop, which would not see further items

    def referents(self) -> tuple[()]:
        return ()


class Tail(NamedTuple):
    """A list's last element, which stands for the first `length` items of a tape."""

    tape: Tape
    length: int | Number


def is_growing(value: Any) -> bool:
    return type(value) is list and bool(value) and type(value[-1]) is Tail


def mark_of(storage: Storage, first: Instruction | None = None) -> Storage:
    """The storage that says which of a tape's rows is a copy of this one. Joins carry the two together."""
    if storage.mark is None:
        for tape in storage.tapes:
            tape.has_shared_arrays |= first is None  # there is no telling which item it is
        row = first or ops.literal(-1, np.int64)
        storage.mark = Storage(row, (), marked=storage, serial=storage.serial)  # in the same scopes
    return storage.mark


class Recording(NamedTuple):
    """A tape's contents in one call."""

    forms: Sequence[Any]
    columns: Sequence[Column]
    originals: Mapping[int, Any] = {}  # the arrays that outlive the call anyway, by their marks

    def items(self, length: int) -> list[Any]:
        if len(self.forms) == 1:
            return self._built(self.forms[0], np.arange(length))
        tags = self.columns[0].rows[:length] if length else np.empty(0, int)
        each = [iter(self._built(form, np.flatnonzero(tags == tag))) for tag, form in enumerate(self.forms)]
        return [next(each[tag]) for tag in tags.tolist()]

    def _built(self, form: Any, positions: NDArray[Any]) -> list[Any]:
        if type(form) is Slot:
            rows = self.columns[form.column].rows
            if form.kind is np.ndarray:
                marks = (positions * MAX_COLUMNS + form.column).tolist()
                return [
                    self.originals[mark] if mark in self.originals else rows[mark // MAX_COLUMNS, ...].copy()
                    for mark in marks
                ]
            return rows[positions].tolist() if form.kind in NUMBER_DTYPES else list(rows[positions])
        if type(form) in (tuple, list) and form:
            groups = zip(*(self._built(part, positions) for part in form))
            return list(map(type(form), groups))
        parts: list[Any] = []
        map_leaves(parts.append, form)
        values = {part: iter(self._built(part, positions)) for part in parts if type(part) is Slot}
        return [map_leaves(lambda x: next(values[x]) if type(x) is Slot else x, form) for _ in positions]

    def applied(
        self, function: Callable[..., Any], head: list[Any], length: int, /, *args: Any, **kwargs: Any
    ) -> Any:
        """What a pure function gives for the whole list. It may be a view of a column."""
        is_uniform = len(self.columns) == 2 and all(type(form) is Slot for form in self.forms)
        if length and is_uniform:
            rows = self.columns[1].rows[:length]
            if function in _AS_ARRAY and "copy" not in kwargs and all(_is_like(x, rows[0]) for x in head):
                whole = np.concatenate([np.array(head), rows]) if head else rows
                is_done = function is np.array and not args and not kwargs
                return whole if is_done else function(whole, *args, **kwargs)
            if rows.ndim > 1:
                return function([*head, *rows], *args, **kwargs)
        return function([*head, *self.items(length)], *args, **kwargs)


def _is_like(item: Any, row: Any) -> bool:
    array = np.asarray(item)
    return (array.dtype, array.shape) == (row.dtype, row.shape) and array.flags.c_contiguous


def example(tape: Tape, length: int) -> Recording:
    """A made-up recording, with items of every form in turn."""
    columns = [Column(layout.dtype, layout.dims) for layout in tape.columns]
    for number, column in enumerate(columns):
        for position in range(length):
            column.put(position, 1 if number else position % len(tape.forms))
    return Recording(tape.forms, columns)
