"""Less common forms of common calls: counts and shifts from data, other widths, and warnings."""

import math
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tracejit
from tests.rules.harness import MATH_ULP, check, program
from tests.rules.strategies import FLOATS, INTS, arrays, dtypes, shapes, spelled

RNG = np.random.default_rng(0)
POINTS, OTHERS = RNG.integers(-9, 9, (2, 11, 3)).astype(float)
MASK = RNG.random(11) < 0.6


@given(arrays(shape=shapes(1, min_size=1)), st.data())
def test_repeat_with_a_count_for_each(a, data):
    axis = data.draw(st.integers(0, a.ndim - 1))
    counts = data.draw(st.lists(st.integers(0, 3), min_size=a.shape[axis], max_size=a.shape[axis]))
    check(program(f"a.repeat(b, {axis})"), a, np.array(counts), may_refuse=not any(counts))


def test_repeat_is_right_for_other_counts():
    jitted, x = tracejit.jit(program("np.repeat(a, b) + 1"), strict=True), np.arange(20.0)
    for counts in (np.arange(20), np.arange(20)[::-1].copy(), np.ones(20, int)):
        np.testing.assert_array_equal(jitted(x, counts), np.repeat(x, counts) + 1)
    assert jitted.cache_info().fallbacks == 1
    with pytest.raises(ValueError, match="negative"):
        jitted(x, np.array([-1, 191] + [0] * 18))


@given(arrays(shape=shapes(2)), INTS, st.sampled_from(["b, 0", "b, -1", "b", "(b, 1), (1, 0)"]))
def test_roll_by_a_shift_that_varies(a, shift, how):
    check(program(f"np.roll(a, {how})"), a, np.int64(shift))


def test_one_compilation_serves_every_shift():
    jitted, x = tracejit.jit(program("np.roll(a, b) - np.roll(a, -a.argmax())"), strict=True), POINTS.ravel()
    for shift in np.arange(-40, 40, 7):
        np.testing.assert_array_equal(jitted(x, shift), jitted.__wrapped__(x, shift))
    assert jitted.cache_info().misses == 1
    assert jitted.lower(x, shift).compile().cost_analysis().host_calls == 0


@given(arrays("iuf", (3, 8), "ordinary"), dtypes("iu"))
def test_view_of_another_width(a, dtype):
    source = f"v = a.view({spelled(dtype)})\nw = v.copy()\nv[1:, ::2] ^= 1\nv, w, a.byteswap()"
    check(program(source), np.array(a, order="C"))


@given(FLOATS, FLOATS, st.sampled_from(["", "rel_tol=0.9", "abs_tol=2", "rel_tol=-1", "abs_tol=inf"]))
def test_isclose(x, y, options):
    check(program(f"math.isclose(a[0], a[1], {options})"), np.array([x, y]))


@pytest.mark.parametrize("name", ["erf", "erfc", "gamma", "lgamma"])
def test_special_functions_of_math(name):
    for x in (0.3, 0.0):
        check(program(f"a * math.{name}(a[0])"), np.array([x, 2.0]))


@pytest.mark.parametrize(
    "source",
    [
        "np.einsum('ij,ij->i', a[c], b[c]), np.einsum('ij,ik', a[c], b[c]), np.einsum('ij,j', a[c], b[0])",
        "np.cross(a[c], b[c]), np.cross(a[c], b[0], axis=-1)",
        "np.select([a[c] > 3, b[c] < 0], [b[c], 1], a[c])",
        "np.setdiff1d(a, b[c]), np.setdiff1d(a[c], [1, 2]), np.setxor1d(a[c], b[:2])",
        "np.isin(a, b[c]), np.isin(a[c], b[c], invert=True)",
    ],
)
def test_functions_of_selections(source):
    poisoned = np.where(MASK[:, None], POINTS, np.inf)
    check(program(source), poisoned, OTHERS, MASK, slack=2, order=False)


@given(st.lists(st.sampled_from([0.0, -0.0, 1.0, math.nan]), max_size=6), st.sampled_from(["fb", "f", "b"]))
def test_trim_zeros(values, ends):
    check(program(f"np.trim_zeros(a, {ends!r})"), np.array(values), may_refuse=not values)


def _soft(x, limit=1):
    return math.sqrt(x) if x > limit else x * 0.5


@pytest.mark.parametrize("options", [{}, {"otypes": [np.float32]}, {"otypes": "l"}])
@pytest.mark.parametrize("rows", [1, 400])
def test_vectorize(options, rows):
    soft = np.vectorize(_soft, **options)
    x = np.random.default_rng(1).normal(size=(rows, 3)) * 3
    check(lambda a, b: (soft(a), soft(a, limit=b)), x, np.arange(3), ulp=MATH_ULP, compiled=not options)


def test_vectorize_takes_its_dtype_from_the_first_result():
    ramp = np.vectorize(lambda x: x if x > 0 else 0)
    jitted = tracejit.jit(lambda a: ramp(a) * 2)
    for first in (1.5, -1.5):
        x = np.array([first, *np.linspace(-3, 3, 50)])
        with warnings.catch_warnings(action="ignore", category=tracejit.FallbackWarning):
            np.testing.assert_array_equal(jitted(x), ramp(x) * 2, strict=True)


@pytest.mark.parametrize(
    "source",
    [
        *(f"np.{name}(a, 1)" for name in ("nanmean", "nanvar", "nanstd", "nanmax", "nanmin")),
        *(f"a[a > 5].{name}()" for name in ("mean", "std")),
        "a[a > 1].var(ddof=1)",
    ],
)
def test_warnings_of_slices_without_numbers(source):
    jitted = tracejit.jit(program(source), strict=True)
    jitted(np.array([[6.0, np.nan], [7, 8]]))
    assert not jitted.cache_info().fallbacks
    with pytest.warns(RuntimeWarning) as caught:
        assert np.isnan(jitted(np.array([[np.nan, np.nan], [1, 2]]))).any()
    assert any("slice" in str(each.message) for each in caught)


@pytest.mark.parametrize("name", ["nanmean", "nanvar", "nanmax"])
def test_rows_that_are_left_out_do_not_warn(name):
    check(program(f"np.{name}(a[b], 1)"), np.where(MASK[:, None], POINTS, np.nan), MASK, slack=1)


@pytest.mark.filterwarnings("ignore::tracejit.FallbackWarning")
@pytest.mark.parametrize("source", ["a[b] + a", "a[b] * a[~b]", "c = a.copy()\nc[~b] = a[b]\nc"])
def test_a_selection_of_one_element_broadcasts(source):
    function, a = program(source), np.arange(1.0, 6)
    np.testing.assert_array_equal(tracejit.jit(function)(a, a == 2), function(a, a == 2), strict=True)


@pytest.mark.parametrize("options", ["", "density=True", "bins=(3, 4), weights=a[:, 2]"])
def test_strides_of_histogram2d(options):
    check(program(f"np.histogram2d(a[:, 0], a[:, 1], {options})"), POINTS, slack=1)
