"""Rewrites gathers and scatters with batching dimensions or several operands as plain ones."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.hlo import Computation, Instruction, post_order
from tracejit.ops.building.scalar_computations import spread
from tracejit.ops.building.terms import Term
from tracejit.ops.composites.calls import repeated
from tracejit.ops.primitives import gather_scatter
from tracejit.ops.primitives.control import elements, enclosed
from tracejit.ops.primitives.reduction import other_axes

Dims = tuple[int, ...]


def _vectors(indices: Instruction, vector_dim: int) -> Instruction:
    """In s64, and with a dimension for the components."""
    wide = Term(indices).apply(ops.minimum, 2**63 - 1) if indices.dtype == np.uint64 else Term(indices)
    dims = (*indices.dims, 1) if vector_dim == len(indices.dims) else indices.dims
    return ops.reshape(wide.to(np.int64).value, sizes=dims)


def _unbatched(indices: Instruction, attrs: dict[str, Any], names: Sequence[str]) -> Instruction:
    """Each batching dimension becomes one more component of the index. Updates `attrs` to match."""
    in_operand, in_indices, collapsed, index_map = names
    batching, counted = attrs.pop(in_operand, ()), attrs.pop(in_indices, ())
    if not batching:
        return indices
    axis = attrs["index_vector_dim"]
    vectors = _vectors(indices, axis)
    sizes = (*vectors.dims[:axis], 1, *vectors.dims[axis + 1 :])
    counts = [ops.iota(dtype=vectors.dtype, sizes=sizes, iota_dimension=each) for each in counted]
    attrs[collapsed], attrs[index_map] = (
        tuple(sorted(attrs[collapsed] + batching)),
        attrs[index_map] + batching,
    )
    return ops.concatenate(vectors, *counts, dimensions=(axis,))


def plain_gather(x: Instruction, indices: Instruction, **attrs: Any) -> Instruction | None:
    names = (
        "operand_batching_dims",
        "start_indices_batching_dims",
        "collapsed_slice_dims",
        "start_index_map",
    )
    if attrs.keys().isdisjoint(names[:2]):
        return None
    if 0 in (dims := ops.gather(x, indices, **attrs).dims):
        return spread(ops.literal(0, x.dtype), dims)
    indices = _unbatched(indices, attrs, names)
    return ops.gather(x, indices, **attrs)


def plain_scatter(*operands: Instruction, to_apply: Computation, **attrs: Any) -> Instruction | None:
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
        results = [
            ops.scatter(x, indices, u, to_apply=c, **attrs) for x, u, c in zip(arrays, updates, combiners)
        ]
    else:
        results = _one_by_one(
            arrays, _places(arrays[0].dims, indices, updates[0].dims, attrs), updates, to_apply
        )
    return results[0] if count == 1 else ops.tuple_(*results)


def _own_combiner(combiner: Computation, number: int, count: int) -> Computation | None:
    """The combiner of one operand, if that reads no other."""
    if count == 1:
        return combiner
    own, result = combiner.parameters[number::count], elements(combiner.root)[number]
    result = combiner.results[number] if combiner.root.op is ops.tuple_ else result
    is_own = all(node in own for node in post_order([result]) if node.op is ops.parameter)
    return enclosed(combiner.name, own, result) if is_own else None


def _places(dims: Dims, indices: Instruction, updates: Dims, attrs: dict[str, Any]) -> Instruction:
    """For each update, the flat position that it goes to, or -1."""
    gathering, axis = gather_scatter.as_gather(len(dims), updates, attrs), attrs["index_vector_dim"]
    flat = ops.iota(dtype=np.dtype(np.int64), sizes=(math.prod(dims),), iota_dimension=0)
    places, vectors = (
        Term(ops.gather(ops.reshape(flat, sizes=dims), indices, **gathering)),
        _vectors(indices, axis),
    )
    batch = other_axes(len(updates), attrs["update_window_dims"])
    for component, target in enumerate(gathering["start_index_map"]):
        bounds = tuple(
            (component, component + 1, 1) if a == axis else (0, n, 1) for a, n in enumerate(vectors.dims)
        )
        starts = ops.reshape(ops.slice_(vectors, slice=bounds), sizes=tuple(updates[a] for a in batch))
        start = Term(ops.broadcast(starts, sizes=updates, dimensions=batch))
        places = ((start >= 0) & (start <= dims[target] - gathering["slice_sizes"][target])).select(
            places, -1
        )
    return places.value


def _one_by_one(
    arrays: Sequence[Instruction], places: Instruction, updates: Sequence[Instruction], combiner: Computation
) -> list[Instruction]:
    def flat(x: Instruction) -> Instruction:
        return ops.reshape(x, sizes=(x.shape.size,))

    def item(x: Instruction, at: Instruction) -> Instruction:
        return ops.reshape(ops.dynamic_slice(flat(x), at, dynamic_slice_sizes=(1,)), sizes=())

    def step(at: Instruction, *state: Instruction) -> list[Instruction]:
        place = item(places, at)
        old = [item(x, place) for x in state]
        new = elements(ops.call(*old, *(item(u, at) for u in updates), to_apply=combiner))
        kept = [ops.select((Term(place) < 0).value, *pair) for pair in zip(old, new)]
        return [ops.dynamic_update_slice(x, flat(value), place) for x, value in zip(state, kept)]

    results = repeated(places.shape.size, [flat(x) for x in arrays], step)
    return [ops.reshape(x, sizes=arrays[0].dims) for x in results]
