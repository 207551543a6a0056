"""The simplifier's rules, and the near misses that they must leave."""

import itertools
import re

import numpy as np
import pytest

from tests.ops.arrays import DTYPES, assert_same, dtypes_of, special_values
from tests.passes.text import after
from tracejit import ops
from tracejit.hlo import Computation, Module
from tracejit.passes.lowering import reduction_unrolling
from tracejit.passes.rewriting.patterns import full_like
from tracejit.passes.simplify import algebraic
from tracejit.passes.simplify.window_rules import MAX_DEPTH


@pytest.mark.parametrize(
    ("element", "constant", "operation", "wanted"),
    [
        ("f32", "1", "multiply(c, x)", "x"),
        ("f32", "1", "divide(x, c)", "x"),
        ("f32", "1", "divide(c, x)", "divide(1, x)"),
        ("f32", "-0", "add(x, c)", "x"),
        ("f32", "0", "add(x, c)", "add(x, 0)"),
        ("f32", "0", "subtract(x, c)", "x"),
        ("f32", "-0", "subtract(x, c)", "subtract(x, -0.0)"),
        ("f32", "0", "multiply(x, c)", "multiply(x, 0)"),
        ("f32", "0", "subtract(x, x)", "subtract(x, x)"),
        ("f32", "-8", "divide(x, c)", "multiply(x, -0.125)"),
        ("f32", "3", "divide(x, c)", "divide(x, 3)"),
        ("f32", "1e-45", "divide(x, c)", "divide(x, 1e-45)"),
        ("f32", "-inf", "maximum(c, x)", "x"),
        ("f32", "-inf", "minimum(c, x)", "minimum(-inf, x)"),
        ("s8", "0", "multiply(x, c)", "0"),
        ("s8", "0", "subtract(x, x)", "0"),
        ("s8", "-1", "and(x, c)", "x"),
        ("u8", "255", "or(x, c)", "255"),
        ("s8", "1", "remainder(x, c)", "0"),
        ("u8", "8", "divide(x, c)", "shift-right-logical(x, 3)"),
        ("u8", "8", "remainder(x, c)", "and(x, 7)"),
        (
            "s8",
            "4",
            "divide(x, c)",
            "shift-right-arithmetic(add(x, and(shift-right-arithmetic(x, 7), 3)), 2)",
        ),
        ("s32", "3", "power(x, c)", "multiply(multiply(x, x), x)"),
        ("pred", "true", "and(c, x)", "x"),
        ("pred", "false", "select(c, c, x)", "x"),
        ("pred", "false", "compare(x, x), direction=GE", "true"),
    ],
)
def test_arithmetic(element, constant, operation, wanted):
    body = f"""
        x = {element}[40] parameter(0)
        k = {element}[] constant({constant})
        c = {element}[40] broadcast(k), dimensions={{}}
        r = {element}[40] {operation}"""
    assert after(algebraic.run, body) == wanted


def simplified_values(results):
    module = Module("m", Computation("m", [], ops.tuple_(*results)))
    return zip(ops.evaluate(algebraic.run(module).entry), ops.evaluate(module.entry), strict=True)


def test_every_chain_of_two_conversions_keeps_its_value():
    results = [
        ops.convert(ops.convert(ops.literal(special_values(first)), dtype=middle), dtype=last)
        for first, middle, last in itertools.product(DTYPES, repeat=3)
    ]
    for got, want in simplified_values(results):
        assert_same(got, want)


@pytest.mark.parametrize("dtype", dtypes_of("iuf"), ids=str)
def test_division_by_every_power_of_two(dtype):
    x = ops.literal(special_values(dtype))
    if dtype.kind == "f":
        info = np.finfo(dtype)
        exponents = [*range(info.minexp - info.nmant, info.minexp + 3), *range(info.maxexp - 3, info.maxexp)]
    else:
        exponents = range(np.iinfo(dtype).max.bit_length())
    results = [op(x, full_like(x, 2**k)) for op in (ops.divide, ops.remainder) for k in exponents]
    for got, want in simplified_values(results):
        assert_same(got, want)


VALUES = """
    x = f32[4,6] parameter(0)
    y = f32[2,6] parameter(1)
    z = f32[6] parameter(2)
    u = s32[] parameter(3)
    v = f32[] parameter(4)
    i0 = s32[] constant(0)  i1 = s32[] constant(1)  i9 = s32[] constant(9)  zero = f32[] constant(0)
    xt = f32[6,4] transpose(x), dimensions={1,0}
    zb = f32[4,6] broadcast(z), dimensions={1}
    vb = f32[4,6] broadcast(v), dimensions={}
    joined = f32[6,6] concatenate(x, y), dimensions={0}
    padded = f32[7,6] pad(x, v), padding=2_1x0_0
    updated = f32[4,6] dynamic-update-slice(x, y, i1, i0)
    moving = f32[4,6] dynamic-update-slice(x, y, u, i0)
"""
CASES = """
    a = f32[4,6] negate(x)
    r = f32[4,6] negate(a)  // gives x
    a = f32[4,6] negate(x)
    r = f32[4,6] abs(a)  // gives abs(x)
    a = f64[4,6] convert(x)
    r = f32[4,6] convert(a)  // gives x
    a = s32[4,6] convert(x)
    r = f32[4,6] convert(a)  // gives convert(convert(x))
    a = s32[4,6] bitcast-convert(x)
    r = f32[4,6] bitcast-convert(a)  // gives x
    a = (f32[], s32[]) tuple(v, u)
    r = f32[] get-tuple-element(a), index=0  // gives v
    r = f32[4,6] copy(x)  // gives x

    r = f32[4,6] add(zb, vb)  // gives broadcast(add(z, broadcast(v)))
    r = f32[4,6] exponential(vb)  // gives broadcast(exponential(v))
    r = f32[4,6] add(zb, x)  // gives add(broadcast(z), x)
    a = f32[1,6] reshape(z)
    r = f32[1,6] sqrt(a)  // gives broadcast(sqrt(z))
    a = f32[24] reshape(x)
    r = f32[4,6] reshape(a)  // gives x
    r = f32[2,2,6] reshape(zb)  // gives broadcast(z)
    r = f32[6,4] reshape(zb)  // gives reshape(broadcast(z))
    r = f32[6,4] transpose(zb), dimensions={1,0}  // gives broadcast(z)
    r = f32[4,6] transpose(xt), dimensions={1,0}  // gives x
    r = f32[4,6] reverse(zb), dimensions={0}  // gives broadcast(z)
    a = f32[4,6] reverse(x), dimensions={0,1}
    r = f32[4,6] reverse(a), dimensions={1}  // gives reverse(x)
    a = f32[6,4] broadcast(z), dimensions={0}
    r = f32[6,4] add(xt, a)  // gives transpose(add(x, broadcast(z)))
    a = f32[] constant(-inf)
    r = f32[6] reduce(xt, a), dimensions={1}, to_apply=max  // gives reduce(x, -inf)

    a = f32[5] slice(z), slice={[1:6]}
    r = f32[2] slice(a), slice={[1:5:2]}  // gives slice(z)
    r = f32[1,6] slice(zb), slice={[2:3], [0:6]}  // gives broadcast(z)
    r = f32[3,4] slice(xt), slice={[0:6:2], [0:4]}  // gives transpose(slice(x))
    a = f32[6] reverse(z), dimensions={0}
    r = f32[2] slice(a), slice={[0:5:3]}  // gives reverse(slice(z))
    r = f32[2,6] slice(joined), slice={[4:6], [0:6]}  // gives y
    r = f32[2,6] slice(joined), slice={[3:5], [0:6]}  // gives slice(concatenate(x, y))
    r = f32[4,6] slice(padded), slice={[2:6], [0:6]}  // gives x
    r = f32[2,6] slice(padded), slice={[0:7:6], [0:6]}  // gives broadcast(v)
    r = f32[2,6] slice(padded), slice={[1:3], [0:6]}  // gives slice(pad(x, v))
    r = f32[4] pad(z, v), padding=-2_0  // gives slice(z)
    r = f32[1,6] slice(updated), slice={[2:3], [0:6]}  // gives slice(y)
    r = f32[2,6] slice(updated), slice={[0:4:3], [0:6]}  // gives slice(x)
    r = f32[2,6] slice(updated), slice={[0:2], [0:6]}  // gives slice(dynamic-update-slice(x, y, 1, 0))
    r = f32[1,6] slice(moving), slice={[0:1], [0:6]}  // gives slice(dynamic-update-slice(x, y, u, 0))
    r = f32[2,6] dynamic-slice(x, i9, u), dynamic_slice_sizes={2,6}  // gives slice(x)
    r = f32[2,6] dynamic-slice(moving, u, i0), dynamic_slice_sizes={2,6}  // gives y
    r = f32[4,6] dynamic-update-slice(x, zb, u, u)  // gives broadcast(z)
    a = f32[2,6] slice(x), slice={[2:4], [0:6]}
    r = f32[4,6] dynamic-update-slice(x, a, i9, i0)  // gives x
    a = f32[2,6] dynamic-slice(x, u, i0), dynamic_slice_sizes={2,6}
    r = f32[4,6] dynamic-update-slice(x, a, u, i0)  // gives x
    r = f32[4,6] dynamic-update-slice(updated, y, i1, u)  // gives dynamic-update-slice(x, y, 1, 0)
    r = f32[4,6] dynamic-update-slice(moving, y, u, i0)  // gives dynamic-update-slice(x, y, u, 0)
"""


@pytest.mark.parametrize(("body", "wanted"), re.findall(r"\s*(.+?)  // gives ([^\n]+)", CASES, re.DOTALL))
def test_rule(body, wanted):
    assert after(algebraic.run, VALUES + body) == wanted


def chain_of_updates(count, first_read):
    lines = ["x0 = f32[99] parameter(0)", "y = f32[1] parameter(1)"]
    for n in range(count):
        lines += [f"i{n} = s32[] constant({n})", f"x{n + 1} = f32[99] dynamic-update-slice(x{n}, y, i{n})"]
    return "\n".join([*lines, f"r = f32[2] slice(x{count}), slice={{[{first_read}:99:{98 - first_read}]}}"])


def test_slices_search_a_bounded_number_of_updates():
    assert after(algebraic.run, chain_of_updates(MAX_DEPTH - 1, 50)) == "slice(x)"
    assert after(algebraic.run, chain_of_updates(MAX_DEPTH, 50)).count("update") == MAX_DEPTH


def test_slices_do_not_read_from_the_middle_of_a_chain_of_updates():
    assert after(algebraic.run, chain_of_updates(3, 0)).count("update") == 3


def test_a_sum_of_one_term_still_adds_its_initial_value():
    body = f"{VALUES} r = f32[6] reduce(z, zero), dimensions={{}}, to_apply=sum"
    assert after(lambda module: algebraic.run(reduction_unrolling.run(module)), body) == "add(0, z)"
