"""Spells out reductions over a few elements, such as three coordinates, so that they fuse freely.

sum(f32[n,3] x, axis=1)    becomes    0 + x[:, 0] + x[:, 1] + x[:, 2]
"""

import itertools
import math

from tracejit import ops
from tracejit.hlo import Instruction, Module
from tracejit.ops.building.scalar_computations import apply_to_arrays
from tracejit.ops.primitives.reduction import other_axes
from tracejit.ops.primitives.structure import together
from tracejit.passes.lowering.flatten import forward_tuple_element
from tracejit.passes.rewriting.rewrite import rewrite_module

# NumPy also adds fewer than eight numbers in order, so these sums have its very bits.
MAX_UNROLLED = 7


def run(module: Module) -> Module:
    return rewrite_module(module, _unroll)


def _unroll(node: Instruction) -> Instruction | None:
    if node.op is ops.get_tuple_element:
        return forward_tuple_element(node)
    if node.op is not ops.reduce:
        return None
    dims, reduced, count = node.operands[0].dims, node.attrs["dimensions"], len(node.operands) // 2
    if math.prod(dims[axis] for axis in reduced) > MAX_UNROLLED:
        return None
    kept = tuple(dims[axis] for axis in other_axes(len(dims), reduced))
    totals = [ops.broadcast(initial, sizes=kept, dimensions=()) for initial in node.operands[count:]]
    ranges = [
        [(start, start + 1, 1) for start in range(size)] if axis in reduced else [(0, size, 1)]
        for axis, size in enumerate(dims)
    ]
    for window in itertools.product(*ranges):
        parts = [ops.reshape(ops.slice_(x, slice=window), sizes=kept) for x in node.operands[:count]]
        totals = apply_to_arrays(node.attrs["to_apply"], totals + parts, kept)
    return together(totals)
