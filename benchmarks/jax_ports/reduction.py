"""The reduction workloads, rewritten for JAX."""

import jax
import jax.numpy as jnp
from jax import lax

from benchmarks.jax_ports.registry import port


@port()
def masked_softmax(scores, lengths, temperature):
    valid = jnp.arange(scores.shape[-1]) < lengths[:, None]
    return jax.nn.softmax(jnp.where(valid[:, None, :], scores / temperature, -jnp.inf), axis=-1)


@port()
def nearest_centroid(points, centroids):
    dist = jnp.linalg.norm(points[:, None, :] - centroids[None, :, :], axis=2)
    return jnp.argmin(dist, axis=1), jnp.sum(dist.min(axis=1) ** 2)


@port()
def nbody_forces(pos, mass, G, softening):
    sep = pos[None, :, :] - pos[:, None, :]
    inv_r = jnp.where(jnp.eye(len(pos), dtype=bool), 0.0, lax.rsqrt(jnp.sum(sep**2, axis=-1) + softening**2))
    acc = G * jnp.sum(sep * (mass * inv_r**3)[:, :, None], axis=1)
    return acc, -0.5 * G * jnp.sum(jnp.outer(mass, mass) * inv_r)


@port()
def column_moments(data):
    mean = data.mean(axis=0)
    std = data.std(axis=0, ddof=1)
    z = (data - mean) / std
    skew = jnp.mean(z**3, axis=0)
    kurt = jnp.mean(z**4, axis=0) - 3.0
    return mean, std, skew, kurt, len(data) / 6 * (skew**2 + kurt**2 / 4)
