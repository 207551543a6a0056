"""Computations on scalars, applied to each element of arrays."""

from collections.abc import Sequence

from tracejit.hlo import Computation, Instruction, Kind, ShapeError
from tracejit.ops.primitives.elementwise import select
from tracejit.ops.primitives.leaves import constant
from tracejit.ops.primitives.movement import broadcast
from tracejit.ops.primitives.structure import get_tuple_element, tuple_


class NotElementwise(ShapeError):
    """A computation on scalars holds a loop or an array."""


def spread(scalar: Instruction, dims: tuple[int, ...]) -> Instruction:
    """A scalar, broadcast to these dimensions."""
    return broadcast(scalar, sizes=dims, dimensions=()) if dims else scalar


def vectorised(scalar: Computation, arguments: Sequence[Instruction], dims: tuple[int, ...]) -> Instruction:
    """A computation on scalars, rebuilt on arrays. Calls are inlined, and branches become selects."""
    values = dict(zip(scalar.parameters, arguments, strict=True))
    for node in scalar.instructions:
        if node not in values:
            values[node] = _on_arrays(node, [values[x] for x in node.operands], dims)
    return values[scalar.root]


def apply_to_arrays(
    scalar: Computation, arguments: Sequence[Instruction], dims: tuple[int, ...]
) -> list[Instruction]:
    root = vectorised(scalar, arguments, dims)
    return list(root.operands) if root.op is tuple_ else [root]


def _on_arrays(node: Instruction, operands: list[Instruction], dims: tuple[int, ...]) -> Instruction:
    op, attrs = node.op, node.attrs
    if op is get_tuple_element:
        return operands[0].operands[attrs["index"]]
    if op.opcode in ("call", "map"):
        return vectorised(attrs["to_apply"], operands, dims)
    if op.opcode == "conditional":
        sides = (vectorised(attrs[f"{side}_computation"], operands[1:], dims) for side in ("true", "false"))
        return tuple_(*(select(operands[0], *pair) for pair in zip(*(side.operands for side in sides))))
    if not node.dims:
        if op is constant:
            return spread(node, dims)
        if op.kind is Kind.MOVEMENT and len(operands) == 1:
            return operands[0]
        if op is tuple_ or op.kind is Kind.ELEMENTWISE:
            return op(*operands, **attrs)
    raise NotElementwise(
        f"a combiner must be elementwise, and cannot hold a {op.opcode} that gives {node.shape}"
    )


def is_elementwise(scalar: Computation) -> bool:
    try:
        require_elementwise(scalar)
    except NotElementwise:
        return False
    return True


def require_elementwise(scalar: Computation) -> None:
    if not _is_plain(scalar):
        vectorised(scalar, scalar.parameters, ())


def _is_plain(scalar: Computation) -> bool:
    return all(
        node.op is tuple_
        if node is scalar.root and node.shape.elements
        else node.op.kind in (Kind.LEAF, Kind.ELEMENTWISE) and not node.dims
        for node in scalar.instructions
    )


def without_branches(scalar: Computation) -> Computation:
    """The same in elementwise operations alone, if it can be."""
    if _is_plain(scalar) or not is_elementwise(scalar):
        return scalar
    return Computation(scalar.name, scalar.parameters, vectorised(scalar, scalar.parameters, ()))
