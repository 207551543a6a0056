"""Guards each object that comes into the trace, and gives the value that stands for it.

Arrays and floats come in as parameters. A builtin container or a cell is represented by a `Mirror`.
Functions, classes, modules and instances represent themselves.
"""

import builtins
import enum
import functools
import operator
import types
from collections import defaultdict, deque
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from types import BuiltinFunctionType, CellType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from tracejit.device_arrays import is_on_device, may_be_on_device
from tracejit.errors import Unsupported, a_or_an
from tracejit.reasons import Reason
from tracejit.rules import Abstract, ShapedArray, find_rule, is_constant
from tracejit.tracing.outside.guards import Test, same
from tracejit.tracing.outside.parameters import Parameters
from tracejit.tracing.outside.sources import Access, Source, is_unchanging, is_users_class
from tracejit.tracing.outside.watches import WHOLE, Watches
from tracejit.tracing.python import hidden_calls, kinds
from tracejit.tracing.python.kinds import ATOMS, is_builtin, is_c_callable, is_method_in_c

MAX_READS = 10_000

_LAZY_IMPORT = getattr(types, "LazyImportType", None)


@dataclass
class Mirror:
    """A container from outside, and the `copy` that the trace is free to change.

    The copy starts closed and empty, so that storing to it or looking up one key does not tie the trace
    to the rest of the contents. Any other use must open it.
    """

    real: Any
    copy: Any
    source: Source
    original: Any = None  # the contents when opened
    consulted: set[Hashable] = field(default_factory=set)  # keys read while closed, or None for other parts

    def is_changed(self) -> bool:
        if type(self.copy) is CellType:
            return self.copy != CellType()
        now, before = (list(kinds.parts(each) or ()) for each in (self.copy, self.original))
        return len(now) != len(before) or not all(map(operator.is_, now, before))


def _limit_reads(count: int) -> None:
    if count > MAX_READS:
        raise Unsupported(Reason.TOO_MANY_OBJECTS, f"it reads over {MAX_READS:,} objects from outside")


class Admission(Parameters):
    """The second layer of `Outside`: it turns real objects into values, and knows where each came from."""

    def __init__(self, ints: dict[Hashable, set[int]]) -> None:
        super().__init__(ints)
        self.mirrors: dict[int, Mirror] = {}  # by the copy's id
        self.watches = Watches(self.script)
        self._places: dict[int, tuple[Any, Source, Any]] = {}  # by the value's id: it, its source, the object
        self._seen: dict[int, tuple[Any, Any, Source]] = {}  # by the real object's id
        self._reads: dict[str, tuple[str, Any]] = {}  # by the expression: its name in the script, its value

    def place(self, value: Any) -> Source | None:
        """Where a value was found, or None if it was made inside the trace."""
        if id(value) not in self._places and isinstance(value, enum.Enum):
            self.known(value)  # members are never made inside, but C code and keys hand them over
        entry = self._places.get(id(value))
        return None if entry is None else entry[1]

    def origin(self, value: Any) -> tuple[str, Any]:
        """The name and the real object of a value from outside. Guards may then run its methods."""
        _, source, real = self._places[id(value)]
        if isinstance(value, Abstract):  # the compiled code checks this too, but later
            self.script.guard(Test.TYPE, source, np.ndarray if type(real) is ShapedArray else type(real))
        return source.name, real

    def objects(self) -> Iterator[tuple[Any, Source]]:
        return ((value, source) for value, source, _ in self._places.values())

    def known(self, real: Any, unchanging: bool = False) -> Any:
        """The value for an object that is the same in every call."""
        return self.admit(real, self.script.source(real, unchanging))

    def load(self, source: Source, real: Any) -> Any:
        """The value for `real`, which is what the source gives now. Each call will read it again."""
        script = self.script
        if (expression := script.spell(source)) not in self._reads:
            named = source._replace(name=script.constant(real)) if source.unchanging else script.load(source)
            self._reads[expression] = named.name, self.admit(real, named)
        name, value = self._reads[expression]
        self.watches.add_read(source, name, real)
        return value

    def _load_attributes(self, owner: Source, real: Any, *names: str) -> list[Any]:
        return [self.load(owner.attribute(name), getattr(real, name)) for name in names]

    def admit(self, real: Any, source: Source) -> Any:
        """Guard an object, and give the value that stands for it. The source must have a name."""
        script, kind = self.script, type(real)
        _limit_reads(len(self._reads))
        if is_users_class(kind):
            script.guard_type(source, real)  # even that of a class can be assigned
            hidden_calls.require_transparent(script, kind)
        if kind is ShapedArray or (not source.static and self._is_run_time_number(real, source)):
            if kind is int:
                self.run_time_ints.add(source.name)
            return self._register(self._new_parameter(source.name, real), source, real)
        if kind in ATOMS or kinds.is_numpy_value(real):
            script.guard_value(source, real)
            return real
        if kind is _LAZY_IMPORT:
            script.guard_type(source, real)
            raise Unsupported(Reason.FIRST_IMPORT, "it uses a lazy import that has not been carried out yet")
        if isinstance(real, tuple) or kind in (slice, frozenset, MethodType) or is_method_in_c(real):
            return self._register(self._rebuild(real, source), source, real)
        if id(real) in self._seen:
            _, value, first = self._seen[id(real)]
            if not (script.is_constant(first) and script.is_constant(source)):
                script.guard(Test.IDENTITY, source, first)
            return value
        value, source = self._admit_object(real, source)
        self._seen[id(real)] = real, value, source
        return self._register(value, source, real)

    def admit_drawn(self, name: str, example: Any) -> Any:
        """The value for a new generator, array or number, which will be like the example."""
        if type(example) in (np.random.Generator, np.random.RandomState):
            return self._register(example, Source(name), example)
        return self._new_parameter(name, example, is_drawn=True)

    def _register(self, value: Any, source: Source, real: Any) -> Any:
        self._places.setdefault(id(value), (value, source, real))
        return value

    def _admit_object(self, real: Any, source: Source) -> tuple[Any, Source]:
        """For one that has an identity. Its source becomes a constant if that is what is guarded."""
        script, kind = self.script, type(real)
        if kind is np.memmap and real._mmap is not None:
            return self._admit_map(real, source), source
        if issubclass(kind, np.ndarray):
            return self._new_parameter(source.name, real), source
        if is_on_device(real):
            return self._admit_gpu_array(real, source), source
        if may_be_on_device(kind):
            script.guard(Test.FALSE, source.then(Access.APPLY, is_on_device))
        if kind is FunctionType and not find_rule(real):
            if is_unchanging(real.__globals__) and real.__closure__ is None:
                return real, script.guard_identity(source, real)._replace(static=True, unchanging=True)
            # Not by identity, since each run of a `def` or `lambda` makes another function.
            script.guard_type(source, real)
            return real, source._replace(unchanging=False)
        by_identity = type | ModuleType | BuiltinFunctionType | kinds.Wrapper | enum.Enum
        if isinstance(real, by_identity) or is_constant(real) or find_rule(real) or is_c_callable(real):
            return real, script.guard_identity(source, real)
        script.guard_type(source, real)
        if kind is functools.partial:
            function, args, keywords = self._load_attributes(source, real, "func", "args", "keywords")
            return functools.partial(function, *args, **self.open(keywords)), source
        if kind in kinds.MIRRORED:
            mirror = Mirror(real, self._empty_like(real, source), source)
            self.mirrors[id(mirror.copy)] = mirror
            return mirror.copy, source
        return real, source

    def _empty_like(self, real: Any, source: Source) -> Any:
        if type(real) is deque:
            return deque((), *self._load_attributes(source._replace(static=True), real, "maxlen"))
        if type(real) is defaultdict:
            return defaultdict(*self._load_attributes(source, real, "default_factory"))
        return type(real)()

    def _rebuild(self, real: Any, source: Source) -> Any:
        """An immutable object, with values in place of its parts."""
        script, kind = self.script, type(real)
        script.guard_type(source, real)
        if kind is frozenset:
            self._guard_keys(real, source)
            return real
        if kind is slice:
            return slice(*self._load_attributes(source, real, "start", "stop", "step"))
        if kind is MethodType:
            return MethodType(*self._load_attributes(source, real, "__func__", "__self__"))
        if kind is BuiltinFunctionType:
            script.guard(Test.EQUAL, source.attribute("__name__"), real.__name__)
            method = getattr(type(real.__self__), real.__name__)
            return MethodType(method, *self._load_attributes(source, real, "__self__"))
        if kind is tuple:
            return tuple(self._items(real, source))
        if is_builtin(kind) and all(type(item) in ATOMS for item in real):  # such as `sys.float_info`
            script.guard_identity(source, real)
            return real
        if is_builtin(kind) or (kind.__dictoffset__ and vars(real)):
            raise Unsupported(Reason.OBJECT_TYPE, f"{a_or_an(kind)} cannot be compiled")
        if kind.__dictoffset__:
            script.guard(Test.FALSE, source.attribute("__dict__"))
        return tuple.__new__(kind, self._items(real, source))

    def _items(self, reals: Any, sequence: Source) -> list[Any]:
        _limit_reads(len(reals))
        if sequence.unchanging:
            return [self.known(real, unchanging=True) for real in reals]
        items = self.script.unpack(sequence, map(sequence.item, range(len(reals))))
        for item, real in zip(items, reals):
            self._reads[item.name] = item.name, self.admit(real, item)
        return [self._reads[item.name][1] for item in items]

    def _guard_keys(self, real: Any, source: Source) -> None:
        keys = tuple(real)
        if all(type(key) is str for key in keys):
            self.script.guard(Test.STR_KEYS, source, keys)
        elif all(map(kinds.is_simple_key, keys)):
            self.script.guard(Test.KEYS, source, keys, same)
        else:
            raise Unsupported(Reason.OBJECT_TYPE, "a dict or set has keys other than numbers and strings")

    def is_closed(self, value: Any) -> bool:
        return id(value) in self.mirrors and self.mirrors[id(value)].original is None

    def open(self, value: Any) -> Any:
        """Fill in a mirror, under what has been stored to it. Other values pass through."""
        if self.is_closed(value):
            self._fill(self.mirrors[id(value)])
        self._keep_watching(value)
        return value

    def _fill(self, mirror: Mirror) -> None:
        real, copy, source = mirror.real, mirror.copy, mirror.source
        if type(real) in (list, deque):
            self.script.guard(Test.LENGTH, source, len(real))
            mirror.original = self._items(real, source)
            items = [*mirror.original, *copy]
            copy.clear()
            copy.extend(items)
        elif type(real) is set:
            self._guard_keys(real, source)
            mirror.original = set(real)
            copy.update(real)
            if list(copy) != list(real):
                raise Unsupported(Reason.OBJECT_TYPE, "the order of a set from outside cannot be reproduced")
        else:
            self._guard_keys(real, source)
            mirror.original = {key: self.load(source.item(key), item) for key, item in real.items()}
            stored = dict(copy)
            copy.clear()
            copy.update(mirror.original | stored)

    def _keep_watching(self, copy: Any, key: Hashable = WHOLE) -> None:
        """Watch a read that loads nothing: of an open mirror, the call's own store, or a missing key."""
        mirror = self.mirrors.get(id(copy))
        if mirror is None or not self.watches.covers(mirror.source):
            return
        if mirror.original is not None or type(copy) is CellType:
            self.watches.add_contents(mirror.source)
        elif key in copy or not (key in mirror.real or key in vars(builtins)):
            self.watches.add_key(mirror.source, key, stored=copy)
