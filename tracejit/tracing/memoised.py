"""Functions behind `lru_cache`. Each call asks the real cache, and gets the very object that it holds.

That happens among the guards, ahead of all the call's effects, so a miss must not depend on the order.
"""

from __future__ import annotations

import contextvars
import functools
import operator
from types import ModuleType
from typing import TYPE_CHECKING, Any

from tracejit.errors import Unsupported
from tracejit.rules import CURRENT
from tracejit.tracing.bytecode import EMPTY
from tracejit.tracing.heap import items_of
from tracejit.tracing.outside import Mirror, Outside
from tracejit.tracing.values import describe

if TYPE_CHECKING:
    from tracejit.tracing.tracer import Tracer

MEMOISED = type(functools.cache(abs))
# What these packages put behind `lru_cache` is pure.
_TRUSTED_PACKAGES = ("numpy", "scipy", "skimage")


def call_memoised(tracer: Tracer, callee: Any, /, *args: Any, **kwargs: Any) -> Any:
    def known(value: Any) -> Any:
        if isinstance(value, ModuleType) and tracer.outside.place(value):
            return value
        return tracer.plain(tracer.key(value))

    args, kwargs = tuple(map(known, args)), {name: known(value) for name, value in kwargs.items()}
    if str(callee.__module__).partition(".")[0] not in _TRUSTED_PACKAGES:
        tracer.require_unconditional(f"calling {describe(callee)}, which has a cache,")
        if _has_effects(tracer):
            raise Unsupported(f"{describe(callee)} has a cache, and is called after a store, print or draw")
        if (call := (callee, args, *kwargs.items())) not in tracer.pure_calls:
            contextvars.copy_context().run(_require_pure, tracer, callee, args, kwargs)
            tracer.pure_calls.add(call)
    return tracer.outside.read_call(callee, args, kwargs, callee(*args, **kwargs))


def _require_pure(tracer: Tracer, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    trial = type(tracer)(Outside({}))
    trial.pure_calls = tracer.pure_calls
    CURRENT.set(trial)
    trial.call(trial.outside.known(callee.__wrapped__), *args, **kwargs)
    if _has_effects(trial) or callee.cache_parameters()["maxsize"] == 0:
        raise Unsupported(f"{describe(callee)} has a cache, and stores, prints, draws or keeps nothing")


def _has_effects(tracer: Tracer) -> bool:
    outside = tracer.outside
    effects = tracer.prints or tracer.effects or tracer.draws or outside.stores or outside.boundary.written
    return bool(effects) or any(map(_is_changed, outside.mirrors.values()))


def _is_changed(mirror: Mirror) -> bool:
    now, before = ({} if x is None else items_of(x) or {} for x in (mirror.copy, mirror.original))
    now = {key: value for key, value in now.items() if value is not EMPTY}
    return list(now) != list(before) or not all(map(operator.is_, now.values(), before.values()))
