"""Keeps a call that starts again as plain NumPy from communicating twice.

A compiled call notes what each exchange gave or raised. If it then fails, the plain function gets those
outcomes from the journal, and communicates only from where the compiled call stopped.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

from numpy.typing import NDArray

from tracejit.signals import undeferred

# A longer journal is dropped, so that a stream of any length runs in bounded memory.
MAX_BYTES = 32 << 20
_ENTRY_BYTES = 256

Arrays = list[NDArray[Any]]
# Given what it acts on and some requests, it yields the arrays that each request brings in.
Perform = Callable[[Any, Sequence[Any]], Iterable[Arrays]]


class _Entry(NamedTuple):
    perform: Perform
    outcome: Arrays | BaseException


class _StoppedError(Exception):
    """Makes the compiled call fail."""


_REPLAYED: ContextVar[deque[_Entry] | None] = ContextVar("tracejit_replayed", default=None)


def _diverged() -> RuntimeError:
    return RuntimeError("the call started again as plain NumPy, and did not communicate as it had before")


def exchange(perform: Perform, target: Any, requests: Sequence[Any]) -> Iterator[Arrays]:
    """Every exchange goes through here, compiled or not."""
    replayed, done = _REPLAYED.get(), 0
    while replayed and done < len(requests):
        entry = replayed.popleft()
        if entry.perform is not perform:
            raise _diverged()
        if isinstance(entry.outcome, BaseException):
            raise entry.outcome
        done += 1
        yield entry.outcome
    if done < len(requests):
        yield from perform(target, requests[done:])


class Journal:
    """The exchanges of one compiled call."""

    def __init__(self) -> None:
        self._entries: deque[_Entry] = deque()
        self._bytes, self._is_stopped = 0, False

    def __bool__(self) -> bool:
        return bool(self._bytes or self._entries)

    def record(self, perform: Perform, target: Any, has_failed: bool, *requests: Any) -> Arrays:
        """Make an exchange and note its outcome. A run that `has_failed` must send nothing more."""
        self._is_stopped |= has_failed
        if self._is_stopped:
            raise _StoppedError
        arrays: Arrays = []
        try:
            with undeferred():
                for outcome in exchange(perform, target, requests):
                    self._bytes += _ENTRY_BYTES + sum(array.nbytes for array in outcome)
                    self._entries.append(_Entry(perform, outcome))
                    arrays += outcome
        except BaseException as error:
            self._is_stopped = True
            # The frames hold views of the call's memory.
            self._entries.append(_Entry(perform, error.with_traceback(None)))
            raise _StoppedError from None
        if self._bytes > MAX_BYTES:
            self._entries.clear()
        return arrays

    def forget(self) -> None:
        """The call will not start again from before this moment."""
        self._entries.clear()
        self._bytes = 0

    def replay(self, run: Callable[..., Any], *args: Any) -> Any:
        """Run the plain function, whose first exchanges get the outcomes that were noted."""
        if self._bytes > MAX_BYTES:
            if self._entries and isinstance(error := self._entries[-1].outcome, BaseException):
                raise error
            raise RuntimeError(
                "the compiled call met an error that depends on the data, and has communicated too much to"
                " start again as plain NumPy. Call the function without jit to see the error"
            )
        # This call may itself be a part of one that is replayed, and has used up some of that one's entries.
        replayed = _REPLAYED.get() or deque()
        others = len(replayed)
        replayed.extendleft(reversed(self._entries))
        token = _REPLAYED.set(replayed)
        try:
            result = run(*args)
            if len(replayed) > others:
                raise _diverged()
            return result
        finally:
            _REPLAYED.reset(token)
            while len(replayed) > others:
                replayed.popleft()
