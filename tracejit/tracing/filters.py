"""Warnings and log records, where they are filtered out or are not given at all. Compiled code emits none."""

from __future__ import annotations

import logging
import warnings
from types import MethodType
from typing import TYPE_CHECKING, Any

from tracejit import ops
from tracejit.errors import Unsupported
from tracejit.tracing.attributes import instance_dict
from tracejit.tracing.models import family, model

if TYPE_CHECKING:
    from tracejit.tracing.tracer import Tracer


class _Block:
    """Stands for a `catch_warnings` object."""

    def __init__(self, depth: int) -> None:
        self.depth = depth  # of the loops and branches on data around it
        self.ignored: list[Any] = []  # entries of `warnings.filters`

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: Any) -> None:
        pass


def blocks(tracer: Tracer) -> list[_Block]:
    """A `with` statement keeps its `__exit__` on the stack for as long as it lasts."""
    held = (value for frame in tracer.frames for value in frame.stack)
    owners = (value.__self__ for value in held if type(value) is MethodType)
    return [owner for owner in owners if type(owner) is _Block]


def ignores(tracer: Tracer, text: str) -> bool:
    return any(
        issubclass(RuntimeWarning, category) and not (module or line) and (not message or message.match(text))
        for block in blocks(tracer)
        for _, message, category, module, line in block.ignored
    )


def _add(tracer: Tracer, block: _Block, function: Any, /, action: Any, *args: Any, **kwargs: Any) -> None:
    if tracer.plain(action) != "ignore":
        raise Unsupported("a warning filter is compiled only for the action 'ignore'")
    with warnings.catch_warnings():
        warnings.simplefilter("default")  # stays in front of a filter that is appended
        function("ignore", *tracer.plain(args), **tracer.plain(kwargs))
        first = warnings.filters[0]
    if first[0] == "ignore" and block.depth == len(tracer.guarded_iterators):
        block.ignored.append(first)


@model(warnings.catch_warnings)
def _catch_warnings(tracer: Tracer, /, *, action: Any = None, **options: Any) -> _Block:
    if options.keys() - {"category", "lineno", "append"}:
        raise Unsupported("recording warnings cannot be compiled")
    block = _Block(len(tracer.guarded_iterators))
    if action is not None:
        _add(tracer, block, warnings.simplefilter, action, **options)
    return block


@family(warnings.simplefilter, warnings.filterwarnings)
def _add_filter(tracer: Tracer, function: Any, /, *args: Any, **kwargs: Any) -> None:
    if not (around := blocks(tracer)):
        raise Unsupported("a warning filter is compiled only inside `with warnings.catch_warnings()`")
    _add(tracer, around[-1], function, *args, **kwargs)


@model(warnings.warn)
def _warn(tracer: Tracer, /, *args: Any, **kwargs: Any) -> None:
    """A call whose data lead here runs as plain NumPy, which gives the warning."""
    if not tracer.guarded_iterators:
        raise Unsupported("a warning that does not depend on the data cannot be compiled")
    tracer.fail_if(ops.literal(True))


@model(logging.Logger.isEnabledFor)
def _is_enabled(tracer: Tracer, logger: logging.Logger, level: Any) -> bool:
    if tracer.outside.place(logger) is None or instance_dict(tracer, logger):  # which holds what was stored
        raise Unsupported("using a logger that the function has made or changed cannot be compiled")
    tracer.outside.pin(logger)
    tracer.outside.guard_call(logging.Logger.isEnabledFor, logger, level := tracer.plain(level))
    return logging.Logger.isEnabledFor(logger, level)
