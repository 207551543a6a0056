"""HLO's movement operations, left out where they would change nothing."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tracejit import ops
from tracejit.hlo import Dims, Instruction


def reshape(x: Instruction, dims: Dims) -> Instruction:
    if x.op is ops.reshape and x.dims != dims:
        (x,) = x.operands
    return x if x.dims == dims else ops.reshape(x, sizes=dims)


def transpose(x: Instruction, axes: Sequence[int]) -> Instruction:
    return x if list(axes) == sorted(axes) else ops.transpose(x, dimensions=tuple(axes))


def reverse(x: Instruction, axes: Sequence[int]) -> Instruction:
    return ops.reverse(x, dimensions=tuple(axes)) if axes else x


def slice_(x: Instruction, bounds: Sequence[tuple[int, int, int]]) -> Instruction:
    whole = all(bound == (0, size, 1) for bound, size in zip(bounds, x.dims))
    return x if whole else ops.slice_(x, slice=tuple(bounds))


def slice_along(x: Instruction, axis: int, start: int, stop: int) -> Instruction:
    return slice_(x, [(start, stop, 1) if a == axis else (0, size, 1) for a, size in enumerate(x.dims)])


def concatenate(parts: Sequence[Instruction], axis: int) -> Instruction:
    parts = [part for part in parts if part.dims[axis]] or parts[:1]
    return parts[0] if len(parts) == 1 else ops.concatenate(*parts, dimensions=(axis,))


def broadcast(x: Instruction, dims: Dims) -> Instruction:
    """NumPy's broadcasting: dimensions line up from the right, and those of size 1 stretch."""
    if x.dims == dims:
        return x
    kept = tuple(axis for axis, size in enumerate(x.dims, len(dims) - len(x.dims)) if size != 1)
    squeezed = reshape(x, tuple(size for size in x.dims if size != 1))
    return ops.broadcast(squeezed, sizes=dims, dimensions=kept)


def full(dims: Dims, value: Any, dtype: DTypeLike) -> Instruction:
    return broadcast(ops.literal(value, dtype), dims)


def iota(dims: Dims, axis: int, dtype: DTypeLike = np.int64) -> Instruction:
    return ops.iota(dtype=np.dtype(dtype), sizes=dims, iota_dimension=axis)


def inverse(permutation: Sequence[int]) -> list[int]:
    return sorted(range(len(permutation)), key=permutation.__getitem__)
