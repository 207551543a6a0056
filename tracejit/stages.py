"""The stages of one specialisation: traced to HLO, then compiled."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from tracejit.hlo.printer import module_text
from tracejit.runtime.signature import Refusal, Signature
from tracejit.tracing import Program

if TYPE_CHECKING:
    from tracejit.passes.cost_analysis import CostAnalysis
    from tracejit.runtime.executable import Executable, MemoryAnalysis


def _has_an_array_twice(*arguments: Any) -> bool:
    """Another trace can compile that, unlike arrays that merely overlap."""
    arrays = [id(argument) for argument in arguments if type(argument) is np.ndarray]
    return len(set(arrays)) < len(arrays)


def compile_program(program: Program) -> tuple[Executable, Callable[..., Callable[..., Any]]]:
    """The machine code, and `bind(miss, owner)`, which makes a function that calls it.

    That function counts in `owner.hits`, and leaves to `owner.refused(refusal, args, kwargs)` a
    call that has the right signature and yet cannot be run.
    """
    from tracejit.runtime import compaction
    from tracejit.runtime.executable import Executable  # loads LLVM, which is slow

    executable = Executable(program.module, Signature(program.argument_types, program.result_types))
    arguments = ", ".join(program.arguments)
    body = [
        *program.draws,
        f"{f'with {program.context}: ' if program.context else ''}results = execute({arguments})",
        "if type(results) is not tuple:",
        *(f"  {line}" for line in program.undo),
        "  break",
        "owner.hits += 1",
        *program.epilogue,
    ]
    after = [
        f"if results is failed or (results is overlap and not has_an_array_twice({arguments})):",
        "  return owner.refused(results, args, kwargs)",
    ]
    return executable, program.script.build(
        body,
        after,
        takes_turns=program.stores_where_it_read,
        execute=executable.call,
        failed=Refusal.FAILED,
        overlap=Refusal.OVERLAP,
        has_an_array_twice=_has_an_array_twice,
        **(compaction.builtins() if program.compacts else {}),
    )


class Lowered:
    """A function traced for one signature."""

    def __init__(self, function: Callable[..., Any], program: Program) -> None:
        self._function = function
        self._program = program

    def as_text(self) -> str:
        """The HLO module, in XLA's text syntax."""
        return module_text(self._program.module)

    def compile(self) -> Compiled:
        return Compiled(self._function, self._program)


class Compiled:
    """Machine code for one signature. It is called like the function that it came from."""

    def __init__(self, function: Callable[..., Any], program: Program) -> None:
        self.hits = 0
        self._function = function
        self._executable, bind = compile_program(program)
        self._run = bind(self._reject, self)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._run(*args, **kwargs)

    def refused(self, refusal: Refusal, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self._function(*args, **kwargs)

    def _reject(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> NoReturn:
        wanted = ", ".join(str(parameter.shape) for parameter in self._executable.optimised.entry.parameters)
        given = ", ".join(
            f"{value.dtype}{list(value.shape)}" if isinstance(value, np.ndarray) else type(value).__name__
            for value in (*args, *kwargs.values())
        )
        raise TypeError(
            f"this code was compiled for the parameters ({wanted}), and does not fit the arguments ({given}):"
            " a type, a shape, a memory layout or a value that it was specialised on differs."
            " Lower the function again, or call it directly."
        )

    def as_text(self) -> str:
        """The optimised HLO module, in XLA's text syntax."""
        return module_text(self._executable.optimised)

    def assembly(self) -> str:
        return self._executable.assembly()

    def cost_analysis(self) -> CostAnalysis:
        return self._executable.cost_analysis()

    def memory_analysis(self) -> MemoryAnalysis:
        return self._executable.memory_analysis()
