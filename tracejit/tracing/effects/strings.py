"""Strings and `print`. A string made from run-time values is put together after the program has run."""

import io
import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from tracejit.errors import Unsupported, a_or_an
from tracejit.reasons import Reason
from tracejit.rules import Array, Number, Scalar
from tracejit.tracing.effects.printing import Printing
from tracejit.tracing.interpreter import Interpreter
from tracejit.tracing.models.model_table import family, model
from tracejit.tracing.python.kinds import CONTAINERS, Text, map_leaves, type_of
from tracejit.tracing.python.object_model import load, special


def _example(value: Any) -> Any:
    """An awkward object of the same type: some formats fail only on NaN, or on ints out of range."""
    if isinstance(value, Array | Scalar | Number):
        element = np.array(math.nan if value.dtype.kind in "fc" else -1).astype(value.dtype)[()]
        if value.dtype.kind == "u":
            element = value.dtype.type(min(int(element), sys.maxunicode + 1))
        if isinstance(value, Array):
            return np.broadcast_to(element, value.shape)
        return value.python_type(element)
    return "" if type(value) is Text else value


def make(tracer: Interpreter, function: Callable[..., str], /, *args: Any, **kwargs: Any) -> str | Text:
    """Call a function that makes a string: now if its arguments are known, and else after the run."""
    late = Array | Scalar | Number | Text
    if not any(isinstance(leaf, late) for leaf in tracer.leaves((args, kwargs))):
        return tracer.native(function, *tracer.plain(args), **tracer.plain(kwargs))

    tracer.require_inert((args, kwargs))

    def as_it_is_now(value: Any) -> Any:
        if isinstance(value, Array):
            return tracer.call(load(tracer, value, "copy"))
        if type(value) in CONTAINERS and type(value) is not frozenset:  # map_leaves has not copied it
            raise Unsupported(Reason.PYTHON_FEATURE, f"it formats {a_or_an(type(value))} beside arrays")
        return value if isinstance(value, late) else tracer.plain(value)

    args, kwargs = map_leaves(as_it_is_now, (args, kwargs))
    function(*map_leaves(_example, args), **map_leaves(_example, kwargs))  # so that it cannot fail later
    return Text(function, args, kwargs)


@family(str, repr, ascii)
def _convert(tracer: Interpreter, function: Any, value: Any = "", /) -> Any:
    if function is str and type_of(value) is str:
        return value
    name = "__repr__"
    if function is str and tracer.outside.lookup(type_of(value), "__str__") is not object.__str__:
        name = "__str__"
    if method := special(tracer, value, name):
        if function is ascii:
            raise Unsupported(Reason.PYTHON_FEATURE, f"it calls ascii() on {a_or_an(type(value))}")
        return _checked(tracer.call(method))
    if isinstance(value, BaseException) and tracer.outside.place(value) is None:
        return _convert_error(tracer, function, value)
    return make(tracer, function, value)


def _convert_error(tracer: Interpreter, function: Any, error: BaseException) -> Any:
    tracer.require_verbatim(error)
    cls = type(error)
    method = tracer.outside.lookup(cls, "__str__" if function is str else "__repr__")
    if method not in (BaseException.__str__, BaseException.__repr__, KeyError.__str__):  # which show `args`
        raise Unsupported(Reason.PYTHON_FEATURE, f"it reads the message of {a_or_an(cls)}")
    return make(tracer, lambda *args: function(Exception.__new__(cls, *args)), *error.args)


@model(format)
def _format(tracer: Interpreter, value: Any, specification: Any = "", /) -> Any:
    specification = tracer.plain(specification)
    if method := special(tracer, value, "__format__"):
        return _checked(tracer.call(method, specification))
    if not specification and not issubclass(type_of(value), np.ndarray | np.generic):
        return tracer.call(str, value)
    return make(tracer, format, value, specification)


def _checked(string: Any) -> Any:
    if type_of(string) is not str:
        raise TypeError("a string conversion returned something other than a string")
    return string


@model(str.format)
def _fill(tracer: Interpreter, template: str, /, *args: Any, **kwargs: Any) -> Any:
    return make(tracer, str.format, template, *args, **kwargs)


@model(str.join)
def _join(tracer: Interpreter, separator: str, items: Any, /) -> Any:
    return make(tracer, str.join, separator, tracer.call(tuple, items))


@model(print)
def _print(
    tracer: Interpreter,
    /,
    *values: Any,
    sep: Any = None,
    end: Any = None,
    file: Any = None,
    flush: Any = False,
) -> None:
    # Any other file might run Python code that expects to see the effects in their order.
    if file is not None and not (isinstance(file, io.IOBase) and tracer.outside.place(file)):
        raise Unsupported(Reason.EFFECT, f"printing to {a_or_an(type_of(file))} cannot be compiled")
    options = {"sep": sep, "end": end, "flush": flush}
    print(**tracer.plain(options), file=io.StringIO())  # checks the options
    strings = tuple(tracer.call(str, value) for value in values)
    tracer.part(Printing).add(strings, tracer.plain(options), file)
