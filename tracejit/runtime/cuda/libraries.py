"""The functions of the CUDA driver and of cuBLAS that are used. Each raises unless it succeeds."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from ctypes import byref, c_char_p, c_int, c_int64, c_size_t, c_ubyte, c_uint, c_uint64, c_void_p
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

from tracejit.errors import DeviceError, DeviceMemoryError

MIN_CUDA_VERSION = 12
NEEDS_EXTRA = (
    "the GPU back end needs the cuda extra, tracejit[cuda], or tracejit[cuda12] for a CUDA 12 driver"
)

# The driver's constants, by their names in cuda.h.
CUDA_ERROR_OUT_OF_MEMORY = 2
CUDA_ERROR_NOT_INITIALIZED = 3
CUDA_ERROR_NO_DEVICE = 100
CUDA_ERROR_STREAM_CAPTURE_IMPLICIT = 906
CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75
CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76
CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9
CU_MEM_ALLOCATION_TYPE_PINNED = 1
CU_MEM_LOCATION_TYPE_DEVICE = 1
CU_MEMPOOL_ATTR_RELEASE_THRESHOLD = 4
CU_MEMHOSTALLOC_DEVICEMAP = 2
CU_STREAM_NON_BLOCKING = 1
CU_STREAM_CAPTURE_MODE_RELAXED = 2
CU_EVENT_DISABLE_TIMING = 2
CUBLAS_STATUS_ALLOC_FAILED = 3

_P = c_void_p  # a handle, or an address on either side
DRIVER: Mapping[str, Sequence[Any]] = {
    "cuGetErrorName": [c_int, _P],
    "cuInit": [c_uint],
    "cuDriverGetVersion": [_P],
    "cuDeviceGet": [_P, c_int],
    "cuDeviceGetAttribute": [_P, c_int, c_int],
    "cuDeviceTotalMem_v2": [_P, c_int],
    "cuDevicePrimaryCtxRetain": [_P, c_int],
    "cuCtxGetCurrent": [_P],
    "cuCtxGetDevice": [_P],
    "cuCtxPushCurrent_v2": [_P],
    "cuCtxPopCurrent_v2": [_P],
    "cuPointerGetAttribute": [_P, c_int, _P],
    "cuModuleLoadData": [_P, _P],
    "cuModuleUnload": [_P],
    "cuModuleGetFunction": [_P, _P, c_char_p],
    "cuMemPoolCreate": [_P, _P],
    "cuMemPoolSetAttribute": [_P, c_int, _P],
    "cuMemPoolTrimTo": [_P, c_size_t],
    "cuMemAllocFromPoolAsync": [_P, c_size_t, _P, _P],
    "cuMemHostAlloc": [_P, c_size_t, c_uint],
    "cuMemFreeAsync": [_P, _P],
    "cuMemcpyHtoDAsync_v2": [_P, _P, c_size_t, _P],
    "cuMemcpyDtoHAsync_v2": [_P, _P, c_size_t, _P],
    "cuMemcpyDtoDAsync_v2": [_P, _P, c_size_t, _P],
    "cuMemsetD8Async": [_P, c_ubyte, c_size_t, _P],
    "cuStreamCreate": [_P, c_uint],
    "cuStreamDestroy_v2": [_P],
    "cuStreamSynchronize": [_P],
    "cuStreamWaitEvent": [_P, _P, c_uint],
    "cuEventCreate": [_P, c_uint],
    "cuEventRecord": [_P, _P],
    "cuLaunchKernel": [_P, *[c_uint] * 7, _P, _P, _P],
    "cuThreadExchangeStreamCaptureMode": [_P],
    "cuStreamIsCapturing": [_P, _P],
    "cuStreamBeginCapture_v2": [_P, c_int],
    "cuStreamEndCapture": [_P, _P],
    "cuGraphInstantiateWithFlags": [_P, _P, c_uint64],
    "cuGraphLaunch": [_P, _P],
    "cuGraphDestroy": [_P],
    "cuGraphExecDestroy": [_P],
}
_MATRIX = [_P, c_int64, c_int64]  # with its leading dimension and the step to the next in the batch
_GEMM = [_P, c_int, c_int, *[c_int64] * 3, _P, *_MATRIX, *_MATRIX, _P, *_MATRIX, c_int64]
GEMMS = {char: f"cublas{letter}gemmStridedBatched_64" for char, letter in zip("fdFD", "SDCZ")}
CUBLAS: Mapping[str, Sequence[Any]] = {
    "cublasCreate_v2": [_P],
    "cublasSetStream_v2": [_P, _P],
    "cublasSetWorkspace_v2": [_P, _P, c_size_t],
    **dict.fromkeys(GEMMS.values(), _GEMM),
}


class LegacyStreamError(DeviceError):
    """The legacy stream is out of use, for as long as a stream that it is ordered with is captured."""


class PoolProperties(ctypes.Structure):
    """CUmemPoolProps."""

    _fields_ = [
        ("allocation_type", c_int),
        ("handle_types", c_int),
        ("location_type", c_int),
        ("location", c_int),
        ("defaults", c_uint64 * 9),
    ]


def made(function: Callable[..., Any], *args: Any, kind: Any = c_void_p) -> int:
    """Calls a function whose first parameter is an output, and gives what it stored there."""
    function(byref(value := kind()), *args)
    return value.value or 0


def open_driver() -> Any:
    return ctypes.CDLL("libcuda.so.1")


def open_cublas() -> Any:
    from cuda.pathfinder import load_nvidia_dynamic_lib

    return ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)


def _bound(library: Any, prototypes: Mapping[str, Sequence[Any]], check: Callable[..., None]) -> Any:
    functions = {}
    for name, parameters in prototypes.items():
        functions[name.removesuffix("_v2")] = function = library[name]
        function.argtypes, function.errcheck = parameters, partial(check, name.removesuffix("_v2"))
    return SimpleNamespace(**functions)


@cache
def driver() -> Any:
    """The functions in `DRIVER`, without their `_v2`, and the driver's `major_version`."""
    try:
        library = open_driver()
    except OSError as error:
        raise DeviceError(f"no GPU can be used: there is no NVIDIA driver ({error})") from None
    first = _bound(library, {"cuDriverGetVersion": [_P]}, partial(_check_driver, library))
    version = made(first.cuDriverGetVersion, kind=c_int)
    if version < 1000 * MIN_CUDA_VERSION:
        raise DeviceError(
            f"the NVIDIA driver is too old: it supports CUDA {version // 1000}.{version % 1000 // 10},"
            f" and {MIN_CUDA_VERSION}.0 is needed"
        )
    functions = _bound(library, DRIVER, partial(_check_driver, library))
    functions.cuInit(0)
    functions.major_version = version // 1000
    return functions


def _check_driver(library: Any, name: str, status: int, *_: Any) -> None:
    if not status:
        return
    describe, text = library["cuGetErrorName"], c_char_p()
    describe.argtypes = DRIVER["cuGetErrorName"]
    describe(status, byref(text))
    failure = f"{name} failed with {(text.value or b'an unknown status').decode()} ({status})"
    if status == CUDA_ERROR_OUT_OF_MEMORY:
        raise DeviceMemoryError(f"the GPU is out of memory: {failure}")
    if status == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT:
        raise LegacyStreamError(
            f"the default stream cannot be used while a blocking one is captured: {failure}"
        )
    causes = {
        CUDA_ERROR_NO_DEVICE: "no GPU can be used: the driver finds none, or CUDA_VISIBLE_DEVICES hides it. ",
        CUDA_ERROR_NOT_INITIALIZED: "CUDA does not survive a fork: start processes with 'spawn'. ",
    }
    raise DeviceError(causes.get(status, "") + failure)


@cache
def cublas() -> Any:
    try:
        return _bound(open_cublas(), CUBLAS, _check_cublas)
    except (ImportError, OSError, RuntimeError, AttributeError) as error:
        raise DeviceError(f"cuBLAS cannot be loaded, and {NEEDS_EXTRA} ({error})") from None


def _check_cublas(name: str, status: int, *_: Any) -> None:
    if status == CUBLAS_STATUS_ALLOC_FAILED:
        raise DeviceMemoryError(f"the GPU is out of memory: {name} could not allocate")
    if status:
        raise DeviceError(f"{name} failed with status {status}")
