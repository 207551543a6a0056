"""Which of the user's checks a flag stands for, so that a failed run can say what happened, and where.

A site is a reason and a line. The tracer gives each a bit in `Instruction.sites`. No code depends on them.
"""

from tracejit import ops
from tracejit.analysis.conditions import joined_flags
from tracejit.hlo import Instruction
from tracejit.hlo.attributes import computation_attributes
from tracejit.ops.primitives.control import PRED


def mark(flag: Instruction, sites: int) -> None:
    """Adds to the sites of a flag. An `or` hands them on, since its operands are checked separately."""
    for leaf in joined_flags([flag] if sites else []):
        if leaf.op is not ops.constant or leaf.attrs["literal"]:
            leaf.sites |= sites


def sites_of(*flags: Instruction) -> int:
    """Their own, or else those of the nearest flags that they are made from."""
    sites, seen, pending = 0, set(), list(flags)
    while pending:
        if (node := pending.pop()) not in seen and (node.shape == PRED or node.shape.elements):
            seen.add(node)
            sites |= node.sites
            if not node.sites:
                pending += [*node.operands, *(node.attrs[x].root for x in computation_attributes(node.op))]
    return sites
