"""Refuses objects whose own Python would be run behind the tracer's back: by C code, or by the tracer's."""

from collections.abc import Collection
from types import FunctionType, GenericAlias
from typing import Any

from tracejit.errors import Unsupported, a_or_an
from tracejit.reasons import Reason
from tracejit.tracing.outside.guard_script import Script
from tracejit.tracing.outside.guards import Test
from tracejit.tracing.outside.sources import is_library, is_unchanging_class
from tracejit.tracing.python.kinds import C_METHODS


def _special(names: str) -> frozenset[str]:
    return frozenset(f"__{name}__" for name in names.split())


_DISGUISES = _special("getattribute class")  # `isinstance` runs these
_EQUALITY = _special("eq hash")
_SEQUENCE = _special(
    "len iter getitem contains index int float complex"
    " array array_ufunc array_function array_interface array_priority"
)
_READINGS = _SEQUENCE | _EQUALITY | _special("repr str format bool ne lt le gt ge round floor ceil trunc")


def _overrides(cls: type, names: Collection[str]) -> dict[str, Any]:
    """Those of these special methods that the user's classes among its bases define."""
    bases = (vars(base) for base in reversed(cls.__mro__) if not is_unchanging_class(base))
    found = {name: members[name] for members in bases for name in names if name in members}
    return {name: x for name, x in found.items() if not (type(x) in C_METHODS and x.__name__ == name)}


def _refuse_any(cls: type, overrides: Collection[str]) -> None:
    if overrides:
        detail = f"this use of {a_or_an(cls)}, which defines {min(overrides)}, cannot be compiled"
        raise Unsupported(Reason.OBJECT_TYPE, detail)


def _guard_no_new_method(script: Script, cls: type) -> None:
    for base in cls.__mro__:
        if not is_unchanging_class(base) and base.__module__ != "enum":
            script.guard(Test.LENGTH, script.source(vars(base)), len(vars(base)))


def require_transparent(script: Script, cls: type) -> None:
    """For the class of any object that the trace holds. Tuples are taken apart like builtin ones."""
    _refuse_any(cls, _overrides(cls, _DISGUISES | _EQUALITY if issubclass(cls, type) else _DISGUISES))
    _refuse_any(type(cls), _overrides(type(cls), _DISGUISES | _EQUALITY))
    if issubclass(cls, tuple):
        _refuse_any(cls, _overrides(cls, _SEQUENCE))
        _guard_no_new_method(script, cls)


def require_inert(script: Script, cls: type, is_key: bool = False) -> None:
    """For the class of a tuple, an enum's member or a class that is handed to C code."""
    overrides = _overrides(cls, _EQUALITY if is_key else _READINGS).items()
    _refuse_any(cls, [name for name, method in overrides if not is_librarys(method)])
    _guard_no_new_method(script, cls)


def is_librarys(method: Any) -> bool:
    """Whether a special method came with Python or with an installed package."""
    method = method.__func__ if type(method) is classmethod else method
    if type(method) is FunctionType:
        return is_library(method.__code__.co_filename)
    return type(method) in C_METHODS or method is GenericAlias
