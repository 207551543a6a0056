"""The printer and the parser."""

import random
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from tests.ops.arrays import assert_same
from tests.ops.graphs import random_program, steps_and_seeds
from tracejit import ops
from tracejit.hlo import ELEMENT_TYPES, Computation, Location, Module, Shape
from tracejit.hlo.text.parser import parse_module
from tracejit.hlo.text.printer import module_text
from tracejit.hlo.text.scanner import MAX_NESTING, ParseError
from tracejit.passes.pipeline import optimise

SAMPLE = Path(__file__).with_name("sample.hlo").read_text()


def round_trip(module):
    text = module_text(module)
    parsed = parse_module(text)
    assert module_text(parsed) == text
    return parsed


def returning(root, name="m"):
    return Module(name, Computation(name, [], root))


def test_stored_sample_keeps_its_meaning():
    """Users keep such files. Never edit the sample to make this pass."""
    module = parse_module(SAMPLE)
    assert (module.name, module.aliases, module.layouts, module.failure) == ("sample", {0: 0}, {1: (0, 1)}, 3)
    x, indices = module.entry.parameters
    assert (x.shape.layout, indices.attrs["strides"]) == ((0, 1), (-16,))
    product, _, sums, _ = module.entry.results
    assert product.source == Location('C:\\café "1".py', 7)
    bits = product.operands[1].attrs["literal"].view(np.uint32).tolist()
    assert bits == [[0x3DCCCCCD, 0x80000000, 0x7F800000], [0x7FC00000, 0xFF800001, 1]]
    assert sums.attrs["row_rank"] == 1
    _, transposed, sums, failed = ops.evaluate(module.entry, [[1, 2, 3], [4, 5, 6]], [7, 8, 9])
    assert (transposed.tolist(), sums.tolist(), failed) == ([[1, 4], [2, 5], [3, 6]], [6, 15], False)
    assert module_text(module) == SAMPLE


@settings(max_examples=3 * settings().max_examples)
@given(steps_and_seeds, st.booleans())
def test_random_modules_round_trip(program, optimised):
    module, arguments = random_program(*program[::-1])
    module = optimise(module) if optimised else module
    parsed = round_trip(module)
    assert (parsed.aliases, parsed.layouts, parsed.failure) == (
        module.aliases,
        module.layouts,
        module.failure,
    )
    assert [i.key() for i in parsed.entry.parameters] == [i.key() for i in module.entry.parameters]
    for got, want in zip(ops.evaluate(parsed.entry, *arguments), ops.evaluate(module.entry, *arguments)):
        assert_same(got, want)


def assert_literal_survives(value):
    found = round_trip(returning(ops.literal(value))).entry.root.attrs["literal"]
    assert (found.dtype, found.shape, found.tobytes()) == (value.dtype, value.shape, value.tobytes())


@pytest.mark.parametrize("dtype", ELEMENT_TYPES, ids=str)
@given(data=st.data())
def test_literals_keep_every_bit(dtype, data):
    assert_literal_survives(
        data.draw(arrays.arrays(dtype, arrays.array_shapes(min_dims=0, min_side=0, max_side=3)))
    )


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "complex64"])
def test_big_literals_of_arbitrary_bits(dtype):
    assert_literal_survives(np.frombuffer(random.Random(0).randbytes(40_000), dtype).reshape(10, -1))


def test_float_whose_shortest_form_would_be_rounded_twice():
    assert_literal_survives(np.array([0x15AE43FD, 0x15AE43FE], np.uint32).view(np.float32))


@given(st.text(st.characters(exclude_categories=())))
@example('" } // /* \\ \n\0\udc80\ud800')
@example("ENTRY")
@example("")
def test_users_text_stays_text(text):
    root = ops.literal(1)
    root.source = Location(text, 3)
    assert round_trip(returning(root, name=text)).entry.root.source == root.source


def test_equal_computations_print_once_and_namesakes_are_told_apart():
    x, zero = ops.literal([1, 2, 5]), ops.literal(0)
    combiners = [("f", ops.add), ("f.1", ops.xor), ("f", ops.maximum), ("g", ops.add)]
    results = [
        ops.reduce(x, zero, dimensions=(0,), to_apply=ops.computation(name, [Shape.array(int)] * 2, op))
        for name, op in combiners
    ]
    parsed = round_trip(returning(ops.tuple_(*results), name="f"))
    assert [result.attrs["to_apply"].name for result in parsed.entry.results] == ["f", "f.1", "f.2", "f"]
    assert ops.evaluate(parsed.entry) == (8, 6, 5, 8)


def test_other_spellings():
    text = """\ufeffHloModule m, is_scheduled=true, replica_count=1 // a comment\r
    ENTRY %main (x: f32[2], y: f32[]) -> f32[2] {
      %y = f32[] parameter(1), metadata={op_name="a//b}" stack_frame_id=2}
      x = f32[2]{0} parameter(0) /* another
      comment */
      b = f32[2] broadcast(f32[] %y), dimensions={}
      ROOT.1 = f32[2] add(x, /*index=1*/ b)
    }"""
    assert ops.evaluate(parse_module(text).entry, [1, 2], 10).tolist() == [11, 12]


@pytest.mark.parametrize(
    ("line", "column", "cause"),
    [
        ("y = f32[2] frobnicate(x)", 12, "frobnicate is not a supported opcode"),
        ("y = f32[2] add(x, z)", 19, "z is not defined"),
        ("y = f32[2] add(x x)", 18, "expected ',' or ')', found 'x)'"),
        ("y = f32[2] add(x)", 12, "takes 2 operands"),
        ("y = f32[3] add(x, x)", 1, "declared f32[3]{0}, but this add gives f32[2]{0}"),
        ("y = f31[2] add(x, x)", 5, "f31 is not an element type"),
        ("y = f32[-2] add(x, x)", 5, "negative"),
        ("y = f32[2]{1} add(x, x)", 5, "not a permutation"),
        ("x = f32[2] negate(x)", 1, "x is defined twice"),
        ("y = f32[2] negate(s32[2] x)", 26, "the operand is f32[2]{0}, not s32[2]{0}"),
        ("y = f32[2] reverse(x)", 12, "reverse needs the attribute dimensions"),
        ("y = f32[2] reverse(x), axes={0}", 24, "reverse has no attribute axes"),
        ("y = f32[2] reverse(x), dimensions=0", 35, "expected '{'"),
        ("y = f32[2] reverse(x), dimensions={0}, dimensions={}", 40, "given twice"),
        ("y = f32[2] slice(x), slice={[0]}", 29, "a range is"),
        ("y = pred[2] compare(x, x), direction=UP", 13, "'UP' is not one of"),
        ("y = f32[2] fusion(x), kind=kLoop, calls=f", 41, "f is not defined"),
        ('y = f32[2] custom-call(x), custom_call_target="os.system"', 12, "'os.system' is not a ufunc"),
        ("y = (f32[2]) reshape(x)", 1, "gives an array"),
        ("y = f32[2] constant({1, 2, 3})", 21, "does not have the shape"),
        ("y = f32[999999999999,0] constant({})", 34, "does not have the shape"),
        ("y = f32[2] constant({...})", 21, "left out"),
        ("y = f32[] constant(one)", 20, "one is not a number"),
        ("y = f32[] constant(1e39)", 20, "out of range"),
        ("y = f32[] constant(nan(0x800000))", 20, "not a float32 NaN"),
        ("y = u8[] constant(256)", 19, "range of uint8"),
        ("y = pred[] constant(2)", 21, "not true or false"),
        ('y = f32[2] negate(x), metadata={source_file="\\q" source_line=1}', 45, "unknown escape"),
        (f"y = {'(' * 1000}", 5 + MAX_NESTING, f"nest more than {MAX_NESTING} deep"),
    ],
)
def test_bad_instruction(line, column, cause):
    with pytest.raises(ParseError) as caught:
        parse_module(f"HloModule m\nENTRY main {{ x = f32[2] parameter(0)\n{line}\n}}")
    assert str(caught.value).startswith(f"line 3, column {column}: ")
    assert cause in str(caught.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1, column 1: expected 'HloModule', found the end"),
        ("HloModule m\n", "line 2, column 1: expected a computation"),
        ("HloModule m\nf { x = f32[] parameter(1) }", r"line 2, column 1: parameters are numbered \[1\]"),
        ("HloModule m\nf { ROOT x = s8[] constant(1) ROOT y = s8[] negate(x) }", "only one ROOT"),
        (
            "HloModule m" + "\nf { x = s8[] constant(1) }" * 2,
            "line 3, column 1: the computation f is defined",
        ),
        (SAMPLE.replace("%rows {", "ENTRY %rows {"), "only one ENTRY"),
        (SAMPLE.replace("{0}: (0,", "{0}: (1,"), "result 0 aliases parameter 1, but"),
        (SAMPLE.replace("{0}, pred[])}", "{0})}"), "entry_computation_layout does not match"),
    ],
    ids=range(8),
)
def test_bad_module(text, message):
    with pytest.raises(ParseError, match=message):
        parse_module(text)


def test_calls_nested_too_deeply():
    calls = [f"f{n + 1} {{ x = s8[] fusion(), kind=kLoop, calls=f{n} }}" for n in range(1000)]
    with pytest.raises(ParseError, match=f"computations nest more than {MAX_NESTING} deep"):
        parse_module("\n".join(["HloModule m f0 { x = s8[] constant(1) }", *calls]))


@settings(max_examples=10 * settings().max_examples)
@given(st.integers(0, 2**32))
def test_damaged_text_is_refused_or_is_a_module(seed):
    rng = random.Random(seed)
    start = rng.randrange(len(SAMPLE))
    inserted = rng.choice(["", "", "9", "-", "0", *'{}()[],"\\=x', SAMPLE[rng.randrange(len(SAMPLE)) :][:9]])
    text = SAMPLE[:start] + inserted + SAMPLE[start + rng.choice([0, 1, 1, 5, 5000]) :]
    try:
        module = parse_module(text)
    except ParseError as error:
        assert 1 <= error.line <= text.count("\n") + 1
    else:
        round_trip(module)
