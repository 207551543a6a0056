"""Python loops over slices whose length changes from trip to trip."""

import numpy as np

from benchmarks.workloads.registry import pick, workload


def dominant_matrix(rng, n):
    return rng.uniform(-1, 1, (n, n)) + n * np.eye(n)


def forward_substitution_inputs(rng, size):
    n = pick(size, 40, 500, 4000)
    return np.tril(dominant_matrix(rng, n)), rng.normal(size=n)


@workload(forward_substitution_inputs)
def forward_substitution(lower, b):
    """Solve a lower triangular system row by row."""
    x = np.zeros_like(b)
    for i in range(len(b)):
        x[i] = (b[i] - lower[i, :i] @ x[:i]) / lower[i, i]
    return x


def doolittle_lu_inputs(rng, size):
    return (dominant_matrix(rng, pick(size, 20, 120, 500)),)


@workload(doolittle_lu_inputs)
def doolittle_lu(matrix):
    """Both triangular factors in one array, each entry from a dot product."""
    a = matrix.copy()
    n = len(a)
    for i in range(n):
        for j in range(i):
            a[i, j] = (a[i, j] - a[i, :j] @ a[:j, j]) / a[j, j]
        for j in range(i, n):
            a[i, j] -= a[i, :i] @ a[:i, j]
    return a


def rank_one_elimination_inputs(rng, size):
    return (dominant_matrix(rng, pick(size, 20, 200, 800)),)


@workload(rank_one_elimination_inputs)
def rank_one_elimination(matrix):
    """Gaussian elimination that updates the whole trailing block at each step."""
    a = matrix.copy()
    for k in range(len(a) - 1):
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= a[k + 1 :, k, None] * a[k, k + 1 :]
    return a


def levinson_durbin_inputs(rng, size):
    n = pick(size, 30, 600, 6000)
    return (rng.uniform(0.5, 0.9) ** np.arange(n + 1) * np.cos(0.3 * np.arange(n + 1)),)


@workload(levinson_durbin_inputs)
def levinson_durbin(correlation):
    """The coefficients of a linear predictor, from a signal's autocorrelation."""
    order = len(correlation) - 1
    weights = np.zeros(order)
    error = correlation[0]
    for k in range(order):
        reflection = (correlation[k + 1] - weights[:k] @ np.flip(correlation[1 : k + 1])) / error
        weights[:k] -= reflection * np.flip(weights[:k])
        weights[k] = reflection
        error *= 1 - reflection * reflection
    return weights


def sparse_rows_inputs(rng, size):
    rows = pick(size, 50, 4000, 100_000)
    starts = np.sort(np.concatenate([[0, 16 * rows], rng.integers(0, 16 * rows, rows - 1)]))
    return starts, rng.integers(0, rows, 16 * rows), rng.normal(size=16 * rows), rng.normal(size=rows)


@workload(sparse_rows_inputs)
def sparse_rows(starts, columns, entries, x):
    """A compressed sparse matrix times a vector, with one dot product for each row."""
    y = np.empty(len(starts) - 1)
    for row in range(len(y)):
        first, last = starts[row], starts[row + 1]
        y[row] = entries[first:last] @ x[columns[first:last]]
    return y


def triangle_covariance_inputs(rng, size):
    return (rng.normal(size=pick(size, (50, 40), (300, 200), (1200, 800))),)


@workload(triangle_covariance_inputs)
def triangle_covariance(samples):
    """A covariance matrix, of which only one triangle is computed."""
    count, width = samples.shape
    centred = samples - samples.mean(axis=0)
    covariance = np.zeros((width, width))
    for i in range(width):
        row = centred[:, i] @ centred[:, i:] / (count - 1)
        covariance[i, i:] = row
        covariance[i:, i] = row
    return covariance


def binomial_put_inputs(rng, size):
    return rng.uniform(90, 110), 100.0, 0.03, 0.25, pick(size, 40, 1000, 10_000)


@workload(binomial_put_inputs)
def binomial_put(spot, strike, rate, volatility, steps):
    """An American put on a tree that loses one node at each step back in time."""
    up = np.exp(volatility / np.sqrt(steps))
    growth = np.exp(rate / steps)
    p = (growth - 1 / up) / (up - 1 / up)
    prices = spot * up ** np.arange(-steps, steps + 1, 2)
    values = np.maximum(strike - prices, 0)
    for _ in range(steps):
        prices = prices[:-1] * up
        values = np.maximum((p * values[1:] + (1 - p) * values[:-1]) / growth, strike - prices)
    return values
