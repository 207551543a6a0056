"""Emits a program's steps into one function: calls of kernels, loops and branches."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from tracejit import ops
from tracejit.codegen.cpu import symbols
from tracejit.codegen.cpu.emitting import exit_flags, mask_loops, native_effects, safepoint_emitter
from tracejit.codegen.cpu.emitting.kernel_functions import Task
from tracejit.codegen.cpu.emitting.thunk_context import Arrays, ThunkContext, Unit, arrays_of, register_type
from tracejit.codegen.llvm import I8, I32, I64, POINTER, WORD, Function, Value, Variable
from tracejit.hlo import Op
from tracejit.ops.primitives import python_calls, ufunc_calls
from tracejit.ops.primitives.loops import for_, max_trips, repeat
from tracejit.passes.lowering.blas_choice import is_generated
from tracejit.passes.memory.buffer_assignment import (
    ALIGNMENT,
    PRIVATE_SLOT,
    Allocation,
    Thunk,
    is_blocked,
)

__all__ = ["Steps", "Unit"]

# In a program with loops or branches, a kernel of up to this many instructions is not worth a call.
MAX_INLINED_COST = 150
# A loop looks for Ctrl-C after about this many instructions. One that never runs longer does not look.
POLL_COST = 50_000_000
# Blocks whose temporaries take more than this run on one thread, in the workspace.
MAX_STACK_BYTES = 256 << 10
_POLL_ATTRIBUTES = "cold nounwind memory(argmem: readwrite, inaccessiblemem: readwrite)"


class Steps(ThunkContext):
    """Emits thunks. Each emitter gives the cost of its thunk, in instructions."""

    is_threaded = True

    def __init__(
        self, unit: Unit, function: Function, buffers: Mapping[int, Value], workspace: Allocation
    ) -> None:
        super().__init__(unit, function, buffers)
        self.workspace, self.workspace_bytes = workspace, 0
        self.max_unpolled_cost = POLL_COST * (safepoint_emitter.TRUST if unit.had_safepoints else 1)
        self.budget = Variable(function.constant(I64, POLL_COST))
        self.last_poll = function.words([function.constant(I64, 0)])
        self.polls = False
        self.trip_cost = 0.0  # of the innermost open loop so far, without the loops in it
        self.safepoints = safepoint_emitter.SafepointEmitter(self)

    def emit(self, steps: Sequence[Thunk]) -> float:
        """Emits them, and gives the most instructions that they can run between looks for Ctrl-C."""
        emitters: dict[Op, Callable[[Thunk], float]] = {
            ops.fusion: self._fusion,
            for_: self._loop,
            repeat: self._loop,
            ops.conditional: self._branch,
            ops.check: self._check,
            ops.safepoint: self.safepoints.emit,
            ufunc_calls.matmul: self._matmul,
            ufunc_calls.fft: self._inner_loop,
            ufunc_calls.linalg: self._inner_loop,
            ufunc_calls.ufunc_call: self._inner_loop,
            python_calls.true_places: self._true_places,
            python_calls.native_draw: partial(self._effect, native_effects.emit_draw),
            python_calls.put_row: partial(self._effect, native_effects.emit_row_copy),
            python_calls.get_row: partial(self._effect, native_effects.emit_row_copy),
            python_calls.c_call: partial(self._effect, native_effects.emit_c_call),
            python_calls.c_call_of_tuple: partial(self._effect, native_effects.emit_c_call),
        }
        cost = 0.0
        for step in steps:
            if any(place.shape.size for place in step.results):
                self.save(step)
                cost += (own := emitters.get(step.instruction.op, self.call_python)(step))
                self.trip_cost += own if not step.bodies or is_blocked(step) else 1
        return cost

    # Kernels

    def _fusion(self, step: Thunk) -> float:
        tasks, allocations, workspace_bytes = self.unit.kernels.fusion(step)
        self.workspace_bytes = max(self.workspace_bytes, workspace_bytes)
        if self.unit.inlines and len(tasks) == tasks[0].pieces == 1 and tasks[0].cost <= MAX_INLINED_COST:
            pointers = [self.pointer(each) for each in (*allocations, self.workspace)]
            tasks[0].emit(self.function, pointers, self.function.constant(I64, 0))
            return tasks[0].cost
        return self._call(tasks, [(each, 0) for each in (*allocations, self.workspace)], step)

    def _matmul(self, step: Thunk) -> float:
        is_ours = is_generated(step.instruction, self.unit.target)
        return self._fusion(step) if is_ours else self._inner_loop(step)

    def _effect(self, emit: Callable[[ThunkContext, Thunk], float], step: Thunk) -> float:
        return emit(self, step) if native_effects.is_native(step) else self.call_python(step)

    def _true_places(self, step: Thunk) -> float:
        if (step.operands[0].strides, step.results[0].strides) != ((1,), (8,)):
            return self.call_python(step)
        mask, places, failed = self.pointers(step)
        return mask_loops.emit_search(mask, places, failed, step.operands[0].shape.size)

    def _inner_loop(self, step: Thunk) -> float:
        if ufunc_calls.has_flag(step.instruction):
            self.pointer(step.results[-1].allocation).store(self.function.constant(I8, 0))
        loop = self.symbol(symbols.ufunc_loop(step.instruction))
        function, data = loop.load(POINTER), loop.offset(WORD).load(POINTER)
        return self._call(self.unit.kernels.ufunc(step), arrays_of(step), step, function, data)

    def _call(self, tasks: Sequence[Task], arrays: Arrays, step: Thunk, *more: Value) -> float:
        function = self.function
        pointers = [self.pointer(allocation) for allocation, _ in arrays]
        counts = [task.count(function, pointers) for task in tasks]
        with self.arguments(arrays, step, *more) as arguments:
            for task, count in zip(tasks, counts):
                self.function.module.declare(task.name, None, [POINTER, I64, I64])
                if task.parallel and self.is_threaded:
                    function.call_void("tracejit_parallel_for", function.symbol(task.name), arguments, count)
                else:
                    function.call_void(task.name, arguments, function.constant(I64, 0), count)
        return sum(task.cost for task in tasks)

    # Control flow

    def _check(self, step: Thunk) -> float:
        failed = self.is_true(step.operands[0])
        if self.open_loops:
            failed = exit_flags.check_flag(failed, step.instruction.operands[0])
        self.fail_if(failed, step.instruction.sites)
        self.pointer(step.results[0].allocation).store(self.function.constant(I8, 0))
        return 1

    def _branch(self, step: Thunk) -> float:
        with self.function.if_else(self.is_true(step.operands[0])) as (then, otherwise):
            with then:
                cost = self.emit(step.bodies[0])
            with otherwise:
                cost = max(cost, self.emit(step.bodies[1]))
        return cost

    def _loop(self, step: Thunk) -> float:
        if is_blocked(step):
            return self._blocks(step)
        function, (control, *_), index = (
            self.function,
            step.operands,
            self.pointer(step.results[0].allocation),
        )
        count = self.pointer(control.allocation).load(I64) if step.instruction.op is for_ else None
        running = Variable(self.is_true(control) if count is None else count > 0)
        index.store(function.constant(I64, 0))
        homes = {place.allocation: self.pointer(place.allocation) for place, _ in step.exchanges}
        outer, self.exchanged = (
            self.exchanged,
            self.exchanged | {a: Variable(home) for a, home in homes.items()},
        )
        with function.repeat() as end:
            function.leave_unless(running.get(), end)
            self.open_loops.append(step)
            outer_cost, self.trip_cost = self.trip_cost, 1
            cost = self.emit(step.bodies[0]) + 1
            index.store(trips := index.load(I64) + 1)
            running.set(True if count is None else trips.ne(count) if step.stop else trips < count)
            if step.stop:
                stop = step.instruction.attrs["body"].results[0]
                running.set(running.get() & ~exit_flags.stop_flag(self.is_true(step.stop), stop))
            self._spend(step)
            self.trip_cost = outer_cost
            self.open_loops.pop()
            following = [self.pointer(source.allocation) for _, source in step.exchanges]
            for (place, _), pointer in zip(step.exchanges, following):
                self.exchanged[place.allocation].set(pointer)
            total = cost * max_trips(step.instruction)
            if not (has_safepoint := safepoint_emitter.is_in(step)) and total > self.max_unpolled_cost:
                self._poll()
        self._bring_home(step, homes)
        self.exchanged = outer
        polls = has_safepoint or total > self.max_unpolled_cost
        self.polls |= polls
        return 1 if polls else total

    def _spend(self, loop: Thunk) -> None:
        """Every loop pays for its own trips, as a bound on their number may be far too high."""
        self.budget.set(self.budget.get() - int(min(self.trip_cost, POLL_COST)))
        self.safepoints.spend(loop, self.trip_cost)

    def _poll(self) -> None:
        with self.function.if_(self.budget.get() <= 0, rare=True):
            self.budget.set(POLL_COST)
            self._look(self.last_poll)

    def _look(self, last: Value) -> None:
        self.function.module.declare("tracejit_interrupted", I32, [POINTER], _POLL_ATTRIBUTES)
        with self.function.if_(self.function.call(I32, "tracejit_interrupted", last).ne(0)):
            self.return_(1)

    def _bring_home(self, step: Thunk, homes: dict[Allocation, Value]) -> None:
        """After a loop, what was exchanged goes back to the memory that later steps expect it in."""
        function = self.function
        for place in (place for place in step.results if place.allocation in homes):
            here, home = self.pointer(place.allocation), homes[place.allocation]
            with function.if_(here.ne(home)):
                function.call_void("tracejit_swap", here, home, function.constant(I64, place.shape.nbytes))
                for variable in (self.exchanged[allocation] for allocation in homes):
                    variable.set(variable.get().eq(home).select(here, variable.get()))
                self.exchanged[place.allocation].set(home)

    def _blocks(self, step: Thunk) -> float:
        """Runs the trips of a loop over blocks as a task."""
        function, module, count = self.function, self.function.module, step.instruction.attrs["max_trips"]
        shared = [
            each
            for each in dict.fromkeys(place.allocation for place in step.operands[1:])
            if each.literal is None
        ]
        name = f"blocks{len(module.functions)}"
        blocks = _Blocks(
            self.unit,
            module.function(f"{name}.run", I32, [POINTER] * (len(shared) + 3) + [I64] * 2, noalias=True),
        )
        cost = blocks.emit_range(step, shared) * count
        private = self.unit.assignment.private_bytes[step.instruction]
        fits = private + blocks.workspace_bytes <= MAX_STACK_BYTES
        self.workspace_bytes = max(self.workspace_bytes, 0 if fits else private + blocks.workspace_bytes)
        task = module.function(name, None, [POINTER, I64, I64])
        *pointers, memory, watch = (
            task.parameters[0].offset(WORD * n).load(POINTER) for n in range(len(shared) + 2)
        )
        memory = task.allocate(f"[{private + blocks.workspace_bytes} x i8]", ALIGNMENT) if fits else memory
        task.call(
            I32, blocks.function.name, *pointers, memory, memory.offset(private), watch, *task.parameters[1:]
        )
        watch = function.words([function.constant(I64, 0)] * 2)
        with self.arguments([(each, 0) for each in (*shared, self.workspace)], step, watch) as arguments:
            if fits and (blocks.polls or cost >= self.unit.target.parallel_cost):
                pool = "tracejit_watched_for" if blocks.polls else "tracejit_parallel_for"
                function.call_void(pool, function.symbol(name), arguments, function.constant(I64, count))
            else:
                function.call_void(name, arguments, function.constant(I64, 0), function.constant(I64, count))
        with function.if_(watch.load(I64).ne(0), rare=True):
            self.return_(1)
        self.polls |= blocks.polls
        return cost


class _Blocks(Steps):
    """Its function takes the shared arrays, its own temporaries and workspace, a watch and a range of blocks.

    The watch is two words: whether any thread has seen Ctrl-C, and when the waiting one last looked.
    """

    is_threaded = False

    def __init__(self, unit: Unit, function: Function) -> None:
        *self.shared, private, workspace, self.watch, self.begin, self.end = function.parameters
        super().__init__(unit, function, {PRIVATE_SLOT: private, 0: workspace}, Allocation(0))

    def emit_range(self, step: Thunk, shared: Sequence[Allocation]) -> float:
        function = self.function
        for allocation, pointer in zip(shared, self.shared):
            if allocation.slot is None:
                self.pointer(allocation).store(pointer.load(register_type(allocation)))
            else:
                self.exchanged[allocation] = Variable(pointer)
        with function.if_(self.begin.eq(self.end)):
            self._look(self.watch.offset(WORD))
        with function.for_(self.begin, self.end) as number:
            self.pointer(step.results[0].allocation).store(number)
            cost = self.emit(step.bodies[0])
            if self.polls or cost * step.instruction.attrs["max_trips"] > self.max_unpolled_cost:
                self.polls = True
                self._stop_if_told()
                self._spend(step)
                self._poll()
        self.return_(0)
        return cost

    def _stop_if_told(self) -> None:
        told = self.function.compute(I64, f"load volatile i64, {self.watch}")
        with self.function.if_(told.ne(0), rare=True):
            super().return_(1)

    def _look(self, last: Value) -> None:
        self._stop_if_told()
        super()._look(last)

    def return_(self, status: int) -> None:
        if status:
            self.function.do(f"store volatile i64 1, {self.watch}")
        super().return_(status)
