"""Warning filters, around the function and inside it, and log records. Compiled code emits neither."""

import logging
import re
import warnings
from collections.abc import Iterable, Sequence
from types import MethodType
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.errors import Unsupported, Warns
from tracejit.ops.host.local_warnings import Filter
from tracejit.reasons import Reason
from tracejit.rules.core.context import Errors
from tracejit.tracing.interpreter import Interpreter
from tracejit.tracing.models.model_table import family, model
from tracejit.tracing.python.object_model import instance_dict

_Entry = tuple[Filter, bool]  # a filter, and whether it goes last
_ACTIONS = ("error", "ignore", "always", "default", "module", "once")
_CAUSES = {
    Errors.DIVIDE: "divide by zero",
    Errors.OVER: "overflow",
    Errors.UNDER: "underflow",
    Errors.INVALID: "invalid value",
}
_UFUNCS = [ufunc.__name__ for ufunc in vars(np).values() if isinstance(ufunc, np.ufunc)]
# What NumPy may say that an error was encountered in.
_OPERATIONS = [
    *_UFUNCS,
    *(f"scalar {name}" for name in _UFUNCS),
    *"cast reduce accumulate reduceat at clip dot det slogdet fft ifft irfft rfft_n_even rfft_n_odd".split(),  # noqa: SIM905
]


def loud_errors(filters: Sequence[Filter]) -> Errors:
    """The errors whose warnings some filter asks for. Those that only the default shows may be lost."""
    relevant = [entry for entry in filters if issubclass(RuntimeWarning, entry[2])]
    operations = _OPERATIONS if any(message for _, message, *_ in relevant) else _OPERATIONS[:1]
    loud = Errors(0)
    for error, cause in _CAUSES.items():
        if any(_is_asked_for(relevant, f"{cause} encountered in {name}") for name in operations):
            loud |= error
    return loud


def _is_asked_for(filters: Sequence[Filter], text: str) -> bool:
    """Whether these filters show or raise a warning with this text, from any module and line."""
    for action, message, _, module, line in filters:
        if _matches(message, text) and (action != "ignore" or not (module or line)):
            return action != "ignore"
    return False


def _matches(message: Any, text: str) -> bool:
    return message is None or bool(message == text if isinstance(message, str) else message.match(text))


class Block:
    """Stands for a `catch_warnings` object."""

    def __init__(self, depth: int) -> None:
        self.depth = depth  # of the loops and branches on data around it
        self.front: list[Filter] = []  # what goes before the caller's filters
        self.back: list[Filter] = []  # and after them

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: Any) -> None:
        pass


def managers(tracer: Interpreter) -> list[Any]:
    """The context managers whose `with` has not ended, which keeps their `__exit__` on a stack."""
    frames = [*tracer.frames, *(frame for frame in tracer.generators if not frame.finished)]
    return managers_on(value for frame in dict.fromkeys(frames) for value in frame.stack)


def managers_on(stack: Iterable[Any]) -> list[Any]:
    methods = (value for value in stack if type(value) is MethodType)
    return [method.__self__ for method in methods if getattr(method.__func__, "__name__", "") == "__exit__"]


def entered(tracer: Interpreter, manager: Any) -> Any:
    """The manager itself, if a `with` statement is entering it."""
    if not any(each is manager for each in managers(tracer)):
        raise Unsupported(Reason.ERROR_STATE, "it enters np.errstate or catch_warnings without `with`")
    return manager


def blocks(tracer: Interpreter) -> list[Block]:
    """The `catch_warnings` blocks that the trace is in, from the outermost on."""
    if not tracer.filter_blocks:
        return []
    around = set(map(id, managers(tracer)))
    return [block for block in tracer.filter_blocks if id(block) in around]


def added(tracer: Interpreter) -> tuple[tuple[Filter, ...], tuple[Filter, ...]]:
    """The function's own filters: those before the caller's, and those after them."""
    around = blocks(tracer)
    front = tuple(entry for block in reversed(around) for entry in block.front)
    return front, tuple(entry for block in around for entry in block.back)


def ignores(tracer: Interpreter, text: str) -> bool:
    own = [entry for entry in added(tracer)[0] if issubclass(RuntimeWarning, entry[2])]
    is_ignored = not _is_asked_for([*own, ("default", None, Warning, None, 0)], text)
    tracer.may_warn |= not is_ignored
    return is_ignored


def _simple(action: Any, category: Any = Warning, lineno: Any = 0, append: Any = False) -> _Entry:
    return _detailed(action, "", category, "", lineno, append)


def _detailed(
    action: Any,
    message: Any = "",
    category: Any = Warning,
    module: Any = "",
    lineno: Any = 0,
    append: Any = False,
) -> _Entry:
    """What `warnings.filterwarnings` adds."""
    is_category = isinstance(category, type) and issubclass(category, Warning)
    if action not in _ACTIONS or not is_category or type(lineno) is not int or lineno < 0:
        raise Unsupported(Reason.ERROR_STATE, "a warning filter with these arguments cannot be compiled")
    patterns = re.compile(message, re.IGNORECASE) if message else None, re.compile(module) if module else None
    return (action, patterns[0], category, patterns[1], lineno), bool(append)


def _add(tracer: Interpreter, block: Block, entry: Filter, goes_last: bool) -> None:
    if block.depth != len(tracer.guarded_iterators):
        if entry[0] != "ignore":
            tracer.require_unconditional("adding a warning filter")
    elif goes_last:
        block.back.append(entry)
    else:
        block.front.insert(0, entry)


@model(warnings.catch_warnings)
def _catch_warnings(tracer: Interpreter, /, *, action: Any = None, **options: Any) -> Block:
    if options.keys() - {"category", "lineno", "append"}:
        raise Unsupported(Reason.ERROR_STATE, "recording warnings cannot be compiled")
    block = Block(len(tracer.guarded_iterators))
    if action is not None:
        _add(tracer, block, *_simple(tracer.plain(action), **tracer.plain(options)))
    return block


@model(Block.__enter__)
def _enter(tracer: Interpreter, block: Block, /) -> None:
    tracer.filter_blocks.append(entered(tracer, block))


@family(warnings.simplefilter, warnings.filterwarnings)
def _add_filter(tracer: Interpreter, function: Any, /, *args: Any, **kwargs: Any) -> None:
    if not (around := blocks(tracer)):
        raise Unsupported(Reason.ERROR_STATE, "it adds a warning filter outside of `catch_warnings`")
    make = _simple if function is warnings.simplefilter else _detailed
    _add(tracer, around[-1], *make(*tracer.plain(args), **tracer.plain(kwargs)))


@model(warnings.warn)
def _warn(tracer: Interpreter, /, *args: Any, **kwargs: Any) -> None:
    """A call whose data lead here runs as plain NumPy, which gives the warning."""
    if not tracer.is_conditional:
        raise Warns("a warning that does not depend on the data cannot be compiled")
    tracer.may_warn = True
    tracer.fail_if(ops.literal(True), Reason.WARNING_REACHED)


@model(logging.Logger.isEnabledFor)
def _is_enabled(tracer: Interpreter, logger: logging.Logger, level: Any) -> bool:
    if tracer.outside.place(logger) is None or instance_dict(tracer, logger):  # which holds what was stored
        raise Unsupported(Reason.EFFECT, "it uses a logger that it has made or changed")
    tracer.outside.pin(logger)
    tracer.outside.guard_call(logging.Logger.isEnabledFor, logger, level := tracer.plain(level))
    return logging.Logger.isEnabledFor(logger, level)
