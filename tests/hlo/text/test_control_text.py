"""XLA's spellings of loops and branches become ours."""

import numpy as np
import pytest

from tests.hlo.text.test_text import round_trip
from tests.ops.compiled import assert_matches_evaluator, compile_module
from tracejit import ops
from tracejit.hlo.text.parser import ParseError, parse_module

NEST = "(s32[], (f32[], (), f32[2]))"
CALLEES = f"""HloModule m
small {{ x = s32[] parameter(0)  c = s32[] constant(100)  r = pred[] compare(x, c), direction=LT }}
double {{ x = s32[] parameter(0)  r = s32[] add(x, x) }}
negated {{ x = s32[] parameter(0)  r = s32[] negate(x) }}
square {{ x = s32[] parameter(0)  r = s32[] multiply(x, x) }}
difference {{ t = (s32[], s32[]) parameter(0)  a = s32[] get-tuple-element(t), index=0
    b = s32[] get-tuple-element(t), index=1  r = s32[] subtract(a, b) }}
more {{ t = {NEST} parameter(0)  n = s32[] get-tuple-element(t), index=0  c = s32[] constant(0)
    r = pred[] compare(n, c), direction=GT }}
step {{ t = {NEST} parameter(0)  n = s32[] get-tuple-element(t), index=0  c = s32[] constant(2)
    rest = (f32[], (), f32[2]) get-tuple-element(t), index=1
    fewer = s32[] subtract(n, c)  r = {NEST} tuple(fewer, rest) }}
outer {{ t = {NEST} parameter(0)  r = {NEST} while(t), condition=more, body=step }}
"""
ODD = "one = s32[] constant(1)  low = s32[] and(x, one)  odd = pred[] compare(low, one), direction=EQ"
PROGRAMS = {
    "array state": ("r = s32[] while(x), condition=small, body=double", {3: 192, 100: 100}),
    "nested state": (
        f"""a = f32[] constant(1)  e = () tuple()  b = f32[2] constant({{2, 3}})
        rest = (f32[], (), f32[2]) tuple(a, e, b)  t = {NEST} tuple(x, rest)
        w = {NEST} while(t), condition=more, body=outer  r = s32[] get-tuple-element(w), index=0""",
        {5: -1, 4: 0, -3: -3},
    ),
    "an operand for each branch": (
        f"""{ODD}  t = (s32[], s32[]) tuple(one, x)
        r = s32[] conditional(odd, x, t), true_computation=double, false_computation=difference""",
        {3: 6, 4: -3},
    ),
    "list of two": (
        f"{ODD}  r = s32[] conditional(odd, x, x), branch_computations={{double, negated}}",
        {3: 6, 4: -4},
    ),
    "index": (
        """y = s32[] constant(7)  t = (s32[], s32[]) tuple(y, x)
        r = s32[] conditional(x, y, y, t, x), branch_computations={double, negated, difference, square}""",
        {0: 14, 1: -7, 2: 5, 3: 9, 4: 16, -1: 1},
    ),
    "one branch": ("r = s32[] conditional(x, x), branch_computations={double}", {0: 0, 3: 6}),
}


def parsed(body):
    return parse_module(f"{CALLEES} ENTRY main {{ x = s32[] parameter(0) {body} }}")


@pytest.mark.parametrize(("body", "answers"), PROGRAMS.values(), ids=PROGRAMS)
def test_xla_form(body, answers):
    module = round_trip(parsed(f"{body}  ROOT all = (s32[]) tuple(r)"))
    executable = compile_module(module)
    for x, answer in answers.items():
        assert ops.evaluate(module.entry, x) == (answer,)
        assert_matches_evaluator(executable, module, [np.array(x, np.int32)])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("while(x), body=double", "needs the attributes condition and body"),
        ("while(x, x), condition=small, body=double", "takes 1 operands"),
        ("while(x), condition=more, body=double", r"more must take one parameter, s32\[\]"),
        ("while(x), condition=small, body=small", r"small must return s32\[\]"),
        ("while(x), condition=double, body=double", r"the condition must return pred\[\]"),
        ("conditional(x), branch_computations={}", "needs the attributes"),
        ("conditional(x, x), true_computation=double", "needs the attributes"),
        ("conditional(x, x, x), branch_computations={double, small}", r"small must return s32\[\]"),
    ],
)
def test_bad_control_flow(line, cause):
    with pytest.raises(ParseError, match=cause):
        parsed(f"r = s32[] {line}")
