"""Turns fusions, sorts and small matrix products into rounds of jobs, each distinct one once."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

from tracejit import ops
from tracejit.codegen.cuda import merge_sort
from tracejit.codegen.cuda.row_kernels import schedule_rows
from tracejit.codegen.cuda.schedule import schedule, side_by_side
from tracejit.codegen.cuda.thread_builder import Job, Rounds
from tracejit.codegen.expressions import apply, constant
from tracejit.codegen.loop_ir import Axis, Memory, Nest, Reduction
from tracejit.codegen.nest_lowering import lower, memory_of
from tracejit.codegen.partial_totals import Space
from tracejit.hlo import Shape
from tracejit.hlo.index import counters, grid
from tracejit.ops.primitives.ufunc_calls import matmul
from tracejit.passes.memory.buffer_assignment import Allocation, BufferSlice, Thunk

# Steps share a round if none of their arrays is larger than this.
MAX_BATCHED_SIZE = 1 << 16
MAX_BATCH = 16
# A matrix product whose sides are no longer than this is ours, rather than cuBLAS's.
MAX_SMALL_SIDE = 16


class Round(NamedTuple):
    """Independent jobs. An allocation must be aligned for its elements, and the workspace to 16 bytes."""

    key: Hashable  # equal for rounds with the same code
    jobs: Sequence[Job]
    allocations: Sequence[Allocation]  # what each of the jobs' numbered buffers stands for
    follows_halt: bool = False  # whether the program may have halted when it comes to this

    @property
    def blocks(self) -> int:
        return sum(job.blocks for job in self.jobs)


class Scheduler:
    """Gives the rounds of each step of one program. They take turns with `workspace`, which grows to suit."""

    def __init__(self) -> None:
        self.workspace = Allocation()
        self._made: dict[Hashable, tuple[int, Rounds]] = {}

    def fusion(self, *steps: Thunk) -> list[Round]:
        """Several steps must be a run that `batches` gives."""

        def plan(memory: Sequence[Memory], workspace: Space) -> Rounds:
            each, independent = iter(memory), []
            for step in steps:
                node, sides = step.instruction, (step.operands, step.results)
                operands, results = ([next(each) for _ in side] for side in sides)
                if node.attrs["kind"] == "kCustom":
                    independent.append(schedule_rows(node, operands, results, workspace))
                else:
                    independent.append(schedule(lower(node, operands, results), workspace))
            return side_by_side(independent)

        places = [place for step in steps for place in step.operands + step.results]
        return self._rounds(tuple(step.instruction.key() for step in steps), places, plan)

    def sort(self, source: BufferSlice, target: BufferSlice, axis: int, indices: bool) -> list[Round]:
        """A stable sort or argsort of real numbers, into other memory."""
        return self._rounds(
            ("sort", axis, indices),
            [source, target],
            lambda memory, workspace: merge_sort.along_axis(memory[0], memory[1], axis, indices, workspace),
        )

    def matmul(self, step: Thunk) -> list[Round]:
        """Of a step that `is_small_product`."""
        return self._rounds(
            "matmul", step.operands + step.results, lambda memory, space: schedule(_product(*memory), space)
        )

    def _rounds(
        self, what: Hashable, places: Sequence[BufferSlice], plan: Callable[[Sequence[Memory], Space], Rounds]
    ) -> list[Round]:
        memory, allocations = memory_of(places)
        if (what, memory) not in self._made:
            self._made[what, memory] = len(self._made), plan(memory, workspace := Space("workspace"))
            self.workspace.nbytes = max(self.workspace.nbytes, workspace.nbytes)
        serial, rounds = self._made[what, memory]
        return [Round((serial, number), jobs, allocations) for number, jobs in enumerate(rounds)]


def is_small_product(step: Thunk) -> bool:
    """Whether this is a matrix product that is better as a kernel of our own than as a call of cuBLAS."""
    if step.instruction.op is not matmul:
        return False
    a, b = (place.shape for place in step.operands)
    return a.dtype.char in "fd" and a.size * b.size > 0 and max(*a.dims[-2:], b.dims[-1]) <= MAX_SMALL_SIDE


def _product(a: Memory, b: Memory, result: Memory) -> Nest:
    dims, dtype = (*a.shape.dims, b.shape.dims[-1]), result.shape.dtype
    *batch, i, k, j = grid(dims)
    term = apply("multiply", dtype, (*a.at((*batch, i, k)), *b.at((*batch, k, j))))
    plus = ops.computation("add", [Shape(dtype)] * 2, ops.add)
    axes = (Axis(each, axis == len(dims) - 2) for axis, each in enumerate(counters(dims)) if dims[axis] > 1)
    total = Reduction(plus, (constant(0, dtype),), (term,), result.at((*batch, i, j)))
    return Nest(tuple(axes), (), (total,))


def batches(steps: Sequence[Thunk]) -> Iterator[list[Thunk]]:
    """Runs of small, independent fusions, which can share their launches. Any other step is alone."""
    run: list[Thunk] = []
    for step in steps:
        joins = len(run) < MAX_BATCH and all(map(_is_small, [step, *run[:1]]))
        if run and not (joins and all(_are_independent(step, other) for other in run)):
            yield run
            run = []
        run.append(step)
    if run:
        yield run


def _is_small(step: Thunk) -> bool:
    sizes = (place.shape.size for place in step.operands + step.results)
    return step.instruction.op is ops.fusion and max(sizes, default=0) <= MAX_BATCHED_SIZE


def _are_independent(a: Thunk, b: Thunk) -> bool:
    return not any(
        _may_overlap(written.allocation, used.allocation)
        for writer, user in ((a, b), (b, a))
        for written in writer.results
        for used in user.operands + user.results
    )


def _may_overlap(a: Allocation, b: Allocation) -> bool:
    """Temporaries whose lives do not meet may have the same part of the arena."""
    if a is b or a.slot is None or a.slot != b.slot:
        return a is b
    return not (a.nbytes and b.nbytes) or (a.offset < b.offset + b.nbytes and b.offset < a.offset + a.nbytes)
