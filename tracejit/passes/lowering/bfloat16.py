"""Keeps each bfloat16 array as its bits, in u16, and does its arithmetic in f32.

    bf16 add(x, y)    becomes    u16 rounded(f32 add(widened(x), widened(y)))

Every result is rounded, as XLA does, but a product's or a plain reduction's partial sums are not.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.hlo import Computation, Instruction, Kind, Module, Shape, from_source
from tracejit.hlo.attributes import computation_attributes, computations
from tracejit.hlo.shape import is_bfloat16
from tracejit.ops.building.terms import Term
from tracejit.ops.evaluator import only_moves_bits
from tracejit.ops.primitives.control import copies, elements
from tracejit.ops.primitives.reduction import plain_operation
from tracejit.passes.rewriting.rewrite import with_entry

_BITS, _WIDE = np.dtype(np.uint16), np.dtype(np.float32)
_QUIET = 0x40


def run(module: Module) -> Module:
    called = computations(module.entry)
    if not any(_has_bfloat16(node.shape) for each in called for node in each.instructions):
        return module
    done: dict[Computation, Computation] = {}
    for each in called:
        values: dict[Instruction, Instruction] = {}
        for node in each.instructions:
            with from_source(node.source):
                values[node] = _on_bits(node, [values[x] for x in node.operands], done)
        done[each] = Computation(each.name, [values[p] for p in each.parameters], values[each.root])
    return with_entry(module, done[module.entry])


def _has_bfloat16(shape: Shape) -> bool:
    return any(is_bfloat16(array.dtype) for array in shape.arrays)


def _retyped(value: Any, dtype: np.dtype[Any]) -> Any:
    """A shape or an attribute, with another type in place of bfloat16."""
    if isinstance(value, Shape):
        parts = value.elements and tuple(_retyped(each, dtype) for each in value.elements)
        return value._replace(dtype=_retyped(value.dtype, dtype), elements=parts)
    if isinstance(value, np.ndarray):
        return value.view(_retyped(value.dtype, dtype))
    return dtype if isinstance(value, np.dtype) and is_bfloat16(value) else value


def _widened(bits: Instruction, shape: Shape) -> Instruction:
    if shape.elements is not None:
        return ops.tuple_(*map(_widened, _parts(bits), shape.elements))
    return (Term(bits).to(np.uint32) << 16).bits("f").value if is_bfloat16(shape.dtype) else bits


def _rounded(wide: Instruction, shape: Shape) -> Instruction:
    if shape.elements is not None:
        return ops.tuple_(*map(_rounded, _parts(wide), shape.elements))
    if not is_bfloat16(shape.dtype):
        return wide
    bits = Term(wide).bits("u")
    nearest = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
    # A NaN that came from a bfloat16 keeps its bits. Any other must not lose its whole payload.
    nan = (bits >> 16) | (bits & 0xFFFF).ne(0).select(bits.filled(_QUIET), 0)
    return Term(wide).is_nan().select(nan, nearest).to(_BITS).value


def _parts(node: Instruction) -> Sequence[Instruction]:
    return node.operands if node.op is ops.tuple_ else elements(node)


def _on_wide(original: Computation, on_bits: Computation, may_skip_rounding: bool) -> Computation:
    """The computation, taking and giving f32."""
    shapes = [_retyped(p.shape, _WIDE) for p in original.parameters]
    if may_skip_rounding and (operation := plain_operation(original)) and not original.root.attrs:
        return ops.computation(original.name, shapes, operation)

    def body(*wide: Instruction) -> Instruction:
        bits = [_rounded(x, p.shape) for x, p in zip(wide, original.parameters)]
        return _widened(copies(on_bits, bits)[on_bits.root], original.root.shape)

    return ops.computation(original.name, shapes, body)


def _on_bits(
    node: Instruction, operands: list[Instruction], done: Mapping[Computation, Computation]
) -> Instruction:
    """The instruction, taking and giving u16. `done` has the computations that it calls, in that form."""
    op, callees = node.op, {name: node.attrs[name] for name in computation_attributes(node.op)}
    if only_moves_bits(op) or not any(_has_bfloat16(x.shape) for x in (node, *node.operands)):
        attrs = {name: done[x] if name in callees else _retyped(x, _BITS) for name, x in node.attrs.items()}
        return Instruction(op, _retyped(node.shape, _BITS), tuple(operands), attrs, node.source)
    attrs = {name: _retyped(value, _WIDE) for name, value in node.attrs.items()}
    attrs |= {name: _on_wide(x, done[x], op.kind is Kind.REDUCTION) for name, x in callees.items()}
    wide = [_widened(bits, x.shape) for bits, x in zip(operands, node.operands)]
    return _rounded(op(*wide, **attrs), node.shape)
