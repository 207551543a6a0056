"""The table of Python's own callables that the tracer carries out itself."""

from collections.abc import Callable
from typing import Any, TypeVar

Model = Callable[..., Any]
M = TypeVar("M", bound=Model)

# By id, since callees need not be hashable. Each of them lives as long as the interpreter.
MODELS: dict[int, Model] = {}


def model(*callees: Any) -> Callable[[M], M]:
    """Register a function that takes the tracer, and then the callees' arguments."""

    def register(function: M) -> M:
        MODELS.update(dict.fromkeys(map(id, callees), function))
        return function

    return register


def stepped(replacement: Callable[..., Any], *callees: Any) -> None:
    """Have the tracer step through a Python function in place of the callees."""
    model(*callees)(lambda tracer, /, *args, **kwargs: tracer.call(replacement, *args, **kwargs))


def family(*callees: Any) -> Callable[[M], M]:
    """Register a function that takes the tracer, the callee, and then its arguments."""

    def register(function: M) -> M:
        for callee in callees:
            model(callee)(_with_callee(function, callee))
        return function

    return register


def _with_callee(function: Model, callee: Any) -> Model:
    return lambda tracer, /, *args, **kwargs: function(tracer, callee, *args, **kwargs)
