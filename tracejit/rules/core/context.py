"""What rules need from the trace that they run in."""

import enum
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar

from tracejit.analysis.ranges import Interval, Ranges
from tracejit.hlo import Instruction
from tracejit.ops.host.local_warnings import Filter
from tracejit.reasons import Reason

T = TypeVar("T")


class Errors(enum.Flag):
    """NumPy's floating-point errors, with the bits that it gives them."""

    DIVIDE, OVER, UNDER, INVALID = 1, 2, 4, 8

    @property
    def keyword(self) -> str:
        """Its name in `np.errstate`."""
        return str(self.name).lower()


class Abstract(ABC):
    """Stands for a Python object whose contents are not known until the program runs."""

    @property
    @abstractmethod
    def python_type(self) -> type:
        """What `type()` gives for the real object."""


class Trace(ABC):
    """The tracer as rules see it. `CURRENT` has the one that is running."""

    def __init__(self) -> None:
        self.known: dict[Instruction, Any] = {}  # the small values that have been worked out
        self.sampled: dict[Instruction, Any] = {}  # small values in this call, which others need not match
        self.ranges = Ranges()
        # For an index and a size, the position that it means and the flag of its check.
        self.checked: dict[tuple[Instruction, Any], tuple[Instruction, Instruction]] = {}
        self.writes: list[tuple[Any, Instruction]] = []  # each storage written, and what it held before
        self._parts: dict[Any, Any] = {}

    def part(self, kind: Callable[..., T]) -> T:
        """What a feature keeps for the length of this trace. It is made at first use, as `kind(trace)`."""
        if kind not in self._parts:
            self._parts[kind] = kind(self)
        return self._parts[kind]

    @abstractmethod
    def fail_if(self, condition: Instruction, reason: Reason) -> None:
        """Where this pred[] is true, the plain function would raise, so the call must run plainly."""

    @property
    @abstractmethod
    def is_conditional(self) -> bool:
        """Whether this is in a rolled loop or under a branch on data."""

    @abstractmethod
    def ignores(self, warning: str) -> bool:
        """Whether the function itself filters out a RuntimeWarning with this message."""

    @abstractmethod
    def own_filters(self) -> Sequence[Filter]:
        """The warning filters that the function itself has added."""

    @abstractmethod
    def watched_errors(self) -> Errors:
        """The floating-point errors that NumPy would raise or report here, in every call that is served."""

    @abstractmethod
    def observe(self, function: Callable[[], Any]) -> Any:
        """What a function gives in this call. Later calls must match it."""

    @abstractmethod
    def obstacles(self) -> list[Instruction]:
        """The flags that keep a run from getting here if any is true, in the order that it meets them."""

    @abstractmethod
    def has_failure(self, condition: Instruction) -> bool:
        """Whether every run that gets here has been through `fail_if` with this very condition."""

    @abstractmethod
    def specialise(self, parameter: Instruction) -> Any:
        """The value that a scalar or small parameter has in this call. Later calls must match it."""

    @abstractmethod
    def example(self, parameter: Instruction) -> Any:
        """The value that a parameter has in this call, or None. Later calls need not match it."""

    @abstractmethod
    def settle(self, abstract: Abstract) -> Any:
        """The real number, if a guard can work it out from the scalars that come in. Otherwise None."""

    @abstractmethod
    def call(self, callee: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Trace a call, through a rule or by stepping into Python code."""


CURRENT: ContextVar[Trace] = ContextVar("tracejit_trace")


def interval(value: Instruction) -> Interval:
    """The least and the greatest that any element can be. A bool is 0 or 1."""
    return CURRENT.get().ranges.of(value)


def narrowed(value: Instruction, low: int, high: int) -> Instruction:
    """The same value, for use where the caller knows that it lies within these bounds."""
    return CURRENT.get().ranges.narrowed(value, low, high)
