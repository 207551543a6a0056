"""What the emitters of thunks share: where each array is, and how the function calls out and fails."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from tracejit.codegen import llvm
from tracejit.codegen.cpu import symbols
from tracejit.codegen.cpu.emitting import host_call_records
from tracejit.codegen.cpu.emitting.kernel_functions import Kernels
from tracejit.codegen.cpu.emitting.saves import ArgumentLog
from tracejit.codegen.llvm import I8, I32, WORD, Function, Value, Variable
from tracejit.ops.primitives.loops import is_loop
from tracejit.passes.memory.buffer_assignment import Allocation, Assignment, BufferSlice, Thunk
from tracejit.passes.target import Target

Arrays = Sequence[tuple[Allocation, int]]  # each with an offset in bytes


def arrays_of(step: Thunk) -> Arrays:
    return [(place.allocation, place.offset) for place in step.operands + step.results]


def register_type(allocation: Allocation) -> llvm.Type:
    nbytes = allocation.nbytes if allocation.literal is None else allocation.literal.nbytes
    return llvm.Type("i", 8 * max(nbytes, WORD))


class Unit:
    """What all the functions of a program share."""

    def __init__(self, assignment: Assignment, target: Target, had_safepoints: bool) -> None:
        self.assignment, self.target, self.had_safepoints = assignment, target, had_safepoints
        self.kernels = Kernels(target)
        self.inlines = assignment.has_control_flow
        self.symbols: dict[symbols.Recipe, str] = {}
        self.failure_codes = {0: 1}  # for a check's sites, the byte that it stores in the failure result


class ThunkContext:
    """The state of one function that is being emitted. `buffers` has the pointer for each slot."""

    def __init__(self, unit: Unit, function: Function, buffers: Mapping[int, Value]) -> None:
        self.unit, self.function, self.buffers = unit, function, buffers
        self.registers: dict[Allocation, Value] = {}
        self.exchanged: dict[Allocation, Variable] = {}
        self.argument_arrays: dict[int, Value] = {}
        self.open_loops: list[Thunk] = []
        self.logs: dict[Allocation, ArgumentLog] = {}

    def symbol(self, recipe: symbols.Recipe) -> Value:
        return self.function.symbol(self.unit.symbols.setdefault(recipe, f"import{len(self.unit.symbols)}"))

    def pointer(self, allocation: Allocation) -> Value:
        function, literal = self.function, allocation.literal
        if allocation in self.exchanged:
            return self.exchanged[allocation].get()
        if allocation.slot is not None:
            return self.buffers[allocation.slot].offset(allocation.offset)
        if literal is not None and (literal.size != 1 or not self.unit.inlines):
            return self.symbol(symbols.constant(literal))
        if allocation not in self.registers:
            self.registers[allocation] = function.allocate(str(register_type(allocation)))
        if literal is not None:
            self.registers[allocation].store(
                function.constant(register_type(allocation), int.from_bytes(literal.tobytes(), "little"))
            )
        return self.registers[allocation]

    def is_true(self, flag: BufferSlice) -> Value:
        return self.pointer(flag.allocation).load(I8).ne(0)

    def pointers(self, step: Thunk) -> list[Value]:
        """To its operands and then its results."""
        return [self.pointer(allocation).offset(offset) for allocation, offset in arrays_of(step)]

    @contextmanager
    def arguments(self, arrays: Arrays, step: Thunk, *more: Value) -> Iterator[Value]:
        """An array of pointers, for the calls that are emitted in this context."""
        function = self.function
        pointers = {allocation: self.pointer(allocation) for allocation, _ in arrays}
        # A register whose address was handed out would have to stay in memory, so a copy goes instead.
        copies = {
            each: function.allocate(str(register_type(each))) for each in pointers if each in self.registers
        }
        for allocation, copy in copies.items():
            copy.store(pointers[allocation].load(register_type(allocation)))
        values = [*(copies.get(each, pointers[each]).offset(offset) for each, offset in arrays), *more]
        if len(values) not in self.argument_arrays:
            self.argument_arrays[len(values)] = function.allocate(f"[{len(values)} x ptr]")
        arguments = self.argument_arrays[len(values)]
        for number, value in enumerate(values):
            arguments.offset(WORD * number).store(value)
        yield arguments
        for allocation in (place.allocation for place in step.results if place.allocation in copies):
            pointers[allocation].store(copies[allocation].load(register_type(allocation)))

    def call_python(self, step: Thunk) -> float:
        layouts = [(place.shape, place.strides) for place in step.operands + step.results]
        call = self.symbol(symbols.call_record(step.instruction, layouts))
        with self.arguments(arrays_of(step), step) as data:
            status = self.function.call(I32, "tracejit_host_call", call, data)
        with self.function.if_(status.ne(0), rare=True):
            self.return_(1)
        return host_call_records.COST

    def return_(self, status: int) -> None:
        self.function.return_(self.function.constant(I32, status))

    def fail_if(self, condition: Value, sites: int = 0) -> None:
        if (slot := self.unit.assignment.failure_slot) is None:
            return
        codes = self.unit.failure_codes
        code = codes.setdefault(sites, len(codes) + 1) if len(codes) < 127 else codes.get(sites, codes[0])
        with self.function.if_(condition, rare=True):
            # LLVM would merge plain stores, and set their values in the loops that they leave.
            self.function.do(f"store volatile i8 {code}, {self.buffers[slot]}")
            self.return_(0)

    def commit(self) -> None:
        """From here on, a failure leaves the arguments as they are now."""
        for log in self.logs.values():
            log.close(undo=self.function.constant(llvm.BOOL, False))
        for loop in self.open_loops:  # one that saved before its first trip relies on that in every trip
            self.save(loop)

    def save(self, step: Thunk) -> None:
        def pointer(allocation: Allocation) -> Value:
            is_home = allocation in self.logs and is_loop(step.instruction)
            return self.buffers[allocation.slot or 0] if is_home else self.pointer(allocation)

        for place in step.saves:
            self.logs[place.allocation].save(step, pointer, self.fail_if, self.unit.target.has_fma)
