"""Cuts a matrix product into blocks for the threads. They depend on the shapes alone."""

import math

from tracejit import ops
from tracejit.codegen.cpu.emitting.matmul_tiles import Tile
from tracejit.codegen.cpu.scheduling.nest_schedule import piece_count, schedule, window
from tracejit.codegen.loop_ir import LoopRange, Memory, Phase, Product
from tracejit.codegen.nest_lowering import lower
from tracejit.codegen.partial_totals import Space
from tracejit.hlo import Shape
from tracejit.hlo.index import ZERO, Index, variable
from tracejit.ops.primitives.reduction import summed
from tracejit.passes.target import Target, usable

# Each block packs the panels again, which costs as much as a few rows.
MIN_BLOCK_ROWS, MAX_BLOCK_ROWS = 96, 384
WANTED_PIECES = 16
MIN_PIECE_DEPTH = 1024
MAX_PARTIAL_BYTES = 1 << 20


def _stacked(lhs: Memory, rhs: Memory, result: Memory) -> tuple[Memory, Memory, Memory]:
    """Matrices that share their right operand and follow each other in memory are one tall matrix."""
    assert result.shape.dtype.itemsize == result.strides[-1] in rhs.strides[-2:], "see copy insertion"
    while result.shape.rank > 2:
        count, rows = result.shape.dims[-3:-1]
        is_stacked = not rhs.strides[-3] and all(x.strides[-3] == rows * x.strides[-2] for x in (lhs, result))
        if count > 1 and not is_stacked:
            break
        lhs, rhs, result = (
            x._replace(
                shape=Shape(x.shape.dtype, (*x.shape.dims[:-3], height, x.shape.dims[-1])),
                strides=x.strides[:-3] + x.strides[-2:],
            )
            for x, height in ((lhs, count * rows), (rhs, rhs.shape.dims[-2]), (result, count * rows))
        )
    return lhs, rhs, result


def cost_of(product: Product, target: Target) -> float:
    *batch, rows, columns = product.result.shape.dims
    step = Tile.of(product.result.shape, target).step_cost(rows, columns)
    return math.prod(batch) * product.lhs.shape.dims[-1] * step


def on_rows(lhs: Memory, rhs: Memory, result: Memory, rows: LoopRange, target: Target) -> Product:
    """The block of a product that makes these rows in full."""
    lhs, rhs, result = _stacked(lhs, rhs, result)
    depth, panels = lhs.shape.dims[-1], LoopRange(ZERO, Index(_panel_count(result.shape, target)))
    return Product(lhs, rhs, result, rows, panels, depth=LoopRange(ZERO, Index(depth)), longest_depth=depth)


def _panel_count(result: Shape, target: Target) -> int:
    return math.ceil(result.dims[-1] / Tile.of(result, target).width)


def schedule_product(
    lhs: Memory, rhs: Memory, result: Memory, workspace: Space, target: Target
) -> list[Phase]:
    """Rows are cut first, then columns. Depth is cut last, since that leaves partial sums."""
    lhs, rhs, result = _stacked(lhs, rhs, result)
    shape, depth, tile = result.shape, lhs.shape.dims[-1], Tile.of(result.shape, target)
    rows, panels = math.prod(shape.dims[:-1]), _panel_count(shape, target)
    cost = cost_of(on_rows(lhs, rhs, result, LoopRange(ZERO, Index(rows)), target), target)
    wanted = min(max(2 * cost // target.parallel_cost, 1), WANTED_PIECES)
    height = _block_height(shape, depth, tile, wanted, target)
    row_blocks = math.ceil(rows / height)
    # The last panel may overlap the one before, and must then be in the same block.
    least = 2 if shape.dims[-1] % tile.width else 1
    width = math.ceil(panels / math.ceil(wanted / row_blocks))
    column_blocks = piece_count(panels, width, least)
    most = min(depth // MIN_PIECE_DEPTH, MAX_PARTIAL_BYTES // shape.nbytes)
    length = math.ceil(depth / max(min(math.ceil(wanted / (row_blocks * column_blocks)), most), 1))
    slots = math.ceil(depth / length)
    piece = variable("piece", 0, slots * row_blocks * column_blocks - 1)
    rest, column_block = divmod(Index.of(piece), column_blocks)
    slot, row_block = divmod(rest, row_blocks)
    written, later = result, list[Phase]()
    if slots > 1:
        stacked = Shape(shape.dtype, (slots, *shape.dims))
        partial = Memory(workspace.take(stacked.nbytes), stacked, stacked.strides)
        written = Memory(partial.buffer, shape, stacked.strides[1:], slot * shape.nbytes)
        later = _sum(partial, result, workspace, target)
    block = Product(
        lhs,
        rhs,
        written,
        rows=window(rows, height, row_blocks, row_block),
        panels=window(panels, width, column_blocks, column_block),
        depth=window(depth, length, slots, slot),
        longest_depth=length,
    )
    return [Phase(piece, [block], cost), *later]


def _block_height(result: Shape, depth: int, tile: Tile, wanted: float, target: Target) -> int:
    """Whole matrices where they are short, and otherwise whole tiles that share a matrix evenly."""
    # Every panel reads a block's left rows again, so they should stay in cache.
    rows, cached = result.dims[-2], usable(target.second_cache_bytes) // (depth * result.dtype.itemsize)
    share = math.ceil(math.prod(result.dims[:-1]) / wanted)
    most = max(min(share, cached, MAX_BLOCK_ROWS), MIN_BLOCK_ROWS)
    if rows <= most:
        return rows * max(min(share, most) // rows, 1)
    return math.ceil(rows / math.ceil(rows / most) / tile.rows) * tile.rows


def _sum(partial: Memory, result: Memory, workspace: Space, target: Target) -> list[Phase]:
    body = ops.computation("sum", [partial.shape], lambda x: summed(x, (0,)))
    fusion = ops.fusion(*body.parameters, kind="kInput", calls=body)
    return schedule(lower(fusion, [partial], [result]), workspace, target)
