"""Formulas in HLO's own semantics, written with Python's operators."""

from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from tracejit.hlo import Instruction, Op
from tracejit.ops.building.scalar_computations import spread
from tracejit.ops.primitives import elementwise as ops
from tracejit.ops.primitives.leaves import literal

T = TypeVar("T", bound="Term")


def _forward(op: Op, **attrs: Any) -> Callable[[T, Any], T]:
    return lambda a, b: a.apply(op, b, **attrs)


def _reflected(op: Op) -> Callable[[T, Any], T]:
    return lambda a, b: type(a)(op(*instructions((b, a))))


class Term:
    """An instruction with Python's operators. A number takes the other operand's shape and dtype."""

    __slots__ = ("value",)
    __array_ufunc__ = None

    def __init__(self, value: Instruction) -> None:
        self.value = value

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.value.dtype

    def apply(self, op: Op, *others: Any, **attrs: Any) -> Self:
        return type(self)(op(*instructions((self, *others)), **attrs))

    def select(self, on_true: Any, on_false: Any) -> Self:
        return type(self)(ops.select(self.value, *instructions((on_true, on_false))))

    def filled(self, number: Any) -> Self:
        """The number, in this term's shape and dtype."""
        return type(self)(spread(literal(number, self.dtype), self.value.dims))

    def to(self, dtype: DTypeLike) -> Self:
        wanted = np.dtype(dtype)
        return self if self.dtype.num == wanted.num else self.apply(ops.convert, dtype=wanted)

    def bits(self, kind: str) -> Self:
        """The same bits, as signed ("i") or unsigned ("u") integers or as floats ("f")."""
        return self.apply(ops.bitcast_convert, dtype=np.dtype(f"{kind}{self.dtype.itemsize}"))

    def copysign(self, sign: Self) -> Self:
        sign_bit = 1 << (8 * sign.dtype.itemsize - 1)
        return (abs(self).bits("u") | (sign.bits("u") & sign_bit)).bits("f")

    @property
    def parts(self) -> tuple[Self, Self]:
        """The real and imaginary parts of a complex term."""
        if self.value.op is ops.complex_:
            return type(self)(self.value.operands[0]), type(self)(self.value.operands[1])
        return self.apply(ops.real), self.apply(ops.imag)

    def with_imag(self, imag: Any) -> Self:
        """The complex term whose real part this is."""
        return self.apply(ops.complex_, imag)

    def is_nan(self) -> Self:
        return self.ne(self)

    def __neg__(self) -> Self:
        return self.apply(ops.negate)

    def __abs__(self) -> Self:
        return self.apply(ops.absolute)

    def __invert__(self) -> Self:
        return self.apply(ops.not_)

    def __rshift__(self, count: Any) -> Self:
        signed = self.dtype.kind == "i"
        return self.apply(ops.shift_right_arithmetic if signed else ops.shift_right_logical, count)

    __add__, __radd__ = _forward(ops.add), _reflected(ops.add)
    __sub__, __rsub__ = _forward(ops.subtract), _reflected(ops.subtract)
    __mul__, __rmul__ = _forward(ops.multiply), _reflected(ops.multiply)
    __truediv__, __rtruediv__ = _forward(ops.divide), _reflected(ops.divide)
    __mod__, __rmod__ = _forward(ops.remainder), _reflected(ops.remainder)
    __lshift__, __rlshift__ = _forward(ops.shift_left), _reflected(ops.shift_left)
    __and__, __rand__ = _forward(ops.and_), _reflected(ops.and_)
    __or__, __ror__ = _forward(ops.or_), _reflected(ops.or_)
    __xor__, __rxor__ = _forward(ops.xor), _reflected(ops.xor)
    eq, ne = _forward(ops.compare, direction="EQ"), _forward(ops.compare, direction="NE")
    __lt__, __gt__ = _forward(ops.compare, direction="LT"), _forward(ops.compare, direction="GT")
    __le__, __ge__ = _forward(ops.compare, direction="LE"), _forward(ops.compare, direction="GE")


def instructions(operands: Sequence[Any]) -> list[Instruction]:
    model = next(operand for operand in operands if isinstance(operand, Term))
    return [(operand if isinstance(operand, Term) else model.filled(operand)).value for operand in operands]
