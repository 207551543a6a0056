"""Runs one story twice, under CPython and under tracejit, and compares all that it shows.

A story is a generator function. It takes the decorator to use, and yields what it wants compared.
"""

import contextlib
import io
import warnings
from collections import deque
from types import SimpleNamespace

import numpy as np

import tracejit


def snapshot(value):
    """Equal only for values of the same types and bits."""
    kind = type(value)
    if isinstance(value, np.ndarray):
        return kind.__name__, value.dtype, value.shape, repr(value.tolist())
    if isinstance(value, dict):
        return kind.__name__, snapshot(list(value.items()))
    if isinstance(value, list | tuple | deque):
        return kind.__name__, [snapshot(item) for item in value]
    if kind is SimpleNamespace or kind.__repr__ is object.__repr__:
        return kind.__name__, snapshot(getattr(value, "__dict__", None))
    return kind.__name__, repr(value)


def outcome(function, *args, **kwargs):
    """The result, or else the exception."""
    try:
        return function(*args, **kwargs)
    except (tracejit.CompileError, tracejit.FallbackWarning):
        raise
    except Exception as error:
        return error


def _shown(story, jit):
    with contextlib.redirect_stdout(io.StringIO()) as printed, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.filterwarnings("error", ".*compiling it raised")  # a fault, which a fallback would hide
        return [(snapshot(value), printed.getvalue()) for value in story(jit)]


def compare(story, compiles):
    """`compiles` says whether every call must be served by compiled code, or may fall back."""
    made = []

    def jit(function):
        made.append(tracejit.jit(function, strict=compiles))
        return made[-1]

    wanted = _shown(story, lambda function: function)
    assert wanted
    assert _shown(story, jit) == wanted
    assert not (compiles and any(function.cache_info().fallbacks for function in made))


def compiled(story):
    """Makes a test of a story in which nothing may fall back."""

    def test():
        compare(story, compiles=True)

    return test


def faithful(story):
    """Makes a test of a story in which calls may fall back."""

    def test():
        compare(story, compiles=False)

    return test
