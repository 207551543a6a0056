"""Turns a fusion into a loop nest, by composing the index maps of its instructions."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.codegen import expressions
from tracejit.codegen.expressions import (
    FALSE,
    TRUE,
    Buffer,
    Expr,
    all_within,
    apply,
    as_position,
    both,
    constant,
)
from tracejit.codegen.loop_ir import UNUSED, Axis, Memory, Nest, Parts, Reduction, Store
from tracejit.hlo import Instruction, Kind
from tracejit.hlo.index import Index, Position, counters, grid
from tracejit.ops.primitives.elementwise import part_dtype
from tracejit.ops.primitives.reduction import is_in_order
from tracejit.passes.inspection import access
from tracejit.passes.lowering.complex_expansion import on_parts
from tracejit.passes.memory.buffer_assignment import Allocation, BufferSlice


def memory_of(places: Sequence[BufferSlice]) -> tuple[tuple[Memory, ...], list[Allocation]]:
    """The arrays as a kernel sees them, and the allocation that each of its numbered buffers stands for."""
    numbers = {each: number for number, each in enumerate(dict.fromkeys(p.allocation for p in places))}
    memory = (
        Memory(Buffer("operand", numbers[p.allocation]), p.shape, p.strides, Index(p.offset)) for p in places
    )
    return tuple(memory), list(numbers)


def lower(fusion: Instruction, operands: Sequence[Memory], results: Sequence[Memory]) -> Nest:
    body, (dims, reduced) = fusion.attrs["calls"], access.domain_of(fusion)
    reduced = reduced or ()
    axes = tuple(Axis(each, axis in reduced) for axis, each in enumerate(counters(dims)) if dims[axis] > 1)
    if 0 in dims:
        return Nest(())
    elements, everywhere = _Elements(dict(zip(body.parameters, operands))), grid(dims)
    if fusion.attrs["kind"] == "kOutput":
        return Nest(axes, elements.update(body.results[0], results[0]))
    kept = tuple(index for axis, index in enumerate(everywhere) if axis not in reduced)
    stores: list[Store] = []
    targets: dict[Instruction, dict[int, Expr]] = {}
    for result, memory in zip(body.results, results):
        if reduction := access.reduction_of(result):
            position = everywhere if reduction.op is ops.reduce_window else kept
            targets.setdefault(reduction, {})[access.origin(result)[1]] = memory.at(position)[0]
        else:
            needed = elements.needed(result, everywhere)
            for target, value in zip(memory.at(everywhere), elements.parts(result, everywhere)):
                stores.append(Store(target, apply("select", value.dtype, (needed, value, target))))
    reductions = [elements.reduction(node, wanted) for node, wanted in targets.items()]
    return Nest(axes, tuple(stores), tuple(reductions))


class _MissingError(Exception):
    """An index needs an element that has not been lowered yet."""


class _Elements:
    """Builds the expression for each element of each instruction, once, and without recursion."""

    def __init__(self, memory: dict[Instruction, Memory]) -> None:
        self.memory = memory
        self.known: dict[tuple[Instruction, Position], Parts] = {}

    def update(self, node: Instruction, memory: Memory) -> tuple[Store, ...]:
        """The stores of a scatter or a slice update, guarded by its bounds tests and masks."""
        masks = []

        def fetch(source: Instruction, at: Position) -> Index:
            index = self.value(source, at)
            if node.op is ops.scatter and index.opcode == "select":
                mask, inside, outside = index.operands
                if outside.opcode == "constant" and outside.number < 0:
                    masks.append(mask)
                    return as_position(inside)
            return as_position(index)

        position, tests = access.update_target(node, fetch)
        guard = functools.reduce(both, masks, all_within(tests))
        update = access.update_of(node)
        parts, combiner = self.parts(update, grid(update.dims)), node.attrs.get("to_apply")
        if combiner and len(parts) > 1:
            combiner = on_parts(combiner)
        is_apart = node.attrs.get("unique_indices", False)
        return tuple(Store(*pair, guard, combiner, is_apart) for pair in zip(memory.at(position), parts))

    def needed(self, node: Instruction, position: Position) -> Expr:
        """Whether anything reads this element."""
        needed = TRUE
        while node.op in (ops.copy, ops.set_dimension_size) or node.op in access.VIEWS:
            if node.op is ops.set_dimension_size:
                place = expressions.index_value(position[node.attrs["dimensions"][0]])
                operands = place, self.value(node.operands[1], ())
                needed = both(needed, apply("compare", TRUE.dtype, operands, (("direction", "LT"),)))
            node, position, _ = access.reads(node, position, access.Lookups())[0]
        return needed

    def reduction(self, node: Instruction, targets: dict[int, Expr]) -> Reduction:
        """`targets` says where each total that is wanted goes."""
        count, first = len(node.operands) // 2, node.operands[0]
        values = tuple(self.value(operand, grid(operand.dims)) for operand in node.operands)
        return Reduction(
            combiner=node.attrs["to_apply"],
            initial=values[count:],
            values=values[:count],
            targets=tuple(targets.get(number, UNUSED) for number in range(count)),
            in_order=is_in_order(node),
            is_scan=node.op is ops.reduce_window,
            # A total over elements that are unspecified is unspecified too.
            needed=self.needed(first, grid(first.dims)) if node.op is ops.reduce else TRUE,
        )

    def value(self, node: Instruction, position: Position) -> Expr:
        (real,) = self.parts(node, position)
        return real

    def parts(self, node: Instruction, position: Position) -> Parts:
        stack = [(node, position)]
        while stack:
            if stack[-1] in self.known:
                stack.pop()
                continue
            try:
                self.known[stack[-1]] = self._build(*stack[-1])
            except _MissingError as missing:
                stack += missing.args
        return self.known[node, position]

    def _need(self, wanted: list[tuple[Instruction, Position]]) -> list[Parts]:
        if missing := [element for element in reversed(wanted) if element not in self.known]:
            raise _MissingError(*missing)
        return [self.known[element] for element in wanted]

    def _index(self, node: Instruction, position: Position) -> Index:
        return as_position(self._need([(node, position)])[0][0])

    def _build(self, node: Instruction, position: Position) -> Parts:
        if node.op.kind is Kind.ELEMENTWISE:
            return _elementwise(node, sum(self._need([(x, position) for x in node.operands]), ()))
        if node.op is ops.set_dimension_size:
            return self._need([(node.operands[0], position)])[0]
        if node.op is ops.parameter:
            return self.memory[node].at(position)
        if node.op is ops.constant:
            return _constant(node.attrs["literal"], node.dtype)
        if node.op is ops.iota:
            counter = expressions.index_value(position[node.attrs["iota_dimension"]])
            return (apply("convert", node.dtype, (counter,), (("dtype", node.dtype),)),)
        choices = []
        for read in access.reads(node, position, self._index):
            if (test := all_within(read.tests)) is not FALSE:
                choices.append((test, (read.operand, read.position)))
            if test is TRUE:
                break
        if not choices:
            return _constant(0, node.dtype)  # an outer choice never takes this element
        *others, result = self._need([element for _, element in choices])
        for (test, _), value in reversed(list(zip(choices, others))):
            result = tuple(apply("select", x.dtype, (test, x, y)) for x, y in zip(value, result))
        return result


def _constant(value: Any, dtype: np.dtype[Any]) -> Parts:
    parts = (np.real(value), np.imag(value)) if dtype.kind == "c" else (value,)
    return tuple(constant(part, part_dtype(dtype)) for part in parts)


def _elementwise(node: Instruction, operands: Parts) -> Parts:
    if node.op is ops.complex_:
        return operands
    if node.op in (ops.real, ops.imag):
        return operands[:1] if node.op is ops.real else operands[1:]
    if node.dtype.kind != "c":
        return (apply(node.op.opcode, node.dtype, operands, tuple(node.attrs.items())),)
    assert node.op is ops.multiply, "all other complex arithmetic has been expanded"
    (a, b, c, d), dtype = operands, part_dtype(node.dtype)
    bd, bc = apply("multiply", dtype, (b, d)), apply("multiply", dtype, (b, c))
    minus_bd = apply("negate", dtype, (bd,))
    return apply("multiply-add", dtype, (a, c, minus_bd)), apply("multiply-add", dtype, (a, d, bc))
