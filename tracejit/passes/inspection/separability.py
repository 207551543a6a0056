"""Finds an axis along which a computation never mixes elements, and rebuilds it for a part of that axis."""

from collections.abc import Callable, Mapping, Sequence
from typing import NoReturn

import numpy as np

from tracejit import ops
from tracejit.hlo import Computation, Instruction, Kind, Scope, callees, from_source
from tracejit.hlo.index import Position, counters, grid, variables_of
from tracejit.ops.building.scalar_computations import spread
from tracejit.ops.primitives.control import build_conditional
from tracejit.ops.primitives.loops import LoopBuilder, is_loop
from tracejit.ops.primitives.reduction import other_axes
from tracejit.passes.inspection.access import Lookups, origin
from tracejit.passes.rewriting.bodies import bodies_of, carried_slots, is_control

# The axis that is split, or None for a value that every part needs whole.
Axis = int | None
# For a tuple, the axis of each element that is needed.
Axes = dict[int, Axis]


class InseparableError(Exception):
    """Some element depends on another part."""


def operand_axes(node: Instruction, wanted: Axes) -> Mapping[int, Axis]:
    """By slot, how the operands that are needed have to be split."""
    if all(axis is None for axis in wanted.values()) and not is_control(node):
        return dict.fromkeys(range(len(node.operands)))
    if is_loop(node):
        return _state_axes(node, wanted)
    if node.op is ops.conditional:
        sides = [parameter_axes(body.entry, wanted) for body in bodies_of(node).values()]
        return {0: None} | {slot + 1: axis for slot, axis in _merged(*sides).items()}
    (axis,) = set(wanted.values()) if len(set(wanted.values())) == 1 else _refuse()
    assert axis is not None
    if node.op is ops.reduce:
        kept = other_axes(len(node.operands[0].dims), node.attrs["dimensions"])[axis]
        return {slot: kept if x.dims else None for slot, x in enumerate(node.operands)}
    if node.op.kind is Kind.ELEMENTWISE or node.op is ops.iota:
        return dict.fromkeys(range(len(node.operands)), axis)
    return _moved_axes(node, axis) if node.op.reads else _refuse()


def _refuse() -> NoReturn:
    raise InseparableError


def _moved_axes(node: Instruction, axis: int) -> dict[int, Axis]:
    assert node.op.reads is not None
    lookups, counter, own = Lookups(), counters(node.dims)[axis], grid(node.dims)[axis]

    def axis_in(operand: Instruction, position: Position) -> Axis:
        moving = [at for at, index in enumerate(position) if counter in index.variables]
        if node.op is ops.gather and operand is node.operands[0] and own not in position:
            return None  # a table
        if not moving:
            return None
        return (
            moving[0]
            if [position[at] for at in moving] == [own] and operand.dims[moving[0]] == node.dims[axis]
            else _refuse()
        )

    found: dict[Instruction, Axis] = {}
    for operand, position, tests in [*node.op.reads(node, grid(node.dims), lookups), *lookups]:
        at = axis_in(operand, position)
        if (
            counter in variables_of([test for test in tests if test.low < 0])
            or found.setdefault(operand, at) != at
        ):
            _refuse()
    return {slot: found.get(operand) for slot, operand in enumerate(node.operands)}


def _merged(first: Mapping[int, Axis], second: Mapping[int, Axis]) -> Axes:
    if any(first[slot] != second[slot] for slot in first.keys() & second.keys()):
        _refuse()
    return {**first, **second}


def demand(needed: dict[Instruction, Axes], value: Instruction, axis: Axis) -> None:
    """Notes that a value is needed split along this axis."""
    node, number = origin(value)
    needed[node] = _merged(needed.get(node, {}), {number: axis})


def value_axes(computation: Computation, wanted: Axes) -> dict[Instruction, Axes]:
    """How each instruction that the wanted results need has to be split."""
    needed: dict[Instruction, Axes] = {}
    for number, axis in wanted.items():
        demand(needed, computation.results[number], axis)
    for node in reversed(computation.instructions):
        if node in needed and node.operands:
            for slot, axis in operand_axes(node, needed[node]).items():
                demand(needed, node.operands[slot], axis)
    return needed


def parameter_axes(computation: Computation, wanted: Axes) -> Axes:
    needed = value_axes(computation, wanted)
    return {slot: needed[x][0] for slot, x in enumerate(computation.parameters) if x in needed}


def _state_axes(loop: Instruction, wanted: Axes) -> Axes:
    """The axes of all the slots that the wanted ones depend on. Every part runs the same trips."""
    state = _merged(wanted, {0: None})
    while (more := _merged(state, parameter_axes(loop.attrs["body"], state))) != state:
        state = more
    return state


class BlockBuilder:
    """Rebuilds instructions for the `length` places of the split axis that begin at `start`."""

    def __init__(
        self, start: Instruction, length: int, is_viewed: Callable[[Instruction, int], bool]
    ) -> None:
        """`is_viewed` says which inputs a loop reads where they are, rather than from a copy of the part."""
        self.start, self.length, self.is_viewed = start, length, is_viewed
        self.views: set[Instruction] = set()

    def of_input(self, value: Instruction, axis: Axis) -> Instruction:
        """The block's part of a value from outside."""
        if axis is None:
            return value
        starts = [self.start if at == axis else ops.literal(0, np.int64) for at in range(len(value.dims))]
        part = ops.dynamic_slice(value, *starts, dynamic_slice_sizes=self._cut(value.dims, axis))
        if self.is_viewed(value, axis):
            self.views.add(part)
        return part

    def _cut(self, dims: tuple[int, ...], axis: int) -> tuple[int, ...]:
        return (*dims[:axis], self.length, *dims[axis + 1 :])

    def rebuilt(
        self, node: Instruction, wanted: Axes, operands: Mapping[int, Instruction]
    ) -> dict[int, Instruction]:
        """The results that are wanted, given the parts of the operands that they need."""
        with from_source(node.source):
            if is_loop(node):
                return self._loop(node, _state_axes(node, wanted), operands)
            if node.op is ops.conditional:
                scope, passed = Scope(), {slot - 1: x for slot, x in operands.items() if slot}
                then, otherwise = (
                    self._results(body.entry, wanted, passed) for body in bodies_of(node).values()
                )
                return dict(zip(wanted, build_conditional(operands[0], then, otherwise, scope.contains)))
            new = self._resized(node, next(iter(wanted.values())), list(operands.values()))
            return (
                {0: new}
                if node.shape.elements is None
                else {n: ops.get_tuple_element(new, index=n) for n in wanted}
            )

    def _resized(self, node: Instruction, axis: Axis, operands: Sequence[Instruction]) -> Instruction:
        if axis is None:
            return Instruction(node.op, node.shape, tuple(operands), node.attrs, node.source)
        if node.op is ops.constant:
            return self.of_input(node, axis)
        attrs = {
            name: self._cut(value, axis) if name in ("sizes", "dynamic_slice_sizes") else value
            for name, value in node.attrs.items()
        }
        if node.op is ops.slice_:
            attrs["slice"] = (*attrs["slice"][:axis], (0, self.length, 1), *attrs["slice"][axis + 1 :])
        if node.op is ops.gather and operands[0].dims != node.operands[0].dims:
            attrs["slice_sizes"] = tuple(map(min, attrs["slice_sizes"], operands[0].dims))
        new = node.op(*operands, **attrs)
        if node.op is not ops.iota or attrs["iota_dimension"] != axis:
            return new
        places = ops.add(ops.iota(**attrs | {"dtype": self.start.dtype}), spread(self.start, new.dims))
        return places if places.dtype == node.dtype else ops.convert(places, dtype=node.dtype)

    def _results(
        self, computation: Computation, wanted: Axes, arguments: Mapping[int, Instruction]
    ) -> list[Instruction]:
        needed = value_axes(computation, wanted)
        new = {(computation.parameters[slot], 0): value for slot, value in arguments.items()}
        for node in computation.instructions:
            if node in needed and node.op is not ops.parameter:
                slots = sorted(operand_axes(node, needed[node])) if node.operands else ()
                results = self.rebuilt(
                    node, needed[node], {slot: new[origin(node.operands[slot])] for slot in slots}
                )
                new |= {(node, number): value for number, value in results.items()}
        return [new[origin(computation.results[number])] for number in wanted]

    def _loop(
        self, loop: Instruction, state: Axes, operands: Mapping[int, Instruction]
    ) -> dict[int, Instruction]:
        new = LoopBuilder()
        carried = {slot: new.carry(operands[slot]) for slot in carried_slots(loop) if slot in state}
        carried[0] = new.index
        results = self._results(loop.attrs["body"], {n: state[n] for n in carried}, {**operands, **carried})
        finals = new.finish(
            operands[0],
            dict(zip(carried.values(), results)),
            lambda node: new.contains(node) or node in self.views,
            max_trips=loop.attrs.get("max_trips"),
        )
        return {**operands, **{slot: finals[phi] for slot, phi in carried.items()}}


def mark_rows(
    computation: Computation, wanted: Mapping[int, int], rows: dict[tuple[Instruction, int], int]
) -> dict[int, int]:
    """Adds the split axis of each value of a block to `rows`, given its results'. Gives its parameters'."""
    rows |= {origin(computation.results[number]): axis for number, axis in wanted.items()}
    for node in reversed(computation.instructions):
        own = {n: rows[node, n] for n in range(len(node.shape.arrays)) if (node, n) in rows}
        if own and node.operands:
            passed = _operand_rows(node, own, rows).items()
            rows |= {origin(node.operands[slot]): axis for slot, axis in passed if axis is not None}
    return {slot: rows[x, 0] for slot, x in enumerate(computation.parameters) if (x, 0) in rows}


def _operand_rows(
    node: Instruction, own: dict[int, int], rows: dict[tuple[Instruction, int], int]
) -> Mapping[int, Axis]:
    if is_loop(node):
        while (more := mark_rows(node.attrs["body"], own, rows) | own) != own:
            own = more
        rows |= {(node, slot): axis for slot, axis in own.items()}
        return own
    if node.op is ops.conditional:
        return {n + 1: axis for side in callees(node) for n, axis in mark_rows(side, own, rows).items()}
    if node.op is ops.fusion:
        return mark_rows(node.attrs["calls"], own, rows)
    if node.op in (ops.dynamic_slice, ops.dynamic_update_slice):  # also where a block is cut out or put back
        return {slot: own[0] for slot, x in enumerate(node.operands) if x.dims}
    try:
        return operand_axes(node, {**own})
    except InseparableError:
        return {}
