"""Compiles LLVM IR for this processor, and loads the result. Loading needs only llvmlite."""

import ctypes
import itertools
import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, lru_cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar

import llvmlite
import llvmlite.binding as llvm
import numpy as np

from tracejit.locks import COMPILING, hold_across_fork
from tracejit.passes.target import Target
from tracejit.signals import aside, uninterrupted

T = TypeVar("T")

hold_across_fork(llvm.ffi.lib._lock)


@cache
def host() -> Target:
    """This machine. NUMBA_CPU_NAME and NUMBA_CPU_FEATURES override what is detected."""
    name, features = os.environ.get("NUMBA_CPU_NAME"), os.environ.get("NUMBA_CPU_FEATURES")
    if features is None and name != "generic":
        with suppress(RuntimeError):  # LLVM cannot list them on every system
            features = llvm.get_host_cpu_features().flatten()
    return Target(name or llvm.get_host_cpu_name(), features or "")


@cache
@uninterrupted()
def toolchain(target: Target) -> tuple[object, ...]:
    """All that object code depends on, besides its IR and our source."""
    numba, version = find_spec("numba"), None
    if numba and numba.origin:
        with suppress(OSError):
            version = Path(numba.origin).with_name("_version.py").read_bytes()
    return llvm.get_process_triple(), *target, llvm.llvm_version_info, llvmlite.__version__, version


# LLVM takes about a tenth of a second for this many characters of IR.
_LONG_IR = 100_000


def _emitted(emit: Callable[[Any], T], ir: str, control_ir: str, target: Target, quick: bool) -> T:
    @uninterrupted()  # until the library's finalisers have run, which would swallow Ctrl-C
    def work() -> T:
        with backend.LOCK:
            return emit(backend.library(ir, control_ir, (target.processor, target.features), quick))

    with COMPILING:
        with uninterrupted():
            from tracejit.codegen.cpu import backend

            hold_across_fork(backend.LOCK)
        is_inside_numba = backend.LOCK.is_locked()  # another thread would wait for this one
        return work() if len(ir) + len(control_ir) < _LONG_IR or is_inside_numba else aside(work)


def object_code(ir: str, control_ir: str = "", target: Target | None = None, quick: bool = False) -> bytes:
    """With `quick` the back end does not optimise, and takes a fraction of the time."""
    return _emitted(lambda library: library.emit_native_object(), ir, control_ir, target or host(), quick)


def assembly(ir: str, control_ir: str, target: Target) -> str:
    return _emitted(lambda library: library.get_asm_str(), ir, control_ir, target, quick=False)


@cache
def _half_conversions() -> dict[str, int]:
    """LLVM calls these where the processor has no float16 instructions. Linux keeps them in libgcc."""
    try:
        libgcc = ctypes.CDLL("libgcc_s.so.1")
    except OSError:
        return {}
    names = ("__extendhfsf2", "__extendhfdf2", "__truncsfhf2", "__truncdfhf2")
    return {name: ctypes.c_size_t.from_buffer(libgcc[name]).value for name in names if hasattr(libgcc, name)}


# A linker takes 250 KB, and keeps 9 KB more for each library that it has ever held. So each
# serves a few loads, and is freed with the last of their code.
_LOADS_PER_LINKER = 32
_load_numbers = itertools.count()


@lru_cache(maxsize=1)
def _linker(generation: int) -> Any:
    """JITLink maps a library in one piece. RuntimeDyld maps each section, perhaps out of the code's reach."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler(use_jit_link=True)


# Libraries by their numbers, each with a weak reference whose callback reports that it is unused.
_libraries: dict[int, tuple[Any, Any]] = {}
_unused: dict[int, Any] = {}


class Code(dict[str, int]):
    """The address of each exported name. Once this is freed, `unload_unused` unloads the code.

    No Python runs as it is freed, since Ctrl-C or a timeout that landed there would be dropped.
    """

    def __init__(self, number: int, library: Any, exports: Sequence[str]) -> None:
        super().__init__({name: library[name] for name in exports})
        # The garbage collector does not track arrays. It would otherwise clear the reference
        # while a finaliser in the same cycle can still call the code.
        self._in_use = np.empty(())
        _libraries[number] = library, weakref.ref(self._in_use, partial(_unused.__setitem__, number))


def unload_unused() -> None:
    with COMPILING, uninterrupted():
        while _unused:
            del _libraries[_unused.popitem()[0]]


def load(code: bytes, exports: Sequence[str], imports: Mapping[str, int]) -> Code:
    """Links object code. Symbols that `imports` does not give come from the process, as libm's do."""
    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    for name in exports:
        builder.export_symbol(name)
    for name, address in {**_half_conversions(), **imports}.items():
        builder.import_symbol(name, address)
    unload_unused()
    with COMPILING, uninterrupted():
        number = next(_load_numbers)
        linker = _linker(number // _LOADS_PER_LINKER)
        library = builder.link(linker, f"tracejit{number}")
        library.linker = linker
        return Code(number, library, exports)
