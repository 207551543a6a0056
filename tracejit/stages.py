"""The stages of one specialisation: traced to HLO, then compiled."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from tracejit.device_arrays import DeviceArray, on_device
from tracejit.errors import DeviceError
from tracejit.hlo.printer import module_text
from tracejit.locks import COMPILING
from tracejit.runtime.signature import Refusal, Signature
from tracejit.signals import relayed, uninterrupted
from tracejit.tracing import Program

if TYPE_CHECKING:
    from tracejit.passes.cost_analysis import CostAnalysis
    from tracejit.runtime.cuda.executable import Executable as GpuExecutable
    from tracejit.runtime.executable import Executable, MemoryAnalysis
    from tracejit.tracing.standalone import Standalone


def _has_an_array_twice(*arguments: Any) -> bool:
    """Another trace can compile that, unlike arrays that merely overlap."""
    arrays = [id(argument) for argument in arguments if type(argument) is np.ndarray]
    arrays += [id(argument.source) for argument in arguments if type(argument) is DeviceArray]
    return len(set(arrays)) < len(arrays)


def plain(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[..., Any]:
    """What runs a call as plain NumPy, which GPU arrays have to be copied for."""
    if not on_device((*args, *kwargs.values())):
        return function
    from tracejit.runtime.cuda.fallback import run_on_host

    return functools.partial(run_on_host, function)


def _executable(program: Program, arch: str | None) -> tuple[Executable | GpuExecutable, dict[str, Any]]:
    """With the names that the program's epilogue needs from its back end."""
    signature = Signature(program.argument_types, program.result_types)
    if program.on_gpu or arch is not None:
        from tracejit.runtime.cuda import executable, exports

        return executable.Executable(program.module, signature, arch), {"deliver": exports.deliver}
    from tracejit.runtime.executable import Executable

    return Executable(program.module, signature), {}


@relayed
def compile_program(
    program: Program, arch: str | None = None
) -> tuple[Executable | GpuExecutable, Callable[..., Callable[..., Any]]]:
    """The machine code, and `bind(miss, owner)`, which makes a function that calls it.

    That function counts in `owner.hits`, and leaves to `owner.refused(refusal, args, kwargs)` a
    call that has the right signature and yet cannot be run.
    """
    # The compiler's own arithmetic is none of the business of the caller's error state.
    with COMPILING, np.errstate(all="ignore"):
        with uninterrupted():
            from tracejit.runtime import compaction  # loads LLVM, which is slow
        executable, names = _executable(program, arch)
    arguments = ", ".join(program.arguments)
    run = [f"{f'with {program.context}: ' if program.context else ''}results = execute({arguments})"]
    if program.on_gpu and program.undo:
        run = ["try:", f"  {run[0]}", "except DeviceError:", *(f"  {x}" for x in (*program.undo, "raise"))]
    body = [
        *program.draws,
        *run,
        "if type(results) is not tuple:",
        *(f"  {line}" for line in program.undo),
        "  break",
        "owner.hits += 1",
        *program.epilogue,
    ]
    after = [
        *program.replay,
        f"if results is failed or (results is overlap and not has_an_array_twice({arguments})):",
        "  return owner.refused(results, args, kwargs)",
    ]
    return executable, program.script.build(
        body,
        after,
        turns=program.turns,
        execute=executable.call,
        failed=Refusal.FAILED,
        overlap=Refusal.OVERLAP,
        has_an_array_twice=_has_an_array_twice,
        DeviceError=DeviceError,
        **names,
        **(compaction.builtins() if program.compacts else {}),
    )


class Lowered:
    """A function traced for one signature."""

    def __init__(
        self, function: Callable[..., Any], program: Program, standalone: Callable[[], Standalone]
    ) -> None:
        self._function = function
        self._standalone = standalone
        self._program = program

    def as_text(self) -> str:
        """The HLO module, in XLA's text syntax."""
        return module_text(self._program.module)

    def compile(self, arch: str | None = None) -> Compiled:
        """An `arch` such as "sm_90" compiles for CUDA, and needs no GPU."""
        return Compiled(self._function, self._program, self._standalone, arch)


class Compiled:
    """Machine code for one signature. It is called like the function that it came from."""

    def __init__(
        self,
        function: Callable[..., Any],
        program: Program,
        standalone: Callable[[], Standalone],
        arch: str | None = None,
    ) -> None:
        self.hits = 0
        self._standalone = standalone
        self._function = function
        self._executable, bind = compile_program(program, arch)
        self._run = bind(self._reject, self)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._run(*args, **kwargs)

    def refused(self, refusal: Refusal, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return plain(self._function, args, kwargs)(*args, **kwargs)

    def _reject(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> NoReturn:
        wanted = ", ".join(str(parameter.shape) for parameter in self._executable.optimised.entry.parameters)
        given = ", ".join(
            f"{value.dtype}{list(value.shape)}" if isinstance(value, np.ndarray) else type(value).__name__
            for value in (*args, *kwargs.values())
        )
        raise TypeError(
            f"this code was compiled for the parameters ({wanted}), and does not fit the arguments ({given}):"
            " a type, a shape, a memory layout, a value that it was specialised on, or the floating-point"
            " errors that are to be reported differ."
            " Lower the function again, or call it directly."
        )

    def as_text(self) -> str:
        """The optimised HLO module, in XLA's text syntax."""
        return module_text(self._executable.optimised)

    def assembly(self) -> str:
        return self._executable.assembly()

    def export(self, path: str | os.PathLike[str], cpu: str | None = None) -> None:
        """For "out/name", writes name.o and name.h, which declares the C function `name`.

        The code is for this processor, or for the one that `cpu` names.
        """
        from tracejit.runtime.export import export

        export(*self._standalone(), path, cpu)

    def cost_analysis(self) -> CostAnalysis:
        return self._executable.cost_analysis()

    def host_routines(self) -> list[str]:
        """The name of each routine that is called through Python, with the user's line that calls it."""
        return [
            node.attrs["custom_call_target"]
            + (f" ({node.source[0]}, line {node.source[1]})" if node.source else "")
            for node in self._executable.host_calls()
        ]

    def memory_analysis(self) -> MemoryAnalysis:
        return self._executable.memory_analysis()
