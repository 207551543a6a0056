"""Drops an update that nothing reads before the next one overwrites it.

    x[2:4] = a; x[0:8] = b    becomes    x[0:8] = b

An update that has readers stays in the chain: skipping it would leave two versions of one array
alive, and the chain could no longer run in place.
"""

from collections import Counter

from tracejit import ops
from tracejit.hlo import Computation, Instruction, Module
from tracejit.passes.rewriting.patterns import contains, fixed_window
from tracejit.passes.rewriting.rewrite import map_computations, substitute


def run(module: Module) -> Module:
    return map_computations(module, _without_dead_stores)


def _without_dead_stores(computation: Computation) -> Computation:
    updates = [i for i in computation.instructions if i.op is ops.dynamic_update_slice]
    if len(updates) < 2:
        return computation
    uses = Counter([computation.root, *(operand for i in computation.instructions for operand in i.operands)])
    dead: dict[Instruction, Instruction] = {}
    for update in reversed(updates):
        earlier = update.operands[0]
        while update not in dead and uses[earlier] == 1 and _overwrites(update, earlier):
            dead[earlier] = earlier.operands[0]
            earlier = earlier.operands[0]
    return substitute(computation, dead) if dead else computation


def _overwrites(later: Instruction, earlier: Instruction) -> bool:
    if earlier.op is not ops.dynamic_update_slice:
        return False
    if later.operands[2:] == earlier.operands[2:] and later.operands[1].dims == earlier.operands[1].dims:
        return True
    block, window = fixed_window(later), fixed_window(earlier)
    return block is not None and window is not None and contains(block, window)
