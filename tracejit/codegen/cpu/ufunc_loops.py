"""Calls a ufunc's own inner loop from generated code."""

import ctypes
import math
import re
from collections.abc import Sequence
from ctypes import POINTER as ArrayOf
from ctypes import c_char, c_int, c_void_p
from typing import NamedTuple

import numpy as np

from tracejit.codegen.llvm import I64, Function, Value
from tracejit.hlo import Instruction
from tracejit.ops.ufunc_call import find_ufunc, loop_number
from tracejit.passes.buffers import Place

# An element of an elementwise loop counts as this many instructions.
ELEMENT_COST = 60
PIECE_LENGTH = 256


class _UFunc(ctypes.Structure):
    """The start of NumPy's PyUFuncObject."""

    _fields_ = [
        ("header", c_char * object.__basicsize__),
        ("counts", c_int * 4),
        ("functions", ArrayOf(c_void_p)),
        ("data", ArrayOf(c_void_p)),
    ]


def loop_addresses(call: Instruction) -> tuple[int, int]:
    """The inner loop's function, and the data that it is given."""
    ufunc = find_ufunc(call.attrs["custom_call_target"])
    number = loop_number(ufunc, tuple(operand.shape for operand in call.operands), call.shape.arrays)
    record = _UFunc.from_address(id(ufunc))
    return record.functions[number], (record.data[number] or 0) if record.data else 0


class LoopCall(NamedTuple):
    """The loop runs along the last of `outer`, and is called for each position in the others."""

    outer: list[tuple[int, tuple[int, ...]]]  # a size, and each array's stride
    core_sizes: list[int]
    core_strides: list[int]
    piece_length: int
    cost: float

    @property
    def pieces(self) -> int:
        *others, (length, _) = self.outer
        return math.prod(size for size, _ in others) * math.ceil(length / self.piece_length)

    @staticmethod
    def of(call: Instruction, places: Sequence[Place]) -> "LoopCall":
        ufunc: np.ufunc = find_ufunc(call.attrs["custom_call_target"])
        cores = [re.findall(r"\w+", names) for names in re.findall(r"\((.*?)\)", ufunc.signature or "")]
        cores = cores or [[] for _ in places]
        rank = places[-1].shape.rank - len(cores[-1])
        sizes = {
            name: size for names, p in zip(cores, places) for name, size in zip(names, p.shape.dims[rank:])
        }
        outer = [(1, (0,) * len(places))]
        for axis, size in enumerate(places[-1].shape.dims[:rank]):
            strides = tuple(place.strides[axis] for place in places)
            if outer[-1][0] == 1 or outer[-1][1] == tuple(stride * size for stride in strides):
                outer[-1] = (outer[-1][0] * size, strides)
            elif size != 1:
                outer.append((size, strides))
        count, volume = math.prod(size for size, _ in outer), math.prod(sizes.values())
        core_strides = [stride for place in places for stride in place.strides[rank:]]
        length = max(outer[-1][0], 1) if sizes else PIECE_LENGTH
        return LoopCall(outer, list(sizes.values()), core_strides, length, count * volume * ELEMENT_COST)

    def emit_piece(self, function: Function, pointers: Sequence[Value], piece: Value) -> None:
        """The pointers are those of the arrays, then the loop's function and its data."""
        *arrays, loop, data = pointers
        *others, (length, steps) = self.outer
        per_row = math.ceil(length / self.piece_length)
        first, rest = piece % per_row * self.piece_length, piece / per_row
        arrays = [array.offset(first * step) for array, step in zip(arrays, steps)]
        for size, strides in reversed(others):
            arrays = [array.offset(rest % size * stride) for array, stride in zip(arrays, strides)]
            rest = rest / size
        count = (length - first).intrinsic("smin", self.piece_length)
        sizes = [count, *(function.constant(I64, size) for size in self.core_sizes)]
        strides_in_order = [function.constant(I64, stride) for stride in (*steps, *self.core_strides)]
        function.call_void(loop, *map(function.words, (arrays, sizes, strides_in_order)), data)
