"""Runs all the trips of a loop on one block of its independent rows or columns before the next block.

    for k in range(n): x[:, k] = f(x[:, k - 1])    becomes    for block: for k in range(n): ...

The block stays in cache, and the blocks are shared between threads. What leads up to the loop, earlier
loops included, joins the block if nothing else needs it.
"""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from tracejit import ops
from tracejit.hlo import Computation, Instruction, Module, computations, from_source
from tracejit.ops.building.scalar_computations import spread
from tracejit.ops.building.terms import Term
from tracejit.ops.primitives.loops import LoopBuilder, is_loop, max_trips
from tracejit.passes.inspection import separability
from tracejit.passes.inspection.access import origin
from tracejit.passes.inspection.separability import Axes, Axis, BlockBuilder, InseparableError
from tracejit.passes.rewriting.bodies import (
    carried_slots,
    has_control_flow,
    in_bodies,
    is_in_place,
    is_invariant,
)
from tracejit.passes.rewriting.reopening import users
from tracejit.passes.rewriting.rewrite import substitute, with_entry
from tracejit.passes.target import ROW_UNIT, Target, usable

# A block fits the first level of cache if it can then have this many rows, and else the second.
MIN_ROWS_IN_FIRST = 64
MIN_BLOCKS, MIN_TRIPS = 4, 4


def run(module: Module, target: Target) -> Module:
    if not has_control_flow(module.entry):
        return module
    entry, blocked, taken = module.entry, dict[Instruction, Instruction](), set[Instruction]()
    for loop in reversed(entry.instructions):
        if is_loop(loop) and loop not in taken and (plan := next(_plans(loop, entry, target), None)):
            blocked |= plan.results()
            taken |= plan.inside.keys()
    if not blocked:
        return in_bodies(module, lambda body: run(body, target))
    return with_entry(module, substitute(entry, blocked))


def has_large_state(loop: Instruction, target: Target) -> bool:
    return (
        sum(loop.operands[slot].shape.nbytes for slot in carried_slots(loop)) >= target.first_cache_bytes // 4
    )


def _plans(loop: Instruction, computation: Computation, target: Target) -> Iterator["_Plan"]:
    """Tries each axis of the largest carried array as the one to split."""
    if max_trips(loop) < MIN_TRIPS or not has_large_state(loop, target):
        return
    inside = (node for each in computations(loop.attrs["body"]) for node in each.instructions)
    if any(node.op.is_call or node.op is ops.safepoint or is_in_place(node) for node in inside):
        return
    used = {x.attrs["index"]: x for x in users(computation)[loop]}
    largest = max((loop.operands[slot].shape for slot in carried_slots(loop)), key=lambda shape: shape.nbytes)
    for place, size in enumerate(largest.dims):
        axes = {n: _likely_axis(x.dims, place, size) for n, x in used.items()}
        try:
            plan = _Plan(loop, computation, axes, size, target)
        except InseparableError:
            continue
        if plan.length and all(axis is not None or not used[n].dims for n, axis in axes.items()):
            yield plan


def _likely_axis(dims: tuple[int, ...], place: int, size: int) -> Axis:
    """A guess at a result's split axis, which the plan then proves or refutes."""
    return next((axis for axis in (place, *range(len(dims))) if dims[axis : axis + 1] == (size,)), None)


class _Plan:
    """Splits the loop's `wanted` results, whose axes have `size` rows, and all that only they need."""

    def __init__(
        self, loop: Instruction, computation: Computation, wanted: Axes, size: int, target: Target
    ) -> None:
        self.loop, self.wanted, self.size = loop, wanted, size
        self.first_cache, self.second_cache = (
            usable(target.first_cache_bytes),
            target.second_cache_bytes * 5 // 16,
        )
        self.readers = users(computation)
        # What is computed block by block, and how the operands of each are split.
        self.inside: dict[Instruction, tuple[Axes, Mapping[int, Axis]]] = {
            loop: (wanted, separability.operand_axes(loop, wanted))
        }
        for node in reversed(computation.instructions[: computation.instructions.index(loop)]):
            if not node.op.is_call and node.op not in (ops.parameter, ops.constant, ops.get_tuple_element):
                try:
                    self._take(node)
                except InseparableError:
                    continue
        self.length = self._length()

    def _take(self, node: Instruction) -> None:
        """Moves an instruction into the block, if all of its readers are there."""
        values = [node] if node.shape.elements is None else self.readers[node]
        needed: dict[Instruction, Axes] = {}
        for value in values:
            for reader in self.readers[value]:
                if reader not in self.inside:
                    return
                for slot, axis in self.inside[reader][1].items():
                    if reader.operands[slot] is value:
                        separability.demand(needed, value, axis)
        if any(axis is not None for axis in needed.get(node, {}).values()):
            self.inside[node] = needed[node], separability.operand_axes(node, needed[node])

    def _is_viewed(self, value: Instruction, axis: int) -> bool:
        """Whether a block of an input is read where it is: its rows are adjacent, or too long to copy."""
        return (
            axis == len(value.dims) - 1 or value.shape.nbytes // self.size * ROW_UNIT > self.second_cache // 4
        )

    def _length(self) -> int:
        """How many rows a block has, or 0 if blocks would not pay."""
        arrays: dict[object, int] = {}  # the bytes of each that a loop carries, or reads from a copy
        for loop in filter(is_loop, self.inside):
            for slot, axis in self.inside[loop][1].items():
                x, is_read = loop.operands[slot], is_invariant(loop, slot)
                if axis is not None and not (is_read and self._is_viewed(x, axis)):
                    arrays[x if is_read else (loop, slot)] = x.shape.nbytes
        row_bytes = max(sum(arrays.values()) // self.size, 1)
        fits_first = row_bytes * MIN_ROWS_IN_FIRST <= self.first_cache
        most = min(
            (self.first_cache if fits_first else self.second_cache) // row_bytes, self.size // MIN_BLOCKS
        )
        if most < ROW_UNIT:
            return (
                min(most, max(self.first_cache // row_bytes, 1))
                if row_bytes > self.second_cache // ROW_UNIT
                else 0
            )
        count = math.ceil(self.size / (most - most % ROW_UNIT))
        return math.ceil(self.size / count / ROW_UNIT) * ROW_UNIT

    def results(self) -> dict[Instruction, Instruction]:
        """What replaces each result. The last block overlaps the one before, and all agree on scalars."""
        with from_source(self.loop.source):
            zero, count = ops.literal(0, np.int64), math.ceil(self.size / self.length)
            shapes = {n: self.loop.shape.arrays[n] for n in self.wanted}
            initial = {n: spread(ops.literal(0, x.dtype), x.dims or (self.size,)) for n, x in shapes.items()}
            blocks = LoopBuilder()
            arrays = {n: blocks.carry(x) for n, x in initial.items()}
            start = (Term(blocks.index) * self.length).apply(ops.minimum, self.size - self.length).value
            block, following = self._block(BlockBuilder(start, self.length, self._is_viewed)), {}
            for n, axis in self.wanted.items():
                starts = [start if at == (axis or 0) else zero for at in range(len(arrays[n].dims))]
                part = spread(block[n], (self.length,)) if axis is None else block[n]
                following[arrays[n]] = ops.dynamic_update_slice(arrays[n], part, *starts)
            row_axes = tuple(axis or 0 for axis in self.wanted.values())
            finals = blocks.finish(
                ops.literal(count, np.int64),
                following,
                max_trips=count,
                block_length=self.length,
                row_axes=row_axes,
            )
            results = {n: finals[array] for n, array in arrays.items()}
            for n in (n for n, axis in self.wanted.items() if axis is None):
                results[n] = ops.reshape(ops.slice_(results[n], slice=((0, 1, 1),)), sizes=())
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
