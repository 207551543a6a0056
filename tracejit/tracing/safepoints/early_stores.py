"""Makes a call's stores while it runs, and again as its state moves on, so that each takes effect once."""

import copy
import operator
from collections.abc import Collection, Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracejit.ops.primitives.safepoint import MAX_FLAGS
from tracejit.tracing.outside import stores
from tracejit.tracing.outside.stores import OutsideStore
from tracejit.tracing.outside.watches import WHOLE, is_unchanged

_NOTHING: Any = object()
_Key = tuple[Any, int, Hashable]


class Shown:
    """The stores that a call has made so far. Each state comes as all of its stores since the call began."""

    def __init__(self) -> None:
        self._made: dict[_Key, OutsideStore] = {}
        self._originals: dict[_Key, Any] = {}

    def update(
        self, wanted: Sequence[OutsideStore], spared: Collection[tuple[int, Hashable]] = ()
    ) -> list[OutsideStore]:
        """Brings the objects to this state, and gives what changed. Others' stores, in `spared`, stay."""
        keyed = {(store.how, id(store.owner), store.key): store for store in wanted}
        changes = [self._take_back(key) for key in list(self._made) if key not in keyed]
        for key, store in keyed.items():
            earlier = self._made.get(key)
            if earlier and (store.how is stores.say or is_unchanged(store.value, earlier.value)):
                continue
            if key[1:] in spared or (store.how is setattr and (id(store.owner), WHOLE) in spared):
                continue
            self._made[key] = store
            changes.append(store)
            if earlier and store.how is stores.extend:
                _replace_end(store.owner, earlier.value, store.value)
                continue
            if not earlier:
                self._originals[key] = _original(store)
            store.how(*store[1:])
        return changes

    def _take_back(self, key: _Key) -> OutsideStore:
        """Undoes a store that the new state does not have."""
        store, original = self._made.pop(key), self._originals.pop(key)
        if store.how is stores.extend:
            _replace_end(store.owner, store.value, ())
        elif original is not _NOTHING:
            store.how(store.owner, store.key, original)
        elif store.how is operator.setitem:
            store.owner.pop(store.key, None)
        return store


class ShownArrays:
    """Writes the values that a loop keeps away from their arguments' memory. Others may write there too."""

    def __init__(self) -> None:
        self._last: dict[int, tuple[NDArray[Any], NDArray[Any]]] = {}

    def update(self, argument: NDArray[Any], value: NDArray[Any]) -> None:
        """Nothing may change `value` afterwards."""
        _, last = self._last.get(id(argument), (None, None))
        if last is None:
            argument[...] = value
        else:
            np.copyto(argument, value, where=_differ(value, last) & ~_differ(argument, last))
        self._last[id(argument)] = argument, value

    def have_flags_changed(self) -> bool:
        return any(x.size <= MAX_FLAGS and _differ(x, last).any() for x, last in self._last.values())


def _differ(first: NDArray[Any], second: NDArray[Any]) -> Any:
    """Which elements differ in their bits."""
    if first.dtype.kind == "c":
        return _differ(first.real, second.real) | _differ(first.imag, second.imag)
    return first.view(f"u{first.itemsize}") != second.view(f"u{first.itemsize}")


def _original(store: OutsideStore) -> Any:
    """What a store is about to replace."""
    if store.how is stores.refill:
        return copy.copy(store.owner)
    if store.how is not operator.setitem:
        return _NOTHING  # an attribute that has been stored to is stored to in every later state
    return store.owner.get(store.key, _NOTHING) if isinstance(store.owner, dict) else store.owner[store.key]


def _replace_end(items: Any, old: Sequence[Any], new: Sequence[Any]) -> None:
    """If someone else has added or taken items meanwhile, the old ones are left as they are."""
    start = len(items) - len(old)
    if type(items) is list and start >= 0 and all(map(operator.is_, items[start:], old)):
        items[start:] = new
        return
    for item in reversed(old[len(new) :]):
        if items and items[-1] is item:
            items.pop()
    items.extend(new[len(old) :])
