"""The loops that the tracer builds and the passes work on.

    trips, *finals = for(count, *initial), body = (index, *state) -> (stop, *following)

Operands, parameters and results line up, slot by slot, and slot 0 is the loop's own. The index counts the
trips from 0. A trip whose `stop` is true is the last, and most loops have a constant false there.
`repeat` is the same with no count. XLA's `while` becomes one of the two, and both print as one.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tracejit.hlo import Computation, Instruction, Kind, Op, Scope, Shape
from tracejit.ops.building.shape_checks import require
from tracejit.ops.evaluator import evaluate
from tracejit.ops.primitives.control import (
    PRED,
    Aliases,
    Inside,
    elements,
    enclosed,
    free_values,
    require_aliases,
    while_,
)
from tracejit.ops.primitives.leaves import constant, literal, placeholder
from tracejit.ops.primitives.structure import require_signature, tuple_

INDEX = Shape.array(np.int64)
# No loop gets this far, and a counter with at most this step would need months to.
ENDLESS, MAX_SAFE_STEP = 1 << 62, 1 << 10


def _loop_op(opcode: str, first: Shape, doc: str) -> Op:
    def infer(
        control: Shape,
        *state: Shape,
        body: Computation,
        max_trips: int | None = None,
        aliases: Aliases = None,
        turn: int | None = None,
        block_length: int | None = None,
        row_axes: tuple[int, ...] | None = None,
    ) -> Shape:
        require(control == first, f"its first operand must be {first}")
        require_signature(body, (INDEX, *state))
        returned = Shape.tuple_of((PRED, *state)).without_layout()
        require(body.root.op is tuple_ and body.root.shape == returned, f"the body must return {returned}")
        require_aliases(aliases, (INDEX, *state), returned)
        return Shape.tuple_of((INDEX, *state)).without_layout()

    def run(control: Any, *state: Any, body: Computation, **_: Any) -> tuple[Any, ...]:
        trips, stop, count = 0, False, ENDLESS if first == PRED and control else int(control)
        while trips < count and not stop:
            (stop, *following), trips = evaluate(body, trips, *state), trips + 1
            state = tuple(following)
        return np.array(trips, np.int64), *state

    return Op(opcode, Kind.STRUCTURE, infer, run, doc=doc)


# `max_trips` is a bound that a pass has proved. The trips of a loop with a `block_length` are independent.
# Each writes that many rows of each carried array, along the axis that `row_axes` lists for it.
for_ = _loop_op("for", INDEX, "Runs its body `count` times, or until it says stop.")
repeat = _loop_op("repeat", PRED, "If its first operand is true, runs its body until it says stop.")


def is_loop(node: Instruction) -> bool:
    return node.op is for_ or node.op is repeat or node.op is while_


def max_trips(loop: Instruction) -> float:
    return loop.attrs.get("max_trips", math.inf)


def has_exit(loop: Instruction) -> bool:
    """Whether its body may stop it."""
    stop = loop.attrs["body"].results[0]
    return stop.op is not constant or bool(stop.attrs["literal"])


class LoopBuilder(Scope):
    """Builds a loop whose body is what is made from now on, out of `index` and the values of `carry`."""

    def __init__(self) -> None:
        super().__init__()
        self.index = placeholder(shape=INDEX)
        self.initial: dict[Instruction, Instruction] = {}  # the first value of each phi

    def carry(self, initial: Instruction) -> Instruction:
        """The placeholder for a loop-carried value: a phi."""
        self.initial[phi := placeholder(shape=initial.shape)] = initial
        return phi

    def finish(
        self,
        control: Instruction,
        following: Mapping[Instruction, Instruction],
        inside: Inside | None = None,
        **attrs: Any,
    ) -> dict[Instruction, Instruction]:
        """Takes the next value of each phi, and gives its last. For the index those are `stop` and `trips`.

        `control` is the count of a `for`, or the flag of a `repeat`. What is not `inside`, which by default
        is this scope, is computed before the loop and passes through it unchanged.
        """
        phis = [phi for phi in self.initial if phi in following]
        results = [following.get(self.index) or literal(False), *(following[phi] for phi in phis)]
        free = free_values(results, [self.index, *phis], inside or self.contains)
        body = enclosed("body", [self.index, *phis, *free], tuple_(*results, *free))
        op, given = (
            repeat if control.shape == PRED else for_,
            {k: v for k, v in attrs.items() if v is not None},
        )
        loop = op(control, *(self.initial[phi] for phi in phis), *free, body=body, **given)
        return dict(zip([self.index, *phis], elements(loop)))


def repeated(
    count: int, initial: Sequence[Instruction], step: Callable[..., Sequence[Instruction]]
) -> list[Instruction]:
    """The state after `state = step(index, *state)` for each s64[] index below `count`."""
    if not count:
        return list(initial)
    loop = LoopBuilder()
    state = list(map(loop.carry, initial))
    following = dict(zip(state, step(loop.index, *state), strict=True))
    finals = loop.finish(literal(count, np.int64), following, max_trips=count)
    return [finals[phi] for phi in state]
