"""Orders the entry computation so that as many results as possible can be written in place.

Whatever decides failure runs first, since no argument may change before that is known. A nest that
could overwrite an array waits for that array's other readers.
"""

import heapq
from collections import defaultdict

from tracejit import ops
from tracejit.hlo import Computation, Instruction, Module, post_order
from tracejit.passes.access import base_of
from tracejit.passes.bodies import updated_slots
from tracejit.passes.rewrite import with_entry


def run(module: Module) -> Module:
    entry = module.entry
    first = [node for node in entry.instructions if node.op is ops.check]
    first += [] if module.failure is None else [entry.results[module.failure]]
    nodes = post_order([*entry.parameters, *first, entry.root])
    urgent = set(post_order(first))
    place = {node: number for number, node in enumerate(nodes)}
    users: dict[Instruction, list[Instruction]] = defaultdict(list)
    readers: dict[Instruction, set[Instruction]] = defaultdict(set)
    for node in nodes:
        for operand in dict.fromkeys(node.operands):
            users[operand].append(node)
            readers[base_of(operand)].add(node)
    overwritten = _overwritten(module)

    def priority(node: Instruction) -> tuple[bool, bool, int]:
        waits = any(len(readers[array]) > 1 for array in overwritten.get(node, ()))
        return waits, node.op is not ops.parameter and node not in urgent, place[node]

    missing = {node: len(set(node.operands)) for node in nodes}
    ready = sorted(priority(node) for node in nodes if not node.operands)
    order: dict[Instruction, None] = {}
    while ready:
        node = nodes[heapq.heappop(ready)[-1]]
        if node in order:
            continue
        order[node] = None
        awakened: list[Instruction] = []
        for array in {base_of(operand) for operand in node.operands}:
            readers[array].discard(node)
            awakened += readers[array] if len(readers[array]) == 1 else []
        for user in users[node]:
            missing[user] -= 1
        for candidate in awakened + users[node]:
            if not missing[candidate]:
                heapq.heappush(ready, priority(candidate))
    return with_entry(module, Computation(entry.name, entry.parameters, entry.root, order))


def _overwritten(module: Module) -> dict[Instruction, list[Instruction]]:
    """The arrays whose memory each nest would like to write to."""
    wanted: dict[Instruction, list[Instruction]] = defaultdict(list)
    for node in module.entry.instructions:
        arrays = (node.operands[slot] for slot in updated_slots(node).values())
        wanted[node] += [array for array in arrays if array.shape.size > 1]
    for number, parameter in module.aliases.items():
        result = module.entry.results[number]
        producer = result.operands[0] if result.op is ops.get_tuple_element else result
        wanted[producer].append(module.entry.parameters[parameter])
    return wanted
