"""Convolutional networks. NumPy has no convolution, so these use `tracejit.ops`, which runs on it."""

import numpy as np

from benchmarks.workloads.registry import pick, workload
from tracejit import ops


def residual_block_inputs(rng, size):
    batch, side, width = pick(size, (2, 8, 8), (8, 32, 32), (16, 56, 64), (64, 56, 96))
    args = [rng.standard_normal((batch, side, side, width), dtype=np.float32)]
    for _ in range(2):
        args.append(rng.normal(0, (9 * width) ** -0.5, (3, 3, width, width)).astype(np.float32))
        args.append(rng.uniform(0.5, 1.5, width).astype(np.float32))
        args.append(rng.normal(0, 0.1, width).astype(np.float32))
    return tuple(args)


def normalised_convolution(x, kernel, scale, offset):
    y = ops.conv(x, kernel, padding="same", dim_labels="b01f_01io->b01f")
    return ops.batch_norm_training(y, scale, offset, epsilon=1e-5, feature_index=3)[0]


@workload(residual_block_inputs)
def residual_block(x, kernel1, scale1, offset1, kernel2, scale2, offset2):
    """Two 3x3 convolutions with batch norm and ReLU, a shortcut, and 2x2 max pooling."""
    y = np.maximum(normalised_convolution(x, kernel1, scale1, offset1), 0)
    y = np.maximum(normalised_convolution(y, kernel2, scale2, offset2) + x, 0)
    window = ops.window((1, 2, 2, 1), strides=(1, 2, 2, 1))
    return ops.reduce_window(y, -np.inf, window=window, to_apply=ops.maximum)
