"""Turns fusions and library calls into functions, each distinct one once."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

from tracejit.codegen import llvm
from tracejit.codegen.cpu.emitting import nest_emitter
from tracejit.codegen.cpu.emitting.ufunc_loops import LoopCall
from tracejit.codegen.cpu.emitting.vectors import Vectors
from tracejit.codegen.cpu.scheduling.matmul_blocks import schedule_product
from tracejit.codegen.cpu.scheduling.nest_schedule import schedule
from tracejit.codegen.cpu.scheduling.row_blocks import schedule_rows
from tracejit.codegen.expressions import Buffer
from tracejit.codegen.llvm import I64, POINTER, WORD, Function, Value
from tracejit.codegen.loop_ir import Phase
from tracejit.codegen.nest_lowering import lower, memory_of
from tracejit.codegen.partial_totals import Space
from tracejit.hlo.index import Index
from tracejit.ops.primitives.ufunc_calls import matmul
from tracejit.passes.memory.buffer_assignment import ALIGNMENT, Allocation, Thunk
from tracejit.passes.target import Target

EmitPiece = Callable[[Function, Sequence[Value], Value], None]


@dataclass(eq=False)
class Task:
    """Work in independent pieces. `emit` gets the pointers that it works on, and a piece's number."""

    owner: "Kernels"
    emit: EmitPiece
    pointers: int
    pieces: int
    cost: float
    threaded: bool = True
    used_pieces: Index | None = None  # where their number is known only at run time

    @property
    def parallel(self) -> bool:
        return self.threaded and self.pieces > 1 and self.cost >= self.owner.target.parallel_cost

    def count(self, function: Function, pointers: Sequence[Value]) -> Value:
        """How many pieces this call has."""
        if self.used_pieces is None:
            return function.constant(I64, self.pieces)
        values = Vectors(function, lambda buffer: pointers[buffer.number], self.owner.target)
        return values.indices(self.used_pieces)[0]

    @cached_property
    def name(self) -> str:
        """Of `void name(ptr pointers, i64 begin, i64 end)`, which runs a range of the pieces."""
        name = f"kernel{len(self.owner.module.functions)}"
        function = self.owner.module.function(name, None, [POINTER, I64, I64], exported=True)
        arguments, begin, end = function.parameters
        pointers = [arguments.offset(WORD * number).load(POINTER) for number in range(self.pointers)]
        with function.for_(begin, end, empty=False) as piece:
            self.emit(function, pointers, piece)
        return name


class Kernel(NamedTuple):
    """Its tasks take a pointer to each allocation, and then one to the workspace."""

    tasks: list[Task]
    allocations: list[Allocation]
    workspace_bytes: int


class Kernels:
    """The kernels of one program, in one LLVM module."""

    def __init__(self, target: Target) -> None:
        self.module, self.target = llvm.Module(), target
        self.schedules: list[list[Phase]] = []
        self._fusions: dict[Hashable, tuple[list[Task], int]] = {}
        self._ufuncs: dict[str, list[Task]] = {}

    def fusion(self, step: Thunk) -> Kernel:
        node, (memory, allocations) = step.instruction, memory_of(step.operands + step.results)
        key = (node.key(), memory)
        if key not in self._fusions:
            operands, results = memory[: len(step.operands)], memory[len(step.operands) :]
            workspace = Space("workspace")
            if node.op is matmul:
                phases = schedule_product(operands[0], operands[1], results[0], workspace, self.target)
            elif node.attrs["kind"] == "kCustom":
                phases = schedule_rows(node, operands, results, workspace, self.target)
            else:
                phases = schedule(lower(node, operands, results), workspace, self.target)
            self.schedules.append(phases)
            tasks = [self._task(phase, len(allocations) + 1) for phase in phases]
            self._fusions[key] = tasks, workspace.nbytes
        tasks, workspace_bytes = self._fusions[key]
        return Kernel(tasks, allocations, workspace_bytes)

    def _task(self, phase: Phase, pointers: int) -> Task:
        emit, pieces = partial(_emit_phase, phase, self.target), phase.piece.high + 1
        return Task(self, emit, pointers, pieces, phase.cost, used_pieces=phase.used_pieces)

    def ufunc(self, step: Thunk) -> list[Task]:
        """Its task takes a pointer to each array, then the inner loop's function and data."""
        places = step.operands + step.results
        call = LoopCall.of(step.instruction, places)
        task = Task(self, call.emit_piece, len(places) + 2, call.pieces, call.cost, call.threaded)
        return self._ufuncs.setdefault(repr(call), [task])


def _emit_phase(
    phase: Phase, target: Target, function: Function, pointers: Sequence[Value], piece: Value
) -> None:
    spaces = {"workspace": pointers[-1]}
    if phase.stack_bytes:
        spaces["stack"] = function.allocate(f"[{phase.stack_bytes} x i8]", ALIGNMENT)

    def pointer(buffer: Buffer) -> Value:
        if buffer.space == "operand":
            return pointers[buffer.number]
        return spaces[buffer.space].offset(buffer.number)

    nest_emitter.emit_piece(Vectors(function, pointer, target), phase, piece)
