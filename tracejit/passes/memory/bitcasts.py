"""Lets an array be updated in place through a reshaped view of it.

    reshape(update(reshape(x), ...))    becomes    bitcast(update(bitcast(x), ...))

A `bitcast` is the same memory under another shape. It replaces a reshape on the way to an update, or from
one to where the array is kept.
"""

from tracejit import ops
from tracejit.hlo import Instruction, Module
from tracejit.passes.inspection.access import origin
from tracejit.passes.rewriting.bodies import Body, in_place_slots
from tracejit.passes.rewriting.rewrite import substitute, with_entry


def run(module: Module) -> Module:
    entry = module.entry
    kept = [
        result
        for number, result in enumerate(entry.results)
        if number in module.aliases or isinstance(module, Body)
    ]
    targets = [node.operands[slot] for node in entry.instructions for slot in in_place_slots(node).values()]
    chosen = [
        node
        for node in targets
        if _reshapes(node) and (_is_updated(node.operands[0]) or node.operands[0].op is ops.parameter)
    ]
    chosen += [node for node in kept if _reshapes(node) and _is_updated(node.operands[0])]
    if not chosen:
        return module
    bitcasts = {
        node: Instruction(ops.bitcast, node.shape, node.operands, node.attrs, node.source) for node in chosen
    }
    return with_entry(module, substitute(entry, bitcasts))


def _reshapes(node: Instruction) -> bool:
    return node.op is ops.reshape and node.shape.size > 1


def _is_updated(node: Instruction) -> bool:
    producer, number = origin(node)
    return number in in_place_slots(producer)
