"""Stands for a generator object, whose code is stepped through like any other."""

from typing import Any

from tracejit.errors import Unsupported
from tracejit.hlo import Scope
from tracejit.reasons import Reason
from tracejit.tracing.python.frame import Frame
from tracejit.tracing.python.kinds import Raised, Stepped


class Generator(Stepped):
    """A suspended frame. It is a real iterator, so `zip`, `list` and their kin can drive it."""

    def __init__(self, frame: Frame) -> None:
        self.frame, self.function = frame, frame.function
        self.running = self.started = False
        frame.tracer.generators.append(frame)

    def __next__(self) -> Any:
        return self.send(None)

    def send(self, value: Any) -> Any:
        if value is not None and not self.started:
            raise Raised(TypeError("can't send non-None value to a just-started generator"))
        self.started = True
        self.frame.stack.append(value)
        return self._resume(None)

    def throw(self, error: Any, value: Any = None, traceback: Any = None) -> Any:
        frame = self.frame
        error = error if value is None else value
        delegating = any(step.action == "delegate" for step in frame.steps[: frame.position][-4:])
        if delegating or not isinstance(error, Exception):
            raise Unsupported(Reason.PYTHON_FEATURE, "this use of a generator's throw() cannot be compiled")
        return self._resume(frame.tracer.expected(error, verbatim=True))

    def close(self) -> None:
        if not self.frame.finished and self.frame.in_try_block:
            raise Unsupported(Reason.PYTHON_FEATURE, "it closes a generator inside its try block")
        self.frame.finished = True

    def _resume(self, thrown: BaseException | None) -> Any:
        frame, tracer = self.frame, self.frame.tracer
        if self.running:
            raise Raised(ValueError("generator already executing"))
        tracer.before_advancing(self)
        if frame.finished:
            raise tracer.expected(StopIteration(), verbatim=True) if thrown is None else thrown
        self.running, handling = True, tracer.handling
        frame.scope = Scope()  # what it has yielded may be held anywhere
        try:
            value = frame.run(thrown)
        except StopIteration:
            raise Raised(RuntimeError("generator raised StopIteration")) from None
        finally:
            self.running, tracer.handling = False, handling
        if frame.finished:
            raise tracer.expected(StopIteration() if value is None else StopIteration(value), verbatim=True)
        return value
