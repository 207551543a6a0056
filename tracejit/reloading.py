"""Lets IPython's `%autoreload` give new code to jitted functions, as it does to plain ones."""

import sys
from types import FunctionType
from typing import Any

from tracejit.tracing import Wrapper


def _bare(function: Any) -> Any:
    return _bare(function.__wrapped__) if isinstance(function, Wrapper) else function


def _has_wrapper(*functions: Any) -> bool:
    are_functions = all(type(_bare(function)) is FunctionType for function in functions)
    return are_functions and any(isinstance(function, Wrapper) for function in functions)


def _update(old: Any, new: Any) -> None:
    sys.modules[_AUTORELOAD].update_function(_bare(old), _bare(new))


_AUTORELOAD, _RULE = "IPython.extensions.autoreload", (_has_wrapper, _update)


def follow_reloads() -> None:
    """A reload makes the new functions before it updates the old, so `jit` calls this in good time."""
    rules = getattr(sys.modules.get(_AUTORELOAD), "UPDATE_RULES", None)
    if rules is not None and _RULE not in rules:
        rules.append(_RULE)
