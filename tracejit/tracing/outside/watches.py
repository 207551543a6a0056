"""The reads of outside data that a running loop repeats, since another thread or a handler may change it."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from types import CellType, CodeType, ModuleType, NoneType
from typing import Any, NamedTuple

from tracejit.tracing.outside.guard_script import Script
from tracejit.tracing.outside.guards import same
from tracejit.tracing.outside.sources import ABSENT, Access, Source
from tracejit.tracing.outside.stores import OutsideStore
from tracejit.tracing.python.kinds import ATOMS, is_numpy_value

WHOLE: Any = object()  # the key of a read that depends on all of a container or a cell


class Watch(NamedTuple):
    """One read to repeat."""

    expression: str  # in the script
    owner: str  # the script's name for the object that is read from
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


class Watches(list[Watch]):
    """The watches that a trace has needed so far, one for each time that it has made such a read."""

    def __init__(self, script: Script) -> None:
        self.covers_all = False  # reads outside of loops are watched too
        self._script, self._loops = script, 0
        self._sources: dict[str, Source] = {}  # by their expressions
        self._own_flag: int | None = None  # how many there were after the latest read of one

    @contextmanager
    def in_loop(self) -> Iterator[None]:
        self._loops += 1
        try:
            yield
        finally:
            self._loops -= 1

    def covers(self, source: Source) -> bool:
        """Whether a read from there has to be watched."""
        return bool(self._loops or self.covers_all) and not source.unchanging

    def add_read(self, source: Source, found: str, real: Any) -> None:
        """For a source that the guards have loaded into `found`. Only data is watched."""
        is_code = callable(real) or isinstance(real, ModuleType)
        if is_code or source.access is Access.CALL or not self.covers(source):
            return
        owner = source.owner.name or source.owner.owner.name
        is_whole = source.key is None or source.access in (Access.ATTRIBUTE, Access.APPLY)
        is_flag = (
            type(real) is bool or source.key is len or (self._loops > 0 and type(real) in (NoneType, str))
        )
        self._add(source, owner, WHOLE if is_whole else source.key, is_flag, found)

    def add_contents(self, container: Source) -> None:
        self._add(container.then(Access.APPLY, ContainerWatch.of), container.name, WHOLE, is_flag=False)

    def add_key(self, mapping: Source, key: Hashable, stored: dict[Any, Any]) -> None:
        """For a key that is missing, or among those that the call has `stored` itself."""
        found = None if key in stored else self._script.constant(ABSENT)
        is_flag = type(stored.get(key)) is bool
        self._add(self._script.source(dict.get).call(mapping, key, ABSENT), mapping.name, key, is_flag, found)
        self._own_flag = len(self) if is_flag else None

    def _add(
        self, source: Source, owner: str, key: Hashable, is_flag: bool, found: str | None = None
    ) -> None:
        self._sources[expression := source.render(self._script.spell)] = source
        self.append(Watch(expression, owner, key, is_flag, found))

    def has_just_read_own_flag(self) -> bool:
        """Whether the latest read, since this was last asked, was of a bool that the call has stored."""
        own_flag, self._own_flag = self._own_flag, None
        return own_flag == len(self)

    def with_first_values(self) -> list[Watch]:
        """Each watch once, with its `found`. The guards load what they had no other reason to."""
        load, sources = self._script.load, self._sources
        return [x._replace(found=x.found or load(sources[x.expression]).name) for x in dict.fromkeys(self)]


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
