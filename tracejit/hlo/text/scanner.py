"""Reads the tokens, lists and shapes of XLA's text syntax, and says where an error is."""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from tracejit.hlo.shape import ELEMENT_TYPES, Shape, bfloat16
from tracejit.hlo.text.literals import parse_string

# How deeply tuple shapes may nest, and computations call each other.
MAX_NESTING = 64
MAX_RANK = 64
# Far more than any memory holds, and few enough that no address overflows 64 bits.
MAX_ELEMENTS = 1 << 48

_MAX_CAUSE = 1000  # it may quote a token or a shape of any length

T = TypeVar("T")
_COMMENT_OR_STRING = re.compile(r'//[^\n]*|/\*.*?(?:\*/|\Z)|"(?:[^"\\\n]|\\.)*+"?', re.DOTALL)
_SPACE = re.compile(r"\s*")
_NAME = re.compile(r"%?[A-Za-z_][A-Za-z0-9_.-]*")
_INTEGER = re.compile(r"-?[0-9]{1,19}(?![0-9])")
_STRING = re.compile(r'"(?:[^"\\\n]|\\.)*+"')
_PIECE = re.compile(rf'{_STRING.pattern}|[^\s,{{}}"]+|[,{{}}]')
_DTYPES = {name: dtype for dtype, name in ELEMENT_TYPES.items()}
_TABLE = re.compile(r"(?:FileNames|FunctionNames|FileLocations|StackFrames)\s++(?![{(])")


class ParseError(ValueError):
    """The text is not a valid module. The message gives the line, the column and the cause."""

    def __init__(self, line: int, column: int, cause: str) -> None:
        super().__init__(line, column, cause)
        self.line, self.column, self.cause = line, column, cause

    def __str__(self) -> str:
        return f"line {self.line}, column {self.column}: {self.cause}"


class Scanner:
    """A position in the text, always at the start of a token."""

    def __init__(self, text: str, start: int = 0) -> None:
        self.text, self.at = text, 0
        self.move(start)

    def move(self, position: int) -> None:
        space = _SPACE.match(self.text, position)
        self.at = space.end() if space else position

    def error(self, cause: str, at: int) -> ParseError:
        cause = (
            cause if len(cause) <= _MAX_CAUSE else f"{cause[: _MAX_CAUSE // 2]}...{cause[-_MAX_CAUSE // 2 :]}"
        )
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

    def skip_tables(self) -> None:
        """XLA lists the files, functions and stack frames that its metadata refers to."""
        while _TABLE.match(self.text, self.at):
            self.name()
            while _INTEGER.match(self.text, self.at):
                self.integer()
                self.skip_value()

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

    def record(self, separator: str) -> dict[str, "Scanner"]:
        """Skip `{name=value ...}`, and give a scanner at each value."""

        def field() -> tuple[str, Scanner]:
            name = self.name()
            self.expect("=")
            value = Scanner(self.text, self.at)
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
        if element not in _DTYPES and element != "bf16":
            raise self.error(f"{element} is not an element type: use {', '.join(_DTYPES)}, bf16", at)
        dims = self.sequence("[]", self.integer)
        # A brace after a space opens a computation's body.
        layout = self.integers() if self.sees("{") and self.text[self.at - 1] == "]" else None
        if len(dims) > MAX_RANK:
            raise self.error(f"an array has at most {MAX_RANK} dimensions", at)
        if math.prod(filter(None, dims)) > MAX_ELEMENTS:
            raise self.error(f"an array has at most {MAX_ELEMENTS:,} elements", at)
        with self.blaming(at):
            return Shape.array(bfloat16() if element == "bf16" else _DTYPES[element], dims, layout)


def without_comments(text: str) -> str:
    """Spaces take their place, so that lines and columns stay as they are."""
    return _COMMENT_OR_STRING.sub(_blank, re.sub("\r\n?", "\n", text.removeprefix("\ufeff")))


def _blank(match: re.Match[str]) -> str:
    return match[0] if match[0].startswith('"') else re.sub(r"[^\n]", " ", match[0])
