"""Convolution in any number of dimensions."""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tracejit.hlo import Instruction, Kind, Op, Shape
from tracejit.hlo.window import SPATIAL_LABELS, Window, WindowAxis, label_orders
from tracejit.ops.building.shape_checks import require
from tracejit.ops.composites.composite import shorthand
from tracejit.ops.primitives import windows
from tracejit.ops.primitives.elementwise import Array
from tracejit.ops.primitives.windows import taps, windowed_dims


def working_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    """Narrow floats are summed as float32, and only the result is rounded."""
    dtype = np.dtype(dtype)
    return dtype if dtype.kind in "biu" or dtype.itemsize >= 4 else np.dtype(np.float32)


def _orders(lhs: Shape, rhs: Shape, dim_labels: str) -> list[tuple[int, ...]]:
    orders = label_orders(dim_labels)
    require(lhs.rank == rhs.rank == len(orders[0]), f"{dim_labels} is for arrays of rank {len(orders[0])}")
    return orders


def _convolution_shape(
    lhs: Shape,
    rhs: Shape,
    *,
    window: Window = (),
    dim_labels: str,
    feature_group_count: int = 1,
    batch_group_count: int = 1,
    dtype: DTypeLike,
) -> Shape:
    """XLA's general convolution, which `conv` calls more briefly. The products are summed as `dtype`.

    Each group of input features, or of the batch, makes its own run of output features.
    """
    orders, groups = _orders(lhs, rhs, dim_labels), feature_group_count * batch_group_count
    fits = all(np.can_cast(working_dtype(x.dtype), working_dtype(dtype), "same_kind") for x in (lhs, rhs))
    require(fits and np.dtype(dtype).kind != "b", f"cannot sum their products as {np.dtype(dtype)}")
    batch, *lengths, features = (lhs.dims[axis] for axis in orders[0])
    *sizes, inputs, outputs = (rhs.dims[axis] for axis in orders[1])
    require(min(feature_group_count, batch_group_count) == 1, "group counts are positive, and one must be 1")
    require(
        features == inputs * feature_group_count,
        f"the input has {features} features, but the kernel takes {feature_group_count} groups of {inputs}",
    )
    require(batch % batch_group_count == 0, f"a batch of {batch} does not split into {groups} groups")
    require(outputs % groups == 0, f"{outputs} output features do not split into {groups} groups")
    dims = (batch // batch_group_count, *windowed_dims(tuple(lengths), window), outputs)
    require([axis.size for axis in window] == sizes, f"the window's sizes must be the kernel's, {sizes}")
    return Shape.array(dtype, [dims[axis] for axis in np.argsort(orders[2])])


def _convolution(lhs: Array, rhs: Array, *, dim_labels: str, dtype: DTypeLike, **attrs: Any) -> Array:
    orders, window = label_orders(dim_labels), attrs.get("window", ())
    batch_groups = attrs.get("batch_group_count", 1)
    groups = attrs.get("feature_group_count", 1) * batch_groups
    x, kernel = (a.transpose(order).astype(working_dtype(dtype)) for a, order in zip((lhs, rhs), orders))
    kernel = np.flip(kernel, tuple(number for number, axis in enumerate(window) if axis.rhs_reversal))
    whole = (WindowAxis(), *window, WindowAxis())
    results = []
    parts = np.split(x, groups, axis=0 if batch_groups > 1 else -1)
    for part, weights in zip(parts, np.split(kernel, groups, axis=-1)):
        dims = windowed_dims(part.shape, whole)[:-1]
        total = np.zeros((math.prod(dims), weights.shape[-1]), x.dtype)
        for values, tap in zip(taps(part, 0, whole), np.ndindex(weights.shape[:-2])):
            total += values.reshape(len(total), -1) @ weights[tap]
        results.append(total.reshape(*dims, weights.shape[-1]))
    return np.concatenate(results, axis=-1).transpose(np.argsort(orders[2]))


convolution = Op("convolution", Kind.OPAQUE, _convolution_shape, _convolution, 2, domain="iufc")


def _conv_attributes(
    lhs: Shape,
    rhs: Shape,
    *,
    strides: Any = 1,
    padding: Any = "valid",
    lhs_dilation: Any = 1,
    rhs_dilation: Any = 1,
    reversal: Any = False,
    dim_labels: str | None = None,
    feature_group_count: int = 1,
    batch_group_count: int = 1,
) -> dict[str, Any]:
    spatial = SPATIAL_LABELS[: max(lhs.rank - 2, 0)]
    dim_labels = dim_labels or f"bf{spatial}_oi{spatial}->bf{spatial}"
    left, right, _ = _orders(lhs, rhs, dim_labels)
    window = windows.window(
        [rhs.dims[axis] for axis in right[:-2]],
        strides,
        padding,
        lhs_dilation=lhs_dilation,
        rhs_dilation=rhs_dilation,
        reversal=reversal,
        over=[lhs.dims[axis] for axis in left[1:-1]],
    )
    counts = {"feature_group_count": feature_group_count, "batch_group_count": batch_group_count}
    return {"window": window, "dim_labels": dim_labels, "dtype": lhs.dtype, **counts}


@functools.wraps(_conv_attributes, assigned=())  # a record's attributes are read from this signature
def _conv_shape(lhs: Shape, rhs: Shape, **attrs: Any) -> Shape:
    """Convolves a batch with a kernel, which is not flipped. The settings are those of `window`.

    By default the batch is [batch, feature, *space] and the kernel [output, input, *taps].
    """
    return _convolution_shape(lhs, rhs, **_conv_attributes(lhs, rhs, **attrs))


def _conv(lhs: Instruction, rhs: Instruction, **attrs: Any) -> Instruction:
    return convolution(lhs, rhs, **_conv_attributes(lhs.shape, rhs.shape, **attrs))


conv = shorthand("conv", _conv_shape, _conv, arity=2)
