"""Axes whose length is known only at run time, and the views that have them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from tracejit import ops
from tracejit.analysis.equality import same_value
from tracejit.hlo import Dims, Instruction
from tracejit.ops.primitives import python_calls
from tracejit.ops.primitives.control import elements
from tracejit.reasons import Reason
from tracejit.rules.core import moves
from tracejit.rules.core.index_positions import true_places
from tracejit.rules.core.indexed import NOWHERE, gathered, scattered
from tracejit.rules.core.traced_terms import Term, fail_if, select
from tracejit.rules.core.views import AffineView, ViewStep
from tracejit.rules.numerics.reducing import combiner

# From this length on, NumPy's search of a mask, which skips runs of False, is worth a host call.
MIN_FOR_HOST = 1 << 13


@dataclass(frozen=True, eq=False)
class Prefix:
    """The first `length` of `bound` places."""

    bound: int
    length: Instruction

    def mask(self, dims: Dims, axis: int) -> Instruction:
        """Which elements of an array count, if this is one of its axes."""
        places = Term(moves.iota(dims, axis))
        return (places < Term(self.length).spread(places)).value

    def matches(self, other: Size) -> bool:
        return (
            isinstance(other, Prefix) and self.bound == other.bound and same_value(self.length, other.length)
        )


@dataclass(frozen=True, eq=False)
class Selection:
    """The places, in C order, where `chosen` is true. They stay where they are until order matters."""

    chosen: Instruction

    @property
    def bound(self) -> int:
        return self.chosen.shape.size

    @cached_property
    def length(self) -> Instruction:
        ones, axes = Term(self.chosen).to(np.int64), tuple(range(len(self.chosen.dims)))
        zero, add = ops.literal(0, np.int64), combiner(np.add, ones.dtype)
        return ops.reduce(ones.value, zero, dimensions=axes, to_apply=add)

    @cached_property
    def coordinates(self) -> list[Instruction]:
        """For each axis of `chosen`, where all of the places lie along it."""
        dims = self.chosen.dims
        return [moves.reshape(moves.iota(dims, axis), (self.bound,)) for axis in range(len(dims))]

    @cached_property
    def _search(self) -> tuple[Instruction, Instruction]:
        dims = (self.bound,)
        mask = self.mask(dims, 0)
        if self.bound < MIN_FOR_HOST:
            places, failed = true_places(mask), ops.literal(False)
        else:
            places, failed = elements(python_calls.true_places(mask))
        return select(Term(self.prefix.mask(dims, 0)), Term(places), NOWHERE).value, failed

    def positions(self) -> Instruction:
        """The chosen places, followed by `NOWHERE`."""
        places, failed = self._search
        fail_if(Term(failed), Reason.ROUTINE_FAILED)
        return places

    @cached_property
    def prefix(self) -> Prefix:
        return Prefix(self.bound, self.length)

    def mask(self, dims: Dims, axis: int) -> Instruction:
        column = moves.reshape(self.chosen, (self.bound, *[1] * (len(dims) - axis - 1)))
        return moves.broadcast(column, dims)

    def matches(self, other: Size) -> bool:
        return isinstance(other, Selection) and same_value(self.chosen, other.chosen)


Extent = Prefix | Selection
Size = int | Extent


@dataclass(frozen=True)
class Compaction(ViewStep):
    """The view in which the selected places of an axis come first."""

    axis: int
    positions: Instruction

    def read(self, source: Instruction) -> Instruction:
        return gathered(source, [self.axis], [self.positions], self.axis)

    def write(self, source: Instruction, view: Instruction) -> Instruction:
        return scattered(source, [self.axis], [self.positions], self.axis, view)

    def replay(self, source: NDArray[Any], indices: Iterator[int]) -> NDArray[Any]:
        raise AssertionError("padded memory never outlives the call")


class AxisSlice(NamedTuple):
    """What a slice takes from one axis. A start that is not an int is known only at run time."""

    start: int | Instruction
    step: int
    size: int | Prefix

    @property
    def bound(self) -> int:
        return self.size if isinstance(self.size, int) else self.size.bound

    @property
    def is_fixed(self) -> bool:
        return isinstance(self.start, int) and isinstance(self.size, int)

    def positions(self, dims: Dims, axis: int) -> Term:
        places = Term(moves.iota(dims, axis))
        places = places if self.step == 1 else places * self.step
        if isinstance(self.start, int):
            return places + self.start if self.start else places
        return Term(self.start).spread(places) + places

    def matches(self, other: AxisSlice) -> bool:
        a, b = self.start, other.start
        return (
            (a == b if isinstance(a, int) or isinstance(b, int) else same_value(a, b))
            and self.step == other.step
            and (self.size == other.size if isinstance(self.size, int) else self.size.matches(other.size))
        )


@dataclass(frozen=True, eq=False)
class BoundedView(ViewStep):
    """Slices with run-time bounds, one for each axis. The view is padded to the most that they can take."""

    runs: tuple[AxisSlice, ...]

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, BoundedView)
            and len(self.runs) == len(other.runs)
            and all(map(AxisSlice.matches, self.runs, other.runs))
        )

    def __hash__(self) -> int:
        return hash(self.shape)

    @property
    def shape(self) -> Dims:
        return tuple(run.bound for run in self.runs)

    @property
    def indices(self) -> list[Instruction]:
        """The run-time values that `replay` needs."""
        return [run.start for run in self.runs if not isinstance(run.start, int)]

    def strides(self, source: Dims) -> Dims:
        return tuple(stride * run.step for stride, run in zip(source, self.runs))

    @cached_property
    def _window(self) -> AffineView | None:
        starts = tuple(run.start for run in self.runs if isinstance(run.start, int))
        motions = tuple(((axis, run.step),) for axis, run in enumerate(self.runs))
        return None if self.indices else AffineView(starts, self.shape, motions)

    @cached_property
    def _corner(self) -> list[Instruction] | None:
        """The starts, if the view is a block of a fixed size."""
        if not all(run.step == 1 and isinstance(run.size, int) for run in self.runs):
            return None
        return [ops.literal(r.start, np.int64) if isinstance(r.start, int) else r.start for r in self.runs]

    def _masks(self) -> Iterator[tuple[int, Term]]:
        for axis, run in enumerate(self.runs):
            if isinstance(run.size, Prefix):
                yield axis, Term(run.size.mask(self.shape, axis))

    @property
    def rewrites_gaps(self) -> bool:
        return self._window is not None and self._window.rewrites_gaps

    def real_elements(self) -> Instruction | None:
        masks = [mask.value for _, mask in self._masks()]
        return reduce(ops.and_, masks) if masks else None

    def read(self, source: Instruction) -> Instruction:
        if self._window:
            return self._window.read(source)
        if self._corner:
            return ops.dynamic_slice(source, *self._corner, dynamic_slice_sizes=self.shape)
        positions = [run.positions(self.shape, axis).value for axis, run in enumerate(self.runs)]
        return gathered(source, range(len(positions)), positions, 0)

    def write(self, source: Instruction, view: Instruction) -> Instruction:
        if self._window and not any(isinstance(run.size, Prefix) for run in self.runs):
            return self._window.write(source, view)
        if self._corner:
            return ops.dynamic_update_slice(source, view, *self._corner)
        positions = [run.positions(self.shape, axis) for axis, run in enumerate(self.runs)]
        for axis, mask in self._masks():
            positions[axis] = select(mask, positions[axis], NOWHERE)
        return scattered(
            source, range(len(positions)), [position.value for position in positions], 0, view, unique=True
        )

    def replay(self, source: NDArray[Any], indices: Iterator[int]) -> NDArray[Any]:
        """The padding may lie outside of the memory. It is cut off before anything can read it."""
        starts = [run.start if isinstance(run.start, int) else max(next(indices), 0) for run in self.runs]
        corner = source[tuple(slice(start, None) for start in starts)]
        return as_strided(corner, self.shape, self.strides(source.strides))
