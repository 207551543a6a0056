"""Cuts a nest into pieces for the threads and the caches.

The pieces depend on the shapes alone, so results have the same bits on any number of threads.
"""

import math
from collections.abc import Sequence

from tracejit.codegen import runtime_extents, transforms
from tracejit.codegen.cpu.scheduling import edge_splitting, transposed_tiles
from tracejit.codegen.cpu.scheduling.vectorise import vectorise
from tracejit.codegen.loop_ir import Axis, Loop, LoopRange, Nest, Phase, Statement, Store, When, size_of
from tracejit.codegen.partial_totals import Space, split_totals
from tracejit.hlo.index import Atom, Index, pick, variable
from tracejit.passes.target import Target

# A nest that is just worth a second thread is cut into this many pieces.
MIN_PIECES = 5
MAX_PIECES = 512
# A piece of a reduced axis has at least this many terms, or its partial totals would be no fewer.
MIN_TERMS = 2
# A column sum walks down one strip after another, so it takes only as many rows as stay in cache.
MIN_COLUMN_ROWS = 32
# Totals that keep their order are shared out by columns, and a narrower strip would defeat the prefetcher.
MIN_ORDERED_COLUMNS = 1024
# The blocks' partial totals number at most this many, or as many as the largest operand's elements.
MAX_PARTIAL_TOTALS = 1 << 17


def piece_count(size: int, length: int, least: int) -> int:
    """The last piece has at least `least` values, so it may be longer than the others."""
    return max(size - least, 0) // length + 1


def window(size: int, length: int, count: int, number: Index) -> LoopRange:
    """The range of the piece with this number. The last of the `count` pieces takes all that is left."""
    stop = pick(count - 2 - number, number * length + length, Index(size))
    return LoopRange(number * length, stop, breaks=range(length, count * length, length))


def schedule(nest: Nest, workspace: Space, target: Target) -> list[Phase]:
    nest = _unordered(nest)
    if limited := runtime_extents.limit(nest):
        return _limited_phases(limited, workspace, target)
    phases = []
    for section in map(transforms.normalise, transforms.sections(nest)):
        for part, tile in transposed_tiles.tiled(section, target):
            phases += _phases(part, tile, workspace, target)
    return phases


def _unordered(nest: Nest) -> Nest:
    """Assignments to different elements are masked stores, which vectors and threads can share."""
    stores = (s._replace(combiner=None) if s.is_apart and s.assigns else s for s in nest.stores)
    return Nest(nest.axes, tuple(filter(None, map(Store.simplified, stores))), nest.reductions)


def _limited_phases(limited: runtime_extents.Limited, workspace: Space, target: Target) -> list[Phase]:
    """Only the outermost loop is cut, and only into as many pieces as its run-time length needs."""
    nest, cost = vectorise(limited.plain.with_axes(transforms.memory_order(limited.plain)), target)
    outer, general = nest.axes[0], limited.general
    is_serial = general.is_ordered or (general.totals_in_order and outer.reduced)
    is_cut = cost >= target.parallel_cost and not is_serial
    wanted = min(2 * cost / target.parallel_cost + 1, MAX_PIECES)  # any two pieces are worth a thread
    length = math.ceil(outer.size / wanted / outer.lanes) * outer.lanes
    length = max(length, MIN_TERMS) if outer.reduced else length
    if outer.reduced and not all(axis.reduced for axis in nest.axes):
        length = max(length, MIN_COLUMN_ROWS, outer.size // _most_blocks(nest))
    count = math.ceil(outer.size / length) if is_cut else 1
    piece, (start, stop), axes = variable("piece", 0, count - 1), outer.bounds, list(nest.axes)
    used = ((stop - start + (length - 1)).clamp(length, count * length)) // length
    if count > 1:
        first = start + Index.of(piece) * length
        axes[0] = outer._replace(window=LoopRange(first, runtime_extents.least(first + length, stop)))
    slots, slot, branches = count if outer.reduced else 1, Index.of(piece), []
    scalar_axes, offset = [axis._replace(lanes=1) for axis in axes], workspace.nbytes
    limited = limited._replace(plain=nest.with_axes(axes), general=general.with_axes(scalar_axes))
    for test, version in limited.versions():
        workspace.nbytes = offset  # both versions leave their partial totals in the same place
        version, later = with_partial_totals(version, slot, slots, workspace, target, used)
        branches.append(When(test, edge_splitting.statements(version)))
    return [Phase(piece, [branches], cost, used_pieces=used if count > 1 else None), *later]


def _phases(nest: Nest, tile: dict[Atom, int], workspace: Space, target: Target) -> list[Phase]:
    nest, cost = vectorise(nest, target)
    lengths = {} if nest.is_ordered else _piece_lengths(nest, cost, tile, target)
    counts = {a: piece_count(a.size, lengths[a], a.lanes) for a in nest.axes if a in lengths}
    piece = variable("piece", 0, math.prod(counts.values()) - 1)
    axes, rest = list(nest.axes), Index.of(piece)
    slot, slots = Index(), 1
    for axis in reversed([axis for axis in counts if counts[axis] > 1]):
        rest, number = divmod(rest, counts[axis])
        axes[axes.index(axis)] = axis._replace(window=window(axis.size, lengths[axis], counts[axis], number))
        if axis.reduced:
            slot, slots = slot + number * slots, slots * counts[axis]
    nest, later = with_partial_totals(nest.with_axes(axes), slot, slots, workspace, target)
    return [Phase(piece, [_in_successive_blocks(nest, target)], cost), *later]


def _successive_rows(nest: Nest, target: Target) -> dict[Axis, int]:
    """As `_column_block`, for totals that keep their order and can wait in their targets between blocks."""
    reduced = [axis for axis in nest.axes if axis.reduced]
    is_apart = {x.detail for x in nest.loads}.isdisjoint(x.detail for x in nest.targets)
    if not (is_apart and len(reduced) == 1 and all(r.in_order and not r.is_scan for r in nest.reductions)):
        return {}
    return _column_block(nest, target)


def _in_successive_blocks(nest: Nest, target: Target) -> list[Statement]:
    if not (lengths := _successive_rows(nest, target)):
        return edge_splitting.statements(nest)
    ((rows, length),) = lengths.items()
    count = piece_count(rows.size, length, rows.lanes)
    block = variable("block", 0, count - 1)
    part = window(rows.size, length, count, Index.of(block))
    axes = tuple(axis._replace(window=part) if axis.reduced else axis for axis in nest.axes)
    resumed = tuple(reduction._replace(block=block) for reduction in nest.reductions)
    return [Loop(Axis(block), edge_splitting.statements(Nest(axes, nest.stores, resumed)))]


def _piece_lengths(nest: Nest, cost: float, tile: dict[Atom, int], target: Target) -> dict[Axis, int]:
    """How much of an axis each piece takes. Reduced axes are cut last, since that leaves partial totals."""
    lengths = {} if nest.totals_in_order else _column_block(nest, target)
    if any(axis.size >= 2 * tile.get(axis.variable, axis.size) for axis in nest.axes[-1:]):
        lengths = {axis: min(max(tile.get(axis.variable, 1), axis.lanes), axis.size) for axis in nest.axes}
    # Each piece has a start and an end to pay for, so a long job has longer pieces as well as more.
    grains = cost / (target.parallel_cost / MIN_PIECES)
    wanted = min(grains, 4 * math.sqrt(grains), MAX_PIECES) if cost >= target.parallel_cost else 1
    if _successive_rows(nest, target):
        wanted = min(wanted, size_of(a for a in nest.axes if not a.reduced) // MIN_ORDERED_COLUMNS)
    wanted /= math.prod(axis.size // length for axis, length in lengths.items())
    whole = [axis for axis in nest.axes if axis not in lengths and axis.window is None]
    for axis in sorted(whole, key=lambda axis: axis.reduced):
        if wanted < 2 or (axis.reduced and nest.totals_in_order):
            break
        vectors = max(axis.size // axis.lanes, 1)
        length = math.ceil(vectors / min(wanted, vectors)) * axis.lanes
        lengths[axis] = max(length, MIN_TERMS) if axis.reduced else length
        wanted /= piece_count(axis.size, lengths[axis], axis.lanes)
    return lengths


def _column_block(nest: Nest, target: Target) -> dict[Axis, int]:
    """For a column sum that outgrows the cache, its reduced axis and how many rows a block takes."""
    for place, axis in enumerate(nest.axes):
        across = {other.variable for other in nest.axes[place + 1 :] if not other.reduced}
        if axis.reduced and across and axis.window is None:
            spacings = {x.detail: x.spacing(axis.variable) for x in nest.loads if x.variables & across}
            row_bytes = sum(spacings.values())
            rows = max(target.first_cache_bytes // max(row_bytes, 1), MIN_COLUMN_ROWS)
            rows = max(rows, axis.size // _most_blocks(nest))
            if row_bytes and axis.size >= 2 * rows:
                return {axis: rows + -rows % axis.lanes}
    return {}


def _most_blocks(nest: Nest) -> int:
    read = (size_of(axis for axis in nest.axes if axis.variable in x.variables) for x in nest.loads)
    totals = size_of(axis for axis in nest.axes if not axis.reduced)
    return max(max([MAX_PARTIAL_TOTALS, *read]) // totals, 1)


def with_partial_totals(
    nest: Nest, slot: Index, slots: int, workspace: Space, target: Target, used: Index | None = None
) -> tuple[Nest, Sequence[Phase]]:
    """A nest that leaves its totals in one of `slots`, and the phases that combine those."""
    if slots == 1 or not nest.reductions:
        return nest, []
    partial, final = split_totals(nest, slot, slots, workspace, used)
    return partial, schedule(final, workspace, target)
