"""Reduces a generator expression inside its own loop, which then has no `yield` and can be rolled."""

import copy
from typing import Any

from tracejit.tracing.interpreter import Interpreter
from tracejit.tracing.models.model_table import model
from tracejit.tracing.python import prelude
from tracejit.tracing.python.bytecode import Step
from tracejit.tracing.python.generators import Generator
from tracejit.tracing.python.kinds import Raised
from tracejit.tracing.python.liveness import Flow


@model(prelude.folded)
def _folded(tracer: Interpreter, function: Any, items: Any, total: Any, /) -> tuple[Any, ...]:
    if type(items) is not Generator or items.started or items.frame.finished:
        return ()
    if (frame := items.frame).code.co_name != "<genexpr>" or not frame.is_users:
        return ()
    tracer.before_advancing(items)

    def rewritten(step: Step) -> Step:
        if step.action == "suspend":
            return step._replace(action="fold", argument=function, handler=None)
        return step._replace(argument=True if step.action == "finish" else step.argument, handler=None)

    # What the generator object can reach could not be joined, so it keeps an empty frame.
    spent, frame = frame, copy.copy(frame)
    spent.variables, spent.stack, spent.finished = [], [], True
    frame.steps = tuple(map(rewritten, frame.steps))
    frame.flow, frame.stack = Flow(frame.code, frame.steps), [total, *frame.stack, None]
    items.started = items.running = True  # after an error, it could not go on as the real one can
    try:
        total = frame.run()
    except StopIteration as error:
        raise Raised(error) from None
    items.running = False
    return (total,)
