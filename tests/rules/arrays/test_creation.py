import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from tests.ops.arrays import DTYPES, special_values
from tests.rules.harness import check, program
from tests.rules.strategies import ORDERS, arrays, dtypes, numbers, numpy_scalars, shapes, spelled

DTYPE = (st.none() | dtypes()).map(spelled)


@given(shapes() | st.integers(-1, 4), DTYPE, st.sampled_from("CF"))
def test_filled(shape, dtype, order):
    given = f"{shape}, dtype={dtype}, order={order!r}"
    check(program(f"np.zeros({given}), np.ones({given}), np.empty({given}).shape"))


@given(shapes(), numbers() | numpy_scalars(), DTYPE)
def test_full(shape, a, dtype):
    check(program(f"np.full({shape}, a, {dtype})"), a)


@pytest.mark.parametrize("call", ["zeros_like(a", "ones_like(a", "full_like(a, 2.5"])
@given(arrays() | numpy_scalars(), DTYPE, ORDERS, st.none() | shapes())
def test_like(call, a, dtype, order, shape):
    check(program(f"np.{call}, dtype={dtype}, order={order!r}, shape={shape})"), a)


@given(st.integers(0, 4), st.none() | st.integers(0, 4), st.integers(-5, 5), dtypes().map(spelled))
def test_eye(n, m, k, dtype):
    check(program(f"np.eye({n}, {m}, {k}, {dtype}), np.identity({n}), np.tri({n}, {m}, {k}, {dtype})"))


BOUNDS = st.integers(-9, 300) | st.sampled_from([0.1, -0.0, 2.5, -3.3, 7.0, 0.7])


@given(st.lists(BOUNDS, min_size=1, max_size=3), DTYPE)
def test_arange(bounds, dtype):
    check(program(f"np.arange(*{bounds}, dtype={dtype})"))


@given(
    BOUNDS | arrays("f", (2,), "ordinary"),
    BOUNDS,
    st.integers(-1, 9),
    st.booleans(),
    st.none() | dtypes("if"),
)
def test_linspace(a, b, count, endpoint, dtype):
    check(program(f"np.linspace(a, b, {count}, {endpoint}, True, {spelled(dtype)})"), a, b)


@pytest.mark.parametrize(
    "source",
    [
        "np.array(a, {dtype}, order={order!r}, copy={copy})",
        "np.array(a, {dtype}, ndmin=2, order={order!r}, copy={copy})",
        "np.asarray(a, {dtype}, {order!r}), np.asanyarray(a)",
        "np.ascontiguousarray(a, {dtype}), np.asfortranarray(a)",
        "np.copy(a, {order!r}), a.copy({order!r}), a.copy()",
        "a.astype({dtype}, {order!r}, copy=bool({copy}))",
        "a.astype({dtype}, casting='safe'), np.astype(a, {dtype})",
    ],
)
@given(arrays() | numpy_scalars(), DTYPE, ORDERS, st.sampled_from([None, True, False]))
def test_copies_and_conversions(source, a, dtype, order, copy):
    assume((a.dtype.kind, dtype) != ("f", "np.uint32"))  # see test_every_cast
    check(program(source.format(dtype=dtype, order=order, copy=copy)), a)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_cast(dtype):
    a = special_values(dtype)
    for target in DTYPES:
        # Beyond this range, NumPy's own result changes with the position in the array.
        defined = (
            a[(a >= np.float64(-(2**31))) & (a < np.float64(2**32))]
            if (dtype.kind, target) == ("f", np.uint32)
            else a
        )
        check(program(f"a.astype({spelled(target)})"), defined)


@given(numbers() | numpy_scalars(), numbers() | numpy_scalars() | arrays(shape=()), DTYPE)
def test_arrays_of_computed_values(a, b, dtype):
    check(program(f"np.array([[a, b], (b, 1)], {dtype})"), a, b, may_refuse=dtype.startswith("np.uint"))


@given(numbers() | numpy_scalars() | arrays(), dtypes().map(spelled))
def test_scalar_types(a, kind):
    check(program(f"{kind}(a)"), a)


@given(arrays(shape=shapes(1, 1)), arrays(shape=shapes(1, 1)), st.sampled_from(["xy", "ij"]))
def test_meshgrid(a, b, indexing):
    check(program(f"np.meshgrid(a, b, indexing={indexing!r}), np.indices((2, 3))"), a, b)


@given(arrays() | numpy_scalars() | numbers(), dtypes().map(spelled))
def test_questions_about_types(a, dtype):
    source = f"np.result_type(a, {dtype}), np.isscalar(a), np.iscomplexobj(a), np.iterable(a), np.ndim(a)"
    check(program(source), a)


@given(arrays("bi", shapes(1, 1)), dtypes("f").map(spelled), st.integers(-1, 3))
def test_fromiter(a, dtype, count):
    check(program(f"np.fromiter((x * 2 for x in a), {dtype}, {count})"), a)


def test_equal_dtypes_of_different_types():
    check(program("r = np.asarray(a, np.longlong)\nr, r is a, r.dtype.char, r[0]"), np.arange(3))


def test_each_call_makes_new_arrays():
    check(program("np.zeros(3), np.zeros(3), np.array([1, 2]), np.array([1, 2]), a + 0, a + 0"), np.ones(2))
