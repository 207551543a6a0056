"""Gets the exception of a signal handler, such as a timeout or Ctrl-C, past our own `except` clauses."""

import contextlib
import ctypes
import functools
import inspect
import itertools
import os
import signal
import threading
import traceback
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")
Handler = Callable[[int, FrameType | None], Any]

# How far a function gets, as plain Python, before it meets the exception that ended its compilation.
HEAD_START_SECONDS = 0.05
_POSTPONEMENT_SECONDS = 0.001
_NUMBERS = tuple(map(int, signal.valid_signals()))
_signal = vars(signal)["_signal"]  # the wrappers in `signal` are slow, and swallow a handler's ValueError
_sigaction = ctypes.CDLL(None).sigaction if os.name == "posix" else lambda *_: 0


def _handlers() -> dict[int, Handler]:
    """Those that are written in Python, and can interrupt this thread."""
    if threading.current_thread() is not threading.main_thread():
        return {}
    found = zip(_NUMBERS, map(_signal.getsignal, _NUMBERS))
    return {number: handler for number, handler in found if callable(handler)}


def _exchange(number: int, old: Any, new: Any) -> None:
    """Leaves a handler that someone has set meanwhile, and what C code or `siginterrupt` has set up."""
    if _signal.getsignal(number) == old:
        _sigaction(number, None, action := ctypes.create_string_buffer(256))
        try:
            _signal.signal(number, new)
        except ValueError as error:  # only the main interpreter has signals
            if is_from_handler(error):
                raise
        if callable(old) and callable(new):
            _sigaction(number, action, None)


def _divert(undo: ExitStack, number: int, handler: Any, receiver: Handler) -> None:
    undo.callback(_exchange, number, receiver, handler)
    _exchange(number, handler, receiver)


def _sender(number: int, seconds: float) -> threading.Timer:
    return threading.Timer(seconds, signal.pthread_kill, (threading.get_ident(), number))


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Puts off all handlers until the end. Numba and llvmlite stay broken if an import or a lock is cut."""
    handlers, received = _handlers(), dict[int, FrameType | None]()
    with ExitStack() as late:
        try:
            with ExitStack() as undo:
                for number, handler in handlers.items():
                    _divert(undo, number, handler, received.__setitem__)
                yield
        finally:
            for number, frame in reversed(received.items()):
                late.callback(handlers[number], number, frame)


class Deferral:
    """Puts off all handlers, for code that runs them itself whenever its state is fit to be seen."""

    innermost: "Deferral | None" = None  # the main thread's, while its handlers are put off

    def __init__(self) -> None:
        self.received: dict[int, FrameType | None] = {}
        self._receiver, self._thread = self.received.__setitem__, threading.get_ident()
        self._handlers: dict[int, Handler] = {}
        self._has_begun = False

    def begin(self) -> None:
        """A handler's exception may cut this short. It can then be called again."""
        if not self._has_begun:
            for number, handler in _handlers().items():
                if handler is not self._receiver:
                    self._handlers[number], Deferral.innermost = handler, self
                    _exchange(number, handler, self._receiver)
            self._has_begun = True

    def _restore(self) -> None:
        with ExitStack() as undo:
            for number, handler in self._handlers.items():
                undo.callback(_exchange, number, self._receiver, handler)
            if self._handlers:
                Deferral.innermost = None
            self._has_begun = False

    def end(self, frame: FrameType | None) -> None:
        """Runs the handlers of the signals that have come, as if they had interrupted this frame."""
        with ExitStack() as late:
            try:
                self._restore()
            finally:
                while self.received:
                    number, _ = self.received.popitem()
                    late.callback(self._handlers[number], number, frame)

    def deliver(self, frame: FrameType | None) -> None:
        if self.received:
            try:
                self.end(frame)  # a handler may look at the handlers, or replace itself
            finally:
                self.begin()


@contextmanager
def undeferred() -> Iterator[None]:
    """For a wait, which nothing but a handler's exception may ever end."""
    deferral = Deferral.innermost
    if deferral is None or deferral._thread != threading.get_ident():
        yield
        return
    try:
        deferral.end(None)
        yield
    finally:
        deferral.begin()


def _end_deferral_of_lost_thread() -> None:
    if (deferral := Deferral.innermost) and deferral._thread != threading.get_ident():
        deferral._restore()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_end_deferral_of_lost_thread)


def aside(work: Callable[[], R]) -> R:
    """Does long work in C on another thread, which finishes it alone if a handler raises meanwhile."""
    outcome, running = Future[R](), threading.Lock()  # the waits in `threading` break if they are cut short

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)
        finally:
            running.release()

    running.acquire()
    with uninterrupted():
        try:
            threading.Thread(target=run, name="tracejit compiler", daemon=False).start()
        except RuntimeError:  # no more threads can be had
            run()
    with running, uninterrupted():
        return outcome.result()


class _Interrupted(BaseException):
    """Unwinds our work in place of a handler's exception, which may be of any class."""


class _Relay:
    """Stands between the signals and their handlers while the main thread traces or compiles."""

    current = threading.local()

    def __init__(self) -> None:
        self.is_open = False
        self.may_be_caught = False  # the function that is compiled has a `try` or a `with`
        self.raised: tuple[int, BaseException] | None = None
        self._postponed: dict[int, tuple[threading.Timer, Handler]] = {}

    def run(self, work: Callable[[], Any]) -> Any:
        """What the work gives. That counts for nothing if a handler has raised."""
        with ExitStack() as undo:
            for number, handler in _handlers().items():
                _divert(undo, number, handler, functools.partial(self._receive, handler))
            try:
                self.current.relay, self.is_open = self, True
                return work()
            except BaseException:
                if self.raised is None:
                    raise
            finally:
                self.current.relay, self.is_open = None, False
                for number, (timer, handler) in list(self._postponed.items()):
                    timer.cancel()
                    if timer.is_alive():
                        timer.join()
                    if self._postponed.pop(number, None):
                        undo.callback(handler, number, None)

    def _receive(self, handler: Handler, number: int, frame: FrameType | None) -> None:
        if earlier := self._postponed.pop(number, None):
            earlier[0].cancel()
        if not self.is_open:
            handler(number, frame)
        elif _is_delicate(frame):
            self._postponed[number] = (timer := _sender(number, _POSTPONEMENT_SECONDS)), handler
            timer.start()
        else:
            try:
                handler(number, frame)
            except _Interrupted:
                raise  # another signal has cut this handler short
            except BaseException as error:
                self.raised = number, error
                raise _Interrupted from None


def _is_delicate(frame: FrameType | None) -> bool:
    """Python drops an exception in a finaliser, and one in `contextlib` leaves a context half entered."""
    if frame is not None and frame.f_globals is vars(contextlib):
        return True
    codes = (each.f_code for each, _ in traceback.walk_stack(frame))
    ours = itertools.takewhile(lambda code: code is not _Relay.run.__code__, codes)
    return any(code.co_name == "__del__" or code.co_filename == weakref.__file__ for code in ours)


def relayed(work: Callable[P, R]) -> Callable[P, R]:
    """For work that catches errors: a handler's exception ends it, and reaches the caller."""

    @functools.wraps(work)
    def run(*args: P.args, **kwargs: P.kwargs) -> R:
        outer = getattr(_Relay.current, "relay", None)
        if outer is None:
            return prepared(functools.partial(work, *args, **kwargs), None)
        try:
            return work(*args, **kwargs)
        finally:
            if outer.raised:  # C code may have put an error of its own in the place of ours
                raise _Interrupted

    return run


def prepared(prepare: Callable[[], R], plain: Callable[..., Any] | None) -> R:
    """The callable that `prepare` compiles from `plain`. A handler's exception ends that, as in `relayed`.

    If `plain` might catch the exception, it serves the call instead, and meets the exception on its way.
    """
    if getattr(_Relay.current, "relay", None):
        return prepare()
    result = (relay := _Relay()).run(prepare)
    if relay.raised is None:
        return result
    if plain is None or not relay.may_be_caught:
        raise relay.raised[1]
    return functools.partial(_run_interrupted, *relay.raised, plain)  # type: ignore[return-value]


def may_be_caught() -> None:
    """Notes that the function that is being traced handles exceptions."""
    if relay := getattr(_Relay.current, "relay", None):
        relay.may_be_caught = True


def _run_interrupted(
    number: int, error: BaseException, function: Callable[..., R], /, *args: Any, **kwargs: Any
) -> R:
    handler, timer, is_pending = _signal.getsignal(number), _sender(number, HEAD_START_SECONDS), True

    def interrupt(*_: Any) -> None:
        nonlocal is_pending
        if is_pending:
            is_pending = False
            timer.cancel()
            if timer.is_alive():
                timer.join()  # a signal that it has just sent comes here too, and does nothing
            _exchange(number, interrupt, handler)
            raise error

    try:
        _exchange(number, handler, interrupt)
        timer.start()
        return function(*args, **kwargs)
    finally:
        interrupt()  # in case the function ends first


def is_from_handler(error: BaseException) -> bool:
    """Whether a signal handler raised this. It is for code that must run too fast to be `relayed`."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    codes = set(map(_code_of, _handlers().values())) if len(frames) > 1 else set()
    # A handler may have replaced itself, but it is also known by its argument: the frame that it interrupted.
    return any(
        frame.f_code in codes or any(value is caller for value in _arguments(frame))
        for caller, frame in itertools.pairwise(frames)
    )


def _code_of(handler: Any) -> Any:
    while isinstance(handler, functools.partial):
        handler = handler.func
    return getattr(handler, "__code__", None) or getattr(type(handler).__call__, "__code__", None)


def _arguments(frame: FrameType) -> list[Any]:
    names, rest, _, values = inspect.getargvalues(frame)
    more = values.get(rest or "")
    return [*map(values.get, names), *(more if type(more) is tuple else ())]
