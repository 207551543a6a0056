"""Turns each dot into a `matmul` or, where that would not pay, a multiply and a reduce.

    dot(f32[n,k] a, f32[k] v)    becomes    sum(a * broadcast(v), axis=1)

Thin and tiny products are bound by memory or by call overhead, so it is best to fuse them.
"""

import math
from functools import partial

import numpy as np

from tracejit import ops
from tracejit.hlo import Dims, Instruction, Module
from tracejit.ops.primitives.reduction import dot_axes, summed
from tracejit.ops.primitives.ufunc_calls import matmul
from tracejit.passes.lowering.blas_choice import is_generated
from tracejit.passes.rewriting.rewrite import rewrite_module
from tracejit.passes.target import Target

# A product of at most this many multiplications, or this depth, is fused.
MAX_FUSED_VOLUME = 1024
MAX_FUSED_DEPTH = 4
MIN_STACKED_ROWS = 16


def run(module: Module, target: Target) -> Module:
    return rewrite_module(module, partial(_lower, target=target))


def _lower(node: Instruction, target: Target) -> Instruction | None:
    if node.op is not ops.dot:
        return None
    if node.dtype == np.float16:  # as in NumPy, only the finished sum is rounded to float16
        wide = ops.dot(*(ops.convert(x, dtype=np.dtype(np.float32)) for x in node.operands), **node.attrs)
        return ops.convert(_lower(wide, target) or wide, dtype=node.dtype)
    lhs, rhs = node.operands
    left, right = dot_axes(len(lhs.dims), len(rhs.dims), node.attrs)
    rows, depth = (math.prod(lhs.dims[axis] for axis in axes) for axes in left[1:])
    columns = math.prod(rhs.dims[axis] for axis in right[1])
    thin = min(rows, columns) == 1 or depth <= MAX_FUSED_DEPTH or rows * depth * columns <= MAX_FUSED_VOLUME
    by_blas = target.has_blas and node.dtype.char in "fdFD"
    by_tiles = target.generates_products and (node.dtype.char in "fd" or node.dtype.kind in "iu")
    if thin or not (by_blas or by_tiles):
        return _multiply_and_reduce(node, left, right)
    batch = node.dims[: len(left[0])]
    a = ops.reshape(ops.transpose(lhs, dimensions=sum(left, ())), sizes=(*batch, rows, depth))
    b = ops.reshape(
        ops.transpose(rhs, dimensions=right[0] + right[2] + right[1]), sizes=(*batch, depth, columns)
    )
    product, leading = matmul(a, b), node.dims[: len(left[1])]
    is_stack = not batch and len(leading) > 1 and leading[-1] >= MIN_STACKED_ROWS
    if is_stack and is_generated(product, target):
        # With the dot's own dimensions, the product can run in step with the nests that read it.
        places = (len(leading) - 1, len(leading))
        b = ops.broadcast(b, sizes=(*leading[:-1], depth, columns), dimensions=places)
        product = matmul(ops.reshape(a, sizes=(*leading, depth)), b)
    return product if product.shape == node.shape else ops.reshape(product, sizes=node.dims)


def _multiply_and_reduce(node: Instruction, left: tuple[Dims, ...], right: tuple[Dims, ...]) -> Instruction:
    """Each side has its batch, free and summed axes. The terms are ordered as the operands lie in memory."""
    lhs, rhs = node.operands
    batch, rows, depth = ([(0, axis) for axis in axes] for axes in left)
    columns = [(1, axis) for axis in right[1]]
    if not columns and _minor_axis(lhs) in left[1]:
        axes = batch + depth + rows
    elif _minor_axis(rhs) in right[2]:
        axes = batch + rows + columns + depth
    else:
        axes = batch + rows + depth + columns
    sizes = tuple(node.operands[side].dims[axis] for side, axis in axes)
    paired = dict(zip(right[0] + right[2], left[0] + left[2]))
    places = (
        [axes.index((0, axis)) for axis in range(len(lhs.dims))],
        [axes.index((0, paired[axis]) if axis in paired else (1, axis)) for axis in range(len(rhs.dims))],
    )
    factors = [ops.broadcast(x, sizes=sizes, dimensions=tuple(at)) for x, at in zip(node.operands, places)]
    times = ops.and_ if node.dtype == np.bool_ else ops.multiply
    return summed(times(*factors), tuple(map(axes.index, depth)))


def _minor_axis(node: Instruction) -> int | None:
    """The dimension whose elements are neighbours in memory."""
    if not node.dims:
        return None
    if node.op is ops.transpose:
        return node.attrs["dimensions"].index(node.operands[0].shape.minor_to_major[0])
    return node.shape.minor_to_major[0]
