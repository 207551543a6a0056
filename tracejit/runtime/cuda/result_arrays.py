"""Gives results back as arrays of the library that the arguments came from."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracejit import device_arrays
from tracejit.device_arrays import DLPACK_CUDA, LEGACY_STREAM, DeviceArray, host_array
from tracejit.runtime.cuda.makers import MAKERS, Layout
from tracejit.runtime.cuda.queues import Queue, device_of


class Exported:
    """An array on a GPU, which any library can take through either protocol."""

    def __init__(self, array: DeviceArray) -> None:
        self._array, self.shape, self.dtype = array, array.shape, array.dtype

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return self._array.interface()

    def __dlpack_device__(self) -> tuple[int, int]:
        ordinal = self._array.ordinal
        return DLPACK_CUDA, device_of([self._array]).ordinal if ordinal is None else ordinal

    def __dlpack__(
        self, *, stream: int | None = None, max_version: Any = None, dl_device: Any = None, copy: Any = None
    ) -> Any:
        """NumPy makes the capsule, whose deleter needs no Python code, and only the device is put right."""
        where = self.__dlpack_device__()
        if copy or (dl_device is not None and tuple(dl_device) != where):
            raise BufferError("this array can only be exported where it is, with no copy")
        if stream != -1 and (consumer := stream or LEGACY_STREAM) != self._array.stream:
            with Queue([self._array]) as queue:
                if queue.device.is_captured(consumer):  # a graph cannot wait for work outside it
                    queue.wait()
                else:
                    queue.device.order(queue.stream, consumer)
        capsule = self._array.shadow().__dlpack__(max_version=max_version)
        tensor, _ = device_arrays.opened(capsule)
        tensor.device_type, tensor.device_id = where
        return capsule


def _lent(array: DeviceArray, like: DeviceArray) -> Any:
    """Hands our memory to a library that cannot be asked to allocate an array, or to make a view."""
    if hasattr(like.source, "__array_namespace__"):
        return like.source.__array_namespace__().from_dlpack(Exported(array))
    return Exported(array)


def _whole(array: DeviceArray, like: DeviceArray) -> Any:
    return _lent(array, like) if array.source is None else array.source


def export_view(view: DeviceArray, like: DeviceArray) -> Any:
    """A view as an array of the library that its base belongs to."""
    if (maker := MAKERS.get(view.library)) is None:
        return _lent(view, like if view.source is None else view)
    with device_of([view]):
        theirs = maker.view(view)
    return to_device(to_host(view), view) if theirs is None else theirs


def to_host(array: DeviceArray) -> NDArray[Any]:
    copy = host_array(array.shape, array.strides, array.dtype)
    with Queue([array]) as queue:
        queue.download(copy, array.pointer)
        queue.wait()
    return copy


def to_device(array: NDArray[Any], like: DeviceArray) -> Any:
    """A copy in the library of `like`. What no GPU library can hold, such as strings, stays as it is."""
    if array.dtype.kind not in "biufc" or not array.dtype.isnative or array.dtype.char in "gG":
        return array
    dense = array.copy("K")
    with Queue([like]) as queue:
        copy = queue.empty(Layout.of(dense.shape, dense.strides, dense.dtype))
        queue.upload(copy.pointer, dense, is_ours=True)
    return _whole(copy, like)


def deliver(
    like: DeviceArray | None, finish: Callable[..., Any] | None, is_view: bool, whole: Any, *more: Any
) -> Any:
    """The array `finish(whole, *more)`. With no `like`, it is a NumPy array.

    One whose length depends on data is cut to size on the host.
    """
    values = whole, *more
    if like and is_view and DeviceArray not in map(type, more):
        if type(whole) is not DeviceArray:
            return finish(*values) if finish else whole
        if finish is None:
            return _whole(whole, like)
        return export_view(whole.viewed(finish(whole.shadow(), *more)), like)
    copies = [to_host(value) if type(value) is DeviceArray else value for value in values]
    result = finish(*copies) if finish else copies[0]
    return to_device(result, like) if like and type(result) is np.ndarray else result
