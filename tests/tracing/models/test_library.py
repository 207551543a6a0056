"""The parts of the standard library, and of `np.random`, that surround numerical code."""

import collections
import copy
import dataclasses
import functools
import logging
import warnings

import numpy as np
import pytest

import tracejit
from tests.tracing.twins import compare, compiled, faithful, outcome

Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass
class Body:
    position: np.ndarray
    history: list
    mass: float = 1.0


class Counted:
    copies = 0

    def __deepcopy__(self, memo):
        Counted.copies += 1
        return Counted.copies


@compiled
def test_copies(jit):
    @jit
    def f(state):
        deep, shallow = copy.deepcopy(state), copy.copy(state["body"])
        deep["body"].position += 1
        deep["pair"].first[0] = 9
        shallow.mass = 3.0
        shallow.history.append(copy.copy(shallow.position))
        shallow.position *= 2
        return deep, shallow, copy.copy(state["pair"])

    for mass, is_shared in (1.0, False), (2.0, False), (2.0, True), (3.0, False):
        x = np.arange(3.0)
        state = {"body": Body(x, [{1, 2}], mass), "pair": Pair(x if is_shared else x + 1, ("a", mass))}
        yield f(state), state


@faithful
def test_copies_that_run_the_users_code(jit):
    Counted.copies = 0
    f = jit(lambda x, other: (x + 1, copy.deepcopy([other])))
    yield f(np.ones(2), Counted()), f(np.ones(2), Counted())


@compiled
def test_silenced_warnings(jit):
    @jit
    def f(x):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", category=RuntimeWarning)
            warnings.filterwarnings("ignore", "Mean of empty slice")
            if x[0, 0] > 1:
                return np.nanmean(x, axis=0) / 0
        with warnings.catch_warnings(action="ignore"):
            return np.nanmean(x, axis=1), np.nanmax(x, 0), np.nanstd(x, 0, ddof=1), np.nanvar(x[1])

    for first in (0.0, 2.0):
        yield f(np.array([[first, np.nan], [np.nan, np.nan]])), len(warnings.filters)


@faithful
def test_filters_that_matter(jit):
    @jit
    def raising(x):
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            return 1 / x

    @jit
    def lasting(x):
        warnings.simplefilter("ignore", BytesWarning)
        return x + 1

    yield outcome(raising, np.zeros(2)), lasting(np.ones(2)), warnings.filters[0]


@pytest.mark.parametrize("options", [{"message": "Other"}, {"category": UserWarning}, {"append": True}])
def test_a_warning_that_no_filter_stops_is_given(options):
    def f(x):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", **options)
            return np.nanmean(x)

    with pytest.warns(RuntimeWarning, match="Mean of empty slice"):
        tracejit.jit(f, strict=True)(np.full(2, np.nan))


def test_warnings_that_depend_on_the_data():
    @tracejit.jit(strict=True)
    def halve(x):
        for _ in range(50):
            if (x := x / 2).max() < 1:
                break
        else:
            warnings.warn("no convergence", stacklevel=1)
        return x

    assert halve(np.array([5.0])) == 0.625 and not halve.cache_info().fallbacks
    with pytest.warns(UserWarning, match="no convergence"):
        assert halve(np.array([2.0**60])) == 2.0**10


def test_logging_compiles_while_it_is_off(caplog):
    logger = logging.getLogger("solver")

    @tracejit.jit
    def f(x):
        logger.debug("sum %s", x.sum())
        return x + 1

    assert f(np.ones(1)) == 2 and not f.cache_info().fallbacks
    refusal = pytest.warns(tracejit.FallbackWarning, match="logging.Logger.debug cannot be compiled")
    with caplog.at_level(logging.DEBUG, "solver"), refusal:
        assert f(np.ones(1)) == 2
    assert caplog.messages == ["sum 1.0"]


@pytest.mark.parametrize("digits", [0, 2, 15])
def test_rounding_to_digits(digits):
    f = tracejit.jit(lambda x: round(float(x[0]), digits), strict=True)
    assert f(np.array([0.123])) == round(0.123, digits) and not f.cache_info().fallbacks
    values = [
        2.675,
        0.125,
        1.005,
        2.5,
        -0.001,
        1e300,
        np.inf,
        np.nan,
        *np.random.default_rng(0).normal(size=200),
    ]
    assert [repr(f(np.array([x]))) for x in values] == [repr(round(float(x), digits)) for x in values]


@compiled
def test_handlers_that_are_not_needed(jit):
    @jit
    def solve(a, b):
        try:
            x = np.linalg.solve(a, b)
        except np.linalg.LinAlgError:
            x = b
        else:
            x = x + 1
        finally:
            b *= 2
        return x

    yield solve(2 * np.eye(2), b := np.ones(2)), b


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState, lambda seed: np.random])
def test_shuffles(make):
    def story(jit):
        @jit
        def f(rows, rng):
            order = np.arange(len(rows))
            rng.shuffle(order)
            rng.shuffle(rows)
            return rows[order] * 2, rng.random()

        rng, rows = make(1), np.arange(14.0).reshape(7, 2)
        np.random.seed(1)
        for _ in range(3):
            yield f(rows, rng), rows

    compare(story, compiles=True)


@compiled
def test_cached_constants(jit):
    @functools.cache
    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    @functools.lru_cache(maxsize=4)
    def window(size):
        return np.linspace(0, scale, size)

    f, scale = jit(lambda x: x * window(len(x)) + fibonacci(20)), 1.0
    yield f(np.ones(3))
    scale = 2.0
    yield f(np.ones(3)), f(np.ones(4))
    window(3)[0] = 5
    yield f(np.ones(3))
    window.cache_clear()
    yield f(np.ones(3))


@faithful
def test_caches_whose_misses_are_ordered(jit):
    settings = {"scale": 1.0}

    @functools.cache
    def noisy():
        print("miss")
        return 2

    @functools.cache
    def scale():
        return settings["scale"]

    @jit
    def f(x):
        settings["scale"] += 1
        return x * scale()

    g = jit(lambda x: (x * noisy(), print("after")))
    for _ in range(2):
        yield f(np.ones(2)), g(np.ones(2))
        scale.cache_clear()
        noisy.cache_clear()


@faithful
def test_guards_fill_no_cache_that_the_function_would_not(jit):
    scale = [2.0]
    table = functools.lru_cache(lambda n: np.arange(n) * scale[0])

    def checked(x):
        assert x[0] > 0
        return x + table(len(x))

    for f in map(jit, (lambda x: x + table(len(x)), checked)):
        yield f(np.ones(3))
        table.cache_clear()
        yield f(np.ones(4)), table.cache_info().currsize
        yield outcome(f, np.zeros(5)), table.cache_info().currsize
        scale[0] += 1
        yield f(np.ones(3)), f(np.ones(5))
