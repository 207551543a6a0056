"""Algebraic simplification. Every rule is exact: results keep their bits, up to which NaN they hold.

    add(broadcast(a), broadcast(b)) / 4    becomes    broadcast(add(a, b) * 0.25)

Rules move broadcasts, then transposes, then reversals towards the results, and slices towards the
parameters. So chains of them meet and collapse, and arithmetic happens on the smallest shape.
"""

from tracejit.hlo import Instruction, Module
from tracejit.passes.rewriting.rewrite import rewrite_module
from tracejit.passes.simplify import arithmetic_rules, movement_rules, reduction_rules, window_rules  # noqa: F401
from tracejit.passes.simplify.rule_table import RULES


def run(module: Module) -> Module:
    return rewrite_module(module, _first_match, revisit=True)


def _first_match(instruction: Instruction) -> Instruction | None:
    if 0 not in instruction.shape.dims:
        for rule in RULES[instruction.op]:
            if (simpler := rule(instruction)) is not None:
                return simpler
    return None
