"""How a call through Python is made: a frozen tree of its arguments, and of the form of its result.

An array operand or result of the instruction has its axes in the order of its memory, slowest first.
"""

from __future__ import annotations

import pickle
from dataclasses import dataclass, field
from typing import Any, NamedTuple


@dataclass(frozen=True)
class Const:
    """An immutable value, as an argument or as a result. Unlike in Python, 0, 0.0 and -0.0 are not equal."""

    value: Any = field(compare=False)
    bits: bytes = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "bits", pickle.dumps(self.value))


@dataclass(frozen=True)
class Operand:
    """An operand as an array, transposed by `axes` if there are any. Unless it is copied, it is read-only."""

    number: int
    axes: tuple[int, ...] = ()
    is_copied: bool = False


@dataclass(frozen=True)
class ScalarOperand:
    """An operand with no dimensions, as a Python number or else as a NumPy scalar."""

    number: int
    is_python: bool


@dataclass(frozen=True)
class Masked:
    """The elements of one operand where another is true."""

    mask: int
    vector: int


@dataclass(frozen=True)
class Group:
    """A tuple, a list or a slice of arguments."""

    kind: type
    items: tuple[Argument, ...]


@dataclass(frozen=True)
class Shared:
    """One object that is passed several times. Only its first mention has its value."""

    number: int
    value: Argument | None = None


@dataclass(frozen=True)
class ArrayResult:
    """A new array. `order` lists its axes from the slowest to the fastest, and is empty for C order."""

    order: tuple[int, ...] = ()


@dataclass(frozen=True)
class ScalarResult:
    """A Python number, or else a NumPy scalar."""

    is_python: bool


@dataclass(frozen=True)
class PaddedResult:
    """A vector of any length that fits, then unspecified padding. If counted, its length is a result too."""

    is_counted: bool = False


@dataclass(frozen=True)
class InPlaceResult:
    """A copy of the first operand, on which the routine has worked."""


@dataclass(frozen=True)
class SequenceResult:
    """A tuple, a list or a named tuple of results."""

    type_name: str
    items: tuple[Result, ...]


Argument = Const | Operand | ScalarOperand | Masked | Group | Shared
Result = Const | ArrayResult | ScalarResult | PaddedResult | InPlaceResult | SequenceResult


class ErrorPolicy(NamedTuple):
    """The floating-point errors that raise, and the names of the `OWN_FILTERS` that hold for the call."""

    raising: tuple[str, ...] = ()
    filters: tuple[str, ...] = ()


class CallSpec(NamedTuple):
    """A call, without its routine. An effect has the number of its `action` among its `CallEffects`."""

    args: tuple[Argument, ...]
    kwargs: tuple[tuple[str, Argument], ...] = ()
    result: Result = ArrayResult()
    errors: ErrorPolicy = ErrorPolicy()
    action: int | None = None


def array_count(result: Result) -> int:
    """How many of the instruction's results hold it."""
    if isinstance(result, SequenceResult):
        return sum(map(array_count, result.items))
    return 0 if isinstance(result, Const) else 2 if result == PaddedResult(is_counted=True) else 1
