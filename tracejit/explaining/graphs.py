"""Draws a module in Graphviz's language."""

from collections.abc import Iterator

from tracejit import ops
from tracejit.explaining.kernel_reports import kind_of
from tracejit.hlo import Computation, Instruction, Module, callees
from tracejit.passes.inspection.cost_analysis import is_kernel
from tracejit.passes.rewriting.bodies import is_control


def _quoted(*lines: str) -> str:
    escaped = (line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in lines)
    return '"' + "\\n".join(escaped) + '"'


def _statements(computation: Computation, prefix: str) -> Iterator[str]:
    names: dict[Instruction, str] = {}
    for node in computation.instructions:
        name = names[node] = f"{prefix}_{len(names)}"
        title = kind_of(node) if is_kernel(node) else node.op.opcode
        where = [f"line {node.source.line}"] if node.source else []
        label = _quoted(title, str(node.shape.without_layout())[:60], *where)
        bodies = list(callees(node)) if node.op is ops.fusion or is_control(node) else []
        for number, body in enumerate(bodies):
            yield f"subgraph cluster_{name}_{number} {{ label={_quoted(title)}; style=rounded;"
            yield from _statements(body, f"{name}_{number}")
            yield "}"
            yield f"{name}_{number}_{body.instructions.index(body.root)} -> {name} [style=dashed];"
        yield f"{name} [label={label}{', style=filled' if bodies else ''}];"
        yield from (f"{names[operand]} -> {name};" for operand in node.operands)


def dot(module: Module) -> str:
    """A kernel, loop or branch is a filled node, beside a frame around what it holds."""
    statements = ["node [shape=box];", *_statements(module.entry, "n")]
    return "\n".join([f"digraph {_quoted(module.name)} {{", *statements, "}", ""])
