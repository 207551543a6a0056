"""Makes one call of small all-reduces that follow one another, and of which none needs another's result.

    s = all-reduce(a);  t = all-reduce(b)    ->    s, t = all-reduce(a, b)

Their messages are then under way together, so the ranks wait for one another once.
"""

from collections.abc import Mapping, Sequence

from tracejit import ops
from tracejit.hlo import Computation, Instruction, Module, from_source
from tracejit.ops.primitives.control import elements
from tracejit.ops.primitives.python_calls import FIRST_ARRAY, all_reduce
from tracejit.passes.inspection.hazards import ancestor_bits
from tracejit.passes.rewriting.rewrite import map_computations, substitute

# Larger arrays are not worth holding back: their time goes in moving them.
MAX_BYTES = 1 << 20
MAX_ARRAYS = 64


def run(module: Module) -> Module:
    return map_computations(module, _combined)


def _combined(computation: Computation) -> Computation:
    groups = [group for group in _groups(computation) if len(group) > 1]
    if not groups:
        return computation
    results: dict[Instruction, list[Instruction]] = {}
    for group in groups:
        *values, token = elements(_merged(group))
        remaining = iter(values)
        for call in group:
            results[call] = [*(next(remaining) for _ in _arrays([call])), token]
    replacements = {
        node: results[node.operands[0]][node.attrs["index"]]
        for node in computation.instructions
        if node.op is ops.get_tuple_element and node.operands[0] in results
    }
    return substitute(computation, replacements)


def _groups(computation: Computation) -> list[list[Instruction]]:
    calls = [node for node in computation.instructions if node.op is all_reduce]
    if len(calls) < 2:
        return []
    needs = ancestor_bits(computation, lambda node: node.op is all_reduce)
    groups: list[list[Instruction]] = []
    for call in calls:
        if groups and _can_join(groups[-1], call, needs):
            groups[-1].append(call)
        else:
            groups.append([call])
    return groups


def _can_join(group: Sequence[Instruction], call: Instruction, needs: Mapping[Instruction, int]) -> bool:
    token, *others = call.operands
    arrays, first = _arrays([*group, call]), needs[group[0]].bit_length() - 1  # its own bit is the highest
    return (
        token.op is ops.get_tuple_element
        and token.operands[0] is group[-1]
        and call.attrs == group[0].attrs
        and not any(needs[operand] >> first & 1 for operand in others)
        and len(arrays) <= MAX_ARRAYS
        and sum(array.shape.nbytes for array in arrays) <= MAX_BYTES
    )


def _arrays(calls: Sequence[Instruction]) -> list[Instruction]:
    return [array for call in calls for array in call.operands[FIRST_ARRAY:]]


def _merged(group: Sequence[Instruction]) -> Instruction:
    first, arrays = group[0], _arrays(group)
    token, handle, has_failed = first.operands[:FIRST_ARRAY]
    with from_source(first.source):
        for call in group[1:]:
            has_failed = ops.or_(has_failed, call.operands[FIRST_ARRAY - 1])
        return all_reduce.build(token, handle, has_failed, *arrays, **first.attrs)
