"""Reduces the checks of many arrays of one shape at once, so that they fuse with what they check.

    or(or(any(a), any(b)), any(c))    becomes    any(or(or(a, b), c))

No check is put off until after a hazard that it came before.
"""

import functools
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from tracejit import ops
from tracejit.analysis.conditions import joined_flags
from tracejit.analysis.sites import mark, sites_of
from tracejit.hlo import Instruction, Module
from tracejit.hlo.module import from_source
from tracejit.ops.primitives.control import PRED
from tracejit.ops.primitives.reduction import plain_operation
from tracejit.passes.inspection.hazards import between_hazards, hazards_behind
from tracejit.passes.rewriting.patterns import uniform_value
from tracejit.passes.rewriting.rewrite import substitute, with_entry

# Fewer reductions than this share a kernel as they are.
MIN_MERGED = 3


def run(module: Module) -> Module:
    entry = module.entry
    if sum(map(_is_any, entry.instructions)) < MIN_MERGED:
        return module
    uses = Counter(operand for node in entry.instructions for operand in node.operands)
    behind, replacements = hazards_behind(entry), {}
    eithers = list(filter(_is_either, entry.instructions))
    inner = {x for node in eithers for x in node.operands if uses[x] == 1}
    for root in eithers:
        if root not in inner:
            flags = joined_flags(root.operands, inner.__contains__)
            with from_source(root.source):
                merged = [flag for group in between_hazards(flags, behind) for flag in _merged(group, uses)]
                if len(merged) < len(flags):
                    replacements[root] = functools.reduce(ops.or_, merged)
    return with_entry(module, substitute(entry, replacements))


def _is_either(node: Instruction) -> bool:
    return node.op is ops.or_ and node.shape == PRED


def _is_any(node: Instruction) -> bool:
    return (
        node.op is ops.reduce
        and node.shape == PRED
        and plain_operation(node.attrs["to_apply"]) is ops.or_
        and uniform_value(node.operands[1]) is False
    )


def _merged(flags: Sequence[Instruction], uses: Mapping[Instruction, int]) -> list[Instruction]:
    """The flags, with the `any`s of each shape replaced by one, which stands where the last did."""
    by_shape = defaultdict(list)
    for flag in flags:
        if _is_any(flag) and uses[flag] == 1:
            by_shape[flag.operands[0].dims].append(flag)
    merged = {flag: flag for flag in flags}
    for *earlier, last in (alike for alike in by_shape.values() if len(alike) >= MIN_MERGED):
        anywhere = functools.reduce(ops.or_, (flag.operands[0] for flag in (*earlier, last)))
        merged[last] = last.with_operands([anywhere, last.operands[1]])
        mark(merged[last], sites_of(*earlier))
        for flag in earlier:
            del merged[flag]
    return list(merged.values())
