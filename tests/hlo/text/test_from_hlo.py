"""Text from elsewhere, run as a function."""

import contextlib
import random
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tracejit
from tests.ops.arrays import assert_same
from tests.ops.graphs import random_program, steps_and_seeds
from tracejit import ParseError, from_hlo, importing, ops
from tracejit.hlo import OPS, Computation, attributes
from tracejit.hlo.text import parser
from tracejit.hlo.text.printer import module_text
from tracejit.hlo.verifier import verify
from tracejit.passes.pipeline import optimise

PRINTED = Path(__file__).with_name("printed.hlo").read_text()


def module(*lines, header="", before=""):
    return "\n".join([f"HloModule m{header} {before} ENTRY main {{", *lines, "}"])


def test_what_xla_prints():
    x, y = np.arange(6, dtype=np.float32).reshape(2, 3), np.array([1, 2, 0], np.int32)
    (total, flags), (columns,) = from_hlo(PRINTED).compile()((x, 3), y)
    assert (total.tolist(), flags.tolist()) == ((8 * x).tolist(), [True, True, False])
    assert columns.tolist() == [0, 3, 1, 4, 2, 5]
    assert total.flags.f_contiguous and x[1, 2] == 5


def test_a_fusion_that_is_one_variadic_reduction():
    scalars = " ".join(f"p{n} = f32[] parameter({n})" for n in range(4))
    before = f"""both {{ {scalars} a = f32[] add(p0, p2) b = f32[] maximum(p1, p3)
      t = (f32[], f32[]) tuple(a, b) }}
    fused {{ x = f32[2] parameter(0) z = f32[] constant(0)
      r = (f32[], f32[]) reduce(x, x, z, z), dimensions={{0}}, to_apply=both }}"""
    text = module(
        "x = f32[2] parameter(0) y = (f32[], f32[]) fusion(x), kind=kLoop, calls=fused", before=before
    )
    assert from_hlo(text).compile()(np.array([2, 3], np.float32)) == (5, 3)


def test_arguments_in_any_layout_are_read_and_never_written():
    text = module(
        "x = f32[2,3]{0,1} parameter(0)",
        "y = f32[2,3] add(x, x)",
        header=", input_output_alias={{}: (0, {})}",
    )
    compiled, x = from_hlo(text).compile(), np.arange(12, dtype=np.float32).reshape(2, 6)
    for view in (x[:, ::2], x[:, :3].copy(), x[:, :3].copy("F"), x[:, :3].astype(">f4")):
        before = view.tolist()
        assert (compiled(view) / 2).tolist() == view.tolist() == before
    with pytest.raises(TypeError, match=r"argument 0 must have f32\[2,3\]\{0,1\}, not float32\[2, 6\]"):
        compiled(x)
    with pytest.raises(TypeError, match="takes 1 arguments"):
        compiled()


def test_python_numbers_adapt_only_within_their_kind():
    compiled = from_hlo(module("x = s8[] parameter(0)", "y = s8[] negate(x)")).compile()
    assert compiled(5) == -5
    with pytest.raises(TypeError, match="not float64"):
        compiled(5.5)
    with pytest.raises(OverflowError):
        compiled(300)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("pred[2] multiply(p, p)", [True, False]),
        ("f32[2] select(t, x, x)", [100, -3]),
        ("u16[2,2] bitcast-convert(x)", [[0, 0x42C8], [0, 0xC040]]),
        ("u16[] bitcast-convert(i)", 0xFD64),
        ("f32[2] real(x)", [100, -3]),
        ("f32[2] imag(x)", [0, 0]),
        ("f32[2] opt-barrier(x)", [100, -3]),
        ("s32[2,2] dot(i, i), operand_precision={highest,highest}", [[10000, -300], [-300, 9]]),
    ],
)
def test_spellings(line, expected):
    values = "x = f32[2] constant({100, -3}) i = s8[2] convert(x) t = pred[] constant(true)"
    text = module(values, "p = pred[2] constant({1, 0})", f"y = {line}")
    assert ops.evaluate(parser.parse_module(text).entry).tolist() == expected


def test_our_own_text_with_library_calls_and_failures():
    def f(a, indices):
        return np.linalg.solve(a, np.arcsinh(a[indices]))

    a, indices = np.array([[2.0, 1], [1, 3]]), np.array([1, 0])
    compiled = from_hlo(tracejit.jit(f).lower(a, indices).compile().as_text()).compile()
    np.testing.assert_allclose(compiled(a, indices)[0], f(a, indices))
    with pytest.raises(RuntimeError, match="has failed"):
        compiled(a, indices + 1)


def test_calls_through_python_need_trust():
    x = np.array([[3.0, 1, 2]])
    text = tracejit.jit(lambda x: np.linalg.pinv(x) + 1).lower(x).as_text()
    with pytest.raises(ParseError, match="only in text that is marked trusted"):
        from_hlo(text)
    np.testing.assert_allclose(from_hlo(text, trusted=True).compile()(x)[0], np.linalg.pinv(x) + 1)


@settings(max_examples=settings().max_examples // 2)
@given(steps_and_seeds)
def test_optimised_text_means_the_same_without_its_hints(program):
    traced, arguments = random_program(*program[::-1])
    optimised = optimise(traced)
    again = importing.read(module_text(optimised), trusted=True).module
    for got, want in zip(ops.evaluate(again.entry, *arguments), ops.evaluate(optimised.entry, *arguments)):
        assert_same(got, want)


def test_false_hints_change_nothing():
    hints = 'frontend_attributes={max_trips="1",block_length="64",aliases="1,0"}'
    text = PRINTED.replace("body=%double", f"body=%double, {hints}")
    text = text.replace("parameter(1)", 'parameter(1), frontend_attributes={strides="4000000000"}')
    text = text.replace("copy(%less)", 'copy(%less), frontend_attributes={check="1"}')
    assert text.count("frontend_attributes") == PRINTED.count("frontend_attributes") + 3
    assert from_hlo(text).as_text() == from_hlo(PRINTED).as_text()


def test_wild_and_repeated_indices_stay_inside():
    numbers = "update_window_dims={}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0}"
    text = module(
        "x = f32[4] parameter(0) i = s64[64] parameter(1) u = f32[64] parameter(2)",
        f"y = f32[4] scatter(x, i, u), {numbers}, index_vector_dim=1, unique_indices=true, to_apply=second",
        before="second { a = f32[] parameter(0) ROOT b = f32[] parameter(1) }",
    )
    indices = np.resize([2**62, -1, 2, 4, -(2**63), 2], 64)
    result = from_hlo(text).compile()(np.zeros(4, np.float32), indices, np.ones(64, np.float32))
    assert result.tolist() == [0, 0, 1, 0]


def call(shape, operands, target, more=""):
    return f'{shape} custom-call({operands}), custom_call_target="{target}"{more}'


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (
            call("f64[2,3]", "x", "lapack_dgetrf_ffi", ", backend_config={a = 1}"),
            "'lapack_dgetrf_ffi' is not",
        ),
        (call("f64[2,3]", "x", "os.system"), "'os.system' is not supported"),
        (call("f64[2,3]", "x", "numpy.load"), "'numpy.load' is not a ufunc"),
        (call("(pred[])", "x", "numpy.sort", ', backend_config="x0 -> same(0)"'), "marked trusted"),
        (call("(pred[])", "x", "tracejit.effect.put"), "only in the function that was traced"),
        (call("f64[2,1]", "x", "numpy.linalg._umath_linalg.svd"), "marked trusted"),
        (call("f64[9,3]", "x", "numpy.arcsinh"), "do not fit"),
        (call("f64[2,3]", "x, x", "numpy.matmul"), "do not fit"),
        (call("f64[2,3]", "x", "numpy.linalg._umath_linalg.inv"), "do not fit"),
        ("f64[4294967296,4294967296] iota(), iota_dimension=0", "at most 281,474,976,710,656 elements"),
        (f"f64[{'1,' * 64}1] iota(), iota_dimension=0", "at most 64 dimensions"),
        (f"f64[1,3] slice(x), slice={{[0:1:{2**63}], [0:3]}}", "slice has a number beyond"),
    ],
)
def test_refused(line, cause):
    with pytest.raises(ParseError, match=rf"line 3, column \d+: .*{re.escape(cause)}"):
        from_hlo(module("x = f64[2,3] parameter(0)", f"y = {line}"))


def test_a_combiner_holds_no_call():
    before = f"c {{ a = f32[] parameter(0) b = f32[] parameter(1) r = {call('f32[]', 'a, b', 'numpy.add')} }}"
    with pytest.raises(ParseError, match="c may hold only elementwise operations"):
        from_hlo(
            module("x = f32[] constant(0) y = f32[] reduce(x, x), dimensions={}, to_apply=c", before=before)
        )


def test_text_that_is_too_long_or_unfolds_too_far(monkeypatch):
    twice = "x = s8[] fusion(), kind=kLoop, calls=f{0} y = s8[] fusion(), kind=kLoop, calls=f{0}"
    calls = "".join(f"\nf{n + 1} {{ {twice.format(n)} }}" for n in range(60))
    with pytest.raises(ParseError, match="unfolds into more than 2,000,000 instructions"):
        from_hlo("HloModule m f0 { x = s8[] constant(1) }" + calls)
    monkeypatch.setattr(parser, "MAX_INSTRUCTIONS", 50)
    with pytest.raises(ParseError, match="unfold into more than 50 parts"):
        from_hlo(module(f"x = ({'s8[], ' * 9}s8[]) parameter(0)", f"y = () tuple({'x, ' * 9}x)"))
    monkeypatch.setattr(parser, "MAX_CHARACTERS", 100)
    with pytest.raises(ParseError, match="more than 100 characters"):
        from_hlo(PRINTED)


def damaged(text, rng):
    """Tokens are replaced by others from the text, which reaches further than random bytes do."""
    tokens = re.findall(r"[\w%.-]+|\s+|.", text)
    for _ in range(rng.choice([1, 1, 2, 4])):
        at = rng.randrange(len(tokens))
        alike = [
            x
            for x in tokens
            if (x[:1].isalpha(), x.isdigit()) == (tokens[at][:1].isalpha(), tokens[at].isdigit())
        ]
        tokens[at] = rng.choice([rng.choice(alike)] * 3 + [rng.choice(tokens), "", "-1", "9" * 18])
    return "".join(tokens)


@settings(max_examples=5 * settings().max_examples)
@given(st.integers(0, 2**32))
def test_damaged_text_is_refused_or_is_a_module(seed):
    text = damaged(PRINTED, random.Random(seed))
    try:
        verify(importing.read(text, trusted=False).module)
    except ParseError as error:
        assert 1 <= error.line <= text.count("\n") + 1


SHAPES = [
    "f32[]",
    "s32[]",
    "pred[]",
    "f32[2]",
    "s32[2]",
    "f32[2,2]",
    "c64[2,2]",
    "f32[0,2]",
    "()",
    "(f32[], f32[2])",
]
VALUES = {
    "slice": ["{}", "{[0:1]}", "{[0:2:0], [1:0]}"],
    "padding": ["0_1", "-9_0_1x0_0"],
    "window": ["{}", "{size=1}", "{size=2x0 stride=0x1}"],
    "dim_labels": ["bf_io->bf", "b0f_0io->bf"],
    "custom_call_target": ['"numpy.add"', '"numpy.matmul"', '"Sharding"'],
    bool: ["true", "false"],
    int: ["-1", "0", "1", "2"],
    float: ["0", "0.5"],
    Computation: ["one", "two"],
    tuple[int, ...]: ["{}", "{}", "{0}", "{0}", "{1}", "{0,1}", "{1,1}", "{-1}", "{5}"],
}


def random_instruction(opcode, rng):
    shapes = rng.sample(range(len(SHAPES)), rng.choice([1, 2, 3]))
    operands = ", ".join(f"p{rng.choice(shapes)}" for _ in range(OPS[opcode].arity or rng.randrange(5)))
    fields = "".join(
        f", {name}={rng.choice(VALUES.get(name) or VALUES.get(each.annotation, ['LT', 'kLoop']))}"
        for name, each in attributes.declared(OPS[opcode]).items()
        if name not in attributes.IMPLIED | attributes.FRONTEND
        and rng.random() < (0.97 if each.default is each.empty else 0.3)
    )
    one = "one { a = f32[] parameter(0) }"
    two = "two { a = f32[] parameter(0) b = f32[] parameter(1) c = f32[] add(a, b) }"
    parameters = [f"p{n} = {SHAPES[n]} parameter({number})" for number, n in enumerate(shapes)]
    return module(
        *parameters, f"y = {SHAPES[rng.choice(shapes)]} {opcode}({operands}){fields}", before=one + two
    )


def test_each_opcode_is_refused_or_read_whatever_it_is_given():
    rng, accepted = random.Random(0), 0
    for opcode in sorted(OPS) * (settings().max_examples // 2):
        with contextlib.suppress(ParseError):
            verify(importing.read(random_instruction(opcode, rng), trusted=False).module)
            accepted += 1
    assert accepted
