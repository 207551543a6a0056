"""The emitters whose results are exact, against the evaluator, on every pair of awkward values."""

import itertools

import numpy as np
import pytest

import tracejit.ops.primitives.elementwise as records
from tests.codegen.lanes import run
from tracejit.hlo import Op

INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
FLOATS = [np.dtype(f"f{size}") for size in (2, 4, 8)]
DTYPES = [np.dtype(bool), *INTEGERS, *FLOATS]
OPS = {op.opcode: op for op in vars(records).values() if isinstance(op, Op)}
PLAIN = sorted(OPS.keys() - {"compare", "select", "convert", "bitcast-convert", "complex"})


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"):
        yield


def awkward(dtype):
    rng = np.random.default_rng(0)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        info = np.finfo(dtype)
        edges = np.array([2.0**bits for bits in (7, 8, 15, 16, 31, 32, 63, 64)], dtype)
        named = [0, 0.1, 0.5, 1, 1.5, 2.5, 3, np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal]
        sizes = np.concatenate([named, edges, np.nextafter(edges, 0), np.exp(rng.normal(0, 9, 60))])
        return np.concatenate([sizes, -sizes]).astype(dtype)
    bits = dtype.itemsize * 8
    edges = [(1 << shift) + step for shift in range(0, bits + 1) for step in (-1, 0, 1)]
    drawn = [int(rng.integers(2**64, dtype=np.uint64)) >> shift for shift in range(64)]
    numbers = [sign * number % 2**bits for number in edges + drawn for sign in (1, -1)]
    return np.unique(np.array(numbers, f"u{dtype.itemsize}")).view(dtype)


def check(opcode, *operands, lanes=8, fma=True, **attrs):
    expected = OPS[opcode].evaluate(*np.broadcast_arrays(*operands), **attrs)
    actual = run(opcode, *operands, lanes=lanes, fma=fma, **attrs)
    context = f"{opcode} of {operands[0].dtype} {attrs}"
    np.testing.assert_array_equal(actual, expected, context, strict=True)
    if actual.dtype.kind == "f":
        assert (np.signbit(actual) == np.signbit(expected))[~np.isnan(expected)].all(), context


def combinations(dtype, arity):
    return [grid.ravel() for grid in np.meshgrid(*[awkward(dtype)] * arity)]


@pytest.mark.parametrize("opcode", PLAIN)
def test_matches_the_evaluator(opcode):
    op = OPS[opcode]
    for dtype, lanes in zip(DTYPES, itertools.cycle([8, 1, 3, 16, 4])):
        if dtype.kind in op.domain and not (op.ulp and dtype.kind == "f"):
            check(opcode, *combinations(dtype, op.arity), lanes=lanes)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_conversions(dtype):
    for target in DTYPES:
        check("convert", awkward(dtype), dtype=target)


@pytest.mark.parametrize("direction", records.DIRECTIONS)
def test_comparisons(direction):
    for dtype in map(np.dtype, ["?", "i1", "u8", "f2", "f8"]):
        check("compare", *combinations(dtype, 2), direction=direction)


def test_float64_is_rounded_to_float16_once():
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float64)
    ties = (halves[1:] + halves[:-1]) / 2
    near = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    check("convert", near, dtype=np.float16)


@pytest.mark.parametrize("lanes", [1, 8])
@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_division_next_to_exact_multiples(dtype, lanes):
    a, b = combinations(dtype, 2)
    multiples = a // b * b
    dividends = np.concatenate([a, multiples, multiples - 1, multiples + 1])
    for opcode in ("divide", "remainder"):
        check(opcode, dividends, np.tile(b, 4), lanes=lanes)


@pytest.mark.parametrize("opcode", ["divide", "remainder", "power", "shift-left", "shift-right-arithmetic"])
@pytest.mark.parametrize("dtype", ["i1", "i8", "u8"])
def test_constant_integer_operand(opcode, dtype):
    for constant in np.array([0, -1, 8, -7, 1_000_003, np.iinfo(dtype).min]).astype(dtype):
        check(opcode, awkward(np.dtype(dtype)), constant)


@pytest.mark.parametrize("dtype", ["i8", "u8"])
def test_division_by_constants_next_to_exact_multiples(dtype):
    a = awkward(np.dtype(dtype))
    for divisor in a[::9]:
        multiples = a // divisor * divisor
        check("divide", np.concatenate([a, multiples, multiples - 1]), divisor)


@pytest.mark.parametrize("opcode", ["maximum", "minimum"])
def test_constant_bound(opcode):
    values = awkward(np.dtype(np.float32))
    for constant in np.float32([0.0, -0.0, 1.5, np.nan]):
        check(opcode, values, constant)
        check(opcode, constant, values)


@pytest.mark.parametrize("fma", [True, False])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_float_remainder_next_to_exact_multiples(dtype, fma):
    a, b = combinations(dtype, 2)
    multiples = np.rint(a) * b
    dividends = np.concatenate([a, multiples, np.nextafter(multiples, 0)])
    check("remainder", dividends, np.tile(b, 3), fma=fma)
