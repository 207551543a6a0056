"""Emits safepoints. Each counts down a budget, then reads the clock, and only then calls into Python."""

import itertools
from collections.abc import Sequence

from tracejit.codegen.cpu import symbols
from tracejit.codegen.cpu.emitting import native_effects
from tracejit.codegen.cpu.emitting.thunk_context import ThunkContext
from tracejit.codegen.llvm import I8, I32, I64, POINTER, Variable
from tracejit.ops import fusion
from tracejit.ops.building.updates import is_of_all
from tracejit.ops.primitives.safepoint import Verdict, safepoint
from tracejit.passes.inspection.hazards import is_risky_call
from tracejit.passes.memory.buffer_assignment import BufferSlice, Thunk, walk

# The clock is read after about this many instructions.
CLOCK_COST = 500_000
# A plain poll leaves the state as it is. Where a loop was judged too short for a safepoint, it gets no poll
# either, unless it is this many times longer than those that otherwise do.
TRUST = 40
_CLOCK_ATTRIBUTES = "cold nounwind memory(argmem: readwrite, inaccessiblemem: readwrite)"
_LOOK_ATTRIBUTES = "cold nounwind memory(read, argmem: readwrite, inaccessiblemem: readwrite)"


def is_in(loop: Thunk) -> bool:
    return any(step.instruction.op is safepoint for step in loop.bodies[0])


def _read(step: Thunk) -> Sequence[BufferSlice]:
    """An update of a whole array does not read the old one. A loop or a branch reads through its steps."""
    update = step.instruction.attrs["calls"].root if step.instruction.op is fusion else step.instruction
    return () if step.bodies else step.operands[1:] if is_of_all(update) else step.operands


def _calls_host(loop: Thunk) -> bool:
    return any(step.instruction.op.calls_python for step in walk(loop.bodies[0]))


class SafepointEmitter:
    """Emits the safepoints of one function, which share a budget and a clock."""

    def __init__(self, context: ThunkContext) -> None:
        self._context, self._function = context, context.function
        self._budget = Variable(self._function.constant(I64, 0))
        self._times = self._function.words([self._function.constant(I64, 0)] * 2)

    def spend(self, loop: Thunk, cost: float) -> None:
        """At the end of a trip. A library's routine may take any time."""
        if any(
            is_risky_call(x.instruction) and not native_effects.is_native(x) for x in walk(loop.bodies[0])
        ):
            cost = CLOCK_COST
        self._budget.set(self._budget.get() - int(min(cost, CLOCK_COST)))

    def emit(self, step: Thunk) -> float:
        function, context = self._function, self._context
        context.pointer(step.results[0].allocation).store(function.constant(I8, 0))
        if not context.open_loops:  # it is between long stretches of other work
            self._look(step)
            return 1
        with function.if_(self._budget.get() <= 0, rare=True):
            self._budget.set(CLOCK_COST)
            if step.instruction.attrs.get("rereads"):
                self._forget_arguments()
            function.module.declare("tracejit_is_due", I32, [POINTER], _CLOCK_ATTRIBUTES)
            # Until the first look, a signal's handler can cut a host call short.
            is_prompt = step.instruction.attrs["is_prompt"] and _calls_host(context.open_loops[-1])
            is_early = self._times.load(I64).eq(0) & is_prompt
            is_due = function.call(I32, "tracejit_is_due", self._times).ne(0)
            with function.if_(is_early | is_due, rare=True):
                self._look(step)
        return 1

    def _forget_arguments(self) -> None:
        """LLVM is told that nothing else writes to them, and would never load a flag again."""
        for pointer in self._context.buffers.values():
            self._function.do(f'call void asm sideeffect "", "r,~{{memory}}"({pointer})')

    def _idle_arguments(self, point: Thunk) -> list[int]:
        """Those that nothing will read from here on, as the program has their values elsewhere."""
        assignment, start = self._context.unit.assignment, (*self._context.open_loops, point)[0].instruction
        later = itertools.dropwhile(lambda step: step.instruction is not start, walk(assignment.steps))
        read = {place.allocation for step in later for place in _read(step)}
        return sorted(each.slot or 0 for each in assignment.written - read)

    def _look(self, step: Thunk) -> None:
        function, context, values = self._function, self._context, step.operands[2:]
        context.fail_if(context.is_true(step.operands[1]))
        layouts = [(place.shape, place.strides) for place in values]
        call = context.symbol(
            symbols.look_record(step.instruction.attrs["site"], layouts, self._idle_arguments(step))
        )
        (verdict := function.allocate("i8")).store(function.constant(I8, 0))
        arrays = [(place.allocation, place.offset) for place in values]
        function.module.declare("tracejit_look", I32, [POINTER] * 3, _LOOK_ATTRIBUTES)
        with context.arguments(arrays, step, verdict) as data:
            status = function.call(I32, "tracejit_look", call, data, verdict)
        with function.if_((verdict.load(I8) & Verdict.COMMIT.value).ne(0)):
            context.commit()
        with function.if_(status.ne(0), rare=True):
            context.return_(1)
