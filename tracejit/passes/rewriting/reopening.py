"""Opens a loop or a branch and closes it again, with other values inside: what their passes share.

Closing passes in each outside value that is read, once, and copies scalar constants in.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence

from tracejit import ops
from tracejit.hlo import Computation, Instruction, Module, Scope, Shape, from_source
from tracejit.ops.building.scalar_computations import spread
from tracejit.ops.primitives.control import Inside, build_conditional, copies, inlined
from tracejit.ops.primitives.loops import LoopBuilder, is_loop
from tracejit.passes.inspection.access import origin
from tracejit.passes.rewriting import bodies
from tracejit.passes.rewriting.rewrite import per_computation, rewrite, substitute, with_entry

# Given a loop or a branch and the computation that holds it: values equal to its results, or None to keep it.
ControlRule = Callable[[Instruction, Computation], Sequence[Instruction] | None]


def rewrite_control(module: Module, rule: ControlRule, *, inwards: bool = False) -> Module:
    """Applies `rule` at every depth: innermost first, unless it goes `inwards`."""
    if not bodies.has_control_flow(module.entry):
        return module
    nested = functools.partial(rewrite_control, rule=rule, inwards=inwards)
    module = module if inwards else bodies.in_bodies(module, nested)
    replacements = {}
    for node in filter(bodies.is_control, module.entry.instructions):
        with from_source(node.source):
            if (values := rule(node, module.entry)) is not None:
                replacements[node] = ops.tuple_(*values)
    entry = substitute(module.entry, replacements) if replacements else module.entry
    module = with_entry(module, rewrite(entry, forwarded))
    return bodies.in_bodies(module, nested) if inwards else module


def forwarded(node: Instruction) -> Instruction | None:
    """What went in, for an element of a tuple or for a value that a loop does not change."""
    if node.op is not ops.get_tuple_element:
        return None
    source, number = origin(node)
    is_unchanged = source.op is ops.tuple_ or (is_loop(source) and bodies.is_invariant(source, number))
    return source.operands[number] if is_unchanged else None


class OpenedLoop(LoopBuilder):
    """A new loop with the slots of an old one. `state` has what the body's parameters become."""

    def __init__(self, loop: Instruction, fixed: Mapping[int, Instruction] = {}) -> None:
        """A slot in `fixed` is not carried, but holds that outside value."""
        super().__init__()
        self.loop, self.state = loop, [self.index]
        for slot, initial in enumerate(loop.operands[1:], 1):
            self.state.append(
                fixed.get(slot) or (initial if bodies.is_invariant(loop, slot) else self.carry(initial))
            )

    def close(
        self,
        following: Sequence[Instruction],
        control: Instruction | None = None,
        inside: Inside | None = None,
    ) -> list[Instruction]:
        """The results, given those of a trip. Without a new `control` it runs as often as the old loop."""
        finals = self.finish(
            control or self.loop.operands[0],
            dict(zip(self.state, following)),
            inside,
            max_trips=self.loop.attrs.get("max_trips"),
        )
        return [finals.get(value, value) for value in self.state]


def reopened_loop(
    loop: Instruction,
    *,
    fixed: Mapping[int, Instruction] = {},
    twins: Mapping[int, int] = {},
    sunk: Collection[Instruction] = (),
    hoisted: Collection[Instruction] = (),
) -> list[Instruction]:
    """The loop's results, from a new loop.

    A slot in `fixed` always holds that outside value, and one in `twins` holds the same as that other slot.
    `sunk` instructions move into the body, and `hoisted` ones move out of it.
    """
    opened, body = OpenedLoop(loop, fixed), loop.attrs["body"]
    opened.state = [opened.state[twins.get(slot, slot)] for slot in range(len(loop.operands))]
    values = copies(body, opened.state)
    before = {values[node] for node in hoisted}
    following = [values[result] for result in body.results]
    return opened.close(following, inside=lambda x: x in sunk or (opened.contains(x) and x not in before))


def reopened_conditional(
    node: Instruction,
    kept: Sequence[int],
    *,
    fixed: Sequence[Mapping[int, Instruction]] = ({}, {}),
    sunk: Collection[Instruction] = (),
) -> dict[int, Instruction]:
    """The results that are `kept`, from a new branch. `fixed` replaces operands, for each side."""
    scope = Scope()
    then, otherwise = (
        inlined(
            body.entry, [known.get(slot, value) for slot, value in enumerate(bodies.passed_operands(node))]
        )
        for body, known in zip(bodies.bodies_of(node).values(), fixed)
    )
    results = build_conditional(
        node.operands[0],
        [then[number] for number in kept],
        [otherwise[number] for number in kept],
        lambda each: scope.contains(each) or each in sunk,
    )
    return dict(zip(kept, results))


def reopened(node: Instruction, sunk: Collection[Instruction]) -> list[Instruction]:
    """The results of a loop or a branch, with the `sunk` instructions moved into it."""
    if is_loop(node):
        return reopened_loop(node, sunk=sunk)
    return list(reopened_conditional(node, range(len(node.shape.arrays)), sunk=sunk).values())


def zeros(shape: Shape) -> Instruction:
    return spread(ops.literal(0, shape.dtype), shape.dims)


@per_computation
def users(computation: Computation) -> Mapping[Instruction, Sequence[Instruction]]:
    found = defaultdict(list)
    for node in computation.instructions:
        for operand in node.operands:
            found[operand].append(node)
    return found


@per_computation
def overwriters(computation: Computation) -> Mapping[Instruction, Sequence[Instruction]]:
    """For each array, the instructions that would like to update it in place."""
    found = defaultdict(list)
    for node in computation.instructions:
        for slot in bodies.in_place_slots(node).values():
            if node.operands[slot].shape.size > 1:
                found[node.operands[slot]].append(node)
    return found
