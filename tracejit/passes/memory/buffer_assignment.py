"""Gives every array of a scheduled module its place in memory.

    t = f(x); u = g(t); return update(u)    puts    t, u and the result all in the result's memory

The sweep goes backwards, so that a result is computed straight into the caller's memory, and a chain
of updates ending there is done in place. Temporaries whose lives do not meet share the arena.

A chain of updates from an argument to its final value is pinned to the argument's memory, so that no other
element is written. Whatever still needs an overwritten version, or another layout, gets a copy.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tracejit import ops
from tracejit.hlo import Instruction, Module, Shape
from tracejit.hlo.parameter_spec import used_strides
from tracejit.ops.primitives.control import PRED, enclosed
from tracejit.ops.primitives.leaves import parameter_strides
from tracejit.ops.primitives.loops import for_, has_exit, is_loop, repeat
from tracejit.ops.primitives.safepoint import holds_safepoint
from tracejit.passes.inspection.access import (
    VIEWS,
    base_of,
    calls_library,
    can_overwrite,
    origin,
    view_strides,
)
from tracejit.passes.inspection.hazards import is_test
from tracejit.passes.inspection.separability import mark_rows
from tracejit.passes.memory.loop_aliasing import MIN_EXCHANGED_BYTES
from tracejit.passes.rewriting.bodies import (
    Body,
    bodies_of,
    chain_of_updates,
    is_control,
    needs_dense_arrays,
    updated_slots,
)
from tracejit.passes.target import ROW_UNIT

ALIGNMENT = 64
PAGE = 4096
# Holds the temporaries of a block, of which each thread has its own.
PRIVATE_SLOT = -1
_STEP_OPS = (ops.fusion, for_, repeat, ops.conditional, ops.check, ops.safepoint, ops.bitcast)

Value = tuple[Instruction, int]  # an instruction and the number of one of its results


@dataclass(eq=False)
class Allocation:
    """A slot of the call's pointer array (parameters, results, then the arena), or a constant.

    In a program with loops or branches a temporary scalar is neither: it lives in a register.
    """

    slot: int | None = None
    offset: int = 0
    literal: np.ndarray[Any, Any] | None = None
    nbytes: int = 0
    first: int = 1 << 60
    last: int = -1


class BufferSlice(NamedTuple):
    """Where an array is: strides and an offset in bytes, within an allocation."""

    allocation: Allocation
    shape: Shape
    strides: tuple[int, ...]
    offset: int = 0


class Thunk(NamedTuple):
    """An instruction, with the memory that it works on."""

    instruction: Instruction
    operands: tuple[BufferSlice, ...]
    results: tuple[BufferSlice, ...]
    bodies: Sequence[Sequence["Thunk"]] = ()
    # After each trip of a loop, the first of each pair stands for the memory that the second stood for.
    exchanges: Sequence[tuple[BufferSlice, BufferSlice]] = ()
    # The arguments that it writes while a check may still fail.
    saves: Sequence[BufferSlice] = ()
    # Where a loop's body leaves its stop flag, if it has one. The index is kept in the loop's first result.
    stop: BufferSlice | None = None


@dataclass
class Assignment:
    """A module's thunks in order, and the memory that they need."""

    steps: list[Thunk] = field(default_factory=list)
    written: set[Allocation] = field(default_factory=set)  # the arguments that it changes
    temp_bytes: int = 0
    arena_slot: int = 0
    failure_slot: int | None = None  # of the result that a check sets when it stops the program
    private_bytes: dict[Instruction, int] = field(default_factory=dict)  # for each loop over blocks

    @property
    def has_control_flow(self) -> bool:
        return any(step.bodies for step in self.steps)


def is_blocked(step: Thunk) -> bool:
    return "block_length" in step.instruction.attrs


def walk(steps: Sequence[Thunk], into_blocks: bool = True) -> Iterator[Thunk]:
    """Every step. A loop or branch comes before the steps in it, and again after them."""
    for step in steps:
        yield step
        if step.bodies:
            if into_blocks or not is_blocked(step):
                yield from walk([inner for body in step.bodies for inner in body], into_blocks)
            yield step


def assign(module: Module, can_undo: bool = True) -> Assignment:
    """Unless the back end `can_undo`, no argument is written until every check has passed."""
    entry = module.entry
    arguments = [
        BufferSlice(Allocation(slot), parameter.shape.without_layout(), parameter_strides(parameter))
        for slot, parameter in enumerate(entry.parameters)
    ]
    outputs = []
    for number, result in enumerate(entry.results):
        strides = Shape.array(result.dtype, result.dims, module.layouts.get(number)).strides
        outputs.append(
            BufferSlice(Allocation(len(arguments) + number), result.shape.without_layout(), strides)
        )
    written = {arguments[number].allocation for number in module.aliases.values()}
    assigner = _Assigner(module, arguments, outputs, _Context(written, can_undo))
    steps = assigner.steps + [copy_step(source, target) for _, source, target in assigner.late]
    assignment = Assignment(steps, written, arena_slot=len(arguments) + len(outputs))
    assignment.failure_slot = None if module.failure is None else len(arguments) + module.failure
    assignment.temp_bytes = _pack(steps, assignment.arena_slot, assignment.has_control_flow)
    for step in filter(is_blocked, walk(steps)):
        assignment.private_bytes.setdefault(step.instruction, _pack(step.bodies[0], PRIVATE_SLOT, True))
    return assignment


def copy_step(source: BufferSlice, target: BufferSlice) -> Thunk:
    body = ops.computation("copy", [source.shape], ops.copy)
    return Thunk(ops.fusion(*body.parameters, kind="kLoop", calls=body), (source,), (target,))


class _Context(NamedTuple):
    """What holds for a body as it does for the computation around it."""

    written: set[Allocation]
    can_undo: bool
    row_axes: Mapping[Value, int] = {}  # in a block, the axis of each value that is split


class _Assigner:
    """Places the values of one computation, given where its parameters are and its other results go."""

    def __init__(
        self,
        module: Module,
        arguments: Sequence[BufferSlice],
        outputs: Sequence[BufferSlice],
        context: _Context,
    ) -> None:
        entry = module.entry
        self.module, self.context = module, context
        self.nodes = [node for node in entry.instructions if node.op in _STEP_OPS or node.op.is_call]
        self.time = {node: time for time, node in enumerate(self.nodes)}
        self.last_read: dict[Value, int] = defaultdict(lambda: -1)
        self.dense: set[Value] = set()  # these have to be in C order
        for time, node in [*enumerate(self.nodes), (len(self.nodes), entry.root)]:
            needs_dense = (
                calls_library(node)
                or node.op is ops.bitcast
                or (is_control(node) and needs_dense_arrays(node))
            )
            for operand in node.operands:
                value = origin(base_of(operand))
                self.last_read[value] = time
                if needs_dense or operand.op in VIEWS:
                    self.dense.add(value)
            moved = node.attrs["aliases"] if is_loop(node) else ()
            self.dense.update((node, number) for number, start in enumerate(moved) if start != number)
            self.dense.update((node, number) for number in range(len(node.shape.arrays)) if needs_dense)
        tests = [x for x in self.nodes if is_test(x) and module.failure is not None]
        tests += [] if isinstance(module, Body) else filter(holds_safepoint, self.nodes)
        # The time of the last step at which the program may stop.
        self.checked = max(map(self.time.__getitem__, tests), default=-1)
        self.places: dict[Value, BufferSlice] = {
            (p, 0): place for p, place in zip(entry.parameters, arguments)
        }
        self.overwritable = {
            arguments[n].allocation: (entry.parameters[n], 0) for n in module.aliases.values()
        }
        for node in entry.instructions:
            if node.op is ops.constant:
                allocation = Allocation(literal=np.require(node.attrs["literal"], requirements=["C", "A"]))
                self.places[node, 0] = BufferSlice(allocation, node.shape, node.shape.strides)
        self.pinned = {value: place for result in module.aliases for value, place in self._chain(result)}
        self.places |= self.pinned
        late = [each for each in self._targets(outputs) if not self._try_place(*each[1:])]
        for node in reversed(self.nodes):
            self._place_results(node)
        self.steps: list[Thunk] = []
        for node in self.nodes:
            self._add_steps(node)
        # The results that could not be computed where they belong: their numbers, places and targets.
        self.late = [(number, self.places[value], target) for number, value, target in late]

    def _chain(self, result: int) -> list[tuple[Value, BufferSlice]]:
        """The values to pin to the memory of the argument that this result aliases."""
        place = self.places[self.module.entry.parameters[self.module.aliases[result]], 0]
        chain = chain_of_updates(self.module, result) if place.allocation in self.context.written else None
        if not chain or (not self.context.can_undo and self.time[chain[-1][0]] <= self.checked):
            return []
        return [(value, place) for value in chain]

    def _targets(self, outputs: Sequence[BufferSlice]) -> Iterator[tuple[int, Value, BufferSlice]]:
        """Each result that has to be written, and where."""
        entry = self.module.entry
        for number, (result, target) in enumerate(zip(entry.results, outputs)):
            if number in self.module.aliases:
                target = self.places[entry.parameters[self.module.aliases[number]], 0]
            elif result.op in VIEWS:
                shape = base_of(result).shape
                target = BufferSlice(target.allocation, shape, shape.strides)
            if result.op not in (ops.parameter, ops.constant):
                yield number, origin(base_of(result)), target

    def _try_place(self, value: Value, target: BufferSlice) -> bool:
        node, number = value
        if value in self.pinned:
            return self.pinned[value] == target
        if value in self.dense and target.strides != target.shape.strides:
            return False
        if is_loop(node) and target.shape.size == 1 and target.allocation.slot is not None:
            return False  # it is carried in a register
        if argument := self.overwritable.get(target.allocation):
            time, last = self.time[node], self.last_read[argument]
            if time <= self.checked or last > time:
                return False
            if last == time and not self._can_overwrite(node, number, argument):
                return False
        self.places[value] = target
        return True

    def _can_overwrite(self, node: Instruction, number: int, value: Value) -> bool:
        slots = [slot for slot, operand in enumerate(node.operands) if origin(base_of(operand)) == value]
        if is_control(node) or node.op is ops.bitcast:
            return slots == [updated_slots(node).get(number)]
        return node.op is ops.fusion and all(can_overwrite(node, number, slot) for slot in slots)

    def _place_results(self, node: Instruction) -> None:
        """Places a step's results, and the dying operands that they replace."""
        updated = updated_slots(node)
        reusable = node.operands if node.op is ops.fusion else ()
        for number, shape in enumerate(node.shape.arrays):
            fresh = BufferSlice(Allocation(nbytes=shape.nbytes), shape, self._strides((node, number), shape))
            place = self.places.setdefault((node, number), fresh)
            for value in map(origin, [node.operands[updated[number]]] if number in updated else reusable):
                dying = self.last_read[value] == self.time[node] and value not in self.places
                reused = _before(node, place)
                if dying and self._can_overwrite(node, number, value) and self._try_place(value, reused):
                    break

    def _strides(self, value: Value, shape: Shape) -> tuple[int, ...]:
        """The rows of a block lie side by side, so that each fills a lane whatever is done along them."""
        if (rows := self.context.row_axes.get(value)) is None or value in self.dense:
            return shape.strides
        layout = sorted(shape.minor_to_major, key=lambda axis: axis != rows)
        return Shape.array(shape.dtype, shape.dims, layout).strides

    def _add_steps(self, node: Instruction) -> None:
        updated = updated_slots(node)
        before = {slot: self._place_of(node.operands[slot]) for slot in updated.values()}
        for number, slot in updated.items():
            if (node, number) in self.pinned:
                self._keep_for_readers(node, node.operands[slot])
        operands = [before.get(slot) or self._operand(node, x) for slot, x in enumerate(node.operands)]
        results = [self.places[node, number] for number in range(len(node.shape.arrays))]
        for number, slot in updated.items():
            if operands[slot] != (target := _before(node, results[number])):
                self.steps.append(copy_step(operands[slot], target))
                operands[slot] = target
        if node.op is ops.bitcast:
            return None
        if is_loop(node):
            return self.steps.append(_loop_step(node, tuple(operands), results[0], self.context))
        branches = [_Assigner(body, operands[1:], results, self.context) for body in bodies_of(node).values()]
        bodies = [each.steps + [copy_step(*places) for _, *places in each.late] for each in branches]
        self.steps.append(Thunk(node, tuple(operands), tuple(results), bodies))

    def _keep_for_readers(self, node: Instruction, old: Instruction) -> None:
        """A version of an argument that this step overwrites moves to a copy, if it is still needed."""
        updated = updated_slots(node).values()
        others = (origin(x) for slot, x in enumerate(node.operands) if slot not in updated)
        if self.last_read[origin(old)] > self.time[node] or origin(old) in others:
            self.places[origin(old)] = self._dense_copy(old)

    def _operand(self, node: Instruction, operand: Instruction) -> BufferSlice:
        """Libraries and views count on strides that a pinned value, or one that was moved, may not have."""
        base, place = base_of(operand), self.places[origin(base_of(operand))]
        promised = parameter_strides(base) if base.op is ops.parameter else base.shape.strides
        relies = calls_library(node) or operand.op in VIEWS
        if relies and used_strides(base.dims, place.strides) != used_strides(base.dims, promised):
            return self._dense_copy(operand)
        return self._place_of(operand)

    def _dense_copy(self, node: Instruction) -> BufferSlice:
        """Adds a step that copies a value, or a view of one, to new memory."""
        base, shape = base_of(node), node.shape.without_layout()
        body = enclosed("copy", [base], ops.copy(node))
        copy = BufferSlice(Allocation(nbytes=shape.nbytes), shape, shape.strides)
        fusion = ops.fusion(*body.parameters, kind="kLoop", calls=body)
        self.steps.append(Thunk(fusion, (self.places[origin(base)],), (copy,)))
        return copy

    def _place_of(self, node: Instruction) -> BufferSlice:
        place = self.places[origin(base_of(node))]
        if node.op not in VIEWS:
            return place
        found = view_strides(node, place.strides)
        assert found is not None
        return BufferSlice(place.allocation, node.shape, found[1], found[0])


def _before(node: Instruction, result: BufferSlice) -> BufferSlice:
    """Where an operand has to be, for this result to replace it."""
    if node.op is not ops.bitcast:
        return result
    shape = node.operands[0].shape.without_layout()
    return BufferSlice(result.allocation, shape, shape.strides)


def _loop_step(
    node: Instruction, operands: tuple[BufferSlice, ...], index: BufferSlice, context: _Context
) -> Thunk:
    """A result that ends up in other memory than its parameter's trades places with that."""
    (module,) = bodies_of(node).values()
    if node.attrs.get("block_length", 0) >= ROW_UNIT:
        rows: dict[Value, int] = {}
        mark_rows(module.entry, dict(enumerate(node.attrs["row_axes"], 1)), rows)
        context = context._replace(row_axes=rows)
    state, stop = (index, *operands[1:]), BufferSlice(Allocation(nbytes=1), PRED, ())
    body = _Assigner(module, state, (stop, *operands[1:]), context)
    steps, exchanges = body.steps, []
    finals = {number: state[start] for number, start in module.aliases.items()}
    for number, source, target in body.late:
        if source.shape.nbytes >= MIN_EXCHANGED_BYTES and source.strides == target.strides:
            finals[number] = source
            exchanges.append((source, target))
        else:
            steps.append(copy_step(source, target))
    exchanges += [(state[number], final) for number, final in finals.items() if final != state[number]]
    return Thunk(node, operands, state, [steps], exchanges, stop=stop if has_exit(node) else None)


def _pack(steps: Sequence[Thunk], slot: int, has_registers: bool) -> int:
    """Puts each temporary in the lowest gap of the arena that is free for its life."""
    temporaries: dict[Allocation, None] = {}
    for time, step in enumerate(walk(steps, into_blocks=False)):
        for place in (*step.operands, *step.results, *(place for place, _ in step.exchanges)):
            allocation = place.allocation
            # A view's size says nothing about the memory behind it.
            in_register = has_registers and allocation.nbytes == place.shape.dtype.itemsize
            if allocation.slot is None and allocation.literal is None and not in_register:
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
        allocation.slot = slot
        live.append(allocation)
        total = max(total, allocation.offset + allocation.nbytes)
    return total
