"""Reads a module from XLA's text syntax."""

import dataclasses
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from tracejit.hlo import attributes
from tracejit.hlo.literals import parse_literal, parse_string
from tracejit.hlo.module import OPS, Computation, Instruction, Module, Op, Source, from_source
from tracejit.hlo.shape import ELEMENT_TYPES, Shape
from tracejit.hlo.tuple_form import CONTROL, from_tuples, in_order, with_flat_root
from tracejit.hlo.verifier import verify_computation, verify_interface

# How deeply tuple shapes may nest, and computations call each other.
MAX_NESTING = 64

T = TypeVar("T")
_DTYPES = {name: dtype for dtype, name in ELEMENT_TYPES.items()}
_COMMENT_OR_STRING = re.compile(r'//[^\n]*|/\*.*?(?:\*/|\Z)|"(?:[^"\\\n]|\\.)*+"?', re.DOTALL)
_SPACE = re.compile(r"\s*")
_NAME = re.compile(r"%?[A-Za-z_][A-Za-z0-9_.-]*")
_INTEGER = re.compile(r"-?[0-9]{1,19}(?![0-9])")
_STRING = re.compile(r'"(?:[^"\\\n]|\\.)*+"')
_SHAPE_START = re.compile(r"\(|[a-z]+[0-9]*\[")
_LITERAL = re.compile(r"(?:[^()]|\([^()]*\)|\((?:[^()]|\([^()]*\))*+\))*+")
_PADDING = re.compile(r"(?:x?-?[0-9]{1,19}(?:_-?[0-9]{1,19}){1,2})++")
_PIECE = re.compile(rf'{_STRING.pattern}|[^\s,{{}}"]+|[,{{}}]')


class ParseError(ValueError):
    """The text is not a valid module. The message gives the line, the column and the cause."""

    def __init__(self, line: int, column: int, cause: str) -> None:
        super().__init__(line, column, cause)
        self.line, self.column, self.cause = line, column, cause

    def __str__(self) -> str:
        return f"line {self.line}, column {self.column}: {self.cause}"


def parse_module(text: str) -> Module:
    """The verified module that `text` describes."""
    return _Parser(text).module()


class _Scanner:
    """A position in the text, always at the start of a token."""

    def __init__(self, text: str, start: int = 0) -> None:
        self.text, self.at = text, 0
        self.move(start)

    def move(self, position: int) -> None:
        space = _SPACE.match(self.text, position)
        self.at = space.end() if space else position

    def error(self, cause: str, at: int) -> ParseError:
        return ParseError(self.text.count("\n", 0, at) + 1, at - self.text.rfind("\n", 0, at), cause)

    def expected(self, what: str) -> ParseError:
        found = self.text[self.at : self.at + 20].split()
        return self.error(f"expected {what}, found {repr(found[0]) if found else 'the end'}", self.at)

    @contextmanager
    def blaming(self, at: int) -> Iterator[None]:
        """Report the errors of shape rules and the like at this position."""
        try:
            yield
        except ValueError as error:
            raise self.error(str(error), at) from None

    def sees(self, symbol: str) -> bool:
        return self.text.startswith(symbol, self.at)

    def accept(self, symbol: str) -> bool:
        if found := self.sees(symbol):
            self.move(self.at + len(symbol))
        return found

    def keyword(self, word: str) -> bool:
        name = _NAME.match(self.text, self.at)
        return name is not None and name[0] == word and self.accept(word)

    def expect(self, symbol: str) -> None:
        if not self.accept(symbol):
            raise self.expected(repr(symbol))

    def token(self, pattern: re.Pattern[str], what: str) -> str:
        if not (match := pattern.match(self.text, self.at)):
            raise self.expected(what)
        self.move(match.end())
        return match[0]

    def name(self, what: str = "a name") -> str:
        return self.token(_NAME, what).removeprefix("%")

    def integer(self) -> int:
        return int(self.token(_INTEGER, "an integer"))

    def string(self) -> str:
        at, text = self.at, self.token(_STRING, "a quoted string")
        with self.blaming(at):
            return parse_string(text)

    def sequence(self, brackets: str, item: Callable[[], T], separator: str = ",") -> tuple[T, ...]:
        self.expect(brackets[0])
        items: list[T] = []
        while not self.accept(brackets[1]):
            if items and not self.accept(separator):
                raise self.expected(f"{separator!r} or {brackets[1]!r}")
            items.append(item())
        return tuple(items)

    def integers(self) -> tuple[int, ...]:
        return self.sequence("{}", self.integer)

    def fields(self, read: Callable[[str, int], None]) -> None:
        """For each `, name=value`, call `read` at the value with the name and its position."""
        seen = set()
        while self.accept(","):
            at, name = self.at, self.name("an attribute")
            if name in seen:
                raise self.error(f"{name} is given twice", at)
            seen.add(name)
            self.expect("=")
            read(name, at)

    def skip_value(self) -> None:
        depth = {"{": 1, "}": -1}
        open_braces = depth.get(self.token(_PIECE, "a value"), 0)
        while open_braces > 0:
            open_braces += depth.get(self.token(_PIECE, "'}'"), 0)

    def record(self, separator: str) -> dict[str, "_Scanner"]:
        """Skip `{name=value ...}`, and give a scanner at each value."""

        def field() -> tuple[str, _Scanner]:
            name = self.name()
            self.expect("=")
            value = _Scanner(self.text, self.at)
            self.skip_value()
            return name, value

        return dict(self.sequence("{}", field, separator))

    def quoted_integers(self) -> tuple[int, ...]:
        return self.sequence('""', self.integer)

    def quoted_integer(self) -> int:
        self.expect('"')
        value = self.integer()
        self.expect('"')
        return value

    def shape(self, depth: int = 0) -> Shape:
        at = self.at
        if self.sees("("):
            if depth == MAX_NESTING:
                raise self.error(f"tuples nest more than {MAX_NESTING} deep", at)
            return Shape.tuple_of(self.sequence("()", lambda: self.shape(depth + 1)))
        element = self.name("a shape")
        if element not in _DTYPES:
            raise self.error(f"{element} is not an element type: use {', '.join(_DTYPES)}", at)
        dims = self.sequence("[]", self.integer)
        # A brace after a space opens a computation's body.
        layout = self.integers() if self.sees("{") and self.text[self.at - 1] == "]" else None
        with self.blaming(at):
            return Shape.array(_DTYPES[element], dims, layout)


def _blank(match: re.Match[str]) -> str:
    """Spaces in place of a comment, so that positions stay as they are."""
    return match[0] if match[0].startswith('"') else re.sub(r"[^\n]", " ", match[0])


class _Parser(_Scanner):
    def __init__(self, text: str) -> None:
        super().__init__(_COMMENT_OR_STRING.sub(_blank, text.removeprefix("\ufeff")))
        self.computations: dict[str, Computation] = {}
        self.depths: dict[Computation, int] = {}
        self.values: dict[str, Instruction] = {}
        self.has_control_flow = False

    def module(self) -> Module:
        start = self.at
        if not self.keyword("HloModule"):
            raise self.expected("'HloModule'")
        name, header = self.name("the module's name"), dict[str, Any]()
        self.fields(lambda field, _: header.update(self.header_field(field)))
        entries: list[Computation] = []
        while self.at < len(self.text) or not self.computations:
            at, is_entry = self.at, self.keyword("ENTRY")
            if is_entry and entries:
                raise self.error("a module has only one ENTRY computation", at)
            last = self.computation()
            entries += [last] * is_entry
        entry = entries[0] if entries else last
        with self.blaming(start):
            return _assemble(
                name, with_flat_root(entry) if entry.root.op.opcode in CONTROL else entry, **header
            )

    def header_field(self, name: str) -> dict[str, Any]:
        if name == "input_output_alias":
            return {"aliases": self.sequence("{}", self.alias)}
        if name == "entry_computation_layout":
            self.expect("{")
            taken = self.sequence("()", self.shape)
            self.expect("->")
            returned = self.shape()
            self.expect("}")
            return {"taken": taken, "returned": returned}
        if name == "frontend_attributes":
            record = self.record(",")
            return {"failure": record["failure"].quoted_integer()} if "failure" in record else {}
        self.skip_value()  # XLA's own options do not change what a module computes.
        return {}

    def alias(self) -> tuple[int, int]:
        at, result = self.at, self.integers()
        self.expect(":")
        self.expect("(")
        number = self.integer()
        self.expect(",")
        if self.integers() or len(result) > 1:
            raise self.error("only whole parameters and results can alias", at)
        if self.accept(",") and not (self.keyword("may-alias") or self.keyword("must-alias")):
            raise self.expected("may-alias or must-alias")
        self.expect(")")
        return result[0] if result else 0, number

    def computation(self) -> Computation:
        start, name = self.at, self.name("a computation")
        if name in self.computations:
            raise self.error(f"the computation {name} is defined twice", start)
        if self.sees("("):  # The signature repeats what the instructions say.
            self.sequence("()", lambda: (self.name(), self.accept(":"), self.shape()))
            self.expect("->")
            self.shape()
        self.expect("{")
        self.values, self.has_control_flow, roots = {}, False, list[Instruction]()
        while not self.values or not self.accept("}"):
            at, is_root = self.at, self.keyword("ROOT")
            if is_root and roots:
                raise self.error("a computation has only one ROOT", at)
            last = self.instruction()
            roots += [last] * is_root
        body, root = list(self.values.values()), roots[0] if roots else last
        parameters = sorted((i for i in body if i.op.opcode == "parameter"), key=lambda p: p.attrs["number"])
        converted = in_order(body, root) if self.has_control_flow else body
        computation = self.computations[name] = Computation(name, parameters, root, converted)
        if self.depth(computation) > MAX_NESTING:
            raise self.error(f"computations nest more than {MAX_NESTING} deep", start)
        with self.blaming(start):
            verify_computation(computation)
        return computation

    def depth(self, computation: Computation) -> int:
        if computation not in self.depths:
            callees = (callee for each in computation.instructions for callee in attributes.callees(each))
            self.depths[computation] = 1 + max(map(self.depth, callees), default=0)
        return self.depths[computation]

    def instruction(self) -> Instruction:
        start, name = self.at, self.name("an instruction")
        if name in self.values:
            raise self.error(f"{name} is defined twice", start)
        self.expect("=")
        shape = self.shape()
        at, opcode = self.at, self.name("an opcode")
        if opcode not in OPS:
            raise self.error(f"{opcode} is not a supported opcode", at)
        op, declared = OPS[opcode], attributes.declared(OPS[opcode])
        if opcode != "parameter":
            shape = shape.without_layout()
        if shape.elements is not None and declared.keys() & {"dtype", "sizes", "literal"}:
            raise self.error(f"{opcode} gives an array, not a tuple", start)
        # XLA's syntax has no way to write the padding of a scalar.
        defaults = {"dtype": shape.dtype, "sizes": shape.dims, "shape": shape, "padding": ()}
        attrs: dict[str, Any] = {key: value for key, value in defaults.items() if key in declared}
        operands = self.parenthesised(op, shape, attrs)
        self.fields(lambda field, at: attrs.update(self.instruction_field(op, field, at)))
        source = attrs.pop("metadata", None)
        op = OPS["check"] if attrs.pop("check", None) else op
        with self.blaming(at):
            value = self.control(op, operands, attrs, source) if opcode in CONTROL else None
            if value is None and (problem := attributes.mismatch(op, attrs)):
                raise ValueError(problem)
            inferred = value.shape if value else op.result_shape([x.shape for x in operands], attrs)
        if inferred.without_layout() != shape.without_layout():
            raise self.error(f"{name} is declared {shape}, but this {opcode} gives {inferred}", start)
        self.values[name] = value or Instruction(op, shape, operands, attrs, source)
        return self.values[name]

    def control(
        self, op: Op, operands: tuple[Instruction, ...], attrs: dict[str, Any], source: Source | None
    ) -> Instruction:
        self.has_control_flow = True
        with from_source(source):
            return from_tuples(op.opcode, operands, attrs)

    def parenthesised(self, op: Op, shape: Shape, attrs: dict[str, Any]) -> tuple[Instruction, ...]:
        """The operands, or else a parameter's number or a constant's literal, which go into `attrs`."""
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

    def operand(self) -> Instruction:
        shape = self.shape() if _SHAPE_START.match(self.text, self.at) else None
        at, value = self.at, self.lookup(self.values, "an operand")
        if shape is not None and shape.without_layout() != value.shape.without_layout():
            raise self.error(f"the operand is {value.shape}, not {shape}", at)
        return value

    def lookup(self, known: dict[str, T], what: str) -> T:
        at, name = self.at, self.name(what)
        if name not in known:
            raise self.error(f"{name} is not defined before this use as {what}", at)
        return known[name]

    def instruction_field(self, op: Op, name: str, at: int) -> dict[str, Any]:
        declared = attributes.declared(op)
        if name == "metadata":
            record = self.record("")
            if "source_file" not in record or "source_line" not in record:
                return {}
            return {name: Source(record["source_file"].string(), record["source_line"].integer())}
        if name == "frontend_attributes":
            record = self.record(",")
            return {
                key: value.quoted_integer()
                if declared[key].annotation in (int, int | None)
                else value.quoted_integers()
                for key, value in record.items()
                if key in attributes.FRONTEND and key in declared
            } | ({"check": True} if op.opcode == "copy" and "check" in record else {})
        if name == "branch_computations" and op.opcode == "conditional":
            return {name: self.sequence("{}", lambda: self.attribute(name, Computation))}
        if name not in declared or name in {"literal", "number", *attributes.IMPLIED, *attributes.FRONTEND}:
            raise self.error(f"{op.opcode} has no attribute {name}", at)
        return {name: self.attribute(name, declared[name].annotation)}

    def window(self) -> tuple[tuple[int, int, int], ...]:
        for symbol in ("{", "size", "="):
            self.expect(symbol)
        sizes = [self.integer()]
        while self.accept("x"):
            sizes.append(self.integer())
        for symbol in ("pad", "="):
            self.expect(symbol)
        at, padding = self.at, self.attribute("padding", None)
        if len(padding) != len(sizes) or any(interior for _, _, interior in padding):
            raise self.error("a window needs a low and a high padding for each size", at)
        self.expect("}")
        return tuple((size, low, high) for size, (low, high, _) in zip(sizes, padding))

    def attribute(self, name: str, annotation: object) -> Any:
        if name == "slice":
            return self.sequence("{}", self.slice_range)
        if name == "padding":
            text = self.token(_PADDING, "padding such as 1_1x0_2_1")
            return tuple((*map(int, edges.split("_")), 0)[:3] for edges in text.strip("x").split("x"))
        if name == "window":
            return self.window()
        if annotation is Computation:
            return self.lookup(self.computations, "a computation")
        if annotation is bool:
            return self.name("true or false") == "true"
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


def _assemble(
    name: str,
    entry: Computation,
    aliases: tuple[tuple[int, int], ...] = (),
    failure: int | None = None,
    taken: tuple[Shape, ...] | None = None,
    returned: Shape | None = None,
) -> Module:
    """The module with what its header says. `taken` and `returned` carry the layouts."""
    module = Module(name, entry, dict(aliases), failure=failure)
    if len(module.aliases) != len(aliases):
        raise ValueError("a result aliases two parameters")
    verify_interface(module)
    if taken is None or returned is None:
        return module
    stated = Shape.tuple_of([*taken, returned])
    actual = Shape.tuple_of(value.shape for value in (*entry.parameters, entry.root))
    if stated.without_layout() != actual.without_layout():
        raise ValueError("entry_computation_layout does not match the entry's parameters and results")
    for parameter, shape in zip(entry.parameters, taken):
        parameter.shape, parameter.attrs = shape, {**parameter.attrs, "shape": shape}
    layouts = {n: s.layout for n, s in enumerate(returned.arrays) if s.layout and n not in module.aliases}
    return dataclasses.replace(module, layouts=layouts)
