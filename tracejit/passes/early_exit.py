"""Stops at the first check that fails inside a loop, rather than carrying the flag to the end.

The flag is then known to be false, so it and the clamps on checked indices cost nothing.
"""

import dataclasses

from tracejit import ops
from tracejit.hlo import Computation, Instruction, Module
from tracejit.passes.access import origin
from tracejit.passes.bodies import bodies_of, is_control
from tracejit.passes.rewrite import with_entry


def run(module: Module) -> Module:
    if module.failure is None or not any(map(is_control, module.entry.instructions)):
        return module
    return with_entry(module, _with_checks(module.entry, {module.failure}, nested=False))


def _causes(flag: Instruction) -> set[Instruction]:
    """Values that make the flag true if any of them is."""
    seen, stack = set(), [flag]
    while stack:
        if (node := stack.pop()) not in seen:
            seen.add(node)
            stack += node.operands if node.op is ops.or_ else ()
    return {node for node in seen if node.op is not ops.or_}


def _with_checks(computation: Computation, flags: set[int], nested: bool) -> Computation:
    """`flags` are the results that make the module fail."""
    causes = {cause for flag in flags for cause in _causes(computation.results[flag])}
    inner_flags: dict[Instruction, set[int]] = {}
    for node, number in map(origin, causes):
        stays_set = node.op is ops.while_ and node.attrs["body"].parameters[number] in _causes(
            node.attrs["body"].results[number]
        )
        if stays_set or node.op is ops.conditional:
            inner_flags.setdefault(node, set()).add(number)
    new: dict[Instruction, Instruction] = {}
    for node in computation.instructions:
        new[node] = node.with_operands(new[operand] for operand in node.operands)
        if node in inner_flags:
            checked = {
                name: _with_checks(b.entry, inner_flags[node], True) for name, b in bodies_of(node).items()
            }
            new[node] = dataclasses.replace(new[node], attrs={**node.attrs, **checked})
        elif (
            nested
            and node in causes
            and node.op not in (ops.constant, ops.check)
            and origin(node)[0] not in inner_flags
        ):
            new[node] = Instruction(ops.check, node.shape, (new[node],), {}, node.source)
    return Computation(computation.name, computation.parameters, new[computation.root])
