"""Generates the one native function that runs a whole module."""

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

from tracejit.codegen import llvm, loop_ir
from tracejit.codegen.cpu.emitting.saves import ArgumentLog
from tracejit.codegen.cpu.emitting.thunk_emitter import Steps, Unit
from tracejit.codegen.cpu.symbols import Recipe
from tracejit.codegen.llvm import I8, I32, POINTER, WORD, Function, Value
from tracejit.codegen.loop_ir import Phase
from tracejit.hlo import Module
from tracejit.ops.primitives.safepoint import site_numbers
from tracejit.passes import pipeline
from tracejit.passes.lowering.convolution_expansion import Chooser
from tracejit.passes.memory.buffer_assignment import Allocation, BufferSlice, walk
from tracejit.passes.memory.undoable_writes import with_saves
from tracejit.passes.target import Target


class Program(NamedTuple):
    """Its IR defines `i32 main(ptr buffers)`, which is 0 unless it has left a Python exception set.

    It needs `imports` to be linked, and those of its `callees` that are the runtime's.
    """

    prepared: pipeline.Prepared
    ir: str
    control_ir: str  # scalar loops and branches, which need LLVM's optimiser; empty if there are none
    imports: dict[str, Recipe]
    callees: set[str]
    sites: list[int]  # of the check that stores 1 in the failure result, then 2, and so on
    temp_bytes: int
    cost: float
    kernels: list[list[Phase]]

    def loop_text(self) -> str:
        return "\n\n".join(map(loop_ir.text, self.kernels))


def generate(traced: Module, target: Target, choose: Chooser | None = None) -> Program:
    """Runs the passes, and emits what they leave. `choose` is as in `pipeline_for`."""
    prepared = pipeline.prepare(traced, target, choose)
    assignment = prepared.assignment
    unit = Unit(assignment, target, had_safepoints=bool(site_numbers(traced.entry.instructions)))
    module = llvm.Module() if unit.inlines else unit.kernels.module
    function = module.function("main", I32, [POINTER], exported=True)
    (table,), slots = function.parameters, range(assignment.arena_slot + 1)
    buffers = [table.offset(WORD * slot).load(POINTER) for slot in slots]
    planned = with_saves(assignment.steps, assignment.written)
    saved = list({place.allocation: place for step in walk(planned) for place in step.saves}.values())
    if unit.inlines or saved:
        _call_run(function, buffers, saved, assignment.failure_slot)
        # No buffer that the program writes overlaps another, and parameters can tell LLVM so.
        function = module.function("run", I32, [POINTER] * (len(buffers) + len(saved)), noalias=True)
        buffers = function.parameters[: len(buffers)]
    arena = Allocation(assignment.arena_slot, assignment.temp_bytes)
    steps = Steps(unit, function, dict(enumerate(buffers)), arena)
    for argument, log in zip(saved, function.parameters[len(buffers) :]):
        steps.logs[argument.allocation] = ArgumentLog(argument, log)
    cost = steps.emit(planned)
    steps.return_(0)
    module.globals |= dict.fromkeys(unit.symbols.values(), "external global i8")
    made = Program(
        prepared=prepared,
        ir=str(unit.kernels.module),
        control_ir=str(module) if unit.inlines else "",
        imports={name: recipe for recipe, name in unit.symbols.items()},
        callees={*module.declarations, *unit.kernels.module.declarations},
        sites=list(unit.failure_codes),
        temp_bytes=assignment.temp_bytes + steps.workspace_bytes,
        cost=inf if steps.polls else cost,
        kernels=unit.kernels.schedules,
    )
    if (folder := prepared.dump_folder) is not None:
        (folder / "loops.txt").write_text(made.loop_text() + "\n", encoding="utf-8")
        (folder / "program.ll").write_text(made.ir + made.control_ir, encoding="utf-8")
    return made


def _call_run(
    main: Function, buffers: Sequence[Value], saved: Sequence[BufferSlice], failure_slot: int | None
) -> None:
    """`run` takes the buffers, and then a log for each argument to undo if it fails or raises."""
    logs = [ArgumentLog.opened(argument, buffers[argument.allocation.slot or 0]) for argument in saved]
    status = main.call(I32, "run", *buffers, *(each.log for each in logs))
    for log in logs:
        log.close(undo=status.ne(0) | buffers[failure_slot or 0].load(I8).ne(0))
    main.return_(status)
