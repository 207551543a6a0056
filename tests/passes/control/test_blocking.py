"""Loops over independent rows run block by block, and no others do."""

import signal

import numpy as np
import pytest

from tracejit import jit
from tracejit.passes.memory.buffer_assignment import assign, is_blocked
from tracejit.passes.pipeline import optimise


def sweeps(a, b):
    x = np.zeros_like(a)
    for k in range(1, a.shape[1]):
        x[:, k] = a[:, k] - x[:, k - 1] / b[:, k]
    for k in range(a.shape[1] - 2, -1, -1):
        x[:, k] += x[:, k + 1] * 0.5
    return x


def columns(a, b):
    x, y = a.T.copy(), np.arange(len(a)) / 7
    for k in range(1, len(x)):
        x[k] = x[k - 1] * y + b[:, k]
    return x


def ensemble(a, b):
    state, hits, time = a[:, :3].copy(), np.zeros(len(a), int), 0.0
    for step in range(90):
        x, y, z = state.T
        state = np.stack([y, z, (x * y + time) % 1], axis=1)
        if step % 7 == 3:
            state[z > 0.5] = b[z > 0.5, :3]
        hits += state.max(axis=1) > 0.9
        time += 0.25
    return state, hits, time


def in_place_with_a_table(a, b):
    table = b[0].copy()
    for _ in range(300):
        a[...] = table[(a * 1000).astype(int) % len(table)] * a % 1
    return a


def nested_in_time(a, b):
    for _ in range(60):
        a = sweeps(a - a.max(), b) / 64
    return a


def coupled(a, b):
    x = a.copy()
    for k in range(1, a.shape[1]):
        x[:, k] = x[::-1, k - 1] * 0.5 + b[:, k]
    return x


def normalised(a, b):
    for _ in range(300):
        a = a / a.max() + b
    return a


def diffusing(a, b):
    for _ in range(300):
        a = (np.roll(a, 1, 0) + np.roll(a, 1, 1)) / 2
    return a


BLOCKED = [sweeps, columns, ensemble, in_place_with_a_table, nested_in_time]


@pytest.mark.parametrize("rows", [1024, 1531])
@pytest.mark.parametrize("function", [*BLOCKED, coupled, normalised, diffusing])
def test_results_keep_their_bits(function, rows):
    a, b = np.random.default_rng(0).uniform(1, 2, (2, rows, 67))
    compiled = jit(function).lower(a, b).compile()
    assert ("block_length" in compiled.as_text()) == (function in BLOCKED)
    np.testing.assert_equal(compiled(a.copy(), b), function(a.copy(), b))
    assert compiled.hits == 1


def test_rows_lie_side_by_side_even_where_another_axis_is_as_long_as_a_block():
    def smoothed(a):
        for _ in range(300):
            a = (a + np.roll(a, 1, 0)) / 2
        return a

    module = optimise(jit(smoothed).lower(np.ones((16, 64)))._program.module)
    (blocks,) = filter(is_blocked, assign(module).steps)
    (inner,) = (step for step in blocks.bodies[0] if step.bodies)
    assert [x.strides for x in inner.results if x.shape.dims == (16, 16)] == [(128, 8)]


def test_a_signal_handler_that_raises_stops_every_thread():
    def interrupt(*_):
        raise KeyboardInterrupt

    def spin(x):
        for _ in range(10**15):
            x = 1 - x * x
        return x

    x = np.zeros(20_000)
    compiled = jit(spin).lower(x).compile()
    assert "block_length" in compiled.as_text()
    previous = signal.signal(signal.SIGALRM, interrupt)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        with pytest.raises(KeyboardInterrupt):
            compiled(x)
    finally:
        signal.signal(signal.SIGALRM, previous)
