"""Reads where another library's GPU array lies, from that library, DLPack or `__cuda_array_interface__`.

Nothing here calls the driver or looks at an array's contents.
"""

import ctypes
import math
import sys
from collections.abc import Callable, Collection, Iterable, Sequence
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracejit.errors import DeviceError

# Both protocols and the driver have these numbers for the two default streams.
LEGACY_STREAM, PER_THREAD_STREAM = 1, 2
DLPACK_CUDA, _DLPACK_MANAGED = 2, 13
_DLPACK_KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}
_DLPACK_READ_ONLY, _DLPACK_COPIED = 1, 2
# How far into the containers among a call's arguments GPU arrays are looked for.
MAX_DEPTH, MAX_ITEMS = 4, 1000
_LIBRARIES = ("cupy", "torch", "numba", "tracejit")


@dataclass(slots=True, eq=False)
class DeviceArray:
    """Where an array lies on a GPU, whichever library made it."""

    pointer: int  # to the first element
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]
    writeable: bool = True
    owner: Any = None  # keeps the memory alive. For PyTorch, CuPy and Numba it is an array of theirs
    ordinal: int | None = None  # of its GPU, where the protocol says
    stream: int = LEGACY_STREAM  # work that is queued here finds the contents ready
    library: str | None = None  # one whose later work is known to follow `stream`
    source: Any = None  # the object that it was read from

    @property
    def is_aligned(self) -> bool:
        strides: Iterable[int] = self.strides
        if 1 in self.shape or 0 in self.shape:
            strides = (stride for stride, size in zip(strides, self.shape) if size > 1)
        return not math.gcd(self.pointer, *strides) % self.dtype.itemsize

    @property
    def reach(self) -> tuple[int, int]:
        """The addresses that its bytes lie between."""
        low, high = reach(self.shape, self.strides, self.dtype.itemsize)
        return self.pointer + low, self.pointer + high

    def shadow(self) -> NDArray[Any]:
        """An ndarray at the same address, for working out views. To read or print it would crash."""
        layout = {"shape": self.shape, "strides": self.strides, "typestr": self.dtype.str, "version": 3}
        data = self.pointer or self.dtype.itemsize, False  # an empty array may have no address
        return np.asarray(SimpleNamespace(__array_interface__={"data": data, **layout}, owner=self.owner))

    def interface(self) -> dict[str, Any]:
        """Its `__cuda_array_interface__`."""
        return {
            "version": 3,
            "shape": self.shape,
            "strides": None if self.shadow().flags.c_contiguous else self.strides,
            "typestr": self.dtype.str,
            "data": (0 if 0 in self.shape else self.pointer, not self.writeable),
            "stream": self.stream,
        }

    def viewed(self, shadow: NDArray[Any]) -> "DeviceArray":
        layout: dict[str, Any] = {"shape": shadow.shape, "strides": shadow.strides, "dtype": shadow.dtype}
        writeable = self.writeable and shadow.flags.writeable
        return replace(self, pointer=shadow.ctypes.data, writeable=writeable, **layout)


def host_array(shape: tuple[int, ...], strides: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Ordinary memory with any strides."""
    low, high = reach(shape, strides, dtype.itemsize)
    return np.ndarray(shape, dtype, np.empty(high - low, np.uint8), -low, strides)


def dense_strides(shape: Sequence[int], itemsize: int, order: Sequence[int]) -> tuple[int, ...]:
    """Those of an array with no gaps, whose axes go from the slowest to the fastest in this order."""
    strides = [0] * len(shape)
    for axis in reversed(order):
        strides[axis] = itemsize
        itemsize *= shape[axis] or 1
    return tuple(strides)


def reach(shape: Sequence[int], strides: Sequence[int], itemsize: int) -> tuple[int, int]:
    """Where an array's bytes begin and end, counted from its first element."""
    if 0 in shape:
        return 0, 0
    ends = [(size - 1) * stride for size, stride in zip(shape, strides)]
    return sum(min(end, 0) for end in ends), sum(max(end, 0) for end in ends) + itemsize


class Tensor(ctypes.Structure):
    """DLPack's DLTensor."""

    _fields_ = [
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("rank", c_int32),
        ("kind", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("dims", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    ]


class _Versioned(ctypes.Structure):
    """DLPack's DLManagedTensorVersioned."""

    _fields_ = [
        ("version", c_uint32 * 2),
        ("context", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("tensor", Tensor),
    ]


_capsule_name = ctypes.PYFUNCTYPE(c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def opened(capsule: Any) -> tuple[Tensor, bool]:
    """The tensor and whether it is writeable. The capsule is not used up, so it goes on owning the tensor."""
    address = _capsule_pointer(capsule, name := _capsule_name(capsule))
    if name == b"dltensor":
        return Tensor.from_address(address), True
    managed = _Versioned.from_address(address)
    if managed.version[0] != 1:
        raise DeviceError(f"a GPU array came in version {managed.version[0]} of DLPack, and only 1 is known")
    return managed.tensor, not managed.flags & (_DLPACK_READ_ONLY | _DLPACK_COPIED)


def may_be_on_device(kind: type) -> bool:
    for base in kind.__mro__[:-1]:
        if "__dlpack_device__" in (members := vars(base)) or "__cuda_array_interface__" in members:
            return not issubclass(kind, np.ndarray)
    return False


def is_on_device(obj: Any) -> bool:
    if not may_be_on_device(type(obj)):
        return False
    if _library(obj.__class__) == "torch":
        return bool(obj.is_cuda)
    if hasattr(type(obj), "__dlpack_device__"):
        return obj.__dlpack_device__()[0] in (DLPACK_CUDA, _DLPACK_MANAGED)
    return hasattr(obj, "__cuda_array_interface__")


def items_of(obj: Any) -> Collection[Any]:
    """What a plain container holds."""
    kind = type(obj)  # `isinstance` and `==` would run the hooks of the object or its class
    if kind is dict:
        return obj.values()
    is_record = issubclass(kind, tuple) and any("_make" in vars(base) for base in kind.__mro__)
    return obj if kind is list or kind is tuple else tuple.__getitem__(obj, slice(None)) if is_record else ()


def on_device(values: Collection[Any], depth: int = MAX_DEPTH) -> list[Any]:
    """The GPU arrays among these values, and in the containers among them."""
    found = []
    for value in values:
        if type(value) is np.ndarray:
            continue
        if is_on_device(value):
            found.append(value)
        elif depth and 0 < len(items := items_of(value)) <= MAX_ITEMS:
            found += on_device(items, depth - 1)
    return found


@lru_cache(maxsize=64)
def _library(kind: Any) -> str | None:
    for base in kind.__mro__:
        if (package := base.__module__.partition(".")[0]) in _LIBRARIES:
            return package
    return None


def borrow(obj: Any) -> DeviceArray:
    """Every call reads every one of its GPU arrays through this, so it has to be quick."""
    library = _library(obj.__class__)
    array = _READERS.get(library, _from_protocols)(obj)
    array.library, array.source = library, obj
    return array


def _not_on_a_gpu(obj: Any) -> DeviceError:
    return DeviceError(f"this {type(obj).__name__} is not on a GPU")


def _from_protocols(obj: Any) -> DeviceArray:
    if not is_on_device(obj):
        raise _not_on_a_gpu(obj)
    interface = getattr(obj, "__cuda_array_interface__", {})
    if "stream" in interface or not hasattr(obj, "__dlpack__"):
        return _from_interface(obj, interface)
    array = _from_dlpack(obj)
    array.writeable &= not (interface and interface["data"][1])
    return array


def _from_cupy(obj: Any) -> DeviceArray:
    ordinal = (memory := obj.data).device_id
    stream = sys.modules["cupy"].cuda.get_current_stream(ordinal).ptr or LEGACY_STREAM
    return DeviceArray(memory.ptr, obj.shape, obj.strides, obj.dtype, True, obj, ordinal, stream)


def _from_numba(obj: Any) -> DeviceArray:
    """Its interface leaves out a broadcast's strides, and may name stream 0."""
    told = obj.__cuda_array_interface__
    return _from_interface(obj, told | {"strides": obj.strides, "stream": told["stream"] or None})


def can_borrow(obj: Any) -> bool:
    try:
        borrow(obj)
    except DeviceError:
        return False
    return True


def _from_interface(obj: Any, interface: dict[str, Any]) -> DeviceArray:
    if interface.get("mask") is not None:
        raise DeviceError("a GPU array has a mask, which is not supported")
    if (stream := interface.get("stream")) == 0:
        raise DeviceError("a GPU array names stream 0, which __cuda_array_interface__ forbids")
    (pointer, read_only), shape = interface["data"], tuple(interface["shape"])
    dtype = np.dtype(interface["typestr"])
    strides = tuple(interface.get("strides") or dense_strides(shape, dtype.itemsize, range(len(shape))))
    return DeviceArray(pointer or 0, shape, strides, dtype, not read_only, obj, None, stream or LEGACY_STREAM)


@cache
def _torch_dtypes(torch: Any) -> dict[Any, np.dtype[Any]]:
    dtypes = map(np.dtype, "?bBhHiIlLefdFD")
    return {getattr(torch, dtype.name): dtype for dtype in dtypes if hasattr(torch, dtype.name)}


def _require_plain_tensor(torch: Any, tensor: Any) -> None:
    """Raises for one that means more than the numbers in its memory."""
    if not tensor.is_cuda:
        raise _not_on_a_gpu(tensor)
    if tensor.requires_grad and torch.is_grad_enabled():
        raise DeviceError(
            "a tensor requires a gradient, which this call would not record:"
            " pass its detach(), or call under torch.no_grad()"
        )
    if tensor.layout != torch.strided or tensor.is_nested:
        raise DeviceError("a tensor is sparse or nested, and only dense ones are supported")
    if tensor.dtype not in _torch_dtypes(torch):
        raise DeviceError(f"NumPy has no dtype for a GPU array of {tensor.dtype}")
    try:
        has_memory = bool(tensor.data_ptr()) or 0 in tensor.shape
    except RuntimeError:
        has_memory = False
    if not has_memory:
        raise DeviceError("a tensor has no memory of its own, as inside a transform of torch.func")
    if torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None:
        raise DeviceError("a tensor has a tangent, which this call would not carry: pass its detach()")


@lru_cache(maxsize=1024)
def _in_bytes(steps: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    return tuple(step * itemsize for step in steps)


def _from_tensor(tensor: Any) -> DeviceArray:
    """Not through DLPack, which refuses parameters, conjugate views and tensors on another GPU."""
    torch = sys.modules["torch"]
    _require_plain_tensor(torch, tensor)
    if is_copy := tensor.is_conj() or tensor.is_neg():
        tensor = tensor.resolve_conj().resolve_neg()  # read-only, since a write to it would be lost
    dtype, ordinal = _torch_dtypes(torch)[tensor.dtype], tensor.get_device()
    shape, strides = tuple(tensor.shape), _in_bytes(tensor.stride(), dtype.itemsize)
    # As Triton does: `torch.cuda.current_stream` takes longer than all the rest.
    stream = torch._C._cuda_getCurrentRawStream(ordinal) or LEGACY_STREAM
    return DeviceArray(tensor.data_ptr(), shape, strides, dtype, not is_copy, tensor, ordinal, stream)


def _from_dlpack(obj: Any) -> DeviceArray:
    try:
        capsule = obj.__dlpack__(stream=LEGACY_STREAM, max_version=(1, 0))
    except TypeError:  # it predates versions
        capsule = obj.__dlpack__(stream=LEGACY_STREAM)
    tensor, writeable = opened(capsule)
    try:
        dtype = np.dtype(f"{_DLPACK_KINDS[tensor.kind if tensor.lanes == 1 else -1]}{tensor.bits / 8:g}")
    except (KeyError, TypeError):
        raise DeviceError(
            f"NumPy has no dtype for a GPU array of {getattr(obj, 'dtype', 'this type')}"
        ) from None
    shape = tuple(tensor.dims[: tensor.rank]) if tensor.rank else ()
    strides = dense_strides(shape, dtype.itemsize, range(len(shape)))
    if shape and tensor.strides:
        strides = _in_bytes(tuple(tensor.strides[: tensor.rank]), dtype.itemsize)
    pointer = (tensor.data or 0) + tensor.byte_offset
    ordinal = tensor.device_id if tensor.device_type == DLPACK_CUDA else None
    return DeviceArray(pointer, shape, strides, dtype, writeable, capsule, ordinal)


_READERS: dict[str | None, Callable[[Any], DeviceArray]] = {
    "cupy": _from_cupy,
    "numba": _from_numba,
    "torch": _from_tensor,
}
