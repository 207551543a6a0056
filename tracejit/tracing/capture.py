"""Traces one call from start to end."""

import contextlib
import contextvars
import functools
import re
from collections.abc import Callable, Collection, Hashable
from typing import Any, TypeVar

import numpy as np

from tracejit.errors import Unsupported, Warns, a_or_an
from tracejit.locks import COMPILING
from tracejit.ops.host.local_warnings import swallowed
from tracejit.reasons import Reason
from tracejit.rules import CURRENT
from tracejit.rules.host import routine_calls
from tracejit.tracing.control.regions import any_of
from tracejit.tracing.outside.epilogue import Epilogue
from tracejit.tracing.outside.guard_script import Script
from tracejit.tracing.outside.guards import Test
from tracejit.tracing.outside.reads import Outside
from tracejit.tracing.outside.shared_mappings import keep_mappings_apart
from tracejit.tracing.outside.sources import ARGS, KWARGS, Access, Source
from tracejit.tracing.outside.turns import Turns
from tracejit.tracing.patches import patch_in_force
from tracejit.tracing.python.imports import FirstImport
from tracejit.tracing.python.kinds import Raised
from tracejit.tracing.safepoints.placement import NeverReturns
from tracejit.tracing.traced import Cause, HostCode, Refused, Traced
from tracejit.tracing.tracer import Tracer

T = TypeVar("T")
Arguments = dict[int | str, Any]  # by position or by keyword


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
        return Refused(script, Cause(Reason.PATCHED, f"{patched} has been patched"))

    def inputs(tracer: Tracer) -> Arguments:
        tracer.outside.on_gpu = on_gpu
        tracer.errors.take_over_from_caller()
        return _admit_arguments(tracer.outside, args, kwargs, static)

    return trace(function, inputs, functools.partial(_finish, function), ints)


def trace(
    function: Callable[..., Any],
    inputs: Callable[[Tracer], Arguments],
    finish: Callable[[Tracer, Any], T],
    ints: dict[Hashable, set[int]],
    **options: bool,
) -> T | Refused:
    """Call the function on the values that `inputs` admits, and give what `finish` makes of its result.

    That may take several attempts, each by a new `Tracer` with these options.
    """

    def attempt(tracer: Tracer) -> T | Refused:
        with COMPILING:
            return contextvars.copy_context().run(_attempt, tracer, function, inputs, finish)

    outcome = attempt(first := Tracer(Outside(ints), **options))
    if not isinstance(outcome, Refused) and first.safepoints.missed_flags:
        second = Tracer(Outside(ints), **options)
        second.safepoints.expects_flags = True
        outcome = attempt(second)
    # Known ints can do things that run-time ints cannot, and so can unrolled loops.
    retries: list[tuple[Any, dict[str, bool]]] = [
        (first.outside.run_time_ints, {}),
        (first.lists.have_grown, {"lists_grow": False}),
        (first.rolled or first.branched, {"is_cautious": True}),
    ]
    for may_help, changes in retries:
        if may_help and isinstance(outcome, Refused):
            again = attempt(Tracer(Outside({}), **options | changes))
            outcome = outcome if isinstance(again, Refused) else again
    return outcome


def _attempt(
    tracer: Tracer,
    function: Callable[..., Any],
    inputs: Callable[[Tracer], Arguments],
    finish: Callable[[Tracer, Any], T],
) -> T | Refused:
    CURRENT.set(tracer)
    script, heard, result = tracer.outside.script, list[type[Warning]](), None
    try:
        values = inputs(tracer)
        named = {key: values.pop(key) for key in list(values) if isinstance(key, str)}
        np.seterr(all="ignore")  # for this context alone
        tracer.callee = tracer.outside.known(function)
        with swallowed() as heard, contextlib.suppress(NeverReturns):
            result = tracer.call(tracer.callee, *values.values(), **named)
        if heard:
            raise Warns(f"{a_or_an(heard[0])} that does not depend on the data cannot be compiled")
        return finish(tracer, result)
    except (Raised, Exception) as stop:
        error = stop.error if isinstance(stop, Raised) else stop
        texts = [part for part in getattr(error, "args", ()) if type(part) is str]
        detail = ": ".join([f"tracing it raised {type(error).__name__}", *texts[:1]])
        return Refused(script, Cause(Reason.RAISES, detail, tracer.source), raised=True)
    except Unsupported as stop:
        raised = stop.reason is Reason.RAISES or isinstance(stop, Warns | FirstImport) or bool(heard)
        module = stop.module if isinstance(stop, FirstImport) else None
        return Refused(script, Cause(stop.reason, stop.detail, tracer.source), raised, awaited_module=module)


def _admit_arguments(
    outside: Outside, args: tuple[Any, ...], kwargs: dict[str, Any], static: Collection[int | str]
) -> Arguments:
    def source(key: int | str) -> Source:
        return Source("", path=key, static=key in static, access=Access.ARGUMENT, key=key)

    script = outside.script
    script.guard(Test.STR_KEYS if kwargs else Test.FALSE, KWARGS, tuple(kwargs))
    sources = script.unpack(ARGS, map(source, range(len(args))))
    if kwargs:
        sources += script.unpack(KWARGS.attribute("values").call(), map(source, kwargs))
    return {each.key: outside.admit(real, each) for each, real in zip(sources, (*args, *kwargs.values()))}


def _finish(function: Callable[..., Any], tracer: Tracer, result: Any) -> Traced:
    unfinished = () if tracer.safepoints.has_endless_loop else tracer.generators
    if any(not frame.finished and frame.in_try_block for frame in unfinished):
        raise Unsupported(Reason.PYTHON_FEATURE, "a generator is left unfinished inside its try block")
    outside, epilogue = tracer.outside, Epilogue(tracer, result)
    keep_mappings_apart(outside)
    name = re.sub(r"\W", "", str(getattr(function, "__name__", type(function).__name__)), flags=re.ASCII)
    module, argument_types, result_types = outside.boundary.module(f"jit_{name}", any_of(tracer.failures))
    if routine := routine_calls.sole_routine(module, outside.on_gpu):
        detail = f"it does nothing but call {routine}, which has no kernel"
        raise Unsupported(Reason.NOTHING_TO_COMPILE, detail)
    module, pauses = tracer.safepoints.finish(module, epilogue)
    return Traced(
        script=outside.script,
        host=_host_code(tracer, epilogue, writes=bool(module.aliases)),
        module=module,
        argument_types=argument_types,
        result_types=(*result_types, bool) if pauses else result_types,
        on_gpu=outside.on_gpu,
        pauses=pauses,
        may_warn=tracer.may_warn or tracer.errors.is_watching,
        error_conditions=tracer.errors.conditions,
        checks=[Cause(reason, reason.event, source) for reason, source in tracer.sites],
    )


def _host_code(tracer: Tracer, epilogue: Epilogue, writes: bool) -> HostCode:
    outside, effects, closing = tracer.outside, tracer.effects, epilogue.effects()
    if tracer.draws:  # the compiled code's own check comes after the draws, and undoing those is slow
        outside.script.guard_layouts()
    draws, undo = tracer.draws.lines(may_be_refused=bool(tracer.failures) or writes or outside.on_gpu)
    is_open_ended = tracer.has_uncounted_loop or bool(effects.exchanges)
    return HostCode(
        arguments=[name for name, _ in outside.inputs],
        epilogue=[*epilogue.lines, *closing, f"result = {epilogue.result}"],
        prologue=[*draws, *effects.lines()],
        undo=undo,
        replay=effects.replay(),
        context=effects.context,
        turns=Turns(epilogue.updated, is_open_ended) if epilogue.updated else None,
        must_finish=bool(closing and (writes or effects or tracer.draws)),
        compacts=outside.boundary.compacts,
    )
