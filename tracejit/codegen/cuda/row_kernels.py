"""A row fusion: a team takes each row through the stages, with its temporaries in shared memory."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import groupby

from tracejit.codegen import transforms
from tracejit.codegen.cuda import thread_builder
from tracejit.codegen.cuda.schedule import emit_by_team, schedule
from tracejit.codegen.cuda.thread_builder import BLOCK, Job, Rounds, Team, Thread
from tracejit.codegen.cuda.walks import Walk
from tracejit.codegen.llvm import forgetting
from tracejit.codegen.loop_ir import Axis, Memory, Nest
from tracejit.codegen.nest_lowering import lower
from tracejit.codegen.partial_totals import Space
from tracejit.codegen.sizes import ceil_div, power_of_two
from tracejit.hlo import Instruction, Shape
from tracejit.hlo.index import Index, counters, variable
from tracejit.passes.inspection.access import domain_of, origin, stages_of

ITERATIONS_PER_THREAD = 8
# Fewer rows than this leave most of a GPU idle, which only short ones can afford.
MIN_ROWS, MAX_SHORT_ROW = 64, 1 << 14

Array = tuple[Instruction, int]


def schedule_rows(
    fusion: Instruction, operands: Sequence[Memory], results: Sequence[Memory], workspace: Space
) -> Rounds:
    """A stage that reduces over the rows has launches of its own."""
    body, stages = fusion.attrs["calls"], stages_of(fusion)
    memory = dict(zip(map(origin, (*body.parameters, *body.results)), (*operands, *results)))
    dims, rounds = domain_of(stages[0]).dims[: fusion.attrs["row_rank"]], Rounds()
    for crosses, group in groupby(stages, key=lambda stage: 0 in (domain_of(stage).reduced or ())):
        run = list(group)
        read_later = {origin(x) for stage in stages if stage not in run for x in stage.operands}
        made = {(stage, n): shape for stage in run for n, shape in enumerate(stage.shape.arrays)}
        local = {array: s for array, s in made.items() if array not in memory and array not in read_later}
        team = None if crosses or len(run) == 1 else _team_size(run, dims, list(local.values()))
        for array, shape in made.items():
            if array not in memory and (team is None or array not in local):
                memory[array] = Memory(workspace.take(shape.nbytes), shape, shape.strides)
        if team is None:
            rounds += [each for stage in run for each in schedule(_lower(stage, memory), workspace)]
        else:
            blocks = ceil_div(math.prod(dims), BLOCK // team)
            rounds.append([Job(blocks, partial(_emit, run, dims, team, memory, local))])
    return rounds


def _lower(stage: Instruction, memory: dict[Array, Memory]) -> Nest:
    results = [memory[stage, number] for number in range(len(stage.shape.arrays))]
    return lower(stage, [memory[origin(operand)] for operand in stage.operands], results)


def _row_bytes(shape: Shape, rows: int) -> int:
    nbytes = shape.nbytes // rows
    return nbytes + -nbytes % thread_builder.VECTOR_BYTES if nbytes > thread_builder.VECTOR_BYTES else nbytes


def _team_size(stages: Sequence[Instruction], dims: tuple[int, ...], local: Sequence[Shape]) -> int | None:
    """None if the stages are better off one after another."""
    rows = math.prod(dims)
    longest = max(math.prod(domain_of(stage).dims) for stage in stages) // rows
    fitting = thread_builder.MAX_SHARED_BYTES // max(sum(_row_bytes(shape, rows) for shape in local), 1)
    if not fitting or (rows < MIN_ROWS and longest > MAX_SHORT_ROW):
        return None
    wanted = max(ceil_div(longest, ITERATIONS_PER_THREAD), ceil_div(BLOCK, fitting))
    return min(power_of_two(wanted), BLOCK)


def _emit(
    stages: Sequence[Instruction],
    dims: tuple[int, ...],
    size: int,
    memory: dict[Array, Memory],
    local: dict[Array, Shape],
    thread: Thread,
) -> None:
    rows, teams, leading = math.prod(dims), BLOCK // size, counters(dims)
    own, memory = variable("team", 0, teams - 1), dict(memory)
    for array, shape in local.items():
        strides = (*[0] * len(dims), *Shape(shape.dtype, shape.dims[len(dims) :]).strides)
        pitch = _row_bytes(shape, rows)
        memory[array] = Memory(thread.shared.take(teams * pitch), shape, strides, Index.of(own) * pitch)
    row = thread.block * teams + thread.number / size
    team = Team(size, member=thread.number & (size - 1), number=thread.integer(0), peers=1, live=row < rows)
    position = Walk(thread, [Axis(each) for each in leading]).counters(row.intrinsic("smin", rows - 1))
    with thread.at([*position, (own, thread.number / size)]):
        for stage in stages:
            if stage is not stages[0]:
                thread.barrier()
            nest = _lower(stage, memory)
            inner = nest.with_axes([axis for axis in nest.axes if axis.variable not in leading])
            with forgetting(thread.known):
                emit_by_team(thread, team, transforms.normalise(inner), rows)
