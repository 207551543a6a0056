"""Makes one state out of two, where branches meet. `loop_heads` adds what the head of a loop needs.

Run-time values that differ become one by a phi, which the caller builds. Values of different kinds become
a `Mixed`. An array or a container keeps its identity, unless it is movable: all that refers to it is in
plain sight, so that one new object can stand for it and for its partner on the other side.
"""

import contextlib
import dataclasses
import operator
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from types import MemberDescriptorType
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.errors import Unsupported, a_or_an
from tracejit.hlo import Instruction
from tracejit.reasons import Reason
from tracejit.rules import Array, Number, Scalar
from tracejit.rules.bounded.bounded_array import Bounded
from tracejit.rules.core.abstract_values import NUMBER_DTYPES, Storage
from tracejit.rules.core.arguments import dtype_of, is_scalar, type_of
from tracejit.rules.core.traced_terms import Term, select
from tracejit.rules.core.views import AffineView
from tracejit.tracing.control.counted_iterators import Counter
from tracejit.tracing.control.heap_snapshots import HeapSnapshot, Items, blank, fill, is_instance
from tracejit.tracing.control.regions import Changes, Outcome, Region
from tracejit.tracing.lists.tapes import Tail, mark_of
from tracejit.tracing.outside.guards import same
from tracejit.tracing.outside.sources import ABSENT
from tracejit.tracing.python.bytecode import EMPTY
from tracejit.tracing.python.frame_state import Path
from tracejit.tracing.python.kinds import ATOMS, Mixed, parts

# None stands for a value that does not matter, as that side never gets here.
Phi = Callable[[Instruction | None, Instruction | None], Instruction]
Pair = tuple[Instruction | None, Instruction | None]
Kind = tuple[Any, ...]  # equal for values that one object can stand for
# Each use of a variable is traced once for each kind of value that it may have.
MAX_KINDS = 8
NOTHING: Any = object()  # the same for Python's values, among which None is an ordinary one


class ShapeChangedError(Unsupported):
    """A container has other keys, or another length, on the two sides."""

    def __init__(self, container: Any, what: str) -> None:
        reason = Reason.GROWING_LIST if type(container) is list else Reason.VARYING_KEYS
        super().__init__(reason, f"{what} in a loop or under a branch on data cannot be compiled")
        self.container = container


class _AgainError(Exception):
    """The join has to start again, since it has paired objects that must keep their identity."""


def either(a: Instruction | None, b: Instruction | None) -> Instruction:
    known = a or b
    assert known is not None
    return known


class Join:
    """`pairs` lists the operands of each phi that is needed. `changes` then takes the phis, in that order."""

    def __init__(
        self, region: Region, a: Outcome, b: Outcome | None, old: HeapSnapshot | None = None
    ) -> None:
        """The containers in `old`, which is by default the region's start, keep their identity."""
        self.region, self.outside, self.sides = region, region.tracer.outside, (a, b)
        self.fixed = {*(old or region.start).containers, *self.outside.mirrors, *a.heap.pinned}
        self.fixed |= b.heap.pinned if b else set()
        # For each side, the other side's partner of each movable object, by id.
        self.partners: tuple[dict[int, Any], dict[int, Any]] = ({}, {})
        while True:
            self.pairs: list[Pair] = []
            with contextlib.suppress(_AgainError):
                self._run(self._record)
                break

    def _record(self, a: Instruction | None, b: Instruction | None) -> Instruction:
        self.pairs.append((a, b))
        return either(a, b)

    def changes(self, values: list[Instruction]) -> Changes:
        remaining = iter(values)
        return self._run(lambda a, b: next(remaining))

    def _run(self, phi: Phi) -> Changes:
        """Goes through both states side by side, and builds the joined one."""
        self.phi = phi
        self.widened = False  # whether the second side has a kind of value that the first lacks
        self.lost: list[tuple[Any, Any]] = []  # what the first side has, and the second's other kind
        self.made: dict[Hashable, Any] = {}  # by the ids of the two objects that each stands for
        self.unpaired: tuple[set[int], set[int]] = (set(), set())
        self.kept: dict[int, Any] = {id(each): each for each in self.region.old_containers()}
        self.pending = list(self.kept.values())
        self.written: dict[Storage, Instruction] = {}
        first, second = (side.paths if side else {} for side in self.sides)
        positions = sorted(first.keys() & second.keys()) + sorted(first.keys() ^ second.keys())
        paths = {at: self._path(first.get(at), second.get(at), len(positions) > 1) for at in positions}
        contents = []
        while self.pending:
            container = self.pending.pop()
            a, b = (self._items(side, container) for side in self.sides)
            if a is not None or b is not None:  # else both sides raise
                contents.append((container, self._contents(container, a, b)))
        for side in filter(None, self.sides):
            for storage in side.written:
                if not self._is_movable(storage):
                    self._keep(storage)
        return Changes(paths, contents, self.written)

    def _path(self, a: Path | None, b: Path | None, uncertain: bool) -> Path:
        stack, variables = self._value(*(NOTHING if p is None else (p.stack, p.variables) for p in (a, b)))
        if not uncertain:
            return Path(stack, variables)
        return Path(stack, variables, self.phi(*map(_is_there, self.sides, (a, b))))

    # Kinds

    def _value(self, a: Any, b: Any) -> Any:
        if type(a) in ATOMS and (a is b or b is NOTHING):
            return a
        first, second = self._options(a), self._options(b)
        kinds = list(first | second)
        if len(kinds) == 1:
            return self._same_kind(kinds[0], first.get(kinds[0], NOTHING), second.get(kinds[0], NOTHING))
        if len(kinds) > MAX_KINDS:
            detail = f"a variable has over {MAX_KINDS} possible types, shapes or arrays"
            raise Unsupported(Reason.VARYING_TYPE, detail)
        if (key := (Mixed, id(a), id(b))) not in self.made:
            self.widened |= len(kinds) > len(first)
            self.lost += [(value, b) for kind, value in first.items() if second and kind not in second]
            tag = self.phi(_tag(a, list(first), kinds), _tag(b, list(second), kinds))
            options = (
                self._same_kind(k, first.get(k, NOTHING), second.get(k, NOTHING), first, second)
                for k in kinds
            )
            self.made[key] = Mixed(tag, tuple(options)), a, b
            self.region.tracer.has_mixed = True
        return self.made[key][0]

    def _options(self, value: Any) -> dict[Kind, Any]:
        """The values that this one may be, by their kinds."""
        if value is NOTHING:
            return {}
        options: dict[Kind, Any] = {}
        for option in value.options if type(value) is Mixed else [value]:
            if (other := options.setdefault(self._kind(option), option)) is not option:
                self._fix(*(x.storage if type(x) is Array else x for x in (option, other)))
        return options

    def _kind(self, value: Any) -> Kind:
        kind = type(value)
        if is_scalar(value) and not (kind is int and not -(2**63) <= value < 2**63):
            return "scalar", type_of(value)
        if kind is Array:
            storage = value.storage
            movable = self._is_movable(storage)
            where = layout_kind(Array(storage)) if movable else id(storage)
            whole = value.owner is None and (movable or id(value))
            return "array", where, whole, _form(value.steps), value.dtype.char, value.writeable
        if kind is Bounded:
            return "bounded", self._kind(value.data), _form(value.sizes)
        if kind is Counter:
            return "tuple", kind, id(value.sequence)
        if kind is slice or issubclass(kind, tuple):
            return "tuple", kind, len(list(parts(value) or ()))
        if id(value) not in self.fixed and (kind in (list, dict) or is_instance(value)):
            for side in self.sides:
                if side and id(value) in side.heap.containers:
                    return "container", kind, tuple(side.heap.items(value))
        return "object", (kind, value) if kind in (str, bytes, int, range) else id(value)

    def _same_kind(self, kind: Kind, a: Any, b: Any, *alternatives: dict[Kind, Any]) -> Any:
        """One value for two of this kind. In a `Mixed`, the `alternatives` are each side's options."""
        known = b if a is NOTHING else a
        if kind[0] == "scalar":
            return self._scalar(a, b, *alternatives)
        if kind[0] in ("array", "bounded"):
            if (key := (kind[0], id(a), id(b))) not in self.made:
                self.made[key] = self._array(a, b) if kind[0] == "array" else self._bounded(a, b)
            return self.made[key]
        if kind[0] == "tuple":
            old = list(parts(known) or ())
            sides = ([NOTHING] * len(old) if x is NOTHING else parts(x) or () for x in (a, b))
            new = list(map(self._value, *sides))
            if all(x is y for x, y in zip(old, new)) and (a is b or a is NOTHING or b is NOTHING):
                return known
            return slice(*new) if type(known) is slice else tuple.__new__(type(known), new)
        if kind[0] == "container" and (pair := self._pair(a, b)):
            return self._new_container(*pair)
        if id(known) not in self.kept and any(s and id(known) in s.heap.containers for s in self.sides):
            self.kept[id(known)] = known
            self.pending.append(known)
        return known

    # Numbers

    def _scalar(self, a: Any, b: Any, *alternatives: dict[Kind, Any]) -> Any:
        """Among alternatives, those of one dtype share a value, so that it does not matter which is meant."""
        known = b if a is NOTHING else a
        is_traced = isinstance(known, Number | Scalar)
        if not is_traced and not alternatives and (b is NOTHING or a is NOTHING or same(a, b)):
            return known
        code, sources = dtype_of(known).char, []
        for value, options in zip((a, b), alternatives or ({}, {})):
            if value is NOTHING:
                alike = (x for kind, x in options.items() if kind[0] == "scalar" and dtype_of(x).char == code)
                value = next(alike, value)
            sources.append(None if value is NOTHING else _instruction(value))
        joined = self.phi(*sources)
        if is_traced and joined is known.value and (a is b or None in sources):
            return known
        return Number(joined) if type_of(known) in NUMBER_DTYPES else Scalar(joined)

    # Identity

    def _is_movable(self, storage: Storage) -> bool:
        storage = storage.marked or storage
        is_own = storage.parameter is None and self.region.frame.scope.contains(storage)
        return is_own and id(storage) not in self.fixed and not self._is_on_loan(storage)

    def _is_on_loan(self, storage: Storage) -> bool:
        """Whether it is an enclosing loop's copy of another array."""
        return storage.lender is not None

    def _fix(self, *objects: Any) -> None:
        """Has these objects keep their identity, and starts the join again."""
        if self.fixed.issuperset(map(id, objects)):
            raise Unsupported(Reason.IDENTITY, "a branch on data chooses between objects that are shared")
        self.fixed.update(map(id, objects))
        for partners in self.partners:
            partners.clear()
        raise _AgainError

    def _pair(self, a: Any, b: Any) -> tuple[Any, Any] | None:
        """The two movable objects that become one, or None if this one stays as it is."""
        first, second = self.partners
        if a is NOTHING or b is NOTHING:
            side, known = (1, b) if a is NOTHING else (0, a)
            if id(known) not in self.partners[side]:
                self.unpaired[side].add(id(known))
                return None
            a, b = (second[id(b)], b) if side else (a, first[id(a)])
        elif first.setdefault(id(a), b) is not b or second.setdefault(id(b), a) is not a:
            self._fix(a, b, first[id(a)], second.get(id(b), a))
        elif a is not b and (id(a) in self.unpaired[0] or id(b) in self.unpaired[1]):
            raise _AgainError
        return None if a is b else (a, b)

    # Arrays

    def _stored(self, side: Outcome | None, storage: Storage) -> Instruction | None:
        """What a storage holds on one side, or None if that side raises or lacks it."""
        if not (side and side.paths):
            return None
        is_old = storage.parameter is not None or not self.region.contains(storage)
        return side.written.get(storage, storage.value) if is_old or side.made.contains(storage) else None

    def _keep(self, storage: Storage) -> Storage:
        """Joins the contents of a storage that keeps its identity."""
        if storage not in self.written:
            self.written[storage] = self.phi(*(self._stored(side, storage) for side in self.sides))
            if storage.mark:
                self._keep(storage.mark)
        return storage

    def _new_storage(self, a: Storage, b: Storage) -> Storage:
        if (key := (id(a), id(b))) not in self.made:
            value = self.phi(self._stored(self.sides[0], a), self._stored(self.sides[1], b))
            storage = Storage(value, b.strides, padded=b.padded, lender=a.lender, tapes=a.tapes | b.tapes)
            self.made[key] = Array(storage)
            self.widened |= not b.tapes <= a.tapes
            if a.tapes or b.tapes:
                marks = (self._stored(side, mark_of(x)) for side, x in zip(self.sides, (a, b)))
                mark_of(storage, self.phi(*marks))
        return self.made[key].storage

    def _array(self, a: Any, b: Any) -> Array:
        known: Array = b if a is NOTHING else a
        storages = (x if x is NOTHING else x.storage for x in (a, b))
        pair = self._pair(*storages) if self._is_movable(known.storage) else None
        storage = self._new_storage(*pair) if pair else self._keep(known.storage)
        steps = self._tree(*(x if x is NOTHING else x.steps for x in (a, b)))
        is_choice = known.owner is not None and a is not b and a is not NOTHING and b is not NOTHING
        if is_choice:
            # A loop's head needs one object for each view that this one becomes.
            self.widened |= not a.is_joined or self.made.setdefault(id(a), b) is not b
        elif not pair and steps is known.steps:
            return known
        whole: Array = self.made[id(pair[0]), id(pair[1])] if pair else known
        if pair and known.owner is None:
            whole.writeable, whole.is_memmap = known.writeable, known.is_memmap
            return whole
        view = whole.viewed(None, known.shape, known.strides, known.dtype)
        view.storage, view.steps, view.writeable = storage, steps, known.writeable
        view.offset, view.is_memmap = known.offset, known.is_memmap
        view.is_joined = is_choice or known.is_joined
        return view

    def _bounded(self, a: Any, b: Any) -> Bounded:
        known: Bounded = b if a is NOTHING else a
        data = self._array(*(x if x is NOTHING else x.data for x in (a, b)))
        sizes = self._tree(*(x if x is NOTHING else x.sizes for x in (a, b)))
        return known if data is known.data and sizes is known.sizes else Bounded(data, sizes)

    def _tree(self, a: Any, b: Any) -> Any:
        """Joins the run-time values in views' steps or in extents, which have the same form."""
        known = b if a is NOTHING else a
        if type(known) is Instruction:
            return self.phi(*(None if x is NOTHING else x for x in (a, b)))
        if not (old := _fields(known)):
            return known
        new = list(map(self._tree, *([NOTHING] * len(old) if x is NOTHING else _fields(x) for x in (a, b))))
        if all(map(operator.is_, new, old)):
            return known
        return tuple.__new__(type(known), new) if isinstance(known, tuple) else type(known)(*new)

    # Containers

    def _items(self, side: Outcome | None, container: Any) -> Items | None:
        """What a container holds on one side, or None if that side raises or lacks it."""
        if not (side and side.paths):
            return None
        exists = id(container) in side.heap.containers or id(container) in self.outside.mirrors
        return side.heap.items(container) if exists else None

    def _new_container(self, a: Any, b: Any) -> Any:
        if (key := (id(a), id(b))) not in self.made:
            self.made[key] = made = blank(type(a)) if is_instance(a) else type(a)()
            fill(made, self._contents(made, self._items(self.sides[0], a), self._items(self.sides[1], b)))
        return self.made[key]

    def _contents(self, container: Any, a: Items | None, b: Items | None) -> Items:
        if a is None:
            return {key: self._value(NOTHING, item) for key, item in (b or {}).items()}
        if b is None:
            return {key: self._value(item, NOTHING) for key, item in a.items()}
        if self.outside.is_closed(container) and type(container) not in (list, deque):
            a, b = (self._with_unstored(container, one, other) for one, other in ((a, b), (b, a)))
        if list(a) != list(b) and (a.keys() != b.keys() or not self.outside.is_closed(container)):
            raise ShapeChangedError(container, self._difference(container, a, b))
        if type(container) is list and a and _tape(a[len(a) - 1]) is not _tape(b[len(b) - 1]):
            raise ShapeChangedError(container, "a list that grows or shrinks")
        return {key: self._value(a[key], b[key]) for key in a}

    def _difference(self, container: Any, a: Items, b: Items) -> str:
        """How the sides differ, in the user's terms: attributes and globals are kept in dicts too."""
        odd = [key for key in a | b if (key in a) != (key in b)]
        if container is self.outside.stores:
            return "a first store to a class's attribute or to an outside object's slot"
        if not odd:
            return "changing the order of keys or attributes"
        if type(container) is not set and isinstance(odd[0], str | MemberDescriptorType):
            return f"creating or deleting {getattr(odd[0], '__name__', odd[0])!r}"
        return f"{a_or_an(type(container))} that grows or shrinks"

    def _with_unstored(self, mirror: Any, items: Items, other: Items) -> Items:
        """Where only the other side has stored, this one still has what was there before the call."""
        missing = (k for k, value in other.items() if items.get(k, EMPTY) is EMPTY and value is not EMPTY)
        found = {key: self.outside.unstored(mirror, key) for key in missing}
        return items | {key: value for key, value in found.items() if value is not ABSENT}


def _instruction(scalar: Any) -> Instruction:
    return scalar.read() if isinstance(scalar, Number | Scalar) else ops.literal(scalar, dtype_of(scalar))


def _tape(item: Any) -> Any:
    return item.tape if type(item) is Tail else None


def layout_kind(array: Array) -> Kind:
    """Equal for arrays that lie in memory in the same way."""
    strides = tuple(stride for stride, size in zip(array.strides, array.shape) if size > 1)
    return array.dtype.char, array.shape, strides, array.is_memmap


def _is_there(side: Outcome | None, path: Path | None) -> Instruction | None:
    """Whether the program is on this path, given that it took this side."""
    if not (side and side.paths):
        return None
    return ops.literal(path is not None) if path is None or path.when is None else path.when


def _fields(value: Any) -> Sequence[Any]:
    if type(value) is not AffineView and dataclasses.is_dataclass(value):
        return [getattr(value, field.name) for field in dataclasses.fields(value)]
    return value if isinstance(value, tuple) else ()


def _form(value: Any) -> Hashable:
    """Equal for views' steps, or for extents, that differ only in their run-time values."""
    if type(value) is Instruction:
        return value.shape
    return (type(value), *map(_form, fields)) if (fields := _fields(value)) else value


def _tag(value: Any, own: list[Kind], kinds: list[Kind]) -> Instruction | None:
    """Which of `kinds` the value is."""
    if type(value) is not Mixed:
        return ops.literal(kinds.index(own[0]), np.int8) if own else None
    tag = renumbered = Term(value.tag)
    for old, kind in enumerate(own):
        if kinds.index(kind) != old:
            renumbered = select(tag.eq(old), kinds.index(kind), renumbered)
    return renumbered.value
