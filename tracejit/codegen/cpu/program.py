"""Generates the one native function that runs a whole module."""

import ctypes
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import inf
from typing import Any, NamedTuple

from tracejit import ops
from tracejit.codegen import llvm, loops
from tracejit.codegen.cpu import effects, host_calls
from tracejit.codegen.cpu.kernels import WORD, Kernels, Task
from tracejit.codegen.cpu.ufunc_loops import loop_addresses
from tracejit.codegen.llvm import I8, I32, I64, POINTER, Value, Variable
from tracejit.codegen.loops import Phase
from tracejit.ops.ufunc_call import has_flag, is_host_call
from tracejit.passes.buffers import Allocation, Assignment, Place, Step

# In a program with loops or branches, a kernel of up to this many instructions is not worth a call.
MAX_INLINED_COST = 150
# A loop looks for Ctrl-C after about this many instructions. One that never runs longer does not look.
POLL_COST = 50_000_000
_POLL_ATTRIBUTES = "cold nounwind memory(argmem: readwrite, inaccessiblemem: readwrite)"


class Program(NamedTuple):
    """Its IR defines `i32 main(ptr buffers)`, which is 0 unless it has left a Python exception set.

    It needs `imports` and the runtime's functions to be linked.
    """

    ir: str
    control_ir: str  # scalar loops and branches, which need LLVM's optimiser; empty if there are none
    imports: dict[str, int]
    constants: list[Any]  # what some of the imports point into
    temp_bytes: int
    cost: float
    kernels: list[list[Phase]]

    def loop_text(self) -> str:
        return "\n\n".join(map(loops.text, self.kernels))


def generate(assignment: Assignment) -> Program:
    return _Generator(assignment).program()


def _register_type(allocation: Allocation) -> llvm.Type:
    nbytes = allocation.nbytes if allocation.literal is None else allocation.literal.nbytes
    return llvm.Type("i", 8 * max(nbytes, WORD))


class _Generator:
    def __init__(self, assignment: Assignment) -> None:
        self.assignment = assignment
        self.kernels = Kernels()
        self.inlines = assignment.has_control_flow
        self.module = llvm.Module() if self.inlines else self.kernels.module
        self.function = self._entry()
        self.symbols: dict[int, str] = {}
        self.constants: list[Any] = []
        self.workspace = Allocation(assignment.arena_slot, assignment.temp_bytes)
        self.registers: dict[Allocation, Value] = {}
        self.exchanged: dict[Allocation, Variable] = {}
        self.budget = Variable(self.function.constant(I64, POLL_COST))
        self.last_poll = self.function.words([self.function.constant(I64, 0)])
        self.polls = False
        self.argument_arrays: dict[int, Value] = {}

    def _entry(self) -> llvm.Function:
        """The function that does the work. No buffer that it writes overlaps another, so it can tell LLVM."""
        main = self.module.function("main", I32, [POINTER], exported=True)
        slots = range(self.assignment.arena_slot + 1)
        buffers = [main.parameters[0].offset(WORD * slot).load(POINTER) for slot in slots]
        run = self.module.function("run", I32, [POINTER] * len(slots), noalias=True) if self.inlines else main
        self.buffers = buffers if run is main else run.parameters
        if run is not main:
            main.return_(main.call(I32, "run", *buffers))
        return run

    def program(self) -> Program:
        steps, failure = self.assignment.steps, self.assignment.failure
        tested = len(steps) if failure is None else failure[1]
        cost = self._steps(steps[:tested])
        if failure is not None:
            self._stop_if(failure[0])
        cost += self._steps(steps[tested:])
        self._return(0)
        self.module.globals |= dict.fromkeys(self.symbols.values(), "external global i8")
        return Program(
            str(self.kernels.module),
            str(self.module) if self.inlines else "",
            {name: address for address, name in self.symbols.items()},
            self.constants,
            self.assignment.temp_bytes + self.kernels.workspace_bytes,
            inf if self.polls else cost,
            self.kernels.schedules,
        )

    def _steps(self, steps: Sequence[Step]) -> float:
        """Emits them, and gives the most instructions that they can run between looks for Ctrl-C."""
        emitters = {
            ops.fusion: self._fusion,
            ops.custom_call: self._ufunc,
            ops.while_: self._loop,
            ops.conditional: self._branch,
            ops.check: self._check,
        }
        return sum(
            emitters[step.instruction.op](step) for step in steps if any(p.shape.size for p in step.results)
        )

    # Memory

    def _symbol(self, address: int) -> Value:
        """Code holds no addresses: they are given when it is linked."""
        if not address:
            return self.function.constant(POINTER, 0)
        return self.function.symbol(self.symbols.setdefault(address, f"import{len(self.symbols)}"))

    def _pointer(self, allocation: Allocation) -> Value:
        function, literal = self.function, allocation.literal
        if allocation in self.exchanged:
            return self.exchanged[allocation].get()
        if allocation.slot is not None:
            return self.buffers[allocation.slot].offset(allocation.offset)
        if literal is not None and (literal.size != 1 or not self.inlines):
            self.constants.append(literal)
            return self._symbol(literal.ctypes.data)
        if allocation not in self.registers:
            self.registers[allocation] = function.allocate(str(_register_type(allocation)))
        if literal is not None:
            self.registers[allocation].store(
                function.constant(_register_type(allocation), int.from_bytes(literal.tobytes(), "little"))
            )
        return self.registers[allocation]

    def _is_true(self, flag: Place) -> Value:
        return self._pointer(flag.allocation).load(I8).ne(0)

    # Kernels

    def _fusion(self, step: Step) -> float:
        tasks, allocations = self.kernels.fusion(step)
        if self.inlines and len(tasks) == tasks[0].pieces == 1 and tasks[0].cost <= MAX_INLINED_COST:
            pointers = [self._pointer(each) for each in (*allocations, self.workspace)]
            tasks[0].emit(self.function, pointers, self.function.constant(I64, 0))
            return tasks[0].cost
        return self._call(tasks, [(each, 0) for each in (*allocations, self.workspace)], step)

    def _ufunc(self, step: Step) -> float:
        arrays = [(place.allocation, place.offset) for place in step.operands + step.results]
        if effects.is_native(step):
            pointers = [self._pointer(allocation).offset(offset) for allocation, offset in arrays]
            return effects.emit(
                self.function, step, pointers, self._symbol, lambda: self._host_call(step, arrays)
            )
        if is_host_call(step.instruction):
            return self._host_call(step, arrays)
        if has_flag(step.instruction):
            self._pointer(step.results[-1].allocation).store(self.function.constant(I8, 0))
        return self._call(
            self.kernels.ufunc(step), arrays, step, *map(self._symbol, loop_addresses(step.instruction))
        )

    def _host_call(self, step: Step, arrays: Sequence[tuple[Allocation, int]]) -> float:
        self.constants.append(call := host_calls.describe(step))
        with self._arguments(arrays, step) as data:
            status = self.function.call(I32, "tracejit_host_call", self._symbol(ctypes.addressof(call)), data)
        with self.function.if_(status.ne(0), rare=True):
            self._return(1)
        return host_calls.COST

    def _call(
        self, tasks: Sequence[Task], arrays: Sequence[tuple[Allocation, int]], step: Step, *more: Value
    ) -> float:
        function = self.function
        pointers = [self._pointer(allocation) for allocation, _ in arrays]
        counts = [task.count(function, pointers) for task in tasks]
        with self._arguments(arrays, step, *more) as arguments:
            for task, count in zip(tasks, counts):
                self.module.declare(task.name, None, [POINTER, I64, I64])
                if task.parallel:
                    function.call_void("tracejit_parallel_for", function.symbol(task.name), arguments, count)
                else:
                    function.call_void(task.name, arguments, function.constant(I64, 0), count)
        return sum(task.cost for task in tasks)

    @contextmanager
    def _arguments(
        self, arrays: Sequence[tuple[Allocation, int]], step: Step, *more: Value
    ) -> Iterator[Value]:
        """An array of pointers, for the calls that are emitted in this context."""
        function = self.function
        pointers = {allocation: self._pointer(allocation) for allocation, _ in arrays}
        # A register whose address was handed out would have to stay in memory, so a copy goes instead.
        copies = {
            each: function.allocate(str(_register_type(each))) for each in pointers if each in self.registers
        }
        for allocation, copy in copies.items():
            copy.store(pointers[allocation].load(_register_type(allocation)))
        values = [*(copies.get(each, pointers[each]).offset(offset) for each, offset in arrays), *more]
        if len(values) not in self.argument_arrays:
            self.argument_arrays[len(values)] = function.allocate(f"[{len(values)} x ptr]")
        arguments = self.argument_arrays[len(values)]
        for number, value in enumerate(values):
            arguments.offset(WORD * number).store(value)
        yield arguments
        for allocation in (place.allocation for place in step.results if place.allocation in copies):
            pointers[allocation].store(copies[allocation].load(_register_type(allocation)))

    # Control flow

    def _return(self, status: int) -> None:
        self.function.return_(self.function.constant(I32, status))

    def _stop_if(self, flag: Place) -> None:
        if self.assignment.failure is None:
            return
        with self.function.if_(self._is_true(flag), rare=True):
            self.buffers[self.assignment.failure_slot].store(self.function.constant(I8, 1))
            self._return(0)

    def _check(self, step: Step) -> float:
        self._stop_if(step.operands[0])
        self._pointer(step.results[0].allocation).store(self.function.constant(I8, 0))
        return 1

    def _branch(self, step: Step) -> float:
        with self.function.if_else(self._is_true(step.operands[0])) as (then, otherwise):
            with then:
                cost = self._steps(step.bodies[0])
            with otherwise:
                cost = max(cost, self._steps(step.bodies[1]))
        return cost

    def _loop(self, step: Step) -> float:
        function, attrs = self.function, step.instruction.attrs
        homes = {place.allocation: self._pointer(place.allocation) for place, _ in step.exchanges}
        outer, self.exchanged = (
            self.exchanged,
            self.exchanged | {a: Variable(home) for a, home in homes.items()},
        )
        with function.repeat() as end:
            function.leave_unless(self._is_true(step.operands[attrs["condition"].root.attrs["number"]]), end)
            cost = self._steps(step.bodies[0]) + 1
            following = [self._pointer(source.allocation) for _, source in step.exchanges]
            for (place, _), pointer in zip(step.exchanges, following):
                self.exchanged[place.allocation].set(pointer)
            total = cost * attrs.get("max_trips", inf)
            if total > POLL_COST:
                self._poll(cost)
        self._bring_home(step, homes)
        self.exchanged = outer
        self.polls |= total > POLL_COST
        return total if total <= POLL_COST else 1

    def _poll(self, cost: float) -> None:
        function = self.function
        self.budget.set(left := self.budget.get() - int(min(cost, POLL_COST)))
        with function.if_(left <= 0, rare=True):
            self.budget.set(POLL_COST)
            self.module.declare("tracejit_interrupted", I32, [POINTER], _POLL_ATTRIBUTES)
            with function.if_(function.call(I32, "tracejit_interrupted", self.last_poll).ne(0)):
                self._return(1)

    def _bring_home(self, step: Step, homes: dict[Allocation, Value]) -> None:
        """After a loop, what was exchanged goes back to the memory that later steps expect it in."""
        function = self.function
        for place in (place for place in step.results if place.allocation in homes):
            here, home = self._pointer(place.allocation), homes[place.allocation]
            with function.if_(here.ne(home)):
                function.call_void("tracejit_swap", here, home, function.constant(I64, place.shape.nbytes))
                for variable in (self.exchanged[allocation] for allocation in homes):
                    variable.set(variable.get().eq(home).select(here, variable.get()))
                self.exchanged[place.allocation].set(home)
