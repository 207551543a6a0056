import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from tests.rules.harness import check, program
from tests.rules.strategies import arrays, axes, axis, broadcasts_to, shapes


@st.composite
def with_nans(draw):
    a = draw(arrays("fffi", values="ordinary", writeable=True))
    if a.dtype.kind == "f":
        a[abs(a) > draw(st.sampled_from([25, 8, 0, np.inf]))] = np.nan
    return a


@pytest.mark.parametrize(
    "call",
    [
        *(f"{name}(a" for name in ("nanmean", "nanvar", "nanmax", "nanmin")),
        *("nanstd(a, ddof=1", "nanvar(a, correction=2", "var(a, correction=1", "nanmean(a, dtype=np.float32"),
        *("nanmean(a, where=b", "nanvar(a, where=b", "nanmax(a, where=b, initial=2"),
    ],
)
@given(st.data(), with_nans(), st.booleans())
def test_skipping_nans(call, data, a, keepdims):
    assume(a.dtype.kind == "f" or "dtype" not in call)
    mask = data.draw(arrays("b", broadcasts_to(a.shape)))
    check(program(f"np.{call}, axis={data.draw(axes(a.ndim))}, keepdims={keepdims})"), a, mask, slack=10)


@pytest.mark.parametrize("name", ["nanargmax", "nanargmin"])
@given(st.data(), with_nans(), st.booleans())
def test_positions_that_skip_nans(name, data, a, keepdims):
    check(program(f"np.{name}(a, {data.draw(st.none() | axis(a.ndim))}, keepdims={keepdims})"), a)


@given(st.data(), arrays(values="ordinary"), st.booleans(), st.booleans())
def test_weighted_average(data, a, returned, keepdims):
    along = data.draw(axes(a.ndim))
    shape = a.shape
    if along is not None and data.draw(st.booleans()):
        shape = tuple(a.shape[n] for n in np.atleast_1d(along) if n < a.ndim)
    weights = data.draw(arrays("b", shape) | arrays("f", shape, "whole"))
    check(program(f"np.average(a, {along}, b, {returned}, keepdims={keepdims})"), a, weights, slack=10)


@pytest.mark.parametrize(
    "source",
    [
        "np.cov(a), np.cov(a, rowvar=False, ddof=0), np.corrcoef(a)",
        "np.gradient(a), np.gradient(a, 0.1, edge_order=2), np.trapezoid(a), np.ediff1d(a, to_begin=0)",
        "np.linalg.norm(a), np.linalg.norm(a, axis=1), np.linalg.norm(a, 1), np.linalg.norm(a[0], inf)",
        "np.pad(a, 2, 'mean'), np.pad(a, 1, 'maximum'), np.pad(a, 2, 'linear_ramp')",
        "np.polyval(a[0, :3], a), np.polynomial.chebyshev.chebval(a, [1, 2, 3]), np.cross(*a[:2, :3])",
        "np.select([a > 0, a < -1], [a, -a], 0.5), np.allclose(a, a[::-1]), np.array_equal(a, a), np.sinc(a)",
        "np.r_[a[0], 0], np.c_[a, a], np.mgrid[0:2, 0:1:3j], np.hanning(5), np.geomspace(1, 9, 3)",
    ],
)
@given(arrays("f", shapes(2, 2, min_size=3), "ordinary", writeable=True))
def test_functions_that_numpy_writes_in_python(source, a):
    check(program(source), a, slack=10)
