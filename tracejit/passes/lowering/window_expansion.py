"""Rewrites `select-and-scatter`, and each `reduce-window` that is not a scan, as work on a padded array.

    reduce-window(x, add), window={size=2}    becomes    x[:-1] + x[1:]

A small window is spelt out as slices, which fuse freely. A large one is a reduction if its operation has
a known identity, and otherwise a loop over its elements.
"""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from tracejit import ops
from tracejit.hlo import Dims, Instruction, Module
from tracejit.hlo.window import Window
from tracejit.ops.building.scalar_computations import spread, vectorised
from tracejit.ops.building.terms import Term
from tracejit.ops.primitives.loops import repeated
from tracejit.ops.primitives.reduction import plain_operation
from tracejit.ops.primitives.structure import together
from tracejit.ops.primitives.windows import is_scan, padding_of, reduce_window, select_and_scatter, tap_bounds
from tracejit.passes.rewriting.patterns import full_like, uniform_value
from tracejit.passes.rewriting.rewrite import rewrite_module

MAX_UNROLLED_TAPS = 32
# Padding with the initial value is harmless where using a value twice changes nothing.
_IDEMPOTENT = (ops.maximum, ops.minimum, ops.and_, ops.or_)
_IDENTITIES = {ops.add: -0.0, ops.multiply: 1, ops.xor: 0}

Values = Sequence[Instruction]


def run(module: Module) -> Module:
    return rewrite_module(module, _expand)


def _expand(node: Instruction) -> Instruction | None:
    window = node.attrs.get("window", ())
    if node.op is select_and_scatter:
        return _select_and_scatter(node, window)
    if node.op is not reduce_window:
        return None
    arrays, initial = node.operands[: len(node.operands) // 2], node.operands[len(node.operands) // 2 :]
    if is_scan([x.shape for x in arrays], window):
        return _from_identity(node)
    dims = node.shape.arrays[0].dims
    results: Values = [spread(value, dims) for value in initial]
    if 0 not in dims:
        results = _reduced(node, arrays, initial, window)
    return together(results)


def _from_identity(scan: Instruction) -> Instruction | None:
    """The back ends may use a scan's initial value many times."""
    (x, initial), operation = scan.operands, plain_operation(scan.attrs["to_apply"])
    if operation not in _IDENTITIES or uniform_value(initial) == _IDENTITIES[operation]:
        return None
    totals = scan.with_operands([x, ops.literal(_IDENTITIES[operation], x.dtype)])
    return operation(spread(initial, x.dims), totals)


def padded(x: Instruction, filler: Instruction, window: Window) -> Instruction:
    return ops.pad(x, filler, padding=padding_of(window)) if any(map(any, padding_of(window))) else x


def patches(x: Instruction, window: Window, dims: Dims) -> Instruction:
    """A padded array's windows, which are never stored: their positions `dims`, then their own dimensions."""
    sizes, int64 = (*dims, *(axis.size for axis in window), 1), np.dtype(np.int64)

    def distances(axis: int, step: int) -> Instruction:
        counter = ops.iota(dtype=int64, sizes=sizes, iota_dimension=axis)
        return ops.multiply(counter, full_like(counter, step))

    indices = [
        ops.add(distances(number, axis.stride), distances(len(dims) + number, axis.rhs_dilate))
        for number, axis in enumerate(window)
    ]
    return ops.gather(
        x,
        ops.concatenate(*indices, dimensions=(len(sizes) - 1,)),
        offset_dims=(),
        collapsed_slice_dims=tuple(range(len(dims))),
        start_index_map=tuple(range(len(dims))),
        index_vector_dim=len(sizes) - 1,
        slice_sizes=(1,) * len(dims),
    )


def _reduced(node: Instruction, arrays: Values, initial: Values, window: Window) -> Values:
    to_apply, dims = node.attrs["to_apply"], node.shape.arrays[0].dims
    operation, totals = plain_operation(to_apply), [spread(value, dims) for value in initial]
    # A complex product has no identity that leaves infinities alone.
    if operation in (*_IDEMPOTENT, *_IDENTITIES) and (operation is ops.add or node.dtype.kind != "c"):
        filler = initial[0] if operation in _IDEMPOTENT else ops.literal(_IDENTITIES[operation], node.dtype)
        source = padded(arrays[0], filler, window)
        if math.prod(axis.size for axis in window) <= MAX_UNROLLED_TAPS:
            return _fold([source], window, totals, lambda old, new: [operation(*old, *new)])
        within = tuple(range(len(dims), 2 * len(dims)))
        total = ops.reduce(patches(source, window, dims), filler, dimensions=within, to_apply=to_apply)
        return [operation(*totals, total)]

    def step(old: Values, parts: Values) -> Values:
        root = vectorised(to_apply, [*old, *parts[1:]], dims)
        new = root.operands if root.op is ops.tuple_ else [root]
        return [ops.select(parts[0], a, b) for a, b in zip(new, old)]

    sources = [spread(ops.literal(True), arrays[0].dims), *arrays]
    return _fold([padded(x, ops.literal(0, x.dtype), window) for x in sources], window, totals, step)


def _fold(sources: Values, window: Window, state: Values, step: Callable[[Values, Values], Values]) -> Values:
    """Updates the state with what each element of the window passes over, in C order."""
    count, bounds = math.prod(axis.size for axis in window), tap_bounds(window, state[0].dims)
    if count <= MAX_UNROLLED_TAPS:
        return functools.reduce(step, ([ops.slice_(x, slice=tap) for x in sources] for tap in bounds), state)
    corner = next(bounds)
    spans = tuple(limit for _, limit, _ in corner)

    def tap(number: Instruction, *carried: Instruction) -> Values:
        rest, starts = Term(number), list[Instruction]()
        for axis in reversed(window):
            starts.insert(0, (rest % axis.size * axis.rhs_dilate).value)
            rest /= axis.size
        parts = (ops.dynamic_slice(x, *starts, dynamic_slice_sizes=spans) for x in sources)
        return step(carried, [ops.slice_(part, slice=corner) for part in parts])

    return repeated(count, state, tap)


def _select_and_scatter(node: Instruction, window: Window) -> Instruction:
    """Each window finds the flat index of its choice. If it has none, that is -1, which a scatter skips."""
    x, source, initial = node.operands
    if 0 in x.dims or 0 in source.dims:
        return spread(initial, x.dims)
    index_type = np.dtype(np.int32 if x.shape.size < 1 << 31 else np.int64)
    nowhere, zero = ops.literal(-1, index_type), ops.literal(0, x.dtype)
    places = ops.reshape(ops.iota(dtype=index_type, sizes=(x.shape.size,), iota_dimension=0), sizes=x.dims)

    def step(old: Values, new: Values) -> Values:
        keeps = vectorised(node.attrs["select"], [old[0], new[0]], source.dims)
        has_choice, is_inside = (ops.compare(at, full_like(at, 0), direction="GE") for _, at in (old, new))
        takes = ops.and_(is_inside, ops.not_(ops.and_(has_choice, keeps)))
        return [ops.select(takes, a, b) for a, b in zip(new, old)]

    sources = [padded(x, zero, window), padded(places, nowhere, window)]
    _, chosen = _fold(sources, window, [spread(value, source.dims) for value in (zero, nowhere)], step)
    flat = ops.scatter(
        spread(initial, (x.shape.size,)),
        chosen,
        source,
        update_window_dims=(),
        inserted_window_dims=(0,),
        scatter_dims_to_operand_dims=(0,),
        index_vector_dim=len(source.dims),
        to_apply=node.attrs["scatter"],
        unique_indices=all(axis.stride >= axis.size for axis in window),
    )
    return ops.reshape(flat, sizes=x.dims)
