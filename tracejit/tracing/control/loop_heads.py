"""Joins the state before a trip with the one after it, which finds the loop-carried values."""

import math
from collections import defaultdict
from collections.abc import Hashable
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.hlo import Dims, Instruction
from tracejit.rules import Array
from tracejit.rules.bounded.bounded_array import MAX_BOUND, Bounded, bound_of, data_of, owning, sizes_of
from tracejit.rules.bounded.extents import Prefix, Selection, Size
from tracejit.rules.core import moves
from tracejit.rules.core.abstract_values import Storage
from tracejit.rules.core.traced_terms import Term
from tracejit.tracing.control.heap_snapshots import HeapSnapshot
from tracejit.tracing.control.merge import NOTHING, Join, Phi, layout_kind
from tracejit.tracing.control.regions import Changes, Outcome, Region
from tracejit.tracing.lists.tapes import mark_of

# An array that loses a larger share than one in this many is soon gone, so its loop is better unrolled.
MIN_TRIPS_TO_VANISH = 16


class HeadJoin(Join):
    """A join in which an array that the loop replaces may be borrowed, or else padded if its length changes.

    A borrowed array is a copy that stands for its `lender` in the first trip, so that the loop can carry it.
    """

    def __init__(
        self,
        region: Region,
        before: Outcome,
        after: Outcome,
        old: HeapSnapshot,
        pads: bool,
        trips: int | None,
    ) -> None:
        """`old` is from before the loop's first trip. If it `pads`, it leaves room for so many `trips`."""
        self.pads, self.trips = pads, trips
        super().__init__(region, before, after, old)

    def _run(self, phi: Phi) -> Changes:
        self.overflows: list[Instruction] = []  # whether an array has outgrown its padding
        # For each side's storages, the pairs that they are resized in. None is any other use.
        self.uses: dict[tuple[int, Storage], set[Hashable]] = defaultdict(set)
        changes = super()._run(phi)
        if shared := [storage for (_, storage), uses in self.uses.items() if len(uses) > 1]:
            self._fix(*shared)
        return changes

    def _value(self, a: Any, b: Any) -> Any:
        bounds = self.pads and _common_bounds(a, b, self.trips)
        if bounds and all(self._is_movable(data_of(x).storage) for x in (a, b)):
            return self._resized(a, b, bounds)
        return self._borrowed(a, b) if self._can_borrow(a, b) else super()._value(a, b)

    def _array(self, a: Any, b: Any) -> Array:
        self._note_use(a, b, None)
        return super()._array(a, b)

    def _is_on_loan(self, storage: Storage) -> bool:
        return storage.lender is not None and not self.region.contains(storage)

    def _can_borrow(self, a: Any, b: Any) -> bool:
        """Whether a loop that replaces an array from elsewhere may start from a copy of it."""
        if type(a) is not Array or type(b) is not Array or b.owner is not None or self._is_movable(a.storage):
            return False
        fits = layout_kind(a) == layout_kind(b) and not a.is_memmap
        untouched = not any(side and a.storage in side.written for side in self.sides)
        return fits and untouched and self._is_movable(b.storage) and self.region.contains(b.storage)

    def _borrowed(self, a: Array, b: Array) -> Array:
        self._note_use(a, b, None)
        if self.partners[1].setdefault(id(b.storage), a) is not a:
            self._fix(b.storage)
        if (key := (id(a), id(b))) not in self.made:
            value = self.phi(a.read(), self._stored(self.sides[1], b.storage))
            copy = Storage(value, b.strides, lender=a.storage, tapes=a.storage.tapes | b.storage.tapes)
            mark_of(copy, ops.literal(-1, np.int64))  # it never outlives a trip
            self.made[key], self.widened = Array(copy), True
        return self.made[key]

    def _note_use(self, a: Any, b: Any, use: Hashable) -> None:
        for side, array in enumerate((a, b)):
            if array is not NOTHING:
                self.uses[side, data_of(array).storage].add(use)

    def _resized(self, a: Any, b: Any, bounds: tuple[int, ...]) -> Bounded:
        self._note_use(a, b, key := (Bounded, id(a), id(b)))
        if key not in self.made:
            contents = []
            for side, data in zip(self.sides, (data_of(a), data_of(b))):
                stored = self._stored(side, data.storage)
                contents.append(stored and _padded(data, stored, bounds))
            sizes = list(map(self._resized_axis, sizes_of(a), sizes_of(b), bounds))
            self.made[key] = owning(Array.holding(self.phi(*contents)), sizes)
        return self.made[key]

    def _resized_axis(self, a: Size, b: Size, bound: int) -> Size:
        if isinstance(a, int) and a == b:
            return a
        self.widened |= isinstance(a, int)
        if bound_of(b) > bound:
            self.overflows.append((Term(_length(b)) > bound).value)
        length = self.phi(_length(a), _length(b))
        self.region.tracer.ranges.known[length] = 0, bound  # the next round must find the phi itself
        return Prefix(bound, length)


def _common_bounds(before: Any, after: Any, trips: int | None) -> Dims | None:
    """A padded shape that should hold the array in all of the trips, if it needs one and can have one."""
    if not (_is_plain(before) and _is_plain(after)):
        return None
    old, new = data_of(before), data_of(after)
    is_same = type(before) is type(after) and old.shape == new.shape
    if is_same or (old.dtype, old.ndim) != (new.dtype, new.ndim):
        return None
    bounds = []
    for size, following in zip(sizes_of(before), new.shape):
        bound = bound_of(size)
        if (growth := following - bound) <= 0:
            fits = -growth <= max(bound // MIN_TRIPS_TO_VANISH, 1)
        elif trips is None:
            return None
        elif isinstance(size, int):
            bound, fits = bound + growth * trips, True
        else:
            fits = growth * trips <= bound  # else it grows ever faster
        if not fits:
            return None
        bounds.append(bound)
    return tuple(bounds) if 0 < math.prod(bounds) <= max(MAX_BOUND, old.size) else None


def _is_plain(array: Any) -> bool:
    """Whether a new array with the same contents could not be told from this one."""
    if type(array) not in (Array, Bounded) or any(isinstance(size, Selection) for size in sizes_of(array)):
        return False
    data = data_of(array)
    return bool(data.writeable and data.is_contiguous("C") and (data.owner is None or data.ndim == 1))


def _padded(data: Array, stored: Instruction, bounds: Dims) -> Instruction:
    """The array's contents when its storage holds `stored`, cut or padded to these bounds."""
    for step in data.steps:
        stored = step.read(stored)
    if stored.dims == bounds:
        return stored
    corner = [ops.literal(0, np.int64)] * len(bounds)
    kept = ops.dynamic_slice(stored, *corner, dynamic_slice_sizes=tuple(map(min, stored.dims, bounds)))
    return ops.dynamic_update_slice(moves.full(bounds, 0, stored.dtype), kept, *corner)


def _length(size: Size) -> Instruction:
    return ops.literal(size, np.int64) if isinstance(size, int) else size.length
