"""Writes the code that rebuilds a call's state at the head of a loop: its effects so far, and its frames."""

import functools
import inspect
import warnings
from collections.abc import Sequence
from types import CellType, FunctionType, MethodType
from typing import Any

import numpy as np

from tracejit.errors import Unsupported, a_or_an
from tracejit.reasons import Reason
from tracejit.rules import Abstract, Scalar, find_rule
from tracejit.tracing.control.counted_iterators import Counter
from tracejit.tracing.control.heap_snapshots import fill, is_instance
from tracejit.tracing.effects.error_state import ERROR_STATE, ERROR_STATE_NAMES, ErrorState
from tracejit.tracing.effects.warning_filters import Block, managers_on
from tracejit.tracing.interpreter import Interpreter
from tracejit.tracing.models.model_table import MODELS
from tracejit.tracing.outside.epilogue import Rebuilder
from tracejit.tracing.python.bytecode import EMPTY, EXTRA_SLOTS, Span, variable_names
from tracejit.tracing.python.frame_state import FrameState
from tracejit.tracing.python.generators import Generator
from tracejit.tracing.python.kinds import C_METHODS, Mixed, OpenRange, Text, Wrapper, is_builtin, type_of
from tracejit.tracing.safepoints import resuming

_FUNCTION_PARTS = ("__defaults__", "__kwdefaults__", "__dict__")


def handlers(tracer: Interpreter) -> list[FrameState]:
    """The frames that would act on an exception from the innermost."""
    guarded = (frame for frame in tracer.frames if frame.steps[_position(tracer, frame)].handler)
    return [frame for frame in guarded if not _only_restores_settings(frame)]


def _only_restores_settings(frame: FrameState) -> bool:
    """Whether its handlers only undo `np.errstate` or `catch_warnings`, which compiled code never enters."""
    if frame.function.__globals__ is ERROR_STATE_NAMES:
        return True
    actions = [step.action for step in frame.steps]
    managers = managers_on(frame.stack)
    is_ours = managers and all(type(manager) in (np.errstate, Block) for manager in managers)
    return bool(is_ours) and actions.count("enter_handler") == actions.count("exit_context")


def _position(tracer: Interpreter, frame: FrameState) -> int:
    """The step that a frame is at: the innermost is about to take it, and the others are in the middle."""
    return frame.position if frame is tracer.frames[-1] else frame.position - 1


class Snapshot(Rebuilder):
    """The Python that rebuilds one state. `lines` make the stores' objects, and `framing` sets `frames`."""

    def __init__(self, tracer: Interpreter, can_go_on: bool) -> None:
        """Unless it `can_go_on`, it has only as much of the frames as an exception needs."""
        super().__init__(tracer, tracer.outside.boundary.fork())
        self.can_go_on, self._is_framing, self._cells = can_go_on, False, list[CellType]()
        self.store_everything()
        showing, self.lines, self._is_framing = self.lines, tracer.part(ErrorState).lines(), True
        frames, catching = tracer.frames, handlers(tracer)
        if can_go_on and tracer.handling is not None:
            raise Unsupported(Reason.UNSTOPPABLE_LOOP, "it is handling an exception")
        count = len(frames) if can_go_on else frames.index(catching[-1]) + 1 if catching else 0
        for callee, frame in zip([tracer.callee, *(frame.callee for frame in frames)], frames[:count]):
            if not _leads_straight_to(callee, frame):
                raise Unsupported(Reason.UNSTOPPABLE_LOOP, f"{frame.code.co_name} is called indirectly")
        names = [
            self._activation(frame, _position(tracer, frame), number < count, can_go_on or number + 1 < count)
            for number, frame in enumerate(frames)
        ]
        while self._cells:
            cell = self._cells.pop()
            self.lines.append(self._call(fill, cell, {0: cell.cell_contents}))
        self.framing, self.lines = [*self.lines, f"frames = [{', '.join(names)}]"], showing
        self.keep_identities()

    def _activation(self, frame: FrameState, position: int, has_state: bool, goes_on: bool) -> str:
        """The expression for a frame. Unless it `goes_on`, it has only what its exception handler needs."""
        step, variables, stack = frame.steps[position], "None", "()"
        span = step.span
        if has_state:
            handler = None if goes_on else step.handler
            live = frame.flow.live[handler.target if handler else position]
            assert len(frame.variables) == len(variable_names(frame.code))
            values = [value if live >> n & 1 else None for n, value in enumerate(frame.variables)]
            if frame.function.__globals__ is ERROR_STATE_NAMES:  # of a decorator, which has a token
                token = Text(_entered, (self._tracer.part(ErrorState).modes_of(frame),), {})
                values = [token if value is ERROR_STATE else value for value in values]
            held = frame.stack[:]
            if step.action == "take":  # the next item is known to be there, and may have been taken already
                item = () if type(held[-1]) is Counter else held.pop()
                held += [*[EMPTY] * EXTRA_SLOTS, *item]
                span = Span(span.end, span.end) if item else span
            variables, stack = self._slots(values), self._slots(held[: handler.depth] if handler else held)
        fixed = map(self._constant, (frame.code, frame.function.__globals__, span, step.source.line))
        return f"{self._constant(resuming.Activation)}({', '.join(fixed)}, {variables}, {stack})"

    def _slots(self, values: Sequence[Any]) -> str:
        return f"[{', '.join(map(self._name, values))}]"

    def _expression(self, value: Any) -> str:
        kind = type(value)
        if not self._is_framing or isinstance(value, Abstract):
            return super()._expression(value)
        if value is EMPTY or isinstance(value, C_METHODS):
            return self._constant(value)
        if kind is Mixed:
            return f"{self._slots(value.options)}[{self._name(Scalar(value.tag))}]"
        if kind is Counter:
            return self._name(value.sequence.rest(value.position))
        if kind is CellType:
            if value != CellType():
                self._cells.append(value)  # filled last, since it may hold what holds it
            return self._call(CellType)
        if kind is FunctionType:
            parts = {name: getattr(value, name) for name in _FUNCTION_PARTS}
            maker = functools.partial(_function, value.__code__, value.__globals__)
            return self._call(maker, value.__closure__, parts)
        if kind is MethodType:
            return self._method(value)
        if kind is Generator:
            return self._generator(value)
        if hasattr(kind, "__next__") and is_builtin(kind) and kind.__module__ == "builtins":
            return self._iterator(value)
        if not (is_builtin(kind) or isinstance(value, tuple | Text | OpenRange) or is_instance(value)):
            raise Unsupported(Reason.UNSTOPPABLE_LOOP, f"{a_or_an(type_of(value))} is in use")
        return super()._expression(value)

    def _method(self, method: Any) -> str:
        """A bound method. For an `__exit__` of settings that the trace only noted, the block now begins."""
        function, owner = method.__func__, method.__self__
        if function is np.errstate.__exit__:
            return self._call(_exit_of_error_state, self._tracer.part(ErrorState).modes_of(owner))
        if function is Block.__exit__:
            return self._call(functools.partial(_exit_of_filters, (*owner.front,), (*owner.back,)))
        return self._call(MethodType, function, owner)

    def _generator(self, generator: Generator) -> str:
        frame = generator.frame
        if generator.running:
            raise Unsupported(Reason.UNSTOPPABLE_LOOP, "a generator is running")
        if frame.finished:
            return "(_ for _ in ())"
        activation = self._activation(frame, frame.position - 1, has_state=True, goes_on=True)
        return f"{self._constant(resuming.generator)}({activation}, {generator.started})"

    def _iterator(self, iterator: Any) -> str:
        try:
            function, args, *state = iterator.__reduce__()
        except TypeError:
            raise Unsupported(Reason.UNSTOPPABLE_LOOP, f"{a_or_an(type(iterator))} is in use") from None
        return self._call(functools.partial(_iterator, function), args, *state)


def _leads_straight_to(callee: Any, frame: FrameState) -> bool:
    """Whether what the frame returns is what a call of this gives, with nothing of ours in between."""
    if frame.code.co_flags & inspect.CO_GENERATOR:
        return False
    while callee is not frame.function:
        if id(callee) in MODELS or find_rule(callee) or type(callee) is FunctionType:
            return False
        if type(callee) is MethodType or type(callee) is functools.partial:
            callee = callee.__func__ if type(callee) is MethodType else callee.func
        elif isinstance(callee, Wrapper):
            callee = callee.__wrapped__
        elif is_builtin(type(callee)):
            return False
        else:
            callee = inspect.getattr_static(type(callee), "__call__", None)
    return id(callee) not in MODELS and not find_rule(callee)


def _function(code: Any, names: dict[str, Any], closure: Any, parts: dict[str, Any]) -> FunctionType:
    function = FunctionType(code, names, closure=closure)
    for name, part in parts.items():
        setattr(function, name, part)
    return function


def _iterator(function: Any, args: tuple[Any, ...], *state: Any) -> Any:
    iterator = function(*args)
    if state and state[0] is not None:
        iterator.__setstate__(*state)
    return iterator


def _entered(modes: dict[str, Any]) -> Any:
    token = ERROR_STATE.set(ERROR_STATE.get())
    np.seterr(**modes)
    return token


def _exit_of_error_state(modes: dict[str, Any]) -> Any:
    (manager := np.errstate(**modes)).__enter__()
    return manager.__exit__


def _exit_of_filters(front: Sequence[Any], back: Sequence[Any]) -> Any:
    (manager := warnings.catch_warnings()).__enter__()
    for entries, append in ((front[::-1], False), (back, True)):
        for action, message, category, module, line in entries:
            patterns = [pattern.pattern if pattern else "" for pattern in (message, module)]
            warnings.filterwarnings(action, patterns[0], category, patterns[1], line, append)
    return manager.__exit__
