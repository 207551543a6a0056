"""Groups of instructions that become fusions, kept free of cycles."""

from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import Any

from tracejit import ops
from tracejit.hlo import Computation, Instruction, Module, Shape
from tracejit.ops.primitives.structure import together
from tracejit.passes.rewriting.rewrite import with_entry


class Group:
    """Instructions join consumers first. A group's level exceeds that of every group that it feeds."""

    def __init__(self, consumers: Collection["Group"] = ()) -> None:
        self.outputs: list[Instruction] = []
        self.level = 0
        self.has_producers = False
        self.feed(consumers)

    def can_feed(self, consumers: Iterable["Group"]) -> bool:
        """Whether these can depend on this group without a cycle."""
        return not self.has_producers or all(c.level < self.level for c in consumers if c is not self)

    def feed(self, consumers: Iterable["Group"]) -> None:
        for consumer in consumers:
            if consumer is not self:
                consumer.has_producers = True
                self.level = max(self.level, consumer.level + 1)

    def fusion_attributes(self) -> dict[str, Any] | None:
        """None for a group whose instructions stay as they are."""
        return None


def outline(module: Module, owners: Mapping[Instruction, Group]) -> Module:
    """Replace each group by a fusion. An instruction with no owner is copied into all that use it."""
    new: dict[Instruction, Instruction] = {parameter: parameter for parameter in module.entry.parameters}
    bodies: dict[Hashable, Computation] = {}
    for group in sorted(dict.fromkeys(owners.values()), key=lambda group: -group.level):
        outputs, attrs = group.outputs[::-1], group.fusion_attributes()
        if attrs is None:
            for node in outputs:
                new[node] = node.with_operands(new[operand] for operand in node.operands)
            continue
        body, inputs = _body(outputs, group, owners, f"fused_computation.{len(bodies)}")
        body = bodies.setdefault((body.key, tuple(node.source for node in body.instructions)), body)
        operands, source = tuple(new[node] for node in inputs), outputs[-1].source
        fusion = Instruction(ops.fusion, body.root.shape, operands, {**attrs, "calls": body}, source)
        for number, node in enumerate(outputs):
            element = Instruction(ops.get_tuple_element, node.shape, (fusion,), {"index": number}, source)
            new[node] = fusion if len(outputs) == 1 else element
    return with_entry(module, Computation(module.entry.name, module.entry.parameters, new[module.entry.root]))


def _body(
    outputs: list[Instruction], group: Group, owners: Mapping[Instruction, Group], name: str
) -> tuple[Computation, list[Instruction]]:
    """A group's computation, and the instructions that its parameters stand for."""
    inside: dict[Instruction, Instruction] = {}
    inputs: list[Instruction] = []
    stack = outputs[::-1]
    while stack:
        node = stack.pop()
        if node in inside:
            continue
        if owners.get(node, group) is not group:
            shape = Shape(node.dtype, node.dims)
            inside[node] = Instruction(ops.parameter, shape, (), {"number": len(inputs), "shape": shape})
            inputs.append(node)
        elif missing := [operand for operand in node.operands if operand not in inside]:
            stack += [node, *reversed(missing)]
        else:
            inside[node] = node.with_operands(inside[operand] for operand in node.operands)
    root = together([inside[node] for node in outputs])
    return Computation(name, [inside[node] for node in inputs], root), inputs
