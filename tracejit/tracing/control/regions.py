"""Stretches of a trace that run only sometimes, or many times, and that can be undone."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from tracejit import ops
from tracejit.hlo import Instruction
from tracejit.hlo.module import next_serial
from tracejit.rules.core.abstract_values import Storage
from tracejit.tracing.control.heap_snapshots import HeapSnapshot, Items, fill
from tracejit.tracing.lists.growing import Lists
from tracejit.tracing.python.frame import Frame
from tracejit.tracing.python.frame_state import Path, Paths


class Outcome(NamedTuple):
    """All that the trace can change, at one moment of a region."""

    paths: Paths
    survey: HeapSnapshot
    written: dict[Storage, Instruction]
    born: range  # the serial numbers of what it made
    failure: Instruction | None


class Changes(NamedTuple):
    """What leads from a region's start to one of its states."""

    paths: Paths
    contents: list[tuple[Any, Items]]
    written: dict[Storage, Instruction]


def any_of(flags: Iterable[Instruction]) -> Instruction | None:
    distinct = list(dict.fromkeys(flags))
    return functools.reduce(ops.or_, distinct) if distinct else None


def without(paths: Paths, position: int) -> Paths:
    rest = {at: path for at, path in paths.items() if at != position}
    return {at: path._replace(when=None) for at, path in rest.items()} if len(rest) == 1 else rest


class Region:
    def __init__(self, frame: Frame, paths: Paths, shares_stack: bool = False) -> None:
        """`shares_stack` says that each run of it may use even the loops' own iterators."""
        self.frame, self.tracer, self.shares_stack = frame, frame.tracer, shares_stack
        self.serial = next_serial()
        self.checkpoint = self.tracer.checkpoint()
        self._start_paths = paths
        self.start = self._survey(paths)

    def _survey(self, paths: Paths, more: Iterable[Any] = ()) -> HeapSnapshot:
        outside = self.tracer.outside
        roots = [
            *paths.values(),
            outside.stores,
            *(mirror.copy for mirror in outside.mirrors.values()),
            *more,
        ]
        callers = [frame for frame in self.tracer.frames if frame is not self.frame]
        return HeapSnapshot(
            outside,
            [(p.stack, p.variables) if type(p) is Path else p for p in roots],
            [*callers, *self.tracer.prints],
        )

    def contains(self, value: Instruction) -> bool:
        return value.serial > self.serial

    def old_containers(self) -> list[Any]:
        mirrors = {id(mirror.copy): mirror.copy for mirror in self.tracer.outside.mirrors.values()}
        return list(({key: each.container for key, each in self.start.containers.items()} | mirrors).values())

    def lets_grow(self, container: Any) -> bool:
        """Whether this is a list from before the region, whose further items now go on a tape."""
        return any(old is container for old in self.old_containers()) and self.tracer.part(Lists).begin(
            container
        )

    def anew(self) -> Region:
        return Region(self.frame, self._start_paths, self.shares_stack)

    def run(self, work: Callable[[], Paths], others: Paths | None = None) -> Outcome:
        """Traces something that may not happen. `others` are the states that must not see its effects."""
        tracer, first = self.tracer, next_serial()
        waiting = self._start_paths if others is None else others
        variables: list[Iterable[Any]] = [path.variables for path in waiting.values()]
        own = {} if self.shares_stack else self.frame.loop_iterators
        variables += [[value for value in path.stack if id(value) not in own] for path in waiting.values()]
        variables += [frame.variables for frame in tracer.frames if frame is not self.frame]
        # A loop's own iterator is only on the stack, and a path that leaves the loop never uses it again.
        shared = [*map(tuple, variables), *(mirror.copy for mirror in tracer.outside.mirrors.values())]
        has_iterators = bool(self.start.iterators)
        tracer.guarded_iterators.append(
            HeapSnapshot(tracer.outside, shared).iterators if has_iterators else set()
        )
        self.frame.guards += 1
        try:
            paths = work()
        except Exception as error:
            if not tracer.is_expected(error):
                raise
            tracer.fail_if(ops.literal(True))
            paths = {}
        finally:
            self.frame.guards -= 1
            tracer.guarded_iterators.pop()
        return self.outcome(paths, first)

    def outcome(self, paths: Paths, first: int | None = None) -> Outcome:
        tracer = self.tracer
        written = {storage: storage.value for storage, _ in tracer.writes[self.checkpoint.writes :]}
        born = range(self.serial if first is None else first, next_serial())
        failure = any_of(tracer.failures[self.checkpoint.failures :])
        return Outcome(paths, self._survey(paths, self.old_containers()), written, born, failure)

    def rewind(self, is_kept: bool = True) -> None:
        self.tracer.rollback(self.checkpoint, is_kept)
        self._fill((container, self.start.items(container)) for container in self.old_containers())

    def apply(self, changes: Changes) -> None:
        self._fill(changes.contents)
        for storage, value in changes.written.items():
            if value is not storage.value:
                storage.replace(value)

    def restore(self, outcome: Outcome) -> None:
        """Goes from the region's start to a state that it has been in."""
        made = (each.container for each in outcome.survey.containers.values())
        contents = [(each, outcome.survey.items(each)) for each in (*self.old_containers(), *made)]
        self.apply(Changes(outcome.paths, contents, outcome.written))

    def _fill(self, contents: Iterable[tuple[Any, Items]]) -> None:
        for container, items in contents:
            fill(container, items)
        if self.tracer.outside.stores:
            self.tracer.outside.forget_lookups()
