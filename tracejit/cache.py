"""The specialisations of one function, and the search for the one that fits a call."""

from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tracejit.hlo.parameter_spec import used_strides

# Past this many, a function's new signatures run as plain NumPy. Refusals have the same allowance.
MAX_SPECIALISATIONS = 256
_MAX_HINTS = 4096


class CacheInfo(NamedTuple):
    """The counts of one function since its cache was last cleared."""

    hits: int  # calls served by code that was already compiled
    misses: int  # new specialisations
    disk_hits: int  # those of them whose code came from disk
    fallbacks: int  # calls that returned from plain NumPy
    currsize: int  # specialisations held


class Specialisation(NamedTuple):
    """One generated function, bound twice. The two differ in what they do when a guard fails."""

    attempt: Callable[..., Any]  # returns MISS
    front: Callable[..., Any]  # searches the cache
    is_refusal: bool


# Narrows the search; only an entry's own guards say whether it fits. The first part, its form, has types and
# layouts. The second has ints and strings, on which an entry may or may not be specialised.
Key = tuple[Hashable, Hashable]

MISS: Any = object()


def key_of(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Key:
    """Arguments that one `ParameterSpec` accepts have one form."""
    form: list[Any] = [*kwargs]
    values: list[Hashable] = []
    pending = [*args, *kwargs.values()]
    for value in pending:
        kind = type(value)
        if kind is np.ndarray:
            form.append((value.dtype.num, dims := value.shape, used_strides(dims, value.strides)))
            continue
        form.append(id(kind))  # a class may have a hash of its own, or none
        if kind is int or kind is str or kind is bool:
            values.append(value)
        elif kind is tuple:  # not lists or dicts, which may grow without affecting the trace
            pending += value[:8] if len(pending) < 64 else ()
    return tuple(form), tuple(values)


class Cache:
    """Specialisations in groups, by form. Searches take no lock: a group is replaced, never changed."""

    def __init__(self) -> None:
        self.compiled = 0
        self.from_disk = 0
        self.refused = 0
        self.ints: dict[Hashable, set[int]] = {}
        self._groups: dict[Hashable, tuple[Specialisation, ...]] = {}
        self._hints: dict[Key, Specialisation] = {}

    def candidates(self, key: Key) -> Iterator[Specialisation]:
        if hint := self._hints.get(key):
            yield hint
        yield from self._groups.get(key[0], ())

    def prefer(self, key: Key, entry: Specialisation) -> None:
        """Have the next search with this key try that entry first."""
        if len(self._hints) >= _MAX_HINTS:
            self._hints.clear()
        self._hints[key] = entry

    def add(self, key: Key, entry: Specialisation) -> None:
        """Refusals go last, so that they never hide code that fits."""
        group = self._groups.get(key[0], ())
        if not entry.is_refusal:
            self._groups[key[0]] = (entry, *group)
            self.compiled += 1
        elif self.refused < MAX_SPECIALISATIONS:
            self._groups[key[0]] = (*group, entry)
            self.refused += 1

    def size(self, key: Key) -> int:
        return len(self._groups.get(key[0], ()))

    @property
    def is_full(self) -> bool:
        return max(self.compiled, self.refused) >= MAX_SPECIALISATIONS
