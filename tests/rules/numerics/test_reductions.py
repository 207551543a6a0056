import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from tests.rules.harness import check, program
from tests.rules.strategies import arrays, axes, axis, broadcasts_to, dtypes, shapes, spelled

UFUNCS = ["add", "maximum", "minimum", "fmax", "fmin"]
UFUNCS += [f"{family}_{name}" for family in ("logical", "bitwise") for name in ("and", "or", "xor")]


def options(data, a):
    return f"axis={data.draw(axes(a.ndim))}, keepdims={data.draw(st.booleans())}"


@pytest.mark.parametrize(
    "call",
    [f"np.{name}(a, " for name in ("sum", "max", "min", "any", "all", "ptp", "count_nonzero", "nansum")]
    + [f"a.{name}(" for name in ("sum", "max", "min", "any", "all")]
    + [f"np.{name}.reduce(a, " for name in UFUNCS],
)
@given(st.data(), arrays(values="whole"))
def test_exact(call, data, a):
    check(program(f"{call}{options(data, a)})"), a)


@given(st.data(), arrays(values="whole"))
def test_prod(data, a):
    assume(a.size < 60)
    check(program(f"a.prod({options(data, a)})"), a)


@pytest.mark.parametrize("call", ["np.mean(a, ", "a.mean(", "np.var(a, ", "a.std(ddof=1, ", "np.average(a, "])
@given(st.data(), arrays(values="ordinary"))
def test_moments(call, data, a):
    check(program(f"{call}{options(data, a)})"), a, slack=10)


@pytest.mark.parametrize("name", ["sum", "mean", "var"])
@given(st.data(), arrays("biu", values="ordinary") | arrays("f", values="whole"), dtypes("if"))
def test_dtype(name, data, a, dtype):
    assume(dtype.kind == "f" or (name == "sum" and a.dtype.kind != "f"))
    a = a % 100 if a.dtype.kind in "iu" and a.ndim else a
    check(program(f"np.{name}(a, dtype={spelled(dtype)}, {options(data, a)})"), a, slack=10)


@pytest.mark.parametrize(
    "call", ["sum(", "sum(initial=3, ", "max(initial=1, ", "min(", "all(", "mean(", "std("]
)
@given(st.data(), arrays(values="whole"))
def test_where_and_initial(call, data, a):
    mask = data.draw(arrays("b", broadcasts_to(a.shape)))
    check(program(f"a.{call}where=b, {options(data, a)})"), a, mask, slack=10)


@pytest.mark.parametrize("name", ["sum", "max", "any", "mean", "std", "argmax"])
@given(st.data(), arrays(shape=shapes(1, min_size=1), values="whole"))
def test_out(name, data, a):
    with np.errstate(all="ignore"):
        model = getattr(a, name)(axis=0)
    out = data.draw(arrays(model.dtype, model.shape, writeable=True))
    check(program(f"a.{name}(axis=0, out=b)"), a, out, slack=10)


@pytest.mark.parametrize("name", ["subtract", "divide", "floor_divide", "gcd", "hypot", "logaddexp"])
@given(st.data(), arrays(shape=shapes(1, min_size=1), values="ordinary"), st.sampled_from(["", "initial=3"]))
def test_other_ufuncs(name, data, a, initial):
    inexact = name in ("hypot", "logaddexp")
    assume(a.dtype.kind == "f" or not (inexact or name == "divide"))
    assume(a.dtype != np.float16 or inexact)
    check(program(f"np.{name}.reduce(a, {data.draw(axis(a.ndim))}, {initial})"), a, slack=10 * inexact)


@pytest.mark.parametrize("call", ["np.argmax(a, ", "np.argmin(a, ", "a.argmax(", "a.argmin("])
@given(st.data(), arrays() | arrays(values="whole"), st.booleans())
def test_position_of_the_first_extreme(call, data, a, keepdims):
    check(program(f"{call}axis={data.draw(st.none() | axis(a.ndim))}, keepdims={keepdims})"), a)


@pytest.mark.parametrize("shape", [(), (1,), (3,), (20,), (3, 1), (3, 2)])
def test_sums_of_negative_zeros(shape):
    check(
        program("a.sum(), a.sum(axis=()), a.sum(axis=0), a.mean(), a.sum(initial=-0.0)"), np.full(shape, -0.0)
    )
