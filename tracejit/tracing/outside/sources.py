"""Where outside objects are found, and which of them count as unchanging."""

import functools
import os
import sys
import sysconfig
from collections.abc import Hashable
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from tracejit.tracing.python.kinds import ATOMS, is_builtin, is_c_callable, is_method_in_c

_UNCHANGING = {"numpy", "builtins", "math", "cmath", "operator", "functools", "itertools", "tracejit"}
_LIBRARIES = (
    *(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib")),
    os.path.dirname(np.__file__) + os.sep,
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
    "<frozen ",
)


def is_library(file: str) -> bool:
    return file.startswith(_LIBRARIES)


def is_unchanging(namespace: dict[str, Any]) -> bool:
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


class Source(NamedTuple):
    """Where an outside object was found."""

    name: str  # in the script
    path: Hashable  # the same in every trace that finds an object by this route
    static: bool = False  # numbers here are specialised on, and never parameters
    unchanging: bool = False  # nothing here needs a guard
