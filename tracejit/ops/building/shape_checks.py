"""Conditions that many shape rules share."""

from collections.abc import Sequence

from tracejit.hlo import Shape, ShapeError


def require(condition: object, message: str) -> None:
    if not condition:
        raise ShapeError(message)


def require_axes(axes: Sequence[int], rank: int) -> None:
    if len(set(axes)) != len(axes) or not all(0 <= axis < rank for axis in axes):
        raise ShapeError(f"{tuple(axes)} are not distinct dimensions of a rank-{rank} array")


def require_same_dtype(*shapes: Shape) -> None:
    require(all(shape.dtype == shapes[0].dtype for shape in shapes), "element types differ")


def require_start_indices(starts: Sequence[Shape], rank: int) -> None:
    require(len(starts) == rank, f"needs {rank} start indices")
    require(all(not s.dims and s.dtype.kind in "iu" for s in starts), "start indices must be integer scalars")


def alone(at: int, count: int) -> tuple[int, ...]:
    """The `partners` of an operation whose operands' types are unrelated."""
    return ()


def other_half(at: int, count: int) -> tuple[int, ...]:
    """The `partners` of an operation on N arrays and then N scalars."""
    return ((at + count // 2) % count,)


def scalars_of(shapes: Sequence[Shape]) -> list[Shape]:
    return [Shape(shape.dtype) for shape in shapes]
