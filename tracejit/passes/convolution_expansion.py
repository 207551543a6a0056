"""Rewrites each convolution in one canonical form, and then as direct sums or as a matrix product.

Both are made of operations that fuse, so a bias and an activation join the same loops. Row fusion gathers
the product's patches one block at a time.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tracejit import ops
from tracejit.hlo import Instruction, Module, Shape
from tracejit.hlo.window import Window, WindowAxis, label_orders
from tracejit.ops.convolutions import convolution, working_dtype
from tracejit.ops.windows import tap_bounds, windowed_dims
from tracejit.passes.fusion_costs import MAX_KERNEL_PARTS
from tracejit.passes.patterns import full_like
from tracejit.passes.rewrite import rewrite_module
from tracejit.passes.window_expansion import MAX_UNROLLED_TAPS, padded, patches

# Gives the number of the fastest among modules that compute the same thing.
Chooser = Callable[[Sequence[Module]], int]

# With fewer multiplications than the first, timing cannot repay its compilations. The second bounds a trial.
MIN_TIMED_VOLUME, MAX_TIMED_VOLUME = 1 << 20, 1 << 27
# Without timing, a product is chosen if each group has this many output features.
MIN_PRODUCT_COLUMNS = 4


class _Canonical(NamedTuple):
    """`x` is [batch, *space, group, input], already padded. `kernel` is [*taps, input, group, output]."""

    x: Instruction
    kernel: Instruction
    window: Window  # over all of `x`

    @property
    def positions(self) -> tuple[int, ...]:
        plain = tuple(axis._replace(low=0, high=0, lhs_dilate=1) for axis in self.window)
        return windowed_dims(self.x.dims, plain)

    @property
    def dims(self) -> tuple[int, ...]:
        return (*self.positions[:-1], self.kernel.dims[-1])

    def taps(self) -> list[Instruction]:
        return [ops.slice_(self.x, slice=bounds) for bounds in tap_bounds(self.window, self.positions)]

    def flat_kernel(self) -> Instruction:
        return ops.reshape(self.kernel, sizes=(math.prod(self.kernel.dims[:-2]), *self.kernel.dims[-2:]))


def run(module: Module, choose: Chooser | None = None) -> Module:
    return rewrite_module(module, functools.partial(_expand, choose=choose))


def _expand(node: Instruction, choose: Chooser | None) -> Instruction | None:
    if node.op is not convolution:
        return None
    if any(0 in each.dims for each in (node, *node.operands)):
        return full_like(node, 0)
    form, order = _canonical(node, *node.operands), label_orders(node.attrs["dim_labels"])[2]
    volume = math.prod(form.dims) * form.flat_kernel().dims[0]
    if choose is None or volume < MIN_TIMED_VOLUME:
        algorithm = _ALGORITHMS[form.dims[-1] >= MIN_PRODUCT_COLUMNS]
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
    window = (WindowAxis(), *spatial, WindowAxis(), WindowAxis())
    return _Canonical(padded(x, ops.literal(0, dtype), window), kernel, window)


def _trial(node: Instruction, algorithm: Callable[[_Canonical], Instruction], volume: int) -> Module:
    """The convolution by itself, on no more of the batch than a timing needs."""
    (lhs, rhs), axis = node.operands, label_orders(node.attrs["dim_labels"])[0][0]
    groups, dims = node.attrs.get("batch_group_count", 1), list(lhs.dims)
    dims[axis] = groups * math.ceil(dims[axis] // groups * min(MAX_TIMED_VOLUME / volume, 1))
    shapes = [Shape.array(lhs.dtype, dims), rhs.shape.without_layout()]
    return Module("trial", ops.computation("main", shapes, lambda *xs: [algorithm(_canonical(node, *xs))]))


def _direct(form: _Canonical) -> Instruction:
    """A sum of scaled slices, or a reduction over the window where those would be too many."""
    dims, kernel, inputs = form.dims, form.flat_kernel(), form.x.dims[-1]
    rank = len(dims)
    if kernel.dims[0] > MAX_UNROLLED_TAPS:
        windows = patches(form.x, form.window, form.positions)
        windows = ops.reshape(windows, sizes=(*form.positions, *form.kernel.dims[:-3]))
        # The sum's dimensions go before the features, which then fill the lanes of a vector.
        sizes = (*dims[:-2], *form.kernel.dims)
        summed = tuple(range(rank - 2, len(sizes) - 2))
        places = (*range(rank - 2), len(sizes) - 2, summed[-1], *summed[:-1])
        products = ops.multiply(
            ops.broadcast(windows, sizes=sizes, dimensions=places),
            ops.broadcast(form.kernel, sizes=sizes, dimensions=tuple(range(rank - 2, len(sizes)))),
        )
        add = ops.computation("add", [Shape(kernel.dtype)] * 2, ops.add)
        return ops.reduce(products, ops.literal(0, kernel.dtype), dimensions=summed, to_apply=add)
    values = [_element(tap, rank - 1, number) for tap in form.taps() for number in range(inputs)]
    terms = [
        ops.multiply(
            ops.broadcast(value, sizes=dims, dimensions=tuple(range(rank - 1))),
            ops.broadcast(_element(kernel, 0, number), sizes=dims, dimensions=(rank - 2, rank - 1)),
        )
        for number, value in enumerate(values)
    ]
    return functools.reduce(ops.add, terms, full_like(terms[0], 0))


def _element(x: Instruction, axis: int, number: int) -> Instruction:
    bounds = tuple((number, number + 1, 1) if n == axis else (0, size, 1) for n, size in enumerate(x.dims))
    return ops.reshape(ops.slice_(x, slice=bounds), sizes=x.dims[:axis] + x.dims[axis + 1 :])


def _product(form: _Canonical) -> Instruction:
    """Each position's patch is a row, which is multiplied by the kernel."""
    kernel, (*leading, groups, _) = form.flat_kernel(), form.dims
    rank, (depth, _, columns) = len(form.dims), kernel.dims
    if math.prod(form.kernel.dims[:-3]) <= MAX_KERNEL_PARTS:
        rows = ops.concatenate(*form.taps(), dimensions=(rank - 1,))
    else:
        order = (*range(rank - 1), *range(rank, 2 * rank), rank - 1)
        rows = ops.transpose(patches(form.x, form.window, form.positions), dimensions=order)
    if groups == 1:
        rows, kernel = ops.reshape(rows, sizes=(*leading, depth)), ops.reshape(kernel, sizes=(depth, columns))
        return ops.dot(rows, kernel, lhs_contracting_dims=(rank - 2,), rhs_contracting_dims=(0,))
    product = ops.dot(
        ops.reshape(rows, sizes=(*leading, groups, depth)),
        kernel,
        lhs_contracting_dims=(rank - 1,),
        rhs_contracting_dims=(0,),
        lhs_batch_dims=(rank - 2,),
        rhs_batch_dims=(1,),
    )
    return ops.transpose(product, dimensions=(*range(1, rank - 1), 0, rank - 1))


_ALGORITHMS = (_direct, _product)
