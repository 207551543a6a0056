"""Tells what was built inside a loop or a branch from what was there before."""

import copy
import math
from typing import Protocol, Self

from tracejit.hlo.module import next_serial


class Numbered(Protocol):
    """An instruction, or anything else that takes a number from `next_serial` when it is made."""

    serial: int


class Scope:
    """All that is made from now on, until the end of its `with` block if it has one.

    A branch's sides are built in one, and then `build_conditional(..., scope.contains)` encloses them.
    """

    def __init__(self) -> None:
        self._start, self._end = next_serial(), math.inf

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._end = next_serial()

    def contains(self, made: Numbered) -> bool:
        return self._start < made.serial < self._end

    def so_far(self) -> Self:
        """A scope with what this one has now, and nothing later."""
        with copy.copy(self) as closed:
            return closed
