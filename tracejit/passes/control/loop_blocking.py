"""Runs all the trips of a loop on one block of its independent rows or columns before the next block.

    for k in range(n): x[:, k] = f(x[:, k - 1])    becomes    for block: for k in range(n): ...

The block stays in cache, and the blocks are shared between threads. What leads up to the loop, earlier
loops included, joins the block if nothing else needs it.
"""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from tracejit import ops
from tracejit.hlo import Computation, Instruction, Module
from tracejit.hlo.attributes import computations
from tracejit.hlo.module import from_source, next_serial
from tracejit.ops.primitives.control import build_while, placeholder
from tracejit.passes.inspection.access import origin
from tracejit.passes.inspection.separability import (
    Axes,
    Axis,
    BlockBuilder,
    InseparableError,
    demand,
    operand_axes,
)
from tracejit.passes.rewriting.bodies import has_control_flow, in_bodies, is_in_place, is_invariant
from tracejit.passes.rewriting.patterns import full_like, spread
from tracejit.passes.rewriting.reopening import users
from tracejit.passes.rewriting.rewrite import substitute, with_entry

# A block fits the first level of cache if it can then have this many rows, and else the second.
FIRST_CACHE_BYTES, SECOND_CACHE_BYTES, MIN_ROWS_IN_FIRST = 24 << 10, 160 << 10, 64
# Blocks come in multiples of this many rows, which fill the lanes of a vector.
ROW_UNIT = 16
MIN_BLOCKS, MIN_TRIPS, MIN_STATE_BYTES = 4, 4, 8 << 10


def run(module: Module) -> Module:
    if not has_control_flow(module.entry):
        return module
    entry, blocked, taken = module.entry, dict[Instruction, Instruction](), set[Instruction]()
    for loop in reversed(entry.instructions):
        if loop.op is ops.while_ and loop not in taken and (plan := next(_plans(loop, entry), None)):
            blocked |= plan.results()
            taken |= plan.inside.keys()
    if not blocked:
        return in_bodies(module, run)
    return with_entry(module, substitute(entry, blocked))


def _plans(loop: Instruction, computation: Computation) -> Iterator["_Plan"]:
    carried = [x for slot, x in enumerate(loop.operands) if not is_invariant(loop, slot)]
    if (
        loop.attrs.get("max_trips", MIN_TRIPS) < MIN_TRIPS
        or sum(x.shape.nbytes for x in carried) < MIN_STATE_BYTES
    ):
        return
    inside = (node for each in computations(loop.attrs["body"]) for node in each.instructions)
    if any(node.op.is_call or node.op is ops.safepoint or is_in_place(node) for node in inside):
        return
    used = {x.attrs["index"]: x for x in users(computation)[loop]}
    for place, size in enumerate(max(carried, key=lambda x: x.shape.nbytes).dims):
        axes = {
            n: None
            if size not in x.dims
            else place
            if x.dims[place : place + 1] == (size,)
            else x.dims.index(size)
            for n, x in used.items()
        }
        try:
            plan = _Plan(loop, computation, axes, size)
        except InseparableError:
            continue
        if plan.length and all(axis is not None or not used[n].dims for n, axis in axes.items()):
            yield plan


class _Plan:
    def __init__(self, loop: Instruction, computation: Computation, wanted: Axes, size: int) -> None:
        self.loop, self.wanted, self.size = loop, wanted, size
        self.readers = users(computation)
        # What is computed block by block, and how the operands of each are split.
        self.inside: dict[Instruction, tuple[Axes, Mapping[int, Axis]]] = {
            loop: (wanted, operand_axes(loop, wanted))
        }
        for node in reversed(computation.instructions[: computation.instructions.index(loop)]):
            if not node.op.is_call and node.op not in (ops.parameter, ops.constant, ops.get_tuple_element):
                try:
                    self._take(node)
                except InseparableError:
                    continue
        self.length = self._length()

    def _take(self, node: Instruction) -> None:
        values = [node] if node.shape.elements is None else self.readers[node]
        needed: dict[Instruction, Axes] = {}
        for value in values:
            for reader in self.readers[value]:
                if reader not in self.inside:
                    return
                for slot, axis in self.inside[reader][1].items():
                    if reader.operands[slot] is value:
                        demand(needed, value, axis)
        if any(axis is not None for axis in needed.get(node, {}).values()):
            self.inside[node] = needed[node], operand_axes(node, needed[node])

    def _is_viewed(self, value: Instruction, axis: int) -> bool:
        """Whether a block of an input is read where it is: its rows are adjacent, or too long to copy."""
        return (
            axis == len(value.dims) - 1
            or value.shape.nbytes // self.size * ROW_UNIT > SECOND_CACHE_BYTES // 4
        )

    def _length(self) -> int:
        """How many rows a block has, or 0 if blocks would not pay."""
        arrays = {
            (node, slot) if not is_invariant(node, slot) else node.operands[slot]: node.operands[
                slot
            ].shape.nbytes
            for node, (_, axes) in self.inside.items()
            for slot, axis in (axes.items() if node.op is ops.while_ else ())
            if axis is not None
            and not (is_invariant(node, slot) and self._is_viewed(node.operands[slot], axis))
        }
        row_bytes = max(sum(arrays.values()) // self.size, 1)
        fits_first = row_bytes * MIN_ROWS_IN_FIRST <= FIRST_CACHE_BYTES
        most = min(
            (FIRST_CACHE_BYTES if fits_first else SECOND_CACHE_BYTES) // row_bytes, self.size // MIN_BLOCKS
        )
        if most < ROW_UNIT:
            return (
                min(most, max(FIRST_CACHE_BYTES // row_bytes, 1))
                if row_bytes > SECOND_CACHE_BYTES // ROW_UNIT
                else 0
            )
        count = math.ceil(self.size / (most - most % ROW_UNIT))
        return math.ceil(self.size / count / ROW_UNIT) * ROW_UNIT

    def results(self) -> dict[Instruction, Instruction]:
        """The last block overlaps the one before it. A scalar is the same in every block."""
        with from_source(self.loop.source):
            shapes = {n: self.loop.shape.arrays[n] for n in self.wanted}
            initial = [spread(ops.literal(0, x.dtype), x.dims or (self.size,)) for x in shapes.values()]
            first, count = next_serial(), math.ceil(self.size / self.length)
            number, *arrays = (placeholder(x.shape) for x in (ops.literal(0, np.int64), *initial))
            start = ops.minimum(
                ops.multiply(number, full_like(number, self.length)),
                full_like(number, self.size - self.length),
            )
            block = self._block(BlockBuilder(start, self.length, self._is_viewed))
            following = [ops.add(number, full_like(number, 1))]
            for (n, axis), array in zip(self.wanted.items(), arrays):
                starts = [
                    start if at == (axis or 0) else full_like(start, 0) for at in range(len(array.dims))
                ]
                part = spread(block[n], (self.length,)) if axis is None else block[n]
                following.append(ops.dynamic_update_slice(array, part, *starts))
            more = ops.compare(number, full_like(number, count), direction="LT")
            finals = build_while(
                [full_like(number, 0), *initial],
                [number, *arrays],
                more,
                following,
                lambda x: x.serial > first,
                count,
            )
            outer = finals[0].operands[0]
            outer.attrs = {**outer.attrs, "block_length": self.length}
            results = {
                n: ops.reshape(ops.slice_(final, slice=((0, 1, 1),)), sizes=()) if axis is None else final
                for (n, axis), final in zip(self.wanted.items(), finals[1:])
            }
        return {reader: results[reader.attrs["index"]] for reader in self.readers[self.loop]}

    def _block(self, part: BlockBuilder) -> dict[int, Instruction]:
        new: dict[Instruction, dict[int, Instruction]] = {}
        inputs: dict[tuple[Instruction, Axis], Instruction] = {}

        def operand(value: Instruction, axis: Axis) -> Instruction:
            node, number = origin(value)
            return (
                new[node][number]
                if node in new
                else inputs.setdefault((value, axis), part.of_input(value, axis))
            )

        for node, (wanted, axes) in reversed(self.inside.items()):
            new[node] = part.rebuilt(
                node, wanted, {slot: operand(node.operands[slot], axes[slot]) for slot in sorted(axes)}
            )
        return new[self.loop]
