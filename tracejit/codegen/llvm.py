"""A small builder for LLVM IR text, with typed scalar and vector values.

Text is several times quicker to produce than llvmlite's object tree, and llvmlite parses it
just the same. No instruction ever gets a fast-math flag.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from tracejit.ops.libm_functions import symbol


class Type(NamedTuple):
    """A scalar, or a vector of several lanes. `kind` is NumPy's b, i, u or f, or p for a pointer."""

    kind: str
    bits: int
    lanes: int = 1

    @staticmethod
    def of(dtype: np.dtype[Any], lanes: int = 1) -> Type:
        return Type(dtype.kind, 1 if dtype.kind == "b" else dtype.itemsize * 8, lanes)

    def with_lanes(self, lanes: int) -> Type:
        return Type(self.kind, self.bits, lanes)

    def with_kind(self, kind: str, bits: int | None = None) -> Type:
        return Type(kind, 1 if kind == "b" else bits or self.bits, self.lanes)

    @property
    def suffix(self) -> str:
        """How the names of overloaded intrinsics spell this type."""
        element = "p0" if self.kind == "p" else f"{'f' if self.kind == 'f' else 'i'}{self.bits}"
        return element if self.lanes == 1 else f"v{self.lanes}{element}"

    def __str__(self) -> str:
        element = _FLOATS[self.bits] if self.kind == "f" else "ptr" if self.kind == "p" else f"i{self.bits}"
        return element if self.lanes == 1 else f"<{self.lanes} x {element}>"


BOOL, POINTER = Type("b", 1), Type("p", 64)
I8, I32, I64, F64 = Type("i", 8), Type("i", 32), Type("i", 64), Type("f", 64)
WORD = 8  # the bytes in a pointer or an I64
Number = bool | int | float
_FLOATS = {16: "half", 32: "float", 64: "double"}
_PREDICATES = {"EQ": "eq", "NE": "ne", "LT": "lt", "LE": "le", "GT": "gt", "GE": "ge"}


def _spell_number(type: Type, number: Number) -> str:
    if type.kind == "p":
        return "null"
    if type.kind == "b":
        return "true" if number else "false"
    if type.kind != "f":
        return str((int(number) + (1 << type.bits - 1)) % (1 << type.bits) - (1 << type.bits - 1))
    if type.bits == 16:
        return f"0xH{np.float16(number).view(np.uint16):04X}"
    exact = float(np.float32(number)) if type.bits == 32 else number
    return "0x" + struct.pack(">d", exact).hex()


class Dialect:
    """Spells whatever depends on the LLVM that will read the IR. This base class suits llvmlite's."""

    poison = "poison"

    def __init__(self) -> None:
        self.spell = cache(self._spell)

    def _spell(self, type: Type | None) -> str:
        return self.pointer_to(I8) if type == POINTER else str(type or "void")

    def pointer_to(self, pointee: Type) -> str:
        return "ptr"

    def address(self, pointer: Value, pointee: Type) -> str:
        """A pointer as the operand of a load, a store or an atomic operation."""
        return f"ptr {pointer.name}"

    def negate(self, x: Value) -> Value:
        return x.function.pure(x.type, f"fneg {x}")

    def intrinsic(self, name: str, x: Value, *others: Value) -> Value:
        return x.function.call(x.type, f"llvm.{name}.{x.type.suffix}", x, *others, pure=True)

    def libm(self, name: str, x: Value, *others: Value) -> Value:
        """A C math function of scalars. LLVM may move or drop the call, but not make x * x of pow(x, 2)."""
        callee, attributes = symbol(name, x.type.bits), "nobuiltin nounwind willreturn memory(none)"
        x.function.module.declare(callee, x.type, [each.type for each in (x, *others)], attributes)
        return x.function.call(x.type, callee, x, *others, pure=True)


_LLVMLITE = Dialect()


def _operator(emit: Callable[..., Value], opcode: str) -> Callable[[Value, Value | Number], Value]:
    return lambda a, b: emit(a, opcode, b)


class Value:
    """An SSA value. Operators emit instructions, and a Python number takes the other side's type."""

    __slots__ = ("function", "name", "number", "type")

    def __init__(self, function: Function, type: Type, name: str, number: Number | None = None) -> None:
        self.function, self.type, self.name = function, type, name
        self.number = number  # what every lane holds, for a constant

    def __str__(self) -> str:
        return f"{self.function.dialect.spell(self.type)} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("an LLVM value has no truth value while the code is being built")

    def like(self, other: Value | Number) -> Value:
        """A Python number as a constant of this value's type."""
        return other if isinstance(other, Value) else self.function.constant(self.type, other)

    def binary(self, opcode: str, other: Value | Number) -> Value:
        return self.function.pure(self.type, f"{opcode} {self}, {self.like(other).name}")

    def _arithmetic(self, opcode: str, other: Value | Number) -> Value:
        return self.binary(f"f{opcode}" if self.type.kind == "f" else opcode, other)

    def _signed(self, opcode: str, other: Value | Number) -> Value:
        return self.binary({"f": "f", "i": "s", "u": "u"}[self.type.kind] + opcode, other)

    def __rshift__(self, other: Value | Number) -> Value:
        return self.binary("ashr" if self.type.kind == "i" else "lshr", other)

    __add__ = __radd__ = _operator(_arithmetic, "add")
    __sub__ = _operator(_arithmetic, "sub")
    __mul__ = __rmul__ = _operator(_arithmetic, "mul")
    # As in C: integers round towards zero, and must not overflow or divide by zero.
    __truediv__, __mod__ = _operator(_signed, "div"), _operator(_signed, "rem")
    __and__, __or__, __xor__ = _operator(binary, "and"), _operator(binary, "or"), _operator(binary, "xor")
    __lshift__ = _operator(binary, "shl")

    def __rsub__(self, other: Number) -> Value:
        return self.like(other) - self

    def __rtruediv__(self, other: Number) -> Value:
        return self.like(other) / self

    def __neg__(self) -> Value:
        return self.function.dialect.negate(self) if self.type.kind == "f" else 0 - self

    def __invert__(self) -> Value:
        return self ^ -1

    def compare(self, direction: str, other: Value | Number) -> Value:
        """As in C: with a NaN, only NE is true."""
        predicate = _PREDICATES[direction]
        if self.type.kind == "f":
            opcode = "fcmp une" if direction == "NE" else f"fcmp o{predicate}"
        else:
            sign = "" if direction in ("EQ", "NE") else "s" if self.type.kind == "i" else "u"
            opcode = f"icmp {sign}{predicate}"
        return self.function.pure(self.type.with_kind("b"), f"{opcode} {self}, {self.like(other).name}")

    eq, ne = _operator(compare, "EQ"), _operator(compare, "NE")
    __lt__, __le__ = _operator(compare, "LT"), _operator(compare, "LE")
    __gt__, __ge__ = _operator(compare, "GT"), _operator(compare, "GE")

    def select(self, on_true: Value | Number, on_false: Value | Number) -> Value:
        known = on_true if isinstance(on_true, Value) else on_false
        assert isinstance(known, Value)
        return self.function.pure(known.type, f"select {self}, {known.like(on_true)}, {known.like(on_false)}")

    def bitcast(self, type: Type) -> Value:
        return self.cast("bitcast", type)

    def cast(self, opcode: str, type: Type) -> Value:
        spell = self.function.dialect.spell
        if spell(type) == spell(self.type):
            return Value(self.function, type, self.name)
        return self.function.pure(type, f"{opcode} {self} to {spell(type)}")

    def convert(self, type: Type) -> Value:
        """As a C cast, to anything but bool. A float must be within the integer's range."""
        source, widens = self.type, type.bits > self.type.bits
        if source.kind == "f" and type.kind == "f":
            return self.cast("fpext" if widens else "fptrunc", type)
        if source.kind == "f":
            return self.cast("fptosi" if type.kind == "i" else "fptoui", type)
        if type.kind == "f":
            return self.cast("sitofp" if source.kind == "i" else "uitofp", type)
        return self.cast("trunc" if not widens else "sext" if source.kind == "i" else "zext", type)

    def intrinsic(self, name: str, *others: Value | Number) -> Value:
        """`llvm.name` on operands, and with a result, of this value's type."""
        return self.function.dialect.intrinsic(name, self, *map(self.like, others))

    def splat(self, lanes: int) -> Value:
        if lanes == self.type.lanes:
            return self
        wide = self.type.with_lanes(lanes)
        if self.number is not None:
            return self.function.constant(wide, self.number)
        blank = self.function.poison(wide)
        shuffle = f"shufflevector {blank.insert(0, self)}, {blank}, <{lanes} x i32> zeroinitializer"
        return self.function.pure(wide, shuffle)

    def lane(self, number: Value | int) -> Value:
        if self.type.lanes == 1:
            return self
        place = number if isinstance(number, Value) else f"i32 {number}"
        return self.function.pure(self.type.with_lanes(1), f"extractelement {self}, {place}")

    def insert(self, number: Value | int, element: Value) -> Value:
        if self.type.lanes == 1:
            return element
        place = number if isinstance(number, Value) else f"i32 {number}"
        return self.function.pure(self.type, f"insertelement {self}, {element}, {place}")

    def shuffle(self, lanes: Sequence[int | None], other: Value | None = None) -> Value:
        """The listed lanes of this vector followed by `other`. None is any value."""
        if len(lanes) == 1 and other is None:
            return self.lane(lanes[0] or 0)
        mask = ", ".join(f"i32 {self.function.dialect.poison if lane is None else lane}" for lane in lanes)
        second = self.function.poison(self.type) if other is None else other
        return self.function.pure(
            self.type.with_lanes(len(lanes)), f"shufflevector {self}, {second}, <{len(lanes)} x i32> <{mask}>"
        )

    def any(self) -> Value:
        return self if self.type.lanes == 1 else self.bitcast(Type("u", self.type.lanes)).ne(0)

    def offset(self, nbytes: Value | int) -> Value:
        """This pointer moved by a number of bytes, or by a vector of them."""
        if isinstance(nbytes, Value):
            type = POINTER.with_lanes(nbytes.type.lanes)
            return self.function.pure(type, f"getelementptr i8, {self}, {nbytes}")
        return self.function.pure(self.type, f"getelementptr i8, {self}, i64 {nbytes}") if nbytes else self

    def load(self, type: Type, align: int = 1) -> Value:
        dialect = self.function.dialect
        operands = f"{dialect.spell(type)}, {dialect.address(self, type)}"
        return self.function.compute(type, f"load {operands}, align {align}")

    def store(self, value: Value, align: int = 1) -> None:
        self.function.do(f"store {value}, {self.function.dialect.address(self, value.type)}, align {align}")

    def masked_load(self, mask: Value, otherwise: Value) -> Value:
        """Reads only the lanes in `mask`. Through a vector of pointers, it is a gather."""
        function, type, kind = self.function, otherwise.type, "load" if self.type.lanes == 1 else "gather"
        name = f"llvm.masked.{kind}.{type.suffix}.{self.type.suffix}"
        return function.call(type, name, self, function.constant(I32, 1), mask, otherwise)

    def masked_store(self, mask: Value, value: Value) -> None:
        """Writes only the lanes in `mask`. Through a vector of pointers, it is a scatter."""
        kind = "store" if self.type.lanes == 1 else "scatter"
        name = f"llvm.masked.{kind}.{value.type.suffix}.{self.type.suffix}"
        self.function.call_void(name, value, self, self.function.constant(I32, 1), mask)


def copy_bytes(target: Value, source: Value, count: Value) -> None:
    f = target.function
    f.call_void("llvm.memcpy.p0.p0.i64", target, source, count, f.constant(BOOL, False))


class Variable:
    """A mutable local, which LLVM keeps in a register."""

    def __init__(self, initial: Value) -> None:
        self.function, self.type, dialect = initial.function, initial.type, initial.function.dialect
        self._spelled = dialect.spell(self.type)
        self._slot = f"{dialect.pointer_to(self.type)} {self.function.allocate(self._spelled).name}"
        self.set(initial)

    def get(self) -> Value:
        return self.function.compute(self.type, f"load {self._spelled}, {self._slot}")

    def set(self, value: Value | Number) -> None:
        value = value if isinstance(value, Value) else self.function.constant(self.type, value)
        self.function.do(f"store {value}, {self._slot}")


@contextmanager
def forgetting(known: dict[Any, Any]) -> Iterator[None]:
    """Drops the values that are added in a branch or a loop, since they do not dominate what follows it."""
    count = len(known)
    yield
    while len(known) > count:
        known.popitem()


class Function:
    """Instructions are appended in order. Control flow is structured, by the `with` methods."""

    def __init__(self, module: Module, name: str, result: Type | None, parameters: Sequence[Type]) -> None:
        self.module, self.dialect, self.name, self.result = module, module.dialect, name, result
        self.parameters = [Value(self, type, f"%p{number}") for number, type in enumerate(parameters)]
        self.exported = False
        self.attributes: dict[int, str] = {}  # of the parameters, by number
        self.prologue: dict[str, str] = {}  # the instructions that come before all others, by their names
        self._lines: list[str] = []
        self._count = 0
        self._known: dict[str, str] = {}  # pure instructions that dominate the current position

    def _fresh(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def constant(self, type: Type, number: Number) -> Value:
        text = _spell_number(type, number)
        if type.lanes > 1:
            text = f"splat ({self.dialect.spell(type.with_lanes(1))} {text})"
        return Value(self, type, text, number)

    def vector(self, type: Type, numbers: Sequence[Number]) -> Value:
        element = type.with_lanes(1)
        if len(numbers) == 1:
            return self.constant(element, numbers[0])
        spelled = self.dialect.spell(element)
        lanes = ", ".join(f"{spelled} {_spell_number(element, number)}" for number in numbers)
        return Value(self, type.with_lanes(len(numbers)), f"<{lanes}>")

    def poison(self, type: Type) -> Value:
        return Value(self, type, self.dialect.poison)

    def symbol(self, name: str) -> Value:
        """The address of a global or a function."""
        return Value(self, POINTER, f"@{name}")

    def do(self, instruction: str) -> None:
        self._lines.append(instruction)

    def compute(self, type: Type, instruction: str) -> Value:
        name = self._fresh("%v")
        self._lines.append(f"{name} = {instruction}")
        return Value(self, type, name)

    def pure(self, type: Type, instruction: str) -> Value:
        """As `compute`, but an identical earlier instruction is reused."""
        name = self._known.get(instruction)
        if name is None:
            name = self._known[instruction] = self.compute(type, instruction).name
        return Value(self, type, name)

    def allocate(self, type: str, align: int = 0) -> Value:
        """Stack memory that lasts until the function returns."""
        name = self._fresh("%s")
        self.prologue[name] = f"alloca {type}, align {align}" if align else f"alloca {type}"
        return Value(self, POINTER, name)

    def words(self, values: Sequence[Value]) -> Value:
        """A stack array of these pointers or 64-bit integers."""
        array = self.allocate(f"[{len(values)} x i64]")
        for number, value in enumerate(values):
            array.offset(WORD * number).store(value)
        return array

    def _callee(self, result: Type | None, callee: str | Value, arguments: Sequence[Value]) -> str:
        if isinstance(callee, str):
            self.module.declare(callee, result, [argument.type for argument in arguments])
            callee = self.symbol(callee)
        return f"call {self.dialect.spell(result)} {callee.name}({', '.join(map(str, arguments))})"

    def call(self, result: Type, callee: str | Value, *arguments: Value, pure: bool = False) -> Value:
        return (self.pure if pure else self.compute)(result, self._callee(result, callee, arguments))

    def call_void(self, callee: str | Value, *arguments: Value) -> None:
        self.do(self._callee(None, callee, arguments))

    def outlined(self, name: str, body: Callable[..., Value], *arguments: Value) -> Value:
        """`body(*arguments)`, as a call of a function that is defined once. It has the first one's type."""
        result = arguments[0].type
        if name not in self.module.functions:
            callee = self.module.function(name, result, [argument.type for argument in arguments])
            callee.return_(body(*callee.parameters))
        return self.call(result, name, *arguments, pure=True)

    def return_(self, value: Value | None = None) -> None:
        self.do("ret void" if value is None else f"ret {value}")
        self.do(f"{self._fresh('dead')}:")

    def leave_unless(self, condition: Value, label: str) -> None:
        """Breaks out to the label that `repeat` gave."""
        stay = self._fresh("stay")
        self.do(f"br {condition}, label %{stay}, label %{label}")
        self.do(f"{stay}:")

    @contextmanager
    def if_(self, condition: Value, rare: bool = False) -> Iterator[None]:
        then, end = self._fresh("then"), self._fresh("end")
        self.do(f"br {condition}, label %{then}, label %{end}" + (", !prof !0" if rare else ""))
        self.do(f"{then}:")
        with forgetting(self._known):
            yield
        self.do(f"br label %{end}")
        self.do(f"{end}:")

    @contextmanager
    def if_else(self, condition: Value) -> Iterator[tuple[AbstractContextManager[None], ...]]:
        """Yields a context for each branch. Both must be entered."""
        then, otherwise, end = self._fresh("then"), self._fresh("else"), self._fresh("end")

        @contextmanager
        def branch(label: str) -> Iterator[None]:
            self.do(f"{label}:")
            with forgetting(self._known):
                yield
            self.do(f"br label %{end}")

        self.do(f"br {condition}, label %{then}, label %{otherwise}")
        yield branch(then), branch(otherwise)
        self.do(f"{end}:")

    @contextmanager
    def repeat(self, is_rare: bool = False) -> Iterator[str]:
        """An endless loop, never unrolled if it `is_rare`. Yields the label after it, for `leave_unless`."""
        head, end = self._fresh("loop"), self._fresh("end")
        self.do(f"br label %{head}")
        self.do(f"{head}:")
        with forgetting(self._known):
            yield end
        self.do(f"br label %{head}" + (", !llvm.loop !1" if is_rare else ""))
        self.do(f"{end}:")

    @contextmanager
    def for_(
        self, start: Value | int, stop: Value | int, step: int = 1, empty: bool = True, is_rare: bool = False
    ) -> Iterator[Value]:
        """Counts in I64. With `empty=False` the caller promises that `start < stop`."""
        counter = Variable(start if isinstance(start, Value) else self.constant(I64, start))
        with (
            self.if_(counter.get() < stop) if empty else forgetting(self._known),
            self.repeat(is_rare) as end,
        ):
            current = counter.get()
            yield current
            following = current.binary("add nsw", step)
            counter.set(following)
            self.leave_unless(following < stop, end)

    def __str__(self) -> str:
        spell, linkage = self.dialect.spell, "" if self.exported else "internal "
        parameters = (
            " ".join(filter(None, (spell(each.type), self.attributes.get(number), each.name)))
            for number, each in enumerate(self.parameters)
        )
        head = f"define {linkage}{spell(self.result)} @{self.name}({', '.join(parameters)}) #0 {{"
        prologue = (f"{name} = {instruction}" for name, instruction in self.prologue.items())
        last = "ret void" if self.result is None else "unreachable"
        return "\n".join([head, *prologue, *self._lines, last, "}"])


class Module:
    """Functions and globals. `str` gives their IR, and declares the other functions that they call."""

    def __init__(self, dialect: Dialect = _LLVMLITE) -> None:
        self.dialect = dialect
        self.functions: dict[str, Function] = {}
        self.globals: dict[str, str] = {}  # name -> the text after "@name = "
        self.declarations: dict[str, str] = {}

    def function(
        self,
        name: str,
        result: Type | None,
        parameters: Sequence[Type],
        exported: bool = False,
        noalias: bool = False,
    ) -> Function:
        """With `noalias`, what it writes through one pointer parameter is apart from the others' memory."""
        function = self.functions[name] = Function(self, name, result, parameters)
        function.exported = exported
        if noalias:
            function.attributes = {n: "noalias" for n, type in enumerate(parameters) if type == POINTER}
        return function

    def declare(
        self, name: str, result: Type | None, parameters: Sequence[Type], attributes: str = ""
    ) -> None:
        if name not in self.declarations:
            types = ", ".join(map(self.dialect.spell, parameters))
            self.declarations[name] = f"declare {self.dialect.spell(result)} @{name}({types}) {attributes}"

    def __str__(self) -> str:
        return "\n".join(
            [
                *(f"@{name} = {text}" for name, text in self.globals.items()),
                *(text for name, text in self.declarations.items() if name not in self.functions),
                *map(str, self.functions.values()),
                "attributes #0 = { nounwind }",
                '!0 = !{!"branch_weights", i32 1, i32 2000}',
                '!1 = distinct !{!1, !{!"llvm.loop.unroll.disable"}}',
            ]
        )
