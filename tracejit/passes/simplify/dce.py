"""Dead code elimination: drops the instructions that no result needs. Parameters stay."""

from tracejit.hlo import Computation, Module
from tracejit.passes.rewriting.rewrite import map_computations


def run(module: Module) -> Module:
    return map_computations(module, _without_dead_code)


def _without_dead_code(computation: Computation) -> Computation:
    live = {computation.root, *computation.parameters}
    for instruction in reversed(computation.instructions):
        if instruction in live:
            live.update(instruction.operands)
    if len(live) == len(computation.instructions):
        return computation
    kept = [instruction for instruction in computation.instructions if instruction in live]
    return Computation(computation.name, computation.parameters, computation.root, kept)
