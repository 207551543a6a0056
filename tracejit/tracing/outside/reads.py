"""Everything that existed before the call. Each read of it leaves a guard, and nothing is written."""

import dis
import sys
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from contextlib import AbstractContextManager
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from tracejit import signals
from tracejit.errors import Unsupported
from tracejit.reasons import Reason
from tracejit.tracing.outside.admission import Admission
from tracejit.tracing.outside.guards import Test
from tracejit.tracing.outside.sources import (
    ABSENT,
    Access,
    is_library,
    is_unchanging,
    is_unchanging_class,
    is_unchanging_object,
)
from tracejit.tracing.python.kinds import is_builtin


def _handles_exceptions(code: CodeType) -> bool:
    return dis.opmap["PUSH_EXC_INFO"] in code.co_code[::2]


def _holds_names(real: Any) -> bool:
    return type(real) is CellType or real is sys.modules or (type(real) is dict and "__name__" in real)


class Outside(Admission):
    """What the tracer reads containers, modules, functions and classes through, one part at a time."""

    def __init__(self, ints: dict[Hashable, set[int]]) -> None:
        super().__init__(ints)
        # Stores to slots and classes: (the owner's id, a descriptor or a name) -> the owner, the value.
        self.stores: dict[tuple[int, Any], tuple[Any, Any]] = {}
        self._lookups: dict[tuple[int, str, int], Any] = {}

    def has_read_data(self) -> bool:
        """Whether the trace depends on more than its arguments, and which code the names lead to."""
        if not all(callable(value) or isinstance(value, ModuleType) for _, value in self._reads.values()):
            return True
        looked_into = (m.real for m in self.mirrors.values() if m.consulted or m.original is not None)
        return not all(map(_holds_names, looked_into))

    def is_changed(self, real: Any) -> bool:
        """Whether the trace has stored to this container."""
        seen = self._seen.get(id(real))
        return seen is not None and self.mirrors[id(seen[1])].is_changed()

    def watching(self) -> AbstractContextManager[None]:
        """For the body of a loop, whose reads have to be repeated while it runs."""
        self.forget_lookups()
        return self.watches.in_loop()

    def forget_lookups(self) -> None:
        self._lookups.clear()

    # Identities and calls

    def pin(self, value: Any) -> None:
        """Serve only calls that have this very object."""
        if source := self.place(value):
            self.script.guard_identity(source, value)

    def identical(self, first: Any, second: Any) -> bool:
        """Whether two different values from outside stand for one object."""
        if self.place(first) is None or self.place(second) is None:
            return False
        _, sources, reals = zip(self._places[id(first)], self._places[id(second)])
        answer = reals[0] is reals[1]
        if not all(map(self.script.is_constant, sources)):
            self.script.guard(Test.IDENTITY if answer else Test.DISTINCT, *sources)
        return answer

    def guard_call(self, function: Callable[..., Any], *args: Any) -> None:
        """Serve only calls at which this function of constants gives what it gives now."""
        self.script.guard(Test.EQUAL, self.script.source(function).call(*args), function(*args))

    def read_call(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any], real: Any) -> Any:
        """The value for `real`, which a pure function of constants gives."""
        return self.load(self.script.source(function).call(*args, **kwargs)._replace(static=True), real)

    # Modules

    def namespace(self, real: dict[str, Any]) -> dict[str, Any]:
        """The mirror of a module's globals."""
        seen = self._seen.get(id(real))
        return seen[1] if seen and self.script.is_constant(seen[2]) else self.known(real, is_unchanging(real))

    def guard_unpatched(self, members: Mapping[str, Any], name: str) -> None:
        """Serve only calls at which this name, in one of NumPy's modules or classes, has not been patched."""
        owner = self.script.source(members)
        if name in members:
            self.script.guard(Test.IDENTITY, owner.then(Access.GLOBAL, name), members[name])
        else:
            self.script.guard(Test.LACKS, owner, name)

    def patchable(self, members: dict[str, Any], name: str) -> Any:
        """A name in a module that counts as unchanging, or ABSENT. What a patch has put there may change."""
        if name in members and not is_unchanging_object(members[name]):
            return self.load(self.script.source(members).then(Access.GLOBAL, name), members[name])
        self.guard_unpatched(members, name)
        return self.known(members[name], unchanging=True) if name in members else ABSENT

    # Parts of closed mirrors

    def item(self, mapping: dict[Any, Any], key: Hashable) -> Any:
        """One item of a dict, mirrored or not, or ABSENT."""
        self._keep_watching(mapping, key)
        if key in mapping or not self.is_closed(mapping):
            return mapping.get(key, ABSENT)
        return self.unstored(mapping, key)

    def unstored(self, mirrored: Any, key: Hashable) -> Any:
        """What a closed mirror of a dict or a cell has where nothing has been stored to it, or ABSENT."""
        mirror = self.mirrors[id(mirrored)]
        if type(mirrored) is CellType:
            mirror.consulted.add(None)
            return self.load(mirror.source.attribute("cell_contents"), mirror.real.cell_contents)
        mirror.consulted.add(key)
        if key not in mirror.real:
            self.script.guard(Test.LACKS, mirror.source, key)
            return ABSENT
        if type(mirrored) is defaultdict:  # a guard must not add the key
            self.script.guard(Test.HAS, mirror.source, key)
        access = Access.GLOBAL if _holds_names(mirror.real) else Access.ITEM
        return self.load(mirror.source.then(access, key), mirror.real[key])

    def element(self, items: list[Any], position: int) -> Any:
        """One item of a closed mirror, or ABSENT where it cannot be had without opening the list."""
        if not self.is_closed(items):
            return ABSENT
        if -len(items) <= position < 0:
            return items[position]
        mirror = self.mirrors[id(items)]
        mirror.consulted.add(None)
        position += len(items) if position < 0 else 0
        if -len(mirror.real) <= position < len(mirror.real):
            return self.load(mirror.source.item(position), mirror.real[position])
        return ABSENT

    def measure(self, value: Any, function: Callable[[Any], int]) -> Any:
        """The `len` or `bool` of what a closed mirror held before the call."""
        mirror = self.mirrors[id(value)]
        mirror.consulted.add(None)
        return self.load(mirror.source.then(Access.APPLY, function), function(mirror.real))

    def has(self, members: set[Any], key: Hashable) -> bool:
        """Whether a closed set has this member."""
        mirror = self.mirrors[id(members)]
        return self.load(mirror.source.then(Access.CONTAINS, key), key in mirror.real)

    def cell_contents(self, cell: CellType) -> Any:
        if id(cell) in self.mirrors and cell == CellType():
            return self.unstored(cell, 0)
        self._keep_watching(cell)
        return cell.cell_contents

    # Functions and classes

    def parts(self, function: FunctionType) -> tuple[CodeType, dict[str, Any], tuple[CellType, ...]]:
        """A function's code, globals and closure."""
        code, closure = function.__code__, function.__closure__ or ()
        if _handles_exceptions(code) and not is_library(code.co_filename):
            signals.may_be_caught()
        if source := self.place(function):
            self.script.guard(Test.IDENTITY, source.attribute("__code__"), code)
            if self.script.is_constant(source):
                closure = tuple(map(self.known, closure))
            else:
                self.script.guard(Test.IDENTITY, source.attribute("__globals__"), function.__globals__)
                cells = source.attribute("__closure__")
                closure = tuple(self.load(cells.item(number), cell) for number, cell in enumerate(closure))
        return code, self.namespace(function.__globals__), closure

    def default(self, function: FunctionType, key: int | str) -> Any:
        """A default, by its name or by its negative position, or ABSENT."""
        part = "__kwdefaults__" if isinstance(key, str) else "__defaults__"
        try:
            real = getattr(function, part)[key]
        except (TypeError, LookupError):
            return ABSENT
        source = self.place(function)
        return self.load(source.attribute(part).item(key), real) if source else real

    def bases(self, cls: type) -> tuple[type, ...]:
        if not is_unchanging_class(cls):
            self.script.guard(Test.IDENTITY, self.script.source(cls).attribute("__mro__"), cls.__mro__)
        return cls.__mro__

    def lookup(self, cls: type, name: str, start: int = 0) -> Any:
        """An attribute as it is stored in the class or its bases from number `start` on, or ABSENT."""
        key = id(cls), name, start
        if key not in self._lookups:
            self._lookups[key] = self._first_member(self.bases(cls)[start:], name)
        return self._lookups[key]

    def _first_member(self, classes: tuple[type, ...], name: str) -> Any:
        for cls in classes:
            members = vars(cls)
            if (id(cls), name) in self.stores:
                return self.stores[id(cls), name][1]
            if is_builtin(cls) and name in members and callable(members[name]):
                return members[name]
            # Each `vars` is a new object, so the path has to start at the class.
            source = self.script.source(members, is_unchanging_class(cls))._replace(path=id(cls))
            if name in members:
                return self.load(source.then(Access.GLOBAL, name), members[name])
            self.script.guard(Test.LACKS, source, name)
        return ABSENT

    def store_in_class(self, cls: type, name: str, value: Any) -> None:
        if is_unchanging_class(cls) or name.startswith("__"):
            raise Unsupported(Reason.EFFECT, f"setting {cls.__name__}.{name} cannot be compiled")
        self.stores[id(cls), name] = cls, value
        self.forget_lookups()
