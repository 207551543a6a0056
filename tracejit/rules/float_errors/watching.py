"""Which floating-point errors the rules must look for: those that NumPy would raise or report here.

A check may fire where NumPy finds nothing, since the call then merely runs plainly. It must never miss.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.hlo import Instruction
from tracejit.ops.host.call_spec import ErrorPolicy
from tracejit.ops.host.local_warnings import OWN_FILTERS, Filtered, as_errors
from tracejit.reasons import Reason
from tracejit.rules.core import moves
from tracejit.rules.core.context import CURRENT, Errors

_IS_UNWATCHED: ContextVar[bool] = ContextVar("tracejit_unwatched", default=False)
_MASKS: ContextVar[tuple[Instruction, ...]] = ContextVar("tracejit_masks", default=())


def watched() -> Errors:
    """The errors to look for here. Asking makes the answer one of the guards."""
    trace = CURRENT.get(None)
    return Errors(0) if trace is None or _IS_UNWATCHED.get() else trace.watched_errors()


@contextmanager
def _setting(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


@contextmanager
def unwatched() -> Iterator[None]:
    """For arithmetic that NumPy does not do, or does without looking for errors."""
    with _setting(_IS_UNWATCHED, True):
        yield


@contextmanager
def only_where(mask: Instruction | None) -> Iterator[None]:
    """For elementwise arithmetic that NumPy does only where the mask is true."""
    with _setting(_MASKS, _MASKS.get() if mask is None else (*_MASKS.get(), mask)):
        yield


def computed(dims: tuple[int, ...]) -> Instruction | None:
    """The elements of a value that NumPy computes too, or None if it may compute any."""
    found = None
    for mask in _MASKS.get():
        pairs = zip(mask.dims[::-1], dims[::-1])
        if len(mask.dims) <= len(dims) and all(own in (1, size) for own, size in pairs):
            spread = moves.broadcast(mask, dims)
            found = spread if found is None else ops.and_(found, spread)
    return found


@contextmanager
def noted_errors() -> Iterator[list[Errors]]:
    """Lists the errors that NumPy itself meets in this context."""
    met: list[Errors] = []
    with np.errstate(all="call", call=lambda _, flags: met.append(Errors(flags))):
        yield met


def are_watched(met: list[Errors]) -> bool:
    return any(errors & watched() for errors in met)


@contextmanager
def on_constants() -> Iterator[None]:
    """For arithmetic that is done once, while tracing, and that the plain function does in each call."""
    with noted_errors() as met:
        yield
    if are_watched(met):
        CURRENT.get().fail_if(ops.literal(True), Reason.FLOATING_POINT)


@contextmanager
def raising() -> Iterator[None]:
    """For code that runs for real: it raises where the plain function would raise, report or warn."""
    modes: dict[str, Any] = {error.keyword: "raise" for error in watched()}
    with np.errstate(**modes), Filtered(as_errors):
        yield


def error_policy() -> ErrorPolicy:
    """For a host call. It lets no more pass than the function's own, so the call may fail needlessly."""
    raising, own = tuple(error.keyword for error in watched()), CURRENT.get().own_filters()
    if any(action != "ignore" for action, *_ in own):
        return ErrorPolicy(raising, ("raise_warnings",))
    return ErrorPolicy(raising, tuple(name for name, entry in OWN_FILTERS.items() if entry in own)[:1])
