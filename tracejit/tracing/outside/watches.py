"""The reads of outside data that a running loop repeats, since another thread or a handler may change it."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from types import CellType, CodeType, ModuleType
from typing import Any, NamedTuple

from tracejit.tracing.outside.guard_script import same
from tracejit.tracing.outside.stores import OutsideStore
from tracejit.tracing.python.kinds import ATOMS, is_numpy_value

WHOLE: Any = object()  # the key of a read that depends on all of a container or a cell


class Watch(NamedTuple):
    expression: str  # in the script
    owner: str
    key: Hashable
    is_flag: bool  # it is of the kind that loops are stopped with, and no number or object
    found: str | None = None  # the name of what it gives when the call starts, unless the guards must read it


class ContainerWatch(tuple[Any, ...]):
    """All that an opened container was read for."""

    @staticmethod
    def of(container: Any) -> ContainerWatch:
        if type(container) is CellType:
            return ContainerWatch([] if container == CellType() else [container.cell_contents])
        return ContainerWatch([*container, *container.values()] if isinstance(container, dict) else container)


def is_data(real: Any) -> bool:
    return not callable(real) and not isinstance(real, ModuleType)


def is_unchanged(now: Any, before: Any) -> bool:
    if type(now) is type(before) is ContainerWatch:
        return len(now) == len(before) and all(map(is_unchanged, now, before))
    return now is before or ((type(now) in ATOMS or is_numpy_value(now)) and same(now, before))


class Watching:
    """What one call has last seen of each watch."""

    def __init__(self, watches: Iterable[tuple[Watch, CodeType]], names: dict[str, Any]) -> None:
        self._names, self._codes = names, dict(watches)
        self._seen = {watch: names[watch.found or ""] for watch in self._codes}

    def _now(self, watch: Watch) -> Any:
        try:
            return eval(self._codes[watch], self._names)
        except (LookupError, AttributeError, ValueError, RuntimeError) as error:
            return error  # it is gone, or is changing just now

    def changed(self) -> set[tuple[int, Hashable]]:
        """The id of each object that someone else has changed, with the key."""
        found = (watch for watch, before in self._seen.items() if not is_unchanged(self._now(watch), before))
        return {(id(self._names[watch.owner]), watch.key) for watch in found}

    def expect(self, stores: Sequence[OutsideStore]) -> None:
        """Takes note of what the call itself has just changed."""
        owners, keys = {id(store.owner) for store in stores}, {store.key for store in stores}
        for watch in self._seen:
            owner = self._names[watch.owner]
            has_keys = watch.key is not WHOLE and type(watch.key) is not int
            if watch.key in keys if has_keys else id(owner) in owners:
                self._seen[watch] = self._now(watch)
