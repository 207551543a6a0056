"""Terms whose constants the trace can work out, and the checks that make a call fail."""

from __future__ import annotations

from typing import Any

from tracejit import ops
from tracejit.hlo import Op
from tracejit.ops.building import terms
from tracejit.reasons import Reason
from tracejit.rules.core import moves
from tracejit.rules.core.context import CURRENT
from tracejit.rules.core.intervals import interval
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


def emit(op: Op, *operands: Any, **attrs: Any) -> Term:
    """Apply an operation. A Python number takes the shape and dtype of the first term."""
    return Term(op(*terms.instructions(operands), **attrs))


select = Term.select


def fail_if(condition: Term, reason: Reason | None = None) -> None:
    """Have the call run as plain NumPy if any element is true, because it may raise there."""
    value = condition.value
    if not interval(value)[1]:
        return
    if value.dims:
        either = ops.computation("any", [ops.literal(False).shape] * 2, ops.or_)
        value = ops.reduce(
            value, ops.literal(False), dimensions=tuple(range(len(value.dims))), to_apply=either
        )
    known = constant_value(value)
    if known is None or known:
        CURRENT.get().fail_if(value, reason)
