"""Asks PyTorch, CuPy and Numba for new arrays and for views.

Each library keeps books on the memory that it allocates: which streams use it, which captured graph owns it
and how often it has been written. It keeps none on memory that it is only lent.
"""

import math
import sys
from abc import ABC, abstractmethod
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from tracejit.device_arrays import DeviceArray, borrow
from tracejit.errors import DeviceMemoryError
from tracejit.runtime.cuda.libraries import CUDA_ERROR_OUT_OF_MEMORY

Sizes = tuple[int, ...]


class Layout(NamedTuple):
    """That of a new array, whose strides leave no gaps."""

    shape: Sizes
    strides: Sizes
    dtype: np.dtype[Any]
    steps: Sizes  # the strides, in elements
    nbytes: int

    @staticmethod
    def of(shape: Sizes, strides: Sizes, dtype: np.dtype[Any]) -> "Layout":
        steps = tuple(stride // dtype.itemsize for stride in strides)
        return Layout(shape, strides, dtype, steps, math.prod(shape) * dtype.itemsize)


class Maker(ABC):
    """One library's arrays. Its methods expect the context of the array's GPU to be current."""

    def empty(self, like: DeviceArray, layout: Layout) -> DeviceArray:
        """On the GPU and the stream of `like`."""
        try:
            new, pointer = self._empty(like.owner, layout)
        except Exception as error:
            if self._is_out_of_memory(error):
                raise DeviceMemoryError(f"{like.library} could not allocate a result") from error
            raise
        return DeviceArray(pointer, *layout[:3], True, new, like.ordinal, like.stream, like.library, new)

    @abstractmethod
    def _empty(self, like: Any, layout: Layout) -> tuple[Any, int]:
        """The library's array, and its address."""

    @abstractmethod
    def _is_out_of_memory(self, error: Exception) -> bool: ...

    @abstractmethod
    def view(self, array: DeviceArray) -> Any:
        """This part of its owner's memory, or None if the library cannot describe that."""


@cache
def _torch_dtype(torch: Any, dtype: np.dtype[Any]) -> Any:
    return getattr(torch, dtype.name)


class _Torch(Maker):
    def _empty(self, like: Any, layout: Layout) -> tuple[Any, int]:
        dtype = _torch_dtype(torch := sys.modules["torch"], layout.dtype)
        tensor = torch.empty_strided(layout.shape, layout.steps, dtype=dtype, device=like.device)
        return tensor, tensor.data_ptr()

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
        retyped = base.as_strided((0,), (1,), 0).view(_torch_dtype(sys.modules["torch"], array.dtype))
        steps = [abs(stride) // itemsize for stride in array.strides]
        forwards = retyped.as_strided(array.shape, steps, start // itemsize)
        flipped = [axis for axis, stride in enumerate(array.strides) if stride < 0]
        return forwards.flip(flipped) if flipped else forwards


class _Cupy(Maker):
    def _empty(self, like: Any, layout: Layout) -> tuple[Any, int]:
        cupy = sys.modules["cupy"]
        with like.device:
            memory = cupy.cuda.alloc(layout.nbytes)
        return cupy.ndarray(layout.shape, layout.dtype, memory, layout.strides), memory.ptr

    def _is_out_of_memory(self, error: Exception) -> bool:
        return isinstance(error, MemoryError)

    def view(self, array: DeviceArray) -> Any:
        memory = array.owner.data
        offset = 0 if 0 in array.shape else array.pointer - memory.ptr
        return sys.modules["cupy"].ndarray(array.shape, array.dtype, memory + offset, array.strides)


class _Numba(Maker):
    def _empty(self, like: Any, layout: Layout) -> tuple[Any, int]:
        new = sys.modules["numba.cuda"].device_array(
            layout.shape, layout.dtype, layout.strides, stream=like.stream
        )
        return new, borrow(new).pointer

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
