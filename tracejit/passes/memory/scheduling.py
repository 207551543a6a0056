"""Orders the entry computation so that as many results as possible can be written in place.

    y = update(x); s = sum(x); check(c)    becomes    check(c); s = sum(x); y = update(x)

The checks run first, in their turn and with only what each of them needs, so that nothing which a check
protects comes before it. A nest that could overwrite an array waits for that array's other readers.
"""

import heapq
from collections import defaultdict
from collections.abc import Mapping

from tracejit import ops
from tracejit.analysis.conditions import requirements
from tracejit.hlo import Computation, Instruction, Module, post_order
from tracejit.ops.primitives.safepoint import holds_safepoint
from tracejit.passes.inspection.access import base_of, origin
from tracejit.passes.inspection.hazards import is_test, makes_risky_call
from tracejit.passes.rewriting.bodies import updated_slots
from tracejit.passes.rewriting.rewrite import with_entry


def run(module: Module) -> Module:
    entry = module.entry
    tests = _with_safepoints(
        sorted(filter(is_test, entry.instructions), key=lambda x: x.attrs.get("turn", 0)), entry
    )
    nodes = post_order([*entry.parameters, *tests, entry.root])
    place = {node: number for number, node in enumerate(nodes)}
    users: dict[Instruction, list[Instruction]] = defaultdict(list)
    readers: dict[Instruction, set[Instruction]] = defaultdict(set)
    for node in nodes:
        for operand in dict.fromkeys(node.operands):
            users[operand].append(node)
            readers[base_of(operand)].add(node)
    overwritten = _overwritten(module)
    stages = dict.fromkeys(entry.parameters, 0)
    for stage, test in enumerate(tests):
        _add_stage(stages, stage, test, overwritten, readers)

    def priority(node: Instruction) -> tuple[int, bool, int]:
        waits = any(len(readers[array]) > 1 for array in overwritten.get(node, ()))
        return stages.get(node, len(tests)), waits, place[node]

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
            if len(readers[array]) == 1:  # the last reader may now overwrite it
                awakened += readers[array]
        for user in users[node]:
            missing[user] -= 1
        for candidate in awakened + users[node]:
            if not missing[candidate]:
                heapq.heappush(ready, priority(candidate))
    return with_entry(module, Computation(entry.name, entry.parameters, entry.root, order))


def _with_safepoints(tests: list[Instruction], entry: Computation) -> list[Instruction]:
    """A safepoint has the failures so far as an operand. It comes right after the checks of those."""
    order, position = tests[:], 0
    holders = list(filter(holds_safepoint, entry.instructions))
    for holder in sorted(holders, key=lambda node: node.op is not ops.safepoint):
        if holder not in order:
            earlier = set(post_order([holder]))
            after = (at + 1 for at, test in enumerate(order) if not earlier.isdisjoint(_causes(test)))
            order.insert(max(position, *after, 0), holder)
        position = order.index(holder) + 1
    return order


def _causes(test: Instruction) -> list[Instruction]:
    flags = requirements(test.operands[0], False) if test.op is ops.check else ()
    return [test, *(flag for flag, _ in flags)]


def _add_stage(
    stages: dict[Instruction, int],
    stage: int,
    test: Instruction,
    overwritten: Mapping[Instruction, list[Instruction]],
    readers: Mapping[Instruction, set[Instruction]],
) -> None:
    """Takes in what a test needs, and the readers of each array that is overwritten on the way."""
    pending = [test]
    while pending:
        if (node := pending.pop()) not in stages:
            stages[node] = stage
            pending += node.operands
            for array in overwritten.get(node, ()):
                pending += [reader for reader in readers[array] if _can_go_before(reader, node, stages)]


def _can_go_before(reader: Instruction, update: Instruction, staged: Mapping[Instruction, int]) -> bool:
    """A reader that needs the update, a later check or a risky call has to work on a copy instead."""
    pending, seen = [reader], set()
    while pending:
        if (node := pending.pop()) is update:
            return False
        if node not in staged and node not in seen:
            if is_test(node) or holds_safepoint(node) or makes_risky_call(node) or node.op is ops.tuple_:
                return False
            seen.add(node)
            pending += node.operands
    return True


def _overwritten(module: Module) -> dict[Instruction, list[Instruction]]:
    """The arrays whose memory each nest would like to write to."""
    wanted: dict[Instruction, list[Instruction]] = defaultdict(list)
    for node in module.entry.instructions:
        arrays = (node.operands[slot] for slot in updated_slots(node).values())
        wanted[node] += [array for array in arrays if array.shape.size > 1]
    for number, parameter in module.aliases.items():
        producer, _ = origin(module.entry.results[number])
        wanted[producer].append(module.entry.parameters[parameter])
    return wanted
