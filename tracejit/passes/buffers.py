"""Gives every array of a scheduled module its place in memory.

The sweep goes backwards, so that a result is computed straight into the caller's memory, and a chain
of updates ending there is done in place. Temporaries whose lives do not meet share the arena.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tracejit import ops
from tracejit.hlo import Instruction, Module, Shape
from tracejit.ops.leaves import parameter_strides
from tracejit.passes.access import VIEWS, base_of, can_overwrite, origin, view_strides

ALIGNMENT = 64
PAGE = 4096

Value = tuple[Instruction, int]  # an instruction and the number of one of its results


@dataclass(eq=False)
class Allocation:
    """A slot of the call's pointer array (parameters, results, then the arena), or a constant."""

    slot: int | None = None
    offset: int = 0
    literal: np.ndarray[Any, Any] | None = None
    nbytes: int = 0
    first: int = 1 << 60
    last: int = -1


class Place(NamedTuple):
    allocation: Allocation
    shape: Shape
    strides: tuple[int, ...]
    offset: int = 0


class Step(NamedTuple):
    """A fusion or a custom-call, with the memory that it works on."""

    instruction: Instruction
    operands: tuple[Place, ...]
    results: tuple[Place, ...]


@dataclass
class Assignment:
    steps: list[Step] = field(default_factory=list)
    # The failure flag, and how many steps run before it is tested.
    failure: tuple[Place, int] | None = None
    temp_bytes: int = 0
    arena_slot: int = 0


def assign(module: Module) -> Assignment:
    return _Assigner(module).assignment()


def _copy(source: Place, target: Place) -> Step:
    body = ops.computation("copy", [source.shape], ops.copy)
    return Step(ops.fusion(*body.parameters, kind="kLoop", calls=body), (source,), (target,))


class _Assigner:
    def __init__(self, module: Module) -> None:
        entry = module.entry
        self.module = module
        self.nodes = [node for node in entry.instructions if node.op in (ops.fusion, ops.custom_call)]
        self.time = {node: time for time, node in enumerate(self.nodes)}
        self.last_read: dict[Value, int] = defaultdict(lambda: -1)
        self.viewed: set[Value] = set()  # strides were worked out for these in C order
        for time, node in [*enumerate(self.nodes), (len(self.nodes), entry.root)]:
            for operand in node.operands:
                value = origin(base_of(operand))
                self.last_read[value] = time
                if operand.op in VIEWS or node.op is ops.custom_call:
                    self.viewed.add(value)
        self.checked = -1 if module.failure is None else self.time[origin(entry.results[module.failure])[0]]
        self.places: dict[Value, Place] = {}
        self.arguments: dict[Allocation, Value] = {}
        for slot, parameter in enumerate(entry.parameters):
            place = Place(Allocation(slot), parameter.shape.without_layout(), parameter_strides(parameter))
            self.places[parameter, 0] = place
            self.arguments[place.allocation] = (parameter, 0)
        for node in entry.instructions:
            if node.op is ops.constant:
                allocation = Allocation(literal=np.require(node.attrs["literal"], requirements=["C", "A"]))
                self.places[node, 0] = Place(allocation, node.shape, node.shape.strides)

    def assignment(self) -> Assignment:
        entry, result = self.module.entry, Assignment()
        late = [(value, target) for value, target in self._targets() if not self._try_place(value, target)]
        steps = [self._place_and_order(node) for node in reversed(self.nodes)][::-1]
        for time, (node, copies_first) in enumerate(zip(self.nodes, steps)):
            operands = [self._place_of(operand) for operand in node.operands]
            results = tuple(self.places[node, number] for number in range(len(node.shape.arrays)))
            if copies_first:
                result.steps.append(_copy(operands[0], results[0]))
                operands[0] = results[0]
            result.steps.append(Step(node, tuple(operands), results))
            if time == self.checked and self.module.failure is not None:
                result.failure = self._place_of(entry.results[self.module.failure]), len(result.steps)
        result.steps += [_copy(self.places[value], target) for value, target in late]
        result.arena_slot = len(entry.parameters) + len(entry.results)
        result.temp_bytes = _pack(result.steps, result.arena_slot)
        return result

    def _targets(self) -> list[tuple[Value, Place]]:
        """Each result that has to be written, and where."""
        entry, targets = self.module.entry, []
        for number, result in enumerate(entry.results):
            shape = base_of(result).shape.without_layout()
            if number not in self.module.aliases:
                strides = Shape.array(shape.dtype, shape.dims, self.module.layouts.get(number)).strides
                target = Place(Allocation(len(entry.parameters) + number), shape, strides)
                targets.append((origin(base_of(result)), target))
            elif result.op is not ops.parameter:
                targets.append(
                    (origin(result), self.places[entry.parameters[self.module.aliases[number]], 0])
                )
        return targets

    def _try_place(self, value: Value, target: Place) -> bool:
        node, number = value
        dense = target.strides == target.shape.strides
        if not dense and (value in self.viewed or node.op is ops.custom_call):
            return False
        if argument := self.arguments.get(target.allocation):
            time, last = self.time[node], self.last_read[argument]
            if time <= self.checked or last > time:
                return False
            if last == time and not self._can_overwrite(node, number, argument):
                return False
        self.places[value] = target
        return True

    def _can_overwrite(self, node: Instruction, number: int, value: Value) -> bool:
        slots = [slot for slot, operand in enumerate(node.operands) if origin(operand) == value]
        return node.op is ops.fusion and all(can_overwrite(node, number, slot) for slot in slots)

    def _place_and_order(self, node: Instruction) -> bool:
        """Places a step's results, and the dying operands that they replace.

        True if it updates an operand that has to be copied to the result's memory first.
        """
        for number, shape in enumerate(node.shape.arrays):
            fresh = Place(Allocation(nbytes=shape.nbytes), shape, shape.strides)
            place = self.places.setdefault((node, number), fresh)
            for value in map(origin, node.operands if node.op is ops.fusion else ()):
                dying = self.last_read[value] == self.time[node] and value not in self.places
                if dying and self._can_overwrite(node, number, value) and self._try_place(value, place):
                    break
        if node.op is not ops.fusion or node.attrs["kind"] != "kOutput":
            return False
        return self.places.get(origin(node.operands[0])) != self.places[node, 0]

    def _place_of(self, node: Instruction) -> Place:
        place = self.places[origin(base_of(node))]
        if node.op not in VIEWS:
            return place
        found = view_strides(node, place.strides)
        assert found is not None
        return Place(place.allocation, node.shape, found[1], found[0])


def _pack(steps: list[Step], arena_slot: int) -> int:
    """Puts each temporary in the lowest gap of the arena that is free for its life."""
    temporaries: dict[Allocation, None] = {}
    for time, step in enumerate(steps):
        for allocation in (place.allocation for place in step.operands + step.results):
            if allocation.slot is None and allocation.literal is None:
                allocation.first, allocation.last = min(allocation.first, time), time
                temporaries[allocation] = None
    live: list[Allocation] = []
    total = 0
    for allocation in temporaries:
        live = sorted((other for other in live if other.last >= allocation.first), key=lambda a: a.offset)
        allocation.nbytes += -allocation.nbytes % ALIGNMENT
        if allocation.nbytes and not allocation.nbytes % PAGE:
            # Streams a whole number of pages apart compete for the same cache sets.
            allocation.nbytes += 5 * ALIGNMENT
        for other in live:
            if other.offset - allocation.offset >= allocation.nbytes:
                break
            allocation.offset = other.offset + other.nbytes
        allocation.slot = arena_slot
        live.append(allocation)
        total = max(total, allocation.offset + allocation.nbytes)
    return total
