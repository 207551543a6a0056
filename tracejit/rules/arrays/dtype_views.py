"""Views of an array's memory as another type: `.real`, `.imag` and `.view()`."""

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
from tracejit.ops.primitives.elementwise import part_dtype
from tracejit.reasons import Reason
from tracejit.rules.core import moves
from tracejit.rules.core.abstract_values import Array
from tracejit.rules.core.arguments import as_dtype, order_like
from tracejit.rules.core.registry import attribute, method, no_rule
from tracejit.rules.core.traced_terms import Term
from tracejit.rules.core.views import Retype, ViewStep


@dataclass(frozen=True)
class ComplexPart(ViewStep):
    """The real parts, or the imaginary ones."""

    imaginary: bool

    def read(self, source: Instruction) -> Instruction:
        real, imag = Term(source).parts
        return (imag if self.imaginary else real).value

    def write(self, source: Instruction, view: Instruction) -> Instruction:
        real, imag = Term(source).parts
        return ops.complex_(real.value, view) if self.imaginary else ops.complex_(view, imag.value)

    def replay(self, source: NDArray[Any], indices: Iterator[int]) -> NDArray[Any]:
        return source.imag if self.imaginary else source.real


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


def _interleaved(x: Instruction, count: int) -> list[Term]:
    """The slices `x[..., n::count]`."""
    whole = [(0, size, 1) for size in x.dims[:-1]]
    return [Term(moves.slice_(x, [*whole, (start, x.dims[-1], count)])) for start in range(count)]


class Pairing(Retype):
    """Complex numbers as pairs of floats along the last axis, or those pairs as complex numbers."""

    def read(self, source: Instruction) -> Instruction:
        if source.dtype.kind != "c":
            return Term.with_imag(*_interleaved(source, 2)).value
        *others, last = source.dims
        parts = [moves.reshape(part.value, (*source.dims, 1)) for part in Term(source).parts]
        return moves.reshape(moves.concatenate(parts, len(source.dims)), (*others, 2 * last))


class Regrouping(Retype):
    """Elements are split or joined along the last axis, lowest bits first."""

    def read(self, source: Instruction) -> Instruction:
        bits, unsigned = Term(source).bits("u"), np.dtype(f"u{self.dtype.itemsize}")
        narrow, wide = sorted((source.dtype.itemsize, self.dtype.itemsize))
        count = wide // narrow
        if self.dtype.itemsize == narrow:
            shifts = Term(moves.iota((*source.dims, count), len(source.dims), bits.dtype)) * (8 * narrow)
            pieces = Term(moves.reshape(bits.value, (*source.dims, 1))).spread(shifts) >> shifts
            value = moves.reshape(pieces.to(unsigned).value, (*source.dims[:-1], source.dims[-1] * count))
        else:
            parts = enumerate(_interleaved(bits.value, count))
            value = functools.reduce(operator.or_, (x.to(unsigned) << 8 * narrow * n for n, x in parts)).value
        return ops.bitcast_convert(value, dtype=self.dtype)


@method("view")
def _view(a: Array, dtype: Any = None, type: Any = np.ndarray) -> Array:
    if type is not np.ndarray:
        raise Unsupported(Reason.ARRAY_TYPE, "a view as a subclass of ndarray cannot be compiled")
    dtype = as_dtype(None if dtype is np.ndarray else dtype, a.dtype)
    if dtype.num == a.dtype.num:
        return a.viewed(None, a.shape, a.strides)
    step: Retype
    if "c" in (dtype.kind, a.dtype.kind):
        step, has_rule = Pairing(dtype), part_dtype(dtype) == part_dtype(a.dtype)
    elif dtype.itemsize == a.itemsize and dtype.kind != "b":
        return a.viewed(Retype(dtype), a.shape, a.strides, dtype)
    else:
        step, has_rule = (
            Regrouping(dtype),
            "b" not in (dtype.kind, a.dtype.kind) and sys.byteorder == "little",
        )
    has_dense_rows = a.ndim and a.size and (a.shape[-1] == 1 or a.strides[-1] == a.itemsize)
    if not (has_rule and has_dense_rows) or a.shape[-1] * a.itemsize % dtype.itemsize:
        raise no_rule(f"viewing this {a.dtype} array as {dtype}")
    shape = (*a.shape[:-1], a.shape[-1] * a.itemsize // dtype.itemsize)
    return a.viewed(step, shape, (*a.strides[:-1], dtype.itemsize), dtype)
