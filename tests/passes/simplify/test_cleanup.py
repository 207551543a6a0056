"""The small passes that run around the simplifier."""

import pytest

from tests.passes.text import after, module_of
from tracejit.hlo import Location
from tracejit.hlo.text.parser import parse_module
from tracejit.passes.lowering import flatten, zero_sized
from tracejit.passes.simplify import algebraic, constant_folding, cse, dce, dead_stores


def test_dce_keeps_parameters_and_order():
    module = module_of("""
        x = f32[] parameter(0)  y = f32[] parameter(1)
        a = f32[] sine(x)  dead = f32[] cosine(a)  b = f32[] tanh(x)  r = f32[] add(b, a)""")
    opcodes = [i.op.opcode for i in dce.run(module).entry.instructions]
    assert opcodes == ["parameter", "parameter", "sine", "tanh", "add"]


def test_cse_merges_equal_work_and_tells_constants_apart_by_their_bits():
    module = module_of("""
        x = f32[3] parameter(0)
        k = f32[] constant(0)  same = f32[] constant(0)  negative = f32[] constant(-0)
        a = f32[] reduce(x, k), dimensions={0}, to_apply=sum
        b = f32[] reduce(x, same), dimensions={0}, to_apply=sum
        c = f32[] reduce(x, negative), dimensions={0}, to_apply=sum
        d = f32[] reduce(x, k), dimensions={0}, to_apply=max
        r = (f32[], f32[], f32[], f32[]) tuple(a, b, c, d)""")
    a, b, c, d = cse.run(module).entry.results
    assert a is b
    assert len({a, c, d}) == 3


@pytest.mark.parametrize(
    ("body", "wanted"),
    [
        ("k = f32[] constant(4)  r = f32[] sqrt(k)", "2"),
        ("k = f32[2] constant({4, 9})  r = f32[2] sqrt(k)", "{2, 3}"),
        ("r = f32[2] constant({7, 7})", "7"),
        ("r = f32[2] constant({0, -0})", "{0, -0.0}"),
        ("i = f32[3] iota(), iota_dimension=0  r = f32[3] add(i, i)", "{0, 2, 4}"),
        ("i = f32[999] iota(), iota_dimension=0  r = f32[999] add(i, i)", "add(iota(), iota())"),
        ("i = s32[3] iota(), iota_dimension=0  r = s32[3] add(i, i)", "add(iota(), iota())"),
        (
            "i = s8[3] iota(), iota_dimension=0  j = s8[3] not(i)  r = pred[3] compare(i, j), direction=LT",
            "false",
        ),
        ("k = f32[] constant(4)  b = f32[999] broadcast(k), dimensions={}  r = f32[999] sqrt(b)", "sqrt(4)"),
    ],
)
def test_constant_folding(body, wanted):
    assert after(constant_folding.run, body) == wanted


@pytest.mark.parametrize(("direction", "failure"), [("LT", None), ("EQ", 1)])
def test_a_run_that_cannot_fail_has_no_failure_result(direction, failure):
    body = f"""
        x = f32[] parameter(0)  k = s32[] constant(3)  bad = pred[] compare(k, k), direction={direction}
        r = (f32[], pred[]) tuple(x, bad)"""
    folded = constant_folding.run(module_of(body, ', frontend_attributes={failure="1"}'))
    assert (folded.failure, len(folded.entry.results)) == (failure, 2)


@pytest.mark.parametrize(
    ("line", "wanted"),
    [
        ("f32[0,3] sine(y)", "0"),
        ("f32[2,3] concatenate(y, x, y), dimensions={0}", "concatenate(x)"),
        ("f32[2,3] pad(y, z), padding=1_1_4x0_0", "broadcast(z)"),
        ("f32[2,3] dynamic-update-slice(x, y, i, i)", "x"),
        ("f32[3] reduce(y, z), dimensions={0}, to_apply=max", "broadcast(z)"),
        ("f32[3,3] dot(y, y), lhs_contracting_dims={0}, rhs_contracting_dims={0}", "0"),
    ],
)
def test_zero_sized(line, wanted):
    values = (
        "x = f32[2,3] parameter(0)  y = f32[0,3] parameter(1)  z = f32[] parameter(2)  i = s8[] constant(1)"
    )
    assert after(zero_sized.run, f"{values}  r = {line}") == wanted


@pytest.mark.parametrize(
    ("line", "updates"),
    [
        ("r = f32[9] dynamic-update-slice(b, z, i0)", 1),
        ("r = f32[9] dynamic-update-slice(b, z, i2)", 2),
        ("r = f32[9] dynamic-update-slice(b, z, u)", 3),
        ("c = f32[9] dynamic-update-slice(x, y, u)  r = f32[9] dynamic-update-slice(c, y, u)", 1),
        ("c = f32[4] slice(b), slice={[1:5]}  r = f32[9] dynamic-update-slice(b, c, i0)", 5),
    ],
)
def test_dead_stores(line, updates):
    values = """
        x = f32[9] parameter(0)  y = f32[2] parameter(1)  z = f32[4] parameter(2)  u = s8[] parameter(3)
        i0 = s8[] constant(0)  i2 = s8[] constant(2)
        a = f32[9] dynamic-update-slice(x, y, i0)  b = f32[9] dynamic-update-slice(a, y, i2)
    """
    assert after(lambda module: dead_stores.run(dce.run(module)), values + line).count("update") == updates


NESTED = """HloModule nested
inner {
  x = f32[] parameter(0)
  k = f32[] constant(4)
  a = f32[] divide(x, k), metadata={source_file="a.py" source_line=5}
  r = (f32[], f32[]) tuple(a, x)
}
outer { x = f32[] parameter(0)  r = (f32[], f32[]) fusion(x), kind=kLoop, calls=inner }
ENTRY main {
  x = f32[] parameter(0)
  f = (f32[], f32[]) fusion(x), kind=kCustom, calls=outer
  r = f32[] get-tuple-element(f), index=0
}"""


def test_flatten_inlines_nested_fusions():
    entry = flatten.run(parse_module(NESTED)).entry
    assert [i.op.opcode for i in entry.instructions] == ["parameter", "constant", "divide"]
    assert entry.root.source == Location("a.py", 5)


def test_rules_reach_nested_computations_and_keep_source_lines():
    outer = algebraic.run(parse_module(NESTED)).entry.root.operands[0].attrs["calls"]
    product = outer.root.attrs["calls"].results[0]
    assert (product.op.opcode, product.source) == ("multiply", Location("a.py", 5))
