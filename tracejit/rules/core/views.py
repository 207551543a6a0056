"""The steps that lead from an array's storage to a view of it.

A step reads its view out of its source's value, writes a new view back into that value, and replays
itself on a real array. `indices` has the real values of the run-time starts that it needs.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from tracejit import ops
from tracejit.errors import Unsupported
from tracejit.hlo import Dims, Instruction
from tracejit.reasons import Reason
from tracejit.rules.core import moves

# How far one step along a view's axis goes along the source's axes, as (axis, distance) pairs.
Motion = tuple[tuple[int, int], ...]


class ViewStep(ABC):
    """Takes a view of an array."""

    @abstractmethod
    def read(self, source: Instruction) -> Instruction: ...

    @abstractmethod
    def write(self, source: Instruction, view: Instruction) -> Instruction: ...

    @abstractmethod
    def replay(self, source: NDArray[Any], indices: Iterator[int]) -> NDArray[Any]: ...

    @property
    def rewrites_gaps(self) -> bool:
        """Whether `write` also stores the elements between the view's, with the values that they had."""
        return False

    def real_elements(self) -> Instruction | None:
        """Which of the view's elements are not padding, if any may be."""
        return None


@dataclass(frozen=True)
class AffineView(ViewStep):
    """An affine map from the view's indices to the source's: slices, transposes, diagonals and the like."""

    starts: Dims
    shape: Dims
    motions: tuple[Motion, ...]

    def then(self, inner: AffineView) -> AffineView:
        """The one map that takes the view `inner` of this view."""
        starts = list(self.starts)
        for start, motion in zip(inner.starts, self.motions):
            for axis, distance in motion:
                starts[axis] += start * distance
        motions = tuple(
            tuple(
                (axis, count * distance)
                for middle, count in motion
                for axis, distance in self.motions[middle]
            )
            for motion in inner.motions
        )
        return AffineView(tuple(starts), inner.shape, motions)

    def strides(self, source: Dims) -> Dims:
        return tuple(sum(source[axis] * distance for axis, distance in motion) for motion in self.motions)

    @cached_property
    def _box(self) -> _Box | None:
        """None for diagonals and sliding windows, whose axes do not pair off with the source's."""
        moving = [motion for motion, size in zip(self.motions, self.shape) if size > 1 and motion]
        axes = [motion[0][0] for motion in moving]
        if any(len(motion) > 1 for motion in moving) or len(set(axes)) < len(axes):
            return None
        bounds, flipped = [(start, start + 1, 1) for start in self.starts], []
        for motion, size in zip(self.motions, self.shape):
            if size > 1 and motion:
                ((axis, distance),) = motion
                first, last = sorted((self.starts[axis], self.starts[axis] + distance * (size - 1)))
                bounds[axis] = first, last + 1, abs(distance)
                if distance < 0:
                    flipped.append(axis)
        dims = tuple(size if motion else 1 for motion, size in zip(self.motions, self.shape))
        return _Box(bounds, flipped, axes, dims, tuple(len(range(*bound)) for bound in bounds))

    def read(self, source: Instruction) -> Instruction:
        if 0 in self.shape:
            return moves.full(self.shape, 0, source.dtype)
        if (box := self._box) is None:
            return self._gather(source)
        x = moves.reverse(moves.slice_(source, box.bounds), box.flipped)
        return moves.broadcast(moves.reshape(moves.transpose(x, box.permutation), box.dims), self.shape)

    def _gather(self, source: Instruction) -> Instruction:
        dims, rank = (*self.shape, 1), len(self.starts)
        indices = [moves.full(dims, start, np.int64) for start in self.starts]
        for position, motion in enumerate(self.motions):
            for axis, distance in motion:
                travelled = ops.multiply(moves.iota(dims, position), moves.full(dims, distance, np.int64))
                indices[axis] = ops.add(indices[axis], travelled)
        return ops.gather(
            source,
            moves.concatenate(indices, len(self.shape)),
            offset_dims=(),
            collapsed_slice_dims=tuple(range(rank)),
            start_index_map=tuple(range(rank)),
            index_vector_dim=len(self.shape),
            slice_sizes=(1,) * rank,
        )

    @property
    def rewrites_gaps(self) -> bool:
        return self._box is not None and any(step > 1 for _, _, step in self._box.bounds)

    def write(self, source: Instruction, view: Instruction) -> Instruction:
        if 0 in self.shape:
            return source
        if (box := self._box) is None or box.dims != self.shape:
            raise Unsupported(Reason.WRITE_THROUGH_VIEW, "it writes through a diagonal or overlapping view")
        update = moves.reshape(view, tuple(box.sizes[axis] for axis in box.permutation))
        update = moves.reverse(moves.transpose(update, moves.inverse(box.permutation)), box.flipped)
        if self.rewrites_gaps:
            gaps = tuple((0, 0, step - 1) for _, _, step in box.bounds)
            chosen = ops.pad(moves.full(update.dims, True, bool), ops.literal(False), padding=gaps)
            spread = ops.pad(update, ops.literal(0, update.dtype), padding=gaps)
            update = ops.select(chosen, spread, moves.slice_(source, [(a, b, 1) for a, b, _ in box.bounds]))
        if update.dims == source.dims:
            return update
        starts = [ops.literal(start, np.int64) for start, _, _ in box.bounds]
        return ops.dynamic_update_slice(source, update, *starts)

    @cached_property
    def _index(self) -> tuple[Any, ...] | None:
        """The slices that give the view, if it needs no more than those."""
        box = self._box
        if box is None or 0 in self.shape or box.moving != sorted(box.moving):
            return None
        return box.index if box.sizes == box.dims == self.shape else None

    def replay(self, source: NDArray[Any], indices: Iterator[int]) -> NDArray[Any]:
        if self._index is not None:
            return source[self._index]
        box = self._box
        if box is None or box.dims != self.shape or 0 in self.shape:
            corner: tuple[Any, ...] = (*(slice(start, None) for start in self.starts), ...)
            return as_strided(source[corner], self.shape, self.strides(source.strides))
        return source[box.index].transpose(box.permutation).reshape(self.shape)


@dataclass(frozen=True)
class _Box:
    """An affine view as a slice, then a reversal, a transpose, a reshape to `dims` and a broadcast."""

    bounds: list[tuple[int, int, int]]
    flipped: list[int]
    moving: list[int]  # the source's axes that the view moves along, in the view's order
    dims: Dims
    sizes: Dims  # of the slice

    @cached_property
    def permutation(self) -> list[int]:
        moving = iter(self.moving)
        return [next(moving) if axis in self.moving else axis for axis in range(len(self.bounds))]

    @cached_property
    def index(self) -> tuple[Any, ...]:
        slices = [
            slice(stop - 1, start - 1 if start else None, -step)
            if axis in self.flipped
            else slice(start, stop, step)
            for axis, (start, stop, step) in enumerate(self.bounds)
        ]
        return (*slices, ...)


@dataclass(frozen=True)
class Reshape(ViewStep):
    """A C-order reshape that NumPy can make without a copy."""

    shape: Dims

    def read(self, source: Instruction) -> Instruction:
        return moves.reshape(source, self.shape)

    def write(self, source: Instruction, view: Instruction) -> Instruction:
        return moves.reshape(view, source.dims)

    def replay(self, source: NDArray[Any], indices: Iterator[int]) -> NDArray[Any]:
        return source.reshape(self.shape)


@dataclass(frozen=True)
class Retype(ViewStep):
    """The same bits as another type. Subclasses are for types of another width."""

    dtype: np.dtype[Any]

    def read(self, source: Instruction) -> Instruction:
        if source.dtype.kind == "b":
            return ops.convert(source, dtype=self.dtype)
        return ops.bitcast_convert(source, dtype=self.dtype)

    def write(self, source: Instruction, view: Instruction) -> Instruction:
        return type(self)(source.dtype).read(view)

    def replay(self, source: NDArray[Any], indices: Iterator[int]) -> NDArray[Any]:
        return source.view(self.dtype)


def extended(steps: tuple[ViewStep, ...], step: ViewStep) -> tuple[ViewStep, ...]:
    """One step more, merged with the last where they are of a kind."""
    last = steps[-1] if steps else None
    if isinstance(last, AffineView) and isinstance(step, AffineView):
        return (*steps[:-1], last.then(step))
    if isinstance(last, Reshape) and isinstance(step, Reshape):
        return (*steps[:-1], step)
    return (*steps, step)
