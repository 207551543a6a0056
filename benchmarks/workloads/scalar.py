"""Python loops over single elements, as people write them for Numba."""

import math

import numpy as np

from benchmarks.workloads.registry import pick, workload


def edit_distance_inputs(rng, size):
    n, m = pick(size, (40, 50), (250, 300), (1000, 1100))
    return rng.integers(0, 4, n, dtype=np.uint8), rng.integers(0, 4, m, dtype=np.uint8)


@workload(edit_distance_inputs)
def edit_distance(a, b):
    """The fewest insertions, deletions and substitutions between two DNA sequences."""
    n, m = len(a), len(b)
    table = np.zeros((n + 1, m + 1), dtype=np.int64)
    table[:, 0] = np.arange(n + 1)
    table[0, :] = np.arange(m + 1)
    for i in range(1, n + 1):
        for j in range(1, m + 1):
            cost = 0 if a[i - 1] == b[j - 1] else 1
            table[i, j] = min(table[i - 1, j] + 1, table[i, j - 1] + 1, table[i - 1, j - 1] + cost)
    return table[n, m]


def knapsack_inputs(rng, size):
    n, capacity = pick(size, (20, 150), (100, 1200), (400, 6000))
    return rng.integers(1, capacity // 8, n), rng.uniform(1, 100, n), capacity


@workload(knapsack_inputs)
def knapsack(weights, values, capacity):
    """The best total value for each weight limit, taking an item at most once."""
    best = np.zeros(capacity + 1)
    for weight, value in zip(weights, values):
        for room in range(capacity, weight - 1, -1):
            taken = best[room - weight] + value
            if taken > best[room]:
                best[room] = taken
    return best


def cholesky_inputs(rng, size):
    n = pick(size, 24, 90, 280)
    root = rng.normal(size=(n, n))
    return (root @ root.T / n + np.eye(n),)


@workload(cholesky_inputs)
def cholesky(matrix):
    """The lower triangular factor of a positive definite matrix, row by row."""
    n = matrix.shape[0]
    lower = np.zeros((n, n))
    for i in range(n):
        for j in range(i + 1):
            rest = matrix[i, j]
            for k in range(j):
                rest -= lower[i, k] * lower[j, k]
            if i == j:
                lower[i, j] = math.sqrt(rest)
            else:
                lower[i, j] = rest / lower[j, j]
    return lower


def biquad_cascade_inputs(rng, size):
    radius, angle = rng.uniform(0.6, 0.9, 4), rng.uniform(0.3, 2.5, 4)
    gain = 1 - radius
    sections = np.stack([gain, gain / 2, -gain, -2 * radius * np.cos(angle), radius**2], axis=1)
    return sections, rng.normal(size=pick(size, 500, 15_000, 300_000))


@workload(biquad_cascade_inputs)
def biquad_cascade(sections, signal):
    """Pass a signal through a chain of second-order recursive filters."""
    state = np.zeros((len(sections), 2))
    out = np.empty_like(signal)
    for t in range(len(signal)):
        x = signal[t]
        for s in range(len(sections)):
            y = sections[s, 0] * x + state[s, 0]
            state[s, 0] = sections[s, 1] * x - sections[s, 3] * y + state[s, 1]
            state[s, 1] = sections[s, 2] * x - sections[s, 4] * y
            x = y
        out[t] = x
    return out


def sparse_product_inputs(rng, size):
    n = pick(size, 300, 10_000, 250_000)
    starts = np.zeros(n + 1, dtype=np.int32)
    np.cumsum(rng.permutation(np.arange(n) % 21), out=starts[1:])
    count = starts[-1]
    return starts, rng.integers(0, n, count, dtype=np.int32), rng.normal(size=count), rng.normal(size=n)


@workload(sparse_product_inputs)
def sparse_product(starts, columns, entries, x):
    """A matrix in compressed sparse rows, some of them empty, times a vector."""
    y = np.empty(len(starts) - 1)
    for row in range(len(y)):
        total = 0.0
        for k in range(starts[row], starts[row + 1]):
            total += entries[k] * x[columns[k]]
        y[row] = total
    return y


def gauss_seidel_inputs(rng, size):
    ny, nx, sweeps = pick(size, (20, 26, 4), (80, 100, 10), (280, 340, 15))
    return rng.random((ny, nx)), rng.normal(size=(ny, nx)), 0.01, sweeps


@workload(gauss_seidel_inputs)
def gauss_seidel(u, source, h, sweeps):
    """Relax a Poisson equation in place, and give the largest change of the last sweep."""
    ny, nx = u.shape
    change = 0.0
    for _ in range(sweeps):
        change = 0.0
        for i in range(1, ny - 1):
            for j in range(1, nx - 1):
                new = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] - h * h * source[i, j])
                change = max(change, abs(new - u[i, j]))
                u[i, j] = new
    return change


def pair_histogram_inputs(rng, size):
    return rng.uniform(0, 10, (pick(size, 50, 280, 1100), 3)), 10.0, 64


@workload(pair_histogram_inputs)
def pair_histogram(pos, box, n_bins):
    """Count the pairs of particles at each distance, up to half the side of a periodic box."""
    counts = np.zeros(n_bins, dtype=np.int64)
    width = box / 2 / n_bins
    for i in range(len(pos)):
        for j in range(i + 1, len(pos)):
            squared = 0.0
            for axis in range(3):
                gap = abs(pos[i, axis] - pos[j, axis])
                if gap > box / 2:
                    gap = box - gap
                squared += gap * gap
            index = int(math.sqrt(squared) / width)
            if index >= n_bins:
                continue
            counts[index] += 1
    return counts


def connected_components_inputs(rng, size):
    n = pick(size, 1000, 30_000, 600_000)
    return rng.integers(0, n, (n * 3 // 4, 2)), n


def find_root(parent, node):
    while parent[node] != node:
        parent[node] = parent[parent[node]]
        node = parent[node]
    return node


@workload(connected_components_inputs)
def connected_components(edges, n_nodes):
    """Label each node of a graph with the smallest node that it is connected to."""
    parent = np.arange(n_nodes)
    for k in range(len(edges)):
        a, b = find_root(parent, edges[k, 0]), find_root(parent, edges[k, 1])
        parent[max(a, b)] = min(a, b)
    for node in range(n_nodes):
        parent[node] = parent[parent[node]]
    return parent


def kepler_orbits_inputs(rng, size):
    n = pick(size, 500, 15_000, 400_000)
    return rng.uniform(0, 2 * np.pi, n), rng.uniform(0, 0.8, n), 1e-12


@workload(kepler_orbits_inputs)
def kepler_orbits(mean_anomaly, eccentricity, tol):
    """Solve Kepler's equation for each orbit by Newton's method."""
    anomaly = np.empty_like(mean_anomaly)
    for i in range(len(anomaly)):
        e = eccentricity[i]
        angle = mean_anomaly[i] + e * math.sin(mean_anomaly[i])
        for _ in range(50):
            step = (angle - e * math.sin(angle) - mean_anomaly[i]) / (1 - e * math.cos(angle))
            angle -= step
            if abs(step) < tol:
                break
        anomaly[i] = angle
    return anomaly


def running_median_inputs(rng, size):
    return rng.normal(size=pick(size, 200, 6000, 120_000)).astype(np.float32), 9


@workload(running_median_inputs)
def running_median(signal, width):
    """The median of each window of a float32 signal, by insertion sort."""
    out = np.empty(len(signal) - width + 1, dtype=signal.dtype)
    window = np.empty(width, dtype=signal.dtype)
    for start in range(len(out)):
        for filled in range(width):
            value = signal[start + filled]
            slot = filled
            while slot > 0 and window[slot - 1] > value:
                window[slot] = window[slot - 1]
                slot -= 1
            window[slot] = value
        out[start] = window[width // 2]
    return out
