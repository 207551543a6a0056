"""Programs for the ablation alone. Each is written to need a pass that the workloads rarely do."""

import numpy as np

from benchmarks.workloads import Workload
from benchmarks.workloads.registry import pick
from tracejit import ops


def vectors(rng, size):
    return tuple(rng.random((2, pick(size, 1000, 50_000, 1_000_000))))


def invariant_rate(x, y):
    for _ in range(100):
        x = x * np.exp(-np.sin(y)) + 1
    return x


def state_and_diagnostic(x, y):
    if x[0] > 0.5:
        return np.sqrt(x).sum(), np.sin(y).sum()
    return np.log1p(x).sum(), np.cos(y).sum()


def unused_diagnostic(x, y):
    return state_and_diagnostic(x, y)[0]


def coefficients_made_outside(x, y):
    half, one, two = np.full(x.shape, 0.5), np.ones(x.shape), np.full(x.shape, 2.0)
    while x.max() < 3.999:
        x = (x * half + two) * one
    return x


def twin_states(x, y):
    a = b = x
    while a[0] < 50:
        a, b = a + np.cos(a) ** 2 + 1, b + np.cos(b) ** 2 + 1
    return a + b


def branches_that_agree(x, y):
    if y[0] > 0.5:
        a, b = np.tanh(np.sin(y)), np.tanh(np.sin(y))
    else:
        a, b = np.exp(np.cos(y)), np.exp(np.cos(y))
    return np.sin(a) * x + np.sin(b)


def rarely_needed(x, y):
    spread = np.tanh(np.sin(y)).sum()
    if x[0] > 2:
        return np.sort(x)[0] * spread
    return x.sum()


def updates_through_a_view(x, y):
    doubled = 2 * x
    rows = doubled.reshape(-1, 10)
    for step in range(100):
        rows[step, 0] += y[step]
        doubled[step * 3] *= 0.5
    return doubled


def sorted_by_key(x, y):
    return ops.sort(x, y, dimensions=(0,), to_apply=lambda a, b, c, d: a < b)


PROBES = {
    function.__name__: Workload("probe", function, vectors)
    for function in (
        invariant_rate,
        unused_diagnostic,
        coefficients_made_outside,
        twin_states,
        branches_that_agree,
        rarely_needed,
        updates_through_a_view,
        sorted_by_key,
    )
}
