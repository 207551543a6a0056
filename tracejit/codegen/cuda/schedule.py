"""Chooses the kind of kernel for a nest."""

from collections.abc import Sequence
from itertools import zip_longest

from tracejit.codegen import runtime_extents, transforms
from tracejit.codegen.cuda import map_kernels, reduction_kernels, scan_kernels, scatter_kernels
from tracejit.codegen.cuda.thread_builder import BLOCK, Job, Rounds, Team, Thread
from tracejit.codegen.cuda.walks import pack
from tracejit.codegen.loop_ir import Nest, size_of
from tracejit.codegen.partial_totals import Space, split_totals
from tracejit.hlo.index import Index


def side_by_side(independent: Sequence[Rounds]) -> Rounds:
    """Merges independent kernels, so that their first jobs share a launch, then their second, and so on."""
    return [[job for jobs in each for job in jobs or ()] for each in zip_longest(*independent)]


def schedule(nest: Nest, workspace: Space) -> Rounds:
    if limited := runtime_extents.limit(nest):
        nest = limited.general
        return _rounds(nest if nest.is_ordered else nest.with_axes(transforms.memory_order(nest)), workspace)
    parts = map(transforms.normalise, transforms.sections(nest))
    return side_by_side([_rounds(part, workspace) for part in parts])


def _rounds(nest: Nest, workspace: Space) -> Rounds:
    if nest.is_ordered:
        return scatter_kernels.rounds(nest, workspace)
    if nest.scans:
        return scan_kernels.rounds(nest, workspace)
    if not nest.reductions:
        return [jobs] if (jobs := map_kernels.jobs(nest)) else []
    packing, crews = reduction_kernels.plan(nest, BLOCK)
    crews, later = crews if nest.totals_in_order else crews.chunked(nest, size_of(packing.axes)), []
    if crews.chunks > 1:
        used = Index(crews.chunks) if any(axis.window for axis in nest.axes) else None
        nest, final = split_totals(nest, Index.of(crews.chunk), crews.chunks, workspace, used)
        later = schedule(final, workspace)

    def emit(thread: Thread) -> None:
        reduction_kernels.emit(thread, thread.whole_block(), packing, crews, nest)

    return [[Job(crews.blocks(nest), emit)], *later]


def emit_by_team(thread: Thread, team: Team, nest: Nest, repeats: int) -> None:
    """One team runs the whole nest, which is one of `repeats`."""
    if nest.scans:
        scan_kernels.emit(thread, team, nest, scan_kernels.plan(nest, team.size))
    elif nest.reductions:
        reduction_kernels.emit(thread, team, *reduction_kernels.plan(nest, team.size, repeats), nest)
    else:
        packing = pack(nest, nest.axes, repeats)
        map_kernels.each_item(thread, team, packing.axes, packing.visit)
