"""How Python objects map to a module's parameters and results."""

import enum
from typing import NamedTuple


class Signature(NamedTuple):
    """The exact Python type of each parameter and result.

    A type is `np.ndarray`, a NumPy scalar type, or `bool`, `int`, `float` or `complex`.
    """

    arguments: tuple[type, ...]
    results: tuple[type, ...]


class Refusal(enum.Enum):
    """What a call returns in place of its tuple of results. Nothing has been changed."""

    # An argument's type, dtype, shape or strides differ, a written one is read-only, or an int
    # needs more than 64 bits. Strides that no element uses (size 1, empty arrays) do not count.
    MISMATCH = enum.auto()
    # A written argument shares memory with another.
    OVERLAP = enum.auto()
    # The module's failure result was true.
    FAILED = enum.auto()
