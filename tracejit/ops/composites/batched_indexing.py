"""Rewrites gathers and scatters with batching dimensions or several operands as plain ones."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracejit.hlo import Computation, Dims, Instruction, post_order
from tracejit.ops.building.scalar_computations import spread
from tracejit.ops.building.terms import Term
from tracejit.ops.composites.calls import call
from tracejit.ops.composites.composite import EXPANDERS
from tracejit.ops.primitives import movement
from tracejit.ops.primitives.control import elements, enclosed
from tracejit.ops.primitives.elementwise import minimum, select
from tracejit.ops.primitives.gather_scatter import as_gather, gather, scatter
from tracejit.ops.primitives.leaves import iota, literal, parameter
from tracejit.ops.primitives.loops import repeated
from tracejit.ops.primitives.reduction import other_axes
from tracejit.ops.primitives.structure import together, tuple_


def taken(x: Instruction, positions: Instruction, axis: int) -> Instruction:
    """As `np.take_along_axis`."""
    rank = len(x.dims)
    others = other_axes(rank, [axis])
    return gather(
        x,
        positions,
        offset_dims=(),
        collapsed_slice_dims=(axis,),
        start_index_map=(axis,),
        index_vector_dim=rank,
        slice_sizes=(1,) * rank,
        operand_batching_dims=others,
        start_indices_batching_dims=others,
    )


def _vectors(indices: Instruction, vector_dim: int) -> Instruction:
    """In s64, and with a dimension for the components."""
    wide = Term(indices).apply(minimum, 2**63 - 1) if indices.dtype == np.uint64 else Term(indices)
    dims = (*indices.dims, 1) if vector_dim == len(indices.dims) else indices.dims
    return movement.reshape(wide.to(np.int64).value, sizes=dims)


def _unbatched(indices: Instruction, attrs: dict[str, Any], names: Sequence[str]) -> Instruction:
    """Each batching dimension becomes one more component of the index. Updates `attrs` to match."""
    in_operand, in_indices, collapsed, index_map = names
    batching, counted = attrs.pop(in_operand, ()), attrs.pop(in_indices, ())
    if not batching:
        return indices
    axis = attrs["index_vector_dim"]
    vectors = _vectors(indices, axis)
    sizes = (*vectors.dims[:axis], 1, *vectors.dims[axis + 1 :])
    counts = [iota(dtype=vectors.dtype, sizes=sizes, iota_dimension=each) for each in counted]
    attrs[collapsed] = tuple(sorted(attrs[collapsed] + batching))
    attrs[index_map] += batching
    return movement.concatenate(vectors, *counts, dimensions=(axis,))


def _plain_gather(x: Instruction, indices: Instruction, **attrs: Any) -> Instruction | None:
    names = ("operand_batching_dims", "start_indices_batching_dims")
    if attrs.keys().isdisjoint(names):
        return None
    if 0 in (dims := gather(x, indices, **attrs).dims):
        return spread(literal(0, x.dtype), dims)
    indices = _unbatched(indices, attrs, (*names, "collapsed_slice_dims", "start_index_map"))
    return gather(x, indices, **attrs)


def _plain_scatter(*operands: Instruction, to_apply: Computation, **attrs: Any) -> Instruction | None:
    names = ("input_batching_dims", "scatter_indices_batching_dims")
    count = len(operands) // 2
    if count == 1 and attrs.keys().isdisjoint(names):
        return None
    arrays, updates = operands[:count], operands[count + 1 :]
    indices = _unbatched(
        operands[count], attrs, (*names, "inserted_window_dims", "scatter_dims_to_operand_dims")
    )
    combiners = [_own_combiner(to_apply, n, count) for n in range(count)]
    if 0 in updates[0].dims:
        results = list(arrays)
    elif all(combiners):
        results = [scatter(x, indices, u, to_apply=c, **attrs) for x, u, c in zip(arrays, updates, combiners)]
    else:
        places = _places(arrays[0].dims, indices, updates[0].dims, attrs)
        results = _one_by_one(arrays, places, updates, to_apply)
    return together(results)


def _own_combiner(combiner: Computation, number: int, count: int) -> Computation | None:
    """The combiner of one operand, if that reads no other."""
    if count == 1:
        return combiner
    own, result = combiner.parameters[number::count], elements(combiner.root)[number]
    result = combiner.results[number] if combiner.root.op is tuple_ else result
    is_own = all(node in own for node in post_order([result]) if node.op is parameter)
    return enclosed(combiner.name, own, result) if is_own else None


def _places(dims: Dims, indices: Instruction, updates: Dims, attrs: dict[str, Any]) -> Instruction:
    """For each update, the flat position that it goes to, or -1."""
    gathering, axis = as_gather(len(dims), updates, attrs), attrs["index_vector_dim"]
    flat = iota(dtype=np.dtype(np.int64), sizes=(math.prod(dims),), iota_dimension=0)
    places = Term(gather(movement.reshape(flat, sizes=dims), indices, **gathering))
    vectors = _vectors(indices, axis)
    batch = other_axes(len(updates), attrs["update_window_dims"])
    for component, target in enumerate(gathering["start_index_map"]):
        bounds = tuple(
            (component, component + 1, 1) if a == axis else (0, n, 1) for a, n in enumerate(vectors.dims)
        )
        starts = movement.reshape(
            movement.slice_(vectors, slice=bounds), sizes=tuple(updates[a] for a in batch)
        )
        start = Term(movement.broadcast(starts, sizes=updates, dimensions=batch))
        fits = (start >= 0) & (start <= dims[target] - gathering["slice_sizes"][target])
        places = fits.select(places, -1)
    return places.value


def _one_by_one(
    arrays: Sequence[Instruction], places: Instruction, updates: Sequence[Instruction], combiner: Computation
) -> list[Instruction]:
    """A loop that applies each update in turn, for a combiner that mixes its operands."""

    def flat(x: Instruction) -> Instruction:
        return movement.reshape(x, sizes=(x.shape.size,))

    def item(x: Instruction, at: Instruction) -> Instruction:
        return movement.reshape(movement.dynamic_slice(flat(x), at, dynamic_slice_sizes=(1,)), sizes=())

    def step(at: Instruction, *state: Instruction) -> list[Instruction]:
        place = item(places, at)
        old = [item(x, place) for x in state]
        new = elements(call(*old, *(item(u, at) for u in updates), to_apply=combiner))
        kept = [select((Term(place) < 0).value, *pair) for pair in zip(old, new)]
        return [movement.dynamic_update_slice(x, flat(value), place) for x, value in zip(state, kept)]

    results = repeated(places.shape.size, [flat(x) for x in arrays], step)
    return [movement.reshape(x, sizes=arrays[0].dims) for x in results]


EXPANDERS.update({gather: _plain_gather, scatter: _plain_scatter})
