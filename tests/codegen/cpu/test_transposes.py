"""Nests that cross two axes run in tiles, and argmax needs no test for ties inside its loop."""

import numpy as np
import pytest

from tracejit import jit


def crossed(a, b):
    b += a.swapaxes(-1, -2)
    return np.ascontiguousarray(a.swapaxes(-1, -2)[..., ::-1])


@pytest.mark.parametrize(
    ("dtype", "shape"),
    [("f8", (300, 523)), ("f4", (3, 37, 700)), ("u1", (2100, 67)), ("?", (24, 40)), ("i2", (9, 8))],
)
def test_transposed_reads(dtype, shape):
    a, b = (np.random.default_rng(seed).integers(0, 3, shape).astype(dtype) for seed in (0, 1))
    got, want = (b.swapaxes(-1, -2).copy() for _ in range(2))
    np.testing.assert_array_equal(jit(crossed, strict=True)(a, got), crossed(a, want))
    np.testing.assert_array_equal(got, want)


def test_a_large_transpose_gathers_nothing():
    compiled = jit(lambda a: a.T.copy()).lower(np.zeros((512, 520))).compile()
    assert "gather" not in compiled.assembly()


@pytest.mark.parametrize("size", [37, 5003, 300_001])
def test_argmax_finds_the_first(size):
    extremes = jit(lambda x: (x.argmax(), x.argmin()), strict=True)
    ties = np.random.default_rng(0).integers(0, 9, size).astype("f4")
    for x in (ties, np.where(ties == 4, np.nan, ties), np.full(size, -np.inf, "f4"), np.sort(ties)):
        assert extremes(x) == (x.argmax(), x.argmin())
