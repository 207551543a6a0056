"""Common subexpression elimination: instructions that do the same thing to the same values become one.

a = exp(x); b = exp(x); a + b    becomes    a = exp(x); a + a
"""

from collections.abc import Hashable

from tracejit.hlo import Computation, Instruction, Module
from tracejit.passes.rewriting.rewrite import map_computations, rewrite


def run(module: Module) -> Module:
    return map_computations(module, _without_repeats)


def _without_repeats(computation: Computation) -> Computation:
    seen: dict[Hashable, Instruction] = {}

    def earliest(instruction: Instruction) -> Instruction:
        operation = instruction.key() if instruction.attrs else instruction.op
        return seen.setdefault((operation, instruction.operands), instruction)

    return rewrite(computation, earliest)
