"""Moves work that only one side of a branch needs into that side.

y = sqrt(x); z = y + 1 if c else x    becomes    z = sqrt(x) + 1 if c else x
"""

from collections.abc import Sequence

from tracejit import ops
from tracejit.hlo import Computation, Instruction, Module
from tracejit.passes.inspection.access import base_of, origin
from tracejit.passes.rewriting.bodies import bodies_of, passed_operands
from tracejit.passes.rewriting.reopening import overwriters, reopened, rewrite_control, users


def run(module: Module) -> Module:
    return rewrite_control(module, _with_producers, inwards=True)


def _with_producers(node: Instruction, computation: Computation) -> Sequence[Instruction] | None:
    if node.op is not ops.conditional:
        return None
    then, otherwise = (
        {
            x
            for x, parameter in zip(passed_operands(node), body.entry.parameters)
            if parameter in users(body.entry)
        }
        for body in bodies_of(node).values()
    )
    sunk = {
        each
        for own, other in ((then, otherwise), (otherwise, then))
        for each in _private_work(node, computation, own, other | {node.operands[0]})
    }
    return reopened(node, sunk) if any(origin(x)[0] in sunk for x in passed_operands(node)) else None


def _private_work(
    branch: Instruction, computation: Computation, read: set[Instruction], shared: set[Instruction]
) -> set[Instruction]:
    """What is computed only for the operands that are `read`, and can wait until the branch."""
    inside, stack = {branch}, list(read)
    while stack:
        node = stack.pop()
        if (
            node in inside
            or node in shared
            or not node.operands
            or not inside.issuperset(users(computation)[node])
        ):
            continue
        # A read that waited until after an update would make that update work on a copy.
        writers = (writer for x in node.operands for writer in overwriters(computation).get(base_of(x), ()))
        if all(writer in inside or writer is node for writer in writers):
            inside.add(node)
            stack += node.operands
    return inside - {branch}
