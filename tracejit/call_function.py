"""Writes the Python function that serves the calls of one specialisation. In outline:

def specialised(*args, **kwargs):
    while True:  # runs once: it is there to be left
        [v1, v2] = args
        if type(v2) is not c0: break  # the script's reads and guards
        results = execute(v1, v2)  # the compiled code, between the prologue and the epilogue
        if type(results) is not tuple: break
        return results[0]
    return miss(args, kwargs)
"""

import itertools
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from tracejit.device_arrays import DeviceArray
from tracejit.errors import DeviceError
from tracejit.ops.primitives import safepoint
from tracejit.runtime.signature import Refusal
from tracejit.signals import is_from_handler
from tracejit.tracing import Cause, Traced
from tracejit.tracing.outside.guard_script import Script
from tracejit.tracing.outside.turns import ENDED, OpenEndedTurn, Turn, Turns, wait
from tracejit.tracing.safepoints.pausing import PAUSED, Stopped

# `bind(miss, owner)` gives the function. It counts its calls in `owner`, and leaves the rest to `miss`.
Bind = Callable[..., Callable[..., Any]]


def for_program(program: Traced, execute: Callable[..., Any], names: dict[str, Any]) -> Bind:
    """The function runs the compiled code, `execute`. `names` are what the epilogue needs from the back end.

    A call that has the right signature and yet cannot be run goes to `owner.refused(causes, args, kwargs,
    rest)`, with the checks that may have failed, or None if arrays overlap. If a part of it has been run,
    `rest` serves the rest.
    """
    host = program.host
    arguments = "".join(f"{name}, " for name in host.arguments)
    is_careful = host.must_finish or program.pauses is not None
    body = _careful_run(program, arguments) if is_careful else _run(program, arguments)
    after = [
        "rest = pause.resume if pause and pause.checkpoint else None",
        "if results is Stopped:",
        "  owner.hits += 1",
        "  return rest()",
        *host.replay,
        f"overlaps = results is overlap and not has_an_array_twice({arguments})",
        "if overlaps or results is failed or type(results) is int:",
        "  return owner.refused(causes(results), args, kwargs, rest)",
    ]

    def causes(refusal: Refusal | int) -> tuple[Cause, ...] | None:
        return None if refusal is Refusal.OVERLAP else program.causes(refusal if type(refusal) is int else 0)

    names = _NAMES | names | {"execute": execute, "causes": causes, safepoint.HANDLER: program.pauses}
    return _build(program.script, [*host.prologue, *body], names, after, host.turns)


def for_refusal(script: Script, run: Callable[..., Any], counts: bool) -> Bind:
    """The function hands the call to `run`, and if it `counts`, adds that to the owner's fallbacks."""
    call = "run(*args, **kwargs) if kwargs else run(*args)"  # spares a copy of the empty dict
    body = [f"result = {call}", "owner._fallbacks += 1", "return result"] if counts else [f"return {call}"]
    return _build(script, body, {"run": run})


def _build(
    script: Script,
    body: Sequence[str],
    names: dict[str, Any],
    after: Sequence[str] = (),
    turns: Turns | None = None,
) -> Bind:
    """`after` runs if a check fails or the body breaks, with `results` None unless the body has set it."""
    guards = [
        "try:",
        *_indented(script.checks or ["pass"]),
        "except Exception as error:",
        "  if is_from_handler(error): raise",
        "  break",
    ]
    attempt = _in_turn(turns, guards, body) if turns else ["while True:", *_indented([*guards, *body])]
    function = ["results = pause = None", *attempt, *after, "return miss(args, kwargs)"]
    bind = ["def specialised(*args, **kwargs):", *_indented(function), "return specialised"]
    namespace: dict[str, Any] = script.constants | names | {"is_from_handler": is_from_handler}
    if turns:
        namespace |= {"Turn": OpenEndedTurn if turns.is_open_ended else Turn, "wait": wait, "ended": ENDED}
    exec(compile("\n".join(["def bind(miss, owner):", *_indented(bind)]), "<tracejit>", "exec"), namespace)
    return namespace["bind"]


def _in_turn(turns: Turns, guards: Sequence[str], body: Sequence[str]) -> list[str]:
    """The guards find the locations to wait for, so they run again if another turn has ended meanwhile."""
    locations = ", ".join(f"(id({owner}), {key})" for owner, key in turns.locations)
    waiting = [
        "if ended_before is not None:",
        f"  wait(turn, {locations})",
        "  is_stale, ended_before = ended[0] != ended_before, None",
        "  if is_stale: continue",
    ]
    attempt = ["while True:", *_indented([*guards, *waiting, *body])]
    held = ["try:", *_indented(attempt), "finally:", "  ended[0] += 1", "  turn.ahead = None"]
    return ["ended_before = ended[0]", "with (turn := Turn()):", *_indented(held)]


def _call(program: Traced, line: str) -> list[str]:
    """The line that calls the compiled code, with what has to be around it."""
    lines = [f"with {program.host.context}: {line}" if program.host.context else line]
    if program.on_gpu and program.host.undo:
        return ["try:", *_indented(lines), "except DeviceError:", *_indented([*program.host.undo, "raise"])]
    return lines


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" for line in lines]


def _run(program: Traced, arguments: str) -> list[str]:
    return [
        *_call(program, f"results = execute({arguments})"),
        "if type(results) is not tuple:",
        *_indented([*program.host.undo, "break"]),
        "owner.hits += 1",
        *program.host.epilogue,
        "return result",
    ]


def _careful_run(program: Traced, arguments: str) -> list[str]:
    """A signal that arrives during the run must not keep the epilogue from following it.

    Python runs handlers after a call but not after unpacking, so they wait for the call of `id`.
    """
    host = program.host
    epilogue = ["if pause: result = pause.finish(results)", "else:", *_indented(host.epilogue)]
    undo = ["if results is not Stopped:", *_indented(host.undo)] if host.undo else []
    ending = [
        "pause = paused and paused.pop(this_frame(), None)",
        "if type(results) is tuple:",
        *_indented(["owner.hits += 1", *epilogue]),
        "else:",
        *_indented([*undo, "if pause: pause.close()"]),
    ]
    return [
        "try:",
        *_indented([*_call(program, f"[results] = starmap(execute, (({arguments}),))"), "id(None)"]),
        "except Stopped: results = Stopped",
        "finally:",
        *_indented(ending),
        "if type(results) is tuple: return result",
        "break",
    ]


def _has_an_array_twice(*arguments: Any) -> bool:
    """Another trace can compile that, unlike arrays that merely overlap."""
    arrays = [id(argument) for argument in arguments if type(argument) is np.ndarray]
    arrays += [id(argument.source) for argument in arguments if type(argument) is DeviceArray]
    return len(set(arrays)) < len(arrays)


_NAMES = {
    "failed": Refusal.FAILED,
    "overlap": Refusal.OVERLAP,
    "has_an_array_twice": _has_an_array_twice,
    "DeviceError": DeviceError,
    "starmap": itertools.starmap,
    "paused": PAUSED,
    "this_frame": sys._getframe,
    "Stopped": Stopped,
}
