"""Turns a fusion into a loop nest, by composing the index maps of its instructions."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tracejit import ops
from tracejit.codegen import expressions
from tracejit.codegen.expressions import FALSE, TRUE, Buffer, Expr, all_within, apply, as_position, constant
from tracejit.codegen.loop_ir import UNUSED, Axis, Nest, Reduction, Store
from tracejit.hlo import Instruction, Kind, Shape
from tracejit.hlo.index import ZERO, Index, Position, counters, grid, linear
from tracejit.ops.primitives.elementwise import part_dtype
from tracejit.ops.primitives.reduction import is_in_order
from tracejit.passes.inspection.access import (
    VIEWS,
    Lookups,
    domain_of,
    origin,
    reads,
    reduction_of,
    update_of,
    update_target,
)
from tracejit.passes.lowering.complex_expansion import on_parts

# An element: one expression, or the real and imaginary parts of a complex number.
Parts = tuple[Expr, ...]


class Memory(NamedTuple):
    """Where an array is. Strides and the offset are in bytes."""

    buffer: Buffer
    shape: Shape
    strides: tuple[int, ...]
    offset: Index = ZERO

    def at(self, position: Position) -> Parts:
        # Both sides of a choice are read, and the one that does not count may be out of range.
        inside = (index.clamp(0, size - 1) for index, size in zip(position, self.shape.dims))
        address, part = linear([*zip(inside, self.strides), (self.offset, 1)]), part_dtype(self.shape.dtype)
        starts = range(0, self.shape.dtype.itemsize, part.itemsize)
        return tuple(expressions.load(self.buffer, address + start, part) for start in starts)


def lower(fusion: Instruction, operands: Sequence[Memory], results: Sequence[Memory]) -> Nest:
    body, (dims, reduced) = fusion.attrs["calls"], domain_of(fusion)
    axes = tuple(
        Axis(counter, axis in (reduced or ()))
        for axis, counter in enumerate(counters(dims))
        if dims[axis] > 1
    )
    if 0 in dims:
        return Nest(())
    elements, everywhere = _Elements(dict(zip(body.parameters, operands))), grid(dims)
    if fusion.attrs["kind"] == "kOutput":
        return Nest(axes, elements.update(body.results[0], results[0]))
    kept = tuple(index for axis, index in enumerate(everywhere) if axis not in (reduced or ()))
    stores: list[Store] = []
    targets: dict[Instruction, dict[int, Expr]] = {}
    for result, memory in zip(body.results, results):
        if reduction := reduction_of(result):
            position = everywhere if reduction.op is ops.reduce_window else kept
            targets.setdefault(reduction, {})[origin(result)[1]] = memory.at(position)[0]
        else:
            needed = elements.needed(result, everywhere)
            for target, value in zip(memory.at(everywhere), elements.parts(result, everywhere)):
                stores.append(Store(target, apply("select", value.dtype, (needed, value, target))))
    reductions = [elements.reduction(node, wanted) for node, wanted in targets.items()]
    return Nest(axes, tuple(stores), tuple(reductions))


class _MissingError(Exception):
    """An index needs an element that has not been lowered yet."""


class _Elements:
    def __init__(self, memory: dict[Instruction, Memory]) -> None:
        self.memory = memory
        self.known: dict[tuple[Instruction, Position], Parts] = {}

    def update(self, node: Instruction, memory: Memory) -> tuple[Store, ...]:
        masks = []

        def fetch(source: Instruction, at: Position) -> Index:
            index = self.value(source, at)
            if node.op is ops.scatter and index.opcode == "select":
                mask, inside, outside = index.operands
                if outside.opcode == "constant" and outside.number < 0:
                    masks.append(mask)
                    return as_position(inside)
            return as_position(index)

        position, tests = update_target(node, fetch)
        guard = functools.reduce(_both, masks, all_within(tests))
        parts, combiner = self.parts(update_of(node), grid(update_of(node).dims)), node.attrs.get("to_apply")
        if combiner and len(parts) > 1:
            combiner = on_parts(combiner)
        is_apart = node.attrs.get("unique_indices", False)
        return tuple(Store(*pair, guard, combiner, is_apart) for pair in zip(memory.at(position), parts))

    def needed(self, node: Instruction, position: Position) -> Expr:
        """Whether anything reads this element."""
        needed = TRUE
        while node.op in (ops.copy, ops.set_dimension_size) or node.op in VIEWS:
            if node.op is ops.set_dimension_size:
                place = expressions.index_value(position[node.attrs["dimensions"][0]])
                less = apply(
                    "compare", TRUE.dtype, (place, self.value(node.operands[1], ())), (("direction", "LT"),)
                )
                needed = _both(needed, less)
            node, position, _ = reads(node, position, Lookups())[0]
        return needed

    def reduction(self, node: Instruction, targets: dict[int, Expr]) -> Reduction:
        count = len(node.operands) // 2
        values = tuple(self.value(operand, grid(operand.dims)) for operand in node.operands)
        outputs = tuple(targets.get(number, UNUSED) for number in range(count))
        is_scan = node.op is ops.reduce_window
        return Reduction(
            node.attrs["to_apply"],
            values[count:],
            values[:count],
            outputs,
            is_in_order(node),
            is_scan,
            self._totals_needed(node),
        )

    def _totals_needed(self, node: Instruction) -> Expr:
        """A total over elements that are unspecified is unspecified too."""
        operand = node.operands[0]
        return self.needed(operand, grid(operand.dims)) if node.op is ops.reduce else TRUE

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
        for read in reads(node, position, lambda source, at: as_position(self._need([(source, at)])[0][0])):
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


def _both(a: Expr, b: Expr) -> Expr:
    return apply("and", a.dtype, (a, b))


def _constant(value: Any, dtype: np.dtype[Any]) -> Parts:
    parts = (np.real(value), np.imag(value)) if dtype.kind == "c" else (value,)
    return tuple(constant(part, part_dtype(dtype)) for part in parts)


def _elementwise(node: Instruction, operands: Parts) -> Parts:
    if node.op is ops.complex_:
        return operands
    if node.op in (ops.real, ops.imag):
        return (operands[node.op is ops.imag],)
    if node.dtype.kind != "c":
        return (apply(node.op.opcode, node.dtype, operands, tuple(node.attrs.items())),)
    assert node.op is ops.multiply, "all other complex arithmetic has been expanded"
    (a, b, c, d), dtype = operands, part_dtype(node.dtype)
    bd, bc = apply("multiply", dtype, (b, d)), apply("multiply", dtype, (b, c))
    minus_bd = apply("negate", dtype, (bd,))
    return apply("multiply-add", dtype, (a, c, minus_bd)), apply("multiply-add", dtype, (a, d, bc))
