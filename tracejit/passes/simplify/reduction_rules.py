"""Rules for reductions."""

from tracejit import ops
from tracejit.hlo import Instruction
from tracejit.ops.primitives.control import elements
from tracejit.ops.primitives.reduction import is_in_order, other_axes
from tracejit.ops.primitives.structure import together
from tracejit.passes.simplify.movement_rules import before_transpose, sorting_order
from tracejit.passes.simplify.rule_table import simplifies


@simplifies(ops.reduce)
def sink_transposes_below_reduce(instruction: Instruction) -> Instruction | None:
    """This may change the order of a reduction that has none specified."""
    count = len(instruction.operands) // 2
    arrays, initial = instruction.operands[:count], instruction.operands[count:]
    if (shared := before_transpose(arrays)) is None:
        return None
    (order, sources), axes = shared, instruction.attrs["dimensions"]
    moved = [order[axis] for axis in sorted(axes)]
    if is_in_order(instruction) and moved != sorted(moved):
        return None
    reduced = ops.reduce(*sources, *initial, **{**instruction.attrs, "dimensions": tuple(sorted(moved))})
    kept = sorting_order(sorting_order([order[axis] for axis in other_axes(len(order), axes)]))
    return together([ops.transpose(result, dimensions=kept) for result in elements(reduced) or [reduced]])
