"""The checks that a call must pass before a specialisation serves it, as records."""

import enum
import struct
from typing import Any, NamedTuple

import numpy as np

from tracejit.tracing.outside.sources import Source, Spell


def same(first: Any, second: Any) -> bool:
    """Equality by type and bits, under which 1, 1.0 and True differ, and so do 0.0 and -0.0."""
    kind = type(second)
    if first is second or type(first) is not kind:
        return first is second
    if kind in (tuple, frozenset):
        return len(first) == len(second) and all(map(same, first, second))
    if kind in (float, complex):
        return struct.pack("2d", first.real, first.imag) == struct.pack("2d", second.real, second.imag)
    if isinstance(second, np.ndarray | np.generic):
        return same((first.dtype, first.shape), (second.dtype, second.shape)) and (
            first.tobytes() == second.tobytes()
        )
    if kind is range:
        return (first.start, first.stop, first.step) == (second.start, second.stop, second.step)
    if isinstance(second, np.dtype):
        metadata = (None if x.metadata is None else tuple(x.metadata.items()) for x in (first, second))
        return first == second and same(*metadata)
    return kind in (int, str, bytes) and first == second


class Test(enum.Enum):
    """A kind of guard: the Python condition under which it fails, and what it expects in words.

    In both, {0} is the guard's source, and the rest are the values that it expects.
    """

    TYPE = "type({0}) is not {1}", "of type {1}"
    IDENTITY = "{0} is not {1}", "{1}"
    DISTINCT = "{0} is {1}", "distinct from {1}"
    ALL_DISTINCT = "len({{*map(id, ({all}))}}) != {count}", "distinct from others of its type"
    EQUAL = "{0} != {1}", "{1}"
    INT_OR_STR = "{0} is not {1} and (type({0}) is not {2} or {0} != {1})", "{1}"
    BITS = "{0} is not {1} and not {2}({0}, {1})", "{1}"
    TRUE = "not {0}", "true"
    FALSE = "{0}", "false"
    LENGTH = "len({0}) != {1}", "of length {1}"
    STR_KEYS = "tuple({0}) != {1}", "keyed by {1}"
    KEYS = "not {2}(tuple({0}), {1})", "keyed by {1}"
    HAS = "{1} not in {0}", "with {1}"
    LACKS = "{1} in {0}", "without {1}"
    LAYOUT = "not {1}.accepts({0})", "{1}"
    # The rest are shortcuts: the usual case is spared the call at the end, which has the last word.
    ARRAY_LAYOUT = (
        "type({0}) is not {2} or {0}.shape != {3}"
        " or ({0}.strides != {4} or not {0}.flags.behaved or {0}.dtype is not {5}) and not {1}.accepts({0})",
        "{1}",
    )
    MAPPED_ONCE = "{0}.base is not None and getattr({0}.base, 'base', ()) is not None and {1}", "mapped once"
    FILTERS = "{0} != {1}[0] and not {2}()", "the set of warning filters"
    ERROR_STATE = "{0} is not {1}[0] and not {2}()", "NumPy's error state"

    def __init__(self, failure: str, expectation: str) -> None:
        self.failure, self.expectation = failure, expectation


class Guard(NamedTuple):
    """A test of what a source gives. Each expected value is a constant or another source."""

    test: Test
    source: Source
    expected: tuple[Any, ...] = ()

    def render(self, spell: Spell) -> str:
        names = [*map(spell, (self.source, *self.expected))]
        return f"if {self.test.failure.format(*names, all=', '.join(names), count=len(names))}: break"

    def describe(self, spell: Spell) -> tuple[str, str]:
        """What is tested, and what is expected of it."""
        if self.test in (Test.FILTERS, Test.ERROR_STATE):
            return self.test.expectation, "the same"
        subject, *expected = map(spell, (self.source, *self.expected))
        return subject, self.test.expectation.format(subject, *expected)


class Read(NamedTuple):
    """Puts what a source gives in the source's variable. If that raises, the call does not fit."""

    source: Source

    def render(self, spell: Spell) -> str:
        return f"{self.source.name} = {self.source.render(spell)}"

    def describe(self, spell: Spell) -> tuple[str, str]:
        return spell(self.source), "there"


class Unpack(NamedTuple):
    """Puts each item of a sequence in its variable, which also checks how many there are."""

    source: Source
    items: list[Source]

    def render(self, spell: Spell) -> str:
        return f"[{', '.join(item.name for item in self.items)}] = {spell(self.source)}"

    def describe(self, spell: Spell) -> tuple[str, str]:
        return f"len({spell(self.source)})", str(len(self.items))


Check = Guard | Read | Unpack
