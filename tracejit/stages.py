"""The stages of one specialisation: traced to HLO, then compiled."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from tracejit import call_function
from tracejit.device_arrays import on_device
from tracejit.hlo.text.printer import module_text
from tracejit.locks import COMPILING
from tracejit.ops.primitives.custom_calls import call_site
from tracejit.runtime.signature import Signature
from tracejit.signals import relayed, uninterrupted
from tracejit.tracing import Traced
from tracejit.tracing.outside.guards import Test

if TYPE_CHECKING:
    from tracejit.passes.inspection.cost_analysis import CostAnalysis
    from tracejit.runtime.executable import Executable, MemoryAnalysis
    from tracejit.tracing.outside.guard_script import Script
    from tracejit.tracing.standalone import Standalone


def plain(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[..., Any]:
    """What runs a call as plain NumPy, which GPU arrays have to be copied for."""
    if not on_device((*args, *kwargs.values())):
        return function
    from tracejit.runtime.cuda.fallback import run_on_host

    return functools.partial(run_on_host, function)


def without_safepoints(program: Traced) -> Traced:
    """For readers and back ends that know nothing of them."""
    if program.pauses is None:
        return program
    from tracejit.passes.control.safepoint_thinning import removed

    module, result_types = removed(program.module), program.result_types[:-1]
    return dataclasses.replace(program, module=module, result_types=result_types, pauses=None)


@relayed
def compile_program(program: Traced, arch: str | None = None) -> tuple[Executable, call_function.Bind]:
    """The machine code, and what makes a Python function that checks the guards and calls it."""
    executable: Executable
    names: dict[str, Any] = {}
    # The compiler's own arithmetic is none of the business of the caller's error state.
    with COMPILING, np.errstate(all="ignore"):
        with uninterrupted():
            from tracejit.runtime import compaction  # loads LLVM, which is slow
        if program.on_gpu or arch is not None:
            from tracejit.runtime.cuda import gpu_executable, result_arrays

            program, names["deliver"] = without_safepoints(program), result_arrays.deliver
            executable = gpu_executable.GpuExecutable(program.module, _signature(program), arch)
        else:
            from tracejit.runtime.cpu_executable import CpuExecutable

            executable = CpuExecutable(program.module, _signature(program))
    if program.host.compacts:
        names |= compaction.builtins()
    return executable, call_function.for_program(program, executable.call, names)


def _signature(program: Traced) -> Signature:
    return Signature(program.argument_types, program.result_types)


@dataclasses.dataclass(eq=False, repr=False)
class Lowered:
    """A function traced for one signature."""

    _function: Callable[..., Any]
    _jitted: Callable[..., Any]
    _program: Traced
    _standalone: Callable[[], Standalone]  # traces it again, for export

    def as_text(self) -> str:
        """The HLO module, in XLA's text syntax."""
        return module_text(without_safepoints(self._program).module)

    def compile(self, arch: str | None = None) -> Compiled:
        """An `arch` such as "sm_90" compiles for CUDA, and needs no GPU."""
        return Compiled(self, arch)


class Compiled:
    """Machine code for one signature. It is called like the function that it came from."""

    def __init__(self, lowered: Lowered, arch: str | None = None) -> None:
        self.hits = 0
        self._lowered = lowered
        self._executable, bind = compile_program(lowered._program, arch)
        self._run = bind(self._miss, self)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._run(*args, **kwargs)

    def refused(
        self, causes: object, args: tuple[Any, ...], kwargs: dict[str, Any], rest: Callable[..., Any] | None
    ) -> Any:
        """Serve a call that fits, but that the compiled code would not run."""
        return (rest or plain(self._lowered._function, args, kwargs))(*args, **kwargs)

    def _miss(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if all(holds() for holds in self._lowered._program.error_conditions):
            self._reject(args, kwargs)
        return self._under_other_settings(*args, **kwargs)

    @functools.cached_property
    def _signature_guards(self) -> Script:
        """What a call must fit, whatever the error state and the warning filters."""
        script = self._lowered._program.script.without(Test.ERROR_STATE, Test.FILTERS)
        script.guard_layouts()
        return script

    @functools.cached_property
    def _under_other_settings(self) -> Callable[..., Any]:
        """Hands a call that fits to the jitted function, which compiles the checks that are now asked for."""
        bind = call_function.for_refusal(self._signature_guards, self._lowered._jitted, counts=False)
        return bind(self._reject, self)

    def _reject(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> NoReturn:
        from tracejit.explaining.guard_reports import first_difference

        difference = first_difference(self._lowered._function, self._signature_guards, args, kwargs)
        raise TypeError(
            f"this code does not fit the call: {difference}. Lower the function again, or call it directly."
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
        from tracejit.codegen.cpu.export import export

        export(*self._lowered._standalone(), path, cpu)

    def cost_analysis(self) -> CostAnalysis:
        return self._executable.cost_analysis()

    def host_routines(self) -> list[str]:
        """The name of each routine that is called through Python, with the user's line that calls it."""
        return [call_site(node) for node in self._executable.host_calls()]

    def memory_analysis(self) -> MemoryAnalysis:
        return self._executable.memory_analysis()
