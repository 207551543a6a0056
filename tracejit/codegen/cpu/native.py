"""Compiles LLVM IR with Numba's code generator, and loads the result.

This is the only module that uses Numba's internals for the CPU.
"""

import itertools
import os
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import llvmlite.binding as llvm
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
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512bw") else 32 if self.has("avx2") else 16


class _Library(codegen.AOTCodeLibrary):  # type: ignore[misc]
    """Our IR arrives vectorised and hoisted, so Numba's own pipeline would only cost time."""

    def _optimize_functions(self, module: Any) -> None:
        module.triple, module.data_layout = self._final_module.triple, self._codegen._data_layout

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


@cache
def _codegen() -> _Codegen:
    with LOCK:
        return _Codegen("tracejit", "host")


@cache
def processor() -> Processor:
    _, name, features = _codegen().magic_tuple()
    return Processor(name, features)


def _library(ir: str) -> _Library:
    library = _codegen().create_library("tracejit")
    library.add_llvm_module(llvm.parse_assembly(ir))
    library.finalize()
    return library


def object_code(ir: str) -> bytes:
    with LOCK:
        return _library(ir).emit_native_object()


def assembly(ir: str) -> str:
    with LOCK:
        return _library(ir).get_asm_str()


@cache
def _linker() -> Any:
    return llvm.create_lljit_compiler(_codegen()._tm)


_link_numbers = itertools.count()


def load(code: bytes, exports: Sequence[str], imports: Mapping[str, int]) -> Any:
    """Maps each exported name to its address. The code is unloaded when the mapping is dropped.

    Symbols that `imports` does not give come from the process, as libm's and Python's do.
    """
    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    for name in exports:
        builder.export_symbol(name)
    for name, address in imports.items():
        builder.import_symbol(name, address)
    with LOCK:
        return builder.link(_linker(), f"tracejit{next(_link_numbers)}")
