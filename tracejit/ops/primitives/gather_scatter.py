"""Reads and writes at computed positions, with XLA's dimension numbers.

Forms with batching dimensions or several operands are defined in `composites/batched_indexing.py`.
"""

from functools import cache
from typing import Any

import numpy as np

from tracejit.hlo import Computation, Dims, Instruction, Kind, Op, Shape, from_source
from tracejit.hlo.index import ZERO, Index, Position
from tracejit.ops.building.shape_checks import (
    alone,
    one_or_tuple,
    require,
    require_axes,
    require_same_dtype,
    scalars_of,
)
from tracejit.ops.composites.composite import EXPANDERS, by_expansion
from tracejit.ops.primitives.elementwise import Array
from tracejit.ops.primitives.leaves import parameter
from tracejit.ops.primitives.movement import Fetch, Read
from tracejit.ops.primitives.reduction import combined_at, other_axes, require_combiner


def _batch_dims(indices: Shape, index_vector_dim: int, components: int) -> list[int]:
    require(indices.dtype.kind in "iu", "indices must be integers")
    require(0 <= index_vector_dim <= indices.rank, "index_vector_dim is out of range")
    require(
        (*indices.dims, 1)[index_vector_dim] == components, f"each index must have {components} components"
    )
    return [size for axis, size in enumerate(indices.dims) if axis != index_vector_dim]


def _gather_shape(
    x: Shape,
    indices: Shape,
    *,
    offset_dims: Dims,
    collapsed_slice_dims: Dims,
    start_index_map: Dims,
    index_vector_dim: int,
    slice_sizes: Dims,
    operand_batching_dims: Dims = (),
    start_indices_batching_dims: Dims = (),
) -> Shape:
    """A slice of `x` for each index, whose start is clamped so that the slice fits."""
    require_axes(start_index_map + operand_batching_dims, x.rank)
    require_axes(dropped := collapsed_slice_dims + operand_batching_dims, x.rank)
    require_axes(start_indices_batching_dims, indices.rank)
    require(
        [x.dims[a] for a in operand_batching_dims] == [indices.dims[a] for a in start_indices_batching_dims]
        and index_vector_dim not in start_indices_batching_dims,
        "the batching dimensions differ",
    )
    require(
        len(slice_sizes) == x.rank
        and all(
            0 <= slice_sizes[a] <= (1 if a in operand_batching_dims else x.dims[a]) for a in range(x.rank)
        ),
        "slices do not fit",
    )
    require(
        all(slice_sizes[axis] == 1 for axis in collapsed_slice_dims), "collapsed dimensions must have size 1"
    )
    dims = _batch_dims(indices, index_vector_dim, len(start_index_map))
    window = [slice_sizes[axis] for axis in other_axes(x.rank, dropped)]
    require_axes(offset_dims, len(dims) + len(window))
    require(len(window) == len(offset_dims), "needs one offset dimension for each uncollapsed one")
    require(list(offset_dims) == sorted(offset_dims), "offset_dims must be sorted")
    for axis, size in zip(offset_dims, window):
        dims.insert(axis, size)
    return Shape(x.dtype, tuple(dims))


def _starts_and_offsets(rank: int, indices: Array, dims: Dims, attrs: Any) -> tuple[list[Array], list[Array]]:
    """For each operand dimension, arrays that broadcast to `dims`: window starts, and offsets in them."""
    window_dims, vector_dim = attrs["offset_dims"], attrs["index_vector_dim"]
    vectors = np.moveaxis(indices[..., None] if vector_dim == indices.ndim else indices, vector_dim, 0)
    starts, offsets = [np.zeros((), np.int64)] * rank, [np.zeros((), np.int64)] * rank
    for axis, component in zip(attrs["start_index_map"], vectors):
        if component.dtype == np.uint64:
            component = np.minimum(component, np.iinfo(np.int64).max)
        starts[axis] = np.expand_dims(component, window_dims).astype(np.int64)
    for axis, window_dim in zip(other_axes(rank, attrs["collapsed_slice_dims"]), window_dims):
        offsets[axis] = np.indices(dims, sparse=True)[window_dim]
    return starts, offsets


def _gather(x: Array, indices: Array, **attrs: Any) -> Array:
    if attrs.get("operand_batching_dims"):
        return by_expansion(EXPANDERS[gather])(x, indices, **attrs)
    dims = _gather_shape(Shape(x.dtype, x.shape), Shape(indices.dtype, indices.shape), **attrs).dims
    starts, offsets = _starts_and_offsets(x.ndim, indices, dims, attrs)
    limits = np.subtract(x.shape, attrs["slice_sizes"])
    return np.broadcast_to(
        x[tuple(np.clip(s, 0, top) + o for s, o, top in zip(starts, offsets, limits))], dims
    )


def indexed_position(
    source: Instruction, indices: Instruction, at: Position, attrs: Any, fetch: Fetch
) -> tuple[Position, tuple[Index, ...]]:
    """Where element `at` of a gather lies, and the tests that hold if no start was clamped."""
    batch = [at[axis] for axis in other_axes(len(at), attrs["offset_dims"])]
    position, tests, split = [ZERO] * len(source.dims), [], attrs["index_vector_dim"]
    for component, axis in enumerate(attrs["start_index_map"]):
        start = fetch(indices, (*batch[:split], Index(component), *batch[split:])[: len(indices.dims)])
        last = source.dims[axis] - attrs["slice_sizes"][axis]
        position[axis] = start.clamp(0, last)
        tests += [start, last - start]
    for axis, offset_dim in zip(
        other_axes(len(position), attrs["collapsed_slice_dims"]), attrs["offset_dims"]
    ):
        position[axis] += at[offset_dim]
    return tuple(position), tuple(tests)


def _gather_reads(node: Instruction, at: Position, fetch: Fetch) -> list[Read]:
    source, indices = node.operands
    return [Read(source, indexed_position(source, indices, at, node.attrs, fetch)[0])]


def scatter_window(rank: int, updates: Dims, attrs: Any) -> Dims:
    """The size, in each of the operand's dimensions, of the window that one index updates."""
    sizes = dict(zip(other_axes(rank, attrs["inserted_window_dims"]), attrs["update_window_dims"]))
    return tuple(updates[sizes[axis]] if axis in sizes else 1 for axis in range(rank))


def as_gather(rank: int, updates: Dims, attrs: Any) -> dict[str, Any]:
    """The attributes of the gather that reads what a scatter updates."""
    return {
        "offset_dims": attrs["update_window_dims"],
        "collapsed_slice_dims": attrs["inserted_window_dims"],
        "start_index_map": attrs["scatter_dims_to_operand_dims"],
        "index_vector_dim": attrs["index_vector_dim"],
        "slice_sizes": scatter_window(rank, updates, attrs),
    }


@cache
def replacing(dtype: np.dtype[Any]) -> Computation:
    """The combiner of a scatter that assigns. Every program shares it, so it has no source line."""
    with from_source(None):
        old, new = (parameter(number=number, shape=Shape(dtype)) for number in range(2))
        return Computation("replace", [old, new], new)


def _scatter_shape(
    *operands: Shape,
    update_window_dims: Dims,
    inserted_window_dims: Dims,
    scatter_dims_to_operand_dims: Dims,
    index_vector_dim: int,
    to_apply: Computation,
    unique_indices: bool = False,
    input_batching_dims: Dims = (),
    scatter_indices_batching_dims: Dims = (),
    in_place: bool = False,
) -> Shape:
    """Takes N arrays, the indices and N updates, which apply as `to_apply(*old, *updates)` in C order.
    A window that does not fit is skipped.

    `unique_indices` promises that no element is updated twice.
    """
    count = len(operands) // 2
    require(count and len(operands) % 2, "takes N arrays, the indices and N updates")
    arrays, (x, indices, updates) = operands[:count], (operands[0], *operands[count : count + 2])
    for array, update in zip(arrays, operands[count + 1 :]):
        require_same_dtype(array, update)
        require(array.dims == x.dims and update.dims == updates.dims, "dimensions differ")
    require_combiner(to_apply, arrays)
    require_axes(update_window_dims, updates.rank)
    attrs = {
        "update_window_dims": update_window_dims,
        "inserted_window_dims": inserted_window_dims + input_batching_dims,
        "scatter_dims_to_operand_dims": scatter_dims_to_operand_dims,
        "index_vector_dim": index_vector_dim,
    }
    batched: dict[str, Any] = {
        "collapsed_slice_dims": inserted_window_dims,
        "operand_batching_dims": input_batching_dims,
        "start_indices_batching_dims": scatter_indices_batching_dims,
    }
    updated = _gather_shape(x, indices, **as_gather(x.rank, updates.dims, attrs) | batched)
    require(updated.dims == updates.dims, f"the updates must be {updated}")
    return one_or_tuple(arrays)


def _scatter(*operands: Array, to_apply: Computation, **attrs: Any) -> Any:
    if len(operands) > 3 or attrs.get("input_batching_dims"):
        return by_expansion(EXPANDERS[scatter])(*operands, to_apply=to_apply, **attrs)
    x, indices, updates = operands
    gathering = as_gather(x.ndim, updates.shape, attrs)
    starts, offsets = _starts_and_offsets(x.ndim, indices, updates.shape, gathering)
    fits, place = np.ones(updates.shape, bool), np.zeros(updates.shape, np.int64)
    for start, offset, size, limit in zip(starts, offsets, gathering["slice_sizes"], x.shape):
        fits &= (start >= 0) & (start <= limit - size)
        place = place * limit + start + offset
    return combined_at(x.flatten(), np.asarray(place)[fits], updates[fits], to_apply).reshape(x.shape)


gather = Op("gather", Kind.MOVEMENT, _gather_shape, _gather, 2, cost=10, reads=_gather_reads, partners=alone)
scatter = Op(
    "scatter",
    Kind.OPAQUE,
    _scatter_shape,
    _scatter,
    cost=10,
    passes=lambda shapes: scalars_of(shapes[: len(shapes) // 2]) * 2,
    partners=lambda at, count: (at - count // 2 - 1,) if at > count // 2 else (),
)
