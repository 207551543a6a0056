"""Conditions that many shape rules share."""

from collections.abc import Sequence

from tracejit.hlo import Shape, ShapeError
from tracejit.hlo.shape import kind_of


def require(condition: object, message: str) -> None:
    """Raises a `ShapeError` unless the condition holds."""
    if not condition:
        raise ShapeError(message)


def require_axes(axes: Sequence[int], rank: int) -> None:
    if len(set(axes)) != len(axes) or not all(0 <= axis < rank for axis in axes):
        raise ShapeError(f"{tuple(axes)} are not distinct dimensions of a rank-{rank} array")


def require_same_dtype(*shapes: Shape) -> None:
    require(all(shape.dtype == shapes[0].dtype for shape in shapes), "element types differ")


def require_kind(shape: Shape, kinds: str) -> None:
    require(kind_of(shape.dtype) in kinds, "is not defined for this element type")


def one_or_tuple(results: Sequence[Shape]) -> Shape:
    """The shape of an operation that gives a tuple only if it has several results."""
    return (results[0] if len(results) == 1 else Shape.tuple_of(results)).without_layout()


def alone(at: int, count: int) -> tuple[int, ...]:
    """The `partners` of an operation whose operands' types are unrelated."""
    return ()


def other_half(at: int, count: int) -> tuple[int, ...]:
    """The `partners` of an operation on N arrays and then N scalars."""
    return ((at + count // 2) % count,)


def scalars_of(shapes: Sequence[Shape]) -> list[Shape]:
    return [Shape(shape.dtype) for shape in shapes]
