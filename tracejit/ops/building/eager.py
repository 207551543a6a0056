"""Operations as users call them: on arrays and numbers, with lists and Python functions as attributes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tracejit.errors import a_or_an
from tracejit.hlo import Computation, Instruction, Kind, Op, Shape, ShapeError, attributes
from tracejit.hlo.window import Window, WindowAxis
from tracejit.ops.building.scalar_computations import spread, without_branches
from tracejit.ops.evaluator import evaluate
from tracejit.ops.primitives.leaves import constant
from tracejit.ops.primitives.movement import Triples
from tracejit.ops.primitives.structure import computation, tuple_

# The computation that a Python function stands for, given its parameters' shapes.
Trace = Callable[[Callable[..., Any], Sequence[Shape]], Computation]

_NUMBERS = (bool, int, float, complex)


def apply(op: Op, operands: Sequence[Any], attrs: Mapping[str, Any], trace: Trace) -> Any:
    """An instruction if an operand is one or `op` takes none, and otherwise the operation's value."""
    numbers = {at: x for at, x in enumerate(operands) if type(x) in _NUMBERS}
    nodes = [as_instruction(x) for x in _unless(numbers, operands)]
    for at, dtype in number_dtypes(op, nodes, numbers).items():
        nodes[at] = constant(literal=np.array(numbers[at], dtype))
    node = build(op, nodes, attrs, trace)
    if op.kind is Kind.LEAF or _has_instruction(tuple(operands)):
        return node
    return _owned(evaluate(Computation(op.opcode, [], node)))


def _unless(numbers: Mapping[int, Any], operands: Sequence[Any]) -> list[Any]:
    """Zeros stand in for the numbers, which may not fit their default types."""
    return [type(x)() if at in numbers else x for at, x in enumerate(operands)]


def _has_instruction(value: Any) -> bool:
    return any(map(_has_instruction, value)) if type(value) is tuple else type(value) is Instruction


def as_instruction(value: Any) -> Instruction:
    if type(value) is tuple:
        return tuple_.build(*map(as_instruction, value))
    return value if type(value) is Instruction else constant(literal=np.asarray(value))


def _owned(value: Any) -> Any:
    """Results are new and in C order, and those with no dimensions are NumPy's scalars."""
    if isinstance(value, tuple):
        return tuple(map(_owned, value))
    return np.array(value, order="C") if value.ndim else value[()]


def number_dtypes(op: Op, operands: Sequence[Instruction], numbers: Any) -> dict[int, np.dtype[Any]]:
    """The type of each operand that is a Python number: that of its partner, unless that is a lower kind."""
    dtypes = {}
    for at in numbers:
        partners = [n for n in op.partners(at, len(operands)) if operands[n].shape.elements is None]
        typed = [n for n in partners if n not in numbers][:1] or partners
        dtypes[at] = max((operands[n].dtype for n in (*typed, at)), key=_rank_of_kind)
    return dtypes


def _rank_of_kind(dtype: np.dtype[Any]) -> int:
    return {"b": 0, "i": 1, "u": 1, "c": 3}.get(dtype.kind, 2)


def build(op: Op, operands: Sequence[Instruction], attrs: Mapping[str, Any], trace: Trace) -> Instruction:
    """Builds an instruction from what a user passes: scalars are broadcast, and functions traced."""
    if problem := attributes.mismatch(op, attrs):
        raise TypeError(problem)
    if op.kind is Kind.ELEMENTWISE:
        dims = max((x.dims for x in operands), key=len, default=())
        operands = [x if x.dims or x.shape.elements is not None else spread(x, dims) for x in operands]
    given = {name: _attribute(op, name, value) for name, value in attrs.items()}
    for name in attributes.computation_attributes(op):
        if name in given and not isinstance(given[name], Computation):
            given[name] = _computation(op, given[name], [x.shape.without_layout() for x in operands], trace)
    return op.build(*operands, **given)


def _attribute(op: Op, name: str, value: Any) -> Any:
    if name == "dtype":
        return np.dtype(value)
    value = value if name == "literal" else _plain(value)
    wanted = attributes.declared(op)[name].annotation
    if wanted == Window and type(value) is tuple:  # tracing turns its named tuples into plain ones
        return tuple(WindowAxis(*x) if np.shape(x) == np.shape(WindowAxis()) else x for x in value)
    if wanted == Triples and not (
        type(value) is tuple and all(_are_integers(x) and len(x) == 3 for x in value)
    ):
        raise TypeError(f"{op.opcode}: {name} must have three integers for each dimension, not {value!r}")
    if (wanted is int and type(value) is not int) or (wanted == tuple[int, ...] and not _are_integers(value)):
        kind = "an integer" if wanted is int else "a sequence of integers"
        raise TypeError(f"{op.opcode}: {name} must be {kind}, not {value!r}")
    return value


def _are_integers(value: Any) -> bool:
    return type(value) is tuple and all(type(item) is int for item in value)


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    return tuple(map(_plain, value)) if type(value) in (tuple, list, range) else value


def _computation(op: Op, function: Any, operands: Sequence[Shape], trace: Trace) -> Computation:
    if not callable(function):
        raise TypeError(f"{op.opcode} needs a function or a computation, not {a_or_an(type(function))}")
    if not operands and op.kind is not Kind.STRUCTURE:
        raise ShapeError(f"{op.opcode} needs operands")
    shapes = op.passes(operands)
    made = (
        computation(function.opcode, shapes, function)
        if isinstance(function, Op)
        else trace(function, shapes)
    )
    return made if op.kind is Kind.STRUCTURE else without_branches(made)
