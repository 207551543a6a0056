"""A module, optimised, compiled and ready to call."""

from __future__ import annotations

import dataclasses
import marshal
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from tracejit import settings
from tracejit.codegen.cpu import native, symbols
from tracejit.hlo import Instruction, Module
from tracejit.locks import COMPILING
from tracejit.ops.primitives.safepoint import site_numbers
from tracejit.runtime import (
    disk_cache,
    host_calls,
    launch,
    loop_support,
    safepoint_clock,
    threads,
    tuning,
    undo,
)
from tracejit.runtime.fingerprint import fingerprint
from tracejit.runtime.signature import Signature
from tracejit.signals import uninterrupted

# The passes and the code generator are imported where they are used, since code from disk needs neither.
if TYPE_CHECKING:
    from tracejit.codegen.cpu.program import Program
    from tracejit.passes.inspection.cost_analysis import CostAnalysis
    from tracejit.passes.memory.buffer_assignment import Assignment

# A program of fewer instructions than this keeps the GIL.
MIN_UNLOCKED_COST = 100_000


class MemoryAnalysis(NamedTuple):
    argument_bytes: int
    output_bytes: int
    temp_bytes: int


class _Image(NamedTuple):
    """All that compiling leaves for a call to need. It is plain data, which the disk cache can keep."""

    code: bytes
    imports: dict[str, symbols.Recipe]
    has_control_flow: bool
    calls_host: bool
    has_safepoints: bool
    has_logs: bool
    failure: int | None  # the passes may prove that a program cannot fail
    temp_bytes: int
    release_gil: bool


class _Stages(NamedTuple):
    optimised: Module
    assignment: Assignment
    program: Program


def _generate(module: Module) -> _Stages:
    with uninterrupted():
        from tracejit.codegen.cpu import program
        from tracejit.passes import pipeline
        from tracejit.passes.memory import buffer_assignment

    folder = pipeline.dump_folder(module.name)
    choose = partial(tuning.fastest, build=lambda *trial: Executable(*trial).call)
    optimised = pipeline.optimise(module, pipeline.tuned(choose), folder)
    assignment = buffer_assignment.assign(optimised)
    made = program.generate(assignment, bool(site_numbers(module.entry.instructions)))
    if folder is not None:
        (folder / "loops.txt").write_text(made.loop_text() + "\n", encoding="utf-8")
        (folder / "program.ll").write_text(made.ir + made.control_ir, encoding="utf-8")
    return _Stages(optimised, assignment, made)


class Executable:
    """`call(*arguments)` returns a tuple with every result, or a `Refusal`.

    An aliased result is the argument itself; the others are new and share no memory.
    """

    def __init__(self, module: Module, signature: Signature) -> None:
        self._module = module
        self._made: _Stages | None = None
        key = disk_cache.key("program", native.toolchain(), fingerprint(module))
        stored = disk_cache.read(key) if settings.dump_directory() is None else None
        self.from_disk = stored is not None
        image = self._compile() if stored is None else _Image(*marshal.loads(stored))
        made = {name: symbols.follow(recipe) for name, recipe in image.imports.items()}
        imports = {name: address for name, (address, _) in made.items()} | threads.imports()
        imports |= loop_support.imports() if image.has_control_flow else {}
        imports |= host_calls.imports() if image.calls_host else {}
        imports |= safepoint_clock.imports() if image.has_safepoints else {}
        imports |= undo.imports() if image.has_logs else {}
        code = native.load(image.code, ["main"], imports)
        self.call = launch.launcher(
            dataclasses.replace(module, failure=image.failure),
            signature,
            code["main"],
            image.temp_bytes,
            keep_alive=(code, made),
            release_gil=image.release_gil,
        )
        if stored is None:
            disk_cache.write(key, marshal.dumps(tuple(image)))

    def _compile(self) -> _Image:
        made = self.program
        return _Image(
            code=native.object_code(made.ir, made.control_ir),
            imports=made.imports,
            has_control_flow=bool(made.control_ir),
            calls_host="@tracejit_host_call" in made.ir + made.control_ir,
            has_safepoints=bool(site_numbers(self.optimised.entry.instructions)),
            has_logs="@tracejit_close_log" in made.ir + made.control_ir,
            failure=self.optimised.failure,
            temp_bytes=int(made.temp_bytes),
            release_gil=bool(made.cost >= MIN_UNLOCKED_COST),
        )

    def _stages(self) -> _Stages:
        with COMPILING:
            if self._made is None:
                self._made = _generate(self._module)
            return self._made

    @property
    def optimised(self) -> Module:
        return self._stages().optimised

    @property
    def program(self) -> Program:
        return self._stages().program

    def assembly(self) -> str:
        return native.assembly(self.program.ir, self.program.control_ir)

    def cost_analysis(self) -> CostAnalysis:
        from tracejit.passes.inspection import cost_analysis

        return cost_analysis.analyse(self._stages().assignment)

    def host_calls(self) -> list[Instruction]:
        from tracejit.passes.memory.buffer_assignment import walk

        return [x.instruction for x in walk(self._stages().assignment.steps) if x.instruction.op.calls_python]

    def memory_analysis(self) -> MemoryAnalysis:
        return memory_analysis(self.optimised, self.program.temp_bytes)


def memory_analysis(module: Module, temp_bytes: int) -> MemoryAnalysis:
    fresh = [
        result
        for number, result in enumerate(module.entry.results)
        if number not in module.aliases and number != module.failure
    ]
    return MemoryAnalysis(
        argument_bytes=sum(parameter.shape.nbytes for parameter in module.entry.parameters),
        output_bytes=sum(result.shape.nbytes for result in fresh),
        temp_bytes=temp_bytes,
    )
