"""Slices whose length changes do only the work of that length, and give NumPy's results."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tracejit import jit
from tracejit.codegen.loop_ir import Loop, Nest


def total(x, at):
    return x[at[0] : at[1]].sum(), x[at[0] : at[1]] @ x[at[0] : at[1]]


def spread(x, at):
    part = x[at[0] : at[1]]
    squares = part * part % 7
    x[at[0] : at[1]] = squares - squares.sum()


def mirror(x, at):
    x[at[0] : at[1]] += x[at[0] : at[1]][::-1]


def every_third(x, at):
    x[at[1] : at[0] : -3] *= 2


def block(x, at):
    a = x.reshape(100, -1)
    i, j = at[0] % 100, at[1] % 100
    a[i + 1 :, j + 1 :] -= np.outer(a[i + 1 :, j], a[i, j + 1 :])


def products(x, at):
    a = x.reshape(100, -1)
    i, j = at[0] % 100, at[1] % 100
    a[i:, 0] = a[i:, j:] @ a[0, j:]
    a[0, j:] = a[i:, j:].sum(axis=0)


FUNCTIONS = [total, spread, mirror, every_third, block, products]
COMPILED = {function: jit(function, strict=True) for function in FUNCTIONS}
SIZE = 120_000
bounds = st.integers(-SIZE - 2, SIZE + 2) | st.integers(-40, 40)


@pytest.mark.parametrize("function", FUNCTIONS)
@given(start=bounds, length=st.integers(0, 40) | st.integers(0, SIZE))
def test_any_bounds(function, start, length):
    at = np.resize([start, start + length], 100)  # too long to be specialised on
    got, want = (np.arange(SIZE) % 5.0 for _ in range(2))
    assert COMPILED[function](got, at) == function(want, at)
    np.testing.assert_array_equal(got, want)
    assert COMPILED[function].cache_info().fallbacks == 0


def loops_in(statements):
    for statement in statements:
        yield from [statement] if isinstance(statement, Loop) else []
        yield from [] if isinstance(statement, Nest) else loops_in(statement.body)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_no_loop_runs_over_the_padding(function):
    program = COMPILED[function].lower(np.zeros(SIZE), np.zeros(100, int)).compile()._executable.program
    stages = [stage for kernel in program.kernels for phase in kernel for stage in phase.stages]
    loops = [loop for stage in stages for loop in loops_in(stage)]
    assert loops
    assert all(loop.axis.run_lengths is None for loop in loops), program.loop_text()
