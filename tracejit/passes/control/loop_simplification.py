"""Carries each value once, and only if it changes. A loop of at most one trip becomes a branch."""

from collections.abc import Hashable, Sequence

from tracejit import ops
from tracejit.hlo import Computation, Instruction, Module
from tracejit.hlo.module import next_serial
from tracejit.ops.primitives.control import build_conditional, inlined
from tracejit.passes.rewriting.bodies import is_invariant
from tracejit.passes.rewriting.patterns import constant_key
from tracejit.passes.rewriting.reopening import reopened_loop, rewrite_control


def run(module: Module) -> Module:
    return rewrite_control(module, _simplified)


def _simplified(loop: Instruction, _: Computation) -> Sequence[Instruction] | None:
    if loop.op is not ops.while_:
        return None
    body, initial = loop.attrs["body"], loop.operands
    if loop.attrs.get("max_trips") == 0:
        return initial
    if loop.attrs.get("max_trips") == 1:
        (runs,), start = inlined(loop.attrs["condition"], initial), next_serial()
        return build_conditional(runs, inlined(body, initial), initial, lambda node: node.serial > start)
    unchanged = {
        slot: value
        for slot, (value, result) in enumerate(zip(initial, body.results))
        if constant_key(value) is not None and constant_key(value) == constant_key(result)
    }
    twins = _twins(loop)
    return reopened_loop(loop, fixed=unchanged, twins=twins) if unchanged or twins else None


def _twins(loop: Instruction) -> dict[int, int]:
    """Slots that start out equal are taken to stay so, until one trip tells them apart."""
    body: Computation = loop.attrs["body"]
    order = sorted(range(len(loop.operands)), key=lambda slot: not is_invariant(loop, slot))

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
