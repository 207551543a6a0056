"""Turns a fusion into a loop nest, by composing the index maps of its instructions."""

from collections.abc import Sequence
from typing import NamedTuple

from tracejit import ops
from tracejit.codegen import expressions
from tracejit.codegen.expressions import FALSE, TRUE, Buffer, Expr, all_within, apply, as_index, constant
from tracejit.codegen.loops import UNUSED, Axis, Nest, Reduction, Store
from tracejit.hlo import Instruction, Kind, Shape
from tracejit.hlo.index import ZERO, Index, Position, counters, grid, linear
from tracejit.passes.access import domain_of, origin, reads, reduction_of, update_of, update_target


class Memory(NamedTuple):
    """Where an array is. Strides and the offset are in bytes."""

    buffer: Buffer
    shape: Shape
    strides: tuple[int, ...]
    offset: Index = ZERO

    def at(self, position: Position) -> Expr:
        # Both sides of a choice are read, and the one that does not count may be out of range.
        inside = (index.clamp(0, size - 1) for index, size in zip(position, self.shape.dims))
        return expressions.load(
            self.buffer, linear([*zip(inside, self.strides), (self.offset, 1)]), self.shape.dtype
        )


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
        return Nest(axes, (elements.update(body.results[0], results[0]),))
    kept = tuple(index for axis, index in enumerate(everywhere) if axis not in (reduced or ()))
    stores: list[Store] = []
    targets: dict[Instruction, dict[int, Expr]] = {}
    for result, memory in zip(body.results, results):
        if reduction := reduction_of(result):
            position = everywhere if reduction.op is ops.reduce_window else kept
            targets.setdefault(reduction, {})[origin(result)[1]] = memory.at(position)
        else:
            stores.append(Store(memory.at(everywhere), elements.value(result, everywhere)))
    reductions = [elements.reduction(node, wanted) for node, wanted in targets.items()]
    return Nest(axes, tuple(stores), tuple(reductions))


class _MissingError(Exception):
    """An index needs an element that has not been lowered yet."""


class _Elements:
    def __init__(self, memory: dict[Instruction, Memory]) -> None:
        self.memory = memory
        self.known: dict[tuple[Instruction, Position], Expr] = {}

    def update(self, node: Instruction, memory: Memory) -> Store:
        position, tests = update_target(node, lambda source, at: as_index(self.value(source, at)))
        value = self.value(update_of(node), grid(update_of(node).dims))
        return Store(memory.at(position), value, all_within(tests), node.attrs.get("to_apply"))

    def reduction(self, node: Instruction, targets: dict[int, Expr]) -> Reduction:
        count = len(node.operands) // 2
        values = tuple(self.value(operand, grid(operand.dims)) for operand in node.operands)
        outputs = tuple(targets.get(number, UNUSED) for number in range(count))
        is_scan = node.op is ops.reduce_window
        return Reduction(node.attrs["to_apply"], values[count:], values[:count], outputs, is_scan)

    def value(self, node: Instruction, position: Position) -> Expr:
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

    def _need(self, wanted: list[tuple[Instruction, Position]]) -> list[Expr]:
        if missing := [element for element in reversed(wanted) if element not in self.known]:
            raise _MissingError(*missing)
        return [self.known[element] for element in wanted]

    def _build(self, node: Instruction, position: Position) -> Expr:
        if node.op.kind is Kind.ELEMENTWISE:
            operands = self._need([(operand, position) for operand in node.operands])
            return apply(node.op.opcode, node.dtype, tuple(operands), tuple(node.attrs.items()))
        if node.op is ops.parameter:
            return self.memory[node].at(position)
        if node.op is ops.constant:
            return constant(node.attrs["literal"], node.dtype)
        if node.op is ops.iota:
            counter = expressions.index_value(position[node.attrs["iota_dimension"]])
            return apply("convert", node.dtype, (counter,), (("dtype", node.dtype),))
        choices = []
        for read in reads(node, position, lambda source, at: as_index(self._need([(source, at)])[0])):
            if (test := all_within(read.tests)) is not FALSE:
                choices.append((test, (read.operand, read.position)))
            if test is TRUE:
                break
        if not choices:
            return constant(0, node.dtype)  # an outer choice never takes this element
        *others, result = self._need([element for _, element in choices])
        for (test, _), value in reversed(list(zip(choices, others))):
            result = apply("select", node.dtype, (test, value, result))
        return result
