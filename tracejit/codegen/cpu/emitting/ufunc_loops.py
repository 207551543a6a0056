"""Calls a ufunc's own inner loop from generated code."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tracejit.codegen.llvm import I8, I32, I64, Function, Value
from tracejit.hlo import Instruction
from tracejit.ops.primitives.ufunc_calls import core_dimensions, fft, has_flag, ufunc_of
from tracejit.passes.memory.buffer_assignment import BufferSlice

# An element of an elementwise loop counts as this many instructions.
ELEMENT_COST = 60
PIECE_LENGTH = 256
# BLAS and LAPACK start threads of their own only for matrices with a longer side than this.
MAX_THREADED_SIDE = 48
# Below this side, threads mostly wait for the lock on BLAS's buffers.
MIN_THREADED_SIDE = 8
# A generalised loop sets up its workspace or its plan on each call, so a batch has few pieces. They are
# a multiple of the rows that the FFT takes at once.
BATCH_PIECES, BATCH_MULTIPLE = 8, 16
MIN_SPLIT_ELEMENTS = 4096
_FE_INVALID = 1  # on both x86 and Arm


class LoopCall(NamedTuple):
    """The loop runs along the last of `outer`, and is called for each position in the others."""

    outer: list[tuple[int, tuple[int, ...]]]  # a size, and each array's stride
    core_sizes: list[int]
    core_strides: list[int]
    piece_length: int
    cost: float
    threaded: bool
    flagged: bool  # the last array is a flag, to set if the loop raises the floating-point invalid one

    @property
    def pieces(self) -> int:
        *others, (length, _) = self.outer
        return math.prod(size for size, _ in others) * math.ceil(length / self.piece_length)

    @staticmethod
    def of(call: Instruction, places: Sequence[BufferSlice]) -> "LoopCall":
        cores = core_dimensions(ufunc_of(call))
        places = places[: len(cores)]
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
        count = math.prod(size for size, _ in outer)
        volume = max(math.prod(place.shape.dims[rank:]) for place in places)
        core_strides = [stride for place in places for stride in place.strides[rank:]]
        is_fft = call.op is fft
        small = is_fft or MIN_THREADED_SIDE <= max(sizes.values(), default=0) <= MAX_THREADED_SIDE
        threaded = not sizes or (small and count * volume >= MIN_SPLIT_ELEMENTS)
        length = max(outer[-1][0], 1) if sizes else PIECE_LENGTH
        if sizes and threaded:
            length = math.ceil(length / (BATCH_PIECES * BATCH_MULTIPLE)) * BATCH_MULTIPLE
        cost = count * (volume if is_fft else max(volume, math.prod(sizes.values()))) * ELEMENT_COST
        return LoopCall(outer, list(sizes.values()), core_strides, length, cost, threaded, has_flag(call))

    def emit_piece(self, function: Function, pointers: Sequence[Value], piece: Value) -> None:
        """The pointers are those of the arrays, then the loop's function and its data."""
        *arrays, loop, data = pointers
        flag = arrays.pop() if self.flagged else None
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
        invalid = function.constant(I32, _FE_INVALID)
        if flag is not None:
            function.call(I32, "feclearexcept", invalid)
        function.call_void(loop, *map(function.words, (arrays, sizes, strides_in_order)), data)
        if flag is not None:
            with function.if_(function.call(I32, "fetestexcept", invalid).ne(0), rare=True):
                flag.store(function.constant(I8, 1))
