"""Interval analysis: bounds on integers and flags, with which checks are proved unnecessary."""

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any, TypeVar

import numpy as np

from tracejit import ops
from tracejit.analysis.conditions import ordering, requirements
from tracejit.hlo import Instruction, Kind, Op
from tracejit.ops.primitives.control import assume

T = TypeVar("T")
Interval = tuple[int, int]  # the least and the greatest value


@cache
def limits(dtype: np.dtype[Any]) -> Interval:
    """What an integer type can hold. A bool is 0 or 1."""
    return (0, 1) if dtype.kind == "b" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def fits(values: Iterable[int], dtype: np.dtype[Any]) -> bool:
    least, greatest = limits(dtype)
    return all(least <= value <= greatest for value in values)


def bottom_up(
    root: Instruction,
    known: dict[Instruction, T],
    sources_of: Callable[[Instruction], Sequence[Instruction]],
    combine: Callable[[Instruction, Sequence[T]], T],
) -> T:
    """A fact about `root`, combined from those about its sources. All that are found are added to `known`."""
    stack = [root]
    while stack:
        if (node := stack.pop()) in known:
            continue
        sources = sources_of(node)
        if missing := [source for source in sources if source not in known]:
            stack += [node, *missing]
        else:
            known[node] = combine(node, [known[source] for source in sources])
    return known[root]


class Ranges:
    """Finds and remembers intervals. `known` may be told those of parameters and placeholders."""

    def __init__(self) -> None:
        self.known: dict[Instruction, Interval] = {}

    def of(self, value: Instruction) -> Interval:
        """The least and the greatest that any element can be."""
        return self.known.get(value) or bottom_up(value, self.known, _sources, _interval)

    def unwrapped(self, op: Op, *operands: Instruction) -> Interval | None:
        """The bounds of an operation's true result, before it wraps round."""
        return _FORMULAS[op](*map(self.of, operands))

    def narrowed(self, value: Instruction, low: int, high: int) -> Instruction:
        """The same value, for use where the caller knows that it lies within these bounds."""
        bounds = _within(self.of(value), low, high)
        return value if bounds == self.of(value) else assume(value, low=bounds[0], high=bounds[1])

    def given(self, test: Instruction, holds: bool) -> dict[Instruction, Interval]:
        """The closer bounds that compared values have on one side of a branch."""
        closer: dict[Instruction, Interval] = {}
        for a, b, gap in filter(None, (ordering(*fact) for fact in requirements(test, holds))):
            (a_low, a_high), (b_low, b_high) = closer.get(a, self.of(a)), closer.get(b, self.of(b))
            closer[a] = _within((a_low, a_high), a_low, b_high - gap)
            closer[b] = _within((b_low, b_high), a_low + gap, b_high)
        return closer


def _sources(node: Instruction) -> tuple[Instruction, ...]:
    """The operands whose bounds decide this value's."""
    if node.op.kind is Kind.MOVEMENT:
        indexed = {ops.gather: 1, ops.dynamic_slice: 1, ops.dynamic_update_slice: 2}
        return node.operands[: indexed.get(node.op)]
    if node.op is ops.reduce:
        is_logical = node.dtype == bool and node.attrs["to_apply"].root.op in (ops.or_, ops.and_)
        return node.operands if is_logical or _is_sum(node) else ()
    traced = node.op in _FORMULAS or node.op in (
        ops.compare,
        ops.convert,
        ops.bitcast_convert,
        ops.not_,
        assume,
    )
    return node.operands if traced and all(x.dtype.kind in "biu" for x in node.operands) else ()


def _is_sum(node: Instruction) -> bool:
    if node.op is not ops.reduce or node.dtype.kind not in "iu":
        return False
    add = node.attrs["to_apply"]
    return add.root.op is ops.add and add.root.operands == tuple(add.parameters)


def _interval(node: Instruction, sources: Sequence[Interval]) -> Interval:
    found = _unwrapped(node, sources)
    return found if found and fits(found, node.dtype) else limits(node.dtype)


def _unwrapped(node: Instruction, sources: Sequence[Interval]) -> Interval | None:
    """The bounds of the true result, before it wraps round."""
    if node.op is ops.constant and node.shape.size:
        return int(node.attrs["literal"].min()), int(node.attrs["literal"].max())
    if node.op is ops.iota:
        return 0, max(node.dims[node.attrs["iota_dimension"]] - 1, 0)
    if not sources:
        return None
    if node.op is assume:
        return _within(sources[0], node.attrs["low"], node.attrs["high"])
    if _is_sum(node):
        (low, high), count = sources[0], node.operands[0].shape.size // max(node.shape.size, 1)
        return (low * count, high * count) if sources[1] == (0, 0) else None
    if node.op is ops.compare:
        return _compared(node.attrs["direction"], *sources)
    if node.op is ops.shift_right_arithmetic and sources[0][1] >> (8 * node.dtype.itemsize - 1):
        return None  # the top bit fills an unsigned number too
    if node.op is ops.not_:
        return (1 - sources[0][1], 1 - sources[0][0]) if node.dtype == bool else None
    return _FORMULAS[node.op](*sources) if node.op in _FORMULAS else _hull(*sources)


def _hull(*intervals: Interval) -> Interval:
    return min(low for low, _ in intervals), max(high for _, high in intervals)


def _within(bounds: Interval, low: int, high: int) -> Interval:
    """The common part. If there is none the code never runs, and any one number will do."""
    least = min(max(low, bounds[0]), bounds[1])
    return least, max(min(high, bounds[1]), least)


def _compared(direction: str, a: Interval, b: Interval) -> Interval:
    if direction in ("EQ", "NE"):
        always, ever = a[0] == a[1] == b[0] == b[1], a[0] <= b[1] and b[0] <= a[1]
        return (int(always), int(ever)) if direction == "EQ" else (int(not ever), int(not always))
    return _by_corners(getattr(operator, direction.lower()))(a, b)


def _by_corners(function: Callable[[int, int], int]) -> Callable[[Interval, Interval], Interval]:
    def bounds(a: Interval, b: Interval) -> Interval:
        corners = [int(function(x, y)) for x in a for y in b]
        return min(corners), max(corners)

    return bounds


def _and(a: Interval, b: Interval) -> Interval | None:
    tops = [high for low, high in (a, b) if low >= 0]
    return (int(a == b == (1, 1)), min(tops)) if tops else None


def _or(a: Interval, b: Interval) -> Interval | None:
    return (max(a[0], b[0]), (1 << max(a[1], b[1]).bit_length()) - 1) if min(a[0], b[0]) >= 0 else None


def _xor(a: Interval, b: Interval) -> Interval | None:
    return (0, either[1]) if (either := _or(a, b)) else None


def _divide(a: Interval, b: Interval) -> Interval | None:
    return _by_corners(lambda x, y: x // y if x >= 0 else -(-x // y))(a, b) if b[0] > 0 else None


def _remainder(a: Interval, b: Interval) -> Interval | None:
    return (max(min(a[0], 0), 1 - b[1]), min(max(a[1], 0), b[1] - 1)) if b[0] > 0 else None


def _shift_right(a: Interval, b: Interval) -> Interval | None:
    return _by_corners(operator.rshift)(a, b) if a[0] >= 0 and b[0] >= 0 else None


_FORMULAS: dict[Op, Callable[..., Interval | None]] = {
    ops.add: _by_corners(operator.add),
    ops.subtract: _by_corners(operator.sub),
    ops.multiply: _by_corners(operator.mul),
    ops.maximum: _by_corners(max),
    ops.minimum: _by_corners(min),
    ops.negate: lambda a: (-a[1], -a[0]),
    ops.absolute: lambda a: (max(a[0], -a[1], 0), max(-a[0], a[1])),
    ops.divide: _divide,
    ops.remainder: _remainder,
    ops.and_: _and,
    ops.or_: _or,
    ops.xor: _xor,
    ops.shift_right_arithmetic: _shift_right,
    ops.shift_right_logical: _shift_right,
    ops.select: lambda pred, a, b: a if pred[0] else _hull(a, b) if pred[1] else b,
}
