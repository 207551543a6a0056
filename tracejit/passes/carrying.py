"""Gives loops and branches the form that buffer assignment needs.

A loop's condition becomes one of its carried values. Each body learns which parameter's memory each
result ends in: the one that it updates, so that `a, b = b, a` exchanges two pointers and copies nothing.
"""

import dataclasses
from collections.abc import Sequence

from tracejit import ops
from tracejit.hlo import Computation, Instruction, Module
from tracejit.ops.control import PRED, elements, inlined
from tracejit.passes.access import origin
from tracejit.passes.bodies import bodies_of, branch_aliases, updated_parameters
from tracejit.passes.patterns import requirements, uniform_value
from tracejit.passes.reopening import forwarded
from tracejit.passes.rewrite import rewrite_module, substitute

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
        "aliases": None,
        "condition": ops.computation(condition.name, shapes, lambda *state: state[-1]),
        "body": ops.computation(body.name, shapes, step),
    }
    return ops.tuple_(*elements(ops.while_(*node.operands, *inlined(condition, node.operands), **attrs))[:-1])


def _with_aliases(node: Instruction) -> Instruction | None:
    if node.op is ops.conditional:
        return _aliased(node, branch_aliases(node))
    if node.op is not ops.while_:
        return None
    going_on = node.attrs["condition"].root.attrs["number"]
    body = _favouring(node.attrs["body"], [(going_on, True)])
    return _aliased(node, _loop_aliases(body), body=body)


def _aliased(node: Instruction, aliases: Sequence[int], **bodies: Computation) -> Instruction:
    attrs = {**node.attrs, **bodies, "aliases": tuple(aliases)}
    return dataclasses.replace(node, attrs=attrs) if aliases else node


def _favouring(computation: Computation, expected: Sequence[tuple[int, bool]]) -> Computation:
    """Leaves the copying to the side of each branch that ends the loop, as `break` does.

    `expected` gives the values that some results have for as long as the loop goes on.
    """
    needed = {each for number, value in expected for each in requirements(computation.results[number], value)}
    replacements = {}
    for node in (node for node in computation.instructions if node.op is ops.conditional):
        own = [(origin(x)[1], value) for x, value in needed if origin(x)[0] is node]
        sides = {name: body.entry for name, body in bodies_of(node).items()}
        ending = [
            any((x, not value) in needed for x, value in requirements(node.operands[0], taken))
            or any(uniform_value(side.results[number]) is (not value) for number, value in own)
            for taken, side in zip((True, False), sides.values())
        ]
        if own or any(ending):
            sides = {name: _favouring(side, own) for name, side in sides.items()}
            new = dataclasses.replace(node, attrs={**node.attrs, **sides})
            replacements[node] = _aliased(new, branch_aliases(new, ending[1] if any(ending) else None))
    return substitute(computation, replacements) if replacements else computation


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
