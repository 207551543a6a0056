"""Schedules a row fusion: every stage runs on one block of rows, whose temporaries are on the stack."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tracejit.codegen import transforms
from tracejit.codegen.cpu.scheduling import edge_splitting, matmul_blocks
from tracejit.codegen.cpu.scheduling.nest_schedule import piece_count, window, with_partial_totals
from tracejit.codegen.cpu.scheduling.vectorise import Choice, vectorise
from tracejit.codegen.expressions import Buffer
from tracejit.codegen.loop_ir import Axis, LoopRange, Memory, Nest, Phase, Product, Statement
from tracejit.codegen.nest_lowering import lower
from tracejit.codegen.partial_totals import Space
from tracejit.hlo import Instruction, Shape
from tracejit.hlo.index import Atom, Index, counters, variable
from tracejit.ops.primitives.ufunc_calls import matmul
from tracejit.passes.fusion.row_fusion import PRODUCT_ROWS
from tracejit.passes.inspection.access import calls_library, domain_of, origin, stages_of
from tracejit.passes.target import ROW_UNIT, Target, usable

# Blocks of rows this short come in multiples of `ROW_UNIT`, so that a stage can take one row in each lane.
MAX_SHORT_ROW_BYTES = 2 << 10
MIN_BLOCKS = 8
MAX_PRODUCT_ROWS = 4 * PRODUCT_ROWS


class _Blocks(NamedTuple):
    dims: tuple[int, ...]  # the leading dimensions, which together number the rows
    piece: Atom
    window: LoopRange
    capacity: int


def schedule_rows(
    fusion: Instruction,
    operands: Sequence[Memory],
    results: Sequence[Memory],
    workspace: Space,
    target: Target,
) -> list[Phase]:
    body, stages = fusion.attrs["calls"], stages_of(fusion)
    memory = {
        origin(node): place for node, place in zip((*body.parameters, *body.results), (*operands, *results))
    }
    dims = domain_of(stages[0]).dims[: fusion.attrs["row_rank"]]
    count = math.prod(dims)
    temporaries = {
        (stage, number): shape
        for stage in stages
        for number, shape in enumerate(stage.shape.arrays)
        if (stage, number) not in memory
    }
    shapes = [*temporaries.values(), *(m.shape for m in memory.values() if m.shape.dims[: len(dims)] == dims)]
    row_bytes = max(sum(shape.nbytes for shape in shapes) // count, 1)
    unit = ROW_UNIT if row_bytes <= MAX_SHORT_ROW_BYTES and count >= ROW_UNIT else 1
    length = max(min(usable(target.first_cache_bytes) // row_bytes, count // MIN_BLOCKS) // unit, 1) * unit
    if has_products := calls_library(fusion):
        most = min(usable(target.second_cache_bytes) // row_bytes, count // MIN_BLOCKS, MAX_PRODUCT_ROWS)
        length = max(most // PRODUCT_ROWS, 1) * PRODUCT_ROWS
    pieces = piece_count(count, length, unit)
    piece = variable("piece", 0, pieces - 1)
    blocks = _Blocks(
        dims, piece, window(count, length, pieces, Index.of(piece)), length + (unit if unit > 1 else 0)
    )

    def plan(rows_adjacent: bool) -> tuple[float, list[Choice | Product], int]:
        stack = Space("stack")
        scratch = {
            value: _scratch(shape, blocks, rows_adjacent, stack) for value, shape in temporaries.items()
        }
        choices = [_stage(stage, memory | scratch, blocks, target) for stage in stages]
        costs = (matmul_blocks.cost_of(x, target) if isinstance(x, Product) else x.cost for x in choices)
        return sum(costs), choices, stack.nbytes

    has_layouts = unit > 1 and not has_products and any(shape.size > count for shape in temporaries.values())
    plans = [plan(rows_adjacent) for rows_adjacent in ((False, True) if has_layouts else (False,))]
    cost, choices, stack_bytes = min(plans, key=lambda each: each[0])
    bodies, later = list[Sequence[Statement] | Product](), list[Phase]()
    for stage, choice in zip(stages, choices):
        if isinstance(choice, Product):
            bodies.append(choice)
            continue
        nest, _ = choice
        if 0 in (domain_of(stage).reduced or ()):
            nest, phases = with_partial_totals(nest, Index.of(piece), pieces, workspace, target)
            later += phases
        bodies.append(edge_splitting.statements(nest))
    return [Phase(piece, bodies, cost, stack_bytes), *later]


def _scratch(shape: Shape, blocks: _Blocks, rows_adjacent: bool, stack: Space) -> Memory:
    row = Shape(shape.dtype, shape.dims[len(blocks.dims) :])
    row_stride = shape.dtype.itemsize if rows_adjacent else row.nbytes
    leading = [row_stride * math.prod(blocks.dims[axis + 1 :]) for axis in range(len(blocks.dims))]
    inner = [stride * (blocks.capacity if rows_adjacent else 1) for stride in row.strides]
    buffer: Buffer = stack.take(blocks.capacity * row.nbytes)
    return Memory(buffer, shape, (*leading, *inner), blocks.window.start * -row_stride)


def _stage(
    stage: Instruction, memory: dict[tuple[Instruction, int], Memory], blocks: _Blocks, target: Target
) -> Choice | Product:
    results = [memory[stage, number] for number in range(len(stage.shape.arrays))]
    operands = [memory[origin(operand)] for operand in stage.operands]
    if stage.op is matmul:
        return matmul_blocks.on_rows(operands[0], operands[1], results[0], blocks.window, target)
    nest: Nest = lower(stage, operands, results)
    domain = domain_of(stage)
    row = variable("row", 0, math.prod(blocks.dims) - 1)
    values, rest = {}, Index.of(row)
    for counter, size in reversed(list(zip(counters(domain.dims), blocks.dims))):
        rest, values[counter] = divmod(rest, size)
    rows = Axis(row, 0 in (domain.reduced or ()), blocks.window)
    inner = [axis for axis in nest.axes if axis.variable not in values]
    return vectorise(transforms.normalise(nest.substitute(values, [rows, *inner])), target)
