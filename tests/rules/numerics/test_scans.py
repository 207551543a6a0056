"""Running totals and totals of segments."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.rules import strategies as draws
from tests.rules.harness import MATH_ULP, check, program
from tests.rules.strategies import arrays, spelled

EXTREMES = ["maximum", "minimum", "fmax", "fmin"]


@pytest.mark.parametrize("name", ["cumsum", "cumprod", "nancumsum", "nancumprod"])
@given(a=arrays(), data=st.data())
def test_cumulative_functions(name, a, data):
    axis = data.draw(st.none() | draws.axis(a.ndim))
    dtype = data.draw(st.sampled_from([None, None, np.float64]))
    check(program(f"np.{name}(a, {axis}, {spelled(dtype)})"), a)


@given(st.sampled_from(["sum", "prod"]), arrays(shape=draws.shapes(1)), st.booleans(), st.data())
def test_array_api_names(name, a, initial, data):
    axis = data.draw(draws.axis(a.ndim))
    check(program(f"np.cumulative_{name}(a, axis={axis}, include_initial={initial})"), a)


@pytest.mark.parametrize(
    "name", ["add", "subtract", "multiply", "divide", "logical_and", "logical_xor", "bitwise_or", *EXTREMES]
)
@given(a=arrays(shape=draws.shapes(1)), data=st.data())
def test_accumulate(name, a, data):
    if name in EXTREMES:
        a = np.where(a == 0, np.zeros_like(a), a)  # NumPy's choice between two zeros varies
    check(program(f"np.{name}.accumulate(a, {data.draw(draws.axis(a.ndim))})"), a)


@given(st.sampled_from(["hypot", "logaddexp"]), arrays("f", (3, 5), "ordinary"))
def test_accumulate_keeps_the_first_sign(name, a):
    check(program(f"np.{name}.accumulate(a + 3, 1), np.{name}.accumulate(-abs(a), 0)[0]"), a, slack=MATH_ULP)


@given(arrays("iuf", (4, 5), "ordinary", writeable=True), arrays("f", (4, 5), writeable=True), draws.axis(2))
def test_out(a, b, axis):
    check(program(f"a.cumsum({axis}, out=b), np.add.accumulate(a[::-1], {axis}, out=a)"), a, b)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16, bool], ids=spelled)
@pytest.mark.parametrize(
    ("shape", "source"),
    [
        ((70_001,), "np.cumsum(a * 3), np.maximum.accumulate(a), np.cumsum(a[::-1])[::-1], a.max()"),
        ((1003, 37), "c = np.cumsum(a, 1)\nc * c[:, -1:], np.cumsum(a, 0)"),
        ((300, 70), "a.T.cumsum(), np.cumsum(np.roll(a, 5, 1), 1)"),
        ((9, 21, 19), "a.cumsum(1, out=a)\nb = a.cumsum(2)\na *= a\nb"),
    ],
)
def test_long_scans_have_numpys_bits(shape, source, dtype):
    a = (np.random.default_rng(0).normal(0, 9, shape) + 1).astype(dtype)
    check(program(source), a, compiled=True)


@given(
    st.sampled_from(["add", "maximum", "logical_or"]),
    arrays(shape=draws.shapes(1, 3, 1), values="whole"),
    st.data(),
)
def test_reduceat(name, a, data):
    axis = data.draw(st.integers(0, a.ndim - 1))
    starts = data.draw(st.lists(st.integers(0, a.shape[axis] - 1), min_size=1, max_size=5))
    check(program(f"np.{name}.reduceat(a, {starts}, {axis})"), a)
    check(program(f"np.{name}.reduceat(a, b, {axis})"), a, np.sort(starts))


@pytest.mark.parametrize("count", [3, 40, 700])
def test_reduceat_of_long_and_short_segments(count):
    rng = np.random.default_rng(count)
    a, starts = rng.integers(-9, 9, (2003, 2)).astype(np.float32), np.sort(rng.integers(0, 2003, count))
    check(program("np.add.reduceat(a, b), np.minimum.reduceat(a[:, 0], b)"), a, starts, compiled=True)


@given(st.sampled_from(["cumsum", "cumprod"]), arrays("c", (3, 4), "ordinary"), draws.axis(2))
def test_complex_scans(name, a, axis):
    check(program(f"a.{name}({axis})"), a, slack=name == "cumprod" and 4)


@pytest.mark.parametrize("axis", range(3))
def test_memory_order_of_reduceat(axis):
    for order in itertools.permutations(range(3)):
        check(program(f"np.add.reduceat(a, [0, 2], {axis})"), np.arange(60).reshape(3, 4, 5).transpose(order))


def test_reduceat_out_of_range():
    check(program("np.add.reduceat(a, b)"), np.arange(4.0), np.array([0, 4]))


@given(arrays("f", draws.shapes(1, 2, 2), "ordinary"))
def test_functions_built_on_scans(a):
    check(program("np.unwrap(a * 9), np.unwrap(a, period=1.5, axis=0)"), a)
