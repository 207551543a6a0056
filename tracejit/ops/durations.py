"""A rough bound on how long instructions take, in units of about a quarter of a nanosecond."""

import math
from collections.abc import Iterable

from tracejit.hlo import Instruction, Kind, callees
from tracejit.ops.costs import cost_of
from tracejit.ops.primitives import movement
from tracejit.ops.primitives.control import assume, conditional
from tracejit.ops.primitives.gather_scatter import gather, scatter
from tracejit.ops.primitives.loops import is_loop, max_trips
from tracejit.ops.primitives.reduction import dot
from tracejit.ops.primitives.ufunc_calls import matmul

# Some tens of milliseconds. A loop that takes no longer need not look at the world outside.
LONG = 200_000_000
# Work on one element fills no vector, and may have to wait for its operands.
_SCALAR, _LANES = 10, 4
_CACHE_BYTES = 4 << 20
_LIBRARY_ELEMENT, _PYTHON_CALL = 100, 50_000
_FREE = (assume, movement.broadcast, movement.reshape, movement.slice_, movement.transpose)


def duration(nodes: Iterable[Instruction], in_cache: bool = False) -> float:
    """Of these instructions together. With `in_cache`, moving memory is taken to be free."""
    return sum(_duration(node, in_cache) for node in nodes)


def trip_duration(loop: Instruction, in_cache: bool = False) -> float:
    return duration(loop.attrs["body"].instructions, in_cache) + 1


def _duration(node: Instruction, in_cache: bool) -> float:
    if is_loop(node):
        return max_trips(node) * trip_duration(node, in_cache) if max_trips(node) else 0
    if node.op is conditional:
        return max(duration(side.instructions, in_cache) for side in callees(node))
    if node.op.kind in (Kind.LEAF, Kind.STRUCTURE) or node.op in _FREE or node.op.opcode == "safepoint":
        return 0
    size = max(shape.size for shape in node.shape.arrays)
    if node.op is movement.dynamic_update_slice or node.op is movement.dynamic_slice:
        return _SCALAR + (size if node.op is movement.dynamic_slice else node.operands[1].shape.size)
    if node.op is gather or node.op is scatter:
        return _SCALAR * (size if node.op is gather else node.operands[2].shape.size)
    if node.op.kind in (Kind.ELEMENTWISE, Kind.MOVEMENT):
        memory = 0 if in_cache or node.shape.nbytes <= _CACHE_BYTES else size
        return max(size / _LANES, _SCALAR) * max(cost_of(node), 1) + memory
    sizes = [operand.shape.size for operand in node.operands]
    if node.op is dot or node.op is matmul:
        return sum(sizes) + math.sqrt(math.prod(sizes) * size) / 4
    if node.op.kind is Kind.REDUCTION:
        return _SCALAR + sum(sizes)
    if node.op.may_block:
        return math.inf
    is_python = node.op.calls_python and not node.op.is_native
    return _LIBRARY_ELEMENT * max(size, *sizes) + (_PYTHON_CALL if is_python else 0)
