"""Bounds on a count that loops and branches only add constants to."""

from math import inf
from typing import NamedTuple

from tracejit import ops
from tracejit.hlo import Computation, Instruction


class _Tally(NamedTuple):
    """From `least` to `most` more than `base`, or than zero."""

    base: Instruction | None
    least: float = 0
    most: float = 0

    def plus(self, least: float, most: float) -> "_Tally":
        return _Tally(self.base, self.least + least, self.most + most)


def bounds(count: Instruction) -> tuple[float, float]:
    """They hold unless the call fails. A loop that seems to have no `break` is taken to run to its end."""
    base, least, most = _Tallies().of(count)
    return (least, most) if base is None else (0, inf)


class _Tallies:
    def __init__(self) -> None:
        self._known: dict[Instruction, _Tally] = {}

    def of(self, node: Instruction) -> _Tally:
        if node not in self._known:
            self._known[node] = self._work_out(node) or _Tally(node)
        return self._known[node]

    def _work_out(self, node: Instruction) -> _Tally | None:
        if node.op is ops.constant:
            return _Tally(None, int(node.attrs["literal"]), int(node.attrs["literal"]))
        if node.op is ops.add and (step := self.of(node.operands[1])).base is None:
            return self.of(node.operands[0]).plus(step.least, step.most)
        if node.op is ops.select:
            return _either(*map(self.of, node.operands[1:]))
        if node.op is not ops.get_tuple_element:
            return None
        (whole,), number = node.operands, node.attrs["index"]
        if whole.op is ops.conditional:
            sides = (whole.attrs[f"{side}_computation"].results[number] for side in ("true", "false"))
            return _either(*(self._outside(self.of(side), whole.operands[1:]) for side in sides))
        return self._after_loop(whole, number) if whole.op is ops.while_ else None

    def _outside(self, inner: _Tally, operands: tuple[Instruction, ...]) -> _Tally | None:
        if inner.base is None or inner.base.op is not ops.parameter:
            return inner if inner.base is None else None
        return self.of(operands[inner.base.attrs["number"]]).plus(inner.least, inner.most)

    def _after_loop(self, loop: Instruction, number: int) -> _Tally | None:
        body: Computation = loop.attrs["body"]
        last = self.of(body.results[number])
        if last.base is None or last.base.op is not ops.parameter:
            return None
        each = self.of(body.results[last.base.attrs["number"]])
        if each.base is not last.base or (once := self._outside(last, loop.operands)) is None:
            return None
        earlier = loop.attrs.get("max_trips", inf) - 1
        goes_on = body.results[loop.attrs["condition"].root.attrs["number"]]
        goes_on = goes_on.operands[0] if goes_on.op is ops.and_ else goes_on
        is_counted = earlier < inf and goes_on.op is ops.compare and goes_on.operands[1].op is ops.constant
        return once.plus(each.least * earlier if is_counted else 0, each.most and each.most * earlier)


def _either(a: _Tally | None, b: _Tally | None) -> _Tally | None:
    if a is None or b is None or a.base is not b.base:
        return None
    return _Tally(a.base, min(a.least, b.least), max(a.most, b.most))
