"""Dead code elimination: drops the instructions that no result needs. Parameters stay.

a = exp(x); b = sin(x); return b    becomes    b = sin(x); return b
"""

from tracejit.hlo import Computation, Module, post_order
from tracejit.passes.rewriting.rewrite import map_computations


def run(module: Module) -> Module:
    return map_computations(module, _without_dead_code)


def _without_dead_code(computation: Computation) -> Computation:
    live = {*post_order([computation.root]), *computation.parameters}
    if len(live) == len(computation.instructions):
        return computation
    kept = [instruction for instruction in computation.instructions if instruction in live]
    return Computation(computation.name, computation.parameters, computation.root, kept)
