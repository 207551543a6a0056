"""Compiles kernels with Numba's CUDA code generator, which needs neither a GPU nor a driver.

This is the only module that uses Numba's internals for CUDA.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from numba.cuda.codegen import JITCUDACodegen
from numba.cuda.cudadrv.nvrtc import get_supported_ccs
from numba.cuda.cudadrv.nvvm import NVVM

from tracejit.errors import DeviceError


class UnknownArchitectureError(DeviceError, ValueError):
    """The compiler makes no code for a GPU, whether that was named or found."""


def _capability(arch: str) -> tuple[int, int]:
    known = {f"sm_{major}{minor}": (major, minor) for major, minor in get_supported_ccs()}
    if arch not in known:
        raise UnknownArchitectureError(
            f"the installed CUDA compiler has no arch {arch!r}. It has: {', '.join(known)}"
        )
    return known[arch]


def _library(ir: str) -> Any:
    # Contraction of a product and a sum is on unless it is turned off.
    library = JITCUDACodegen("tracejit").create_library("tracejit", nvvm_options={"fma": False})
    version = ", ".join(f"i32 {part}" for part in NVVM().get_ir_version())
    library.add_ir_module(
        f'target triple = "nvptx64-nvidia-cuda"\ntarget datalayout = "{NVVM().data_layout}"\n{ir}\n'
        f"!nvvmir.version = !{{!2}}\n!2 = !{{{version}}}\n"
    )
    return library


@contextmanager
def _blaming_the_installation(arch: str) -> Iterator[None]:
    """A compiler that fails even on an empty module would send every function to plain NumPy."""
    try:
        yield
    except DeviceError:
        raise
    except Exception:
        try:
            _library("").get_cubin(_capability(arch))
        except Exception as error:
            raise DeviceError(
                "the installed CUDA compiler does not work. It needs NVRTC, NVVM, and an nvJitLink that is"
                f" no older than NVVM, even where another library has loaded that first ({error})"
            ) from error
        raise


def ptx(ir: str, arch: str) -> str:
    with _blaming_the_installation(arch):
        return str(_library(ir).get_asm_str(_capability(arch)))


def cubin(ir: str, arch: str) -> bytes:
    with _blaming_the_installation(arch):
        return bytes(_library(ir).get_cubin(_capability(arch)).code)
