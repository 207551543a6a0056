"""Traces a function to a module that needs no Python around it: no guards, hidden parameters or epilogue."""

from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tracejit import ops
from tracejit.errors import CompileError, Unsupported, a_or_an
from tracejit.hlo import Computation, Instruction, Module, Shape
from tracejit.ops.primitives.control import inlined
from tracejit.reasons import Reason
from tracejit.rules import Abstract, Array, Number, Scalar, ShapedArray
from tracejit.signals import relayed
from tracejit.tracing.capture import Arguments, trace
from tracejit.tracing.control.regions import any_of
from tracejit.tracing.outside.epilogue import Epilogue
from tracejit.tracing.outside.reads import Outside
from tracejit.tracing.python.kinds import Mixed
from tracejit.tracing.traced import Refused
from tracejit.tracing.tracer import Tracer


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
    return lambda: _trace(function, shapes, static)


def _shaped(value: Any) -> Any:
    return ShapedArray(value.shape, value.dtype) if type(value) is np.ndarray else value


def _items(value: Any) -> list[tuple[Any, Any]] | None:
    """The keys and items of a dict, a list or a tuple."""
    if type(value) is dict:
        return list(value.items())
    return list(enumerate(value)) if type(value) is list or isinstance(value, tuple) else None


@relayed
def _trace(function: Callable[..., Any], given: Arguments, static: Collection[int | str]) -> Standalone:
    labels: list[str] = []

    def inputs(tracer: Tracer) -> Arguments:
        outside = tracer.outside
        labels.clear()
        # Parameters come first, so that all later ones are what the function has read from elsewhere.
        varying = {
            k: _parameters(outside, x, f"argument {k}", labels) for k, x in given.items() if k not in static
        }
        return {
            key: _settled(outside, varying[key])
            if key in varying
            else outside.admit(value, outside.script.source(value)._replace(static=True))
            for key, value in given.items()
        }

    outcome = trace(function, inputs, partial(_finish, labels), {}, lists_grow=False, pauses=False)
    if isinstance(outcome, Refused):
        raise CompileError(f"the function cannot be exported: {outcome.cause.detail}")
    return outcome


def _finish(inputs: list[str], tracer: Tracer, result: Any) -> Standalone:
    outside = tracer.outside
    outputs = dict(_results(outside, result, "the result"))
    if tracer.draws:
        raise Unsupported(Reason.NOT_STANDALONE, "it draws random numbers or reads the time")
    if (epilogue := Epilogue(tracer, None)).lines or epilogue.effects():
        raise Unsupported(Reason.NOT_STANDALONE, "it prints, or changes a Python object")
    failure = any_of(tracer.failures)
    traced = outside.boundary.module("exported", failure)[0]
    for number, slot in traced.aliases.items():
        if slot >= len(inputs):
            raise Unsupported(Reason.NOT_STANDALONE, "it writes to an array that is not an argument")
        outputs[f"what {inputs[slot]} becomes"] = traced.entry.results[number]
    roots = [*outputs.values(), *([failure] if failure else [])]
    whole = Computation("main", traced.entry.parameters, ops.tuple_(*roots))
    constants = [ops.literal(real) for _, real in outside.inputs[len(inputs) :]]
    shapes: list[Shape] = [parameter.shape for parameter in whole.parameters[: len(inputs)]]
    entry = ops.computation("main", shapes, lambda *own: inlined(whole, [*own, *constants]))
    module = Module(traced.name, entry, failure=len(outputs) if failure else None)
    return Standalone(module, inputs, [*outputs])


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
    is_number = type(value) in (float, complex) or isinstance(value, np.number | np.bool_)
    if not is_number and type(value) not in (np.ndarray, ShapedArray):
        return value
    labels.append(label)
    return outside.admit_unknown(value) if is_number else outside.known(_shaped(value))


def _settled(outside: Outside, value: Any) -> Any:
    """The value with constants for all that `_parameters` has left."""
    if _items(value) is not None:
        return _mapped(value, lambda _, item: _settled(outside, item))
    return value if isinstance(value, Abstract) else outside.known(value)


def _results(outside: Outside, value: Any, label: str) -> Iterator[tuple[str, Instruction]]:
    """Each array and number in the value, with its label."""
    items = _items(value)
    if isinstance(value, Scalar | Number):
        yield label, value.value
    elif isinstance(value, Array) and not value.storage.padded:
        yield label, value.read()
    elif isinstance(value, Mixed):
        options = [dict(_results(outside, option, label)).get(label) for option in value.options]
        yield label, _chosen(value, options, label)
    elif isinstance(value, Abstract):
        raise Unsupported(Reason.NOT_STANDALONE, f"{label} is not an array of a fixed shape")
    elif items is not None and (isinstance(value, tuple) or not outside.place(value)):
        for key, item in items:
            yield from _results(outside, item, f"{label}[{key!r}]")
    elif isinstance(value, int | float | complex | np.number | np.bool_):
        yield label, ops.literal(value)
    elif value is not None:
        raise Unsupported(Reason.NOT_STANDALONE, f"{label} is {a_or_an(type(value))}, not an array")


def _chosen(mixed: Mixed, options: list[Instruction | None], label: str) -> Instruction:
    """The option that was taken, if all have one shape and dtype. To C, a float is an np.float64."""
    values = [x for x in options if x is not None]
    if len(values) < len(options) or len({(x.dtype, x.dims) for x in values}) > 1:
        raise Unsupported(Reason.NOT_STANDALONE, f"the type of {label} depends on the data")
    chosen = values[0]
    for tag, value in enumerate(values[1:], 1):
        is_taken = ops.compare(mixed.tag, ops.literal(tag, mixed.tag.dtype), direction="EQ")
        chosen = ops.select(ops.broadcast(is_taken, sizes=value.dims, dimensions=()), value, chosen)
    return chosen
