"""Compiles LLVM IR with Numba's code generator, and loads the result.

This is the only module that uses Numba's internals for the CPU.
"""

import ctypes
import itertools
import os
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numpy as np
from numba.core import codegen
from numba.core.compiler_lock import global_compiler_lock

# Held, re-entrantly, around all use of LLVM.
LOCK = global_compiler_lock


def _before_fork() -> None:
    """Waits until no other thread is inside LLVM, whose state and locks the child inherits."""
    LOCK.acquire()
    llvm.ffi.lib._lock.__enter__()


def _after_fork() -> None:
    llvm.ffi.lib._lock.__exit__(None, None, None)
    LOCK.release()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)


class Processor(NamedTuple):
    """What code is generated for. NUMBA_CPU_NAME and NUMBA_CPU_FEATURES override the host."""

    name: str
    features: str

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def has_fma(self) -> bool:
        return self.has("fma") or self.has("neon")

    @property
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512bw") else 32 if self.has("avx2") else 16


class _Library(codegen.AOTCodeLibrary):  # type: ignore[misc]
    """Our IR arrives vectorised and hoisted, so Numba's own pipeline would only cost time."""

    def _optimize_functions(self, module: Any) -> None:
        module.triple, module.data_layout = self._final_module.triple, self._codegen._data_layout

    def add_optimised(self, module: Any) -> None:
        """Scalar loops do need that pipeline. Without fast-math flags it changes no result."""
        self._optimize_functions(module)
        tuning = llvm.create_pipeline_tuning_options(2)
        tuning.loop_vectorization = tuning.loop_unrolling = True
        builder = llvm.create_pass_builder(self._codegen._tm, tuning)
        builder.getModulePassManager().run(module, builder)
        self.add_llvm_module(module)

    def _optimize_final_module(self) -> None:
        builder = llvm.create_pass_builder(self._codegen._tm, llvm.create_pipeline_tuning_options(2))
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.run(self._final_module, builder)


class _Codegen(codegen.AOTCPUCodegen):  # type: ignore[misc]
    _library_class = _Library

    def _customize_tm_features(self) -> str:
        return self._get_host_cpu_features()


class _QuickCodegen(_Codegen):
    def _customize_tm_options(self, options: dict[str, Any]) -> None:
        super()._customize_tm_options(options)
        options["opt"] = 0


@cache
def _codegen(quick: bool) -> _Codegen:
    with LOCK:
        return (_QuickCodegen if quick else _Codegen)("tracejit", "host")


@cache
def processor() -> Processor:
    _, name, features = _codegen(False).magic_tuple()
    return Processor(name, features)


def _library(ir: str, control_ir: str, quick: bool) -> _Library:
    library = _codegen(quick).create_library("tracejit")
    library.add_llvm_module(llvm.parse_assembly(ir))
    if control_ir:
        library.add_optimised(llvm.parse_assembly(control_ir))
    library.finalize()
    return library


def object_code(ir: str, control_ir: str = "", quick: bool = False) -> bytes:
    """With `quick` the back end does not optimise, and takes a fraction of the time."""
    with LOCK:
        return _library(ir, control_ir, quick).emit_native_object()


def assembly(ir: str, control_ir: str = "") -> str:
    with LOCK:
        return _library(ir, control_ir, False).get_asm_str()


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
    return llvm.create_lljit_compiler(_codegen(False)._tm)


class Code(dict[str, int]):
    """The address of each exported name. The code is unloaded when this is freed."""

    def __init__(self, library: Any, exports: Sequence[str]) -> None:
        super().__init__({name: library[name] for name in exports})
        # The garbage collector does not look inside arrays. It would otherwise finalise the
        # library while another finaliser in the same cycle can still call the code.
        self._library = np.empty((), object)
        self._library[()] = library


def load(code: bytes, exports: Sequence[str], imports: Mapping[str, int]) -> Code:
    """Symbols that `imports` does not give come from the process, as libm's and Python's do."""
    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    for name in exports:
        builder.export_symbol(name)
    for name, address in {**_half_conversions(), **imports}.items():
        builder.import_symbol(name, address)
    with LOCK:
        number = next(_load_numbers)
        linker = _linker(number // _LOADS_PER_LINKER)
        library = builder.link(linker, f"tracejit{number}")
    library.linker = linker
    return Code(library, exports)
