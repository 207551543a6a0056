"""Compiles kernels with Numba's CUDA code generator, which needs neither a GPU nor a driver.

This is the only module that uses Numba's internals for CUDA.
"""

import re
from typing import Any

from numba.cuda.codegen import JITCUDACodegen
from numba.cuda.cudadrv.nvvm import NVVM


def _capability(arch: str) -> tuple[int, int]:
    match = re.fullmatch(r"sm_(\d+)(\d)", arch)
    if match is None:
        raise ValueError(f"arch must name a GPU architecture, such as 'sm_90', not {arch!r}")
    return int(match[1]), int(match[2])


def _library(ir: str) -> Any:
    # Contraction of a product and a sum is on unless it is turned off.
    library = JITCUDACodegen("tracejit").create_library("tracejit", nvvm_options={"fma": False})
    version = ", ".join(f"i32 {part}" for part in NVVM().get_ir_version())
    library.add_ir_module(
        f'target triple = "nvptx64-nvidia-cuda"\ntarget datalayout = "{NVVM().data_layout}"\n{ir}\n'
        f"!nvvmir.version = !{{!1}}\n!1 = !{{{version}}}\n"
    )
    return library


def ptx(ir: str, arch: str) -> str:
    return str(_library(ir).get_asm_str(_capability(arch)))


def cubin(ir: str, arch: str) -> bytes:
    return bytes(_library(ir).get_cubin(_capability(arch)).code)
