import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import tracejit
from tests.ops.arrays import DTYPES, assert_same, dtypes_of, special_values
from tests.rules.harness import MATH_ULP, assert_refused, check, program
from tests.rules.strategies import ORDERS, arrays, broadcasts_to, dtypes, numbers, operands, shapes, spelled
from tracejit.rules.ufuncs.exact_loops import LOOPS

UFUNCS = sorted({u.__name__ for u in vars(np).values() if isinstance(u, np.ufunc) and not u.signature})
UFUNCS.remove("isnat")
INEXACT = {
    *"exp exp2 expm1 log log2 log1p sin cos tan sinh cosh tanh arcsin arccos arctan arctan2".split(),  # noqa: SIM905
    *("log10", "arcsinh", "arccosh", "arctanh"),
    *("cbrt", "hypot", "power", "float_power", "logaddexp"),
}
# NumPy's own choice between 0.0 and -0.0 changes with the processor and the position in the array.
EITHER_ZERO = {"maximum", "minimum", "fmax", "fmin"}


def call_of(name):
    call = f"np.{name}({', '.join('ab'[: getattr(np, name).nin])})"
    return program(f"r = {call}\nnp.add(r, r.dtype.type(0))" if name in EITHER_ZERO else call)


def tolerance(name, *args):
    # NumPy's own modulus changes with the direction of the strides.
    inexact = name in INEXACT or (name in ("sqrt", "absolute") and np.iscomplexobj(args[0]))
    # logaddexp cancels near 0, in NumPy too.
    return {"slack": 1} if name == "logaddexp" else {"ulp": MATH_ULP * inexact}


@pytest.mark.parametrize("name", UFUNCS)
def test_every_pair_of_special_values(name):
    for dtype in DTYPES:
        values = special_values(dtype)
        args = [grid.copy() for grid in np.meshgrid(*[values] * getattr(np, name).nin)]
        if name == "power" and dtype.kind == "i":
            args[1] &= np.iinfo(dtype).max
        compiled = None if dtype.kind == "f" else False
        check(call_of(name), *args, compiled=compiled, **tolerance(name, *args))


@pytest.mark.parametrize("name", sorted({ufunc.__name__ for ufunc, _ in LOOPS} - {"clip"}))
@given(st.data())
def test_promotion_broadcasting_and_order(name, data):
    shape = data.draw(shapes())
    args = [data.draw(operands(shape, "biufc")) for _ in range(getattr(np, name).nin)]
    check(call_of(name), *args, **tolerance(name, *args))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", sorted(INEXACT - {"logaddexp", "float_power"}))
def test_within_three_ulp(name, dtype):
    if dtype is np.float64 and np.finfo(np.longdouble).nmant < 60:
        pytest.skip("there is no wider type to compare with")
    rng, ufunc = np.random.default_rng(0), getattr(np, name)
    draws = [[rng.uniform(-1, 1, 3000), rng.normal(0, 10, 3000), rng.lognormal(0, 9, 3000)] for _ in "ab"]
    args = [np.concatenate(parts).astype(dtype) for parts in draws[: ufunc.nin]]
    with np.errstate(all="ignore"):
        exact = ufunc(*(x.astype(np.longdouble) for x in args))
        exact[abs(exact) < np.finfo(dtype).smallest_subnormal / 4] *= 0
    assert_same(tracejit.jit(call_of(name), strict=True)(*args), exact, ulp=3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("base", [2, 10])
def test_logarithms_of_whole_powers_are_whole(base, dtype):
    reach = int(-math.log(np.finfo(dtype).tiny, base))
    exponents = np.arange(-reach, reach + 1)
    powers = np.array([float(Fraction(base) ** int(n)) for n in exponents], dtype)
    assert_same(tracejit.jit(call_of(f"log{base}"), strict=True)(powers), exponents.astype(dtype))


@pytest.mark.parametrize("name", ["add", "true_divide", "less", "bitwise_and", "floor_divide"])
@given(st.data())
def test_out_and_where(name, data):
    out = data.draw(arrays(values="ordinary", writeable=True))
    a, b = (data.draw(arrays(shape=broadcasts_to(out.shape), values="ordinary")) for _ in "ab")
    mask = data.draw(st.just(True) | arrays("b", broadcasts_to(out.shape)))
    casting = data.draw(st.sampled_from(["same_kind", "unsafe", "safe"]))
    assume(name != "true_divide" or out.dtype.kind != "u")
    check(program(f"np.{name}(a, b, out=c, where=d, casting={casting!r})"), a, b, out, mask)


@given(st.data(), shapes(), st.none() | dtypes(), ORDERS, st.sampled_from(["same_kind", "unsafe", "no"]))
def test_dtype_order_and_casting(data, shape, dtype, order, casting):
    a, b = (data.draw(arrays(shape=broadcasts_to(shape), values="ordinary")) for _ in "ab")
    assume(dtype is None or dtype.kind != "u")
    check(program(f"np.multiply(a, b, dtype={spelled(dtype)}, order={order!r}, casting={casting!r})"), a, b)


@given(arrays(shape=shapes(max_rank=2)), arrays(shape=shapes(max_rank=2)))
def test_outer(a, b):
    check(program("np.add.outer(a, b), np.outer(a, b)"), a, b)


@given(arrays("f", values="ordinary", writeable=True))
def test_two_outputs(a):
    check(program("np.divmod(a, 3, out=(a, None)), np.modf(a, None, a)"), a)


@pytest.mark.parametrize("exponent", [-2, -1.5, -1, -0.5, 0, 0.5, 1, 1.5, 2, 3, 4, 2.4])
@pytest.mark.parametrize("dtype", DTYPES[:2])
def test_constant_and_run_time_exponents(exponent, dtype):
    a = special_values(dtype)
    source = f"a ** {exponent}, np.power(a, {exponent}), a ** b, [x ** {exponent} for x in a]"
    check(program(source), a, float(exponent), ulp=MATH_ULP)


@pytest.mark.parametrize("dtype", dtypes_of("iu"))
def test_constant_integer_operands(dtype):
    check(
        program("[(a // n, a % n, np.fmod(a, n), a**n) for n in (0, 1, 2, 3, 8, 100)]"), special_values(dtype)
    )
    check(program("[(a // n, a % n) for n in (-1, -2, -7)]"), special_values(dtype))


@given(st.data(), shapes())
def test_where(data, shape):
    args = [data.draw(operands(shape)) for _ in "abc"]
    check(program("np.where(a, b, c)"), *args, may_refuse=any(type(x) is int and abs(x) > 127 for x in args))


@pytest.mark.parametrize(
    "source", ["np.clip(a, b, c)", "a.clip(b)", "a.clip(max=c)", "np.clip(a, min=b, max=c)"]
)
@given(st.data(), arrays())
def test_clip(source, data, a):
    low, high = (data.draw(st.none() | operands(a.shape)) for _ in "bc")
    check(program(f"r = {source}\nr + r.dtype.type(0)"), a, low, high)


@given(st.data(), arrays("bi", shapes(min_size=1)), st.sampled_from(["raise", "wrap", "clip"]))
def test_choose(data, a, mode):
    b, c = (data.draw(arrays(shape=broadcasts_to(a.shape))) for _ in "bc")
    check(program(f"np.choose(a, [b, c, 1], mode={mode!r}), np.choose(a & 1, (b, c))"), a, b, c)


@pytest.mark.parametrize("source", ["putmask(a, b, c)", "putmask(a, b, [1, 0])", "place(a, b, 1)"])
@given(st.data(), arrays(writeable=True))
def test_putting_where_a_mask_is_true(source, data, a):
    mask, values = data.draw(arrays("bi", a.shape)), data.draw(arrays(shape=shapes(min_size=1)))
    check(program(f"np.{source}"), a, mask, values)


@given(arrays(), arrays(shape=shapes(max_rank=1)), st.booleans())
def test_isin(a, b, invert):
    check(program(f"np.isin(a, b, invert={invert}), np.isin(a, [0, 1]), 1 in np.asarray(a)"), a, b)


@given(arrays("iuf"), st.integers(-3, 6))
def test_round(a, decimals):
    assume(a.dtype.kind == "f" or decimals >= 0 or a.dtype.itemsize < 4)
    check(program(f"np.round(a, {decimals}), a.round({decimals})"), a)


@given(arrays(), numbers())
def test_functions_that_numpy_writes_in_python(a, b):
    check(
        program("np.isclose(a, b), np.nan_to_num(a), np.isposinf(b), np.real(a), np.imag(a), a.conj()"), a, b
    )


@pytest.mark.parametrize(
    "source",
    [
        "a.sum(keepdims=None)",
        "a.argmax(True)",
        "np.add(a, 1, out=())",
        "np.add(a, 1, subok=1)",
        "np.add(1, 2, order='x')",
    ],
)
def test_arguments_that_numpy_rejects(source):
    check(program(source), np.ones((2, 2)))


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("np.add(a, a, where=a > 0)", "leaves elements undefined"),
        ("np.frompyfunc(print, 1, 1)(a)", "frompyfunc"),
        ("np.add(a, a, dtype=np.longdouble)", "an array of dtype"),
    ],
)
def test_refusals(source, cause):
    assert_refused(program(source), np.ones(3), cause=cause)
