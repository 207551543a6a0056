"""Failed allocations, huge arrays, and the ends of buffers."""

import mmap
import resource
from pathlib import Path

import numpy as np
import pytest

from tests.ops.compiled import assert_matches_numpy
from tests.rules.harness import program
from tests.trust.guards import guarding_results
from tests.trust.processes import isolated, long_running
from tracejit import jit, release_memory

HUGE = (1 << 31) + 4099
TAILS = {
    "map": "a[1:] += b[:-1]\na * b, a.astype(np.int8), b > 2",
    "reduction": "a.sum(), a.max(0), b.sum(1), b.argmax(), b.cumsum(1)",
    "gather": "a[c], b[:, c], b.ravel()[c - 1], a[b > 2]",
    "scatter": "a[c] = 3\nnp.add.at(b, (c, c), 1)\nNone",
    "transpose": "a.T.copy(), b[::-1, ::-1] + 1",
    "interleaved": "x = a.ravel()\nx[2::3] + x[:-2:3], x[1::2] * 2, x[::-4] + 1",
    "stencil": "np.pad(a, 1)[2:, :-2] + np.roll(b, 1, 1)",
    "product": "a @ b.T, a.T @ b, a @ b[0]",
}


def check_tails(dtype, dims):
    rng = np.random.default_rng(0)
    for name, source in TAILS.items():
        a, b = rng.integers(0, 7, (2, *dims)).astype(dtype)
        indices = np.r_[rng.integers(0, min(dims), 17), 0, -1]
        print(name, dtype, dims, flush=True)
        with guarding_results():
            assert_matches_numpy(program(source), a.copy(), b.copy(), indices)


@isolated
def test_no_kernel_strays_past_either_end():
    check_tails("float32", (37, 67))


@long_running
@isolated
def test_no_kernel_strays_for_other_types_and_sizes():
    for dtype in ("int8", "int32", "float64"):
        for dims in ((3, 5), (7, 17), (129, 3), (515, 259)):
            check_tails(dtype, dims)


def test_an_impossible_allocation_is_a_memory_error():
    jitted, x = jit(program("a += 1\nnp.full(1 << 55, a[0])"), strict=True), np.ones(3)
    for _ in range(2):
        with pytest.raises(MemoryError):
            jitted(x)
    assert x.tolist() == [1, 1, 1]


def check_recovery(last):
    x, indices = np.ones(3), np.arange(20)
    compiled = jit(function := program(f"a += 1\n{last}")).lower(x, indices).compile()
    release_memory()
    limits = resource.getrlimit(resource.RLIMIT_AS)
    used = int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE
    resource.setrlimit(resource.RLIMIT_AS, (used + (16 << 20), limits[1]))
    try:
        with pytest.raises(MemoryError):
            compiled(x, indices)
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)
    assert x.tolist() == [1, 1, 1]
    assert np.array_equal(compiled(x, indices), function(np.ones(3), indices)) and x.tolist() == [2, 2, 2]


@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="reads /proc")
@isolated
def test_a_call_works_again_once_there_is_memory():
    """In a new process, whose heap has no large free block that would escape the limit."""
    check_recovery("np.full(1 << 23, a[0])")
    check_recovery("(np.arange(1 << 23) * a[0]).cumsum()[::-1][b]")


def sparse(size):
    """Zeros that take no memory until they are written, with a few other values near the end."""
    x = np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE), np.int8)
    x[[5, -70, -3, -1]] = 1, 2, 9, 4
    return x


@pytest.mark.parametrize("size", [HUGE, 2 * HUGE])
def test_indices_past_two_billion(size):
    function = program(
        "a[-9:] += 1\na[b] += 2\na[c] += 3\nrows = a[-(1 << 31) :].reshape(1 << 11, -1)\n"
        "a[b], a[c - 2], a[:: 1 << 20] + 1, rows[:, -3] * 2, rows[b % 2048, -1], rows.T[-5:].sum(0)"
    )
    args = size - np.arange(1, 80, 3), size - 1
    for got, want in zip(jit(function, strict=True)(sparse(size), *args), function(sparse(size), *args)):
        np.testing.assert_array_equal(got, want, strict=True)


@long_running
def test_loops_of_more_than_two_billion_steps():
    x = sparse(HUGE)
    totals = program("a.sum(), a.argmax(), (a == 0).sum(), a[::-1].argmax()")
    assert jit(totals, strict=True)(x) == (16, HUGE - 3, HUGE - 4, 2)
    assert jit(program("np.flatnonzero(a > 1)"), strict=True)(x).tolist() == [HUGE - 70, HUGE - 3, HUGE - 1]
    result = jit(program("a[::-1] + 1"), strict=True)(x)
    assert result[[0, 2, 69, -6, -1]].tolist() == [5, 10, 3, 2, 1] and result.min() == 1
