"""Traces a function to a module that needs no Python around it: no guards, hidden parameters or epilogue."""

import contextvars
import functools
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

import numpy as np

from tracejit import ops
from tracejit.errors import CompileError, Unsupported
from tracejit.hlo import Computation, Instruction, Module, Shape
from tracejit.ops.primitives.control import inlined
from tracejit.rules import CURRENT, Abstract, Array, Number, Scalar, ShapedArray
from tracejit.signals import relayed
from tracejit.tracing.outside.epilogue import Epilogue
from tracejit.tracing.outside.reads import Outside
from tracejit.tracing.outside.sources import Source
from tracejit.tracing.python.kinds import Mixed, Raised
from tracejit.tracing.tracer import Tracer

Arguments = dict[int | str, Any]


class Standalone(NamedTuple):
    """A module with no aliases, and what each parameter and result stands for, but for the failure flag."""

    module: Module
    inputs: list[str]
    outputs: list[str]


def deferred(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], static: Collection[int | str]
) -> Callable[[], Standalone]:
    """What traces this call later. It lets go of the arrays that are arguments."""
    given: list[tuple[int | str, Any]] = [*enumerate(args), *kwargs.items()]
    shapes: Arguments = {key: value if key in static else _shaped(value) for key, value in given}
    return lambda: contextvars.copy_context().run(_trace, function, shapes, static)


def _shaped(value: Any) -> Any:
    return ShapedArray(value.shape, value.dtype) if type(value) is np.ndarray else value


def _items(value: Any) -> list[tuple[Any, Any]] | None:
    if type(value) is dict:
        return list(value.items())
    return list(enumerate(value)) if type(value) is list or isinstance(value, tuple) else None


@relayed
def _trace(function: Callable[..., Any], given: Arguments, static: Collection[int | str]) -> Standalone:
    np.seterr(all="ignore")  # for this context alone
    causes = []
    for is_cautious in (False, True):
        CURRENT.set(tracer := Tracer(Outside({}), is_cautious, lists_grow=False, pauses=False))
        try:
            return _attempt(tracer, function, given, static)
        except (Unsupported, Raised) as stop:
            causes.append(stop if isinstance(stop, Unsupported) else f"it raises {stop.error!r}")
    raise CompileError(f"the function cannot be exported: {causes[0]}")


def _attempt(
    tracer: Tracer, function: Callable[..., Any], given: Arguments, static: Collection[int | str]
) -> Standalone:
    outside, inputs = tracer.outside, list[str]()
    # Parameters come first, so that all later ones are what the function has read from elsewhere.
    varying = {
        k: _parameters(outside, x, f"argument {k}", inputs) for k, x in given.items() if k not in static
    }
    values = {
        key: _settled(outside, varying[key])
        if key in varying
        else outside.admit(value, Source(outside.script.constant(value), key, static=True))
        for key, value in given.items()
    }
    named = {key: values.pop(key) for key in given if isinstance(key, str)}
    result = tracer.call(outside.known(function), *values.values(), **named)
    outputs = dict(_results(outside, result, "the result"))
    if tracer.draws:
        raise Unsupported("it draws random numbers or reads the time")
    if (epilogue := Epilogue(tracer, None)).lines or epilogue.effects():
        raise Unsupported("it prints, or changes a Python object")
    failure = functools.reduce(ops.or_, tracer.failures) if tracer.failures else None
    traced = outside.boundary.module("exported", failure)[0]
    for number, slot in traced.aliases.items():
        if slot >= len(inputs):
            raise Unsupported("it writes to an array that is not an argument")
        outputs[f"what {inputs[slot]} becomes"] = traced.entry.results[number]
    roots = [*outputs.values(), *([failure] if failure else [])]
    whole = Computation("main", traced.entry.parameters, ops.tuple_(*roots))
    constants = [ops.literal(real) for _, real in outside.inputs[len(inputs) :]]
    shapes: list[Shape] = [parameter.shape for parameter in whole.parameters[: len(inputs)]]
    entry = ops.computation("main", shapes, lambda *own: inlined(whole, [*own, *constants]))
    return Standalone(
        Module(traced.name, entry, failure=len(outputs) if failure else None), inputs, [*outputs]
    )


def _mapped(value: Any, change: Callable[[Any, Any], Any]) -> Any:
    """A container like this one. `change` is given each key and item."""
    items = {key: change(key, item) for key, item in _items(value) or ()}
    if isinstance(value, tuple):
        return tuple.__new__(type(value), items.values())
    return items if type(value) is dict else list(items.values())


def _parameters(outside: Outside, value: Any, label: str, labels: list[str]) -> Any:
    """The value with a parameter for each of its arrays and floats."""
    if _items(value) is not None:
        return _mapped(value, lambda key, item: _parameters(outside, item, f"{label}[{key!r}]", labels))
    if type(value) not in (np.ndarray, ShapedArray, float, complex) and not isinstance(
        value, np.number | np.bool_
    ):
        return value
    name = outside.script.variable()
    abstract = outside.admit(_shaped(value), Source(name, label))
    # Nothing will guard its value, so the trace must not learn it.
    outside.inputs[len(labels)] = name, ShapedArray((), bool)
    labels.append(label)
    return abstract


def _settled(outside: Outside, value: Any) -> Any:
    if _items(value) is not None:
        return _mapped(value, lambda _, item: _settled(outside, item))
    return value if isinstance(value, Abstract) else outside.known(value)


def _results(outside: Outside, value: Any, label: str) -> Iterator[tuple[str, Instruction]]:
    items = _items(value)
    if isinstance(value, Scalar | Number):
        yield label, value.value
    elif isinstance(value, Array) and not value.storage.padded:
        yield label, value.read()
    elif isinstance(value, Mixed):
        yield (
            label,
            _chosen(value, [dict(_results(outside, x, label)).get(label) for x in value.options], label),
        )
    elif isinstance(value, Abstract):
        raise Unsupported(f"{label} is not an array of a fixed shape")
    elif items is not None and (isinstance(value, tuple) or not outside.place(value)):
        for key, item in items:
            yield from _results(outside, item, f"{label}[{key!r}]")
    elif isinstance(value, int | float | complex | np.number | np.bool_):
        yield label, ops.literal(value)
    elif value is not None:
        raise Unsupported(f"{label} is a {type(value).__name__}, not an array or a number")


def _chosen(mixed: Mixed, options: list[Instruction | None], label: str) -> Instruction:
    """C cannot tell a float from an np.float64."""
    values = [x for x in options if x is not None and not x.dims]
    if len(values) < len(options) or len({x.dtype for x in values}) > 1:
        raise Unsupported(f"the type of {label} depends on the data")
    chosen = values[0]
    for tag, value in enumerate(values[1:], 1):
        is_taken = ops.compare(mixed.tag, ops.literal(tag, mixed.tag.dtype), direction="EQ")
        chosen = ops.select(is_taken, value, chosen)
    return chosen
