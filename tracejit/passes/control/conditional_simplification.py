"""Takes out of a branch what does not depend on which way it goes.

    a, b = (y, f(x)) if c else (y, x)    becomes    a = y; b = f(x) if c else x

A branch on a constant becomes one of its sides, and equal results become one.
"""

from collections.abc import Hashable, Sequence

from tracejit import ops
from tracejit.hlo import Computation, Instruction, Module
from tracejit.ops.primitives.control import inlined
from tracejit.passes.rewriting.bodies import bodies_of, passed_operands
from tracejit.passes.rewriting.patterns import constant_key, uniform_value
from tracejit.passes.rewriting.reopening import reopened_conditional, rewrite_control


def run(module: Module) -> Module:
    return rewrite_control(module, _simplified)


def _simplified(node: Instruction, _: Computation) -> Sequence[Instruction] | None:
    if node.op is not ops.conditional:
        return None
    pred, operands = node.operands[0], passed_operands(node)
    then, otherwise = (body.entry for body in bodies_of(node).values())
    if (taken := uniform_value(pred)) is not None:
        return inlined(then if taken else otherwise, operands)
    pairs = list(zip(then.results, otherwise.results))
    known = {n: value for n, pair in enumerate(pairs) if (value := _outside_value(node, *pair)) is not None}
    first: dict[Hashable, int] = {}
    twins = [first.setdefault(pair, number) for number, pair in enumerate(pairs)]
    kept = [number for number in first.values() if number not in known]
    if len(kept) == len(pairs) and len(set(node.operands)) == len(node.operands):
        return None
    decided = [
        {slot: ops.literal(side) for slot, x in enumerate(operands) if x is pred} for side in (True, False)
    ]
    results = known | reopened_conditional(node, kept, fixed=decided)
    return [results[twin] for twin in twins]


def _outside_value(node: Instruction, a: Instruction, b: Instruction) -> Instruction | None:
    """What a result is without branching, if it is `a` on one side and `b` on the other."""
    a, b = (passed_operands(node)[x.attrs["number"]] if x.op is ops.parameter else x for x in (a, b))
    if (a is b and a in node.operands) or (
        constant_key(a) is not None and constant_key(a) == constant_key(b)
    ):
        return a
    if not a.dims and {uniform_value(a), uniform_value(b)} == {True, False} and a.dtype.kind == "b":
        return node.operands[0] if uniform_value(a) else ops.not_(node.operands[0])
    return None
