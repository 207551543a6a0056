"""A module, optimised, compiled and ready to call."""

from typing import NamedTuple

from tracejit.codegen.cpu import native, program
from tracejit.hlo import Module
from tracejit.passes import buffers, cost_analysis, pipeline
from tracejit.passes.cost_analysis import CostAnalysis
from tracejit.runtime import host_calls, launch, loop_support, threads
from tracejit.runtime.signature import Signature

# A program of fewer instructions than this keeps the GIL.
MIN_UNLOCKED_COST = 100_000


class MemoryAnalysis(NamedTuple):
    argument_bytes: int
    output_bytes: int
    temp_bytes: int


class Executable:
    """`call(*arguments)` returns a tuple with every result, or a `Refusal`.

    An aliased result is the argument itself; the others are new and share no memory.
    """

    def __init__(self, module: Module, signature: Signature) -> None:
        folder = pipeline.dump_folder(module.name)
        self.optimised = pipeline.optimise(module, folder=folder)
        self._assignment = buffers.assign(self.optimised)
        self.program = made = program.generate(self._assignment)
        if folder is not None:
            (folder / "loops.txt").write_text(made.loop_text() + "\n", encoding="utf-8")
            (folder / "program.ll").write_text(made.ir + made.control_ir, encoding="utf-8")
        imports = made.imports | threads.imports() | (loop_support.imports() if made.control_ir else {})
        imports |= host_calls.imports() if "@tracejit_host_call" in made.ir + made.control_ir else {}
        code = native.load(native.object_code(made.ir, made.control_ir), ["main"], imports)
        self.call = launch.launcher(
            self.optimised,
            signature,
            code["main"],
            made.temp_bytes,
            keep_alive=(code, made.constants),
            release_gil=made.cost >= MIN_UNLOCKED_COST,
        )

    def assembly(self) -> str:
        return native.assembly(self.program.ir, self.program.control_ir)

    def cost_analysis(self) -> CostAnalysis:
        return cost_analysis.analyse(self._assignment)

    def memory_analysis(self) -> MemoryAnalysis:
        module = self.optimised
        fresh = [
            result
            for number, result in enumerate(module.entry.results)
            if number not in module.aliases and number != module.failure
        ]
        return MemoryAnalysis(
            argument_bytes=sum(parameter.shape.nbytes for parameter in module.entry.parameters),
            output_bytes=sum(result.shape.nbytes for result in fresh),
            temp_bytes=self.program.temp_bytes,
        )
