"""Formulas in HLO's own semantics, written with Python's operators."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tracejit import ops
from tracejit.hlo import Instruction, Op
from tracejit.rules import moves
from tracejit.rules.known import constant_value
from tracejit.rules.trace import CURRENT

Binary = Callable[[Any, Any], "Term"]


def _both_ways(op: Op, **attrs: Any) -> tuple[Binary, Binary]:
    return lambda a, b: emit(op, a, b, **attrs), lambda a, b: emit(op, b, a, **attrs)


class Term:
    """An instruction. Operands have one shape and dtype, which a Python number takes on."""

    __slots__ = ("value",)
    __array_ufunc__ = None

    def __init__(self, value: Instruction) -> None:
        self.value = value

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.value.dtype

    def filled(self, number: Any) -> Term:
        return Term(moves.full(self.value.dims, number, self.dtype))

    def to(self, dtype: DTypeLike) -> Term:
        return self if self.dtype == dtype else emit(ops.convert, self, dtype=np.dtype(dtype))

    def bits(self, kind: str) -> Term:
        """The same bits, as signed ("i") or unsigned ("u") integers or as floats ("f")."""
        return emit(ops.bitcast_convert, self, dtype=np.dtype(f"{kind}{self.dtype.itemsize}"))

    def uniform(self) -> Term | None:
        """The one scalar that every element is a copy of, if that is plain to see."""
        value = self.value.operands[0] if self.value.op is ops.broadcast else self.value
        return Term(moves.reshape(value, ())) if value.shape.size == 1 else None

    def constant(self) -> Any:
        """The number that every element equals in every call, or None."""
        scalar = self.uniform()
        value = None if scalar is None else constant_value(scalar.value)
        return None if value is None else value.item()

    def spread(self, like: Term) -> Term:
        return Term(moves.broadcast(self.value, like.value.dims))

    def eq(self, other: Any) -> Term:
        return emit(ops.compare, self, other, direction="EQ")

    def ne(self, other: Any) -> Term:
        return emit(ops.compare, self, other, direction="NE")

    def is_nan(self) -> Term:
        return self.ne(self)

    def __neg__(self) -> Term:
        return emit(ops.negate, self)

    def __abs__(self) -> Term:
        return emit(ops.absolute, self)

    def __invert__(self) -> Term:
        return emit(ops.not_, self)

    def __rshift__(self, count: Any) -> Term:
        signed = self.dtype.kind == "i"
        return emit(ops.shift_right_arithmetic if signed else ops.shift_right_logical, self, count)

    __add__, __radd__ = _both_ways(ops.add)
    __sub__, __rsub__ = _both_ways(ops.subtract)
    __mul__, __rmul__ = _both_ways(ops.multiply)
    __truediv__, __rtruediv__ = _both_ways(ops.divide)
    __mod__, __rmod__ = _both_ways(ops.remainder)
    __lshift__, __rlshift__ = _both_ways(ops.shift_left)
    __and__, __rand__ = _both_ways(ops.and_)
    __or__, __ror__ = _both_ways(ops.or_)
    __xor__, __rxor__ = _both_ways(ops.xor)
    __lt__, __gt__ = _both_ways(ops.compare, direction="LT")[0], _both_ways(ops.compare, direction="GT")[0]
    __le__, __ge__ = _both_ways(ops.compare, direction="LE")[0], _both_ways(ops.compare, direction="GE")[0]


def _instructions(operands: tuple[Any, ...]) -> list[Instruction]:
    model = next(operand for operand in operands if type(operand) is Term)
    return [(operand if type(operand) is Term else model.filled(operand)).value for operand in operands]


def emit(op: Op, *operands: Any, **attrs: Any) -> Term:
    return Term(op(*_instructions(operands), **attrs))


def select(condition: Term, on_true: Any, on_false: Any) -> Term:
    return Term(ops.select(condition.value, *_instructions((on_true, on_false))))


def fail_if(condition: Term) -> None:
    """Have the call run as plain NumPy if any element is true, because it may raise there."""
    value = condition.value
    if value.dims:
        either = ops.computation("any", [ops.literal(False).shape] * 2, ops.or_)
        value = ops.reduce(
            value, ops.literal(False), dimensions=tuple(range(len(value.dims))), to_apply=either
        )
    known = constant_value(value)
    if known is None or known:
        CURRENT.get().fail_if(value)
