"""Terms whose constants the trace can work out, and the checks that make a call fail."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tracejit import ops
from tracejit.hlo import Op
from tracejit.ops.building import terms
from tracejit.reasons import Reason
from tracejit.rules.core import moves
from tracejit.rules.core.context import CURRENT, interval
from tracejit.rules.core.partial_evaluation import constant_value


class Term(terms.Term):
    """A term that can use what the current trace knows."""

    __slots__ = ()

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
        """This term, broadcast to the shape of another."""
        return Term(moves.broadcast(self.value, like.value.dims))

    def reduced(self, op: Op, start: Any, axes: Sequence[int] | None = None) -> Term:
        """The elements combined by an operation, along these axes or else all."""
        first = ops.literal(start, self.dtype)
        along = tuple(range(len(self.value.dims)) if axes is None else axes)
        combine = ops.computation(op.opcode, [first.shape] * 2, op)
        return Term(ops.reduce(self.value, first, dimensions=along, to_apply=combine))


def emit(op: Op, *operands: Any, **attrs: Any) -> Term:
    """Apply an operation. A Python number takes the shape and dtype of the first term."""
    return Term(op(*terms.instructions(operands), **attrs))


select = Term.select


def fail_if(condition: Term, reason: Reason) -> None:
    """Have the call run as plain NumPy if any element is true, because it may raise there."""
    if not interval(condition.value)[1]:
        return
    value = condition.reduced(ops.or_, False).value if condition.value.dims else condition.value
    known = constant_value(value)
    if known is None or known:
        CURRENT.get().fail_if(value, reason)
