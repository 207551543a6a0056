"""Instructions that XLA allows and our operations do not, said again in the ones that we have."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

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
        return _spread(OPS["constant"](literal=np.zeros((), first.dtype)), first.dims)
    if opcode == "select" and stated.dims and not first.dims:
        return OPS[opcode](_spread(first, stated.dims), *operands[1:])
    if opcode == "dot" and any(x.dtype != stated.dtype for x in operands):
        return OPS[opcode](*(OPS["convert"](x, dtype=stated.dtype) for x in operands), **attrs)
    if opcode == "bitcast-convert" and len(operands) == 1 and first.dtype.itemsize != stated.dtype.itemsize:
        return _regrouped(first, stated.dtype)
    return None


def _regrouped(x: Instruction, dtype: np.dtype[Any]) -> Instruction | None:
    """The narrow side has one more dimension, which holds the parts of a wide element, lowest first."""
    narrow, wide = (
        np.dtype(f"u{size}") for size in sorted((min(x.dtype.itemsize, 8), min(dtype.itemsize, 8)))
    )
    splits, count = dtype.itemsize < x.dtype.itemsize, wide.itemsize // narrow.itemsize
    dims = (*x.dims, count) if splits else x.dims
    if dims[-1:] != (count,) or "c" in (x.dtype.kind, dtype.kind):
        return None
    last = len(dims) - 1
    offsets = OPS["constant"](literal=np.arange(count, dtype=wide) * 8 * narrow.itemsize)
    shifts = OPS["broadcast"](offsets, sizes=dims, dimensions=(last,))
    bits = OPS["bitcast-convert"](x, dtype=wide if splits else narrow)
    if splits:
        copies = OPS["broadcast"](bits, sizes=dims, dimensions=tuple(range(last)))
        bits = OPS["convert"](OPS["shift-right-logical"](copies, shifts), dtype=narrow)
    else:
        shifted = OPS["shift-left"](OPS["convert"](bits, dtype=wide), shifts)
        rows = [(0, size, 1) for size in dims[:-1]]
        parts = [OPS["slice"](shifted, slice=(*rows, (n, n + 1, 1))) for n in range(count)]
        bits = OPS["reshape"](functools.reduce(OPS["or"], parts), sizes=dims[:-1])
    return OPS["bitcast-convert"](bits, dtype=dtype)


def _spread(scalar: Instruction, dims: tuple[int, ...]) -> Instruction:
    return OPS["broadcast"](scalar, sizes=dims, dimensions=())


def bitcast(x: Instruction, before: Shape, after: Shape) -> Instruction:
    """XLA's bitcast reads the memory of one layout as another."""
    old, new = before.minor_to_major[::-1], after.minor_to_major[::-1]
    in_memory = OPS["transpose"](x, dimensions=old)
    reshaped = OPS["reshape"](in_memory, sizes=tuple(after.dims[axis] for axis in new))
    return OPS["transpose"](reshaped, dimensions=tuple(map(new.index, range(after.rank))))
