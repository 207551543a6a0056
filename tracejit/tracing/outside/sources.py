"""Where outside objects are found, and which of them count as unchanging."""

from __future__ import annotations

import enum
import functools
import os
import sys
import sysconfig
from collections.abc import Callable, Hashable
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from tracejit.tracing.python.kinds import ATOMS, is_builtin, is_c_callable, is_method_in_c

ABSENT: Any = object()  # what a lookup gives if it finds nothing

_UNCHANGING = {"numpy", "builtins", "math", "cmath", "operator", "functools", "itertools", "tracejit"}
_LIBRARIES = (
    *(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib")),
    os.path.dirname(np.__file__) + os.sep,
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
    "<frozen ",
)


def is_library(file: str) -> bool:
    """Whether this source file came with Python or with an installed package."""
    return file.startswith(_LIBRARIES)


def is_unchanging(namespace: dict[str, Any]) -> bool:
    """Whether these are the globals of a module, such as NumPy, whose own reads need no guards."""
    name = namespace.get("__name__")
    if type(name) is not str or name.partition(".")[0] not in _UNCHANGING:
        return False
    return getattr(sys.modules.get(name), "__dict__", None) is namespace


def _is_numpys(cls: type) -> bool:
    return str(cls.__module__).partition(".")[0] == "numpy"


def is_unchanging_class(cls: type) -> bool:
    return is_builtin(cls) or _is_numpys(cls)


def is_users_class(cls: type) -> bool:
    return not is_unchanging_class(cls) and str(cls.__module__).partition(".")[0] != "tracejit"


def is_unchanging_object(real: Any) -> bool:
    """Whether guarding its identity is enough, as it is for nearly all that those modules hold."""
    kind = type(real)
    if kind is FunctionType:
        return is_unchanging(real.__globals__)
    if isinstance(real, np.ndarray) or kind in (MethodType, functools.partial) or is_method_in_c(real):
        return False
    return kind in ATOMS or issubclass(kind, type | ModuleType) or _is_numpys(kind) or is_c_callable(real)


# Gives the text for a source or for a constant: a name in the script, or words for the user.
Spell = Callable[[Any], str]


class Access(enum.Enum):
    """One step from an owner to another object, by a key."""

    ARGUMENT = enum.auto()  # the key is a position or a keyword
    ATTRIBUTE = enum.auto()
    ITEM = enum.auto()
    GLOBAL = enum.auto()  # an item of a module's or a class's namespace
    FIELD = enum.auto()  # the key is a descriptor, such as a slot
    CONTAINS = enum.auto()
    APPLY = enum.auto()  # the key is a function of the owner, such as `len`
    CALL = enum.auto()  # the owner is a function, and the key has its arguments and keywords


class Source(NamedTuple):
    """How each call finds an outside object. It is a tree, whose leaves are the arguments and constants."""

    name: str  # of the script's variable or constant that holds it; empty if none does
    path: Hashable = None  # the same in every trace that finds an object by this route
    static: bool = False  # numbers here are specialised on, and never parameters
    unchanging: bool = False  # nothing here needs a guard
    access: Access | None = None
    owner: Any = None  # a source
    key: Any = None

    def then(self, access: Access, key: Any) -> Source:
        """The source that is one step further on."""
        path = self.path, access, key
        return Source("", path, self.static, self.unchanging, access=access, owner=self, key=key)

    def attribute(self, name: str) -> Source:
        return self.then(Access.ATTRIBUTE, name)

    def item(self, key: Any) -> Source:
        return self.then(Access.ITEM, key)

    def call(self, /, *args: Any, **kwargs: Any) -> Source:
        """Each argument is a source or a constant."""
        return self.then(Access.CALL, (args, kwargs))

    def render(self, spell: Spell) -> str:
        """The Python expression for its last step."""
        owner = spell(self.owner)
        match self.access:
            case Access.ATTRIBUTE:
                return f"{owner}.{self.key}"
            case Access.FIELD:
                return f"{spell(self.key)}.__get__({owner})"
            case Access.CONTAINS:
                return f"{spell(self.key)} in {owner}"
            case Access.APPLY:
                return f"{spell(self.key)}({owner})"
            case Access.CALL:
                args, kwargs = self.key
                keywords = (f"**{{{spell(name)}: {spell(value)}}}" for name, value in kwargs.items())
                return f"{owner}({', '.join([*map(spell, args), *keywords])})"
        return f"{owner}[{spell(self.key)}]"

    def describe(self, spell: Spell) -> str:
        """Its last step as the user would write it."""
        match self.access, self.owner:
            case Access.ARGUMENT, _:
                return self.key if type(self.key) is str else f"argument {self.key}"
            case Access.GLOBAL, _:
                return str(self.key)
            case Access.FIELD, owner:
                return f"{spell(owner)}.{self.key.__name__}"
            case Access.ITEM, Source(access=Access.ATTRIBUTE, owner=instance, key="__dict__"):
                return f"{spell(instance)}.{self.key}"
        return self.render(spell)


ARGS, KWARGS = Source("args"), Source("kwargs")
