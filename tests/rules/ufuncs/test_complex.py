"""Complex numbers and float16, where they differ from the other dtypes. These run as machine code."""

import cmath

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tracejit
from tests.ops.arrays import assert_same, dtypes_of, special_values
from tests.rules.harness import MATH_ULP, assert_refused, check, program
from tests.rules.strategies import COMPLEXES, FLOATS, arrays, indices, shapes

COMPLEX = pytest.mark.parametrize("dtype", dtypes_of("c"), ids=str)
OPERATORS = "+ - * / == != < >= **".split()  # noqa: SIM905


def normal(shape, dtype=complex, seed=0):
    parts = np.random.default_rng(seed).normal(size=(2, *shape))
    return (parts[0] + 1j * parts[1]).astype(dtype)


@COMPLEX
def test_arithmetic_has_the_bits_of_numpy(dtype):
    source = "a * b, b * a, a * a, a / b, 1 / a, abs(a), a * 0.3j, a.real * b, a[0] * b[0], a[:20].cumprod()"
    check(program(source), normal((301,), dtype), normal((301,), dtype, 1), compiled=True)


@COMPLEX
@pytest.mark.parametrize("exponent", [-3, -1, 0, 1, 2, 3, 4, 7, 100, 0.5, 2.0, 1.5, 1j])
def test_powers(dtype, exponent):
    a = np.concatenate([special_values(dtype), normal((20,), dtype)])
    source = f"a ** {exponent}, np.power(a, {exponent}), a ** b, a[-1] ** {exponent}"
    check(program(source), a, exponent, ulp=MATH_ULP * (exponent == 0.5), compiled=exponent in (-3, 0.5))


@COMPLEX
@pytest.mark.parametrize("name", ["exp", "sqrt", "abs"])
def test_accuracy_of_each_part(name, dtype):
    if dtype == np.complex128 and np.finfo(np.longdouble).nmant < 60:
        pytest.skip("there is no wider type to compare with")
    reach = np.log(np.finfo(dtype).max)
    steep = np.linspace(0.9, 2.2, 500) * reach + 1j * np.exp(np.linspace(0, -1.03, 500) * reach)
    a = np.concatenate([normal((3000,)) * scale for scale in (1e-30, 1, 20)] + [steep]).astype(dtype)
    with np.errstate(all="ignore"):
        exact = getattr(np, name)(a.astype(np.clongdouble))
    assert_same(tracejit.jit(program(f"np.{name}(a)"), strict=True)(a), exact, ulp=3)


def test_escape_counts_are_exact():
    def escape(x, y):
        c = x[None, :] + 1j * y[:, None]
        z, counts, alive = np.zeros_like(c), np.zeros(c.shape, np.int32), np.ones(c.shape, bool)
        for _ in range(60):
            z = np.where(alive, z * z + c, z)
            alive &= np.abs(z) <= 2.0
            counts += alive
        return counts, z

    check(escape, np.linspace(-1.9, 0.7, 45), np.linspace(-1.15, 1.2, 30), compiled=True)


@given(st.data(), arrays("c", writeable=True))
def test_parts_are_views(data, a):
    index = data.draw(indices(a.shape))
    check(program("a.real, a.imag, np.real(a), a.imag.T, a.conj(), a.copy().imag"), a)
    check(program(f"v = a.imag\nv *= 2\na.real[{index}] = 1\nb = a + 0\nb.imag = a.real\nv, b, b.real"), a)


@given(arrays("c", shapes(1, min_size=1)))
def test_views_as_pairs_of_floats(a):
    source = "b = a.copy()\nv = b.view(b.real.dtype)\nv[..., 1] = 5\nw = (v + 1).view(a.dtype)\nb, v, w, -w"
    check(program(source), a)


@pytest.mark.parametrize("symbol", OPERATORS)
@given(st.data(), COMPLEXES, st.sampled_from([complex, np.complex128]), st.booleans())
def test_operators_on_scalars(symbol, data, z, kind, flipped):
    other = data.draw(
        COMPLEXES | FLOATS | st.integers(-3, 5) | COMPLEXES.map(np.complex128) | FLOATS.map(np.float64)
    )
    pair = (kind(z), other)[:: 1 - 2 * flipped]
    plain = kind is complex and all(0.01 < abs(x) < 100 for x in pair)
    check(program(f"a {symbol} b"), *pair, may_refuse=kind is complex and not plain)


def test_python_complex_numbers():
    source = (
        "complex(b, 2) * a / (a + 1), -a, a.conjugate(), a.real, a.imag, b.imag, a**3, a**-2, complex(c[0])"
    )
    check(program(source), 0.3 - 1.7j, 1.1, normal((2,)), compiled=True)
    check(program("abs(a), abs(b[0]), np.angle(b), np.angle(a, True)"), 3 + 0.4j, normal((9,)), ulp=MATH_ULP)


@pytest.mark.parametrize("name", ["exp", "sqrt", "log", "sin", "acosh", "phase", "polar", "isnan", "isinf"])
def test_cmath(name):
    def function(z):
        return getattr(cmath, name)(z), cmath.rect(z.real, z.imag)

    for z in (0.3 - 1.7j, -2.0, 0j, 1000 + 1j, complex(np.inf, 1)):
        check(function, z, ulp=MATH_ULP, may_refuse=not 0 < abs(z) < 100)


@COMPLEX
def test_order_of_extremes(dtype):
    source = "a.max(), a.min(1), a.argmax(0), a.argmin(), np.nanmax(a), np.fmin.reduce(a), a[:7, :7].max(0)"
    check(program(source), special_values(dtype).reshape(10, 10), compiled=True)


@COMPLEX
def test_sums_and_products(dtype):
    source = (
        "a @ a.T, np.vdot(a, a), np.vecdot(a, a[0]), a.sum(0), a[0].prod(), a.mean(), a.var(1), "
        "np.linalg.norm(a), np.correlate(a[0], a[1, :5], 'full'), np.correlate(a[1, :5], a[0], 'same')"
    )
    check(program(source), normal((20, 30), dtype), slack=4, compiled=True)


def test_discarding_imaginary_parts_is_left_to_numpy():
    for source in ("a.astype(float)", "float(a[0])", "b[0] = a[0]\nb", "b[0] = np.complex64(1j)\nb"):
        assert_refused(program(source), normal((3,)), np.zeros(3), cause="")


def test_float16_rounds_after_each_operation():
    a = np.random.default_rng(0).normal(0, 90, 200).astype(np.float16)
    source = "(a + 2048) - 2048, a * a / a, a // 0.3, a**2, a**-1, a**0.5, np.hypot(a, 300), np.round(a, 1)"
    check(program(source), a, compiled=True)
    check(program("np.arange(0.1, 5000, 0.7, dtype=np.float16), np.arange(5000, dtype=np.float16)"))


def test_float16_sums_are_rounded_once():
    a = np.ones((5000, 2), np.float16)
    source = (
        "a[:, 0].sum(), (a * 100).mean(), a.T @ a, a[:, 0] @ a[:, 1], np.convolve(a[:, 0], a[:, 1], 'valid')"
    )
    check(program(source), a, compiled=True)
