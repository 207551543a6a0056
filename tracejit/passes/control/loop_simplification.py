"""Carries each value once, and only if it changes. A loop of at most one trip becomes a branch.

a = b = 0; for i: a, b = a + x[i], b + x[i]    becomes    a = 0; for i: a = a + x[i]; b = a
"""

from collections.abc import Hashable, Sequence

import numpy as np

from tracejit import ops
from tracejit.hlo import Computation, Instruction, Module, Scope
from tracejit.ops.building.terms import Term
from tracejit.ops.primitives.control import build_conditional, inlined
from tracejit.ops.primitives.loops import is_loop, max_trips, repeat
from tracejit.passes.rewriting.bodies import carried_slots, is_invariant
from tracejit.passes.rewriting.patterns import constant_key
from tracejit.passes.rewriting.reopening import reopened_loop, rewrite_control


def run(module: Module) -> Module:
    return rewrite_control(module, _simplified)


def _simplified(loop: Instruction, _: Computation) -> Sequence[Instruction] | None:
    if not is_loop(loop):
        return None
    body: Computation = loop.attrs["body"]
    control, *initial = loop.operands
    untouched = [ops.literal(0, np.int64), *initial]
    if max_trips(loop) == 0:
        return untouched
    if max_trips(loop) == 1:
        runs = control if loop.op is repeat else (Term(control) > 0).value
        with Scope() as scope:
            following = inlined(body, untouched)[1:]
        return build_conditional(runs, [ops.literal(1, np.int64), *following], untouched, scope.contains)
    unchanged = {
        slot: loop.operands[slot]
        for slot in carried_slots(loop)
        if (key := constant_key(loop.operands[slot])) and key == constant_key(body.results[slot])
    }
    twins = _twins(loop)
    return reopened_loop(loop, fixed=unchanged, twins=twins) if unchanged or twins else None


def _twins(loop: Instruction) -> dict[int, int]:
    """Maps slots to others that they always equal. Equal starts are taken to stay so, until disproved."""
    body: Computation = loop.attrs["body"]
    order = sorted(range(1, len(loop.operands)), key=lambda slot: not is_invariant(loop, slot))

    def grouped(keys: Sequence[Hashable]) -> dict[int, int]:
        first: dict[Hashable, int] = {}
        return {slot: twin for slot in order if (twin := first.setdefault(keys[slot], slot)) != slot}

    twins = grouped([constant_key(value) or value for value in loop.operands])
    while twins:
        equal = {parameter: body.parameters[twins.get(n, n)] for n, parameter in enumerate(body.parameters)}
        seen: dict[Hashable, Instruction] = {}
        for node in body.instructions:
            if node not in equal:
                equal[node] = seen.setdefault((node.key(), *(equal[x] for x in node.operands)), node)
        before, twins = twins, grouped([(twins.get(n, n), equal[x]) for n, x in enumerate(body.results)])
        if twins == before:
            break
    return twins
