"""Everything that existed before the call. Each read of it leaves a guard, and nothing is written.

Arrays and floats come in as parameters. A builtin container or a cell is represented by a mirror: a real
object of its type that the trace is free to change. A mirror starts empty, so that storing to it or
looking up one key does not tie the trace to the rest of the contents. Any other use must `open` it.
Functions, classes, modules and instances represent themselves.
"""

import builtins
import dis
import enum
import functools
import operator
import sys
import types
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, MethodType, ModuleType, NoneType
from typing import Any

import numpy as np

from tracejit import signals
from tracejit.device_arrays import DeviceArray, borrow, can_borrow, is_on_device, may_be_on_device
from tracejit.errors import DeviceError, Unsupported
from tracejit.hlo import ELEMENT_TYPES, Instruction
from tracejit.rules import Abstract, Boundary, ShapedArray, find_rule, is_constant
from tracejit.tracing.outside.guard_script import Script, same
from tracejit.tracing.outside.sources import (
    Source,
    is_library,
    is_unchanging,
    is_unchanging_class,
    is_unchanging_object,
    is_users_class,
)
from tracejit.tracing.outside.watches import WHOLE, ContainerWatch, Watch, is_data
from tracejit.tracing.python.hidden_calls import require_transparent
from tracejit.tracing.python.kinds import (
    ATOMS,
    MIRRORED,
    Wrapper,
    is_builtin,
    is_c_callable,
    is_method_in_c,
    is_numpy_value,
    is_simple_key,
    parts,
)

ABSENT: Any = object()
# An int that has been compiled for this many values is then treated as data, where that is possible.
MAX_INT_VALUES = 8
MAX_PARAMETERS = 1000
MAX_READS = 10_000

_LAZY_IMPORT = getattr(types, "LazyImportType", None)


def _handles_exceptions(code: CodeType) -> bool:
    return dis.opmap["PUSH_EXC_INFO"] in code.co_code[::2]


def _holds_names(real: Any) -> bool:
    return type(real) is CellType or real is sys.modules or (type(real) is dict and "__name__" in real)


@dataclass
class Mirror:
    real: Any
    copy: Any
    place: Source
    original: Any = None  # the contents when opened
    consulted: set[Hashable] = field(default_factory=set)  # keys read while closed, or None for other parts

    def is_changed(self) -> bool:
        if type(self.copy) is CellType:
            return self.copy != CellType()
        now, before = (list(parts(each) or ()) for each in (self.copy, self.original))
        return len(now) != len(before) or not all(map(operator.is_, now, before))


class Outside:
    def __init__(self, ints: dict[Hashable, set[int]]) -> None:
        """`ints` has the ints found by each path in earlier traces."""
        self.script = Script()
        self.boundary = Boundary()
        self.ints = ints
        self.inputs: list[tuple[str, Any]] = []  # the name and value of each parameter
        self.run_time_ints: set[str] = set()  # the parameters that are ints, and not specialised on
        self.unspecialisable: set[str] = set()  # those that have had too many values to be specialised on
        self.drawn: set[str] = set()  # the parameters that each call makes after its guards
        self.maps: dict[int, str] = {}  # the memmaps that parameters are views of, by their numbers
        self.on_gpu = False
        self.gpu_array: str | None = None  # the first parameter that is one, which the results will be like
        self.flushed: dict[str, None] = {}
        self.refused_array: tuple[str, Any] | None = None
        self.mirrors: dict[int, Mirror] = {}  # by the copy's id
        # Stores to slots and classes: (the owner's id, a descriptor or a name) -> the owner, the value.
        self.stores: dict[tuple[int, Any], tuple[Any, Any]] = {}
        self._places: dict[int, tuple[Any, Source, Any]] = {}  # by the value's id: it, its place, the object
        self._seen: dict[int, tuple[Any, Any, Source]] = {}  # by the real object's id
        self._reads: dict[str, Any] = {}
        self._read_names: dict[str, str] = {}
        self._watchers, self.watches_all = 0, False
        self._own_flag: int | None = None
        self.watches: list[Watch] = []  # one for each read that has to be watched
        self._lookups: dict[tuple[int, str, int], Any] = {}

    def place(self, value: Any) -> Source | None:
        """None for what was made inside the trace."""
        if id(value) not in self._places and isinstance(value, enum.Enum):
            self.known(value)  # members are never made inside, but C code and keys hand them over
        entry = self._places.get(id(value))
        return None if entry is None else entry[1]

    def origin(self, value: Any) -> tuple[str, Any]:
        """The name and the real object of a value from outside. Guards may then run its methods."""
        _, place, real = self._places[id(value)]
        if isinstance(value, Abstract):  # the compiled code checks this too, but later
            self._miss_if(
                place, "type({}) is not {}", value.python_type if type(real) is ShapedArray else type(real)
            )
        return place.name, real

    def objects(self) -> Iterator[tuple[Any, Source]]:
        return ((value, place) for value, place, _ in self._places.values())

    def has_read_data(self) -> bool:
        """Whether the trace depends on more than its arguments, and which code the names lead to."""
        if not all(callable(value) or isinstance(value, ModuleType) for value in self._reads.values()):
            return True
        looked_into = (m.real for m in self.mirrors.values() if m.consulted or m.original is not None)
        return not all(map(_holds_names, looked_into))

    def is_changed(self, real: Any) -> bool:
        """Whether the trace has stored to this container."""
        seen = self._seen.get(id(real))
        return seen is not None and self.mirrors[id(seen[1])].is_changed()

    # Guards

    def _miss_if(self, place: Source, condition: str, *constants: Any) -> None:
        if not place.unchanging:
            self.script.miss_if(condition.format(place.name, *map(self.script.constant, constants)))

    def _is_known(self, place: Source) -> bool:
        return place.name in self.script.constants

    def _guard_type(self, real: Any, place: Source) -> None:
        if not self._is_known(place) or not is_builtin(type(real)):
            self._miss_if(place, "type({}) is not {}", type(real))

    def _guard_identity(self, real: Any, place: Source) -> Source:
        if not self._is_known(place):
            self._miss_if(place, "{} is not {}", real)
        return place._replace(name=self.script.constant(real))

    def _guard_value(self, real: Any, place: Source) -> None:
        if type(real) in (int, str):
            self._miss_if(place, "{0} is not {1} and (type({0}) is not {2} or {0} != {1})", real, type(real))
        elif real is None or type(real) is bool:
            self._guard_identity(real, place)
        else:
            self._miss_if(place, "{0} is not {1} and not {2}({0}, {1})", real, same)

    def guard_value(self, name: str, real: Any) -> None:
        self._guard_value(real, Source(name, None))

    def pin(self, value: Any) -> None:
        """Serve only calls that have this very object."""
        if place := self.place(value):
            self._guard_identity(value, place)

    def identical(self, first: Any, second: Any) -> bool:
        """Whether two different values from outside stand for one object."""
        if self.place(first) is None or self.place(second) is None:
            return False
        _, places, reals = zip(self._places[id(first)], self._places[id(second)])
        names, answer = [place.name for place in places], reals[0] is reals[1]
        if not all(name in self.script.constants for name in names):
            self.script.miss_if((" is not " if answer else " is ").join(names))
        return answer

    def guard_call(self, function: Callable[..., Any], *args: Any) -> None:
        """Serve only calls at which this function of constants gives what it gives now."""
        function_name, answer, *names = map(self.script.constant, (function, function(*args), *args))
        self.script.miss_if(f"{function_name}({', '.join(names)}) != {answer}")

    def specialise(self, parameter: Instruction) -> Any:
        name, real = self.inputs[parameter.attrs["number"]]
        if isinstance(real, ShapedArray):
            raise Unsupported("its structure depends on the contents of an array, and only a shape was given")
        if type(real) is DeviceArray:
            raise Unsupported("a shape or Python's control flow depends on the contents of a GPU array")
        if name in self.drawn:
            raise Unsupported("a shape or Python's control flow depends on a random draw or the time")
        if name in self.unspecialisable:
            raise Unsupported("a shape or Python's control flow depends on an int that keeps changing")
        real = real.copy() if type(real) is np.ndarray else real
        self.guard_value(name, real)
        self.run_time_ints.discard(name)
        return real

    # Watches

    @contextmanager
    def watching(self) -> Iterator[None]:
        """What is read in this context is read again and again, while others may change it."""
        self.forget_lookups()
        self._watchers += 1
        try:
            yield
        finally:
            self._watchers -= 1

    def _keep_watching(self, mirrored: Any, key: Hashable = WHOLE) -> None:
        """For a read that may find what the call has stored itself, or nothing, or an opened container."""
        mirror, constant = self.mirrors.get(id(mirrored)), self.script.constant
        if mirror is None or mirror.place.unchanging or not (self._watchers or self.watches_all):
            return
        name = mirror.place.name
        if mirror.original is not None or type(mirrored) is CellType:
            self.watches.append(Watch(f"{constant(ContainerWatch.of)}({name})", name, WHOLE, False))
        elif key in mirrored or not (key in mirror.real or key in vars(builtins)):
            found = None if key in mirrored else constant(ABSENT)
            expression = f"{constant(dict.get)}({name}, {constant(key)}, {constant(ABSENT)})"
            self.watches.append(Watch(expression, name, key, type(mirrored.get(key)) is bool, found))
            self._own_flag = len(self.watches) if self.watches[-1].is_flag else None

    def has_just_read_own_flag(self) -> bool:
        """Whether the latest read, since this was last asked, was of a bool that the call has stored."""
        own_flag, self._own_flag = self._own_flag, None
        return own_flag == len(self.watches)

    # Objects coming in

    def known(self, real: Any, unchanging: bool = False) -> Any:
        """The value for an object that is the same in every call."""
        return self.admit(real, Source(self.script.constant(real), id(real), unchanging, unchanging))

    def namespace(self, real: dict[str, Any]) -> dict[str, Any]:
        seen = self._seen.get(id(real))
        return seen[1] if seen and self._is_known(seen[2]) else self.known(real, is_unchanging(real))

    def watch(self, members: Mapping[str, Any], name: str) -> None:
        """Serve only calls at which this name, in one of NumPy's modules or classes, has not been patched."""
        owner, key = self.script.constant(members), self.script.constant(name)
        if name in members:
            self.script.miss_if(f"{owner}[{key}] is not {self.script.constant(members[name])}")
        else:
            self.script.miss_if(f"{key} in {owner}")

    def patchable(self, members: dict[str, Any], name: str) -> Any:
        """A name in a module that counts as unchanging, or ABSENT. What a patch has put there may change."""
        if name in members and not is_unchanging_object(members[name]):
            return self.read(
                Source(self.script.constant(members), id(members)), "{}[{}]", members[name], name
            )
        self.watch(members, name)
        return self.known(members[name], unchanging=True) if name in members else ABSENT

    def read(self, owner: Source, route: str, real: Any, key: Hashable = None) -> Any:
        """The value for `real`, which is what `route.format(owner, key)` gives."""
        expression = route.format(owner.name, self.script.constant(key))
        if expression not in self._reads:
            name = self.script.constant(real) if owner.unchanging else self.script.read(expression)
            place = owner._replace(name=name, path=(owner.path, route, key))
            self._read_names[expression], self._reads[expression] = name, self.admit(real, place)
        if (self._watchers or self.watches_all) and not owner.unchanging and route != "{}" and is_data(real):
            is_whole = key is None or route == "{1}({0})"
            is_flag = (
                type(real) is bool or key is len or (bool(self._watchers) and type(real) in (NoneType, str))
            )
            found = self._read_names[expression]
            self.watches.append(Watch(expression, owner.name, WHOLE if is_whole else key, is_flag, found))
        return self._reads[expression]

    def read_call(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any], real: Any) -> Any:
        """The value for `real`, which a pure function of constants gives."""
        constant = self.script.constant
        keywords = (f"**{{{constant(name)}: {constant(value)}}}" for name, value in kwargs.items())
        expression = f"{constant(function)}({', '.join([*map(constant, args), *keywords])})"
        return self.read(Source(expression, id(function), static=True), "{}", real)

    def admit(self, real: Any, place: Source) -> Any:
        """Guard an object, and give the value that stands for it."""
        kind = type(real)
        if len(self._reads) > MAX_READS:
            raise Unsupported(f"it reads more than {MAX_READS:,} Python objects from outside")
        if is_users_class(kind):
            self._guard_type(real, place)  # even that of a class can be assigned
            require_transparent(self.script, kind)
        if not place.static and self._varies(real, place):
            return self._parameter(real, place)
        if kind in ATOMS or is_numpy_value(real):
            self._guard_value(real, place)
            return real
        if kind is _LAZY_IMPORT:
            self._guard_type(real, place)
            raise Unsupported("it uses a lazy import that has not been carried out yet")
        if kind is ShapedArray:
            return self._parameter(real, place)
        if isinstance(real, tuple) or kind in (slice, frozenset, MethodType) or is_method_in_c(real):
            return self._register(self._rebuild(real, place), place, real)
        if id(real) in self._seen:
            _, value, first = self._seen[id(real)]
            if not (self._is_known(first) and self._is_known(place)):
                self.script.miss_if(f"{place.name} is not {first.name}")
            return value
        value, place = self._admit_object(real, place)
        self._seen[id(real)] = real, value, place
        return self._register(value, place, real)

    def admit_drawn(self, name: str, example: Any) -> Any:
        """The value for a new generator, array or number, which will be like the example."""
        if type(example) in (np.random.Generator, np.random.RandomState):
            return self._register(example, Source(name, None), example)
        self.drawn.add(name)
        return self._input(name, example)

    def _register(self, value: Any, place: Source, real: Any) -> Any:
        self._places.setdefault(id(value), (value, place, real))
        return value

    def _varies(self, real: Any, place: Source) -> bool:
        if type(real) is int and -(2**63) <= real < 2**63:
            (seen := self.ints.setdefault(place.path, set())).add(real)
            if len(seen) > MAX_INT_VALUES:
                self.unspecialisable.add(place.name)
            return len(seen) > 1
        if isinstance(real, np.generic):
            return real.dtype in ELEMENT_TYPES and type(real) is real.dtype.type
        return type(real) in (float, complex)

    def _input(self, name: str, real: Any) -> Abstract:
        if len(self.inputs) == MAX_PARAMETERS:
            raise Unsupported(f"it reads more than {MAX_PARAMETERS:,} separate arrays and numbers")
        self.refused_array = name, real
        value = self.boundary.input(real)
        self.refused_array = None
        self.inputs.append((name, real))
        return value

    def _parameter(self, real: Any, place: Source) -> Abstract:
        value = self._input(place.name, real)
        if type(real) is int:
            self.run_time_ints.add(place.name)
        return self._register(value, place, real)

    def _admit_map(self, real: Any, place: Source) -> Abstract:
        self.script.miss_if(
            f"type({place.name}) is not {self.script.constant(np.memmap)} or {place.name}._mmap is None"
        )
        name = self.script.read(f"{self.script.constant(np.asarray)}({place.name})")
        value: Any = self._input(name, np.asarray(real))
        value.is_memmap, self.maps[len(self.inputs) - 1] = True, place.name
        return value

    def _admit_gpu_array(self, real: Any, place: Source) -> Abstract:
        self._guard_type(real, place)
        try:
            array = borrow(real)
        except DeviceError as error:
            self._miss_if(place, "{1}({0})", can_borrow)
            if type(place.path) is tuple:  # it is no argument, so the plain function may use it as it is
                raise Unsupported(str(error)) from None
            raise
        name = self.script.read(f"{self.script.constant(borrow)}({place.name})")
        self.on_gpu, self.gpu_array = True, self.gpu_array or name
        return self._input(name, array)

    def _admit_object(self, real: Any, place: Source) -> tuple[Any, Source]:
        kind = type(real)
        if kind is np.memmap and real._mmap is not None:
            return self._admit_map(real, place), place
        if issubclass(kind, np.ndarray):
            return self._parameter(real, place), place
        if is_on_device(real):
            return self._admit_gpu_array(real, place), place
        if may_be_on_device(kind):
            self._miss_if(place, "{1}({0})", is_on_device)
        if kind is FunctionType and not find_rule(real):
            unchanging = is_unchanging(real.__globals__)
            if unchanging and real.__closure__ is None:
                return real, self._guard_identity(real, place)._replace(static=True, unchanging=True)
            # Not by identity, since each run of a `def` or `lambda` makes another function.
            self._guard_type(real, place)
            return real, place._replace(unchanging=False)
        by_identity = type | ModuleType | BuiltinFunctionType | Wrapper | enum.Enum
        if isinstance(real, by_identity) or is_constant(real) or find_rule(real) or is_c_callable(real):
            return real, self._guard_identity(real, place)
        self._guard_type(real, place)
        if kind is functools.partial:
            function, args, keywords = (
                self.read(place, "{}." + part, getattr(real, part)) for part in ("func", "args", "keywords")
            )
            return functools.partial(function, *args, **self.open(keywords)), place
        if kind in MIRRORED:
            mirror = Mirror(real, self._empty_like(real, place), place)
            self.mirrors[id(mirror.copy)] = mirror
            return mirror.copy, place
        return real, place

    def _empty_like(self, real: Any, place: Source) -> Any:
        if type(real) is deque:
            return deque(maxlen=self.read(place._replace(static=True), "{}.maxlen", real.maxlen))
        if type(real) is defaultdict:
            return defaultdict(self.read(place, "{}.default_factory", real.default_factory))
        return type(real)()

    def _rebuild(self, real: Any, place: Source) -> Any:
        """An immutable object, with values in place of its parts."""
        kind = type(real)
        self._guard_type(real, place)
        if kind is frozenset:
            self._guard_keys(real, place)
            return real
        if kind is slice:
            bounds = ("start", "stop", "step")
            return slice(*(self.read(place, "{}." + part, getattr(real, part)) for part in bounds))
        if kind is MethodType:
            function = self.read(place, "{}.__func__", real.__func__)
            return MethodType(function, self.read(place, "{}.__self__", real.__self__))
        if kind is BuiltinFunctionType:
            self._miss_if(place, "{}.__name__ != {}", real.__name__)
            method = getattr(type(real.__self__), real.__name__)
            return MethodType(method, self.read(place, "{}.__self__", real.__self__))
        if kind is tuple:
            return tuple(self._items(real, place))
        if is_builtin(kind) and all(type(item) in ATOMS for item in real):  # such as `sys.float_info`
            self._guard_identity(real, place)
            return real
        if is_builtin(kind) or (kind.__dictoffset__ and vars(real)):
            raise Unsupported(f"a {kind.__name__} cannot be compiled")
        if kind.__dictoffset__:
            self._miss_if(place, "{}.__dict__")
        return tuple.__new__(kind, self._items(real, place))

    def _items(self, reals: Any, place: Source, route: str = "{}") -> list[Any]:
        if len(reals) > MAX_READS:
            raise Unsupported(f"it reads more than {MAX_READS:,} Python objects from outside")
        if place.unchanging:
            return [self.known(real, unchanging=True) for real in reals]
        names = self.script.unpack(route.format(place.name), len(reals))
        values = []
        for number, (name, real) in enumerate(zip(names, reals)):
            self._reads[name] = self.admit(real, place._replace(name=name, path=(place.path, number)))
            values.append(self._reads[name])
        return values

    def _guard_keys(self, real: Any, place: Source) -> None:
        keys = tuple(real)
        if all(type(key) is str for key in keys):
            self._miss_if(place, "tuple({}) != {}", keys)
        elif all(map(is_simple_key, keys)):
            self._miss_if(place, "not {1}(tuple({0}), {2})", same, keys)
        else:
            raise Unsupported("a dict or set from outside has keys other than numbers and strings")

    # Mirrors

    def is_closed(self, value: Any) -> bool:
        return id(value) in self.mirrors and self.mirrors[id(value)].original is None

    def open(self, value: Any) -> Any:
        """Fill in a mirror, under what has been stored to it. Other values pass through."""
        if not self.is_closed(value):
            self._keep_watching(value)
            return value
        mirror = self.mirrors[id(value)]
        real, place = mirror.real, mirror.place
        if type(real) in (list, deque):
            self._miss_if(place, "len({}) != {}", len(real))
            mirror.original = self._items(real, place)
            items = [*mirror.original, *value]
            value.clear()
            value.extend(items)
        elif type(real) is set:
            self._guard_keys(real, place)
            mirror.original = set(real)
            value.update(real)
            if list(value) != list(real):
                raise Unsupported("the order of a set from outside cannot be reproduced")
        else:
            self._guard_keys(real, place)
            mirror.original = {key: self.read(place, "{}[{}]", item, key) for key, item in real.items()}
            stored = dict(value)
            value.clear()
            value.update(mirror.original | stored)
        self._keep_watching(value)
        return value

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
            return self.read(mirror.place, "{}.cell_contents", mirror.real.cell_contents)
        mirror.consulted.add(key)
        if type(mirrored) is defaultdict and key in mirror.real:  # a guard must not add the key
            self._miss_if(mirror.place, "{1} not in {0}", key)
        if key in mirror.real:
            return self.read(mirror.place, "{}[{}]", mirror.real[key], key)
        self._miss_if(mirror.place, "{1} in {0}", key)
        return ABSENT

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
            return self.read(mirror.place, "{}[{}]", mirror.real[position], position)
        return ABSENT

    def measure(self, value: Any, function: Callable[[Any], int]) -> Any:
        """The `len` or `bool` of what a closed mirror held before the call."""
        mirror = self.mirrors[id(value)]
        mirror.consulted.add(None)
        return self.read(mirror.place, "{1}({0})", function(mirror.real), function)

    def has(self, members: set[Any], key: Hashable) -> bool:
        """Whether a closed set has this member."""
        mirror = self.mirrors[id(members)]
        return self.read(mirror.place, "{1} in {0}", key in mirror.real, key)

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
        if place := self.place(function):
            self._miss_if(place, "{}.__code__ is not {}", code)
            if self._is_known(place):
                closure = tuple(map(self.known, closure))
            else:
                self._miss_if(place, "{}.__globals__ is not {}", function.__globals__)
                closure = tuple(
                    self.read(place, "{}.__closure__[{}]", cell, n) for n, cell in enumerate(closure)
                )
        return code, self.namespace(function.__globals__), closure

    def default(self, function: FunctionType, key: int | str) -> Any:
        """A default, by its name or by its negative position, or ABSENT."""
        part = "__kwdefaults__" if isinstance(key, str) else "__defaults__"
        try:
            real = getattr(function, part)[key]
        except (TypeError, LookupError):
            return ABSENT
        place = self.place(function)
        return self.read(place, "{}." + part + "[{}]", real, key) if place else real

    def bases(self, cls: type) -> tuple[type, ...]:
        if not is_unchanging_class(cls):
            self._miss_if(Source(self.script.constant(cls), None), "{}.__mro__ is not {}", cls.__mro__)
        return cls.__mro__

    def lookup(self, cls: type, name: str, start: int = 0) -> Any:
        """An attribute as it is stored in the class or its bases from number `start` on, or ABSENT."""
        key = id(cls), name, start
        if key not in self._lookups:
            self._lookups[key] = ABSENT
            for base in self.bases(cls)[start:]:
                members, unchanging = vars(base), is_unchanging_class(base)
                if (id(base), name) in self.stores:
                    self._lookups[key] = self.stores[id(base), name][1]
                    break
                if is_builtin(base) and name in members and callable(members[name]):
                    self._lookups[key] = members[name]
                    break
                place = Source(self.script.constant(members), id(base), unchanging, unchanging)
                if name in members:
                    self._lookups[key] = self.read(place, "{}[{}]", members[name], name)
                    break
                self._miss_if(place, "{1} in {0}", name)
        return self._lookups[key]

    def store_in_class(self, cls: type, name: str, value: Any) -> None:
        if is_unchanging_class(cls) or name.startswith("__"):
            raise Unsupported(f"setting {cls.__name__}.{name} cannot be compiled")
        self.stores[id(cls), name] = cls, value
        self.forget_lookups()

    def forget_lookups(self) -> None:
        self._lookups.clear()
