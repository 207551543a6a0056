"""Asks PyTorch, CuPy and Numba for new arrays and for views.

Each library keeps books on the memory that it allocates: which streams use it, which captured graph owns it
and how often it has been written. It keeps none on memory that it is only lent.
"""

import sys
from abc import ABC, abstractmethod
from functools import cache
from typing import Any

import numpy as np

from tracejit.device_arrays import DeviceArray, borrow, reach
from tracejit.errors import DeviceMemoryError
from tracejit.runtime.cuda.libraries import CUDA_ERROR_OUT_OF_MEMORY

Sizes = tuple[int, ...]


class Maker(ABC):
    """One library's arrays. Its methods expect the context of the array's GPU to be current."""

    def empty(self, like: DeviceArray, shape: Sizes, strides: Sizes, dtype: np.dtype[Any]) -> DeviceArray:
        """On the GPU and the stream of `like`. The strides leave no gaps."""
        try:
            return borrow(self._empty(like.owner, shape, strides, dtype))
        except Exception as error:
            if self._is_out_of_memory(error):
                raise DeviceMemoryError(f"{like.library} could not allocate a result") from error
            raise

    @abstractmethod
    def _empty(self, like: Any, shape: Sizes, strides: Sizes, dtype: np.dtype[Any]) -> Any: ...

    @abstractmethod
    def _is_out_of_memory(self, error: Exception) -> bool: ...

    @abstractmethod
    def view(self, array: DeviceArray) -> Any:
        """This part of its owner's memory, or None if the library cannot describe that."""


class _Torch(Maker):
    def _empty(self, like: Any, shape: Sizes, strides: Sizes, dtype: np.dtype[Any]) -> Any:
        torch, steps = sys.modules["torch"], [stride // dtype.itemsize for stride in strides]
        return torch.empty_strided(shape, steps, dtype=getattr(torch, dtype.name), device=like.device)

    def _is_out_of_memory(self, error: Exception) -> bool:
        return isinstance(error, sys.modules["torch"].cuda.OutOfMemoryError)

    def view(self, array: DeviceArray) -> Any:
        """A tensor has no negative strides, so a reversed view is a copy."""
        base, itemsize = array.owner.detach(), array.dtype.itemsize
        start = 0
        if 0 not in array.shape:
            start = array.reach[0] - base.data_ptr() + base.storage_offset() * base.element_size()
        if start % itemsize or not array.is_aligned:
            return None
        retyped = base.as_strided((0,), (1,), 0).view(getattr(sys.modules["torch"], array.dtype.name))
        steps = [abs(stride) // itemsize for stride in array.strides]
        forwards = retyped.as_strided(array.shape, steps, start // itemsize)
        flipped = [axis for axis, stride in enumerate(array.strides) if stride < 0]
        return forwards.flip(flipped) if flipped else forwards


class _Cupy(Maker):
    def _empty(self, like: Any, shape: Sizes, strides: Sizes, dtype: np.dtype[Any]) -> Any:
        cupy, (_, nbytes) = sys.modules["cupy"], reach(shape, strides, dtype.itemsize)
        with like.device:
            return cupy.ndarray(shape, dtype, cupy.cuda.alloc(nbytes), strides)

    def _is_out_of_memory(self, error: Exception) -> bool:
        return isinstance(error, MemoryError)

    def view(self, array: DeviceArray) -> Any:
        memory = array.owner.data
        offset = 0 if 0 in array.shape else array.pointer - memory.ptr
        return sys.modules["cupy"].ndarray(array.shape, array.dtype, memory + offset, array.strides)


class _Numba(Maker):
    def _empty(self, like: Any, shape: Sizes, strides: Sizes, dtype: np.dtype[Any]) -> Any:
        return sys.modules["numba.cuda"].device_array(shape, dtype, strides, stream=like.stream)

    def _is_out_of_memory(self, error: Exception) -> bool:
        return isinstance(error, MemoryError) or getattr(error, "code", None) == CUDA_ERROR_OUT_OF_MEMORY

    def view(self, array: DeviceArray) -> Any:
        cuda = sys.modules["numba.cuda"]
        plain = cuda.from_cuda_array_interface(array.interface(), array.owner, sync=False)
        kind = _broadcast_class() if 0 in array.strides else type(plain)
        return kind(array.shape, array.strides, array.dtype, array.owner.stream, plain.gpu_data)


@cache
def _broadcast_class() -> type:
    from numba.cuda.cudadrv.devicearray import DeviceNDArray

    class BroadcastDeviceNDArray(DeviceNDArray):  # type: ignore[misc]
        """Numba's own class calls a broadcast contiguous, so other libraries would read past its end."""

        @property
        def __cuda_array_interface__(self) -> dict[str, Any]:
            return super().__cuda_array_interface__ | {"strides": tuple(self.strides)}

    return BroadcastDeviceNDArray


MAKERS: dict[str | None, Maker] = {"torch": _Torch(), "cupy": _Cupy(), "numba": _Numba()}


def note_write(array: DeviceArray) -> None:
    """Tells autograd of a write, so that it refuses a backward pass that needs the old contents."""
    if array.library == "torch":
        sys.modules["torch"].autograd.graph.increment_version(array.owner)
