"""Numba's code generator, set up for our IR. This is the only module that uses Numba's internals for the CPU.

It is slow to import, so `native` does that only when there is something to compile.
"""

from functools import cache
from typing import Any

import llvmlite.binding as llvm
from numba.core import codegen
from numba.core.compiler_lock import global_compiler_lock

LOCK = global_compiler_lock


def _run_once(passes: Any, module: Any, builder: Any) -> None:
    """Frees the passes, which take 70 KB. llvmlite 0.50 does not: an empty `_dispose` hides the real one."""
    passes.run(module, builder)
    llvm.NewPassManager._dispose(passes)
    passes.detach()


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
        _run_once(builder.getModulePassManager(), module, builder)
        self.add_llvm_module(module)

    def _optimize_final_module(self) -> None:
        builder = llvm.create_pass_builder(self._codegen._tm, llvm.create_pipeline_tuning_options(2))
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        _run_once(passes, self._final_module, builder)


class _Codegen(codegen.AOTCPUCodegen):  # type: ignore[misc]
    """Numba's own settings have no say, because the disk cache cannot see them."""

    _library_class = _Library

    def __init__(self, name: str, features: str, quick: bool) -> None:
        self._features, self._quick = features, quick
        super().__init__("tracejit", name)

    def _customize_tm_features(self) -> str:
        return self._features

    def _customize_tm_options(self, options: dict[str, Any]) -> None:
        super()._customize_tm_options(options)
        options["opt"] = 0 if self._quick else 3


_codegen = cache(_Codegen)


def library(ir: str, control_ir: str, processor: tuple[str, str], quick: bool) -> _Library:
    """`LOCK` must be held while it is made and used."""
    made = _codegen(*processor, quick).create_library("tracejit")
    made.add_llvm_module(llvm.parse_assembly(ir))
    if control_ir:
        made.add_optimised(llvm.parse_assembly(control_ir))
    made.finalize()
    return made
