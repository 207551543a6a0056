"""A module's machine code for this processor, compiled or read from the disk cache, and ready to call."""

from __future__ import annotations

import dataclasses
import marshal
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tracejit import settings
from tracejit.codegen.cpu import native, symbols
from tracejit.hlo import Instruction, Module
from tracejit.locks import COMPILING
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
from tracejit.runtime.executable import Executable
from tracejit.runtime.fingerprint import fingerprint
from tracejit.runtime.signature import Signature
from tracejit.signals import uninterrupted

# The passes and the code generator are imported where they are used, since code from disk needs neither.
if TYPE_CHECKING:
    from tracejit.codegen.cpu.program import Program
    from tracejit.passes.pipeline import Prepared

# A program of fewer instructions than this keeps the GIL.
MIN_UNLOCKED_COST = 100_000
# The native library that defines each function. It is built only once a program calls that.
_LIBRARIES = {
    "tracejit_host_call": host_calls,
    **dict.fromkeys(("tracejit_interrupted", "tracejit_swap"), loop_support),
    **dict.fromkeys(("tracejit_is_due", "tracejit_look"), safepoint_clock),
    **dict.fromkeys(("tracejit_save", "tracejit_close_log"), undo),
}


class _Image(NamedTuple):
    """All that compiling leaves for a call to need. It is plain data, which the disk cache can keep."""

    code: bytes
    imports: dict[str, symbols.Recipe]
    library_calls: list[str]
    failure: int | None  # the passes may prove that a program cannot fail
    sites: list[int]
    temp_bytes: int
    release_gil: bool


class CpuExecutable(Executable):
    """Without a signature, all that it takes and gives are arrays."""

    def __init__(self, module: Module, signature: Signature | None = None) -> None:
        self._module, self._target, entry = module, native.host(), module.entry
        self._program: Program | None = None
        key = disk_cache.key("program", native.toolchain(self._target), fingerprint(module))
        stored = disk_cache.read(key) if settings.dump_directory() is None else None
        image = self._compile() if stored is None else _Image(*marshal.loads(stored))
        self.from_disk, self.temp_bytes = stored is not None, image.temp_bytes
        made = {name: symbols.follow(recipe) for name, recipe in image.imports.items()}
        imports = {name: address for name, (address, _) in made.items()} | threads.imports()
        imports |= {name: _LIBRARIES[name].imports()[name] for name in image.library_calls}
        code = native.load(image.code, ["main"], imports)
        arrays = Signature((np.ndarray,) * len(entry.parameters), (np.ndarray,) * len(entry.results))
        self.call = launch.launcher(
            dataclasses.replace(module, failure=image.failure),
            signature or arrays,
            code["main"],
            image.temp_bytes,
            keep_alive=(code, made),
            release_gil=image.release_gil,
            sites=image.sites,
        )
        if stored is None:
            disk_cache.write(key, marshal.dumps(tuple(image)))

    def _compile(self) -> _Image:
        made = self.program
        return _Image(
            code=native.object_code(made.ir, made.control_ir, self._target),
            imports=made.imports,
            library_calls=[name for name in _LIBRARIES if name in made.callees],
            failure=self.optimised.failure,
            sites=made.sites,
            temp_bytes=int(made.temp_bytes),
            release_gil=bool(made.cost >= MIN_UNLOCKED_COST),
        )

    @property
    def program(self) -> Program:
        """For code that came from disk, it is generated only when something inspects it."""
        with COMPILING:
            if self._program is None:
                with uninterrupted():
                    from tracejit.codegen.cpu import program
                choose = partial(tuning.fastest, build=call_on_ones)
                self._program = program.generate(self._module, self._target, choose)
            return self._program

    def prepared(self) -> Prepared:
        return self.program.prepared

    def assembly(self) -> str:
        return native.assembly(self.program.ir, self.program.control_ir, self._target)

    def host_calls(self) -> list[Instruction]:
        from tracejit.passes.memory.buffer_assignment import walk

        return [
            x.instruction for x in walk(self.prepared().assignment.steps) if x.instruction.op.calls_python
        ]


def call_on_ones(module: Module) -> Callable[[], object]:
    """Compiles a module, and gives a call of it on arrays of ones, which can be timed."""
    ones = [np.ones(parameter.dims, parameter.dtype) for parameter in module.entry.parameters]
    return partial(CpuExecutable(module).call, *ones)
