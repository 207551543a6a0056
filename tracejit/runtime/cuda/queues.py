"""The stream that one call works on, and the memory that it allocates and copies there."""

from collections.abc import Callable, Sequence
from ctypes import c_int
from functools import partial
from typing import Any, TypeVar

from numpy.typing import NDArray

from tracejit.device_arrays import LEGACY_STREAM, DeviceArray, reach
from tracejit.errors import DeviceError, DeviceMemoryError
from tracejit.runtime.cuda import libraries as cu
from tracejit.runtime.cuda.device import Device, current_ordinal, device
from tracejit.runtime.cuda.libraries import made
from tracejit.runtime.cuda.makers import MAKERS, Layout

T = TypeVar("T")


def device_of(arrays: Sequence[DeviceArray]) -> Device:
    def find(array: DeviceArray) -> int:
        attribute = cu.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        return made(cu.driver().cuPointerGetAttribute, attribute, array.pointer, kind=c_int)

    located = [array for array in arrays if array.ordinal is not None or 0 not in array.shape]
    known = {find(array) if array.ordinal is None else array.ordinal for array in located}
    if len(known) > 1:
        names = " and ".join(f"GPU {ordinal}" for ordinal in sorted(known))
        raise DeviceError(f"the arrays of one call must be on one device, and these are on {names}")
    return device(known.pop() if known else current_ordinal())


class DeviceMemory:
    """A block from our pool. Once dropped, it is freed in the order of `stream`, which outlives it."""

    __slots__ = ("__weakref__", "pointer")

    def __init__(self, queue: "Queue", nbytes: int, stream: int = LEGACY_STREAM) -> None:
        self.pointer = queue.allocate(nbytes)
        queue.device.release_after(self, partial(queue.api.cuMemFreeAsync, self.pointer, stream), stream)


class Queue:
    """The stream for work on some arrays. As a context, it comes after their libraries' earlier work on them,
    and before their later work.

    If the first array's library allocates the results, it is that array's stream, and else the legacy one.
    """

    def __init__(self, arrays: Sequence[DeviceArray]) -> None:
        self.device = device_of(arrays)
        self.api = self.device.api
        self._like = arrays[0] if arrays and arrays[0].library in MAKERS else None
        self.stream = self._like.stream if self._like else LEGACY_STREAM
        self._others = {array.stream for array in arrays} - {self.stream}
        # There is no telling when another library will next use its memory, or free it.
        self._is_shared = None in [array.library for array in arrays]
        self._reads_host_memory = False
        self.is_captured = False  # by the user: what is queued goes into a graph, and does not run yet

    def __enter__(self) -> "Queue":
        self.device.__enter__()
        try:
            self.is_captured = self.device.is_captured(self.stream)
            if self._others or self._is_shared:
                self.is_captured |= any(map(self.device.is_captured, self._others))
                self.require_uncaptured("its arrays are on several streams, or are of an unknown library")
            self.device.release_dropped()
            for other in self._others:
                self.device.order(other, self.stream)
        except BaseException:
            self.device.__exit__()
            raise
        return self

    def __exit__(self, *_: Any) -> None:
        try:
            if not self.is_captured:
                for later in (*self._others, self.device.trailing_stream):
                    self.device.order(self.stream, later)
            if self._is_shared or self._reads_host_memory:
                self.wait()
        finally:
            self.device.__exit__()

    def require_uncaptured(self, reason: str = "the host would have to wait for the GPU") -> None:
        """Raises during a capture. An error from the driver instead would ruin the user's capture."""
        if self.is_captured:
            raise DeviceError(f"a stream is being captured, and a CUDA graph cannot hold this call: {reason}")

    def wait(self) -> None:
        self.require_uncaptured()
        self._reads_host_memory = False
        self.api.cuStreamSynchronize(self.stream)

    def _making_room(self, nbytes: int, allocate: Callable[..., T], *args: Any) -> T:
        """Allocates, and if memory runs out, releases what we hold and tries once more."""
        try:
            try:
                return allocate(*args)
            except DeviceMemoryError:
                self.device.release_memory()
                return allocate(*args)
        except DeviceMemoryError:
            raise DeviceMemoryError(
                f"GPU {self.device.ordinal} is out of memory: {nbytes:,} more bytes are needed"
            ) from None

    def allocate(self, nbytes: int) -> int:
        request = min(max(nbytes, 1), 1 << 62), self.device.pool, self.stream
        return self._making_room(nbytes, made, self.api.cuMemAllocFromPoolAsync, *request)

    def empty(self, layout: Layout) -> DeviceArray:
        """A new array for a result, from the first array's library if that can allocate one."""
        if like := self._like:
            return self._making_room(layout.nbytes, MAKERS[like.library].empty, like, layout)
        memory = DeviceMemory(self, layout.nbytes)
        array = DeviceArray(memory.pointer, *layout[:3], owner=memory, library="tracejit")
        array.ordinal, array.stream = self.device.ordinal, self.stream
        return array

    def upload(self, pointer: int, array: NDArray[Any], is_ours: bool = False) -> None:
        """Copies the array with its strides. `pointer` is where its first element goes.

        The driver takes ordinary memory at once, but the caller's may be page-locked, and is then read later.
        """
        self.require_uncaptured()
        low, high = reach(array.shape, array.strides, array.itemsize)
        if high:
            self._reads_host_memory |= not is_ours
            self.api.cuMemcpyHtoDAsync(pointer + low, array.ctypes.data + low, high - low, self.stream)

    def download(self, array: NDArray[Any], pointer: int) -> None:
        """Overwrites the array, and any gaps between its elements. The contents are there after `wait`."""
        self.require_uncaptured()
        low, high = reach(array.shape, array.strides, array.itemsize)
        if high:
            self.api.cuMemcpyDtoHAsync(array.ctypes.data + low, pointer + low, high - low, self.stream)
