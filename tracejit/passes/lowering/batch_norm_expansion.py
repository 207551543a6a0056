"""Rewrites batch normalisation as sums and elementwise arithmetic.

    batch-norm-inference(x, scale, offset, mean, variance)
        becomes    (x - mean) * (scale / sqrt(variance + epsilon)) + offset

The variance is taken about the mean, in a second pass, so that a large mean costs it no accuracy.
"""

import math
from collections.abc import Callable

import numpy as np

from tracejit import ops
from tracejit.hlo import Instruction, Module, Op
from tracejit.ops.building.terms import Term
from tracejit.ops.composites.batch_norms import batch_norm_grad, batch_norm_inference, batch_norm_training
from tracejit.ops.composites.convolutions import working_dtype
from tracejit.ops.primitives.reduction import other_axes, summed
from tracejit.ops.primitives.structure import together
from tracejit.passes.rewriting.rewrite import rewrite_module


def run(module: Module) -> Module:
    return rewrite_module(module, _expand)


def _expand(node: Instruction) -> Instruction | None:
    if node.op not in _FORMULAS:
        return None
    x = node.operands[0]
    operands = [Term(operand).to(working_dtype(x.dtype)) for operand in node.operands]
    results = _FORMULAS[node.op](_Features(x.dims, **node.attrs), *operands)
    return together([result.to(x.dtype).value for result in results])


class _Features:
    """Moves between an array and vectors that have a value for each of its features."""

    def __init__(self, dims: tuple[int, ...], feature_index: int, epsilon: float) -> None:
        self.dims, self.axis, self.epsilon = dims, feature_index, np.float32(epsilon)
        self.others = other_axes(len(dims), [feature_index])
        self.samples = math.prod(dims[axis] for axis in self.others)

    def spread(self, vector: Term) -> Term:
        return vector.apply(ops.broadcast, sizes=self.dims, dimensions=(self.axis,))

    def total(self, x: Term) -> Term:
        return Term(summed(x.value, self.others))


def _inference(each: _Features, x: Term, scale: Term, offset: Term, mean: Term, variance: Term) -> list[Term]:
    factor = scale / (variance + each.epsilon).apply(ops.sqrt)
    return [(x - each.spread(mean)) * each.spread(factor) + each.spread(offset)]


def _training(each: _Features, x: Term, scale: Term, offset: Term) -> list[Term]:
    mean = each.total(x) / each.samples
    centred = x - each.spread(mean)
    variance = each.total(centred * centred) / each.samples
    return [*_inference(each, x, scale, offset, mean, variance), mean, variance]


def _grad(each: _Features, x: Term, scale: Term, mean: Term, variance: Term, gradient: Term) -> list[Term]:
    centred, shifted = x - each.spread(mean), variance + each.epsilon
    of_offset, moment = each.total(gradient), each.total(gradient * centred)
    slope, deviation = moment / each.samples / shifted, shifted.apply(ops.sqrt)
    residual = gradient - each.spread(of_offset / each.samples) - centred * each.spread(slope)
    return [residual * each.spread(scale / deviation), moment / deviation, of_offset]


_FORMULAS: dict[Op, Callable[..., list[Term]]] = {
    batch_norm_inference: _inference,
    batch_norm_training: _training,
    batch_norm_grad: _grad,
}
