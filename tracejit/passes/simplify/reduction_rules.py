"""Rules for reductions."""

from collections.abc import Sequence

from tracejit import ops
from tracejit.hlo import Instruction
from tracejit.ops.building.scalar_computations import apply_to_arrays
from tracejit.ops.primitives.reduction import is_in_order, other_axes
from tracejit.passes.rewriting.patterns import spread
from tracejit.passes.simplify.movement_rules import before_transpose, sorting_order
from tracejit.passes.simplify.rule_table import simplifies


def _arrays_and_initial_values(reduce: Instruction) -> tuple[Sequence[Instruction], Sequence[Instruction]]:
    count = len(reduce.operands) // 2
    return reduce.operands[:count], reduce.operands[count:]


def _packed(results: Sequence[Instruction]) -> Instruction:
    return results[0] if len(results) == 1 else ops.tuple_(*results)


@simplifies(ops.reduce)
def combine_single_elements(instruction: Instruction) -> Instruction | None:
    """The initial value still takes part: the sum of -0.0 alone is 0.0."""
    arrays, initial = _arrays_and_initial_values(instruction)
    if any(arrays[0].dims[axis] != 1 for axis in instruction.attrs["dimensions"]):
        return None
    dims = instruction.shape.arrays[0].dims
    operands = [*(spread(value, dims) for value in initial), *(ops.reshape(x, sizes=dims) for x in arrays)]
    return _packed(apply_to_arrays(instruction.attrs["to_apply"], operands, dims))


@simplifies(ops.reduce)
def sink_transposes_below_reduce(instruction: Instruction) -> Instruction | None:
    """This may change the order of a reduction that has none specified."""
    arrays, initial = _arrays_and_initial_values(instruction)
    if (shared := before_transpose(arrays)) is None:
        return None
    (order, sources), axes = shared, instruction.attrs["dimensions"]
    moved = [order[axis] for axis in sorted(axes)]
    if is_in_order(instruction) and moved != sorted(moved):
        return None
    reduced = ops.reduce(*sources, *initial, **{**instruction.attrs, "dimensions": tuple(sorted(moved))})
    kept = sorting_order(sorting_order([order[axis] for axis in other_axes(len(order), axes)]))
    results = (
        [reduced]
        if len(arrays) == 1
        else [ops.get_tuple_element(reduced, index=n) for n in range(len(arrays))]
    )
    return _packed([ops.transpose(result, dimensions=kept) for result in results])
