"""Reductions mixed with broadcasting."""

import numpy as np

from benchmarks.workloads.registry import pick, workload


def masked_softmax_inputs(rng, size):
    batch, rows, cols = pick(size, (3, 20, 100), (12, 200, 300), (24, 600, 750), (96, 1000, 750))
    return (
        rng.standard_normal((batch, rows, cols), dtype=np.float32) * 3,
        rng.integers(cols // 2, cols + 1, batch),
        0.8,
    )


@workload(masked_softmax_inputs)
def masked_softmax(scores, lengths, temperature):
    """Softmax over the last axis of padded float32 sequences."""
    valid = np.arange(scores.shape[-1]) < lengths[:, None]
    z = np.where(valid[:, None, :], scores / temperature, -np.inf)
    z -= z.max(axis=-1, keepdims=True)
    e = np.exp(z)
    return e / e.sum(axis=-1, keepdims=True)


def nearest_centroid_inputs(rng, size):
    n, k, d = pick(size, (200, 7, 3), (5000, 12, 5), (100_000, 25, 6), (1_000_000, 25, 6))
    centroids = rng.normal(0, 3, (k, d))
    return centroids[rng.integers(0, k, n)] + rng.normal(size=(n, d)), centroids


@workload(nearest_centroid_inputs)
def nearest_centroid(points, centroids):
    """The assignment step of k-means: labels and inertia."""
    points = np.asarray(points)
    dist = np.sqrt(((points[:, None, :] - centroids[None, :, :]) ** 2).sum(axis=2))
    labels = np.argmin(dist, axis=1)
    inertia = np.sum(dist.min(axis=1) ** 2)
    return labels, inertia


def nbody_forces_inputs(rng, size):
    n = pick(size, 45, 300, 1500, 6000)
    return rng.normal(size=(n, 3)), rng.uniform(0.5, 1.5, n) / n, 1.0, 0.05


@workload(nbody_forces_inputs)
def nbody_forces(pos, mass, G, softening):
    """Direct-sum gravitational accelerations and total potential energy."""
    sep = pos[np.newaxis, :, :] - pos[:, np.newaxis, :]
    r2 = np.sum(sep**2, axis=-1) + softening**2
    inv_r = 1.0 / np.sqrt(r2)
    np.fill_diagonal(inv_r, 0.0)
    acc = G * np.sum(sep * (mass * inv_r**3)[:, :, np.newaxis], axis=1)
    energy = -0.5 * G * np.sum(np.outer(mass, mass) * inv_r)
    return acc, energy


def column_moments_inputs(rng, size):
    n, p = pick(size, (100, 11), (1000, 45), (12_000, 130), (150_000, 130))
    return (rng.gamma(3.0, 2.0, (n, p)) + rng.normal(0, 5, p),)


@workload(column_moments_inputs)
def column_moments(data):
    """Mean, standard deviation, skewness, kurtosis and Jarque-Bera statistic of every column."""
    data = np.asarray(data, dtype=np.float64)
    n = len(data)
    mean = data.mean(axis=0)
    std = data.std(axis=0, ddof=1)
    z = (data - mean) / std
    skew = np.mean(z**3, axis=0)
    kurt = np.mean(z**4, axis=0) - 3.0
    return mean, std, skew, kurt, n / 6 * (skew**2 + kurt**2 / 4)
