"""Batch normalisation. As in XLA, `epsilon` is rounded to float32, and the variance is the biased one."""

from collections.abc import Sequence

import numpy as np

from tracejit.hlo import Kind, Op, Shape
from tracejit.ops.building.shape_checks import require, require_axes, require_same_dtype
from tracejit.ops.composites.convolutions import working_dtype
from tracejit.ops.primitives.elementwise import Array
from tracejit.ops.primitives.reduction import other_axes


def _feature_shape(x: Shape, vectors: Sequence[Shape], feature_index: int) -> Shape:
    require(working_dtype(x.dtype).kind == "f", "takes real floating-point arrays")
    require_same_dtype(x, *vectors)
    require_axes([feature_index], x.rank)
    count = x.dims[feature_index]
    require(
        all(v.dims == (count,) for v in vectors), f"needs vectors with one value for each of {count} features"
    )
    return Shape(x.dtype, (count,))


def _inference_shape(x: Shape, *vectors: Shape, epsilon: float, feature_index: int) -> Shape:
    """Normalises each feature of `x`. The vectors are the scale, offset, mean and variance."""
    _feature_shape(x, vectors, feature_index)
    return x.without_layout()


def _training_shape(x: Shape, scale: Shape, offset: Shape, *, epsilon: float, feature_index: int) -> Shape:
    """Normalises each feature by its own mean and variance, and gives the result and those two."""
    vector = _feature_shape(x, [scale, offset], feature_index)
    return Shape.tuple_of([x.without_layout(), vector, vector])


def _grad_shape(x: Shape, *others: Shape, epsilon: float, feature_index: int) -> Shape:
    """From the scale, mean, variance and output's gradient: the gradients of `x`, scale and offset."""
    vector = _feature_shape(x, others[:-1], feature_index)
    require(others[-1].without_layout() == x.without_layout(), "the gradient must have the array's shape")
    return Shape.tuple_of([x.without_layout(), vector, vector])


def _aligned(feature_index: int, x: Array, *others: Array) -> list[Array]:
    """In the working type, and with each vector ready to broadcast."""
    axes = other_axes(x.ndim, [feature_index])
    wide = [a.astype(working_dtype(a.dtype), copy=False) for a in (x, *others)]
    return [a if a.ndim == x.ndim else np.expand_dims(a, axes) for a in wide]


def _total(x: Array, feature_index: int) -> Array:
    """Summed as float64, since NumPy adds along an outer axis in order."""
    total: Array = x.sum(other_axes(x.ndim, [feature_index]), np.float64, keepdims=True).astype(x.dtype)
    return total


def _inference(*operands: Array, epsilon: float, feature_index: int) -> Array:
    x, scale, offset, mean, variance = _aligned(feature_index, *operands)
    result: Array = (x - mean) * (scale / np.sqrt(variance + np.float32(epsilon))) + offset
    return result


def _training(*operands: Array, epsilon: float, feature_index: int) -> tuple[Array, ...]:
    x, scale, offset = _aligned(feature_index, *operands)
    count = x.size // max(scale.size, 1)
    mean = _total(x, feature_index) / count
    variance = _total(np.square(x - mean), feature_index) / count
    result = _inference(x, scale, offset, mean, variance, epsilon=epsilon, feature_index=feature_index)
    return tuple(a.astype(operands[0].dtype, copy=False) for a in (result, mean.ravel(), variance.ravel()))


def _grad(*operands: Array, epsilon: float, feature_index: int) -> tuple[Array, ...]:
    x, scale, mean, variance, gradient = _aligned(feature_index, *operands)
    count, shifted = x.size // max(scale.size, 1), variance + np.float32(epsilon)
    of_offset, moment = _total(gradient, feature_index), _total(gradient * (x - mean), feature_index)
    of_x = (gradient - of_offset / count - (x - mean) * (moment / count / shifted)) * (
        scale / np.sqrt(shifted)
    )
    results = of_x, (moment / np.sqrt(shifted)).ravel(), of_offset.ravel()
    return tuple(a.astype(operands[0].dtype, copy=False) for a in results)


batch_norm_inference = Op("batch-norm-inference", Kind.OPAQUE, _inference_shape, _inference, 5, domain="f")
batch_norm_training = Op("batch-norm-training", Kind.OPAQUE, _training_shape, _training, 3, domain="f")
batch_norm_grad = Op("batch-norm-grad", Kind.OPAQUE, _grad_shape, _grad, 5, domain="f")
