"""The kinds of value that the tracer adds to those of the rules, and how to tell kinds apart."""

import enum
import functools
import operator
import sys
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import accumulate
from types import (
    BuiltinFunctionType,
    CellType,
    ClassMethodDescriptorType,
    EllipsisType,
    GeneratorType,
    MethodDescriptorType,
    MethodType,
    MethodWrapperType,
    NoneType,
    NotImplementedType,
    WrapperDescriptorType,
)
from typing import Any

import numpy as np

from tracejit.errors import Unsupported, a_or_an
from tracejit.hlo import Instruction
from tracejit.reasons import Reason
from tracejit.rules import Abstract, BoundRule, is_constant

ATOMS = frozenset({NoneType, bool, int, float, complex, str, bytes, range, EllipsisType, NotImplementedType})
MAPPINGS = frozenset({dict, OrderedDict, defaultdict})
SETS = frozenset({set, frozenset, type({}.keys()), type(OrderedDict().keys())})
VIEWS = frozenset(map(type, ({}.values(), {}.items(), OrderedDict().values(), OrderedDict().items())))
CONTAINERS = frozenset({tuple, list, deque}) | MAPPINGS | SETS | VIEWS
# An outside object of one of these types is represented by a copy, which the trace may change.
MIRRORED = (list, deque, dict, OrderedDict, defaultdict, set, CellType)
C_METHODS = (MethodDescriptorType, WrapperDescriptorType, ClassMethodDescriptorType)
MEMOISED = type(functools.cache(abs))

_IMMUTABLE_TYPE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE


class Raised(Unsupported):
    """The trace met an exception, which the plain function probably raises too."""

    def __init__(self, error: Any) -> None:
        super().__init__(Reason.RAISES, f"tracing it raised {type(error).__name__}")
        self.error = error


class Wrapper:
    """A callable that does what its `__wrapped__` does, so the tracer may step into that."""

    __slots__ = ()
    __wrapped__: Callable[..., Any]


class Stepped:
    """An iterator whose items come from traced code."""

    function: Any = None  # the generator function, if one made it

    def __iter__(self) -> Any:
        return self

    def __next__(self) -> Any:
        raise NotImplementedError


@dataclass(eq=False)
class Text:
    """A string made from run-time values, as `function(*args, **kwargs)` once the program has run."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


@dataclass(eq=False)
class OpenRange:
    """A range with bounds that are known only at run time. Only a `for` loop can leave them so."""

    start: Any
    stop: Any
    step: Any

    def known(self) -> range:
        return range(*map(operator.index, (self.start, self.stop, self.step)))

    def lazily(self, order: Callable[[range], Iterator[int]]) -> Iterator[int]:
        yield from order(self.known())


@dataclass(eq=False)
class Mixed:
    """One of several values of different kinds, such as a float or None. `tag` says which."""

    tag: Instruction
    options: tuple[Any, ...]


class Split(Unsupported):
    """The step that met this value has to be taken once for each of its options."""

    def __init__(self, mixed: Mixed) -> None:
        super().__init__(Reason.VARYING_TYPE, "the type of a value that is used here depends on the data")
        self.mixed = mixed


def definite(value: Any) -> Any:
    """The value itself. For a `Mixed`, the step is taken again for each of its options."""
    if type(value) is Mixed:
        raise Split(value)
    return value


def type_of(value: Any) -> type:
    """What `type()` gives for the object that the value stands for."""
    if type(definite(value)) is OpenRange:
        return range
    if isinstance(value, Abstract):
        return value.python_type
    if isinstance(value, Stepped):
        return GeneratorType
    if isinstance(value, BoundRule):
        return BuiltinFunctionType
    if type(value) is MethodType and isinstance(value.__func__, C_METHODS):
        return MethodWrapperType if type(value.__func__) is WrapperDescriptorType else BuiltinFunctionType
    return str if type(value) is Text else type(value)


def is_builtin(cls: type) -> bool:
    """Whether the class is written in C and cannot be changed."""
    return bool(cls.__flags__ & _IMMUTABLE_TYPE)


def derives(cls: type, base: type) -> bool:
    """`issubclass` as Python's own machinery means it, with no say for a metaclass."""
    return type.__subclasscheck__(base, cls)


def is_atom(value: Any) -> bool:
    """Whether C code may do anything with the value: it is known, and holds nothing that can change."""
    return type(value) in ATOMS or type(value) is type or is_constant(value)


def is_numpy_value(real: Any) -> bool:
    """A dtype, or a scalar that is neither a view nor of a subclass with state of its own."""
    if isinstance(real, np.generic):
        return is_builtin(type(real)) and not isinstance(real, np.void)
    return isinstance(real, np.dtype)


def is_method_in_c(real: Any) -> bool:
    """Such as `weights.dot` or `log.append`, whose receiver has to come in like any other object."""
    return type(real) is BuiltinFunctionType and isinstance(real.__self__, (np.ndarray, *MIRRORED))


def is_c_callable(real: Any) -> bool:
    """Descriptors and callables that are written in C, whose state no guard could follow."""
    kind = type(real)
    return is_builtin(kind) and kind is not functools.partial and (callable(real) or hasattr(kind, "__get__"))


def is_simple_key(key: Any) -> bool:
    if type(key) is tuple:
        return all(map(is_simple_key, key))
    return type(key) in ATOMS or isinstance(key, type | enum.Enum) or is_constant(key)


def parts(value: Any) -> Iterator[Any] | None:
    """What a builtin container holds, or None for any other value."""
    kind = type(value)
    if kind in MAPPINGS:
        return (part for item in value.items() for part in item)
    if kind is slice:
        return iter((value.start, value.stop, value.step))
    if isinstance(value, tuple):
        return tuple.__iter__(value)
    return iter(value) if kind in CONTAINERS else None


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """A copy of nested tuples, lists, dicts and slices, with `function` applied to all else."""
    kind = type(value)
    if kind is dict:
        return {key: map_leaves(function, item) for key, item in value.items()}
    if (items := parts(value)) is None or not (kind in (list, slice) or isinstance(value, tuple)):
        return function(value)
    mapped = [map_leaves(function, item) for item in items]
    return mapped if kind is list else slice(*mapped) if kind is slice else tuple.__new__(kind, mapped)


def describe(callee: Any) -> str:
    """A callee's name for messages, in the outermost module that offers it."""
    has_hook = any("__getattr__" in vars(base) for base in type(callee).__mro__)
    name = None if has_hook else getattr(callee, "__qualname__", None) or getattr(callee, "__name__", None)
    if not isinstance(name, str):
        return f"{a_or_an(type(callee))}"
    home, first = str(getattr(callee, "__module__", None) or "builtins"), name.partition(".")[0]
    modules = home, "builtins", *accumulate(home.lstrip("_").split("."), "{}.{}".format)
    members = {each: getattr(sys.modules.get(each), "__dict__", {}).get(first) for each in modules}
    module = next((each for each in modules[1:] if members[each] is members[home]), home.partition("._")[0])
    return name if module == "builtins" else f"{module}.{name}"
