"""A stable merge sort. Each element finds its place by a binary search in the run next to its own.

Runs grow in shared memory up to a tile, and then double with each launch.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np

from tracejit.codegen.cuda.map_kernels import item_job
from tracejit.codegen.cuda.thread_builder import BLOCK, Job, Rounds, Thread
from tracejit.codegen.cuda.walks import Walk
from tracejit.codegen.expressions import Buffer, Expr
from tracejit.codegen.llvm import I64, Type, Value, Variable
from tracejit.codegen.loop_ir import Axis, Memory
from tracejit.codegen.partial_totals import Space
from tracejit.codegen.sizes import ceil_div, power_of_two
from tracejit.codegen.value_emitter import to_storage
from tracejit.hlo.index import Index, variable

TILE = 4 * BLOCK


class SortedItem(NamedTuple):
    """An element on its way through the sort."""

    key: Value  # unsigned
    origin: Value  # its place in the unsorted row


class Table(NamedTuple):
    """An array of items, with their keys and their origins apart."""

    keys: Buffer
    origins: Buffer
    key_type: Type
    origin_type: Type

    def key(self, thread: Thread, place: Value) -> Value:
        return thread.get(self.keys, place, self.key_type)

    def origin(self, thread: Thread, place: Value) -> Value:
        return thread.get(self.origins, place, self.origin_type).convert(I64)

    def get(self, thread: Thread, place: Value) -> SortedItem:
        return SortedItem(self.key(thread, place), self.origin(thread, place))

    def put(self, thread: Thread, place: Value, entry: SortedItem) -> None:
        thread.put(self.keys, place, entry.key)
        thread.put(self.origins, place, entry.origin.convert(self.origin_type))


# Each is given a thread, a row and a place in that.
KeyOf = Callable[[Thread, Value, Value], Value]
Deliver = Callable[[Thread, Value, Value, SortedItem], None]


class Sort(NamedTuple):
    """Sorts each of `rows` rows by the keys that `key_of` emits."""

    rows: int
    length: int
    key_type: Type
    key_of: KeyOf

    def table(self, space: Space, count: int) -> Table:
        types = self.key_type, Type("u", 32 if self.length <= 1 << 32 else 64)
        keys, origins = (space.take(count * type.bits // 8) for type in types)
        return Table(keys, origins, *types)

    def into(self, table: Table) -> Deliver:
        return lambda thread, row, place, entry: table.put(thread, row * self.length + place, entry)

    def rounds(self, workspace: Space, deliver: Deliver) -> Rounds:
        """The launches. The last hands each item to `deliver`, with its sorted place."""
        merges = (ceil_div(self.length, TILE) - 1).bit_length()
        tables = [self.table(workspace, self.rows * self.length) for _ in range(min(merges, 2))]
        outputs = [*(self.into(tables[number % 2]) for number in range(merges)), deliver]
        span = min(power_of_two(self.length), TILE)
        blocks = ceil_div(self.rows * ceil_div(self.length, span) * span, TILE)
        axes = [Axis(variable("row", 0, self.rows - 1)), Axis(variable("place", 0, self.length - 1))]
        return [[Job(blocks, partial(self._sort_tile, span, outputs[0]))]] + [
            [item_job(axes, partial(self._merge, tables[number % 2], TILE << number, outputs[number + 1]))]
            for number in range(merges)
        ]

    def _merge(
        self, table: Table, run: int, deliver: Deliver, thread: Thread, walk: Walk, item: Value
    ) -> None:
        (_, row), (_, place) = walk.counters(item)
        deliver(thread, row, *self._merged(thread, table, item - place, place, thread.integer(run)))

    def _merged(
        self, thread: Thread, table: Table, base: Value, place: Value, run: Value
    ) -> tuple[Value, SortedItem]:
        """An entry, and its place once its run is merged. Its row starts at `base` in the table."""
        entry, is_later = table.get(thread, base + place), (place & run).ne(0)
        other = (place & -run) ^ run

        def precedes(at: Value) -> Value:
            key = table.key(thread, base + at)
            return is_later.select(key <= entry.key, key < entry.key)

        passed = bisect(other, (other + run).intrinsic("smin", self.length), precedes) - other
        return (place & ~run) + passed, entry

    def _sort_tile(self, span: int, deliver: Deliver, thread: Thread) -> None:
        """A tile holds `span` places of each of its rows. Its table has a half to read and one to write."""
        function, padded = thread.function, ceil_div(self.length, span) * span
        table, levels = self.table(thread.shared, 2 * TILE), span.bit_length() - 1

        @contextmanager
        def elements() -> Iterator[tuple[Value, Value, Value]]:
            """Loops over this thread's elements: the place in the tile, the row, and the place in that."""
            with function.for_(thread.number, TILE, BLOCK, empty=False) as local:
                item = thread.block * TILE + local
                row, place = item / padded, item % padded
                with thread.when((row < self.rows) & (place < self.length)):
                    yield local, row, place

        with elements() as (local, row, place):
            table.put(thread, local, SortedItem(self.key_of(thread, row, place), place))
        thread.barrier()
        with function.for_(0, levels) as level:
            half, run = (level & 1) * TILE, thread.integer(1) << level
            with elements() as (local, _, place):
                merged, entry = self._merged(thread, table, half + local - place, place, run)
                table.put(thread, (half ^ TILE) + local - place + merged, entry)
            thread.barrier()
        with elements() as (local, row, place):
            deliver(thread, row, place, table.get(thread, local + levels % 2 * TILE))


def bisect(start: Value, stop: Value, precedes: Callable[[Value], Value]) -> Value:
    """The first place from `start` on that does not precede, or the end of the range."""
    function, low, high = start.function, Variable(start), Variable(stop)
    with function.repeat() as end:
        function.leave_unless(low.get() < high.get(), end)
        middle = (low.get() + high.get()) >> 1
        goes_on = precedes(middle)
        low.set(goes_on.select(middle + 1, low.get()))
        high.set(goes_on.select(high.get(), middle))
    return low.get()


def gallop(start: Value, stop: Value, precedes: Callable[[Value], Value]) -> Value:
    """As `bisect`, for a place that is likely to be near the start."""
    function, reach = start.function, Variable(start.like(1))
    with function.repeat() as end:
        function.leave_unless(start + reach.get() <= stop, end)
        function.leave_unless(precedes(start + reach.get() - 1), end)
        reach.set(reach.get() * 2)
    return bisect(start + (reach.get() >> 1), (start + reach.get() - 1).intrinsic("smin", stop), precedes)


def _ordered_bits(value: Value) -> Value:
    """An unsigned number that sorts as NumPy sorts the value: zeros are equal, and NaNs are last."""
    value = to_storage(value)
    bits, sign = value.bitcast(value.type.with_kind("u")), 1 << value.type.bits - 1
    if value.type.kind != "f":
        return bits ^ sign if value.type.kind == "i" else bits
    size, nbytes = bits & (sign - 1), value.type.bits // 8
    infinity = int(np.array(np.inf, f"f{nbytes}").view(f"u{nbytes}"))
    return (size > infinity).select(-1, (bits > sign).select(~bits, size | sign))


def along_axis(source: Memory, target: Memory, axis: int, indices: bool, workspace: Space) -> Rounds:
    """Fills `target` with the sorted values, or with the places that they came from."""
    dims, dtype = source.shape.dims, source.shape.dtype
    if 0 in dims:
        return []
    rows = source.shape.size // dims[axis]
    row, place = variable("row", 0, rows - 1), variable("place", 0, dims[axis] - 1)
    position, rest = [Index.of(place)] * len(dims), Index.of(row)
    for other in reversed([each for each in range(len(dims)) if each != axis]):
        rest, position[other] = divmod(rest, dims[other])
    (read,), (written,) = (memory.at(tuple(position)) for memory in (source, target))

    def value(thread: Thread, expr: Expr, in_row: Value, at: Value) -> Value:
        with thread.at([(row, in_row), (place, at)]):
            return thread.value(expr)

    def deliver(thread: Thread, in_row: Value, at: Value, entry: SortedItem) -> None:
        result = entry.origin if indices else value(thread, read, in_row, entry.origin)
        with thread.at([(row, in_row), (place, at)]):
            thread.store({written: result})

    def key_of(thread: Thread, in_row: Value, at: Value) -> Value:
        return _ordered_bits(value(thread, read, in_row, at))

    return Sort(rows, dims[axis], Type("u", 8 * dtype.itemsize), key_of).rounds(workspace, deliver)
