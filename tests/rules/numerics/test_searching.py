"""Searching sorted tables, counting, and piecewise functions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.rules import strategies as draws
from tests.rules.harness import check, program
from tests.rules.strategies import arrays

LENGTHS = st.sampled_from([3, 1, 2, 12, 20, 21, 42, 64, 100]).map(lambda length: (length,))
FLOATS = st.sampled_from([np.float64, np.float32])


def around(values):
    """The values, their neighbours, and what lies halfway between them."""
    with np.errstate(all="ignore"):
        nearby = [
            np.nextafter(values, np.inf),
            np.nextafter(values, -np.inf),
            values[1:] / 2 + values[:-1] / 2,
        ]
    return np.concatenate([values, *nearby, np.array([np.nan, np.inf, -np.inf], nearby[0].dtype)])


def ascending(a):
    return np.sort(np.where(a == a, a, np.ones_like(a)))


@given(arrays(shape=LENGTHS | st.just((0,))), draws.operands((3, 5)), st.sampled_from(["left", "right"]))
def test_searchsorted(a, keys, side):
    check(program(f"np.searchsorted(a, b, {side!r}), a.searchsorted(a[::-1], {side!r})"), np.sort(a), keys)
    check(program(f"np.searchsorted(a, b, {side!r}, c)"), a, keys, np.argsort(a), may_refuse=not a.size)


def test_every_place_in_tables_of_every_length():
    for length in (*range(0, 90, 7), 20, 41, 83, 1000):
        check(program("np.searchsorted(a, b)"), np.arange(length) * 2, np.arange(-1, 2 * length + 1))


@pytest.mark.parametrize("source", ["np.searchsorted(a, b)", "np.interp(b, a, a * a)"])
@pytest.mark.parametrize("table", [[1, 5, 2, 3, 0, 4, 9], [1, 2, np.nan, 3, 4]])
def test_unsorted_tables_are_left_to_numpy(source, table):
    assert not check(program(source), np.array(table, float), np.arange(9.0), may_refuse=True)


@given(arrays("iuf", LENGTHS), draws.operands((3, 5)), st.booleans(), st.sampled_from([1, -1]))
def test_digitize(bins, x, right, step):
    bins = ascending(bins)
    step = step if float(bins[0]) < float(bins[-1]) else 1
    check(program(f"np.digitize(b, a, {right}), np.digitize(a, a, {right})"), bins[::step], x)


@given(LENGTHS, st.sampled_from(["special", "ordinary"]), st.data())
def test_interp(shape, values, data):
    xp, fp = ascending(data.draw(arrays("if", shape, values))), data.draw(arrays("bif", shape, values))
    ends = data.draw(st.sampled_from(["", "left=-1", "d, nan", "right=d"]))
    source = f"np.interp(a, b, c, {ends}), np.interp(d, b, c)"
    check(program(source), around(xp.astype(float)), xp, fp, data.draw(draws.numbers("if")))


@given(arrays("f", (19,), "ordinary"))
def test_periodic_interp(x):
    check(program("np.interp(a, b, b * b, period=2.5)"), x, np.array([7.2, -1.0, 0.3, 3.5]))


@pytest.mark.parametrize("length", [5, 12, 300])
def test_compiled_searches(length):
    rng = np.random.default_rng(length)
    xp, fp = np.sort(rng.normal(size=length)), rng.normal(size=length)
    check(program("np.interp(a, b, c), np.searchsorted(b, a)"), around(xp), xp, fp, compiled=True)


@given(st.lists(st.integers(0, 9), min_size=1), st.sampled_from([0, 4, 10, 30]), st.data())
def test_bincount(x, least, data):
    weights = data.draw(st.none() | arrays(shape=(len(x),)))
    check(program(f"np.bincount(a, b, {least})"), np.array(x, data.draw(draws.dtypes("bi"))), weights)


def test_bincount_of_a_negative_number():
    check(program("np.bincount(a, minlength=3)"), np.array([1, -1]))


@given(FLOATS, st.sampled_from([1, 7, 10, 33]), st.sampled_from([(0, 1), (-0.3, 2.9), (1000.1, 1000.7)]))
def test_values_at_the_edges_of_equal_bins(dtype, count, limits):
    x = around(np.linspace(*limits, count + 1, dtype=dtype))
    check(program(f"np.histogram(a, {count}, {limits}), np.histogram(a[:-3], {count})"), x)
    check(program(f"np.histogram(a, {count}, (b, c))"), x, *map(dtype, limits))


@given(arrays("iuf", values="ordinary"), st.booleans(), st.data())
def test_histogram(a, density, data):
    a = a % 100 if a.dtype.kind != "f" else a
    weights = data.draw(st.none() | arrays("f", a.shape, "whole"))
    check(program(f"np.histogram(a, 5, (b, c), {density})"), a, np.int64(-3), 40)
    check(program(f"np.histogram(a, 6, density={density}, weights=b)"), a, weights)


@given(arrays("iuf"), arrays("iuf", st.sampled_from([(2,), (5,), (40,)])), st.booleans())
def test_histogram_with_edges(a, edges, density):
    check(program(f"np.histogram(a, b, density={density}), np.histogram(b, b)"), a, ascending(edges))


@pytest.mark.parametrize("options", ["0", "3, (2, 1)", "3, (0, inf)", "[3, 1]", "2.5", "9, (1, 1 + 3e-16)"])
def test_bad_bins(options):
    check(program(f"np.histogram(a, {options})"), np.arange(4.0))


@given(
    arrays("f", (19, 2), "ordinary"),
    st.sampled_from(["3", "(2, 4)", "[-1, 0, 0.5, 3]", "[3, [0, 1, 1]]", "4, [(-1, 1), None]"]),
    st.sampled_from(["", "density=True", "weights=b"]),
    arrays("if", (19,), "whole"),
)
def test_histograms_of_points(a, bins, option, weights):
    check(program(f"np.histogram2d(a[:, 0], a[:, 1], {bins}, {option})"), a, weights)
    check(program(f"np.histogramdd(a, {bins}, {option})"), a, weights)


def test_compiled_histograms():
    source = "np.histogram(a, 50), np.histogram2d(a, a[::-1], 5, [(-1, 1), (0, 2)])"
    check(program(source), np.random.default_rng(0).normal(size=70_001), compiled=True)


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_lookups_in_small_tables(dtype):
    """These permute registers, where the processor can."""
    tables = [np.arange(length, dtype=dtype) * 3 for length in (2, 9, 17, 33, 64, 65, 128)]
    source = "[(t[b % len(t)], t[::-2][b[:5] % (len(t) // 2)]) for t in a]"
    check(program(source), tables, np.arange(3001), compiled=True)


def test_piecewise_functions():
    source = "np.piecewise(a, [a < 2, a > 0.5], [lambda x, k: x - x.max() * k, lambda x, k: k / x, 7], 3)"
    assert check(program(source), np.array([4, np.nan, 1, -3, 0, 9]))
    skipped = "calls = []\nnp.piecewise(a, [a < 0], [lambda x: calls.append(1) or x, np.sqrt]), len(calls)"
    check(program(skipped), np.arange(4.0), may_refuse=True)
