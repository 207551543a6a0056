"""The network workloads, rewritten for JAX."""

import jax
import jax.numpy as jnp
from jax import lax

from benchmarks.jax_ports.registry import port


def normalised_convolution(x, kernel, scale, offset):
    y = lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
    return (y - y.mean((0, 1, 2))) * (scale * lax.rsqrt(y.var((0, 1, 2)) + 1e-5)) + offset


@port()
def residual_block(x, kernel1, scale1, offset1, kernel2, scale2, offset2):
    y = jax.nn.relu(normalised_convolution(x, kernel1, scale1, offset1))
    y = jax.nn.relu(normalised_convolution(y, kernel2, scale2, offset2) + x)
    return lax.reduce_window(y, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
