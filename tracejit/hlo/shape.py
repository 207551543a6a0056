"""Array and tuple shapes."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from tracejit.device_arrays import dense_strides

ELEMENT_TYPES: dict[np.dtype[Any], str] = {
    np.dtype(np.bool_): "pred",
    **{np.dtype(f"int{bits}"): f"s{bits}" for bits in (8, 16, 32, 64)},
    **{np.dtype(f"uint{bits}"): f"u{bits}" for bits in (8, 16, 32, 64)},
    **{np.dtype(f"float{bits}"): f"f{bits}" for bits in (16, 32, 64)},
    **{np.dtype(f"complex{bits}"): f"c{bits}" for bits in (64, 128)},
}
_NO_ELEMENT = np.dtype(np.void)
Dims = tuple[int, ...]


class ShapeError(ValueError):
    """An operation was given operands or attributes that it does not accept."""


def is_bfloat16(dtype: np.dtype[Any]) -> bool:
    return dtype.type.__name__ == "bfloat16"


def kind_of(dtype: np.dtype[Any]) -> str:
    """NumPy's letter for the kind, except that bfloat16 counts as a float."""
    return "f" if is_bfloat16(dtype) else dtype.kind


def bfloat16() -> np.dtype[Any]:
    """The dtype. It joins `ELEMENT_TYPES` when first met, since ml_dtypes is optional and slow to import."""
    try:
        import ml_dtypes
    except ImportError:
        raise ShapeError("bf16 needs the package ml_dtypes, which is in the bfloat16 extra") from None
    ELEMENT_TYPES[dtype := np.dtype(ml_dtypes.bfloat16)] = "bf16"
    return dtype


class Shape(NamedTuple):
    """An array's element type and dimensions, or a tuple's `elements`.

    `layout` lists the dimensions from minor to major, and None is C order. Only the entry
    computation's parameters and results have any other layout.
    """

    dtype: np.dtype[Any]
    dims: tuple[int, ...] = ()
    layout: tuple[int, ...] | None = None
    elements: tuple[Shape, ...] | None = None

    @staticmethod
    def array(dtype: DTypeLike, dims: Iterable[int] = (), layout: Iterable[int] | None = None) -> Shape:
        element, sizes = np.dtype(dtype), tuple(dims)
        if element not in ELEMENT_TYPES and not (is_bfloat16(element) and element == bfloat16()):
            raise ShapeError(f"{element} is not an HLO element type")
        if sizes and min(sizes) < 0:
            raise ShapeError(f"dimensions {sizes} include a negative one")
        if layout is None:
            return Shape(element, sizes)
        order, axes = tuple(layout), tuple(range(len(sizes)))
        if tuple(sorted(order)) != axes:
            raise ShapeError(f"layout {order} is not a permutation of {len(sizes)} dimensions")
        return Shape(element, sizes, None if order == axes[::-1] else order)

    @staticmethod
    def tuple_of(elements: Iterable[Shape]) -> Shape:
        return Shape(_NO_ELEMENT, elements=tuple(elements))

    @property
    def rank(self) -> int:
        return len(self.dims)

    @property
    def size(self) -> int:
        return math.prod(self.dims)

    @property
    def nbytes(self) -> int:
        if self.elements is not None:
            return sum(element.nbytes for element in self.elements)
        return self.size * self.dtype.itemsize

    @property
    def minor_to_major(self) -> tuple[int, ...]:
        return tuple(reversed(range(self.rank))) if self.layout is None else self.layout

    @property
    def strides(self) -> tuple[int, ...]:
        """The byte strides of a dense array with this layout."""
        return dense_strides(self.dims, self.dtype.itemsize, self.minor_to_major[::-1])

    @property
    def arrays(self) -> tuple[Shape, ...]:
        """The array shapes inside this one, in order."""
        if self.elements is None:
            return (self,)
        return tuple(array for element in self.elements for array in element.arrays)

    def without_layout(self) -> Shape:
        if self.elements is not None:
            return Shape.tuple_of(element.without_layout() for element in self.elements)
        return self if self.layout is None else Shape(self.dtype, self.dims)

    def __str__(self) -> str:
        if self.elements is not None:
            return f"({', '.join(map(str, self.elements))})"
        text = f"{ELEMENT_TYPES[self.dtype]}[{','.join(map(str, self.dims))}]"
        return f"{text}{{{','.join(map(str, self.minor_to_major))}}}" if self.dims else text
