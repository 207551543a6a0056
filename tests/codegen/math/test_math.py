"""The inline math functions: their errors against higher precision, and special values against NumPy."""

import mpmath
import numpy as np
import pytest
from hypothesis import settings

from tests.codegen.lanes import compile_loop, run
from tests.codegen.math import ulp
from tracejit.codegen.math.trigonometry import LARGEST_REDUCED
from tracejit.hlo import OPS

ROUNDS = 1 if settings().max_examples <= 20 else 50
every_function = pytest.mark.parametrize("opcode", ulp.FUNCTIONS)
both_widths = pytest.mark.parametrize("dtype", ulp.WIDER)
both_targets = pytest.mark.parametrize("fma", [True, False], ids=["fma", "no_fma"])


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"):
        yield


def special_values(dtype):
    info = np.finfo(dtype)
    extremes = [info.smallest_subnormal, info.smallest_normal, info.max, 2.0 ** (info.nmant + 1) - 1]
    payload = (~np.zeros(1, f"u{info.bits // 8}")).view(dtype)  # a NaN with every bit set
    sizes = np.array([0, 0.3, 0.5, 1, 2, 3, 1000, 1e30, np.inf, np.nan, *extremes], dtype)
    return np.concatenate([sizes, -sizes, payload])


def assert_like_numpy(opcode, actual, *operands):
    """Zeros, infinities and NaNs are NumPy's exactly, and everything else is close."""
    expected = OPS[opcode].evaluate(*np.broadcast_arrays(*operands))
    context = f"{opcode}, last operand {operands[-1]}"
    np.testing.assert_allclose(actual, expected, 6 * np.finfo(actual.dtype).eps, err_msg=context, strict=True)
    assert (np.signbit(actual) == np.signbit(expected))[~np.isnan(expected)].all(), context


def test_every_inexact_operation_is_measured():
    assert ulp.FUNCTIONS.keys() == {opcode for opcode, op in OPS.items() if op.ulp}


@both_targets
@both_widths
@every_function
def test_error_is_within_the_bound(opcode, dtype, fma):
    assert ulp.sweep(opcode, dtype, fma, ROUNDS) <= OPS[opcode].ulp


@both_targets
@both_widths
@every_function
def test_special_values(opcode, dtype, fma):
    operands = [grid.ravel() for grid in np.meshgrid(*[special_values(dtype)] * OPS[opcode].arity)]
    assert_like_numpy(opcode, run(opcode, *operands, lanes=1, fma=fma), *operands)


@both_widths
@every_function
def test_results_do_not_depend_on_the_other_lanes(opcode, dtype):
    rng = np.random.default_rng(1)
    operands = rng.permutation(ulp.operands(opcode, rng, dtype, 200), axis=1)
    scalar, odd, wide = (run(opcode, *operands, lanes=lanes) for lanes in (1, 3, 16))
    np.testing.assert_array_equal(odd, scalar)
    np.testing.assert_array_equal(wide, scalar)


def nearest_to_quarter_turns(dtype):
    """In each binade, the floats that continued fractions put nearest a multiple of pi / 2."""
    digits = np.finfo(dtype).nmant + 1
    with mpmath.workprec(300):
        for shift in range(1 - digits, 0):
            rest, before, numerator = mpmath.ldexp(mpmath.pi, -1 - shift), 0, 1
            while numerator < 2**digits:
                yield np.ldexp(dtype(numerator), shift)
                rest, before, numerator = 1 / mpmath.frac(rest), numerator, int(rest) * numerator + before


@both_targets
@both_widths
@pytest.mark.parametrize("opcode", ["sine", "cosine", "tan"])
def test_hardest_argument_reductions(opcode, dtype, fma):
    x = np.fromiter(nearest_to_quarter_turns(dtype), dtype)
    x = x[x <= LARGEST_REDUCED[x.itemsize * 8]]  # beyond it, the result is the C library's, as NumPy's is
    assert ulp.worst_error(opcode, compile_loop(opcode, [x], fma=fma), x) <= OPS[opcode].ulp


@every_function
def test_float16_is_within_one_ulp(opcode):
    every = np.arange(2**16, dtype=np.uint16).view(np.float16)
    every = every[~np.isnan(every)]
    operands = [every, np.random.default_rng(0).permutation(every)][: OPS[opcode].arity]
    expected = ulp.FUNCTIONS[opcode](*np.float64(operands)).astype(np.float16)
    np.testing.assert_allclose(run(opcode, *operands), expected, 2**-10, 2**-24, strict=True)


@both_targets
@both_widths
def test_constant_exponents(dtype, fma):
    special, rng = special_values(dtype), np.random.default_rng(0)
    for exponent in map(dtype, [*ulp.CONSTANT_EXPONENTS, np.inf, np.nan]):
        compiled = compile_loop("power", [special, exponent], fma=fma)
        assert_like_numpy("power", compiled(special, exponent), special, exponent)
        bases = ulp.bases(rng, dtype, 1000 * ROUNDS, exponent)
        assert ulp.worst_error("power", compiled, bases, exponent) <= OPS["power"].ulp, exponent


@both_targets
@both_widths
def test_whole_results_are_exact(dtype, fma):
    """People truncate these to integers, or compare them with `==`."""
    grid = [
        (b, e, b**e) for b in range(-99, 100) for e in range(53) if abs(b**e) < 2 ** np.finfo(dtype).nmant
    ]
    base, exponent, expected = np.array(grid, dtype).T
    np.testing.assert_array_equal(run("power", base, exponent, fma=fma), expected)
    roots = np.arange(-255, 256, dtype=dtype)
    np.testing.assert_array_equal(run("cbrt", roots * roots * roots, fma=fma), roots)
    for opcode, argument, result in [("exponential", 0, 1), ("cosine", np.pi, -1), ("sine", np.pi / 2, 1)]:
        assert run(opcode, np.array([argument], dtype), fma=fma) == result


@both_widths
@pytest.mark.parametrize("opcode", ["sine", "cosine", "tanh"])
def test_results_never_exceed_one(opcode, dtype):
    assert np.nanmax(np.abs(run(opcode, ulp.arguments(np.random.default_rng(0), dtype, 10_000)))) == 1
