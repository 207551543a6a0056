"""Lets the calls that read and then store to one place outside take turns, in the order of their arrival.

A program reads before it runs and stores afterwards, and the GIL may be released in between. Without turns,
`self.calls += 1` would lose counts.
"""

from __future__ import annotations

import os
from collections.abc import Hashable, Sequence
from threading import RLock
from typing import NamedTuple

# How long a call waits for one that may itself be waiting for it, through a queue or a flag.
PATIENCE_SECONDS = 1.0
_MIN_CAPACITY = 1024

Location = tuple[int, Hashable]  # an object's id, and a key in it


class Turn(type(RLock())):  # type: ignore[misc]
    """A call holds its own turn until it has stored. No interrupt can keep `with` from releasing a C lock."""

    __slots__ = ("ahead",)
    ahead: Sequence[Turn] | None  # the turns that it is waiting for, or None once it is over
    patience = -1.0  # of the calls that wait for it, in seconds, or -1 for no limit

    def needs_this_thread(self) -> bool:
        """As when a signal handler or a file's `write` makes one call inside another."""
        pending, seen = [self], set[Turn]()
        while pending:
            if (turn := pending.pop())._is_owned():
                return True
            pending += (earlier := set(turn.ahead or ()) - seen)
            seen |= earlier
        return False

    def await_end(self) -> None:
        taken: list[bool] = []
        try:
            # This way, no signal handler can run between taking the lock and noting that.
            taken.extend(map(self.acquire, [True], [self.patience]))
        finally:
            if taken and taken[0]:
                self.release()


class OpenEndedTurn(Turn):
    """For a program that may not end until another thread does something."""

    __slots__ = ()
    patience = PATIENCE_SECONDS


class _Queues:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.lock, self.last, self.capacity = RLock(), dict[Location, Turn](), _MIN_CAPACITY

    def sweep(self) -> None:
        self.last = {location: turn for location, turn in list(self.last.items()) if turn.ahead is not None}
        self.capacity = max(2 * len(self.last), _MIN_CAPACITY)


_queues = _Queues()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_queues.reset)
# How many turns have ended. What a call has read may be stale if this has changed since.
ENDED = [0]


def wait(turn: Turn, *locations: Location) -> None:
    """Returns when the calls that came earlier for any of these locations are done."""
    ahead: tuple[Turn, ...] = ()
    turn.ahead = ahead
    with _queues.lock:
        last = _queues.last
        for location in locations:
            if location in last and (other := last[location]).ahead is not None and other is not turn:
                turn.ahead = ahead = (*ahead, other)
            last[location] = turn
        if len(last) > _queues.capacity:
            _queues.sweep()
    for other in ahead:
        if not other.needs_this_thread():
            other.await_end()
    turn.ahead = ()


class Turns(NamedTuple):
    """Where the calls of one specialisation take turns."""

    locations: Sequence[tuple[str, str]]  # the script's names for an object and a key
    is_open_ended: bool
