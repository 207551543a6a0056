"""Turns fusions and library calls into functions, each distinct one once."""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property, partial
from typing import NamedTuple

from tracejit.codegen import llvm
from tracejit.codegen.cpu.emitting import nest_emitter
from tracejit.codegen.cpu.emitting.ufunc_loops import LoopCall
from tracejit.codegen.cpu.scheduling.matmul_blocks import schedule_product
from tracejit.codegen.cpu.scheduling.nest_schedule import MIN_PARALLEL_COST, schedule
from tracejit.codegen.cpu.scheduling.row_blocks import schedule_rows
from tracejit.codegen.expressions import Buffer
from tracejit.codegen.llvm import I64, POINTER, Function, Value
from tracejit.codegen.loop_ir import Phase
from tracejit.codegen.nest_lowering import Memory, lower
from tracejit.codegen.partial_totals import Space
from tracejit.hlo.index import Index
from tracejit.passes.lowering.blas_choice import is_generated
from tracejit.passes.memory.buffer_assignment import ALIGNMENT, Allocation, Thunk

WORD = 8
EmitPiece = Callable[[Function, Sequence[Value], Value], None]


class Task:
    """Work in independent pieces. `emit` gets the pointers that it works on, and a piece's number."""

    def __init__(
        self,
        module: llvm.Module,
        emit: EmitPiece,
        pointers: int,
        pieces: int,
        cost: float,
        threaded: bool = True,
        used_pieces: Index | None = None,
    ) -> None:
        self.used_pieces = used_pieces
        self.module, self.emit, self.pointers, self.pieces, self.cost = module, emit, pointers, pieces, cost
        self.parallel = threaded and pieces > 1 and cost >= MIN_PARALLEL_COST

    def count(self, function: Function, pointers: Sequence[Value]) -> Value:
        """How many pieces this call has."""
        if self.used_pieces is None:
            return function.constant(I64, self.pieces)
        return nest_emitter.emit_index(function, self.used_pieces, lambda buffer: pointers[buffer.number])

    @cached_property
    def name(self) -> str:
        """Of `void name(ptr pointers, i64 begin, i64 end)`, which runs a range of the pieces."""
        name = f"kernel{len(self.module.functions)}"
        function = self.module.function(name, None, [POINTER, I64, I64], exported=True)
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


def memory_of(step: Thunk) -> tuple[tuple[Memory, ...], list[Allocation]]:
    """Where its operands and then its results are, in buffers that are numbered as the allocations are."""
    places = step.operands + step.results
    numbers = {each: number for number, each in enumerate(dict.fromkeys(p.allocation for p in places))}
    memory = tuple(
        Memory(Buffer("operand", numbers[p.allocation]), p.shape, p.strides, Index(p.offset)) for p in places
    )
    return memory, list(numbers)


class Kernels:
    def __init__(self) -> None:
        self.module = llvm.Module()
        self.schedules: list[list[Phase]] = []
        self._workspaces: dict[Hashable, int] = {}
        self._tasks: dict[Hashable, list[Task]] = {}

    def fusion(self, step: Thunk) -> Kernel:
        node, (memory, allocations) = step.instruction, memory_of(step)
        key = (node.key(), memory)
        if key not in self._tasks:
            operands, results = memory[: len(step.operands)], memory[len(step.operands) :]
            workspace = Space("workspace")
            if is_generated(node):
                phases = schedule_product(operands[0], operands[1], results[0], workspace)
            elif node.attrs["kind"] == "kCustom":
                phases = schedule_rows(node, operands, results, workspace)
            else:
                phases = schedule(lower(node, operands, results), workspace)
            self._workspaces[key] = workspace.nbytes
            self.schedules.append(phases)
            self._tasks[key] = [
                Task(
                    self.module,
                    partial(_emit_phase, phase),
                    len(allocations) + 1,
                    phase.piece.high + 1,
                    phase.cost,
                    used_pieces=phase.used_pieces,
                )
                for phase in phases
            ]
        return Kernel(self._tasks[key], allocations, self._workspaces[key])

    def ufunc(self, step: Thunk) -> list[Task]:
        """Its task takes a pointer to each array, then the inner loop's function and data."""
        places = step.operands + step.results
        call = LoopCall.of(step.instruction, places)
        task = Task(self.module, call.emit_piece, len(places) + 2, call.pieces, call.cost, call.threaded)
        return self._tasks.setdefault(repr(call), [task])


def _emit_phase(phase: Phase, function: Function, pointers: Sequence[Value], piece: Value) -> None:
    spaces = {"workspace": pointers[-1]}
    if phase.stack_bytes:
        spaces["stack"] = function.allocate(f"[{phase.stack_bytes} x i8]", ALIGNMENT)

    def pointer(buffer: Buffer) -> Value:
        if buffer.space == "operand":
            return pointers[buffer.number]
        return spaces[buffer.space].offset(buffer.number)

    nest_emitter.emit_piece(function, phase, pointer, piece)
