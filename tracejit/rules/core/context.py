"""What rules need from the trace that they run in."""

import enum
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import cached_property
from typing import Any

from tracejit.hlo import Instruction
from tracejit.ops.host.local_warnings import Filter
from tracejit.reasons import Reason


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
    trims = 0  # how often `numpy.polynomial` has trimmed coefficients

    @abstractmethod
    def fail_if(self, condition: Instruction, reason: Reason | None = None) -> None:
        """Where this pred[] is true, the plain function would raise, so the call must run plainly."""

    @property
    def is_conditional(self) -> bool:
        """Whether this is in a rolled loop or under a branch on data."""
        return False

    def ignores(self, warning: str) -> bool:
        """Whether the function itself filters out a RuntimeWarning with this message."""
        return False

    @abstractmethod
    def own_filters(self) -> Sequence[Filter]:
        """The warning filters that the function itself has added."""

    @abstractmethod
    def watched_errors(self) -> Errors:
        """Those that NumPy would raise or report here, in this call and in all that its program serves."""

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

    @cached_property
    def known(self) -> dict[Instruction, Any]:
        """The small values that have been worked out while tracing."""
        return {}

    @cached_property
    def sampled(self) -> dict[Instruction, Any]:
        """The small values that instructions have in this call. Later calls need not match them."""
        return {}

    @cached_property
    def writes(self) -> list[tuple[Any, Instruction]]:
        """Each storage that was written, and what it held before, so that a branch can be undone."""
        return []

    @cached_property
    def checked(self) -> dict[tuple[Instruction, Any], tuple[Instruction, Instruction]]:
        """For an index and a size, the position that it means and the flag of its check."""
        return {}

    @cached_property
    def intervals(self) -> dict[Instruction, tuple[int, int]]:
        """The bounds on integer values that have been worked out while tracing."""
        return {}


CURRENT: ContextVar[Trace] = ContextVar("tracejit_trace")
