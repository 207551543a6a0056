"""Small graphs that several passes recognise or build."""

from collections.abc import Hashable
from typing import Any

from tracejit import ops
from tracejit.hlo import Instruction
from tracejit.ops.building.scalar_computations import spread

# The positions that a slice or an update covers, in each dimension.
Box = tuple[range, ...]


def uniform_value(instruction: Instruction) -> Any:
    """The Python number in a scalar constant or in a broadcast of one, or else None."""
    if instruction.op is ops.broadcast:
        instruction = instruction.operands[0]
    if instruction.op is ops.constant and not instruction.shape.dims:
        return instruction.attrs["literal"].item()
    return None


def full_like(instruction: Instruction, value: Any) -> Instruction:
    return spread(ops.literal(value, instruction.dtype), instruction.dims)


def fixed_window(instruction: Instruction) -> Box | None:
    """What a slice reads, or a dynamic slice or update touches, if that does not depend on data."""
    if instruction.op is ops.slice_:
        return tuple(range(*bounds) for bounds in instruction.attrs["slice"])
    whole, *starts = instruction.operands
    sizes = starts.pop(0).dims if instruction.op is ops.dynamic_update_slice else instruction.dims
    window = []
    for start, size, limit in zip(starts, sizes, whole.dims):
        first = 0 if size == limit else uniform_value(start)
        if first is None:
            return None
        first = min(max(first, 0), limit - size)
        window.append(range(first, first + size))
    return tuple(window)


def contains(block: Box, window: Box) -> bool:
    """Whether `window` lies inside `block`, whose steps are all 1."""
    return all(not part or (part[0] in whole and part[-1] in whole) for whole, part in zip(block, window))


def constant_key(instruction: Instruction) -> Hashable | None:
    """Equal for constants, or broadcasts of scalar ones, that have the same bits. None for other values."""
    if uniform_value(instruction) is not None and instruction.op is ops.broadcast:
        return instruction.dims, instruction.operands[0].key()
    return instruction.key() if instruction.op is ops.constant else None
