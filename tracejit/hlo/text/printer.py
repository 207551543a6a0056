"""Writes a module in XLA's text syntax."""

import re
from collections.abc import Hashable
from typing import Any

from tracejit.hlo.attributes import FRONTEND, IMPLIED, computations, declared
from tracejit.hlo.module import Computation, Instruction, Module, Spelling
from tracejit.hlo.shape import Shape
from tracejit.hlo.text.literals import literal_text, string_text
from tracejit.hlo.text.tuple_form import with_tuples
from tracejit.hlo.window import window_text

# Words that XLA reads as names only after a `%`.
_KEYWORD = re.compile(
    r"(bf|[sufc])\d\w*|pred|token|opaque|buffer|true|false|inf|nan|maximal|manual|unknown|[A-Z]\w*"
    r"|replicated|unreduced|shard_\w+|last_tile\w+"
)


def module_text(module: Module) -> str:
    """Computations that differ only in names and source lines are written once."""
    printer = _Printer()
    blocks = [_header(module)]
    for computation in computations(entry := with_tuples(module.entry)):
        if computation is entry:
            blocks.append(f"ENTRY {printer.computation(computation)}")
        elif not printer.reuses(computation):
            blocks.append(printer.computation(computation))
    return "\n\n".join(blocks) + "\n"


def identifier(name: str) -> str:
    """The nearest name that XLA accepts."""
    return re.sub(r"[^A-Za-z0-9_.-]|^(?![A-Za-z_])(?=[0-9.-]|$)", "_", name)


def _header(module: Module) -> str:
    entry, name = module.entry, identifier(module.name)
    several = entry.root.shape.elements is not None
    fields = [f"HloModule {'%' if _KEYWORD.fullmatch(name) else ''}{name}"]
    if module.aliases:
        pairs = sorted(module.aliases.items())
        aliases = [
            f"{{{result if several else ''}}}: ({number}, {{}}, may-alias)" for result, number in pairs
        ]
        fields.append(f"input_output_alias={{ {', '.join(aliases)} }}")
    layouts = {r: entry.parameters[number].shape.layout for r, number in module.aliases.items()}
    layouts.update(module.layouts)
    results = [r.shape._replace(layout=layouts.get(number)) for number, r in enumerate(entry.results)]
    taken, returned = Shape.tuple_of(p.shape for p in entry.parameters), Shape.tuple_of(results)
    fields.append(f"entry_computation_layout={{{taken}->{returned if several else results[0]}}}")
    if module.failure is not None:
        fields.append(f'frontend_attributes={{failure="{module.failure}"}}')
    return ", ".join(fields)


class _Printer:
    """Gives out names, which are unique in the whole module."""

    def __init__(self) -> None:
        self.names: dict[Computation | Instruction, str] = {}
        self.written: dict[Hashable, Computation] = {}
        self.suffixes: dict[str, int] = {}
        self.count = 0

    def reuses(self, computation: Computation) -> bool:
        first = self.written.setdefault(computation.key, computation)
        if first is not computation:
            self.names[computation] = self.names[first]
        return first is not computation

    def computation(self, computation: Computation) -> str:
        name = stem = identifier(computation.name)
        while name in self.suffixes:
            self.suffixes[stem] += 1
            name = f"{stem}.{self.suffixes[stem]}"
        self.suffixes[name] = 0
        self.names[computation] = f"%{name}"
        lines = [
            f"  {'ROOT ' if instruction is computation.root else ''}{self.instruction(instruction)}"
            for instruction in computation.instructions
        ]
        return "\n".join([f"%{name} {{", *lines, "}"])

    def instruction(self, instruction: Instruction) -> str:
        op, source = instruction.op, instruction.source
        own = {name: instruction.attrs.get(name) for name in declared(op)}
        opcode, operands, attrs = op.spell(instruction) or Spelling(op.opcode, instruction.operands, own)
        # An operand has no name yet only in a faulty module, which is worth seeing too.
        inside = ", ".join(self.names.get(operand, "<undefined>") for operand in operands)
        fields, frontend = [], []
        for name, value in attrs.items():
            if value is None or name in IMPLIED:
                continue
            if name == "literal":
                inside = literal_text(value)
            elif name == "number":
                inside = str(value)
            elif name in FRONTEND:
                frontend.append(f'{name}="{self.attribute(name, value).strip("{}")}"')
            else:
                fields.append(f"{name}={self.attribute(name, value)}")
        if frontend:
            fields.append(f"frontend_attributes={{{','.join(frontend)}}}")
        if source is not None:
            fields.append(f"metadata={{source_file={string_text(source.file)} source_line={source.line}}}")
        self.count += 1
        self.names[instruction] = f"%{opcode}.{self.count}"
        return ", ".join([f"{self.names[instruction]} = {instruction.shape} {opcode}({inside})", *fields])

    def attribute(self, name: str, value: Any) -> str:
        if name == "slice":
            ranges = [":".join(map(str, bounds[:2] if bounds[2] == 1 else bounds)) for bounds in value]
            return f"{{{', '.join(f'[{text}]' for text in ranges)}}}"
        if name == "padding":
            return "x".join("_".join(map(str, edges if edges[2] else edges[:2])) for edges in value)
        if name == "window":
            return window_text(value)
        if name in ("custom_call_target", "backend_config"):
            return string_text(value)
        if isinstance(value, Computation):
            return self.names[value]
        if isinstance(value, bool):
            return str(value).lower()
        return f"{{{','.join(map(str, value))}}}" if isinstance(value, tuple) else str(value)
