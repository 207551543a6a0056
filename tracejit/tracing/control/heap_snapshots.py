"""Finds, records and restores the objects that traced code can change."""

import contextlib
import enum
import gc
import itertools
from collections import deque
from collections.abc import Hashable, Iterable, Sequence
from types import CellType, CodeType, FunctionType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from tracejit.hlo import Instruction
from tracejit.rules import Array, Number, Scalar, Trace
from tracejit.rules.bounded.bounded_array import Bounded
from tracejit.rules.core.abstract_values import Storage
from tracejit.tracing.outside.reads import Outside
from tracejit.tracing.python.bytecode import EMPTY
from tracejit.tracing.python.kinds import ATOMS, MAPPINGS, Mixed, is_builtin, parts

Items = dict[Any, Any]
_INERT = (type, ModuleType, CodeType, Trace, Outside, np.ndarray, np.generic, np.dtype, np.ufunc, enum.Enum)


class Contents(NamedTuple):
    """What a container held when a snapshot was taken."""

    container: Any
    items: Items
    closed: bool  # it is a mirror that holds only what has been stored to it


def slots_of(instance: Any) -> dict[Any, Any]:
    found = {}
    for base in itertools.filterfalse(is_builtin, type(instance).__mro__):
        for member in vars(base).values():
            if type(member) is MemberDescriptorType:
                with contextlib.suppress(AttributeError):
                    found[member] = member.__get__(instance)
    return found


def members_of(instance: Any) -> dict[str, Any] | None:
    return object.__getattribute__(instance, "__dict__") if type(instance).__dictoffset__ else None


def is_instance(value: Any) -> bool:
    """Whether all of this object's state is in its attributes, and its class is not the tracer's own."""
    kind = type(value)
    in_c = {base for base in kind.__mro__ if is_builtin(base)}
    ours = str(vars(kind).get("__module__")).startswith("tracejit.")
    return kind is not object and in_c <= {object, SimpleNamespace} and not ours


def blank(cls: type) -> Any:
    """An instance, made without running any of its class's code."""
    return (SimpleNamespace if issubclass(cls, SimpleNamespace) else object).__new__(cls)


def items_of(value: Any) -> Items | None:
    """What a mutable object holds, or None if the tracer cannot restore it."""
    kind = type(value)
    if kind in MAPPINGS:
        return dict(value)
    if kind in (list, deque):
        return dict(enumerate(value))
    if kind is set:
        return dict.fromkeys(value)
    if kind is CellType:
        return {0: EMPTY if value == CellType() else value.cell_contents}
    return {**(members_of(value) or {}), **slots_of(value)} if is_instance(value) else None


def fill(container: Any, items: Items) -> None:
    """Makes a mutable object hold these items, as `items_of` gives them."""
    kind, now = type(container), items_of(container) or {}
    if len(now) == len(items) and all(a == b and now[a] is items[b] for a, b in zip(now, items)):
        return
    if kind is CellType:
        container.cell_contents = items[0]
        if items[0] is EMPTY:
            del container.cell_contents
    elif kind in (list, deque):
        container.clear()
        container.extend(items.values())
    elif kind is set or kind in MAPPINGS:
        container.clear()
        container.update(items)
    else:
        for slot in slots_of(container):
            slot.__delete__(container)
        members = members_of(container) if kind.__dictoffset__ else {}
        assert members is not None
        members.clear()
        for key, value in items.items():
            if type(key) is MemberDescriptorType:
                key.__set__(container, value)
            else:
                members[key] = value


def mirror_copies(outside: Outside) -> list[Any]:
    return [mirror.copy for mirror in outside.mirrors.values()]


class HeapSnapshot:
    """The containers, storages and iterators that can be reached from some values, at one moment."""

    def __init__(self, outside: Outside, roots: Iterable[Any], held: Iterable[Any] = ()) -> None:
        """What is `held`, or inside an object that cannot be rebuilt, has to keep its identity."""
        self.outside = outside
        self.containers: dict[int, Contents] = {}
        self.storages: set[Storage] = set()
        self.pinned: set[int] = set()  # the ids of the containers and storages that keep their identity
        self.iterators: set[int] = set()
        self.hidden: list[Instruction] = []  # the values inside objects that cannot be rebuilt
        seen: dict[tuple[int, bool], Any] = {}
        pending = [*((value, False) for value in roots), *((value, True) for value in held)]
        while pending:
            value, pinned = pending.pop()
            if type(value) not in ATOMS and (id(value), pinned) not in seen:
                seen[id(value), pinned] = value
                inner, opaque = self._visit(value, pinned)
                pending += ((each, pinned or opaque) for each in inner)

    def _visit(self, value: Any, pinned: bool) -> tuple[Iterable[Any], bool]:
        """Records a value. Gives what it refers to, and whether it is an object that cannot be rebuilt."""
        kind, outside = type(value), self.outside
        if issubclass(kind, Array):
            self.storages.add(value.storage)
            if pinned:
                self.pinned.add(id(value.storage))
            return (value.steps if pinned else ()), False
        if kind in (Number, Scalar, Mixed):
            if pinned:
                self.hidden.append(value.tag if kind is Mixed else value.value)
            return (value.options if kind is Mixed else ()), False
        if kind is Bounded:
            return (value.data, value.sizes) if pinned else (value.data,), False
        if kind is Instruction:
            self.hidden.append(value)
            return (), False
        if kind is slice or issubclass(kind, tuple):
            return parts(value) or (), False
        if issubclass(kind, _INERT) or (outside.place(value) and id(value) not in outside.mirrors):
            return (), False
        if (items := items_of(value)) is not None:
            self.containers[id(value)] = Contents(value, items, outside.is_closed(value))
            if pinned:
                self.pinned.add(id(value))
            return items.values(), False
        if hasattr(kind, "__next__"):
            self.iterators.add(id(value))
        return _referents(value), True

    def items(self, container: Any) -> Items:
        """What a container held at the time, even if it is a mirror that has been met or opened since."""
        mirror = self.outside.mirrors.get(id(container))
        unmet = Contents(container, {0: EMPTY} if type(container) is CellType else {}, True)
        _, items, closed = self.containers.get(id(container), unmet)
        if mirror is None or not closed or mirror.original is None:
            return items
        if type(container) in (list, deque):
            return dict(enumerate([*mirror.original, *items.values()]))
        return dict.fromkeys(mirror.original) if type(container) is set else mirror.original | items


def _referents(value: Any) -> Iterable[Any]:
    if type(value) is FunctionType:
        return value.__closure__, value.__defaults__, vars(value), *(value.__kwdefaults__ or {}).values()
    if isinstance(value, BaseException):
        return members_of(value), value.args
    if hasattr(type(value), "referents"):
        return value.referents()
    if is_builtin(type(value)):
        return gc.get_referents(value)
    return (members_of(value) or slots_of(value)).values()


def stored_items(outside: Outside, containers: Sequence[Any]) -> dict[Hashable, Any]:
    """An entry for each item that the trace has put in these or in objects from outside, or has removed."""
    found: dict[Hashable, Any] = {(*place, id(value)): value for place, (_, value) in outside.stores.items()}
    for container in (*containers, *mirror_copies(outside)):
        mirror = outside.mirrors.get(id(container))
        now, before = items_of(container) or {}, items_of(mirror and mirror.original) or {}
        for key in now.keys() | before.keys():
            if (item := now.get(key, EMPTY)) is not before.get(key, EMPTY):
                found[id(container), key, id(item)] = item
    return found
