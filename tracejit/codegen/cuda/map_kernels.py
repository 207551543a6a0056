"""Nests in which every iteration stands alone: a thread takes one, or a pack of them."""

from collections.abc import Callable, Sequence
from functools import partial

from tracejit.codegen import transforms
from tracejit.codegen.cuda import transpose_kernels
from tracejit.codegen.cuda.thread_builder import BLOCK, RESIDENT_THREADS, WARP, Job, Team, Thread, ceil_div
from tracejit.codegen.cuda.walks import Packing, Walk, pack, size_of
from tracejit.codegen.llvm import Value
from tracejit.codegen.loop_ir import Axis, Nest

MAX_BLOCKS = 1 << 30
# A nest is split at the edge of a join or a pad if that leaves no more than this share of the work.
SPLIT_GAIN = 0.7
MIN_SPLIT_ITERATIONS = 1 << 12
MAX_SPLIT_DEPTH = 6


def blocks_for(items: int, per_block: int, axes: Sequence[Axis]) -> int:
    """Where most items may turn out to be idle, a few blocks take them in turn."""
    most = RESIDENT_THREADS // BLOCK if any(axis.window for axis in axes) else MAX_BLOCKS
    return min(ceil_div(items, per_block), most)


def each_item(thread: Thread, team: Team, axes: Sequence[Axis], body: Callable[[Walk, Value], None]) -> None:
    with thread.when(team.live):
        walk, first = Walk(thread, axes), team.number * team.size + team.member
        with thread.function.for_(first, walk.count, team.peers * team.size) as item, thread.scope():
            body(walk, item)


def item_job(axes: Sequence[Axis], body: Callable[[Thread, Walk, Value], None]) -> Job:
    return Job(
        blocks_for(size_of(axes), BLOCK, axes),
        lambda thread: each_item(thread, thread.whole_block(), axes, partial(body, thread)),
    )


def visit(packing: Packing, thread: Thread, walk: Walk, item: Value) -> None:
    packing.visit(thread, walk, item, lambda copies: None)


def jobs(nest: Nest) -> list[Job]:
    return [_job(region) for region in _regions(_stores_innermost(nest), MAX_SPLIT_DEPTH) if region.stores]


def _job(nest: Nest) -> Job:
    if tiled := transpose_kernels.job(nest):
        return tiled
    packing = pack(nest, nest.axes)
    return item_job(packing.axes, partial(visit, packing))


def _stores_innermost(nest: Nest) -> Nest:
    """A warp's stores must be neighbours, since only loads can be turned in shared memory."""
    for axis in nest.axes if nest.stores else ():
        target = nest.stores[0].target
        if axis.size >= WARP and abs(transforms.stride(target, axis.variable) or 0) == target.dtype.itemsize:
            return nest.with_axes([*(other for other in nest.axes if other is not axis), axis])
    return nest


def _regions(nest: Nest, depth: int) -> list[Nest]:
    for axis in nest.axes if depth and nest.iterations >= MIN_SPLIT_ITERATIONS else ():
        low, end = axis.variable.low, axis.variable.high + 1
        cuts = [] if axis.window else transforms.cuts(nest, axis.variable)
        if not cuts or (axis is nest.axes[-1] and axis.size < WARP):
            continue
        cut = min(cuts, key=lambda cut: abs(2 * cut - low - end))
        halves = [transforms.narrow(nest, axis, *span)[1] for span in ((low, cut), (cut, end))]
        if sum(half.iterations * half.cost for half in halves) <= SPLIT_GAIN * nest.iterations * nest.cost:
            return [region for half in halves for region in _regions(half, depth - 1)]
    return [nest]
