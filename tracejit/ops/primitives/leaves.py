"""Operations with no operands."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tracejit.hlo import Instruction, Kind, Op, Shape
from tracejit.hlo.shape import kind_of
from tracejit.ops.building.shape_checks import require, require_axes


def _parameter_shape(*, number: int, shape: Shape, strides: tuple[int, ...] | None = None) -> Shape:
    require(strides is None or len(strides) == shape.rank, "needs one byte stride for each dimension")
    return shape


def _unbound(**attrs: Any) -> None:
    raise TypeError("a parameter has no value outside its computation")


def _iota_shape(*, dtype: DTypeLike, sizes: tuple[int, ...], iota_dimension: int) -> Shape:
    require_axes([iota_dimension], len(sizes))
    require(kind_of(np.dtype(dtype)) in iota.domain, "counts in integers or floats")
    return Shape.array(dtype, sizes)


def _iota(*, dtype: DTypeLike, sizes: tuple[int, ...], iota_dimension: int) -> NDArray[Any]:
    return np.broadcast_to(np.indices(sizes, sparse=True)[iota_dimension].astype(dtype), sizes)


parameter = Op("parameter", Kind.LEAF, _parameter_shape, _unbound, 0, doc="An argument of a computation.")
placeholder = Op(
    "placeholder",
    Kind.LEAF,
    lambda *, shape: shape.without_layout(),
    _unbound,
    0,
    doc="Stands for a parameter while a body is being built.",
)
constant = Op(
    "constant",
    Kind.LEAF,
    lambda *, literal: Shape.array(literal.dtype, literal.shape),
    lambda *, literal: literal,
    0,
    doc="A fixed array.",
)
iota = Op(
    "iota", Kind.LEAF, _iota_shape, _iota, 0, "iuf", cost=1, doc="Each element's index along one dimension."
)


def literal(value: Any, dtype: DTypeLike | None = None) -> Instruction:
    """A constant that holds its own copy of `value`."""
    return constant(literal=np.array(value, dtype=dtype, order="C"))


def parameter_strides(instruction: Instruction) -> tuple[int, ...]:
    """The byte strides of a parameter's memory."""
    return instruction.attrs.get("strides") or instruction.shape.strides
