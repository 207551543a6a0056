"""Where NumPy raises or reports a floating-point error, the call runs plainly. Other calls stay compiled."""

import ast
import contextlib
import copy
from unittest import mock

import numpy as np
import pytest
import scipy.special
from hypothesis import given
from hypothesis import strategies as st

import tracejit
from tests.rules.harness import Evaluated, program
from tracejit import ops
from tracejit.hlo import Shape
from tracejit.rules.core.context import CURRENT, Errors
from tracejit.rules.core.traced_terms import Term
from tracejit.rules.float_errors import ufunc_errors
from tracejit.rules.float_errors.error_tests import either
from tracejit.rules.ufuncs.exact_loops import LOOPS
from tracejit.rules.ufuncs.float16_loops import formula_for
from tracejit.runtime import cpu_executable
from tracejit.tracing.outside.reads import Outside
from tracejit.tracing.tracer import Tracer

USUAL = {"divide": "raise", "over": "raise", "invalid": "raise"}


def special_values(dtype):
    if dtype.kind == "c":
        parts = special_values(np.dtype(dtype.char.lower()))
        pairs = np.stack(np.meshgrid(parts, parts), axis=-1)
        return pairs.view(dtype).ravel()
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return np.array([0, 1, 2, limits.max, limits.min, max(limits.min, -1)], dtype)
    most, least = float(np.finfo(dtype).max), float(np.finfo(dtype).smallest_normal)
    sizes = [0, 1, 0.5, 3, np.inf, most, most**0.6, least, least / 4, least**0.6, 1 - np.log(least)]
    signalling = (np.array([np.inf], dtype).view(f"u{dtype.itemsize}") + 1).view(dtype)
    return np.concatenate([np.array([*sizes, np.nan], dtype), -np.array(sizes, dtype), signalling])


def numpys_errors(ufunc, *numbers):
    met = [Errors(0)]
    with np.errstate(all="call", call=lambda _, flags: met.append(met.pop() | Errors(flags))):
        ufunc(*(np.full(1, x) for x in numbers))
        ufunc(*(np.full(17, x) for x in numbers))
    return met[0]


@pytest.mark.parametrize("dtype", [*map(np.dtype, "efdDbL")], ids=str)
def test_no_fused_loop_misses_an_error(dtype):
    token = CURRENT.set(Tracer(Outside({})))
    rng, values = np.random.default_rng(0), special_values(dtype)
    for ufunc, kind in LOOPS:
        if kind != dtype.kind or not any(types.startswith(dtype.char * ufunc.nin) for types in ufunc.types):
            continue
        can_fail, risks = ufunc_errors.can_fail(ufunc, dtype), ufunc_errors._RISKS.get((ufunc, kind))
        if (can_fail and not risks) or (ufunc, kind) == (np.power, "i"):
            continue  # NumPy's own loop is called, or NumPy raises ValueError
        operands = [values] if ufunc.nin == 1 else [rng.choice(values, 600) for _ in range(ufunc.nin)]
        met = [numpys_errors(ufunc, *numbers) for numbers in zip(*operands)]
        for error in (*Errors, Errors.DIVIDE | Errors.OVER | Errors.INVALID):
            with np.errstate(all="ignore"):
                flagged = flagged_elements(ufunc, can_fail, error, operands)
            missed = [n for n, errors in enumerate(met) if error & errors and not flagged[n]]
            assert not missed, (ufunc, error, [x[missed[0]] for x in operands])
    CURRENT.reset(token)


def flagged_elements(ufunc, can_fail, error, operands):
    def flags(*parameters):
        terms = list(map(Term, parameters))
        result = formula_for(ufunc, terms[0].dtype)(*terms)
        first = result[0] if ufunc.nout > 1 else result
        found = ufunc_errors.risks_of(ufunc, error, first, *terms) if can_fail else {}
        tests = [test() for errors, test in found.items() if error & errors]
        return either(tests).value if tests else ops.literal(np.zeros(len(operands[0]), bool))

    return ops.evaluate(
        ops.computation("flags", [Shape(x.dtype, x.shape) for x in operands], flags), *operands
    )


def outcome(function, args, **modes):
    """The error's message or None, and what the arguments have become."""
    args = copy.deepcopy(args)
    with np.errstate(all="ignore", **modes):
        try:
            function(*args)
        except FloatingPointError as error:
            return str(error), [np.asarray(x).tobytes() for x in args]
    return None, None


@contextlib.contextmanager
def evaluated(source):
    with mock.patch.object(cpu_executable, "CpuExecutable", Evaluated):
        yield tracejit.jit(program(source), strict=True)


REAL = [
    "np.log(a) / b + np.exp(a * b)",
    "a ** b, a ** 2, a ** 0.5, a ** -1, a // b, a % b",
    "np.sqrt(a - b + 9)\na",
    "a /= b\nb *= a\na",
    "np.divide(a, b, out=a, where=b > 1), np.log(a, out=b, where=a[0] > 0)",
    "a[0, 0] / b[0, 1] + a[1, 1] ** b[1, 0] - a[0, 2] * 3",
    "a.astype(np.int32), b.astype(np.uint8), a.astype(np.float16), np.float32(b[0, 0])",
    "a.sum(), b.sum(0, initial=3), a.mean(1), sum(b[0]), np.sum(a, where=b > 1)",
    "a.prod(), np.prod(b, 1, initial=2), np.hypot.reduce(a), np.divide.reduce(b.astype(float))",
    "a.cumsum(), b.cumprod(1), np.subtract.accumulate(a), np.maximum.accumulate(b)",
    "np.add.reduceat(a, (b[0] > 0).cumsum() // 2, 1)",
    "np.add.at(a, [0, 0, 1], b[0])\nnp.maximum.at(b, [1, 1], a[0])\na",
    "a @ b.T, np.dot(a[0], b[1]), np.outer(a, b)",
    "np.fft.rfft(a), np.linalg.det(b[:, :2].astype(float))",
    "np.ldexp(a, 3), np.spacing(b), np.nextafter(a, 0), np.logaddexp2(a, b)",
    "np.percentile(a + 1, 30), np.median(b) + 1",
    "np.log(a[a > 0]).sum(), (1 / b[b != 0]).cumsum(), a[abs(a) < 99].astype(int)",
    "for _ in range(300):\n  a = np.sqrt(a * b)\na",
    "np.log(a) if b[0, 0] > 1 else 1 / a",
]
COMPLEX = [
    "a + b, a - b * a, a / b, a ** 2",
    "np.exp(a), np.sqrt(b), abs(a), np.log(b), a ** b, a < b",
    "a.sum(), b.prod(0), a.cumsum(), b.cumprod(1), a @ b.T, a.astype(np.complex64), np.fft.fft(a)",
    "a[0, 0] * b[0, 0], abs(a[1, 1]), a[0, 1] / b[0, 1]",
]
WHOLE = [
    "a // b, a % b, divmod(b, a), np.fmod(a, b), a / b, np.reciprocal(a)",
    "a[0, 0] + b[0, 0], a[0, 1] * b[0, 1], (a[0, 2] + 9) - b[0, 2], abs(a[1, 0])",
    "a[0, 0] // b[0, 0], sum(a[1]), b.astype(np.float16)",
    "t = a[0, 0]\nfor i in range(300):\n  t = t % 5 + b[1, i % 3]\nt",
]
CASES = [
    (s, d)
    for sources, dtypes in ((REAL, "efd"), (COMPLEX, "FD"), (WHOLE, "bLl"))
    for s in sources
    for d in dtypes
]


def alternatives(source):
    """Each of the results by itself, since the check of one would hide what that of another misses."""
    *statements, last = source.splitlines()
    result = ast.parse(last, mode="eval").body
    parts = result.elts if isinstance(result, ast.Tuple) else [result]
    return ["\n".join([*statements, ast.unparse(part)]) for part in parts]


def clean(dtype):
    return list(np.random.default_rng(0).uniform(1.1, 3, (2, 2, 3)).astype(dtype))


@pytest.mark.parametrize(("source", "dtype"), CASES)
def test_clean_data_stays_compiled(source, dtype):
    with evaluated(source) as jitted:
        assert outcome(jitted, clean(dtype), **USUAL) == (None, None)
    assert jitted.cache_info().fallbacks == 0


@pytest.mark.parametrize("source", dict(CASES))
@given(data=st.data(), error=st.sampled_from(list(Errors)))
def test_errors_are_numpys(source, data, error):
    dtype = np.dtype(data.draw(st.sampled_from([dtype for each, dtype in CASES if each == source])))
    args, values = clean(dtype), special_values(dtype)
    for _ in range(data.draw(st.integers(1, 5))):
        array, place = args[data.draw(st.integers(0, 1))], data.draw(st.integers(0, 5))
        array.flat[place] = values[data.draw(st.integers(0, len(values) - 1))]
    modes, source = {error.keyword: "raise"}, data.draw(st.sampled_from(alternatives(source)))
    with evaluated(source) as jitted:
        assert outcome(jitted, args, **modes) == outcome(program(source), args, **modes)


@pytest.mark.parametrize(
    "source",
    [
        "np.exp(a) * 2 + np.sqrt(abs(a)) / 3",
        "a.sum(), a.mean(), a.cumsum(), a.max(), np.nansum(a), np.nanmean(a), a[:3].prod(), a.astype('f4')",
        "np.log(a[a > 0]), a[np.isfinite(a)].astype(int), np.std(a[np.isfinite(a)]), np.sum(1 / a[a != 0])",
        "a[a > 0] = np.log(a[a > 0])\nwhole = np.zeros(5, int)\nwhole[a < 9] = a[a < 9]\nwhole",
        "np.divide(1, a, out=np.zeros(5), where=a != 0), np.log(a, out=a.copy(), where=a > 0)",
        "np.interp(a, np.arange(4.0), np.ones(4)), np.histogram(a, 3, (0, 1)), np.isclose(a, a)",
        "np.einsum('i,i', a, a[::-1]), np.convolve(a, a), a[1:] @ np.ones(4) if a[0] > 0 else a[0]",
        "with np.errstate(divide='ignore', invalid='ignore'):\n  a = np.log(a)\na * 2",
        "np.log(a) if (a > 0).all() else a[:]",
    ],
)
def test_special_values_that_numpy_accepts_stay_compiled(source):
    a = np.array([-1.0, 2.0, np.nan, np.inf, 0.0])
    assert outcome(program(source), [a], **USUAL) == (None, None)
    with evaluated(source) as jitted:
        assert outcome(jitted, [a], **USUAL) == (None, None)
    assert jitted.cache_info().fallbacks == 0


@pytest.mark.parametrize(
    "source",
    [
        "a.astype(np.float32) * 1e300",
        "a + np.log(0)",
        "a + np.float64(1) / 0",
        "a + (np.int8(127) + np.int8(1))",
        "a + np.array([1e300], np.float32)",
        "a + np.full(2, nan, int)",
        "a + np.polyval(np.ones(3), 1e300) + np.percentile(np.array([-inf, inf]), 50)",
        "-np.uint8(a[0])",
        "xs = []\nfor i in range(300):\n  xs.append(a[i % 2] * 1e307)\nnp.sum(xs)",
    ],
)
def test_errors_that_the_data_has_no_say_in(source):
    wanted = outcome(program(source), [np.ones(2)], **USUAL)
    with evaluated(source) as jitted:
        assert wanted[0] and outcome(jitted, [np.ones(2)], **USUAL) == wanted


def test_pythons_arithmetic_in_a_vectorized_function():
    vectorized = np.vectorize(lambda x: x * x)
    jitted = tracejit.jit(lambda a: vectorized(a), strict=True)
    assert outcome(jitted, [np.ones(2)], **USUAL) == (None, None) and jitted.cache_info().fallbacks == 0
    assert "overflow" in outcome(jitted, [np.array([1, 1e200])], **USUAL)[0]


@pytest.mark.parametrize("dtype", "efd")
def test_machine_code_tells_new_special_values_from_those_that_it_is_given(dtype):
    function = program("np.log(a) * b, np.sqrt(a) - b, a / b, np.sin(b), np.log10(a)")
    jitted = tracejit.jit(function, strict=True)
    a, b = np.array([[2, np.nan, np.inf, 1] * 9, [np.inf, 1, 2, np.nan] * 9], dtype)
    b[::4] = 3
    assert outcome(jitted, [a, b], **USUAL) == (None, None) and jitted.cache_info().fallbacks == 0
    for value in special_values(np.dtype(dtype)):
        for place in (0, 34):
            args = [a.copy(), b.copy()]
            args[0][place], args[1][place] = value, value
            assert outcome(jitted, args, **USUAL) == outcome(function, args, **USUAL)


def test_machine_code_stops_a_loop_with_the_writes_so_far():
    function = program("for i in range(len(a)):\n  a[i] = np.log(a[i]) + np.sqrt(a[:2]).sum()\na")
    jitted, a = tracejit.jit(function, strict=True), np.linspace(2, 3, 500)
    assert outcome(jitted, [a], **USUAL) == (None, None) and jitted.cache_info().fallbacks == 0
    a[400] = 0
    assert outcome(jitted, [a], **USUAL) == outcome(function, [a], **USUAL) != (None, None)


def test_scipys_error_state_holds_for_large_arrays_and_comes_before_later_writes():
    def function(x, log):
        log += 1
        y = scipy.special.gammaln(x)
        log += 1
        return y

    jitted, x, log = tracejit.jit(function, strict=True), np.ones(100_000), np.zeros(1)
    x[-1] = 0
    assert jitted(x, log)[-1] == np.inf
    with scipy.special.errstate(singular="raise"):
        with pytest.raises(scipy.special.SpecialFunctionError):
            jitted(x, log)
        assert not jitted(x + 1, log)[-1]
    with scipy.special.errstate(singular="warn"), pytest.warns(scipy.special.SpecialFunctionWarning) as seen:
        jitted(x, log)
    assert (len(seen), log[0], jitted.cache_info().fallbacks) == (1, 7, 1)


def test_a_warning_from_inside_one_of_scipys_loops():
    jitted, x = tracejit.jit(lambda x: scipy.special.yn(x, 1.0), strict=True), np.ones(100_000)
    jitted(x)
    x[-1] = 1.5
    with np.errstate(all="ignore"), pytest.warns(RuntimeWarning, match="truncated") as seen:
        jitted(x)
    assert len(seen) == jitted.cache_info().fallbacks == 1


def test_scipy_is_not_given_what_a_mask_leaves_out():
    jitted = tracejit.jit(lambda x: scipy.special.gamma(x, out=np.zeros_like(x), where=x > 0), strict=True)
    with scipy.special.errstate(all="raise"):
        assert jitted(np.array([-1.0, 0, 1, 3])).tolist() == [0, 0, 1, 2]
    assert jitted.cache_info().fallbacks == 0
