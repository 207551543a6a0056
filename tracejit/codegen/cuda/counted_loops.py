"""Recognises loops whose number of trips is known when they start, so that the host need not keep asking."""

from typing import NamedTuple

from tracejit import ops
from tracejit.hlo import Instruction
from tracejit.ops.primitives.control import inlined
from tracejit.passes.inspection.access import origin
from tracejit.passes.rewriting.bodies import is_invariant
from tracejit.passes.rewriting.patterns import uniform_value

_MIRRORED = {"LT": "GT", "LE": "GE", "GT": "LT", "GE": "LE"}


class Count(NamedTuple):
    """Each trip ends by testing `counter + offset` against a limit, and adds `step` to the counter."""

    counter: int  # which carried value it is
    step: int
    offset: int
    limit: int
    limit_slot: int | None  # the carried value that is the limit, if that is no constant
    is_strict: bool

    def trips(self, start: int, limit: int) -> int | None:
        """For a loop that is entered. None if the counter would wrap round."""
        sign = 1 if self.step > 0 else -1
        last = limit - sign if self.is_strict else limit
        passes = max(sign * (last - start - self.offset) // abs(self.step) + 1, 0)
        tested = start + self.offset, start + self.offset + passes * self.step
        return passes + 1 if all(abs(value) < 1 << 63 for value in tested) else None


def _opened(value: Instruction) -> Instruction:
    """The operation that gives a value, as if nothing had been fused."""
    while True:
        node, number = origin(value)
        if node.op is ops.fusion:
            value = inlined(node.attrs["calls"], node.operands)[number]
        elif node.op is ops.copy:
            value = node.operands[0]
        else:
            return value


def constant(value: Instruction) -> int | None:
    return uniform_value(_opened(value))


def _shifted(value: Instruction) -> tuple[int | None, int]:
    """A value as a carried one plus a constant."""
    offset, value = 0, _opened(value)
    while value.op in (ops.add, ops.subtract):
        left, right = value.operands
        if value.op is ops.add and constant(left) is not None:
            left, right = right, left
        if (amount := constant(right)) is None:
            break
        offset, value = offset + (amount if value.op is ops.add else -amount), _opened(left)
    return value.attrs["number"] if value.op is ops.parameter else None, offset


def find(loop: Instruction) -> Count | None:
    results = loop.attrs["body"].results
    test = _opened(results[loop.attrs["condition"].root.attrs["number"]])
    is_comparison = test.op is ops.compare and test.attrs["direction"] in _MIRRORED
    if not is_comparison or test.operands[0].dtype != "i8":
        return None
    written = test.attrs["direction"]
    for (moving, fixed), direction in ((test.operands, written), (test.operands[::-1], _MIRRORED[written])):
        (counter, offset), (slot, shift), limit = _shifted(moving), _shifted(fixed), constant(fixed)
        if counter is None or (limit is None and (slot is None or shift or not is_invariant(loop, slot))):
            continue
        following, step = _shifted(results[counter])
        if following == counter and step and (step > 0) == (direction[0] == "L"):
            return Count(counter, step, offset, limit or 0, limit_slot=slot, is_strict=direction[1] == "T")
    return None
