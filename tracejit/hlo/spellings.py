"""Instructions that XLA allows and our operations do not, said again in the ones that we have."""

from collections.abc import Mapping, Sequence
from typing import Any

from tracejit.hlo.module import OPS, Instruction
from tracejit.hlo.shape import Shape

# Attributes that change no result: placement, scheduling, promises, and permission to be less precise.
IGNORED = frozenset(
    {"sharding", "parameter_replication", "control-predecessors", "backend_config", "origin", "statistics"}
    | {"indices_are_sorted", "inferred_dimension", "is_composite", "custom_call_has_side_effect"}
    | {"api_version", "operand_layout_constraints", "output_to_operand_aliasing"}
    | {"algorithm", "operand_precision", "result_accuracy"}
)
_SHARDING_TARGETS = ("Sharding", "xla.sdy.FuncResultSharding")
_ON_PREDS = {"add": "or", "maximum": "or", "multiply": "and", "minimum": "and"}


def respelled(
    opcode: str, stated: Shape, operands: Sequence[Instruction], attrs: Mapping[str, Any]
) -> Instruction | None:
    """The value, if this is such an instruction. Anything that is malformed is left to the shape rules."""
    if len(operands) == 1:
        (x,) = operands
        is_marker = opcode == "custom-call" and attrs.get("custom_call_target") in _SHARDING_TARGETS
        if is_marker or opcode == "opt-barrier" or (opcode == "copy" and x.shape.elements is not None):
            return x
    if not operands or any(x.shape.elements is not None for x in operands) or stated.elements is not None:
        return None
    first, kind = operands[0], operands[0].dtype.kind
    if opcode in _ON_PREDS and kind == "b":
        return OPS[_ON_PREDS[opcode]](*operands)
    if len(operands) == 1 and (opcode, kind) in (("real", "f"), ("abs", "u")):
        return first
    if len(operands) == 1 and (opcode, kind) == ("imag", "f"):
        return _spread(OPS["constant"](literal=first.dtype.type(0)[...]), first.dims)
    if opcode == "select" and stated.dims and not first.dims:
        return OPS[opcode](_spread(first, stated.dims), *operands[1:])
    if opcode == "dot" and any(x.dtype != stated.dtype for x in operands):
        return OPS[opcode](*(OPS["convert"](x, dtype=stated.dtype) for x in operands), **attrs)
    return None


def _spread(scalar: Instruction, dims: tuple[int, ...]) -> Instruction:
    return OPS["broadcast"](scalar, sizes=dims, dimensions=())


def bitcast(x: Instruction, before: Shape, after: Shape) -> Instruction:
    """XLA's bitcast reads the memory of one layout as another."""
    old, new = before.minor_to_major[::-1], after.minor_to_major[::-1]
    in_memory = OPS["transpose"](x, dimensions=old)
    reshaped = OPS["reshape"](in_memory, sizes=tuple(after.dims[axis] for axis in new))
    return OPS["transpose"](reshaped, dimensions=tuple(map(new.index, range(after.rank))))
