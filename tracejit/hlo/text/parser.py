"""Reads a module from XLA's text syntax."""

import re
from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any, NamedTuple

from tracejit.hlo import attributes
from tracejit.hlo.module import OPS, Computation, Instruction, Location, Module, Op, from_source
from tracejit.hlo.shape import Shape
from tracejit.hlo.text import spellings
from tracejit.hlo.text.literals import parse_literal
from tracejit.hlo.text.scanner import MAX_NESTING, ParseError, Scanner, without_comments
from tracejit.hlo.text.tuple_form import CONTROL, from_tuples, in_order, with_flat_interface
from tracejit.hlo.verifier import verify_computation, verify_interface
from tracejit.hlo.window import parse_window

MAX_CHARACTERS = 1 << 30
# A computation counts once for each instruction that calls it, since a few lines can unfold into billions.
MAX_INSTRUCTIONS = 2_000_000

Path = tuple[int, ...]  # leads into nested tuples
# The text has other words for these.
_INTERNAL = ("check", "assume", "safepoint", "for", "repeat", "placeholder")
# The frontend attribute that marks a `copy` as one of them.
_MARKED_COPIES = {"check": "check", "low": "assume"}
_BOOLEAN = re.compile(r"(?:true|false)\b")
_SHAPE_START = re.compile(r"\(|[a-z]+[0-9]*\[")
_LITERAL = re.compile(r"(?:[^()]|\([^()]*\)|\((?:[^()]|\([^()]*\))*+\))*+")
_WINDOW = re.compile(r"\{[^{}]*+\}")
_DIM_LABELS = re.compile(r"\w++->\w++")
_FLOAT = re.compile(r"-?(?:inf|nan|[0-9]++(?:\.[0-9]*+)?(?:[eE][-+]?[0-9]++)?)")
_PADDING = re.compile(r"(?:x?-?[0-9]{1,19}(?:_-?[0-9]{1,19}){1,2})++")


# Given an operation, its operands' shapes and its attributes, it gives the attributes to keep or raises
# ValueError. It runs before anything acts on them.
Screen = Callable[[Op, Sequence[Shape], dict[str, Any]], dict[str, Any]]


def _frontend_value(value: Scanner, annotation: object) -> Any:
    if annotation is str:
        return value.string()
    if annotation is bool:
        return value.string() == "true"
    return value.quoted_integer() if annotation in (int, int | None) else value.quoted_integers()


def _unmarked(op: Op, names: Container[str]) -> Op:
    marked = (OPS[opcode] for name, opcode in _MARKED_COPIES.items() if name in names)
    return next(marked, op) if op.opcode == "copy" else op


class Parsed(NamedTuple):
    """The module takes and returns the arrays inside these shapes, which may be nested tuples."""

    module: Module
    taken: Shape
    returned: Shape


def parse_module(text: str) -> Module:
    """The verified module that `text` describes. All that it says is believed."""
    return parse(text, lambda op, shapes, attrs: attrs).module


def parse(text: str, screen: Screen) -> Parsed:
    """The verified module, with only the attributes that `screen` lets through."""
    if len(text) > MAX_CHARACTERS:
        raise ParseError(1, 1, f"the text has more than {MAX_CHARACTERS:,} characters")
    return _Parser(text, screen).module()


class _Parser(Scanner):
    def __init__(self, text: str, screen: Screen) -> None:
        super().__init__(without_comments(text))
        self.screen, self.copies = screen, 0
        self.sizes: dict[Computation, int] = {}
        # Shapes as they are written, with their layouts: each name's, and each computation's result's.
        self.stated: dict[str, Shape] = {}
        self.returned: dict[Computation, Shape] = {}
        self.computations: dict[str, Computation] = {}
        self.depths: dict[Computation, int] = {}
        self.values: dict[str, Instruction] = {}
        self.is_respelled = False

    def module(self) -> Parsed:
        start = self.at
        if not self.keyword("HloModule"):
            raise self.expected("'HloModule'")
        name, header = self.name("the module's name"), dict[str, Any]()
        self.fields(lambda field, _: header.update(self.header_field(field)))
        self.skip_tables()
        entries: list[Computation] = []
        while self.at < len(self.text) or not self.computations:
            at, is_entry = self.at, self.keyword("ENTRY")
            if is_entry and entries:
                raise self.error("a module has only one ENTRY computation", at)
            last = self.computation()
            if is_entry:
                entries.append(last)
        entry = entries[0] if entries else last
        with self.blaming(start):
            return _assemble(name, entry, **{"returned": self.returned[entry], **header})

    def header_field(self, name: str) -> dict[str, Any]:
        if name == "input_output_alias":
            return {"aliases": self.sequence("{}", self.alias)}
        if name == "entry_computation_layout":
            self.expect("{")
            taken = Shape.tuple_of(self.sequence("()", self.shape))
            self.expect("->")
            returned = self.shape()
            self.expect("}")
            return {"taken": taken, "returned": returned}
        if name == "frontend_attributes":
            record = self.record(",")
            return {"failure": record["failure"].quoted_integer()} if "failure" in record else {}
        self.skip_value()  # XLA's own options do not change what a module computes.
        return {}

    def alias(self) -> tuple[Path, Path]:
        result = self.integers()
        self.expect(":")
        self.expect("(")
        number = self.integer()
        self.expect(",")
        inner = self.integers()
        if self.accept(",") and not (self.keyword("may-alias") or self.keyword("must-alias")):
            raise self.expected("may-alias or must-alias")
        self.expect(")")
        return result, (number, *inner)

    def computation(self) -> Computation:
        start, name = self.at, self.name("a computation")
        if name in self.computations:
            raise self.error(f"the computation {name} is defined twice", start)
        if self.sees("("):  # The signature repeats what the instructions say.
            self.sequence("()", lambda: (self.name(), self.accept(":"), self.shape()))
            self.expect("->")
            self.shape()
        self.expect("{")
        self.values, self.is_respelled, roots = {}, False, list[str]()
        while not self.values or not self.accept("}"):
            at, is_root = self.at, self.keyword("ROOT")
            if is_root and roots:
                raise self.error("a computation has only one ROOT", at)
            last = self.instruction()
            if is_root:
                roots.append(last)
        root_name = roots[0] if roots else last
        body, root = list(dict.fromkeys(self.values.values())), self.values[root_name]
        parameters = sorted((i for i in body if i.op.opcode == "parameter"), key=lambda p: p.attrs["number"])
        converted = in_order(body, root) if self.is_respelled else body
        computation = self.computations[name] = Computation(name, parameters, root, converted)
        self.returned[computation] = self.stated[root_name]
        self.measure(computation)
        if self.depths[computation] > MAX_NESTING:
            raise self.error(f"computations nest more than {MAX_NESTING} deep", start)
        if self.sizes[computation] > MAX_INSTRUCTIONS:
            raise self.error(f"{name} unfolds into more than {MAX_INSTRUCTIONS:,} instructions", start)
        with self.blaming(start):
            verify_computation(computation)
        return computation

    def measure(self, computation: Computation) -> None:
        """Note how deeply the computation's calls nest, and how many instructions it unfolds into."""
        if computation not in self.depths:
            callees = [callee for each in computation.instructions for callee in attributes.callees(each)]
            for callee in callees:
                self.measure(callee)
            self.depths[computation] = 1 + max((self.depths[callee] for callee in callees), default=0)
            self.sizes[computation] = len(computation.instructions) + sum(self.sizes[x] for x in callees)

    def instruction(self) -> str:
        start, name = self.at, self.name("an instruction")
        if name in self.values:
            raise self.error(f"{name} is defined twice", start)
        self.expect("=")
        shape = self.stated[name] = self.shape()
        at, opcode = self.at, self.name("an opcode")
        if opcode in _INTERNAL or (opcode not in OPS and opcode != "opt-barrier"):
            raise self.error(f"{opcode} is not a supported opcode", at)
        op = OPS.get(opcode, OPS["copy"])
        declared = attributes.declared(op)
        if opcode != "parameter":
            shape = shape.without_layout()
        if shape.elements is not None and declared.keys() & {"dtype", "sizes", "literal"}:
            raise self.error(f"{opcode} gives an array, not a tuple", start)
        # XLA's syntax has no way to write the padding of a scalar.
        defaults = {"dtype": shape.dtype, "sizes": shape.dims, "shape": shape, "padding": ()}
        attrs: dict[str, Any] = {key: value for key, value in defaults.items() if key in declared}
        attrs |= {key: () for key in ("lhs_contracting_dims", "rhs_contracting_dims") if key in declared}
        names = self.parenthesised(op, shape, attrs)
        operands = tuple(self.values[each] for each in names)
        if len(operands) < attributes.fewest_operands(op):
            raise self.error(f"{opcode} takes at least {attributes.fewest_operands(op)} operands", at)
        self.fields(lambda field, at: attrs.update(self.instruction_field(op, field, at)))
        source = attrs.pop("metadata", None)
        if "c_function" in attrs:
            opcode, op, attrs = "libm", OPS["libm"], {"c_function": attrs["c_function"]}
        self.count_copies(opcode, operands, attrs, at)
        with self.blaming(at), from_source(source):
            value = self.respelled(opcode, self.stated[name], names, attrs)
            attrs = attrs if value else self.screen(op, [x.shape for x in operands], attrs)
            op = _unmarked(op, attrs)
            attrs.pop("check", None)
            value = from_tuples(opcode, operands, attrs) if opcode in CONTROL else value
            self.is_respelled |= value is not None
            if value is None:
                if problem := attributes.mismatch(op, attrs):
                    raise ValueError(problem)
                value = op.build(*operands, **attrs)
                self.is_respelled |= value.operands != operands
        if value.shape.without_layout() != shape.without_layout():
            raise self.error(f"{name} is declared {shape}, but this {opcode} gives {value.shape}", start)
        self.values[name] = value
        return name

    def count_copies(
        self, opcode: str, operands: Sequence[Instruction], attrs: dict[str, Any], at: int
    ) -> None:
        """Bound the parser's work: one name can stand for a long tuple or body, which each use copies."""
        callees = [*attrs.get("branch_computations", ()), *attrs.values()] if opcode in CONTROL else []
        self.copies += sum(len(x.instructions) for x in callees if isinstance(x, Computation))
        if opcode == "get-tuple-element":
            return
        for operand in operands:
            self.copies += _breadth(operand.shape)
            if self.copies > MAX_INSTRUCTIONS:
                raise self.error(f"tuples and bodies unfold into more than {MAX_INSTRUCTIONS:,} parts", at)

    def respelled(
        self, opcode: str, stated: Shape, names: Sequence[str], attrs: dict[str, Any]
    ) -> Instruction | None:
        operands = [self.values[name] for name in names]
        if opcode == "bitcast" and len(names) == 1 and (stated.layout or self.stated[names[0]].layout):
            return spellings.bitcast(operands[0], self.stated[names[0]], stated)
        return spellings.respelled(opcode, stated, operands, attrs)

    def parenthesised(self, op: Op, shape: Shape, attrs: dict[str, Any]) -> tuple[str, ...]:
        """The operands' names. A parameter's number or a constant's literal goes into `attrs`."""
        if op.opcode not in ("parameter", "constant"):
            return self.sequence("()", self.operand)
        self.expect("(")
        if op.opcode == "parameter":
            attrs["number"] = self.integer()
        else:
            at, text = self.at, self.token(_LITERAL, "a literal")
            with self.blaming(at):
                attrs["literal"] = parse_literal(text, shape)
        self.expect(")")
        return ()

    def operand(self) -> str:
        shape = self.shape() if _SHAPE_START.match(self.text, self.at) else None
        at, name = self.at, self.known_name(self.values, "an operand")
        value = self.values[name]
        if shape is not None and shape.without_layout() != value.shape.without_layout():
            raise self.error(f"the operand is {value.shape}, not {shape}", at)
        return name

    def known_name(self, known: Container[str], what: str) -> str:
        at, name = self.at, self.name(what)
        if name not in known:
            raise self.error(f"{name} is not defined before this use as {what}", at)
        return name

    def instruction_field(self, op: Op, name: str, at: int) -> dict[str, Any]:
        declared = attributes.declared(op)
        if name == "metadata":
            record = self.record("")
            if "source_file" not in record or "source_line" not in record:
                return {}
            return {name: Location(record["source_file"].string(), record["source_line"].integer())}
        if name == "frontend_attributes":
            record = self.record(",")
            declared = attributes.declared(OPS["libm"]) if "c_function" in record else declared
            if (meant := _unmarked(op, record)) is not op:
                declared = attributes.declared(meant)
            return {
                key: _frontend_value(value, declared[key].annotation)
                for key, value in record.items()
                if key in attributes.FRONTEND and key in declared
            } | ({"check": True} if meant.opcode == "check" else {})
        if name == "branch_computations" and op.opcode == "conditional":
            return {name: self.sequence("{}", lambda: self.attribute(name, Computation))}
        if name in spellings.IGNORED and (name not in declared or self.sees("{")):
            self.skip_value()
            return {}
        if name not in declared or name in {"literal", "number", *attributes.IMPLIED, *attributes.FRONTEND}:
            raise self.error(f"{op.opcode} has no attribute {name}", at)
        return {name: self.attribute(name, declared[name].annotation)}

    def attribute(self, name: str, annotation: object) -> Any:
        if name == "slice":
            return self.sequence("{}", self.slice_range)
        if name == "padding":
            text = self.token(_PADDING, "padding such as 1_1x0_2_1")
            return tuple((*map(int, edges.split("_")), 0)[:3] for edges in text.strip("x").split("x"))
        if name == "window":
            at, text = self.at, self.token(_WINDOW, "a window such as {size=3x3 pad=1_1x1_1}")
            with self.blaming(at):
                return parse_window(text[1:-1])
        if name == "dim_labels":
            return self.token(_DIM_LABELS, "labels such as b01f_01io->b01f")
        if annotation is float:
            return float(self.token(_FLOAT, "a number"))
        if annotation is Computation:
            return self.computations[self.known_name(self.computations, "a computation")]
        if annotation is bool:
            return self.token(_BOOLEAN, "true or false") == "true"
        if annotation is int:
            return self.integer()
        if annotation == tuple[int, ...]:
            return self.integers()
        return self.string() if self.sees('"') else self.name("a value")

    def slice_range(self) -> tuple[int, ...]:
        at, bounds = self.at, self.sequence("[]", self.integer, ":")
        if len(bounds) not in (2, 3):
            raise self.error("a range is [start:limit] or [start:limit:stride]", at)
        return (*bounds, 1)[:3]


def _array_paths(shape: Shape, path: Path = ()) -> Iterator[Path]:
    if shape.elements is None:
        yield path
    for index, element in enumerate(shape.elements or ()):
        yield from _array_paths(element, (*path, index))


def _breadth(shape: Shape) -> int:
    return sum(1 + _breadth(element) for element in shape.elements or ())


def _assemble(
    name: str,
    entry: Computation,
    returned: Shape,
    taken: Shape | None = None,
    aliases: tuple[tuple[Path, Path], ...] = (),
    failure: int | None = None,
) -> Parsed:
    """The module with what its header says. `taken` and `returned` carry the layouts."""
    actual = Shape.tuple_of(parameter.shape for parameter in entry.parameters)
    taken = taken or actual
    stated = Shape.tuple_of([taken, returned])
    if stated.without_layout() != Shape.tuple_of([actual, entry.root.shape]).without_layout():
        raise ValueError("entry_computation_layout does not match the entry's parameters and results")
    results, sources = ({path: n for n, path in enumerate(_array_paths(x))} for x in (returned, taken))
    if not all(result in results and source in sources for result, source in aliases):
        raise ValueError("an alias names a tuple, or an array that is missing")
    numbers = {results[result]: sources[source] for result, source in aliases}
    if len(numbers) != len(aliases):
        raise ValueError("a result aliases two parameters")
    entry = with_flat_interface(entry)
    for parameter, shape in zip(entry.parameters, taken.arrays):
        parameter.shape, parameter.attrs = shape, {**parameter.attrs, "shape": shape}
    layouts = {n: s.layout for n, s in enumerate(returned.arrays) if s.layout and n not in numbers}
    module = Module(name, entry, numbers, layouts, failure)
    verify_interface(module)
    return Parsed(module, taken, returned)
