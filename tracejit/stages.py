"""The stages of one specialisation: traced to HLO, then compiled."""

from __future__ import annotations

import functools
import itertools
import os
import sys
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from tracejit.device_arrays import DeviceArray, on_device
from tracejit.errors import DeviceError
from tracejit.hlo.text.printer import module_text
from tracejit.locks import COMPILING
from tracejit.ops.primitives import safepoint
from tracejit.ops.primitives.custom_calls import routine_name
from tracejit.runtime.signature import Refusal, Signature
from tracejit.signals import relayed, uninterrupted
from tracejit.tracing import Traced
from tracejit.tracing.safepoints.pausing import PAUSED, Stopped

if TYPE_CHECKING:
    from tracejit.passes.inspection.cost_analysis import CostAnalysis
    from tracejit.runtime.cuda.gpu_executable import GpuExecutable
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


def _executable(program: Traced, arch: str | None) -> tuple[Executable | GpuExecutable, dict[str, Any]]:
    """With the names that the program's epilogue needs from its back end."""
    signature = Signature(program.argument_types, program.result_types)
    if program.on_gpu or arch is not None:
        from tracejit.runtime.cuda import gpu_executable, result_arrays

        return gpu_executable.GpuExecutable(program.module, signature, arch), {
            "deliver": result_arrays.deliver
        }
    from tracejit.runtime.executable import Executable

    return Executable(program.module, signature), {}


def _call(program: Traced, line: str) -> list[str]:
    lines = [f"with {program.context}: {line}" if program.context else line]
    if program.on_gpu and program.undo:
        return ["try:", *_indented(lines), "except DeviceError:", *_indented([*program.undo, "raise"])]
    return lines


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" for line in lines]


def _run(program: Traced, arguments: str) -> list[str]:
    return [
        *_call(program, f"results = execute({arguments})"),
        "if type(results) is not tuple:",
        *_indented([*program.undo, "break"]),
        "owner.hits += 1",
        *program.epilogue,
        "return result",
    ]


def _careful_run(program: Traced, arguments: str) -> list[str]:
    """A signal that arrives during the run must not keep the epilogue from following it.

    Python runs handlers after a call but not after unpacking, so they wait for the call of `id`.
    """
    epilogue = ["if pause: result = pause.finish(results)", "else:", *_indented(program.epilogue)]
    undo = ["if results is not Stopped:", *_indented(program.undo)] if program.undo else []
    ending = [
        "pause = paused and paused.pop(this_frame(), None)",
        "if type(results) is tuple:",
        *_indented(["owner.hits += 1", *epilogue]),
        "else:",
        *_indented([*undo, "if pause: pause.close()"]),
    ]
    return [
        "try:",
        *_indented([*_call(program, f"[results] = starmap(execute, (({arguments}),))"), "id(None)"]),
        "except Stopped: results = Stopped",
        "finally:",
        *_indented(ending),
        "if type(results) is tuple: return result",
        "break",
    ]


def without_safepoints(program: Traced) -> Traced:
    """For readers and back ends that know nothing of them."""
    if program.pauses is None:
        return program
    from tracejit.passes.control.safepoint_thinning import removed

    return program._replace(
        module=removed(program.module), result_types=program.result_types[:-1], pauses=None
    )


@relayed
def compile_program(
    program: Traced, arch: str | None = None
) -> tuple[Executable | GpuExecutable, Callable[..., Callable[..., Any]]]:
    """The machine code, and `bind(miss, owner)`, which makes a function that calls it.

    That function counts in `owner.hits`, and leaves to `owner.refused(refusal, args, kwargs, rest)` a
    call that has the right signature and yet cannot be run. If a part of it has been, `rest` serves the rest.
    """
    # The compiler's own arithmetic is none of the business of the caller's error state.
    with COMPILING, np.errstate(all="ignore"):
        with uninterrupted():
            from tracejit.runtime import compaction  # loads LLVM, which is slow
        if program.on_gpu or arch is not None:
            program = without_safepoints(program)
        executable, names = _executable(program, arch)
    arguments = "".join(f"{name}, " for name in program.arguments)
    is_careful = program.must_finish or program.pauses is not None
    body = _careful_run(program, arguments) if is_careful else _run(program, arguments)
    after = [
        "rest = pause.resume if pause and pause.checkpoint else None",
        "if results is Stopped:",
        "  owner.hits += 1",
        "  return rest()",
        *program.replay,
        f"if results is failed or (results is overlap and not has_an_array_twice({arguments})):",
        "  return owner.refused(results, args, kwargs, rest)",
    ]
    return executable, program.script.build(
        [*program.draws, *body],
        after,
        turns=program.turns,
        execute=executable.call,
        failed=Refusal.FAILED,
        overlap=Refusal.OVERLAP,
        has_an_array_twice=_has_an_array_twice,
        DeviceError=DeviceError,
        starmap=itertools.starmap,
        paused=PAUSED,
        this_frame=sys._getframe,
        Stopped=Stopped,
        **{safepoint.HANDLER: program.pauses},
        **names,
        **(compaction.builtins() if program.compacts else {}),
    )


class Lowered:
    """A function traced for one signature."""

    def __init__(
        self,
        function: Callable[..., Any],
        jitted: Callable[..., Any],
        program: Traced,
        standalone: Callable[[], Standalone],
    ) -> None:
        self._function = function
        self._jitted = jitted
        self._standalone = standalone
        self._program = program

    def as_text(self) -> str:
        """The HLO module, in XLA's text syntax."""
        return module_text(without_safepoints(self._program).module)

    def compile(self, arch: str | None = None) -> Compiled:
        """An `arch` such as "sm_90" compiles for CUDA, and needs no GPU."""
        return Compiled(self._function, self._jitted, self._program, self._standalone, arch)


class Compiled:
    """Machine code for one signature. It is called like the function that it came from."""

    def __init__(
        self,
        function: Callable[..., Any],
        jitted: Callable[..., Any],
        program: Traced,
        standalone: Callable[[], Standalone],
        arch: str | None = None,
    ) -> None:
        self.hits = 0
        self._standalone = standalone
        self._function = function
        self._jitted = jitted
        self._error_conditions = program.error_conditions
        self._executable, bind = compile_program(program, arch)
        self._run = bind(self._miss, self)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._run(*args, **kwargs)

    def refused(
        self, refusal: Refusal, args: tuple[Any, ...], kwargs: dict[str, Any], rest: Callable[..., Any] | None
    ) -> Any:
        return (rest or plain(self._function, args, kwargs))(*args, **kwargs)

    def _miss(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not all(holds() for holds in self._error_conditions):
            return self._jitted(*args, **kwargs)  # which compiles the checks that are now asked for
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
            routine_name(node) + (f" ({node.source[0]}, line {node.source[1]})" if node.source else "")
            for node in self._executable.host_calls()
        ]

    def memory_analysis(self) -> MemoryAnalysis:
        return self._executable.memory_analysis()
