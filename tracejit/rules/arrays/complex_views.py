"""Views of the parts of complex arrays: `.real`, `.imag`, and pairs of floats."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracejit import ops
from tracejit.errors import Unsupported
from tracejit.hlo import Instruction
from tracejit.ops.primitives.elementwise import part_dtype
from tracejit.rules.arrays.byte_views import in_a_row, resized_view
from tracejit.rules.core import moves
from tracejit.rules.core.abstract_values import Array
from tracejit.rules.core.arguments import order_like
from tracejit.rules.core.registry import attribute
from tracejit.rules.core.traced_terms import Term
from tracejit.rules.core.views import ViewStep


@dataclass(frozen=True)
class ComplexPart(ViewStep):
    """The real parts, or the imaginary ones."""

    imaginary: bool

    def read(self, source: Instruction) -> Instruction:
        return Term(source).parts[self.imaginary].value

    def write(self, source: Instruction, view: Instruction) -> Instruction:
        real, imag = Term(source).parts
        return ops.complex_(real.value, view) if self.imaginary else ops.complex_(view, imag.value)

    def replay(self, source: NDArray[Any], indices: Iterator[int]) -> NDArray[Any]:
        return source.imag if self.imaginary else source.real


@dataclass(frozen=True)
class Pairing(ViewStep):
    """Complex numbers as pairs of floats along the last axis, or those pairs as complex numbers."""

    dtype: np.dtype[Any]

    def read(self, source: Instruction) -> Instruction:
        *others, last = source.dims
        if source.dtype.kind == "c":
            parts = [moves.reshape(part.value, (*source.dims, 1)) for part in Term(source).parts]
            return moves.reshape(moves.concatenate(parts, len(source.dims)), (*others, 2 * last))
        whole = [(0, size, 1) for size in others]
        return ops.complex_(*(moves.slice_(source, [*whole, (start, last, 2)]) for start in (0, 1)))

    def write(self, source: Instruction, view: Instruction) -> Instruction:
        return self.read(view)

    def replay(self, source: NDArray[Any], indices: Iterator[int]) -> NDArray[Any]:
        return source.view(self.dtype)


@attribute("real")
def _real(a: Array) -> Array:
    return a.viewed(ComplexPart(False), a.shape, a.strides, part_dtype(a.dtype)) if a.dtype.kind == "c" else a


@attribute("imag")
def _imag(a: Array) -> Array:
    if a.dtype.kind != "c":
        zeros = Array.holding(moves.full(a.shape, 0, a.dtype), order_like(a, "A"))
        zeros.writeable = False
        return zeros
    view = a.viewed(ComplexPart(True), a.shape, a.strides, part_dtype(a.dtype))
    view.offset = None if view.offset is None else view.offset + view.dtype.itemsize
    return view


def paired_view(a: Array, dtype: np.dtype[Any]) -> Array:
    """`a.view(dtype)`, where one of the two types is complex."""
    if not in_a_row(a, dtype) or part_dtype(dtype) != part_dtype(a.dtype):
        raise Unsupported(f"viewing this {a.dtype} array as {dtype}")
    return resized_view(a, Pairing(dtype))
