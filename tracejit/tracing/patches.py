"""Keeps the compiler from running while a function that it is itself written in has been replaced."""

import builtins
import cmath
import functools
import itertools
import math
import operator

import numpy as np

from tracejit.errors import Unsupported
from tracejit.tracing.outside import Outside

# Shells, debuggers and tests often replace these builtins, and no result is computed with them.
_INTERACTIVE = {
    "breakpoint",
    "copyright",
    "credits",
    "display",
    "exit",
    "help",
    "input",
    "license",
    "open",
    "print",
    "quit",
}
_ORIGINALS = [
    (vars(module), name, value)
    for module in (builtins, cmath, functools, itertools, math, operator, np, np.linalg)
    for name, value in vars(module).items()
    if not name.startswith("_") and name not in _INTERACTIVE and (callable(value) or type(value) is float)
]


def require_no_patch(outside: Outside) -> None:
    """A rule would take the patch for the real function, and so would the code that folds constants."""
    for members, name, value in _ORIGINALS:
        if members.get(name) is not value:
            now = f"{outside.script.constant(members)}.get({outside.script.constant(name)})"
            outside.script.miss_if(f"{now} is {outside.script.constant(value)}")
            raise Unsupported(f"{members['__name__']}.{name} has been patched")
