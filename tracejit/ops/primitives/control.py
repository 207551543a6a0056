"""Branches, XLA's `while`, checks and assumptions, and what encloses instructions as a body.

XLA hands each of their computations one tuple. Here they take its elements as separate operands, so
that a body looks like an entry computation, and they always return a tuple.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tracejit.hlo import Computation, Instruction, Kind, Op, Shape
from tracejit.hlo.module import Spelling
from tracejit.ops.building.shape_checks import alone, require, require_kind
from tracejit.ops.evaluator import evaluate
from tracejit.ops.primitives.leaves import constant, parameter, placeholder
from tracejit.ops.primitives.structure import get_tuple_element, require_signature, tuple_

PRED = Shape.array(bool)
# For each result of a body, the parameter whose memory it ends in, or -1. A pass works these out.
Aliases = tuple[int, ...] | None
Inside = Callable[[Instruction], bool]


def require_aliases(aliases: Aliases, parameters: Sequence[Shape], results: Shape) -> None:
    if aliases is not None:
        require(len(aliases) == len(results.arrays), "needs one alias for each result")
        require(all(-1 <= number < len(parameters) for number in aliases), "an alias names no parameter")


def _while_shape(
    *state: Shape,
    condition: Computation,
    body: Computation,
    max_trips: int | None = None,
    aliases: Aliases = None,
    turn: int | None = None,
    block_length: int | None = None,
    row_axes: tuple[int, ...] | None = None,
) -> Shape:
    """Replaces the state by the tuple `body(*state)` for as long as `condition(*state)` holds.

    The optional attributes are hints that only the printer sets. The compiler works them out again.
    """
    require_signature(condition, state)
    require_signature(body, state)
    shape = Shape.tuple_of(state).without_layout()
    require(condition.root.shape == PRED, "the condition must return pred[]")
    require(body.root.op is tuple_ and body.root.shape == shape, f"the body must return the tuple {shape}")
    return shape


def _while(*state: Any, condition: Computation, body: Computation, **_: Any) -> tuple[Any, ...]:
    while evaluate(condition, *state):
        state = evaluate(body, *state)
    return state


def _conditional_shape(
    pred: Shape,
    *operands: Shape,
    true_computation: Computation,
    false_computation: Computation,
    aliases: Aliases = None,
    turn: int | None = None,
) -> Shape:
    """The tuple that one of two computations gives, as `pred` chooses. Both take all other operands."""
    require(pred == PRED, "the condition must be pred[]")
    for branch in (true_computation, false_computation):
        require_signature(branch, operands)
        require(branch.root.op is tuple_, f"{branch.name} must return a tuple")
    require(true_computation.root.shape == false_computation.root.shape, "the branches' results differ")
    require_aliases(aliases, operands, true_computation.root.shape)
    return true_computation.root.shape


def _conditional(
    pred: Any, *operands: Any, true_computation: Computation, false_computation: Computation, **_: Any
) -> Any:
    return evaluate(true_computation if pred else false_computation, *operands)


def _check_shape(failed: Shape, *, turn: int | None = None) -> Shape:
    require(failed == PRED, "takes pred[]")
    return PRED


def _spell_check(node: Instruction) -> Spelling:
    return Spelling("copy", node.operands, {"check": 1, **node.attrs})


def _assume_shape(x: Shape, *, low: int, high: int) -> Shape:
    """Its operand, whose elements lie within these bounds wherever the program uses the result.

    Elsewhere the result is junk, so it may be computed early. Nothing follows for other uses of the operand.
    """
    require_kind(x, "biu")
    return x.without_layout()


def _spell_assume(node: Instruction) -> Spelling:
    return Spelling("copy", node.operands, node.attrs)


assume = Op("assume", Kind.ELEMENTWISE, _assume_shape, lambda x, **_: x, 1, "biu", spell=_spell_assume)
while_ = Op("while", Kind.STRUCTURE, _while_shape, _while, passes=list, partners=alone)
conditional = Op(
    "conditional",
    Kind.STRUCTURE,
    _conditional_shape,
    _conditional,
    passes=lambda shapes: shapes[1:],
    partners=alone,
)
# Its operand, which makes the module fail if it is true. Compiled code stops there and then.
# Checks, and the loops and branches that hold some, run in the order of their `turn`.
check = Op("check", Kind.OPAQUE, _check_shape, lambda failed, **_: failed, 1, "b", spell=_spell_check)


def elements(node: Instruction) -> list[Instruction]:
    """The arrays of a tuple."""
    return [get_tuple_element(node, index=index) for index in range(len(node.shape.elements or ()))]


def build_conditional(
    pred: Instruction, if_true: Sequence[Instruction], if_false: Sequence[Instruction], inside: Inside
) -> list[Instruction]:
    """One of two lists of values. What is `inside` is computed only if its branch is taken."""
    free = free_values([*if_true, *if_false], [], inside)
    then = enclosed("then", free, tuple_(*if_true))
    otherwise = enclosed("otherwise", free, tuple_(*if_false))
    return elements(conditional(pred, *free, true_computation=then, false_computation=otherwise))


def inlined(computation: Computation, arguments: Sequence[Instruction]) -> list[Instruction]:
    """A computation's results, as new instructions on these arguments."""
    values = copies(computation, arguments)
    return [values[result] for result in computation.results]


def copies(computation: Computation, arguments: Sequence[Instruction]) -> dict[Instruction, Instruction]:
    """For each instruction of a computation, a new one that works on these arguments."""
    values = dict(zip(computation.parameters, arguments, strict=True))
    for node in computation.instructions:
        if node not in values:
            operands = tuple(values[operand] for operand in node.operands)
            values[node] = Instruction(node.op, node.shape, operands, node.attrs, node.source, node.sites)
    return values


def free_values(
    roots: Sequence[Instruction], bound: Sequence[Instruction], inside: Inside
) -> list[Instruction]:
    """What the roots read from outside, apart from scalar constants and the `bound` values."""
    free: list[Instruction] = []
    seen, stack = set(bound), list(reversed(roots))
    while stack:
        node = stack.pop()
        if node in seen or (node.op is constant and not node.dims):
            continue
        seen.add(node)
        # A tuple cannot be an operand, so its elements go wherever it is.
        whole = node.operands[0] if node.op is get_tuple_element else node
        if node.op is parameter or node.op is placeholder or not inside(whole):
            free.append(node)
        else:
            stack += reversed(node.operands)
    return free


def enclosed(
    name: str,
    inputs: Sequence[Instruction],
    root: Instruction,
    known: Mapping[Instruction, Instruction] | None = None,
) -> Computation:
    """The computation of `root` from `inputs`, with `known` replacements for its other free values."""
    parameters = [parameter(number=number, shape=x.shape.without_layout()) for number, x in enumerate(inputs)]
    values, stack = {**(known or {}), **dict(zip(inputs, parameters))}, [root]
    while stack:
        node = stack.pop()
        if node in values:
            continue
        if missing := [operand for operand in node.operands if operand not in values]:
            stack += [node, *reversed(missing)]
        else:
            values[node] = node.with_operands(values[operand] for operand in node.operands)
    return Computation(name, parameters, values[root])
