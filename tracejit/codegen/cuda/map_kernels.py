"""Nests in which every iteration stands alone: a thread takes one, or a pack of them."""

from collections.abc import Callable, Sequence

from tracejit.codegen import transforms
from tracejit.codegen.cuda import transpose_kernels
from tracejit.codegen.cuda.thread_builder import BLOCK, RESIDENT_THREADS, WARP, Job, Team, Thread
from tracejit.codegen.cuda.walks import Walk, pack
from tracejit.codegen.llvm import Value
from tracejit.codegen.loop_ir import Axis, Nest, size_of
from tracejit.codegen.sizes import ceil_div

MAX_BLOCKS = 1 << 30
# A nest is split at the edge of a join or a pad if that leaves no more than this share of the work.
SPLIT_GAIN = 0.7
MIN_SPLIT_ITERATIONS = 1 << 12
MAX_SPLIT_DEPTH = 6
EmitItem = Callable[[Thread, Walk, Value], None]


def blocks_for(items: int, per_block: int, axes: Sequence[Axis]) -> int:
    """Where most items may turn out to be idle, a few blocks take them in turn."""
    most = RESIDENT_THREADS // BLOCK if any(axis.window for axis in axes) else MAX_BLOCKS
    return min(ceil_div(items, per_block), most)


def each_item(thread: Thread, team: Team, axes: Sequence[Axis], body: EmitItem) -> None:
    """A grid-stride loop, in which a team and its peers share the items of these axes."""
    with thread.when(team.live):
        walk, first = Walk(thread, axes), team.number * team.size + team.member
        with thread.in_turns(first, walk.count, team.peers * team.size, most=size_of(axes)) as item:
            body(thread, walk, item)


def item_job(axes: Sequence[Axis], body: EmitItem) -> Job:
    blocks = blocks_for(size_of(axes), BLOCK, axes)
    return Job(blocks, lambda thread: each_item(thread, thread.whole_block(), axes, body))


def jobs(nest: Nest) -> list[Job]:
    regions = _regions(_stores_innermost(nest), MAX_SPLIT_DEPTH) if nest.stores else []
    return [_job(region) for region in regions if region.stores]


def _job(nest: Nest) -> Job:
    if tiled := transpose_kernels.job(nest):
        return tiled
    packing = pack(nest, nest.axes)
    return item_job(packing.axes, packing.visit)


def _stores_innermost(nest: Nest) -> Nest:
    """A warp's stores must be neighbours, since only loads can be turned in shared memory."""
    target = nest.stores[0].target
    for axis in nest.axes:
        if axis.size >= WARP and target.spacing(axis.variable) == target.dtype.itemsize:
            return nest.with_axes([*(other for other in nest.axes if other is not axis), axis])
    return nest


def _regions(nest: Nest, depth: int) -> list[Nest]:
    """Splits a nest at the edges of joins and pads, where that pays."""
    if not depth or nest.iterations < MIN_SPLIT_ITERATIONS:
        return [nest]
    for axis in nest.axes:
        if axis.window or (axis is nest.axes[-1] and axis.size < WARP):
            continue
        halves = [half for _, half in transforms.halves(nest, axis)]
        if halves and sum(x.iterations * x.cost for x in halves) <= SPLIT_GAIN * nest.iterations * nest.cost:
            return [region for half in halves for region in _regions(half, depth - 1)]
    return [nest]
