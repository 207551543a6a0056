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

from tracejit.tracing.outside.guard_script import Script
from tracejit.tracing.outside.guards import Test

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


def patch_in_force(script: Script) -> str | None:
    """A name that has been patched. The script's guards then hold until the patch is undone."""
    for members, name, value in _ORIGINALS:
        if members.get(name) is not value:
            script.guard(Test.DISTINCT, script.source(members.get).call(name), value)
            return f"{members['__name__']}.{name}"
    return None
