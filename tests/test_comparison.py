import functools

import numpy as np
import pytest

import tracejit
from tracejit.comparison import RTOL, difference, snapshot
from tracejit.perturbation import MAX_TRIPS, perturbed


def verdict(function, args, error, slack=10):
    """What is said of NumPy's own result, with an error added."""
    want = function(*args)
    reruns = (version(*args) for version in perturbed(tracejit.jit(function).lower, slack))
    return difference(want + np.asarray(error, want.dtype), want, slack, reruns)


@pytest.mark.parametrize(
    ("got", "want", "slack"),
    [(np.float32([1000, 0.30]), np.float32([1000, 0.21]), 10), (np.array([1, 1e-13]), np.array([1, 0.0]), 1)],
)
def test_a_large_element_hides_no_error_in_a_small_one(got, want, slack):
    assert "differ at [1]" in difference(got, want, slack)
    assert "differ at [1]" in verdict(lambda x: np.stack([x, x]).mean(axis=0), [want], got - want, slack)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64])
def test_each_element_is_bounded_by_the_magnitudes_of_its_own_terms(dtype):
    terms = np.array([[1e6, -1e6] * 4, [1, -1] * 4, [0] * 8], dtype)
    bounds = RTOL[terms.real.itemsize] * abs(terms).sum(axis=1)
    row_sums = functools.partial(verdict, lambda x: x.sum(axis=1), [terms], slack=1)
    assert row_sums(bounds / 8) is None
    assert "differ at [0]" in row_sums(bounds * [1.1, 0, 0])
    assert "differ at [1]" in row_sums(bounds * [0, 1.1, 0])
    assert "differ at [2]" in row_sums([0, 0, 1e-30])


def test_what_is_exact_gets_no_room():
    x = np.array([3.0, 1.0])
    assert verdict(lambda x: x - np.floor(x), [x], [0, 1e-300])


@pytest.mark.parametrize("as_text", [False, True])
def test_a_loop_that_noise_keeps_from_converging_is_cut_short(as_text):
    def trips(x):
        count = np.int64(0)
        while np.abs(np.cos(x) - x).max() > 1e-15 and count < 100 * MAX_TRIPS:
            x, count = np.cos(x), count + 1
        return count

    x = np.ones(3)
    lowered = tracejit.jit(trips).lower(x)
    if as_text:
        lowered = tracejit.from_hlo(lowered.as_text())
    version = next(perturbed(lambda *_: lowered, 10))
    assert trips(x) < MAX_TRIPS <= np.max(version(x)) < 2 * MAX_TRIPS


def test_reruns_are_drawn_only_when_needed():
    reruns = (pytest.fail("a rerun was drawn") for _ in range(1))
    assert difference({"x": np.ones(2) + 1e-15}, {"x": np.ones(2)}, 1, reruns) is None
    assert difference((1, np.ones(2)), (2, np.zeros(2)), 1, reruns)


@pytest.mark.parametrize("broken", [None, np.ones(3), np.full(2, np.inf), np.full(2, np.nan)])
def test_a_rerun_that_went_wrong_gives_no_room(broken):
    assert difference([np.ones(2)], [np.zeros(2)], 1, [[np.zeros(2)], [broken], None])


class Layer:
    def __init__(self, weight):
        self.weight = weight

    def __call__(self, x):
        return self.weight * x


def test_a_callable_equals_only_itself_or_its_copy():
    callables = [len, np.sin, verdict, lambda: 0, lambda: 1, Layer, int, Layer(1), Layer(2)]
    callables += [Layer(1).__call__, Layer(2).__call__, functools.partial(max, 1), functools.partial(max, 2)]
    callables += [tracejit.jit(verdict), [].append, np.random.default_rng(0).random]
    for want in callables:
        assert difference(snapshot(want), want) is None
        assert all(difference(got, want) for got in [None, 0.0, np.ones(2), *callables] if got is not want)
