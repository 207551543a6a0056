"""A GPU, its memory, and the stream that one call works on."""

import os
import threading
import weakref
from collections.abc import Callable, Sequence
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracejit.device_arrays import LEGACY_STREAM, PER_THREAD_STREAM, DeviceArray, reach
from tracejit.errors import DeviceError, DeviceMemoryError
from tracejit.runtime.cuda import libraries as cu
from tracejit.runtime.cuda import toolchain
from tracejit.runtime.cuda.libraries import made

MIN_CAPABILITY = (7, 0)
# The pool keeps up to this share of the GPU's memory for later calls, and gives the rest back.
KEPT_SHARE = 1 / 4


def current_ordinal() -> int:
    """The GPU that this thread last chose through any library, or else the first."""
    api = cu.driver()
    return made(api.cuCtxGetDevice, kind=c_int) if made(api.cuCtxGetCurrent) else 0


def architecture(ordinal: int) -> str:
    """Raises unless this GPU and its driver can be used."""
    api = cu.driver()
    toolchain.require_suited_driver()
    handle = made(api.cuDeviceGet, ordinal, kind=c_int)
    major, minor = (
        made(api.cuDeviceGetAttribute, part, handle, kind=c_int)
        for part in (
            cu.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
            cu.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
        )
    )
    if (major, minor) < MIN_CAPABILITY:
        needed = ".".join(map(str, MIN_CAPABILITY))
        raise DeviceError(
            f"GPU {ordinal} is too old: its compute capability is {major}.{minor}, not {needed}"
        )
    return f"sm_{major}{minor}"


class Device:
    """As a context, it makes the GPU's primary context current, which is the one that other libraries use."""

    def __init__(self, ordinal: int) -> None:
        self.api = api = cu.driver()
        self.ordinal, self.architecture = ordinal, architecture(ordinal)
        handle = made(api.cuDeviceGet, ordinal, kind=c_int)
        self._context, self._process = made(api.cuDevicePrimaryCtxRetain, handle), os.getpid()
        self.blas_lock, self._blas = threading.RLock(), 0
        with self:
            properties = cu.PoolProperties(
                cu.CU_MEM_ALLOCATION_TYPE_PINNED, 0, cu.CU_MEM_LOCATION_TYPE_DEVICE, ordinal
            )
            self.pool = made(api.cuMemPoolCreate, byref(properties))
            kept = c_uint64(int(KEPT_SHARE * made(api.cuDeviceTotalMem, handle, kind=c_size_t)))
            api.cuMemPoolSetAttribute(self.pool, cu.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, byref(kept))

    def __enter__(self) -> None:
        self.api.cuCtxPushCurrent(self._context)

    def __exit__(self, *_: Any) -> None:
        self.api.cuCtxPopCurrent(byref(c_void_p()))

    def blas(self) -> int:
        """The cuBLAS handle. It has one stream at a time, so hold `blas_lock` while using it."""
        with self.blas_lock:
            self._blas = self._blas or made(cu.cublas().cublasCreate)
        return self._blas

    def release_with(self, owner: object, release: Callable[..., Any], *args: Any) -> Callable[[], Any]:
        """Calls `release` once: when `owner` goes, on whatever thread, or when the result is called."""
        finalizer = weakref.finalize(owner, self._release, release, *args)
        finalizer.atexit = False  # the driver may have shut down
        return finalizer

    def _release(self, release: Callable[..., Any], *args: Any) -> None:
        if os.getpid() == self._process:
            with self:
                release(*args)

    def release_memory(self) -> None:
        with self:
            self.api.cuCtxSynchronize()  # so that every queued free has happened
            self.api.cuMemPoolTrimTo(self.pool, 0)

    def order(self, earlier: int, later: int) -> None:
        """What is queued on one stream from now on waits for what the other has now. The host does not."""
        event = made(self.api.cuEventCreate, cu.CU_EVENT_DISABLE_TIMING)
        try:
            self.api.cuEventRecord(event, earlier)
            self.api.cuStreamWaitEvent(later, event, 0)
        finally:
            self.api.cuEventDestroy(event)


DEVICES: dict[int, Device] = {}


def device(ordinal: int) -> Device:
    return DEVICES.get(ordinal) or DEVICES.setdefault(ordinal, Device(ordinal))


def _ordinal(arrays: Sequence[DeviceArray]) -> int:
    def find(array: DeviceArray) -> int:
        attribute = cu.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        return made(cu.driver().cuPointerGetAttribute, attribute, array.pointer, kind=c_int)

    known = {array.ordinal for array in arrays if array.ordinal is not None}
    known.update(find(array) for array in arrays if array.ordinal is None and 0 not in array.shape)
    if len(known) > 1:
        names = " and ".join(f"GPU {ordinal}" for ordinal in sorted(known))
        raise DeviceError(f"the arrays of one call must be on one device, and these are on {names}")
    return known.pop() if known else current_ordinal()


class Memory:
    """It is freed in the order of its stream, when the last reference goes."""

    __slots__ = ("__weakref__", "pointer")

    def __init__(self, queue: "Queue", nbytes: int) -> None:
        self.pointer = queue.allocate(nbytes)
        api = queue.device.api
        queue.device.release_with(self, _free, api, self.pointer, queue.stream, queue.stream_owner)


def _free(api: Any, pointer: int, stream: int, stream_owner: Any) -> None:
    api.cuMemFreeAsync(pointer, stream)


class Queue:
    """The stream for work on some arrays. As a context, it comes after their libraries' earlier work on them,
    and before their later work.

    It is the first array's own stream where that can be kept alive, so that usually nothing has to wait.
    """

    def __init__(self, arrays: Sequence[DeviceArray]) -> None:
        self.device = device(_ordinal(arrays))
        self.api = self.device.api
        self.stream, self.stream_owner = LEGACY_STREAM, None
        if arrays and arrays[0].stream_owner is not None and arrays[0].stream != PER_THREAD_STREAM:
            self.stream, self.stream_owner = arrays[0].stream, arrays[0].stream_owner
        self._others = {array.stream for array in arrays} - {self.stream}
        # There is no telling when another library will next use its memory, or free it.
        self._is_shared = any(array.library is None for array in arrays)
        self._reads_host_memory = False

    def __enter__(self) -> "Queue":
        self.device.__enter__()
        try:
            for other in self._others:
                self.device.order(other, self.stream)
        except BaseException:
            self.device.__exit__()
            raise
        return self

    def __exit__(self, *_: Any) -> None:
        try:
            for other in self._others:
                self.device.order(self.stream, other)
            if self._is_shared or self._reads_host_memory:
                self.wait()
        finally:
            self.device.__exit__()

    def wait(self) -> None:
        self._reads_host_memory = False
        self.api.cuStreamSynchronize(self.stream)

    def allocate(self, nbytes: int) -> int:
        request = (
            self.api.cuMemAllocFromPoolAsync,
            min(max(nbytes, 1), 1 << 62),
            self.device.pool,
            self.stream,
        )
        try:
            try:
                return made(*request)
            except DeviceMemoryError:
                self.device.release_memory()
                return made(*request)
        except DeviceMemoryError:
            raise DeviceMemoryError(
                f"GPU {self.device.ordinal} is out of memory: {nbytes:,} more bytes are needed"
            ) from None

    def empty(self, shape: tuple[int, ...], strides: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray:
        low, high = reach(shape, strides, dtype.itemsize)
        memory, where = Memory(self, high - low), (self.device.ordinal, self.stream, self.stream_owner)
        return DeviceArray(memory.pointer - low, shape, strides, dtype, True, memory, *where, "tracejit")

    def upload(self, pointer: int, array: NDArray[Any], is_ours: bool = False) -> None:
        """Copies the array with its strides. `pointer` is where its first element goes.

        The driver takes ordinary memory at once, but the caller's may be page-locked, and is then read later.
        """
        low, high = reach(array.shape, array.strides, array.itemsize)
        if high:
            self._reads_host_memory |= not is_ours
            self.api.cuMemcpyHtoDAsync(pointer + low, array.ctypes.data + low, high - low, self.stream)

    def download(self, array: NDArray[Any], pointer: int) -> None:
        """Overwrites the array, and any gaps between its elements. The contents are there after `wait`."""
        low, high = reach(array.shape, array.strides, array.itemsize)
        if high:
            self.api.cuMemcpyDtoHAsync(array.ctypes.data + low, pointer + low, high - low, self.stream)


def host_array(shape: tuple[int, ...], strides: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Ordinary memory with any strides."""
    low, high = reach(shape, strides, dtype.itemsize)
    return np.ndarray(shape, dtype, np.empty(high - low, np.uint8), -low, strides)
