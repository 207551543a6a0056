"""Stretches of a trace that run only sometimes, or many times, and that can be undone."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from tracejit import ops
from tracejit.hlo import Instruction, Scope
from tracejit.reasons import Reason
from tracejit.rules.core.abstract_values import Storage
from tracejit.tracing.control.heap_snapshots import HeapSnapshot, Items, fill, mirror_copies
from tracejit.tracing.lists.growing import Lists
from tracejit.tracing.python.frame import Frame
from tracejit.tracing.python.frame_state import FrameState, Path, Paths


class Outcome(NamedTuple):
    """All that the trace can change, at one moment of a region."""

    paths: Paths
    heap: HeapSnapshot
    written: dict[Storage, Instruction]
    made: Scope  # the region's own storages that exist at that moment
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
    """The other paths. If just one is left, the program is certainly on it."""
    rest = {at: path for at, path in paths.items() if at != position}
    return {at: path._replace(when=None) for at, path in rest.items()} if len(rest) == 1 else rest


class Region(Scope):
    """A branch's sides or a loop's body. It remembers the state at its start, in order to `rewind` to it."""

    def __init__(self, frame: Frame, paths: Paths, shares_stack: bool = False) -> None:
        """`shares_stack` says that each run of it may use even the loops' own iterators."""
        super().__init__()
        self.frame, self.tracer, self.shares_stack = frame, frame.tracer, shares_stack
        self.checkpoint, self.start_paths = self.tracer.checkpoint(), paths
        self.start = self._snapshot(paths)

    def _callers(self) -> list[FrameState]:
        return [frame for frame in self.tracer.frames if frame is not self.frame]

    def _snapshot(self, paths: Paths, more: Iterable[Any] = ()) -> HeapSnapshot:
        outside, own = self.tracer.outside, ((path.stack, path.variables) for path in paths.values())
        roots = [*own, outside.stores, *mirror_copies(outside), *more]
        return HeapSnapshot(outside, roots, held=[*self._callers(), *self.tracer.prints])

    def old_containers(self) -> list[Any]:
        """The mutable objects from before the region. Mirrors count, even if it has only just met them."""
        old = [
            *(each.container for each in self.start.containers.values()),
            *mirror_copies(self.tracer.outside),
        ]
        return list({id(container): container for container in old}.values())

    def lets_grow(self, container: Any) -> bool:
        """Whether this is a list from before the region, whose further items now go on a tape."""
        is_old = any(old is container for old in self.old_containers())
        return is_old and self.tracer.part(Lists).begin(container)

    def run(self, work: Callable[[], Paths], others: Paths | None = None) -> Outcome:
        """Traces something that may not happen. `others` are the states that must not see its effects."""
        tracer = self.tracer
        tracer.guarded_iterators.append(
            self._shared_iterators(self.start_paths if others is None else others)
        )
        self.frame.open_regions += 1
        try:
            with Scope() as made:
                paths = work()
        except Exception as error:
            if not tracer.is_expected(error):
                raise
            tracer.fail_if(ops.literal(True), Reason.RAISE_REACHED)
            paths = {}
        finally:
            self.frame.open_regions -= 1
            tracer.guarded_iterators.pop()
        return self.outcome(paths, made)

    def _shared_iterators(self, waiting: Paths) -> set[int]:
        """The ids of the iterators that the waiting paths, the callers or the outside could still use."""
        if not self.start.iterators:
            return set()
        # A loop's own iterator is only on the stack, and a path that leaves the loop never uses it again.
        own, outside = {} if self.shares_stack else self.frame.loop_iterators, self.tracer.outside
        stacked = (value for path in waiting.values() for value in path.stack if id(value) not in own)
        states: list[Path | FrameState] = [*waiting.values(), *self._callers()]
        variables = (tuple(state.variables) for state in states)
        return HeapSnapshot(outside, [*stacked, *variables, *mirror_copies(outside)]).iterators

    def outcome(self, paths: Paths, made: Scope) -> Outcome:
        """The present state, with the frame on these paths."""
        tracer, start = self.tracer, self.checkpoint
        written = {storage: storage.value for storage, _ in tracer.writes[start.writes :]}
        failure = any_of(tracer.failures[start.failures :])
        return Outcome(paths, self._snapshot(paths, self.old_containers()), written, made, failure)

    def rewind(self, is_kept: bool = True) -> None:
        """Goes back to the region's start. See `TraceState.rollback`."""
        self.tracer.rollback(self.checkpoint, is_kept)
        self.apply(Changes({}, [(each, self.start.items(each)) for each in self.old_containers()], {}))

    def restore(self, outcome: Outcome) -> None:
        """Goes from the region's start to a state that it has been in."""
        made = (each.container for each in outcome.heap.containers.values())
        contents = [(each, outcome.heap.items(each)) for each in (*self.old_containers(), *made)]
        self.apply(Changes(outcome.paths, contents, outcome.written))

    def apply(self, changes: Changes) -> None:
        for container, items in changes.contents:
            fill(container, items)
        if self.tracer.outside.stores:
            self.tracer.outside.forget_lookups()
        for storage, value in changes.written.items():
            if value is not storage.value:
                storage.replace(value)
