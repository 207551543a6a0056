"""Gives results back as arrays of the library that the arguments came from, without a copy."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracejit import device_arrays
from tracejit.device_arrays import DLPACK_CUDA, LEGACY_STREAM, DeviceArray
from tracejit.runtime.cuda.device import Queue, host_array


class Exported:
    """An array on a GPU, which any library can take through either protocol."""

    def __init__(self, array: DeviceArray) -> None:
        self._array, self.shape, self.dtype = array, array.shape, array.dtype

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        array = self._array
        return {
            "version": 3,
            "shape": array.shape,
            "strides": None if array.shadow().flags.c_contiguous else array.strides,
            "typestr": array.dtype.str,
            "data": (0 if 0 in array.shape else array.pointer, not array.writeable),
            "stream": array.stream,
        }

    def __dlpack_device__(self) -> tuple[int, int]:
        ordinal = self._array.ordinal
        return DLPACK_CUDA, Queue([self._array]).device.ordinal if ordinal is None else ordinal

    def __dlpack__(
        self, *, stream: int | None = None, max_version: Any = None, dl_device: Any = None, copy: Any = None
    ) -> Any:
        """NumPy makes the capsule, whose deleter needs no Python code, and only the device is put right."""
        where = self.__dlpack_device__()
        if copy or (dl_device is not None and tuple(dl_device) != where):
            raise BufferError("this array can only be exported where it is, with no copy")
        if stream != -1 and (consumer := stream or LEGACY_STREAM) != self._array.stream:
            with (device := Queue([self._array]).device):
                device.order(self._array.stream, consumer)
        capsule = self._array.shadow().__dlpack__(max_version=max_version)
        tensor, _ = device_arrays.opened(capsule)
        tensor.device_type, tensor.device_id = where
        return capsule


def export(array: DeviceArray, like: DeviceArray) -> Any:
    if like.library == "torch":  # which has no negative strides
        flipped = [axis for axis, stride in enumerate(array.strides) if stride < 0]
        forwards = array.viewed(np.flip(array.shadow(), tuple(flipped))) if flipped else array
        tensor = sys.modules["torch"].from_dlpack(Exported(forwards))
        return tensor.flip(flipped) if flipped else tensor
    if like.library == "cupy":
        with like.source.device:
            return sys.modules["cupy"].from_dlpack(Exported(array))
    if like.library == "numba":
        return sys.modules["numba.cuda"].as_cuda_array(Exported(array), sync=False)
    if hasattr(like.source, "__array_namespace__"):
        return like.source.__array_namespace__().from_dlpack(Exported(array))
    return Exported(array)


def to_host(array: DeviceArray) -> NDArray[Any]:
    copy = host_array(array.shape, array.strides, array.dtype)
    with Queue([array]) as queue:
        queue.download(copy, array.pointer)
        queue.wait()
    return copy


def to_device(array: NDArray[Any], like: DeviceArray) -> Any:
    """What no GPU library can hold, such as strings, stays where it is."""
    if array.dtype.kind not in "biufc" or not array.dtype.isnative or array.dtype.char in "gG":
        return array
    dense = array.copy("K")
    with Queue([like]) as queue:
        copy = queue.empty(dense.shape, dense.strides, dense.dtype)
        queue.upload(copy.pointer, dense, is_ours=True)
    return export(copy, like)


def deliver(
    like: DeviceArray | None, finish: Callable[..., Any] | None, is_view: bool, whole: Any, *more: Any
) -> Any:
    """The array `finish(whole, *more)`. With no `like`, it is a NumPy array.

    One whose length depends on data is cut to size on the host.
    """
    values = whole, *more
    if like and is_view and not any(type(value) is DeviceArray for value in more):
        if type(whole) is not DeviceArray:
            return finish(*values) if finish else whole
        return export(whole.viewed(finish(whole.shadow(), *more)) if finish else whole, like)
    copies = [to_host(value) if type(value) is DeviceArray else value for value in values]
    result = finish(*copies) if finish else copies[0]
    return to_device(result, like) if like and type(result) is np.ndarray else result
