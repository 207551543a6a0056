"""Runs a pass on a few lines of HLO, and shows what it leaves as one expression."""

import random

from tests.ops.arrays import assert_same, random_values
from tracejit import ops
from tracejit.hlo.text.literals import literal_text
from tracejit.hlo.text.parser import parse_module
from tracejit.hlo.verifier import verify

_PRELUDE = """
sum { a = f32[] parameter(0)  b = f32[] parameter(1)  c = f32[] add(a, b) }
max { a = f32[] parameter(0)  b = f32[] parameter(1)  c = f32[] maximum(a, b) }
any { a = pred[] parameter(0)  b = pred[] parameter(1)  c = pred[] or(a, b) }
"""


def module_of(body, header=""):
    return parse_module(f"HloModule test{header} {_PRELUDE} ENTRY main {{ {body} }}")


def expression(instruction):
    """Parameters are x, y, z and so on, and a broadcast constant looks like the constant."""
    if instruction.op is ops.parameter:
        return "xyzuvw"[instruction.attrs["number"]]
    if instruction.op is ops.constant:
        return literal_text(instruction.attrs["literal"])
    operands = [expression(operand) for operand in instruction.operands]
    if instruction.op is ops.broadcast and instruction.operands[0].op is ops.constant:
        return operands[0]
    return f"{instruction.op.opcode}({', '.join(operands)})"


def after(run, body):
    """What `run` leaves of `body`, once it is seen to compute the same bits."""
    module = module_of(body)
    changed = run(module)
    verify(changed)
    rng = random.Random(0)
    for specials in (0, 0.5, 1, 1):
        arguments = [random_values(rng, p.dtype, p.dims, specials) for p in module.entry.parameters]
        got, want = ops.evaluate(changed.entry, *arguments), ops.evaluate(module.entry, *arguments)
        for a, b in zip(got, want) if isinstance(want, tuple) else [(got, want)]:
            assert_same(a, b)
    return expression(changed.entry.root)
