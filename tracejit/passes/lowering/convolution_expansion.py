"""Rewrites each convolution in one canonical form, and then as direct sums or as a matrix product.

    convolution(x, w)    becomes    x[0:n] * w[0] + x[1:n+1] * w[1] + ...    or    dot(patches(x), w)

Both are made of operations that fuse, so a bias and an activation join the same loops. Row fusion gathers
the product's patches one block at a time.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tracejit import ops
from tracejit.hlo import Dims, Instruction, Module, Shape
from tracejit.hlo.window import Window, WindowAxis, label_orders
from tracejit.ops.composites.convolutions import convolution, working_dtype
from tracejit.ops.primitives.reduction import other_axes, summed
from tracejit.ops.primitives.windows import tap_bounds, windowed_dims
from tracejit.passes.fusion.fusion_costs import MAX_KERNEL_PARTS
from tracejit.passes.lowering.dot_lowering import MIN_STACKED_ROWS
from tracejit.passes.lowering.window_expansion import MAX_UNROLLED_TAPS, padded, patches
from tracejit.passes.rewriting.patterns import full_like
from tracejit.passes.rewriting.rewrite import rewrite_module

# Gives the number of the fastest among modules that compute the same thing.
Chooser = Callable[[Sequence[Module]], int]

# With fewer multiplications than the first, timing cannot repay its compilations. The second bounds a trial.
MIN_TIMED_VOLUME, MAX_TIMED_VOLUME = 1 << 20, 1 << 27
# Without timing, a product is chosen if each group has this many output features.
MIN_PRODUCT_COLUMNS = 4


class _Canonical(NamedTuple):
    """`x` is [batch, *space, group, input], and `kernel` is [*taps, input, group, output], unreversed."""

    x: Instruction
    kernel: Instruction
    window: Window  # over the batch and space

    @property
    def positions(self) -> Dims:
        return windowed_dims(self.x.dims[:-2], self.window)

    @property
    def depth(self) -> int:
        """How many terms each sum has."""
        return math.prod(self.kernel.dims[:-2])


def run(module: Module, choose: Chooser | None = None) -> Module:
    return rewrite_module(module, functools.partial(_expand, choose=choose))


def _expand(node: Instruction, choose: Chooser | None) -> Instruction | None:
    if node.op is not convolution:
        return None
    if any(0 in each.dims for each in (node, *node.operands)):
        return full_like(node, 0)
    form, order = _canonical(node, *node.operands), label_orders(node.attrs["dim_labels"])[2]
    volume = node.shape.size * form.depth
    is_depthwise = form.kernel.dims[-3] == form.kernel.dims[-1] == 1  # it has no matrices to multiply
    if choose is None or volume < MIN_TIMED_VOLUME or is_depthwise:
        algorithm = _product if form.kernel.dims[-1] >= MIN_PRODUCT_COLUMNS else _direct
    else:
        algorithm = _ALGORITHMS[choose([_trial(node, each, volume) for each in _ALGORITHMS])]
    merged = ops.reshape(algorithm(form), sizes=tuple(node.dims[axis] for axis in order))
    return ops.convert(ops.transpose(merged, dimensions=tuple(np.argsort(order).tolist())), dtype=node.dtype)


def _canonical(node: Instruction, lhs: Instruction, rhs: Instruction) -> _Canonical:
    dtype, orders = working_dtype(node.dtype), label_orders(node.attrs["dim_labels"])
    x, kernel = (ops.transpose(ops.convert(a, dtype=dtype), dimensions=o) for a, o in zip((lhs, rhs), orders))
    spatial, batch_groups = node.attrs.get("window", ()), node.attrs.get("batch_group_count", 1)
    groups = batch_groups * node.attrs.get("feature_group_count", 1)
    if batch_groups > 1:
        x = ops.reshape(x, sizes=(groups, x.dims[0] // groups, *x.dims[1:]))
        x = ops.transpose(x, dimensions=(*range(1, len(spatial) + 2), 0, len(spatial) + 2))
    else:
        x = ops.reshape(x, sizes=(*x.dims[:-1], groups, x.dims[-1] // groups))
    kernel = ops.reverse(kernel, dimensions=tuple(n for n, axis in enumerate(spatial) if axis.rhs_reversal))
    kernel = ops.reshape(kernel, sizes=(*kernel.dims[:-1], groups, kernel.dims[-1] // groups))
    return _Canonical(x, kernel, (WindowAxis(), *spatial))


def _trial(node: Instruction, algorithm: Callable[[_Canonical], Instruction], volume: int) -> Module:
    """The convolution by itself, on no more of the batch than a timing needs."""
    (lhs, rhs), axis = node.operands, label_orders(node.attrs["dim_labels"])[0][0]
    groups, dims = node.attrs.get("batch_group_count", 1), list(lhs.dims)
    dims[axis] = groups * math.ceil(dims[axis] // groups * min(MAX_TIMED_VOLUME / volume, 1))
    shapes = [Shape.array(lhs.dtype, dims), rhs.shape.without_layout()]
    return Module("trial", ops.computation("main", shapes, lambda *xs: [algorithm(_canonical(node, *xs))]))


def _taps(x: Instruction, window: Window) -> list[Instruction]:
    """For each place in the window, the slice of the padded array that passes under it."""
    source, dims = padded(x, ops.literal(0, x.dtype), window), windowed_dims(x.dims, window)
    return [ops.slice_(source, slice=bounds) for bounds in tap_bounds(window, dims)]


def _patches(x: Instruction, window: Window) -> Instruction:
    return patches(padded(x, ops.literal(0, x.dtype), window), window, windowed_dims(x.dims, window))


def _direct(form: _Canonical) -> Instruction:
    """A sum of scaled slices, or a reduction over the window where those would be too many."""
    (x, kernel, _), window = form, (*form.window, WindowAxis(), WindowAxis())
    dims = (*form.positions, *kernel.dims[-2:])
    rank = len(dims)
    if form.depth <= MAX_UNROLLED_TAPS:
        weights = ops.reshape(kernel, sizes=(form.depth, *dims[-2:]))
        values = [_element(tap, rank - 1, n) for tap in _taps(x, window) for n in range(x.dims[-1])]
        terms = [
            ops.multiply(
                ops.broadcast(value, sizes=dims, dimensions=tuple(range(rank - 1))),
                ops.broadcast(_element(weights, 0, number), sizes=dims, dimensions=(rank - 2, rank - 1)),
            )
            for number, value in enumerate(values)
        ]
        return functools.reduce(ops.add, terms, full_like(terms[0], 0))
    # What follows the sum's dimensions fills the lanes of a vector: the features, and if they are few a row.
    first = rank - 3 if math.prod(dims[-2:]) < MIN_PRODUCT_COLUMNS else rank - 2
    sizes = (*dims[:first], *kernel.dims[:-2], *dims[first:])
    terms_at = tuple(range(first, first + rank - 2))
    kept = other_axes(len(sizes), terms_at)
    windows = ops.reshape(_patches(x, window), sizes=(*form.positions, *x.dims[-2:], *kernel.dims[:-3]))
    products = ops.multiply(
        ops.broadcast(windows, sizes=sizes, dimensions=(*kept[:-1], terms_at[-1], *terms_at[:-1])),
        ops.broadcast(kernel, sizes=sizes, dimensions=(*terms_at, *kept[-2:])),
    )
    return summed(products, terms_at)


def _element(x: Instruction, axis: int, number: int) -> Instruction:
    bounds = tuple((number, number + 1, 1) if n == axis else (0, size, 1) for n, size in enumerate(x.dims))
    return ops.reshape(ops.slice_(x, slice=bounds), sizes=x.dims[:axis] + x.dims[axis + 1 :])


def _product(form: _Canonical) -> Instruction:
    """Each position's patch is a row, which is multiplied by its group's kernel."""
    (x, kernel, window), (groups, columns) = form, form.kernel.dims[-2:]
    last, leading = len(window), (groups,) if groups > 1 else ()
    x = ops.transpose(x, dimensions=(last, *range(last), last + 1))
    x = ops.reshape(x, sizes=(*leading, *x.dims[1:]))
    kernel = ops.transpose(ops.reshape(kernel, sizes=(form.depth, groups, columns)), dimensions=(1, 0, 2))
    kernel = ops.reshape(kernel, sizes=(*leading, form.depth, columns))
    window, rank = (*(WindowAxis() for _ in leading), *window, WindowAxis()), len(x.dims)
    if math.prod(axis.size for axis in window) <= MAX_KERNEL_PARTS:
        rows = ops.concatenate(*_taps(x, window), dimensions=(rank - 1,))
    else:
        order = (*range(rank - 1), *range(rank, 2 * rank), rank - 1)
        rows = ops.transpose(_patches(x, window), dimensions=order)
        rows = ops.reshape(rows, sizes=(*leading, *form.positions, form.depth))
    if not leading and not 1 < form.positions[-1] < MIN_STACKED_ROWS:
        return ops.dot(rows, kernel, lhs_contracting_dims=(rank - 1,), rhs_contracting_dims=(0,))
    # As a batch of products it needs no reshape, which would keep the patches out of its row fusion.
    batch, places = tuple(range(rank - 2)), (*range(len(leading)), rank - 2, rank - 1)
    product = ops.dot(
        rows,
        ops.broadcast(kernel, sizes=(*rows.dims[:-2], form.depth, columns), dimensions=places),
        lhs_contracting_dims=(rank - 1,),
        rhs_contracting_dims=(rank - 2,),
        lhs_batch_dims=batch,
        rhs_batch_dims=batch,
    )
    return ops.transpose(product, dimensions=(*range(1, rank - 1), 0, rank - 1)) if leading else product


_ALGORITHMS = (_direct, _product)
