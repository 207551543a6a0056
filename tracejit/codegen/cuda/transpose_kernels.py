"""Nests that read across the order in which they write. Those reads are turned in shared memory."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from tracejit.codegen.cuda.thread_builder import BLOCK, MAX_SHARED_BYTES, WARP, Job, Thread
from tracejit.codegen.cuda.walks import Walk
from tracejit.codegen.expressions import Expr
from tracejit.codegen.llvm import Type, Value
from tracejit.codegen.loop_ir import Axis, Nest, size_of
from tracejit.codegen.sizes import ceil_div
from tracejit.hlo.index import Atom, variable

MIN_SIDE = 16
SECTOR_BYTES = 32  # memory is fetched in pieces of this size
# With one more than a warp, both a row and a column of the tile lie in different banks.
PITCH = WARP + 1


def job(nest: Nest) -> Job | None:
    """None if the nest has no such reads."""
    if len(nest.axes) < 2 or nest.axes[-1].size < MIN_SIDE or any(axis.window for axis in nest.axes):
        return None
    written = nest.axes[-1]
    candidates = {
        axis: [load for load in nest.loads if _runs_along(load, axis.variable, written.variable)]
        for axis in nest.axes[:-1]
        if axis.size >= MIN_SIDE
    }
    read = max(candidates, key=lambda axis: len(candidates[axis]), default=None)
    if read is None or not candidates[read]:
        return None
    largest = max(load.dtype.itemsize for load in candidates[read])
    turned = candidates[read][: MAX_SHARED_BYTES // (WARP * PITCH * largest)]
    tiles = [Axis(variable(f"tile{n}", 0, ceil_div(a.size, WARP) - 1)) for n, a in enumerate((read, written))]
    axes = [*(axis for axis in nest.axes[:-1] if axis != read), *tiles]
    return Job(size_of(axes), partial(_emit, nest, axes, read, turned))


def _runs_along(load: Expr, read: Atom, written: Atom) -> bool:
    return not load.operands and 0 < load.spacing(read) < SECTOR_BYTES <= load.spacing(written)


def _emit(nest: Nest, axes: Sequence[Axis], read: Axis, turned: Sequence[Expr], thread: Thread) -> None:
    written, lane = nest.axes[-1], thread.number & (WARP - 1)
    *outer, (_, read_tile), (_, written_tile) = Walk(thread, axes).counters(thread.block)
    tiles = {load: thread.shared.take(WARP * PITCH * load.dtype.itemsize) for load in turned}

    @contextmanager
    def sweep(lanes_read: bool) -> Iterator[Value]:
        """Yields the place in a tile of each element that this thread takes."""
        with thread.function.for_(0, WARP, BLOCK // WARP, empty=False) as first:
            line = first + thread.number / WARP
            along, across = (lane, line) if lanes_read else (line, lane)
            i = read_tile * WARP + along + read.variable.low
            j = written_tile * WARP + across + written.variable.low
            is_inside = (i <= read.variable.high) & (j <= written.variable.high)
            with thread.when(is_inside), thread.at([*outer, (read.variable, i), (written.variable, j)]):
                yield across * PITCH + along

    with sweep(lanes_read=True) as place:
        for load, tile in tiles.items():
            thread.put(tile, place, thread.value(load))
    thread.barrier()
    with sweep(lanes_read=False) as place:
        for load, tile in tiles.items():
            thread.known[load] = thread.get(tile, place, Type.of(load.dtype))
        thread.evaluate(nest.computed)
        thread.store({store.target: thread[store.value] for store in nest.stores})
