"""Views of an array's bytes as a type of another width."""

import functools
import operator
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracejit import ops
from tracejit.errors import Unsupported
from tracejit.hlo import Instruction
from tracejit.rules.core import moves
from tracejit.rules.core.abstract_values import Array
from tracejit.rules.core.arguments import order_like
from tracejit.rules.core.partial_evaluation import static
from tracejit.rules.core.registry import method
from tracejit.rules.core.traced_terms import Term, emit
from tracejit.rules.core.views import ViewStep


def _regrouped(x: Instruction, dtype: np.dtype[Any]) -> Instruction:
    *others, last = x.dims
    bits, unsigned = Term(x).bits("u"), np.dtype(f"u{dtype.itemsize}")
    narrow, wide = sorted((x.dtype.itemsize, dtype.itemsize))
    count = wide // narrow
    if dtype.itemsize == narrow:
        dims = (*x.dims, count)
        shifts = Term(moves.iota(dims, len(x.dims), bits.dtype)) * (8 * narrow)
        copies = Term(moves.broadcast(moves.reshape(bits.value, (*x.dims, 1)), dims))
        pieces = emit(ops.shift_right_logical, copies, shifts).to(unsigned)
        value = moves.reshape(pieces.value, (*others, last * count))
    else:
        whole = [(0, size, 1) for size in others]
        parts = (Term(moves.slice_(bits.value, [*whole, (at, last, count)])) for at in range(count))
        shifted = (emit(ops.shift_left, part.to(unsigned), 8 * narrow * at) for at, part in enumerate(parts))
        value = functools.reduce(operator.or_, shifted).value
    return ops.bitcast_convert(value, dtype=dtype)


@dataclass(frozen=True)
class Regrouping(ViewStep):
    """Elements are split or joined along the last axis, lowest bits first."""

    dtype: np.dtype[Any]

    def read(self, source: Instruction) -> Instruction:
        return _regrouped(source, self.dtype)

    def write(self, source: Instruction, view: Instruction) -> Instruction:
        return _regrouped(view, source.dtype)

    def replay(self, source: NDArray[Any], indices: Iterator[int]) -> NDArray[Any]:
        return source.view(self.dtype)


def in_a_row(a: Array, dtype: np.dtype[Any]) -> bool:
    """Whether the last axis is a run of bytes that holds a whole number of the other type."""
    is_run = bool(a.ndim and a.size) and (a.shape[-1] == 1 or a.strides[-1] == a.dtype.itemsize)
    return is_run and not a.shape[-1] * a.dtype.itemsize % dtype.itemsize


def resized_view(a: Array, step: Any) -> Array:
    shape = (*a.shape[:-1], a.shape[-1] * a.dtype.itemsize // step.dtype.itemsize)
    return a.viewed(step, shape, (*a.strides[:-1], step.dtype.itemsize), step.dtype)


def regrouped_view(a: Array, dtype: np.dtype[Any]) -> Array:
    if not in_a_row(a, dtype) or a.dtype.kind == "b" or sys.byteorder != "little":
        raise Unsupported(f"viewing this {a.dtype} array as {dtype}")
    return resized_view(a, Regrouping(dtype))


@method("byteswap")
def _byteswap(a: Array, inplace: Any = False) -> Array:
    if a.dtype.kind in "bc" or static(inplace):
        raise Unsupported("byteswap in place, or of bools or complex numbers")
    bits, top = Term(a.read()).bits("u"), 8 * a.dtype.itemsize - 8
    octets = (
        emit(ops.shift_left, emit(ops.shift_right_logical, bits, at) & 255, top - at)
        for at in range(0, top + 1, 8)
    )
    swapped = functools.reduce(operator.or_, octets).value
    return Array.holding(ops.bitcast_convert(swapped, dtype=a.dtype), order_like(a, "A"))
