"""Functions behind `lru_cache`. Each call asks the real cache, and gets the very object that it holds.

That happens among the guards, ahead of all the call's effects, so a miss must not depend on the order.
It happens only once it is certain that the plain function would ask too.
"""

import contextvars
from types import ModuleType
from typing import Any

from tracejit.errors import Unsupported
from tracejit.reasons import Reason
from tracejit.rules import CURRENT
from tracejit.rules.float_errors.watching import raising
from tracejit.tracing.effects.chains import Effects
from tracejit.tracing.effects.random_before import Draws
from tracejit.tracing.interpreter import Interpreter
from tracejit.tracing.outside.admission import Mirror
from tracejit.tracing.outside.reads import Outside
from tracejit.tracing.python.kinds import describe

# What these packages put behind `lru_cache` is pure.
_TRUSTED_PACKAGES = ("numpy", "scipy", "skimage")


def call_memoised(tracer: Interpreter, callee: Any, /, *args: Any, **kwargs: Any) -> Any:
    def known(value: Any) -> Any:
        if isinstance(value, ModuleType) and tracer.outside.place(value):
            return value
        return tracer.plain(tracer.key(value))

    args, kwargs = tuple(map(known, args)), {key: known(value) for key, value in kwargs.items()}
    name, pure_calls = describe(callee), tracer.pure_calls
    if str(callee.__module__).partition(".")[0] not in _TRUSTED_PACKAGES:
        tracer.require_unconditional(f"calling {name}, which has a cache,")
        if has_effects(tracer):
            raise Unsupported(Reason.EFFECT, f"{name} has a cache, and follows a store, print or draw")
        if (call := (callee, args, *kwargs.items())) not in pure_calls:
            pure_calls[call] = contextvars.copy_context().run(_reads_data, tracer, callee, args, kwargs)
        if tracer.failures and pure_calls[call]:
            raise Unsupported(Reason.EFFECT, f"{name} has a cache, reads data, and is called after a check")
        tracer.outside.script.guard_layouts()
    with raising():  # or the cache would keep a result whose warning nobody has seen
        result = callee(*args, **kwargs)
    return tracer.outside.read_call(callee, args, kwargs, result)


def _reads_data(tracer: Interpreter, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether it matters when the cache is filled. A function with effects is refused."""
    trial = type(tracer)(Outside({}))
    trial.pure_calls = tracer.pure_calls
    CURRENT.set(trial)
    trial.call(trial.outside.known(callee.__wrapped__), *args, **kwargs)
    if has_effects(trial) or callee.cache_parameters()["maxsize"] == 0:
        raise Unsupported(Reason.EFFECT, f"{describe(callee)} has a cache, and has effects or keeps nothing")
    return trial.outside.has_read_data()


def has_effects(tracer: Interpreter) -> bool:
    """Whether the trace has stored, written, printed, drawn or exchanged anything so far."""
    outside, effects, draws = tracer.outside, tracer.part(Effects), tracer.part(Draws)
    has_stored = outside.stores or any(map(Mirror.is_changed, outside.mirrors.values()))
    return bool(tracer.prints or effects or draws or has_stored or outside.boundary.written)
