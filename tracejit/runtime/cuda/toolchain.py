"""The installed CUDA compiler: whether a driver can load its code, and that code by way of the disk cache."""

from functools import cache
from importlib import import_module, metadata
from typing import Any

from tracejit.errors import DeviceError
from tracejit.runtime import disk_cache
from tracejit.runtime.cuda import libraries as cu

# The major version of these bindings is that of the compiler that they load.
_BINDINGS = "cuda-bindings"
_COMPILERS = ("nvidia-nvvm", "nvidia-nvjitlink", "nvidia-cuda-nvcc-cu12", "nvidia-nvjitlink-cu12")


@cache
def versions() -> dict[str, str]:
    names = ("numba-cuda", _BINDINGS, *_COMPILERS)
    return {name: found.version for name in names for found in metadata.distributions(name=name)}


def require_suited_driver() -> None:
    """A driver loads the machine code of every compiler of its own major version, and of earlier ones."""
    compiler, driver = int(versions().get(_BINDINGS, "0").partition(".")[0]), cu.driver().major_version
    if compiler > driver:
        raise DeviceError(
            f"the NVIDIA driver supports CUDA {driver}, and the installed compiler is for CUDA {compiler}:"
            f" update the driver, or install the cuda{driver} extra in place of this one"
        )


def _nvvm() -> Any:
    try:
        return import_module("tracejit.codegen.cuda.nvvm")
    except ImportError as error:
        raise DeviceError(f"{cu.NEEDS_EXTRA} ({error})") from None


def ptx(ir: str, architecture: str) -> str:
    return _nvvm().ptx(ir, architecture)


def cubin(ir: str, architecture: str) -> tuple[bytes, bool]:
    """The machine code, and whether it came from the disk cache."""
    key = disk_cache.key("cubin", sorted(versions().items()), architecture, ir)
    if (code := disk_cache.read(key)) is not None:
        return code, True
    disk_cache.write(key, code := _nvvm().cubin(ir, architecture))
    return code, False
