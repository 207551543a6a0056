"""Describes a host call to the runtime's `i32 tracejit_host_call(ptr call, ptr data)`.

That function wraps each of the pointers in `data` in an ndarray, and passes them to the callback. It gives
0 unless it has left a Python exception set.
"""

import ctypes
from collections.abc import Sequence
from ctypes import c_int32, c_int64, c_void_p

import numpy as np

Layout = tuple[str, tuple[int, ...], tuple[int, ...]]  # a dtype's code, dimensions and strides

WRITEABLE = 0x400
# A host call counts as this many instructions, whatever it does: it holds the GIL or lets it go by itself.
COST = 5_000


class Operand(ctypes.Structure):
    """The arguments of PyArray_NewFromDescr."""

    _fields_ = [
        ("dtype", c_void_p),
        ("rank", c_int32),
        ("flags", c_int32),
        ("dims", c_void_p),
        ("strides", c_void_p),
    ]


class Call(ctypes.Structure):
    """A Python callable, and an `Operand` for each array that it takes."""

    _fields_ = [("callback", c_void_p), ("count", c_int64), ("operands", c_void_p)]


def describe(callback: object, count: int, layouts: Sequence[Layout]) -> Call:
    """The first `count` arrays are only read. The record keeps alive all that it points to."""
    operands, kept = (Operand * len(layouts))(), []
    for number, (element, *axes) in enumerate(layouts):
        dtype, rank = np.dtype(element), len(axes[0])
        dims, strides = ((c_int64 * rank)(*words) for words in axes)
        flags = WRITEABLE if number >= count else 0
        operands[number] = Operand(id(dtype), rank, flags, ctypes.addressof(dims), ctypes.addressof(strides))
        kept.append((dtype, dims, strides))
    call = Call(id(callback), len(layouts), ctypes.addressof(operands))
    call.kept = callback, operands, kept
    return call
