"""Float products and Python's `sum`, which keep the order of their terms, and so their bits."""

import itertools

import numpy as np
import pytest

from tests.rules.harness import assert_refused, check, program

LAYOUTS = {
    "C": lambda x: x,
    "F": np.asfortranarray,
    "reversed": lambda x: x[::-1, :, ::-1],
    "gaps": lambda x: x[:, ::2, 1:],
    "turned": lambda x: x.transpose(1, 2, 0),
}


def factors(dims, dtype):
    """Every product of them rounds, and stays far from the ends of the range."""
    return np.exp(np.random.default_rng(0).normal(0, 0.02, dims)).astype(dtype)


@pytest.mark.parametrize(
    "x",
    [
        np.arange(1000.0),
        np.arange(200, dtype=np.float32),
        np.tile([2.0, 0.5], 50_000),
        np.tile(np.float32([10, 0.1]), 2000),
        np.tile(np.float16([8, 0.125]), 10_000),
        np.repeat([1e200, 1e-200], 40),
        np.repeat([1e-200, 1e200], 40),
        np.tile([2j, 0.5], 5000),
    ],
    ids=lambda x: f"{x.dtype}[{x.size}]",
)
def test_products_overflow_where_numpys_do(x):
    check(program("a.prod(), np.nanprod(a), np.stack([a, a], 1).prod(0)"), x, compiled=True)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_products_have_numpys_bits(layout):
    axes = [None, 0, 1, 2, (0, 1), (2, 0), (1, 2)]
    source = ", ".join(f"a.prod({axis})" for axis in axes)
    check(program(source), LAYOUTS[layout](factors((19, 37, 21), np.float32)), compiled=True)


@pytest.mark.parametrize(
    "source",
    [
        "a.prod(0), a.prod(1), a.prod(), a.sum() * 0",
        "(a / a.max(1, keepdims=True) * 1.05).prod(0), np.sqrt(a).prod(1)",
        "a.prod(1, initial=0.3), a.T.prod(initial=a[0, 0]), a.prod(0, where=a > 1)",
        "a[a > 0.999].prod(), a[: b[1]].prod(), a.T[:, b[0] : b[1]].prod(), a[a[:, 0] > 1].prod(0)",
        "np.multiply.reduceat(a[:90, :3], b // 30), np.multiply.reduceat(a[:90, 0], b.repeat(30) // 30)",
        "a.reshape(43, -1).repeat(2, 0).prod(0), np.roll(a, 1, 1).prod(0, initial=2), a.prod(0)[::-1] * 2",
        "sum(a), sum(a.T), sum(a[:, 0], 0.1), sum(a[a > 1]), sum(a[: b[1]], a[0, 0]), sum(a > 1, 0.1)",
    ],
)
def test_large_totals_keep_their_order(source):
    check(program(source), factors((3001, 43), np.float64), np.array([7, 2000]), compiled=True)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_float16_products_round_where_numpys_do(layout):
    x = LAYOUTS[layout](factors((5, 6, 7), np.float16))
    for axis, start in itertools.product([None, 0, 1, 2, (0, 1), (0, 2), (1, 2)], ["", "initial=0.3"]):
        check(program(f"a.prod({axis}, {start})"), x, may_refuse=type(axis) is not int)
    check(program("np.multiply.reduceat(a, [0, 3]), np.multiply.reduceat(a, b)"), x, np.array([0, 3]))
    assert_refused(program("a.prod(where=a > 1)"), x, cause="rounds to float16")


def test_complex_products_skip_what_is_masked():
    z = np.array([2, 3j, np.inf, 5])
    check(program("a.prod(where=b), a.prod(where=b, initial=2), a[b].prod()"), z, z != 5, compiled=True)


@pytest.mark.parametrize(
    "source",
    [
        "sum(a)",
        "sum(a.reshape(-1, 2))",
        "sum(a, 0.5)",
        "sum(a[a > 0])",
        "sum(-0.0 * a, -0.0)",
    ],
)
@pytest.mark.parametrize("dtype", [np.float16, np.complex64])
def test_the_builtin_sum_rounds_each_total(source, dtype):
    check(program(source), np.full(6000, 1.1, dtype), compiled=True)


@pytest.mark.parametrize(
    "source", ["sum(v for v in a)", "t = 0\nfor v in a: t += v\nt", "math.prod(a / 1.1)"]
)
def test_python_loops_round_each_total(source):
    check(program(source), np.float16([2048] + [1] * 40), compiled=True)


@pytest.mark.parametrize("ufunc", ["hypot", "logaddexp"])
def test_totals_that_are_regrouped_overflow_only_if_they_must(ufunc):
    for values in ([1e306, -1e306], [1e-300, 0], [np.inf, 1], [-np.inf, -np.inf], [1.7e308, 1.7e308]):
        check(program(f"np.{ufunc}.reduce(a)"), np.tile(values, 100), slack=20, compiled=True)
