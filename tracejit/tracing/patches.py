"""Keeps the compiler from running while a function that it is itself written in has been replaced."""

import builtins
import cmath
import functools
import itertools
import math
import operator
from types import ModuleType
from typing import Any

import numpy as np

from tracejit.errors import Unsupported
from tracejit.tracing.outside import Outside

# Shells, debuggers and tests often replace these builtins, and no result is computed with them.
_INTERACTIVE = ("breakpoint", "input", "print")


def _is_relied_on(module: ModuleType, name: str, value: Any) -> bool:
    if module is builtins and (name in _INTERACTIVE or getattr(value, "__module__", None) != "builtins"):
        return False  # what a shell adds comes and goes
    return not name.startswith("_") and (callable(value) or type(value) is float)


_ORIGINALS = [
    (vars(module), name, value)
    for module in (builtins, cmath, functools, itertools, math, operator, np, np.linalg)
    for name, value in vars(module).items()
    if _is_relied_on(module, name, value)
]


def require_no_patch(outside: Outside) -> None:
    """A rule would take the patch for the real function, and so would the code that folds constants."""
    for members, name, value in _ORIGINALS:
        if members.get(name) is not value:
            now = f"{outside.script.constant(members)}.get({outside.script.constant(name)})"
            outside.script.miss_if(f"{now} is {outside.script.constant(value)}")
            raise Unsupported(f"{members['__name__']}.{name} has been patched")
