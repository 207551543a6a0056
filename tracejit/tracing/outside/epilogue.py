"""Writes the code that follows a successful run: it builds the result and carries out the effects."""

import functools
import itertools
import operator
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable
from types import CellType, MethodType, SimpleNamespace
from typing import Any

from tracejit.errors import Unsupported, a_or_an
from tracejit.reasons import Reason
from tracejit.rules import Abstract, Array, Boundary, BoundRule, Number, Scalar
from tracejit.rules.bounded.bounded_array import data_of
from tracejit.tracing.control.heap_snapshots import blank, members_of, slots_of
from tracejit.tracing.effects.chains import Effects
from tracejit.tracing.effects.error_state import ErrorState
from tracejit.tracing.effects.printing import Printing
from tracejit.tracing.interpreter import Interpreter
from tracejit.tracing.lists.stacking import LateArray, recording_of, stacked
from tracejit.tracing.lists.tapes import Tape, is_growing
from tracejit.tracing.models.memmaps import as_memmap, is_mapped
from tracejit.tracing.outside import stores
from tracejit.tracing.outside.admission import Mirror
from tracejit.tracing.outside.guards import Test
from tracejit.tracing.outside.sources import Source
from tracejit.tracing.outside.stores import OutsideStore
from tracejit.tracing.python.bytecode import EMPTY
from tracejit.tracing.python.kinds import Mixed, OpenRange, Stepped, Text, is_atom, is_builtin, type_of

MAX_OBJECTS = 10_000
# A list with more new items than this in old places is filled anew.
MAX_REPLACED_ITEMS = 16
# With more changed objects of one type than this, one set is quicker than comparing each pair.
MAX_PAIRED_OBJECTS = 3

_CONSTRUCTOR_ARGUMENTS: dict[type, Callable[[Any], tuple[Any, ...]]] = {
    set: lambda x: (tuple(x),),
    frozenset: lambda x: (tuple(x),),
    deque: lambda x: (tuple(x), x.maxlen),
    OrderedDict: lambda x: (dict(x),),
    defaultdict: lambda x: (x.default_factory, dict(x)),
    slice: lambda x: (x.start, x.stop, x.step),
}


class Rebuilder:
    """Writes `lines` that make real objects. They find the values that `boundary` lists in `results`."""

    def __init__(self, tracer: Interpreter, boundary: Boundary) -> None:
        self._tracer, self._outside, self.boundary = tracer, tracer.outside, boundary
        self._listed: dict[Tape, set[Any]] = defaultdict(set)  # what outlives the call; None is the list
        self._constant = tracer.outside.script.constant
        self._built: dict[int, tuple[Any, str | None]] = {}
        self._like = tracer.outside.gpu_array  # `deliver` gives results to this array's library
        self.lines: list[str] = []
        self.stores: list[OutsideStore] = []
        self.updated: list[tuple[str, str]] = []  # each object and key that is read as well as stored to
        self.has_logged = bool(tracer.part(Effects).prints)

    def store_everything(self) -> set[int]:
        """Lists the `stores` of the trace so far. Gives the ids of the objects that may have changed."""
        changed = {id(m.copy) for m in list(self._outside.mirrors.values()) if self._write_back(m)}
        for (_, target), (owner, value) in self._outside.stores.items():
            how = setattr if isinstance(target, str) else stores.set_slot
            self._store(how, self._name(owner), self._constant(target), self._name(value), was_read=True)
            if how is not setattr:
                changed.add(id(owner))
        for number, (strings, options, file) in enumerate(self._tracer.prints):
            self._store(stores.say, self._name(file), str(number), self._name((strings, options)), False)
        return changed

    def showing(self) -> list[str]:
        """For a safepoint: the lines, and a last one that lists the real stores in `stores`."""
        made = (
            f"{self._constant(OutsideStore)}({self._constant(how)}, {', '.join(x)})"
            for how, *x in self.stores
        )
        return [*self.lines, f"stores = [{', '.join(made)}]"]

    def keep_identities(self) -> None:
        """Once all is built, see to it that objects are identical just where the plain function's are."""
        # Each view is built as an object of its own, though a join may have given one view two names.
        alike: dict[Any, list[Array]] = defaultdict(list)
        for value, _ in self._built.values():
            if type(value) is Array and value.owner is not None:
                alike[id(value.storage), value.shape, value.strides, value.dtype].append(value)
        if any(len(views) > 1 and any(view.is_joined for view in views) for views in alike.values()):
            raise Unsupported(Reason.VIEW_ESCAPES, "two views that outlive the call may be one object")
        for tape, kept in self._listed.items():
            self._keep_items(tape, kept)

    def _keep_items(self, tape: Tape, kept: set[Any]) -> None:
        """A list's items are copies, but for the arrays that outlive the call by another way too."""
        storages = sorted(kept - {None}, key=lambda storage: storage.serial)
        is_listed = None in kept  # the list itself outlives the call
        is_unclear = tape.has_lent_arrays or not all(storage.mark for storage in storages)
        is_shared = tape.has_shared_arrays or (is_unclear and len(kept) > 1)
        if (is_listed or tape.has_lent_arrays) and is_shared:
            raise Unsupported(Reason.GROWING_LIST, "an array appended in a loop outlives the call twice")
        if is_listed and self._like and (storages or any(x.dims for x in tape.columns)):
            raise Unsupported(Reason.GROWING_LIST, "a list of GPU arrays built in a loop outlives the call")
        if is_listed:
            output = self.boundary.output
            numbers = ((output(Number(x.mark.value)).number, output(Array(x)).number) for x in storages)
            pairs = ", ".join(f"results[{mark}]: results[{array}]" for mark, array in numbers)
            self.lines.insert(0, f"originals{id(tape)} = {{{pairs}}}")

    def _call(self, function: Any, /, *args: Any, **kwargs: Any) -> str:
        arguments = [*map(self._name, args), *([f"**{self._name(kwargs)}"] if kwargs else [])]
        return f"{self._constant(function)}({', '.join(arguments)})"

    # Effects

    def _store(self, how: Any, owner: str, key: str, value: str, was_read: bool) -> None:
        self.stores.append(OutsideStore(how, owner, key, value))
        if was_read:
            is_known = key in self._outside.script.constants
            self.updated.append((owner, key if is_known else "None"))

    def _write_back(self, mirror: Mirror) -> bool:
        """Give the real object its mirror's final contents. True if those may ever have changed."""
        now, count = mirror.copy, len(self.stores)
        if type(now) is CellType:
            if now != CellType():
                key, value = self._constant("cell_contents"), self._name(now.cell_contents)
                self._store(setattr, mirror.source.name, key, value, bool(mirror.consulted))
        elif type(now) is set:
            if mirror.original is not None and mirror.original != now:
                raise Unsupported(Reason.EFFECT, "changing a set from outside cannot be compiled")
        elif type(now) in (list, deque):
            self._write_back_sequence(mirror)
        else:
            self._write_back_mapping(mirror)
        if len(self.stores) > count and mirror.source.unchanging:
            raise Unsupported(Reason.EFFECT, "changing NumPy or the builtins cannot be compiled")
        return len(self.stores) > count or mirror.original is not None

    def _write_back_sequence(self, mirror: Mirror) -> None:
        name, now, before = mirror.source.name, list(mirror.copy), mirror.original or []
        was_read = mirror.original is not None or bool(mirror.consulted)
        replaced = [at for at, (new, old) in enumerate(zip(now, before)) if new is not old]
        known = len(now) - 1 if is_growing(now) else len(now)  # a growing list ends in its tape
        if known < len(before) or len(replaced) > MAX_REPLACED_ITEMS:
            self._store(stores.refill, name, "None", self._sequence(now), was_read)
            return
        for at in replaced:
            self._store(operator.setitem, name, self._constant(at), self._name(now[at]), was_read)
        if len(now) > len(before):
            self._store(stores.extend, name, "None", self._sequence(now[len(before) :]), was_read)

    def _write_back_mapping(self, mirror: Mirror) -> None:
        name, now, before = mirror.source.name, mirror.copy, mirror.original or {}
        if len(now) < len(before) or not all(map(operator.is_, now, before)):
            self._store(stores.refill, name, "None", self._name(dict(now)), was_read=True)
            return
        for key, value in now.items():
            if key not in before or before[key] is not value:
                was_read = mirror.original is not None or not mirror.consulted.isdisjoint([key, None])
                self._store(operator.setitem, name, self._name(key), self._name(value), was_read)

    # Objects

    def _sequence(self, items: Any) -> str:
        """An expression for a tuple of these items."""
        if is_growing(items):
            *head, (tape, length) = items
            self._listed[tape].add(None)
            recording = recording_of(self._tracer, tape, f"originals{id(tape)}")
            return f"(*{self._sequence(head)}, *{recording}.items({self._name(length)}))"
        if all(map(is_atom, items)):
            return self._constant(tuple(items))
        return f"({''.join(f'{self._name(item)}, ' for item in items)})"

    def _name(self, value: Any) -> str:
        """A variable or constant that will hold the real object. Each object is built once."""
        if place := self._outside.place(value):
            return place.name
        if is_atom(value) or isinstance(value, type):
            return self._constant(value)
        if id(value) not in self._built:
            if len(self._built) == MAX_OBJECTS:
                raise Unsupported(Reason.TOO_MANY_OBJECTS, f"over {MAX_OBJECTS:,} objects outlive the call")
            self._built[id(value)] = value, None
            expression, name = self._expression(value), self._outside.script.variable()
            self.lines.append(f"{name} = {expression}")
            self._built[id(value)] = value, name
        built = self._built[id(value)][1]
        if built is None:
            raise Unsupported(Reason.OBJECT_ESCAPES, "an object that contains itself outlives the call")
        return built

    def _expression(self, value: Any) -> str:
        """Python that builds the real object."""
        kind = type(value)
        if kind is LateArray:
            recording = recording_of(self._tracer, value.tail.tape)
            like, self._like = self._like, self._like and "None"  # the rest of the list is on the host
            length, head, args, kwargs = map(self._name, (value.tail.length, *value.call[1:]))
            self._like = like
            function = self._constant(value.call[0])
            array = f"{self._constant(stacked)}({recording}, {length}, {function}, {head}, {args}, {kwargs})"
            return f"deliver({like}, None, False, {array})" if like else array
        if type(data := data_of(value)) is Array:
            for tape in data.storage.tapes:
                self._listed[tape].add(data.storage)
        if isinstance(value, Abstract):
            from_argument, number, view, indices = self.boundary.output(value)
            whole = self._outside.inputs[number][0] if from_argument else f"results[{number}]"
            more = "".join(f", results[{index}]" for index in indices)
            finish = view if view is None or isinstance(view, str) else self._constant(view)
            array = whole if finish is None else f"{finish}({whole}{more})"
            if self._like and isinstance(data, Array):
                array = f"deliver({self._like}, {finish}, {not data.storage.padded}, {whole}{more})"
            if not is_mapped(value):
                return array
            if not isinstance(value, Array):
                raise Unsupported(
                    Reason.VIEW_ESCAPES, "a part of a memmap whose length depends on data outlives the call"
                )
            origin = self._outside.maps[number] if from_argument else None
            return f"{self._constant(as_memmap)}({array}, {origin})"
        if kind is Mixed and not any(option is EMPTY for option in value.options):
            return f"{self._sequence(value.options)}[{self._name(Scalar(value.tag))}]"
        if kind is OpenRange:
            return self._call(range, value.start, value.stop, value.step)
        if kind is Text:
            return self._call(value.function, *value.args, **value.kwargs)
        if kind is tuple:
            return self._sequence(value)
        if kind is list:
            return f"[*{self._sequence(value)}]"
        if kind is dict:
            return f"{{{', '.join(f'{self._name(k)}: {self._name(v)}' for k, v in value.items())}}}"
        if kind in _CONSTRUCTOR_ARGUMENTS:
            return self._call(kind, *_CONSTRUCTOR_ARGUMENTS[kind](value))
        if kind is MethodType and self._outside.place(value.__func__):
            return self._call(kind, value.__func__, value.__self__)
        if kind is functools.partial:
            return self._call(kind, value.func, *value.args, **value.keywords)
        if isinstance(value, tuple) and not members_of(value):
            return self._call(tuple.__new__, kind, tuple(tuple.__iter__(value)))
        in_c = {base for base in kind.__mro__ if is_builtin(base)}
        if in_c <= {object, SimpleNamespace} and not isinstance(value, Stepped | BoundRule | Mixed):
            slots = slots_of(value)
            members = members_of(value)
            return self._call(functools.partial(_instance, kind, tuple(slots)), members, *slots.values())
        raise Unsupported(Reason.OBJECT_ESCAPES, f"{a_or_an(type_of(value))} made inside outlives the call")


class Epilogue(Rebuilder):
    """What follows a successful run: `lines`, `stores` and then `closing`. The call gives `result`."""

    def __init__(self, tracer: Interpreter, result: Any) -> None:
        super().__init__(tracer, tracer.outside.boundary)
        self.lines += [*tracer.part(ErrorState).lines(), *tracer.part(Effects).finish()]
        self.later_prints = tracer.part(Printing).finish()
        self._keep_apart(self.store_everything())
        self.closing = [*(f"{name}.flush()" for name in self._outside.flushed), *self.later_prints]
        self.result = self._name(result)
        self.keep_identities()

    def effects(self) -> list[str]:
        """The lines that change something outside."""
        return [*map(self._line, self.stores), *self.closing]

    def _line(self, store: OutsideStore) -> str:
        how, owner, key, value = store
        is_item = how is operator.setitem  # the usual store is spared a call
        return f"{owner}[{key}] = {value}" if is_item else f"{self._constant(how)}({owner}, {key}, {value})"

    def _keep_apart(self, changed: set[int]) -> None:
        """Objects that were changed must be as distinct from their peers as they were in the trace."""
        script = self._outside.script
        peers: dict[type, list[tuple[str, int]]] = defaultdict(list)
        for value, source in self._outside.objects():
            if not source.unchanging:
                peers[type(value)].append((source.name, id(value)))
        for group in peers.values():
            names = [name for name, _ in group]
            suspects = [name for name, identity in group if identity in changed]
            if len(suspects) > MAX_PAIRED_OBJECTS:
                script.require_distinct(names)
                continue
            for pair in itertools.product(suspects, names):
                if pair[0] != pair[1] and not all(name in script.constants for name in pair):
                    script.guard(Test.DISTINCT, *map(Source, sorted(pair)))


def _instance(cls: type, slots: tuple[Any, ...], members: dict[str, Any] | None, *values: Any) -> Any:
    """An object with this state, made without running any of its class's code."""
    instance = blank(cls)
    if members:
        object.__getattribute__(instance, "__dict__").update(members)
    for slot, value in zip(slots, values):
        slot.__set__(instance, value)
    return instance
