"""Generates the one native function that runs a whole module."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

from tracejit import ops
from tracejit.codegen import llvm, loops
from tracejit.codegen.cpu import emitter
from tracejit.codegen.cpu.rows import schedule_rows
from tracejit.codegen.cpu.schedule import MIN_PARALLEL_COST, Space, schedule
from tracejit.codegen.cpu.ufunc_loops import LoopCall, loop_addresses
from tracejit.codegen.expressions import Buffer
from tracejit.codegen.llvm import I8, I64, POINTER, Function, Value
from tracejit.codegen.loops import Phase
from tracejit.codegen.lowering import Memory, lower
from tracejit.passes.buffers import ALIGNMENT, Allocation, Assignment, Step

WORD = 8


class Program(NamedTuple):
    """`ir` defines `void main(ptr buffers)`, and needs `imports` and the thread pool to be linked."""

    ir: str
    imports: dict[str, int]
    constants: list[Any]  # the arrays that some of the imports point into
    temp_bytes: int
    cost: float
    kernels: list[list[Phase]]

    def loop_text(self) -> str:
        return "\n\n".join(map(loops.text, self.kernels))


class _Task(NamedTuple):
    """`void name(ptr pointers, i64 begin, i64 end)` runs a range of its pieces."""

    name: str
    pieces: int
    parallel: bool
    cost: float


def generate(assignment: Assignment) -> Program:
    return _Generator(assignment).program()


class _Generator:
    def __init__(self, assignment: Assignment) -> None:
        self.assignment = assignment
        self.module = llvm.Module()
        self.main = self.module.function("main", None, [POINTER], exported=True)
        self.symbols: dict[int, str] = {}
        self.constants: list[Any] = []
        self.tasks: dict[Hashable, list[_Task]] = {}
        self.kernels: list[list[Phase]] = []
        self.workspace = Allocation(assignment.arena_slot, assignment.temp_bytes)
        self.workspace_bytes = 0
        self.cost = 0.0
        most = max((len(step.operands + step.results) for step in assignment.steps), default=0)
        self.arguments = self.main.allocate(f"[{most + 2} x ptr]")

    def program(self) -> Program:
        main, failure = self.main, self.assignment.failure
        for number, step in enumerate(self.assignment.steps, 1):
            if any(place.shape.size for place in step.results):
                (self._fusion if step.instruction.op is ops.fusion else self._ufunc)(step)
            if failure is not None and failure[1] == number:
                with main.if_(self._pointer(failure[0].allocation).load(I8).ne(0), rare=True):
                    main.return_()
        self.module.globals |= dict.fromkeys(self.symbols.values(), "external global i8")
        imports = {name: address for address, name in self.symbols.items()}
        temp_bytes = self.assignment.temp_bytes + self.workspace_bytes
        return Program(str(self.module), imports, self.constants, temp_bytes, self.cost, self.kernels)

    def _symbol(self, address: int) -> Value:
        """Code holds no addresses: they are given when it is linked."""
        if not address:
            return self.main.constant(POINTER, 0)
        return self.main.symbol(self.symbols.setdefault(address, f"import{len(self.symbols)}"))

    def _pointer(self, allocation: Allocation) -> Value:
        if allocation.literal is not None:
            self.constants.append(allocation.literal)
            return self._symbol(allocation.literal.ctypes.data)
        assert allocation.slot is not None
        return self.main.parameters[0].offset(WORD * allocation.slot).load(POINTER).offset(allocation.offset)

    def _run(self, tasks: Sequence[_Task], pointers: Sequence[Value]) -> None:
        main = self.main
        for number, pointer in enumerate(pointers):
            self.arguments.offset(WORD * number).store(pointer)
        for task in tasks:
            self.cost += task.cost
            count = main.constant(I64, task.pieces)
            if task.parallel:
                main.call_void("tracejit_parallel_for", main.symbol(task.name), self.arguments, count)
            else:
                main.call_void(task.name, self.arguments, main.constant(I64, 0), count)

    def _define(self, count: int, emit: Callable[[Function, list[Value], Value], None]) -> str:
        """A task that takes this many pointers."""
        function = self.module.function(f"kernel{len(self.module.functions)}", None, [POINTER, I64, I64])
        arguments, begin, end = function.parameters
        pointers = [arguments.offset(WORD * number).load(POINTER) for number in range(count)]
        with function.for_(begin, end, empty=False) as piece:
            emit(function, pointers, piece)
        return function.name

    def _fusion(self, step: Step) -> None:
        node, places = step.instruction, step.operands + step.results
        numbers = {each: number for number, each in enumerate(dict.fromkeys(p.allocation for p in places))}
        memory = tuple(Memory(Buffer("operand", numbers[p.allocation]), p.shape, p.strides) for p in places)
        key = (node.key(), memory)
        if key not in self.tasks:
            operands, results = memory[: len(step.operands)], memory[len(step.operands) :]
            workspace = Space("workspace")
            if node.attrs["kind"] == "kCustom":
                phases = schedule_rows(node, operands, results, workspace)
            else:
                phases = schedule(lower(node, operands, results), workspace)
            self.workspace_bytes = max(self.workspace_bytes, workspace.nbytes)
            self.kernels.append(phases)
            self.tasks[key] = [self._phase_task(phase, len(numbers) + 1) for phase in phases]
        self._run(self.tasks[key], [self._pointer(each) for each in (*numbers, self.workspace)])

    def _phase_task(self, phase: Phase, count: int) -> _Task:
        pieces = phase.piece.high + 1
        name = self._define(count, partial(_emit_phase, phase))
        return _Task(name, pieces, pieces > 1 and phase.cost >= MIN_PARALLEL_COST, phase.cost)

    def _ufunc(self, step: Step) -> None:
        places = step.operands + step.results
        call = LoopCall.of(step.instruction, places)
        key = repr(call)
        if key not in self.tasks:
            # BLAS and LAPACK have threads of their own.
            parallel = not call.core_sizes and call.cost >= MIN_PARALLEL_COST
            self.tasks[key] = [
                _Task(self._define(len(places) + 2, call.emit_piece), call.pieces, parallel, call.cost)
            ]
        pointers = [self._pointer(place.allocation).offset(place.offset) for place in places]
        self._run(
            self.tasks[key],
            pointers + [self._symbol(address) for address in loop_addresses(step.instruction)],
        )


def _emit_phase(phase: Phase, function: Function, pointers: list[Value], piece: Value) -> None:
    """The last pointer is the workspace's."""
    spaces = {
        "workspace": pointers[-1],
        "stack": function.allocate(f"[{phase.stack_bytes} x i8]", ALIGNMENT * bool(phase.stack_bytes)),
    }

    def pointer(buffer: Buffer) -> Value:
        return (
            pointers[buffer.number]
            if buffer.space == "operand"
            else spaces[buffer.space].offset(buffer.number)
        )

    emitter.emit_piece(function, phase, pointer, piece)
