"""Traces one call from start to end."""

import contextlib
import contextvars
import functools
import re
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tracejit import ops
from tracejit.errors import Unsupported, Warns
from tracejit.hlo import Location, Module
from tracejit.locks import COMPILING
from tracejit.ops.host.local_warnings import swallowed
from tracejit.rules import CURRENT, ShapedArray
from tracejit.rules.host import routine_calls
from tracejit.tracing.outside.epilogue import Epilogue
from tracejit.tracing.outside.guard_script import Script
from tracejit.tracing.outside.parameter_layouts import guard_layouts, layouts_of
from tracejit.tracing.outside.reads import Outside
from tracejit.tracing.outside.shared_mappings import keep_mappings_apart
from tracejit.tracing.outside.sources import Source
from tracejit.tracing.outside.turns import Turns
from tracejit.tracing.patches import patch_in_force
from tracejit.tracing.python.imports import FirstImport
from tracejit.tracing.python.kinds import Raised
from tracejit.tracing.safepoints.pausing import Pauses
from tracejit.tracing.safepoints.placement import NeverReturns
from tracejit.tracing.tracer import Tracer


class Traced(NamedTuple):
    """What a call does, wherever the script's guards hold."""

    script: Script
    module: Module
    argument_types: tuple[type, ...]
    result_types: tuple[type, ...]
    arguments: list[str]  # the script's name for each of the module's parameters
    draws: list[str]  # the lines that come before the run
    undo: list[str]  # and those that follow a refusal
    replay: list[str]  # what serves a call that has failed after it communicated
    context: str | None  # what the run takes place inside of
    epilogue: list[str]  # from the tuple `results` to the call's `result`
    must_finish: bool  # the run has effects that would be ahead of the epilogue's
    turns: Turns | None
    pauses: Pauses | None  # if the module has safepoints
    layouts: dict[str, Hashable]
    compacts: bool  # the epilogue calls the builtins of `runtime.compaction`
    on_gpu: bool
    may_warn: bool = False  # it may fail in order that the plain function warns
    error_conditions: Sequence[Callable[[], bool]] = ()  # what the guards ask of the error state and filters

    def refused(self, cause: str) -> "Refused":
        return _refusal(self.script, self.layouts, cause, None)


class Refused(NamedTuple):
    """Why a call cannot be compiled, wherever the script's guards hold."""

    script: Script
    cause: str
    source: Location | None
    raised: bool  # the trace met an exception or a warning, so the plain function may well raise
    awaited_module: str | None = None  # once the plain function has imported it, the refusal is over


def capture(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    static: Collection[int | str],
    ints: dict[Hashable, set[int]],
    on_gpu: bool = False,
) -> Traced | Refused:
    """Trace a call, changing nothing but `ints`: the record of which ints have changed between traces."""
    if patched := patch_in_force(script := Script()):
        return Refused(script, f"{patched} has been patched", None, raised=False)

    def attempt(tracer: Tracer) -> Traced | Refused:
        tracer.outside.on_gpu = on_gpu
        with COMPILING:
            return contextvars.copy_context().run(_attempt, tracer, function, args, kwargs, static)

    outcome = attempt(first := Tracer(Outside(ints)))
    if isinstance(outcome, Traced) and first.safepoints.missed_flags:
        (second := Tracer(Outside(ints))).safepoints.expects_flags = True
        outcome = attempt(second)
    # Known ints can do things that run-time ints cannot, and so can unrolled loops.
    retries: list[dict[str, bool]] = [{}] * bool(first.outside.run_time_ints)
    retries += [{"lists_grow": False}] * first.lists.have_grown
    retries += [{"is_cautious": True}] * bool(first.rolled or first.branched)
    for options in retries if isinstance(outcome, Refused) else ():
        if isinstance(again := attempt(Tracer(Outside({}), **options)), Traced):
            return again
    return outcome


def _attempt(
    tracer: Tracer,
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    static: Collection[int | str],
) -> Traced | Refused:
    CURRENT.set(tracer)
    heard: list[type[Warning]] = []
    try:
        tracer.errors.take_over_from_caller()
        np.seterr(all="ignore")  # for this context alone
        values, named = _admit_arguments(tracer.outside, args, kwargs, static)
        tracer.callee = tracer.outside.known(function)
        result = None
        with swallowed() as heard, contextlib.suppress(NeverReturns):
            result = tracer.call(tracer.callee, *values, **named)
        if heard:
            raise Warns(f"a {heard[0].__name__} that does not depend on the data cannot be compiled")
        return _finish(tracer, result, getattr(function, "__name__", type(function).__name__))
    except Raised as stop:
        cause, raised = _describe_error(stop.error), True
    except FirstImport as stop:
        refusal = _refusal(tracer.outside.script, layouts_of(tracer.outside), str(stop), tracer.source, True)
        return refusal._replace(awaited_module=stop.module)
    except Unsupported as stop:
        cause, raised = str(stop), isinstance(stop, Warns) or bool(heard)
    except Exception as error:
        cause, raised = _describe_error(error), True
    return _refusal(tracer.outside.script, layouts_of(tracer.outside), cause, tracer.source, raised)


def _describe_error(error: Any) -> str:
    texts = [part for part in getattr(error, "args", ()) if type(part) is str]
    return ": ".join([f"tracing it raised {type(error).__name__}", *texts[:1]])


def _admit_arguments(
    outside: Outside, args: tuple[Any, ...], kwargs: dict[str, Any], static: Collection[int | str]
) -> tuple[list[Any], dict[str, Any]]:
    script = outside.script
    script.miss_if(f"tuple(kwargs) != {script.constant(tuple(kwargs))}" if kwargs else "kwargs")
    names = script.unpack("args", len(args))
    names += script.unpack("kwargs.values()", len(kwargs)) if kwargs else []
    given: dict[int | str, Any] = {**dict(enumerate(args)), **kwargs}  # type: ignore[dict-item]
    values = [
        outside.admit(real, Source(name, key, key in static))
        for name, (key, real) in zip(names, given.items())
    ]
    return values[: len(args)], dict(zip(kwargs, values[len(args) :]))


def _finish(tracer: Tracer, result: Any, name: str) -> Traced:
    unfinished = () if tracer.safepoints.has_endless_loop else tracer.generators
    if any(not frame.finished and frame.in_try_block for frame in unfinished):
        raise Unsupported("a generator is left unfinished inside its try block")
    outside, epilogue = tracer.outside, Epilogue(tracer, result)
    keep_mappings_apart(outside)
    failure = functools.reduce(ops.or_, dict.fromkeys(tracer.failures)) if tracer.failures else None
    title = "jit_" + re.sub(r"\W", "", str(name), flags=re.ASCII)
    module, arguments, results = outside.boundary.module(title, failure)
    if routine := routine_calls.sole_routine(module, outside.on_gpu):
        raise Unsupported(f"it does nothing but call {routine}, which has no kernel")
    module, pauses = tracer.safepoints.finish(module, epilogue)
    results += (bool,) if pauses else ()
    names = [name for name, _ in outside.inputs]
    layouts = layouts_of(outside)
    given = {name: layout for name, layout in layouts.items() if layout is not ShapedArray}
    if tracer.draws:  # the compiled code's own check comes after the draws, and undoing those is slow
        guard_layouts(outside.script, given)
    may_be_refused = bool(failure or module.aliases or outside.run_time_ints) or len(given) < len(layouts)
    before, undo = tracer.draws.lines(may_be_refused or outside.on_gpu)
    before += tracer.effects.lines()
    is_open_ended = tracer.has_uncounted_loop or bool(tracer.effects.exchanges)
    turns = Turns(epilogue.updated, is_open_ended) if epilogue.updated else None
    closing = epilogue.effects()
    must_finish = bool(closing and (module.aliases or tracer.effects or tracer.draws))
    after = [*epilogue.lines, *closing, f"result = {epilogue.result}"]
    effects = before, undo, tracer.effects.replay(), tracer.effects.context, after, must_finish, turns, pauses
    needs = outside.boundary.compacts, outside.on_gpu
    errors = tracer.may_warn or tracer.errors.is_watching, tracer.errors.conditions
    return Traced(outside.script, module, arguments, results, names, *effects, layouts, *needs, *errors)


def _refusal(
    script: Script, layouts: dict[str, Hashable], cause: str, source: Location | None, raised: bool = False
) -> Refused:
    """With no compiled code to check the parameters, the guards must."""
    guard_layouts(script, layouts)
    return Refused(script, cause, source, raised)
