"""Operations that are defined by others, so that no back end needs to know them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tracejit.hlo import Computation, Instruction, Kind, Op, Shape
from tracejit.ops.evaluator import evaluate
from tracejit.ops.primitives.leaves import constant

# Takes an operation's operands and attributes, and gives an equal value, or None if no back end needs that.
Expander = Callable[..., Instruction | None]

EXPANDERS: dict[Op, Expander] = {}


def composite(
    opcode: str,
    infer: Callable[..., Shape],
    expand: Callable[..., Instruction],
    evaluate: Callable[..., Any] | None = None,
    arity: int | None = None,
    kind: Kind = Kind.OPAQUE,
    **fields: Any,
) -> Op:
    """A record that the `expansion` pass replaces. Without an evaluator, its expansion is evaluated."""
    op = Op(opcode, kind, infer, evaluate or by_expansion(expand), arity, is_composite=True, **fields)
    EXPANDERS[op] = expand
    return op


def by_expansion(expand: Expander) -> Callable[..., Any]:
    """An evaluator that expands the operation on constants, and evaluates that."""

    def evaluator(*arrays: Any, **attrs: Any) -> Any:
        expanded = expand(*(constant(literal=a) for a in arrays), **attrs)
        assert expanded is not None
        return evaluate(Computation("expanded", [], expanded))

    return evaluator


@dataclass(frozen=True, eq=False, repr=False)
class Shorthand(Op):
    """A function that HLO has no opcode for. Calling it builds its expansion."""

    def __post_init__(self) -> None:
        self.publish()

    def build(self, *operands: Instruction, **attrs: Any) -> Instruction:
        self.result_shape([operand.shape for operand in operands], attrs)
        expanded = EXPANDERS[self](*operands, **attrs)
        assert expanded is not None
        return expanded


def shorthand(
    name: str, infer: Callable[..., Shape], expand: Callable[..., Instruction], **fields: Any
) -> Op:
    op = Shorthand(name, Kind.OPAQUE, infer, by_expansion(expand), is_composite=True, **fields)
    EXPANDERS[op] = expand
    return op
