"""Operations, instructions, computations and modules. All are immutable once built."""

from __future__ import annotations

import enum
import inspect
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, NoReturn, Protocol, Self, TypeVar, overload

import numpy as np

from tracejit.hlo.shape import Shape, ShapeError


class Location(NamedTuple):
    """The line of the user's program that an instruction came from."""

    file: str
    line: int


LOCATION: ContextVar[Location | None] = ContextVar("tracejit_source", default=None)
OPS: dict[str, Op] = {}  # by the opcodes that the parser reads
_RECORDS: dict[str, Op] = {}  # all of them, for pickles
next_serial = itertools.count().__next__


@contextmanager
def from_source(source: Location | None) -> Iterator[None]:
    """What is built in this context comes from that line."""
    token = LOCATION.set(source)
    try:
        yield
    finally:
        LOCATION.reset(token)


class Kind(enum.Enum):
    """How an operation's result depends on its operands, which decides how it fuses."""

    LEAF = enum.auto()  # no operands
    ELEMENTWISE = enum.auto()
    MOVEMENT = enum.auto()  # each element is a copy of some operand's element
    REDUCTION = enum.auto()
    OPAQUE = enum.auto()  # needs whole operands in memory
    STRUCTURE = enum.auto()  # tuples and calls


class Spelling(NamedTuple):
    """An instruction as XLA's text has it."""

    opcode: str
    operands: Sequence[Instruction]
    attrs: Mapping[str, Any]


def _not_a_call(*_: Any, **__: Any) -> NoReturn:
    raise TypeError("the operation is no such call")


@dataclass(frozen=True, eq=False)
class Op:
    """Everything known about one opcode. Called on instructions it builds one, and on arrays it computes.

    `infer` takes operand shapes and `evaluate` takes NumPy arrays; both take the attributes as
    keywords. The attributes `dtype`, `sizes` and `shape` restate the result's shape, so the text
    form leaves them out.
    """

    opcode: str
    kind: Kind
    infer: Callable[..., Shape]
    evaluate: Callable[..., Any]
    arity: int | None = None
    domain: str = "biufc"  # the NumPy dtype kinds that it accepts
    cost: int = 0  # rough vector instructions per element
    ulp: int = 0  # how far a real floating-point result may be from the true value
    reads: Callable[..., Any] | None = None  # for MOVEMENT: (instruction, position, fetch) -> [Read]
    doc: str | None = None  # by default, the shape rule's docstring
    is_composite: bool = False  # an expander always replaces it, so the back ends never see it
    # The shapes that it passes to its computations, given those of its operands.
    passes: Callable[[Sequence[Shape]], Sequence[Shape]] = lambda shapes: [Shape(shapes[0].dtype)] * 2
    # For a position and the number of operands: those whose type a Python number takes there.
    partners: Callable[[int, int], Iterable[int]] = lambda at, count: range(count)
    # How the text has an instruction that XLA has no words for. None where it needs no other.
    spell: Callable[[Instruction], Spelling | None] = lambda instruction: None

    is_call: bool = False  # it runs a library's routine, on operands that are in memory
    calls_python: bool = False  # a call that Python can make, given its `call_spec`
    has_effect: bool = False  # a call that must happen exactly once, in the program's order
    is_native: bool = False  # an effect that compiled code seldom needs Python for
    may_block: bool = False  # an effect that can wait for any length of time
    routine: Callable[..., str] = _not_a_call  # the name of what it calls, given the attributes
    call_spec: Callable[..., Any] = _not_a_call  # given the number of operands, and the attributes

    # Takes the calls that are not on instructions alone. The tracer sets it, as it may trace functions.
    apply: ClassVar[Callable[[Op, Sequence[Any], Mapping[str, Any]], Any]]
    # Computes an inexact instruction on arrays with machine code. The runtime sets it, as it compiles.
    run_compiled: ClassVar[Callable[[Instruction, Sequence[Any]], Any]]

    def __post_init__(self) -> None:
        if not self.is_call:  # the text has those as `custom-call`
            OPS[self.opcode] = self
        self.publish()

    def publish(self) -> None:
        _RECORDS[self.opcode] = self
        vars(self)["__doc__"] = inspect.cleandoc(self.doc or self.infer.__doc__ or "")

    @overload
    def __call__(self, *operands: Instruction, **attrs: Any) -> Instruction: ...
    @overload
    def __call__(self, *operands: Any, **attrs: Any) -> Any: ...
    def __call__(self, *operands: Any, **attrs: Any) -> Any:
        is_plain = all(type(x) is Instruction for x in operands)
        if is_plain and not any(type(value) is list or callable(value) for value in attrs.values()):
            return self.build(*operands, **attrs)
        return Op.apply(self, operands, attrs)

    def build(self, *operands: Instruction, **attrs: Any) -> Instruction:
        shape = self.result_shape([operand.shape for operand in operands], attrs)
        return Instruction(self, shape, operands, attrs, LOCATION.get())

    def result_shape(self, operands: Sequence[Shape], attrs: Mapping[str, Any]) -> Shape:
        try:
            if self.arity is not None and len(operands) != self.arity:
                raise ShapeError(f"takes {self.arity} operands")
            if self.kind not in (Kind.STRUCTURE, Kind.LEAF) and any(s.elements is not None for s in operands):
                raise ShapeError("takes arrays, not tuples")
            return self.infer(*operands, **attrs)
        except ShapeError as error:
            raise ShapeError(f"{self.opcode}({', '.join(map(str, operands))}): {error}") from None

    def __repr__(self) -> str:
        return self.opcode

    def __reduce__(self) -> tuple[Any, ...]:
        """Records are compared by identity, so a pickle must not copy one."""
        return _record, (self.opcode,)


def _record(opcode: str) -> Op:
    return _RECORDS[opcode]


@dataclass(slots=True, eq=False, repr=False)
class Instruction:
    """One value in a graph. Attributes are hashable, except for a constant's `literal` array."""

    op: Op
    shape: Shape
    operands: tuple[Instruction, ...]
    attrs: Mapping[str, Any]
    source: Location | None = None
    sites: int = 0  # a bit for each check that it is the flag of. Only this can grow: see `analysis.sites`
    # Tells what was built inside a loop or a branch from what was there before.
    serial: int = field(default_factory=next_serial)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.shape.dtype

    @property
    def dims(self) -> tuple[int, ...]:
        return self.shape.dims

    def with_operands(self, operands: Iterable[Instruction]) -> Instruction:
        """The same operation on other values of the same shapes."""
        new = tuple(operands)
        if new == self.operands:
            return self
        return Instruction(self.op, self.shape, new, self.attrs, self.source, self.sites)

    def key(self) -> Hashable:
        """Equal for instructions that do the same thing to their operands."""
        return (
            self.op.opcode,
            self.shape,
            tuple((name, _key(self.attrs[name])) for name in sorted(self.attrs)),
        )

    def __repr__(self) -> str:
        return f"<{self.shape} {self.op.opcode}>"


def _key(attribute: Any) -> Hashable:
    if isinstance(attribute, np.ndarray):
        return attribute.tobytes()
    return attribute.key if isinstance(attribute, Computation) else attribute


class _HasOperands(Protocol):
    @property
    def operands(self) -> Sequence[Self]: ...


_Node = TypeVar("_Node", bound=_HasOperands)


def post_order(roots: Iterable[_Node]) -> list[_Node]:
    """The roots and all that they depend on, operands first."""
    order: list[_Node] = []
    seen: set[_Node] = set()
    stack: list[tuple[_Node | None, Any]] = [(None, iter(roots))]
    while stack:
        user, operands = stack[-1]
        for operand in operands:
            if operand not in seen:
                seen.add(operand)
                stack.append((operand, iter(operand.operands)))
                break
        else:
            stack.pop()
            if user is not None:
                order.append(user)
    return order


class Computation:
    """A function from `parameters` to `root`. `instructions` is the order of execution."""

    def __init__(
        self,
        name: str,
        parameters: Iterable[Instruction],
        root: Instruction,
        instructions: Iterable[Instruction] | None = None,
    ) -> None:
        self.name = name
        self.parameters = tuple(parameters)
        self.root = root
        self.analyses: dict[object, Any] = {}  # what passes have worked out, by the function that did
        self.instructions = (
            post_order([*self.parameters, root]) if instructions is None else list(instructions)
        )

    @property
    def results(self) -> tuple[Instruction, ...]:
        """The operands of a root tuple, or else the root alone."""
        return self.root.operands if self.root.op.opcode == "tuple" else (self.root,)

    @cached_property
    def key(self) -> Hashable:
        """Equal for computations that differ only in names and source lines."""
        position = {instruction: number for number, instruction in enumerate(self.instructions)}
        body = tuple((i.key(), tuple(position[operand] for operand in i.operands)) for i in self.instructions)
        return body, position[self.root]

    def __repr__(self) -> str:
        return f"<computation {self.name}>"


@dataclass(frozen=True, eq=False)
class Module:
    """A whole program. Its parameters are arrays, and its results are `entry.results`.

    A parameter's memory is described by its shape's layout or, where that cannot say it, by its
    `strides` attribute.
    """

    name: str
    entry: Computation
    # Result number -> the parameter whose memory must hold that result when the program ends.
    aliases: Mapping[int, int] = field(default_factory=dict)
    # Result number -> its minor-to-major layout, where that is not C order and it has no alias.
    layouts: Mapping[int, tuple[int, ...]] = field(default_factory=dict)
    # The number of a pred[] result. When it is true the run has failed, and changes no parameter.
    failure: int | None = None
