"""What a compiled module offers, on a CPU or on a GPU."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from tracejit.hlo import Instruction, Module
from tracejit.runtime.signature import Refusal

if TYPE_CHECKING:
    from tracejit.passes.inspection.cost_analysis import CostAnalysis
    from tracejit.passes.pipeline import Prepared


class MemoryAnalysis(NamedTuple):
    """The memory that one call works on."""

    argument_bytes: int
    output_bytes: int
    temp_bytes: int


class Executable(ABC):
    """`call(*arguments)` returns a tuple with every result, or a `Refusal`.

    An aliased result is the argument itself; the others are new and share no memory.
    """

    call: Callable[..., tuple[Any, ...] | Refusal | int]
    from_disk: bool
    temp_bytes: int

    @abstractmethod
    def prepared(self) -> Prepared: ...

    @abstractmethod
    def assembly(self) -> str: ...

    @abstractmethod
    def host_calls(self) -> list[Instruction]:
        """The calls that go back into Python."""

    @property
    def optimised(self) -> Module:
        return self.prepared().optimised

    def cost_analysis(self) -> CostAnalysis:
        from tracejit.passes.inspection import cost_analysis

        return cost_analysis.analyse(self.prepared().assignment)

    def memory_analysis(self) -> MemoryAnalysis:
        module = self.optimised
        fresh = [x for n, x in enumerate(module.entry.results) if n not in (*module.aliases, module.failure)]
        return MemoryAnalysis(
            argument_bytes=sum(parameter.shape.nbytes for parameter in module.entry.parameters),
            output_bytes=sum(result.shape.nbytes for result in fresh),
            temp_bytes=self.temp_bytes,
        )
