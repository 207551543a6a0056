"""Nests that read along one axis and write along another run in tiles, which are turned in registers."""

from collections.abc import Sequence

from tracejit.codegen import transforms
from tracejit.codegen.expressions import Expr, adjacent_runs
from tracejit.codegen.llvm import Value
from tracejit.codegen.loop_ir import Axis, Nest
from tracejit.hlo.index import Atom
from tracejit.passes.target import Target

# This many neighbours are read at once, and each goes to a copy of the body.
DEPTH = 8
MAX_UNROLLED_COST = 48
# A tile reads and writes runs so short that this many fill the second level of cache.
CACHED_RUNS = 512


def _crossing(nest: Nest) -> tuple[Axis, Axis, int] | None:
    """The axis along which a load is contiguous, that along which the stores are, and the load's itemsize."""
    if nest.reductions or nest.is_ordered or not nest.stores:
        return None
    target, axes = nest.stores[0].target, [axis for axis in nest.axes if axis.size >= DEPTH]
    for written in (axis for axis in axes if target.stride(axis.variable) == target.dtype.itemsize):
        for load in (x for x in nest.loads if _is_far(x, written.variable)):
            for read in (axis for axis in axes if load.stride(axis.variable) == load.dtype.itemsize):
                return read, written, load.dtype.itemsize
    return None


def _is_far(load: Expr, counter: Atom) -> bool:
    return load.spacing(counter) > DEPTH * load.dtype.itemsize


def tiled(nest: Nest, target: Target) -> list[tuple[Nest, dict[Atom, int]]]:
    """Nests that do the same, each with how much of its two innermost axes one tile takes."""
    if (crossing := _crossing(nest)) is None:
        return [(nest, {})]
    read, written, itemsize = crossing
    others = [axis for axis in nest.axes if axis not in (read, written)]
    nest = nest.with_axes([*others, read, written])
    run = max(target.second_cache_bytes // CACHED_RUNS // itemsize, DEPTH)
    if nest.cost > MAX_UNROLLED_COST or transforms.cuts(nest, read.variable):
        return [(nest, {read.variable: run, written.variable: run})]
    whole = read.size - read.size % DEPTH
    jammed = transforms.jam(transforms.section(nest, read, 0, whole), len(others), DEPTH)
    parts = [(jammed, {jammed.axes[-2].variable: run // DEPTH, written.variable: run})]
    return parts + ([(transforms.section(nest, read, whole, read.size), {})] if whole < read.size else [])


def neighbours(loads: Sequence[Expr], counter: Atom) -> dict[Expr, list[Expr]]:
    """For each load that has them, the loads beside it whose lanes come from the same short runs."""
    return adjacent_runs((x for x in loads if _is_far(x, counter)), lambda _: [DEPTH])


def concatenated(vectors: Sequence[Value], count: int) -> Sequence[Value]:
    """Joins neighbours in pairs until `count` vectors are left."""
    while len(vectors) > count:
        vectors = [a.shuffle(range(2 * a.type.lanes), b) for a, b in zip(vectors[::2], vectors[1::2])]
    return vectors


def turned(runs: Sequence[Value]) -> Sequence[Value]:
    """The vectors of the first, second and later elements of `DEPTH` or more runs."""
    vectors = concatenated(runs, DEPTH)
    for _ in range(DEPTH.bit_length() - 1):
        pairs = list(zip(vectors[::2], vectors[1::2]))
        vectors = [a.shuffle(range(odd, 2 * a.type.lanes, 2), b) for odd in (0, 1) for a, b in pairs]
    return vectors
