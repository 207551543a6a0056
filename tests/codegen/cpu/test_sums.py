"""Float sums, whose error must not grow with their length."""

import numpy as np
import pytest

from tests.ops.arrays import assert_same
from tests.ops.compiled import compiled

SUMS = {
    "all": ((1_000_003,), lambda x: x.sum()),
    "rows": ((20, 20_001), lambda x: x.sum(axis=1)),
    "columns": ((20_001, 33), lambda x: x.sum(axis=0)),
    "narrow columns": ((100_001, 3), lambda x: x.sum(axis=0)),
    "short runs": ((50_001, 4), lambda x: x[:, 1:].sum()),
    "outer and inner": ((300, 30, 17), lambda x: x.sum(axis=(0, 2))),
    "joined": ((100_001,), lambda x: np.concatenate([x[:1], x * 2, x[::2]]).sum()),
    "across a row kernel": ((20_001, 16), lambda x: (x * (x.max(axis=1, keepdims=True) > 0)).sum(axis=0)),
}


@pytest.mark.parametrize("name", SUMS)
def test_long_sums_are_as_accurate_as_pairwise_sums(name):
    """NumPy's pairwise sum is off by up to 2 eps on such data, and its column sums by hundreds."""
    dims, total = SUMS[name]
    uniform = np.random.default_rng(0).random(dims, np.float32)
    code = compiled(total, uniform)
    for x in (uniform, np.full_like(uniform, 0.1)):
        exact = total(x.astype(np.float64))
        assert np.max(abs(code(x) - exact) / exact) <= 2 * np.finfo(np.float32).eps


def test_small_terms_after_a_large_one_count():
    x = np.ones((20_000, 16), np.float32)
    x[0] = 2**24
    assert abs(compiled(lambda x: x.sum(axis=0), x)(x) - (2.0**24 + 19_999)).max() <= 16


@pytest.mark.parametrize("length", [1000, 30_000, 1_000_000])
def test_terms_that_all_round_away_lose_no_more_than_in_numpy(length):
    x = np.full(length, np.finfo(np.float32).eps / 2, np.float32)
    x[0] = 1
    exact = x.sum(dtype=np.float64)
    assert abs(compiled(lambda x: x.sum(), x)(x) - exact) <= abs(x.sum() - exact)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("rows", [3, 21, 20_001])
def test_special_values(rows, dtype):
    def sums(x):
        return x.sum(), x.sum(axis=0), x.sum(axis=1)

    code, top = compiled(sums, np.zeros((rows, 9), dtype)), np.finfo(dtype).max
    for values in ([-0.0], [np.inf], [np.inf, -np.inf], [np.nan], [top, top], [-np.inf, 1], [top, -top]):
        for start in (0, rows - len(values)):
            x = np.full((rows, 9), -0.0, dtype)
            x[start : start + len(values), 0] = values
            with np.errstate(all="ignore"):
                for got, want in zip(code(x), sums(x)):
                    assert_same(got, want)
