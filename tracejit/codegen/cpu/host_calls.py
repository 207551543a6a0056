"""Describes a host call to the runtime's `i32 tracejit_host_call(ptr call, ptr data)`.

That function wraps each of the pointers in `data` in an ndarray, and passes them to the callback. It gives
0 unless it has left a Python exception set.
"""

import ctypes
from ctypes import c_int32, c_int64, c_void_p

from tracejit.ops import host_call
from tracejit.passes.buffers import Step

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
    _fields_ = [("callback", c_void_p), ("count", c_int64), ("operands", c_void_p)]


def describe(step: Step) -> Call:
    """The record keeps alive all that it points to."""
    node, places = step.instruction, step.operands + step.results
    target, config = node.attrs["custom_call_target"], node.attrs["backend_config"]
    callback = host_call.callback(target, config, len(step.operands), node.shape, node.source)
    operands, kept = (Operand * len(places))(), []
    for number, place in enumerate(places):
        dtype, rank = place.shape.dtype, place.shape.rank
        dims, strides = ((c_int64 * rank)(*words) for words in (place.shape.dims, place.strides))
        flags = WRITEABLE if number >= len(step.operands) else 0
        operands[number] = Operand(id(dtype), rank, flags, ctypes.addressof(dims), ctypes.addressof(strides))
        kept.append((dtype, dims, strides))
    call = Call(id(callback), len(places), ctypes.addressof(operands))
    call.kept = callback, operands, kept
    return call
