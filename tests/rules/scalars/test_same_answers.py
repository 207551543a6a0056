"""A math function has one answer for a constant and for data, and Python's own have Python's bits."""

import cmath
import math
import operator

import numpy as np
import pytest

import tracejit
from tests.ops.arrays import assert_same
from tests.rules.harness import check, program
from tracejit.ops.libm_functions import ARITIES
from tracejit.rules.scalars.cmath_functions import FORMULAS
from tracejit.rules.ufuncs.transcendental import INEXACT

ONE_OPERAND = sorted(ufunc.__name__ for ufunc in INEXACT if ufunc.nin == 1)
CALLS = [
    *(f"np.{name}({{}})" for name in ONE_OPERAND if name != "arccosh"),
    "np.arccosh(1 + {})",
    *(f"np.{name}({{}}, 0.7)" for name in ("arctan2", "hypot", "logaddexp", "power")),
    *(f"np.power({{}}, {exponent})" for exponent in (3, -2, 1.5)),
    *("np.power(10, {})", "np.exp(1j * {})", "np.sqrt({} - 1j)"),
]


def compiled(source, *args):
    jitted = tracejit.jit(program(source), strict=True)
    result = jitted(*args)
    assert not jitted.cache_info().fallbacks
    return result


@pytest.mark.parametrize("call", CALLS)
def test_constants_scalars_and_arrays_get_one_answer(call):
    for dtype in (np.float64, np.float32):
        x = np.random.default_rng(0).uniform(0.01, 0.99, 24).astype(dtype)
        table = f"np.array({x.tolist()}, a.dtype)"
        constants = f"np.array([{call.format('a.dtype.type(v)')} for v in {x.tolist()}])"
        source = f"{call.format('a')}, {call.format(table)}, {constants}, {call.format('a[5]')}"
        data, of_table, of_constants, of_scalar = compiled(source, x)
        np.testing.assert_array_equal(of_table, data, strict=True)
        np.testing.assert_array_equal(of_constants, data, strict=True)
        assert of_scalar == data[5]


@pytest.mark.parametrize("name", ["log", "log2", "log10"])
def test_logarithms_have_numpys_bits_where_people_rely_on_them(name):
    powers = np.append(2.0 ** np.arange(-1074, 1024), [float(f"1e{k}") for k in range(-323, 309)])
    assert_same(compiled(f"np.{name}(a)", powers), getattr(np, name)(powers))
    whole = np.arange(1.0, 1_000_001)
    assert np.mean(compiled(f"np.{name}(a)", whole) == getattr(np, name)(whole)) >= 0.99


def test_ratios_of_logarithms_find_the_decade():
    source = (
        "np.floor(np.log(a) / np.log(10)), np.log(a) // math.log(10), math.log(a[1], 10), math.log(a[2], 10)"
    )
    check(program(source), 10.0 ** np.arange(23), compiled=True)


def test_special_angles_have_the_bits_of_the_c_library():
    angles = np.radians(np.arange(-360.0, 361, 15))
    sines, cosines, slopes = compiled("np.sin(a), np.cos(a), np.tan(a)", angles)
    assert sines.tolist() == list(map(math.sin, angles))
    assert cosines.tolist() == list(map(math.cos, angles))
    assert slopes[24:31].tolist() == list(map(math.tan, angles[24:31]))  # from 0 to 90 degrees


def test_powers_of_ten_and_two_are_the_literals():
    exponents = np.arange(-22.0, 23)
    tens, twos, also_twos = compiled("10.0**a, np.exp2(a), 2.0**a", exponents)
    assert tens.tolist() == [float(f"1e{k:.0f}") for k in exponents]
    assert twos.tolist() == also_twos.tolist() == [math.ldexp(1, int(k)) for k in exponents]


@pytest.mark.parametrize("exponent", [3, 4, 7, -2, 1.5, -0.5, 0.3])
def test_powers_of_arrays_nearly_always_have_pythons_bits(exponent):
    x = np.random.default_rng(0).uniform(0.1, 10, 10_000)
    expected = [v**exponent for v in x.tolist()]
    for powers in compiled(f"a**{exponent}, a**b", x, np.full_like(x, exponent)):
        assert np.mean(powers == expected) >= 0.97


def each(function):
    """A loop that gives the function Python's numbers."""

    def loop(x, y, out):
        for i in range(len(x)):
            out[i] = function(x[i].item(), y[i].item())
        return out

    return loop


def assert_same_bits(function, x, y):
    jitted = tracejit.jit(function, strict=True)
    got, want = (f(x, y, np.empty_like(x)) for f in (jitted, function))
    assert not jitted.cache_info().fallbacks
    assert got.tobytes() == want.tobytes(), f"{np.sum(got != want)} differ, at {x[got != want][:3]}"


def operands(low=0.01, high=0.99, count=4000):
    return np.random.default_rng(0).uniform(low, high, (2, count))


@pytest.mark.parametrize("name", sorted(ARITIES))
def test_math_has_pythons_bits(name):
    function, shift = getattr(math, name), 1 if name == "acosh" else 0
    assert_same_bits(each(function if ARITIES[name] == 2 else lambda x, _: function(x + shift)), *operands())


SCALAR_CALLS = {
    "log with a base": math.log,
    "**": operator.pow,
    "ten to the": lambda x, _: 10**x,
    "two to the": lambda x, _: 2**x,
    "hypot of three": lambda x, y: math.hypot(x, y, 0.25),
    "hypot of huge ones": lambda x, y: math.hypot(x * 1e300, y * 1e299),
    "hypot of tiny ones": lambda x, y: math.hypot(x * 1e-300, y * 1e-299),
    "abs": lambda x, y: abs(complex(x, y)),
    "abs of NumPy's": lambda x, y: abs(np.complex128(complex(x, y))),
    "phase": lambda x, y: cmath.phase(complex(x, y)),
    "rect": lambda x, y: cmath.rect(x, 9 * y).imag,
}


@pytest.mark.parametrize("name", SCALAR_CALLS)
def test_scalar_calls_have_pythons_bits(name):
    assert_same_bits(each(SCALAR_CALLS[name]), *operands())


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("exponent", [2, 3, 4, -1, -2, 0.5, -0.5, 1.5, 5])
def test_constant_powers_of_scalars_are_the_c_librarys(exponent, dtype):
    """About one square in a thousand is not `x * x`."""

    def powers(x, _, out):
        for i in range(len(x)):
            out[i] = x[i] ** exponent
        return out

    x, y = (2 ** operands(-24, 24, 30_000)).astype(dtype)
    x[:5] = 0, -0.0, np.inf, -np.inf, 1e-40
    with np.errstate(all="ignore"):
        assert_same_bits(powers, x, y)


@pytest.mark.parametrize("name", FORMULAS)
def test_cmath_has_pythons_bits(name):
    function = getattr(cmath, name)
    real, imag = operands(-3, 3)
    on_axes = [
        complex(a, b) for a in (2, 0.5, 0.0, -0.0, -0.5, -2) for b in (2, 0.5, 0.0, -0.0, -2) if a or b
    ]
    z = np.append(real + 1j * imag, on_axes)
    assert_same_bits(each(lambda z, _: function(z)), z, z)


def test_the_text_keeps_what_decides_the_bits():
    function = program("a.prod(), b**2, math.asin(b)")
    x, y = np.tile([1e300, 1e-300], 500), 0.3
    lowered = tracejit.jit(function).lower(x, y)
    text = tracejit.from_hlo(lowered.as_text()).as_text()
    assert 'c_function="pow"' in text and 'c_function="asin"' in text
    assert list(tracejit.from_hlo(text).compile()(x, y)[:3]) == list(function(x, y))
