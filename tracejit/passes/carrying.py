"""Gives loops and branches the form that buffer assignment needs.

A loop's condition becomes one of its carried values. Each body learns which parameter's memory each
result ends in: the one that it updates, so that `a, b = b, a` exchanges two pointers and copies nothing.
"""

import dataclasses

from tracejit import ops
from tracejit.hlo import Computation, Instruction, Module
from tracejit.ops.control import PRED, elements, inlined
from tracejit.passes.bodies import branch_aliases, updated_parameters
from tracejit.passes.reopening import forwarded
from tracejit.passes.rewrite import rewrite_module

# Smaller arrays are quicker to copy than to reach through a pointer that changes.
MIN_EXCHANGED_BYTES = 512


def run(module: Module) -> Module:
    return rewrite_module(rewrite_module(module, _inverted, revisit=True), _with_aliases)


def _inverted(node: Instruction) -> Instruction | None:
    if node.op is ops.get_tuple_element:
        return forwarded(node)
    if node.op is not ops.while_ or node.attrs["condition"].root.op is ops.parameter:
        return None
    condition, body = node.attrs["condition"], node.attrs["body"]
    shapes = [*(parameter.shape for parameter in body.parameters), PRED]

    def step(*state: Instruction) -> list[Instruction]:
        following = inlined(body, state[:-1])
        return following + inlined(condition, following)

    attrs = {
        **node.attrs,
        "condition": ops.computation(condition.name, shapes, lambda *state: state[-1]),
        "body": ops.computation(body.name, shapes, step),
    }
    return ops.tuple_(*elements(ops.while_(*node.operands, *inlined(condition, node.operands), **attrs))[:-1])


def _with_aliases(node: Instruction) -> Instruction | None:
    if node.op is ops.while_:
        aliases = _loop_aliases(node.attrs["body"])
    elif node.op is ops.conditional:
        aliases = branch_aliases(node)
    else:
        return None
    return dataclasses.replace(node, attrs={**node.attrs, "aliases": tuple(aliases)}) if aliases else None


def _loop_aliases(body: Computation) -> list[int]:
    """A permutation that keeps shapes."""
    starts = updated_parameters(body)
    taken = {number: number for number, start in enumerate(starts) if start == number}
    for number, start in enumerate(starts):
        exchanged = start is not None and body.results[number].shape.nbytes >= MIN_EXCHANGED_BYTES
        if start is not None and exchanged and number not in taken and start not in taken.values():
            taken[number] = start
    for number in range(len(starts)):
        if number not in taken:
            # Follow the exchanges back to the parameter that they left free.
            free, owners = number, {start: result for result, start in taken.items()}
            while free in owners:
                free = owners[free]
            taken[number] = free
    return [taken[number] for number in range(len(starts))]
