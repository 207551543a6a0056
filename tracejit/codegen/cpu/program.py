"""Generates the one native function that runs a whole module."""

from math import inf
from typing import NamedTuple

from tracejit.codegen import llvm, loops
from tracejit.codegen.cpu.kernels import WORD
from tracejit.codegen.cpu.steps import Steps, Unit
from tracejit.codegen.cpu.symbols import Recipe
from tracejit.codegen.llvm import I32, POINTER
from tracejit.codegen.loops import Phase
from tracejit.passes.buffers import Allocation, Assignment


class Program(NamedTuple):
    """Its IR defines `i32 main(ptr buffers)`, which is 0 unless it has left a Python exception set.

    It needs `imports` and the runtime's functions to be linked.
    """

    ir: str
    control_ir: str  # scalar loops and branches, which need LLVM's optimiser; empty if there are none
    imports: dict[str, Recipe]
    temp_bytes: int
    cost: float
    kernels: list[list[Phase]]

    def loop_text(self) -> str:
        return "\n\n".join(map(loops.text, self.kernels))


def generate(assignment: Assignment, had_safepoints: bool = False) -> Program:
    unit = Unit(assignment, had_safepoints)
    module = llvm.Module() if unit.inlines else unit.kernels.module
    function = module.function("main", I32, [POINTER], exported=True)
    buffers = [
        function.parameters[0].offset(WORD * slot).load(POINTER) for slot in range(assignment.arena_slot + 1)
    ]
    if unit.inlines:
        # No buffer that the program writes overlaps another, and parameters can tell LLVM so.
        main, function = function, module.function("run", I32, [POINTER] * len(buffers), noalias=True)
        main.return_(main.call(I32, "run", *buffers))
        buffers = function.parameters
    steps = Steps(
        unit, function, dict(enumerate(buffers)), Allocation(assignment.arena_slot, assignment.temp_bytes)
    )
    cost = steps.emit(assignment.steps)
    steps.return_(0)
    module.globals |= dict.fromkeys(unit.symbols.values(), "external global i8")
    return Program(
        str(unit.kernels.module),
        str(module) if unit.inlines else "",
        {name: recipe for recipe, name in unit.symbols.items()},
        assignment.temp_bytes + steps.workspace_bytes,
        inf if steps.polls else cost,
        unit.kernels.schedules,
    )
