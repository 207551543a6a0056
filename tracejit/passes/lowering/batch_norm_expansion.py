"""Rewrites batch normalisation as sums and elementwise arithmetic.

The variance is taken about the mean, in a second pass, so that a large mean costs it no accuracy.
"""

import math

import numpy as np

from tracejit import ops
from tracejit.hlo import Instruction, Module, Shape
from tracejit.ops.composites.batch_norms import batch_norm_grad, batch_norm_inference, batch_norm_training
from tracejit.ops.composites.convolutions import working_dtype
from tracejit.ops.primitives.reduction import other_axes
from tracejit.passes.rewriting.patterns import full_like
from tracejit.passes.rewriting.rewrite import rewrite_module


def run(module: Module) -> Module:
    return rewrite_module(module, _expand)


def _expand(node: Instruction) -> Instruction | None:
    if node.op not in _FORMULAS:
        return None
    x = node.operands[0]
    operands = [ops.convert(operand, dtype=working_dtype(x.dtype)) for operand in node.operands]
    results = _FORMULAS[node.op](_Features(x.dims, **node.attrs), *operands)
    results = [ops.convert(result, dtype=x.dtype) for result in results]
    return results[0] if len(results) == 1 else ops.tuple_(*results)


class _Features:
    """Moves between an array and vectors that have a value for each of its features."""

    def __init__(self, dims: tuple[int, ...], feature_index: int, epsilon: float) -> None:
        self.dims, self.axis, self.epsilon = dims, feature_index, np.float32(epsilon)
        self.others = other_axes(len(dims), [feature_index])

    def spread(self, vector: Instruction) -> Instruction:
        return ops.broadcast(vector, sizes=self.dims, dimensions=(self.axis,))

    def total(self, x: Instruction) -> Instruction:
        add = ops.computation("add", [Shape(x.dtype)] * 2, ops.add)
        return ops.reduce(x, ops.literal(0, x.dtype), dimensions=self.others, to_apply=add)

    def share(self, total: Instruction) -> Instruction:
        return ops.divide(total, full_like(total, math.prod(self.dims[axis] for axis in self.others)))

    def shifted(self, variance: Instruction) -> Instruction:
        return ops.add(variance, full_like(variance, self.epsilon))


def _inference(features: _Features, *operands: Instruction) -> list[Instruction]:
    x, scale, offset, mean, variance = operands
    factor = features.spread(ops.divide(scale, ops.sqrt(features.shifted(variance))))
    return [ops.add(ops.multiply(ops.subtract(x, features.spread(mean)), factor), features.spread(offset))]


def _training(features: _Features, *operands: Instruction) -> list[Instruction]:
    x = operands[0]
    mean = features.share(features.total(x))
    centred = ops.subtract(x, features.spread(mean))
    variance = features.share(features.total(ops.multiply(centred, centred)))
    return [*_inference(features, *operands, mean, variance), mean, variance]


def _grad(features: _Features, *operands: Instruction) -> list[Instruction]:
    x, scale, mean, variance, gradient = operands
    centred, shifted = ops.subtract(x, features.spread(mean)), features.shifted(variance)
    of_offset, moment = features.total(gradient), features.total(ops.multiply(gradient, centred))
    slope, deviation = features.spread(ops.divide(features.share(moment), shifted)), ops.sqrt(shifted)
    level = ops.subtract(gradient, features.spread(features.share(of_offset)))
    residual = ops.subtract(level, ops.multiply(centred, slope))
    of_x = ops.multiply(residual, features.spread(ops.divide(scale, deviation)))
    return [of_x, ops.divide(moment, deviation), of_offset]


_FORMULAS = {batch_norm_inference: _inference, batch_norm_training: _training, batch_norm_grad: _grad}
