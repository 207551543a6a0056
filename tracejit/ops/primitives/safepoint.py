"""Places between the trips of a loop where compiled code can hand its state to Python.

A safepoint computes nothing. Now and then the code that runs it calls the `look` of its own caller, which may
store the state outside, run signal handlers, and have the rest of the call go on as plain Python.
"""

import enum
import sys
import traceback
from collections.abc import Callable, Collection, Iterable, Sequence
from types import FrameType
from typing import Any

from numpy.typing import NDArray

from tracejit.hlo import Computation, Instruction, Kind, Op, Shape, Spelling, callees, post_order
from tracejit.ops.building.shape_checks import require
from tracejit.ops.primitives.control import PRED, conditional
from tracejit.ops.primitives.loops import is_loop
from tracejit.ops.primitives.movement import dynamic_slice, slice_

# The global of a calling frame that has the methods `look` and `postpone`.
HANDLER = "safepoints"
# Elements that another thread may set to end a loop are read no more than this many at a time.
MAX_FLAGS = 64


class Verdict(enum.IntFlag):
    """What a look tells compiled code. It is 0 if an exception has cut the look short."""

    GO_ON = 1
    COMMIT = 2  # a later failure must not undo the writes so far
    STOP = 4  # with the exception that the look raises


def _safepoint_shape(
    token: Shape, failed: Shape, *values: Shape, site: int, rereads: bool, is_prompt: bool
) -> Shape:
    """Its token, which keeps safepoints alive and in order. Once the run has `failed`, the values are junk.

    With `rereads`, the loop must keep reading its flags from the arguments' memory. If it `is_prompt`,
    even an exception in the first trips must wait for a look.
    """
    require(token == failed == PRED, "starts with two pred[]")
    return PRED


def _spell(node: Instruction) -> Spelling:
    return Spelling("copy", node.operands[:1], node.attrs)


safepoint = Op("safepoint", Kind.OPAQUE, _safepoint_shape, lambda token, *_, **__: token, spell=_spell)


def site_numbers(nodes: Iterable[Instruction]) -> set[int]:
    """The sites of the safepoints among these instructions, and anywhere in their bodies."""
    numbers = set()
    for node in nodes:
        if node.op is safepoint:
            numbers.add(node.attrs["site"])
        elif is_loop(node) or node.op is conditional:
            numbers.update(*(site_numbers(body.instructions) for body in callees(node)))
    return numbers


def holds_safepoint(node: Instruction) -> bool:
    return bool(site_numbers([node]))


def rereads(body: Computation) -> bool:
    """Whether the loop with this body has to keep reading flags that other threads may set."""
    return any(node.op is safepoint and node.attrs["rereads"] for node in body.instructions)


def callback(site: int, idle: Collection[int]) -> Callable[..., None]:
    """A function that takes the values, and then an array for the verdict.

    The arguments whose numbers are `idle` may be written to, as the program will not read their memory again.
    """

    def look(*arrays: NDArray[Any]) -> None:
        *values, verdict = arrays
        try:
            caller = sys._getframe(1)
            caller.f_globals[HANDLER].look(caller, site, idle, values, verdict)
        finally:
            values.clear()  # a traceback must not lead to the call's memory
            del arrays, verdict

    return look


def postpone(error: BaseException) -> None:
    """Takes the exception that has cut a look short, so that the next one can raise it at the right place."""
    caller: FrameType = sys._getframe(1)
    traceback.clear_frames(error.__traceback__)
    caller.f_globals[HANDLER].postpone(caller, error)


def reads_flags(
    nodes: Sequence[Instruction], arrays: Collection[Instruction], varying: Collection[Instruction]
) -> bool:
    """Whether any of a loop's `nodes` reads the same few elements of one of these arrays in every trip."""
    moving = set(varying)
    for node in nodes:
        if not moving.isdisjoint(node.operands):
            moving.add(node)
        if not any(operand in arrays for operand in node.operands):
            continue
        if is_loop(node) or node.op is conditional:
            if any(_body_reads_flags(node, body, arrays, moving) for body in callees(node)):
                return True
        elif node.op is slice_ or node.op is dynamic_slice:
            if node.shape.size <= MAX_FLAGS and moving.isdisjoint(node.operands[1:]):
                return True
        elif any(x in arrays and x.shape.size <= MAX_FLAGS and x not in moving for x in node.operands):
            return True
    return False


def _body_reads_flags(
    node: Instruction, body: Computation, arrays: Collection[Instruction], moving: Collection[Instruction]
) -> bool:
    passed = dict(zip(body.parameters, node.operands if is_loop(node) else node.operands[1:]))
    varying = {x for x, operand in passed.items() if operand in moving}
    if is_loop(node):
        varying.update(x for x, following in zip(body.parameters, body.results) if following is not x)
    flags = post_order(result for result in body.results if result.shape == PRED)
    return reads_flags(flags, {x for x, operand in passed.items() if operand in arrays}, varying)
