"""Arrays whose length depends on data: selections by masks, and slices with run-time bounds."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tracejit
from tests.rules.harness import assert_refused, check, program
from tests.rules.indexing.test_advanced_indexing import masks
from tests.rules.strategies import arrays, axis, shapes, slices

REDUCTIONS = ["sum", "prod", "max", "min", "any", "all", "argmax", "argmin", "mean", "ptp", "count_nonzero"]


@given(arrays("biuf", shapes(min_rank=1), "whole"), st.sampled_from(REDUCTIONS), st.data())
def test_reductions_of_a_selection(a, name, data):
    mask = data.draw(masks(a.shape[: data.draw(st.integers(1, a.ndim))]))
    along = data.draw(st.none() | axis(a.ndim - mask.ndim + 1))
    check(program(f"np.{name}(a[b], {along})"), a, mask, slack=1, order=False, may_refuse=not a.size)


@given(arrays(shape=shapes(min_rank=1)))
def test_nonzero(a):
    check(program("np.nonzero(a), np.flatnonzero(a), np.argwhere(a), np.where(a)[-1] + 1"), a)


@given(arrays(shape=shapes(min_size=1), values="whole"), st.tuples(*[st.booleans()] * 3), st.booleans())
def test_unique(a, wanted, equal_nan):
    check(program(f"np.unique(a, *{wanted}, equal_nan={equal_nan})"), a, may_refuse=a.size == 1)


VECTOR_PROGRAMS = [
    "a[m] * 2 + b[m], len(a[m]), a[m].size, a[m].shape, np.shape(a[m]), a[m].ndim",
    "a[m] = b[m] - a[m]\nb[~m] += 1\na[b > 2] *= b[b > 2]\na",
    "i = np.where(m)\na[i] = b[i] * 2\na[i], i[0]",
    "i = np.flatnonzero(m)\na[i - 1] += 1\nb[i[::-1]]",
    "v = a[m]\nv += 1\nv[v > 2] = 0\nv",
    "v = a[m]\nw = v[1:]\nw *= 2\nv[::2] -= 1\nv",
    "v = a[m]\nv[1:] - v[:-1], np.diff(v), v[::-2] + 0, v[-2:].sum()",
    "a[m][0], a[m][-1], a[m][[0, -1]]",
    "a[m][b[m] > 0], np.nonzero(a[m] > 0)",
    "a[m].var(), a[m].std(ddof=1), np.nanmean(a[m]), np.max(a[m], initial=2), np.add.reduce(a[m])",
    "a[m] @ b[m], np.outer(a[m], b), np.multiply.outer(b[~m], a[m]), np.dot(a[m], np.outer(b[m], a))",
    "np.where(a[m] > 1, a[m], 0), a[m].clip(0, 2), np.clip(a[m], b[m], 3), a[m].astype(np.int8), abs(a[m])",
    "np.concatenate([a[m], b, a[~m]]), np.append(a[m], 2)",
    "np.sort(a[m]), np.unique(a[m], return_counts=True), a[m].cumsum()",
    "a[m] = b[np.roll(m, 1)]\na[m] + b[m[::-1]]",
    "a[m] = b[: m.sum()]\na",
    "a[: m.sum()] = b[m]\na",
    "np.add.at(a, b[m].astype(int), a[m])\na",
    "np.add(a[m], 1, out=(v := b[m]), where=a[m] > 0)\nv",
    "any(a[m]), all(a[m]), a[m].copy(), np.ones_like(a[m]), a[m].ravel(), a[m][:, None].T",
    "max(a[m]), min(a[m]), sum(a[m])",
    "np.median(a[m]), np.percentile(a[m], [10, 50])",
    "np.zeros(len(a[m])) + a[m], np.arange(m.sum()), np.full((m.sum(), 2), 3.0), np.full_like(a[m], 2)",
    "np.column_stack([a[m], b[m]]), np.stack([a[m], b[m]]), np.array([a[m], b[m]]), a[m].reshape(-1, 1)",
    "c = np.outer(a, b)\nc[m].ravel(), c[: m.sum()].reshape(-1), c[np.ix_(m, ~m)], np.vstack([c[m], c[~m]])",
    "np.linalg.norm(a[m]), np.vdot(a[m], b[m]), np.interp(a[m], [0, 4], [2, 3]), np.isin(a[m], [1, 2])",
    "np.argsort(a[m]), np.intersect1d(a, b), np.delete(a, np.where(m)), np.take(a[m], [0]), np.flip(a[m])",
    "np.histogram(a[m], 3), np.average(a[m], weights=b[m] + 2), np.unravel_index(np.flatnonzero(m), (2, 4))",
    "k = m.sum()\na[:k] @ b[:k], a[k:], a[k:2:-1], b[1 : k + 1].copy(), a[k : k + 3].sum()",
    "k = m.sum()\nv = a[k - 2 : k + 1]\na += 1\nv *= 2\nv[:1] = 7\nv, v[1:], len(v)",
    "k = m.sum() % 5\na[k : k + 3] += b[k + 1 : k + 4]\na[k : k + 3].reshape(3, 1)",
    "k = m.sum()\nc = np.outer(a, b)\nc[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :], b[k + 1 :])\nc",
    "k = m.sum() % 7\nc = np.outer(a, b)\nc[k, :k] = c[:k, :k] @ a[:k]\nc[k:, k] /= 2\nc, c[k, k:]",
    "c = np.outer(a, b)\nc[m] = c[m][:, ::-1]\nc[:, m] += 1\nc[m][:, ~m], c[m, 1:3].T, c[m].sum(1), c[m, m]",
]


@pytest.mark.parametrize("source", VECTOR_PROGRAMS)
def test_one_compilation_serves_every_length(source):
    function = program(f"m = c\n{source}")
    a, b = np.array([3.0, -1, 4, 1, 5, -2, 2]), np.array([2.0, 6, -1, 0, 2, 3, 1])
    for number, bits in enumerate(["0110101", "0000000", "1111111", "0001000"]):
        mask = np.array([bit == "1" for bit in bits])
        check(function, a, b, mask, ulp=4, order=False, compiled=not number)


@given(arrays(shape=shapes(min_rank=1, max_rank=2), writeable=True), st.data())
def test_slices_with_run_time_bounds(a, data):
    bounds = []

    def spelled(bound):
        if bound is None or not data.draw(st.sampled_from([True, True, False])):
            return repr(bound)
        bounds.append(float(bound))
        return f"int(b[{len(bounds) - 1}])"

    def index():
        chosen = [data.draw(slices(size)) for size in a.shape]
        return ", ".join(f"{spelled(s.start)}:{spelled(s.stop)}:{s.step}" for s in chosen)

    source = f"v = a[{index()}]\nw = v[{index()}]\nw[...] = 1\nv *= v\nv, w, w.shape"
    check(program(source), a, np.array(bounds), order=False)


@pytest.mark.parametrize("source", ["a[a >= 0] ** a[a >= 0]", "b[a[abs(a) < 2]]", "np.power(2, a[a > 0])"])
def test_unselected_elements_cause_no_failure(source):
    check(program(source), np.array([1, -1, 0, 9, -7] * 4), np.arange(2.0), compiled=True)


def test_lengths_that_differ_give_the_plain_result():
    function, a = tracejit.jit(program("a[a > b] + a[a < 3]")), np.arange(6.0)
    np.testing.assert_array_equal(function(a, np.array(2.0)), [3, 5, 7])
    np.testing.assert_array_equal(function(a, np.array(4.0)), [5, 6, 7])
    with pytest.raises(ValueError, match="broadcast"):
        function(a, np.array(3.0))


def test_a_result_owns_no_more_memory_than_it_needs():
    for result in tracejit.jit(program("a[a < 3] * 2, a[a < 3][1:]"), strict=True)(np.arange(1000.0)):
        assert result.base is None and result.flags.owndata


def test_two_views_of_a_selection_cannot_be_returned():
    assert_refused(program("v = a[a > 0]\nv, v[1:]"), np.ones(3), cause="outlives the call")


@pytest.mark.parametrize(
    "source",
    [
        "a[a > 0] = np.exp(b[a > 0])",
        "a[np.nonzero(b)] += 1",
        "a[b[:, 0] > 0] = b[b[:, 0] > 0]",
        "abs(a[b > 0] - b[b > 0]).mean()",
    ],
)
def test_masked_idioms_move_nothing(source):
    function = tracejit.jit(program("a = a + 1\n" + source + "\na" * ("=" in source)))
    text = function.lower(np.ones((4, 5)), np.ones((4, 5))).as_text()
    assert not any(word in text for word in ("gather", "scatter", "while"))
    assert ("failure" in text) == ("mean" in source)  # NumPy warns of an empty selection


@pytest.mark.parametrize("share", [0, 0.01, 1])
def test_long_masks_are_compacted_on_the_host(share):
    a = np.random.default_rng(0).random(10_000)
    check(program("np.diff(a[b]), np.unique(a[b].round(2), return_counts=True)"), a, a < share, compiled=True)


def test_a_copy_that_depends_on_a_length_is_refused():
    source = "v = np.asarray(a[:, : (a[0] > 0).sum()], order='C')\nv += 1\na"
    assert_refused(program(source), np.eye(3), cause="length depends on data")
