"""Rules that take a quicker way than NumPy's own code, for some arguments."""

import numpy as np
import pytest

import tracejit
from tests.rules.harness import check, program
from tracejit.rules.bounded.extents import MIN_FOR_HOST
from tracejit.rules.numerics.searching import MIN_GUESSED

RNG = np.random.default_rng(0)
MATRIX = RNG.random((4, 5))


def optimised_text(source, *args):
    return tracejit.jit(program(source)).lower(*args).compile().as_text()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_searching_a_long_table_that_may_be_evenly_spaced(dtype):
    size = MIN_GUESSED + 3
    even = np.linspace(-3, 7, size)
    source = """
d = np.searchsorted(a, b), np.searchsorted(a, b, "right"), np.digitize(b, a)
(*d, np.histogram(b[2:], a)[0], np.interp(b, a, c))
"""
    tables = even, even + RNG.uniform(-0.03, 0.03, size), even**3, np.ones(size), np.append(even[1:], np.inf)
    plain, jitted = program(source), tracejit.jit(program(source), strict=True)
    for table in (each.astype(dtype) for each in tables):
        near = np.nextafter(table, -np.inf), table, np.nextafter(table, np.inf), (table[1:] + table[:-1]) / 2
        keys = np.concatenate([[np.nan, np.inf, -np.inf, 1e30, -1e30], *near]).astype(dtype)
        args = table, keys, RNG.random(size)
        for got, want in zip(jitted(*args), plain(*args), strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-15, atol=0)
    assert jitted.cache_info().fallbacks == 0
    assert "conditional(" in jitted.lower(*args).as_text()


@pytest.mark.parametrize("name", ["intersect1d", "setxor1d"])
@pytest.mark.parametrize(
    "others", [np.array([3, 3, 70, 7]), np.array([np.nan, 2.5, 4, np.nan]), np.array([99])]
)
def test_long_sets_are_merged_on_the_host(name, others):
    values = RNG.integers(1, 50, MIN_FOR_HOST)
    check(program(f"np.{name}(a, b), np.{name}(b, a[a > 3]).sum()"), values, others, compiled=True)


def test_a_cast_may_lengthen_an_intersection():
    check(program("np.intersect1d(a, b)"), 2**60 + np.arange(MIN_FOR_HOST), np.ones(1), compiled=True)


@pytest.mark.parametrize(
    "call", ["np.sort(a)", "np.sort(a, 0)", "np.sort(a[0], None)", "np.partition(a, 2, axis=0)"]
)
@pytest.mark.parametrize("array", [MATRIX, MATRIX.T, MATRIX[::-1], np.broadcast_to(MATRIX[0], (4, 5))])
def test_sorting_leaves_its_argument_alone(call, array):
    check(program(f"{call} + 1"), array, compiled=True, may_refuse=0 in array.strides and "partition" in call)


@pytest.mark.parametrize("axes", [(0, 1, 2), (1, 0, 2), (2, 1, 0), (1, 2, 0), (2, 0, 1)])
def test_a_sort_has_numpys_memory_order(axes):
    windows = np.lib.stride_tricks.sliding_window_view(MATRIX, 2, axis=1)
    for array in windows, np.broadcast_to(MATRIX[::-1], (3, *MATRIX.shape)):
        check(program("np.sort(a, 1) + 1, np.argsort(a, 0, 'stable') + 1"), array.transpose(axes))


def test_sorting_works_in_the_memory_of_its_result():
    assert "in_place()" in optimised_text("np.sort(a) + 1", MATRIX)


@pytest.mark.parametrize("shape", [(3, 3), (5, 3), (3, 5), (3, 3, 3), (1, 1)])
@pytest.mark.parametrize("order", "CF")
def test_filling_an_arguments_diagonal(shape, order):
    for value in (7, np.arange(shape[-1])):
        check(program("np.fill_diagonal(a, b)"), RNG.random(shape).copy(order), value)


def test_filling_an_arguments_diagonal_visits_nothing_else():
    assert "scatter(" in optimised_text("np.fill_diagonal(a, 0)", np.ones((9, 9)))


@pytest.mark.parametrize("k", [-2, 0, 1])
def test_diagonal_matrices(k):
    check(program(f"np.diag(a[0], {k}), np.diagflat(a.T, {k}), np.diag(a[0] > 0.5, {k})"), MATRIX)


@pytest.mark.parametrize(
    "call", ["a[0], 0", "a[0], -1", "a[0, :1], 0", "a, 2, 1", "a.T, 1, 0", "a[::2], 1, -1", "a, 4, 0"]
)
def test_deleting_one_place(call):
    check(program(f"np.delete({call})"), MATRIX)


@pytest.mark.parametrize(
    "call", ["a", "a[0, ::2]", "a, 1", "a, 0", "a.T, 1", "a, bitorder='little'", "a, count=9"]
)
def test_unpacking_bits(call):
    check(program(f"np.unpackbits({call}) + 1"), RNG.integers(0, 256, (3, 5), np.uint8), compiled=True)


@pytest.mark.parametrize("name", ["polyadd", "polysub", "polymul", "polydiv"])
def test_polynomials_compile_until_a_leading_coefficient_is_zero(name):
    routine = getattr(np.polynomial.polynomial, name)
    jitted = tracejit.jit(lambda a, b: routine(a, b), strict=True)
    a, b = np.array([1.0, 2, 3, 4]), np.array([2.0, 1])
    np.testing.assert_equal(jitted(a, b), routine(a, b))
    assert jitted.lower(a, b).compile().cost_analysis().host_calls == jitted.cache_info().fallbacks == 0
    a[-1] = 0
    np.testing.assert_equal(jitted(a, b), routine(a, b))
    assert jitted.cache_info().fallbacks == 1


def test_a_long_polynomial_routine_is_left_to_the_host():
    jitted = tracejit.jit(lambda a: np.polynomial.legendre.legdiv(a, a[:9])[0] * 2)
    assert jitted.lower(np.arange(1.0, 31)).compile().cost_analysis().host_calls == 1
