"""Lets a pass that works on an entry computation work on the bodies of loops and branches too."""

import dataclasses
from collections.abc import Callable, Collection, Iterator

from tracejit import ops
from tracejit.hlo import Computation, Instruction, Module, computations
from tracejit.ops.primitives.loops import for_, is_loop, repeat
from tracejit.passes.inspection.access import origin
from tracejit.passes.rewriting.rewrite import per_computation, rewrite, with_entry

_BODY_NAMES = {for_: ("body",), repeat: ("body",), ops.conditional: ("true_computation", "false_computation")}


class Body(Module):
    """A body as a module of its own. It may overwrite the parameters that its results alias."""


class LoopBody(Body):
    """Its first parameter is the index, and its first result is the stop flag."""


def is_control(node: Instruction) -> bool:
    """Whether this is a loop or a branch."""
    return node.op in _BODY_NAMES


def is_in_place(node: Instruction) -> bool:
    """Whether this is an update of an argument, which may write no other element than those that it names."""
    return bool(node.attrs.get("in_place"))


def bodies_of(node: Instruction) -> dict[str, Body]:
    aliases = {result: number for result, number in enumerate(node.attrs.get("aliases") or ()) if number >= 0}
    kind = LoopBody if is_loop(node) else Body
    return {name: kind(name, node.attrs[name], aliases) for name in _BODY_NAMES.get(node.op, ())}


def passed_operands(node: Instruction) -> tuple[Instruction, ...]:
    """The operands that become a body's parameters."""
    return node.operands[1:] if node.op is ops.conditional else node.operands


def is_invariant(loop: Instruction, number: int) -> bool:
    """Whether this slot passes through the body unchanged."""
    body: Computation = loop.attrs["body"]
    return body.results[number] is body.parameters[number]


def carried_slots(loop: Instruction) -> list[int]:
    """The slots of the state that a trip changes."""
    return [slot for slot in range(1, len(loop.operands)) if not is_invariant(loop, slot)]


def updated_slots(node: Instruction) -> dict[int, int]:
    """For each result that starts out as an operand and is then changed in place, that operand's slot."""
    if node.op is for_ or node.op is repeat:
        return {slot: slot for slot in carried_slots(node)}
    if node.op is ops.conditional:
        return {
            result: number + 1 for result, number in enumerate(node.attrs.get("aliases") or ()) if number >= 0
        }
    updates = node.op is ops.bitcast or (node.op is ops.fusion and node.attrs["kind"] == "kOutput")
    return {0: 0} if updates else {}


def in_place_slots(node: Instruction) -> dict[int, int]:
    """What `updated_slots` will be, for an instruction that is not fused yet."""
    if node.op is ops.conditional and "aliases" not in node.attrs:
        return {result: number + 1 for result, number in enumerate(branch_aliases(node)) if number >= 0}
    return {0: 0} if node.op in (ops.dynamic_update_slice, ops.scatter) else updated_slots(node)


def branch_aliases(
    node: Instruction, usual: bool | None = None, survivors: Collection[Instruction] = ()
) -> list[int]:
    """For each result, the operand whose memory it should take, or -1.

    The `usual` side, if that is known, never copies. `survivors` would have to be copied on both sides.
    """
    aliases, operands = [-1] * len(node.shape.arrays), passed_operands(node)
    sides = [body.entry for body in bodies_of(node).values()]
    exact = {number: start for side in sides for number, start in updated_arguments(side).items()}
    sides = sides[::-1] if usual is None else [sides[0 if usual else 1]]
    for number, shape in enumerate(node.shape.arrays):
        # Prefer what a side updates, then a parameter of the computation, then what the false side passes on.
        choices = [
            (side.results[number].op is ops.parameter, operands[start].op is not ops.parameter, place, start)
            for place, side in enumerate(sides)
            if shape.size > 1
            and (start := updated_parameters(side)[number]) is not None
            and start not in (*aliases, *exact.values())
            and operands[start] not in survivors
        ]
        aliases[number] = exact.get(number, min(choices)[-1] if choices else -1)
    return aliases


@per_computation
def updated_parameters(computation: Computation) -> list[int | None]:
    """For each result, the parameter that it is, after any updates in place."""

    def start(result: Instruction) -> int | None:
        value = result
        while value.op is not ops.parameter:
            node, number = origin(value)
            slot = in_place_slots(node).get(number)
            if slot is None or (rewrites_from_itself(node) and not is_in_place(node)):
                return None
            value = node.operands[slot]
        return int(value.attrs["number"]) if value.dims == result.dims else None

    return list(map(start, computation.results))


@per_computation
def updated_arguments(computation: Computation) -> dict[int, int]:
    """As `updated_parameters`, for just the results that updates of an argument lead to."""
    starts = enumerate(updated_parameters(computation))
    return {
        number: start
        for number, start in starts
        if start is not None and any(map(_updates_argument, earlier_versions(computation.results[number])))
    }


def earlier_versions(value: Instruction) -> Iterator[Instruction]:
    """This value, and each one that it is an update of, back to but not including the first."""
    while (slot := in_place_slots(origin(value)[0]).get(origin(value)[1])) is not None:
        yield value
        value = origin(value)[0].operands[slot]


def _updates_argument(value: Instruction) -> bool:
    node, number = origin(value)
    inside = (updated_arguments(body.entry) for body in bodies_of(node).values())
    return is_in_place(node) or any(number in results for results in inside)


def rewrites_from_itself(node: Instruction) -> bool:
    """Whether this replaces most of an array by a function of it, which may well need other memory."""
    if node.op is not ops.dynamic_update_slice or 2 * node.operands[1].shape.size <= node.shape.size:
        return False
    seen, stack = set(), [node.operands[1]]
    while stack:
        if (value := stack.pop()) not in seen:
            seen.add(value)
            stack += () if value.op is node.op or is_control(value) else value.operands
    return node.operands[0] in seen and all(start.op is ops.constant for start in node.operands[2:])


def chain_of_updates(module: Module, result: int) -> list[tuple[Instruction, int]] | None:
    """The results of the steps that lead from a parameter to the result that aliases it, last first.

    It is None unless each of them updates the one before in the same memory.
    """
    chain, (node, number) = [], origin(module.entry.results[result])
    while (slot := updated_slots(node).get(number)) is not None and node.op is not ops.bitcast:
        if is_loop(node):
            body = bodies_of(node)["body"]
            if body.aliases[number] != number or chain_of_updates(body, number) is None:
                return None
        chain.append((node, number))
        node, number = origin(node.operands[slot])
    return chain if node is module.entry.parameters[module.aliases[result]] else None


def needs_dense_arrays(node: Instruction) -> bool:
    """Library calls and bitcasts in a body see its parameters through strides that assume C order."""
    reached = (inner for body in bodies_of(node).values() for inner in computations(body.entry))
    return any(
        each.op.is_call or each.op is ops.bitcast
        for computation in reached
        for each in computation.instructions
    )


def has_control_flow(computation: Computation) -> bool:
    return any(map(is_control, computation.instructions))


def in_bodies(module: Module, run: Callable[[Module], Module]) -> Module:
    """Applies `run` to the bodies of the entry's own loops and branches."""

    def rule(node: Instruction) -> Instruction | None:
        new = {name: run(body).entry for name, body in bodies_of(node).items()}
        changed = any(entry is not node.attrs[name] for name, entry in new.items())
        return dataclasses.replace(node, attrs={**node.attrs, **new}) if changed else None

    return with_entry(module, rewrite(module.entry, rule)) if has_control_flow(module.entry) else module


def everywhere(run: Callable[[Module], Module]) -> Callable[[Module], Module]:
    """The pass, applied to the bodies at every depth and then to the entry."""

    def run_all(module: Module) -> Module:
        return run(in_bodies(module, run_all))

    return run_all
