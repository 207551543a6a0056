"""Everything that existed before the call. Each read of it leaves a guard, and nothing is written.

Arrays and floats come in as parameters. A list, dict, set or cell is represented by a mirror: a real
object of its type that the trace is free to change. A mirror starts empty, so that storing to it or
looking up one key does not tie the trace to the rest of the contents. Any other use must `open` it.
Functions, classes, modules and instances represent themselves.
"""

import enum
import functools
import os
import sys
import sysconfig
from collections import OrderedDict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from tracejit.errors import Unsupported
from tracejit.hlo import ELEMENT_TYPES, Instruction
from tracejit.rules import Abstract, Boundary, ShapedArray, find_rule, is_constant
from tracejit.tracing.script import Script, same
from tracejit.tracing.values import ATOMS, Wrapper, is_builtin

ABSENT: Any = object()
MAX_PARAMETERS = 1000
MAX_READS = 10_000

_MIRRORED = (list, dict, OrderedDict, set, CellType)
_UNCHANGING = {"numpy", "builtins", "math", "cmath", "operator", "functools", "itertools", "tracejit"}
_LIBRARIES = (
    *(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib")),
    os.path.dirname(np.__file__) + os.sep,
    os.path.dirname(__file__) + os.sep,
    "<frozen ",
)


def is_library(file: str) -> bool:
    return file.startswith(_LIBRARIES)


def _is_unchanging(namespace: dict[str, Any]) -> bool:
    name = namespace.get("__name__")
    if type(name) is not str or name.partition(".")[0] not in _UNCHANGING:
        return False
    return getattr(sys.modules.get(name), "__dict__", None) is namespace


def _is_unchanging_class(cls: type) -> bool:
    return is_builtin(cls) or str(cls.__module__).partition(".")[0] == "numpy"


class Place(NamedTuple):
    """Where an outside object was found."""

    name: str  # in the script
    path: Hashable  # the same in every trace that finds an object by this route
    static: bool = False  # numbers here are specialised on, and never parameters
    unchanging: bool = False  # nothing here needs a guard


@dataclass
class Mirror:
    real: Any
    copy: Any
    place: Place
    original: Any = None  # the contents when opened


class Outside:
    def __init__(self, ints: dict[Hashable, int | None]) -> None:
        """`ints` has the int found by each path in earlier traces, or None where it has changed."""
        self.script = Script()
        self.boundary = Boundary()
        self.ints = ints
        self.inputs: list[tuple[str, Any]] = []  # the name and value of each parameter
        self.has_int_parameters = False
        self.refused_array: tuple[str, Any] | None = None
        self.mirrors: dict[int, Mirror] = {}  # by the copy's id
        # Stores to slots and classes: (the owner's id, a descriptor or a name) -> the owner, the value.
        self.stores: dict[tuple[int, Any], tuple[Any, Any]] = {}
        self._places: dict[int, tuple[Any, Place]] = {}  # by the id of the value in the trace
        self._seen: dict[int, tuple[Any, Any, Place]] = {}  # by the real object's id
        self._reads: dict[str, Any] = {}
        self._lookups: dict[tuple[int, str, int], Any] = {}

    def place(self, value: Any) -> Place | None:
        """None for what was made inside the trace."""
        entry = self._places.get(id(value))
        return None if entry is None else entry[1]

    def objects(self) -> Iterator[tuple[Any, Place]]:
        return iter(self._places.values())

    # Guards

    def _miss_if(self, place: Place, condition: str, *constants: Any) -> None:
        if not place.unchanging:
            self.script.miss_if(condition.format(place.name, *map(self.script.constant, constants)))

    def _is_known(self, place: Place) -> bool:
        return place.name in self.script.constants

    def _guard_type(self, real: Any, place: Place) -> None:
        if not self._is_known(place) or not is_builtin(type(real)):
            self._miss_if(place, "type({}) is not {}", type(real))

    def _guard_identity(self, real: Any, place: Place) -> Place:
        if not self._is_known(place):
            self._miss_if(place, "{} is not {}", real)
        return place._replace(name=self.script.constant(real))

    def _guard_value(self, real: Any, place: Place) -> None:
        if type(real) in (int, str):
            self._miss_if(place, "{0} is not {1} and (type({0}) is not {2} or {0} != {1})", real, type(real))
        elif real is None or type(real) is bool:
            self._guard_identity(real, place)
        else:
            self._miss_if(place, "{0} is not {1} and not {2}({0}, {1})", real, same)

    def pin(self, value: Any) -> None:
        """Serve only calls that have this very object."""
        if place := self.place(value):
            self._guard_identity(value, place)

    def identical(self, first: Any, second: Any) -> bool:
        """Whether two different values from outside stand for one object."""
        places = [self.place(first), self.place(second)]
        if None in places:
            return False
        names = [place.name for place in places if place]
        reals = dict(self.inputs)
        answer = all(name in reals for name in names) and reals[names[0]] is reals[names[1]]
        if not all(name in self.script.constants for name in names):
            self.script.miss_if((" is not " if answer else " is ").join(names))
        return answer

    def specialise(self, parameter: Instruction) -> Any:
        name, real = self.inputs[parameter.attrs["number"]]
        if isinstance(real, ShapedArray):
            raise Unsupported("its structure depends on the contents of an array, and only a shape was given")
        real = real.copy() if type(real) is np.ndarray else real
        self._guard_value(real, Place(name, None))
        return real

    # Objects coming in

    def known(self, real: Any, unchanging: bool = False) -> Any:
        """The value for an object that is the same in every call."""
        return self.admit(real, Place(self.script.constant(real), id(real), unchanging, unchanging))

    def namespace(self, real: dict[str, Any]) -> dict[str, Any]:
        seen = self._seen.get(id(real))
        return seen[1] if seen and self._is_known(seen[2]) else self.known(real, _is_unchanging(real))

    def read(self, owner: Place, route: str, real: Any, key: Hashable = None) -> Any:
        """The value for `real`, which is what `route.format(owner, key)` gives."""
        expression = route.format(owner.name, self.script.constant(key))
        if expression not in self._reads:
            name = self.script.constant(real) if owner.unchanging else self.script.read(expression)
            place = owner._replace(name=name, path=(owner.path, route, key))
            self._reads[expression] = self.admit(real, place)
        return self._reads[expression]

    def admit(self, real: Any, place: Place) -> Any:
        """Guard an object, and give the value that stands for it."""
        kind = type(real)
        if len(self._reads) > MAX_READS:
            raise Unsupported(f"it reads more than {MAX_READS:,} Python objects from outside")
        if not place.static and self._varies(real, place):
            return self._parameter(real, place)
        if kind in ATOMS or isinstance(real, np.generic | np.dtype) and not isinstance(real, np.void):
            self._guard_value(real, place)
            return real
        if kind is ShapedArray:
            return self._parameter(real, place)
        if isinstance(real, tuple) or kind in (slice, frozenset, MethodType):
            return self._register(self._rebuild(real, place), place)
        if id(real) in self._seen:
            _, value, first = self._seen[id(real)]
            if not (self._is_known(first) and self._is_known(place)):
                self.script.miss_if(f"{place.name} is not {first.name}")
            return value
        value, place = self._admit_object(real, place)
        self._seen[id(real)] = real, value, place
        return self._register(value, place)

    def _register(self, value: Any, place: Place) -> Any:
        self._places.setdefault(id(value), (value, place))
        return value

    def _varies(self, real: Any, place: Place) -> bool:
        if type(real) is int and -(2**63) <= real < 2**63:
            if self.ints.setdefault(place.path, real) != real:
                self.ints[place.path] = None
                self.has_int_parameters = True
            return self.ints[place.path] is None
        if isinstance(real, np.generic):
            return real.dtype in ELEMENT_TYPES and type(real) is real.dtype.type
        return type(real) in (float, complex)

    def _parameter(self, real: Any, place: Place) -> Abstract:
        if len(self.inputs) == MAX_PARAMETERS:
            raise Unsupported(f"it reads more than {MAX_PARAMETERS:,} separate arrays and numbers")
        self.refused_array = place.name, real
        value = self.boundary.input(real)
        self.refused_array = None
        self.inputs.append((place.name, real))
        return self._register(value, place)

    def _admit_object(self, real: Any, place: Place) -> tuple[Any, Place]:
        kind = type(real)
        if issubclass(kind, np.ndarray):
            return self._parameter(real, place), place
        if kind is FunctionType and not find_rule(real):
            unchanging = _is_unchanging(real.__globals__)
            if unchanging and real.__closure__ is None:
                return real, self._guard_identity(real, place)._replace(static=True, unchanging=True)
            # Not by identity, since each run of a `def` or `lambda` makes another function.
            self._guard_type(real, place)
            return real, place._replace(unchanging=False)
        by_identity = type | ModuleType | BuiltinFunctionType | Wrapper | enum.Enum
        if isinstance(real, by_identity) or is_constant(real) or find_rule(real) or _is_c_callable(real):
            return real, self._guard_identity(real, place)
        self._guard_type(real, place)
        if kind is functools.partial:
            function, args, keywords = (
                self.read(place, "{}." + part, getattr(real, part)) for part in ("func", "args", "keywords")
            )
            return functools.partial(function, *args, **self.open(keywords)), place
        if kind in _MIRRORED:
            mirror = Mirror(real, kind(), place)
            self.mirrors[id(mirror.copy)] = mirror
            return mirror.copy, place
        return real, place

    def _rebuild(self, real: Any, place: Place) -> Any:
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
        if kind is tuple:
            return tuple(self._items(real, place))
        if is_builtin(kind) or getattr(real, "__dict__", None) or kind.__iter__ is not tuple.__iter__:
            raise Unsupported(f"a {kind.__name__} cannot be compiled")
        if hasattr(real, "__dict__"):
            self._miss_if(place, "{}.__dict__")
        return tuple.__new__(kind, self._items(real, place))

    def _items(self, reals: Any, place: Place, route: str = "{}") -> list[Any]:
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

    def _guard_keys(self, real: Any, place: Place) -> None:
        keys = tuple(real)
        if all(type(key) is str for key in keys):
            self._miss_if(place, "tuple({}) != {}", keys)
        elif all(map(_is_simple_key, keys)):
            self._miss_if(place, "not {1}(tuple({0}), {2})", same, keys)
        else:
            raise Unsupported("a dict or set from outside has keys other than numbers and strings")

    # Mirrors

    def is_closed(self, value: Any) -> bool:
        return id(value) in self.mirrors and self.mirrors[id(value)].original is None

    def open(self, value: Any) -> Any:
        """Fill in a mirror, under what has been stored to it. Other values pass through."""
        if not self.is_closed(value):
            return value
        mirror = self.mirrors[id(value)]
        real, place = mirror.real, mirror.place
        if type(real) is list:
            self._miss_if(place, "len({}) != {}", len(real))
            mirror.original = self._items(real, place)
            value[:0] = mirror.original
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
        return value

    def item(self, mapping: dict[Any, Any], key: Hashable) -> Any:
        """One item of a dict, mirrored or not, or ABSENT."""
        if key in mapping or not self.is_closed(mapping):
            return mapping.get(key, ABSENT)
        mirror = self.mirrors[id(mapping)]
        if key in mirror.real:
            return self.read(mirror.place, "{}[{}]", mirror.real[key], key)
        self._miss_if(mirror.place, "{1} in {0}", key)
        return ABSENT

    def element(self, items: list[Any], position: int) -> Any:
        """One item of a list, mirrored or not."""
        if self.is_closed(items) and not items:
            real, place = self.mirrors[id(items)].real, self.mirrors[id(items)].place
            if -len(real) <= position < len(real):
                return self.read(place, "{}[{}]", real[position], position)
        return self.open(items)[position]

    def cell_contents(self, cell: CellType) -> Any:
        if id(cell) in self.mirrors and cell == CellType():
            mirror = self.mirrors[id(cell)]
            return self.read(mirror.place, "{}.cell_contents", mirror.real.cell_contents)
        return cell.cell_contents

    # Functions and classes

    def parts(self, function: FunctionType) -> tuple[CodeType, dict[str, Any], tuple[CellType, ...]]:
        """A function's code, globals and closure."""
        code, closure = function.__code__, function.__closure__ or ()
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
        if not _is_unchanging_class(cls):
            self._miss_if(Place(self.script.constant(cls), None), "{}.__mro__ is not {}", cls.__mro__)
        return cls.__mro__

    def lookup(self, cls: type, name: str, start: int = 0) -> Any:
        """An attribute as it is stored in the class or its bases from number `start` on, or ABSENT."""
        key = id(cls), name, start
        if key not in self._lookups:
            self._lookups[key] = ABSENT
            for base in self.bases(cls)[start:]:
                members, unchanging = vars(base), _is_unchanging_class(base)
                if (id(base), name) in self.stores:
                    self._lookups[key] = self.stores[id(base), name][1]
                    break
                if is_builtin(base) and name in members and callable(members[name]):
                    self._lookups[key] = members[name]
                    break
                place = Place(self.script.constant(members), id(base), unchanging, unchanging)
                if name in members:
                    self._lookups[key] = self.read(place, "{}[{}]", members[name], name)
                    break
                self._miss_if(place, "{1} in {0}", name)
        return self._lookups[key]

    def store_in_class(self, cls: type, name: str, value: Any) -> None:
        if _is_unchanging_class(cls) or name.startswith("__"):
            raise Unsupported(f"setting {cls.__name__}.{name} cannot be compiled")
        self.stores[id(cls), name] = cls, value
        self._lookups.clear()


def _is_c_callable(real: Any) -> bool:
    """Descriptors and callables that are written in C, whose state no guard could follow."""
    kind = type(real)
    return is_builtin(kind) and kind is not functools.partial and (callable(real) or hasattr(kind, "__get__"))


def _is_simple_key(key: Any) -> bool:
    if type(key) is tuple:
        return all(map(_is_simple_key, key))
    return type(key) in ATOMS or isinstance(key, type | enum.Enum) or is_constant(key)
