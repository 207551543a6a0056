"""Emits a block of a matrix product, one tile of registers at a time.

The right operand is read in panels that are a tile wide, and each step of a tile multiplies one row of
the panel by an element from each of a few rows on the left. No edge has code of its own: the last panel
overlaps the one before, and the last tile repeats its last row.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from tracejit.codegen.cpu.emitting.vectors import Vectors
from tracejit.codegen.llvm import BOOL, Function, Type, Value, Variable
from tracejit.codegen.loop_ir import Product
from tracejit.codegen.sizes import power_of_two
from tracejit.hlo import Shape
from tracejit.passes.memory.buffer_assignment import ALIGNMENT, PAGE
from tracejit.passes.target import Target

# A panel is cut to stay in this share of the cache. Each cut starts new sums, which limits their error.
PANEL_SHARE = 5 / 32
MAX_PANEL_DEPTH = 256
# Rows that are a multiple of this apart share few sets of the cache.
CONFLICTING_STRIDE = 1024
MIN_PACKED_TILES = 8
MAX_LANES = 16
MAX_TILE_ROWS = 8  # each needs a register for its address
# Multiply-adds have to be this many to hide each other's latency.
MIN_TOTALS = 8


class Tile(NamedTuple):
    """The part of the result that stays in registers: some rows of a few vectors each."""

    rows: int
    vectors: int
    lanes: int
    width: int  # in columns; the last vector may overlap the one before, or be partly used

    @staticmethod
    def of(result: Shape, target: Target) -> "Tile":
        rows, columns = result.dims[-2:]
        lanes = min(target.vector_bytes // result.dtype.itemsize, MAX_LANES, power_of_two(columns))
        registers = 32 if target.has("avx512f") or target.has("neon") else 16
        tiles = []
        for vectors in range(1, min(math.ceil(columns / lanes), registers // 6) + 1):
            most = min((registers - 2 - vectors) // vectors, MAX_TILE_ROWS)
            height = math.ceil(rows / math.ceil(rows / most))
            tiles.append(Tile(height, vectors, lanes, min(vectors * lanes, columns)))
        return min(tiles, key=lambda tile: tile.step_cost(rows, columns))

    def step_cost(self, rows: int, columns: int) -> float:
        """Roughly the instructions for each unit of depth."""
        step = max(self.rows * self.vectors, MIN_TOTALS) + (self.rows + self.vectors) / 2
        return math.ceil(rows / self.rows) * math.ceil(columns / self.width) * step


class Block:
    """Emits one `Product`: panel by panel, then cut by cut along the depth, then tile by tile."""

    def __init__(self, values: Vectors, product: Product) -> None:
        self.values, self.function, self.product = values, values.function, product
        self.tile = tile = Tile.of(product.result.shape, values.target)
        self.itemsize = product.result.shape.dtype.itemsize
        self.type = Type.of(product.result.shape.dtype, tile.lanes)
        self.used_lanes = min(tile.lanes, tile.width)
        self.starts = [min(n * tile.lanes, tile.width - self.used_lanes) for n in range(tile.vectors)]
        self.vector_bytes = tile.lanes * self.itemsize
        self.panel_stride = tile.vectors * self.vector_bytes
        self.depth = product.lhs.shape.dims[-1]
        longest = min(product.longest_depth, self.depth)
        cached = max(PANEL_SHARE * values.target.second_cache_bytes // self.panel_stride, 1)
        self.cuts = math.ceil(longest / min(cached, MAX_PANEL_DEPTH))
        self.cut = math.ceil(longest / self.cuts)

    def emit(self) -> None:
        """A block's rows may belong to several matrices of a batch."""
        product, indices = self.product, self.values.indices
        *batch, rows, _ = product.result.shape.dims
        arrays = (product.lhs, product.rhs, product.result)
        pointers = [self.values.buffer_pointer(x.buffer).offset(*indices(x.offset)) for x in arrays]
        windows = (product.rows, product.panels, product.depth)
        (start, stop), panels, depth = (indices(window.start, window.stop) for window in windows)
        if math.prod(batch) == 1:
            return self._matrix(pointers, [start, stop], panels, depth)
        with _outer_loop(self.function, start / rows, (stop + (rows - 1)) / rows) as matrix:
            rest = matrix
            for axis, size in reversed(list(enumerate(batch))):
                pointers = [p.offset(rest % size * x.strides[axis]) for p, x in zip(pointers, arrays)]
                rest = rest / size
            top = (start - matrix * rows).intrinsic("smax", 0)
            self._matrix(pointers, [top, (stop - matrix * rows).intrinsic("smin", rows)], panels, depth)

    def _matrix(
        self, pointers: Sequence[Value], rows: list[Value], panels: list[Value], depth: list[Value]
    ) -> None:
        function, product, tile = self.function, self.product, self.tile
        lhs, rhs, result = pointers
        # The overlap is computed afresh, so a panel has to be finished before the next is begun.
        with (
            _outer_loop(function, panels[0], panels[1]) as number,
            _outer_loop(function, depth[0], depth[1], self.cut) as first,
        ):
            column = (number * tile.width).intrinsic("smin", product.result.shape.dims[-1] - tile.width)
            length = (depth[1] - first).intrinsic("smin", self.cut)
            source = rhs.offset(column * product.rhs.strides[-1] + first * product.rhs.strides[-2])
            panel = self._packed(source, first, length) if self._packs else source
            left, target = lhs.offset(first * product.lhs.strides[-1]), result.offset(column * self.itemsize)
            with _outer_loop(function, rows[0], rows[1], tile.rows) as top:
                numbers = [top, *((top + n).intrinsic("smin", rows[1] - 1) for n in range(1, tile.rows))]
                left_rows = [left.offset(n * product.lhs.strides[-2]) for n in numbers]
                totals = self._totals(left_rows, panel, length)
                targets = [target.offset(n * product.result.strides[-2]) for n in numbers]
                self._finish(totals, [at for row in targets for at in self._vectors(row)], first > depth[0])

    @property
    def _packs(self) -> bool:
        """Whether to copy each panel to the stack. It pays where many tiles would read scattered lines."""
        (row_stride, column_stride), rows = self.product.rhs.strides[-2:], self.product.lhs.shape.dims[-2]
        is_scattered = row_stride > PAGE or not row_stride % CONFLICTING_STRIDE
        return column_stride != self.itemsize or (is_scattered and rows >= MIN_PACKED_TILES * self.tile.rows)

    def _vectors(self, row: Value) -> list[Value]:
        return [row.offset(start * self.itemsize) for start in self.starts]

    def _packed(self, source: Value, first: Value, length: Value) -> Value:
        function, lanes = self.function, self.tile.lanes
        (row_stride, column_stride), margin = self.product.rhs.strides[-2:], lanes * self.panel_stride
        memory = function.allocate(f"[{self.cut * self.panel_stride + 2 * margin} x i8]", ALIGNMENT)
        panel = memory.offset(margin)
        if column_stride == self.itemsize:
            with function.for_(0, length, empty=False) as step:
                row = panel.offset(step * self.panel_stride)
                for number, at in enumerate(self._vectors(source.offset(step * row_stride))):
                    row.offset(number * self.vector_bytes).store(self._load(at, self.used_lanes))
            return panel
        # Squares are transposed in registers. The last may begin before the cut, or end after it.
        side = min(lanes, self.depth)
        with (
            function.for_(0, self.tile.vectors, empty=False) as vector_number,
            function.for_(0, length, lanes, empty=False) as wanted,
        ):
            step = wanted.intrinsic("smin", self.depth - side - first)
            column = (vector_number * lanes).intrinsic("smin", self.starts[-1])
            corner = source.offset(column * column_stride + step * self.itemsize)
            square = [self._load(corner.offset(n * column_stride), side) for n in range(self.used_lanes)]
            square += [function.constant(self.type, 0)] * (lanes - self.used_lanes)
            target = panel.offset(step * self.panel_stride + vector_number * self.vector_bytes)
            for n, vector in enumerate(_transposed(square)[:side]):
                target.offset(n * self.panel_stride).store(vector)
        return panel

    def _totals(self, rows: Sequence[Value], panel: Value, length: Value) -> list[Value]:
        function, tile = self.function, self.tile
        totals = [[Variable(function.constant(self.type, 0)) for _ in self.starts] for _ in rows]
        fuses = self.type.kind == "f" and self.values.fma
        with function.for_(0, length, empty=False) as step:
            if self._packs:
                line = panel.offset(step * self.panel_stride)
                right = [line.offset(n * self.vector_bytes).load(self.type) for n in range(tile.vectors)]
            else:
                line = panel.offset(step * self.product.rhs.strides[-2])
                right = [self._load(at, self.used_lanes) for at in self._vectors(line)]
            for row, sums in zip(rows, totals):
                element = row.offset(step * self.product.lhs.strides[-1]).load(self.type.with_lanes(1))
                left = element.splat(tile.lanes)
                for vector, total in zip(right, sums):
                    old = total.get()
                    total.set(left.intrinsic("fma", vector, old) if fuses else left * vector + old)
        return [total.get() for sums in totals for total in sums]

    def _finish(self, totals: Sequence[Value], targets: Sequence[Value], continues: Value) -> None:
        """Targets may repeat or overlap, so all are read before any is written."""
        if self.cuts > 1:
            sums = [Variable(total) for total in totals]
            with self.function.if_(continues):
                for variable, total, target in zip(sums, totals, targets):
                    variable.set(total + self._load(target, self.used_lanes))
            totals = [variable.get() for variable in sums]
        for total, target in zip(totals, targets):
            if self.used_lanes == self.tile.lanes:
                target.store(total)
            else:
                target.masked_store(self._mask(self.used_lanes), total)

    def _load(self, pointer: Value, count: int) -> Value:
        if count == self.tile.lanes:
            return pointer.load(self.type)
        return pointer.masked_load(self._mask(count), self.function.constant(self.type, 0))

    def _mask(self, count: int) -> Value:
        return self.function.vector(BOOL, [lane < count for lane in range(self.tile.lanes)])


def _transposed(square: list[Value]) -> list[Value]:
    """Each round interleaves the upper half of the rows with the lower."""
    side, half = len(square), len(square) // 2
    zips = [[start + lane // 2 + lane % 2 * side for lane in range(side)] for start in (0, half)]
    rows = [Variable(row) for row in square]
    # Unrolled, the rounds would take LLVM longer than the rest of the kernel.
    with square[0].function.for_(0, side.bit_length() - 1, empty=False):
        old = [row.get() for row in rows]
        for number, row in enumerate(rows):
            row.set(old[number // 2].shuffle(zips[number % 2], old[half + number // 2]))
    return [row.get() for row in rows]


@contextmanager
def _outer_loop(function: Function, start: Value, stop: Value, step: int = 1) -> Iterator[Value]:
    """Freezing the counter spares LLVM a long search for cheaper ways to step the addresses."""
    with function.for_(start, stop, step, empty=False) as counter:
        yield function.compute(counter.type, f"freeze {counter}")
