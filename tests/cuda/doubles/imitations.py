"""PyTorch, CuPy and Numba on the stand-in driver.

The first two are imitations that refuse what their documents refuse. Numba's arrays are the real ones, with
another context. Each allocator uses a dropped block again at once, in the order of the block's own stream.
"""

import contextlib
import copy
import ctypes
import sys
import weakref
from dataclasses import dataclass, replace
from types import ModuleType, SimpleNamespace

import numpy as np

from tests.cuda.doubles.stand_in import LEGACY, StatusError
from tracejit.device_arrays import DeviceArray, reach
from tracejit.runtime.cuda.result_arrays import Exported


class Block:
    def __init__(self, driver, nbytes, ordinal, stream, out_of_memory):
        try:
            self.pointer = driver.allocate(max(nbytes, 1), ordinal)
        except StatusError:
            raise out_of_memory from None
        self.nbytes, self.ordinal, self.streams = nbytes, ordinal, [stream or LEGACY]
        if not driver.is_captured(stream):  # or else it is the graph's
            weakref.finalize(self, driver.recycle, self.pointer, self.streams).atexit = False


def _nbytes(shape, strides, dtype):
    low, high = reach(shape, strides, dtype.itemsize)
    assert low == 0
    return high


class Library(ModuleType):
    """What the tests use: `stream` and `ordinal` are current, and `put` copies an array to the GPU."""

    def __init__(self, name, driver, stream):
        super().__init__(name)
        self.driver, self.stream, self.ordinal = driver, stream, 0

    def _fill(self, pointer, array):
        """The contents arrive only when the stream gets there."""
        dense = array.copy("K")
        if dense.size:
            self.driver.cuMemcpyHtoDAsync(pointer, dense.ctypes.data, dense.nbytes, self.stream or LEGACY)


# PyTorch


@dataclass(frozen=True)
class _Dtype:
    numpy: np.dtype


class Tensor:
    __module__ = "torch"
    is_cuda, is_nested, layout, requires_grad, tangent = True, False, "strided", False, None
    _is_conj = _is_neg = False

    def __init__(self, torch, array, block):
        """Memory that came through DLPack has no block."""
        self._torch, self._array, self._block, self._versions = torch, array, block, []
        self.device = SimpleNamespace(type="cuda", index=array.ordinal)

    shape = property(lambda self: self._array.shape)
    dtype = property(lambda self: _Dtype(self._array.dtype))
    _version = property(lambda self: len(self._versions))

    def _with(self, **changes):
        """A view, which shares the count of writes."""
        vars(view := copy.copy(self)).update(changes)
        return view

    def data_ptr(self):
        return 0 if 0 in self.shape else self._array.pointer

    def get_device(self):
        return self.device.index

    def stride(self):
        return tuple(stride // self._array.dtype.itemsize for stride in self._array.strides)

    def element_size(self):
        return self._array.dtype.itemsize

    def storage_offset(self):
        return (self._array.pointer - self._block.pointer) // self._array.dtype.itemsize

    def is_conj(self):
        return self._is_conj

    def is_neg(self):
        return self._is_neg

    def conj(self):
        return self._with(_is_conj=not self._is_conj)

    def _neg_view(self):
        return self._with(_is_neg=not self._is_neg)

    def detach(self):
        return self._with(requires_grad=False, tangent=None)

    def _values(self):
        array, driver = self._array, self._torch.driver
        driver.cuStreamSynchronize(self._torch.stream or LEGACY)
        memory = driver.peek(array.pointer, _nbytes(array.shape, array.strides, array.dtype))
        values = np.ndarray(array.shape, array.dtype, memory, 0, array.strides)
        values = values.conj() if self._is_conj else values
        return -values if self._is_neg else values

    def resolve_conj(self):
        return self._torch.put(self._values(), self.device.index) if self._is_conj else self

    def resolve_neg(self):
        return self._torch.put(self._values(), self.device.index) if self._is_neg else self

    def flip(self, axes):
        return self._torch.put(np.flip(self._values(), axes), self.device.index)

    def as_strided(self, shape, steps, offset):
        assert min([offset, *steps]) >= 0
        dtype = self._array.dtype
        strides, start = tuple(step * dtype.itemsize for step in steps), offset * dtype.itemsize
        assert 0 in shape or start + _nbytes(shape, strides, dtype) <= self._block.nbytes
        layout = {"pointer": self._block.pointer + start, "shape": tuple(shape), "strides": strides}
        return self._with(_array=replace(self._array, **layout))

    def view(self, dtype):
        assert self.shape == (0,) and self.stride() == (1,) and not self.requires_grad
        return self._with(_array=replace(self._array, dtype=dtype.numpy, strides=(dtype.numpy.itemsize,)))

    def record_stream(self, stream):
        if self._block:
            self._block.streams.append(stream)

    def __dlpack_device__(self):
        return 2, self.device.index

    def __dlpack__(self, **options):
        is_elsewhere = self.device.index != self._torch.ordinal
        if self.requires_grad or self._is_conj or self.layout != "strided" or is_elsewhere:
            raise BufferError("this tensor cannot be exported")
        return Exported(replace(self._array, owner=self)).__dlpack__(**options)


class Torch(Library):
    strided, grad_is_enabled = "strided", True

    class OutOfMemoryError(RuntimeError):
        pass

    def __init__(self, driver, stream):
        super().__init__("torch", driver, stream)
        vars(self).update({np.dtype(char).name: _Dtype(np.dtype(char)) for char in "?bBhHiIlLefdFD"})
        self.cuda = SimpleNamespace(OutOfMemoryError=self.OutOfMemoryError)
        self._C = SimpleNamespace(_cuda_getCurrentRawStream=lambda ordinal: self.stream)
        self.autograd = SimpleNamespace(
            graph=SimpleNamespace(increment_version=lambda tensor: tensor._versions.append(None)),
            forward_ad=SimpleNamespace(unpack_dual=lambda tensor: tensor),
        )

    def is_grad_enabled(self):
        return self.grad_is_enabled

    def empty_strided(self, shape, steps, *, dtype, device):
        dtype, strides = dtype.numpy, tuple(step * dtype.numpy.itemsize for step in steps)
        nbytes = _nbytes(shape, strides, dtype)
        block = Block(self.driver, nbytes, device.index, self.stream, self.OutOfMemoryError)
        return Tensor(self, DeviceArray(block.pointer, shape, strides, dtype, ordinal=device.index), block)

    def from_dlpack(self, exported):
        exported.__dlpack__(stream=self.stream or LEGACY, max_version=(1, 0))
        return Tensor(self, exported._array, None)

    def put(self, array, ordinal=0):
        steps = [stride // array.itemsize for stride in array.copy("K").strides]
        device = SimpleNamespace(index=ordinal)
        tensor = self.empty_strided(array.shape, steps, dtype=_Dtype(array.dtype), device=device)
        self._fill(tensor.data_ptr(), array)
        return tensor


# CuPy


@dataclass
class _MemoryPointer:
    block: Block
    ptr: int

    device_id = property(lambda self: self.block.ordinal)

    def __add__(self, offset):
        return _MemoryPointer(self.block, self.ptr + offset)


class _CupyDevice:
    def __init__(self, ordinal):
        self.id = ordinal

    def __enter__(self):
        cupy = sys.modules["cupy"]
        self._before, cupy.ordinal = cupy.ordinal, self.id

    def __exit__(self, *_):
        sys.modules["cupy"].ordinal = self._before


class CupyArray:
    __module__ = "cupy"

    def __init__(self, shape, dtype, memptr, strides):
        self.shape, self.dtype, self.data, self.strides = shape, dtype, memptr, strides
        self.device, block = _CupyDevice(memptr.block.ordinal), memptr.block
        low, high = (memptr.ptr - block.pointer + end for end in reach(shape, strides, dtype.itemsize))
        assert 0 <= low <= high <= block.nbytes

    @property
    def __cuda_array_interface__(self):
        stream = sys.modules["cupy"].stream or LEGACY
        array = DeviceArray(self.data.ptr, self.shape, self.strides, self.dtype, stream=stream)
        return Exported(array).__cuda_array_interface__


class Cupy(Library):
    ndarray = CupyArray

    def __init__(self, driver, stream):
        super().__init__("cupy", driver, stream)
        self.cuda = SimpleNamespace(
            alloc=self._alloc, get_current_stream=lambda device: SimpleNamespace(ptr=self.stream)
        )

    def _alloc(self, nbytes):
        block = Block(self.driver, nbytes, self.ordinal, self.stream, MemoryError)
        return _MemoryPointer(block, block.pointer)

    def put(self, array, ordinal=0):
        with _CupyDevice(ordinal):
            made = CupyArray(array.shape, array.dtype, self._alloc(array.nbytes), array.copy("K").strides)
        self._fill(made.data.ptr, array)
        return made


# Numba


class Numba(Library):
    """It also serves as the context, which like the real one is that of the thread's current GPU."""

    def __init__(self, driver, stream, monkeypatch):
        from numba.cuda.cudadrv import devices
        from numba.cuda.cudadrv import driver as binding

        super().__init__("numba", driver, stream)
        self._binding = binding
        monkeypatch.setattr(devices._runtime, "get_or_create_context", lambda ordinal: self)
        monkeypatch.setattr(devices._runtime, "ensure_context", contextlib.nullcontext)

    def create_external_stream(self, stream):
        return self._binding.Stream(self._binding.binding.CUstream(stream), external=True)

    def memalloc(self, nbytes):
        self.driver.cuCtxGetCurrent(ctypes.addressof(context := ctypes.c_void_p()))
        ordinal = context.value - 1 if context.value else self.ordinal
        full = self._binding.CudaAPIError(2, "CUDA_ERROR_OUT_OF_MEMORY")
        block = Block(self.driver, nbytes, ordinal, self.stream, full)
        return self._binding.MemoryPointer(self, ctypes.c_void_p(block.pointer), nbytes, owner=block)

    def put(self, array, ordinal=0):
        from numba import cuda

        self.ordinal, stream = ordinal, self.create_external_stream(self.stream)
        made = cuda.device_array(array.shape, array.dtype, array.copy("K").strides, stream=stream)
        self.ordinal = 0
        self._fill(made.device_ctypes_pointer.value, array)
        return made


def install(name, driver, monkeypatch, stream):
    if name == "numba":
        return Numba(driver, stream, monkeypatch)
    monkeypatch.setitem(sys.modules, name, library := {"torch": Torch, "cupy": Cupy}[name](driver, stream))
    return library
