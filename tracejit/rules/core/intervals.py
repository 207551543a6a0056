"""Bounds on integer and boolean values, with which checks are proved unnecessary while tracing."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.hlo import Instruction, Kind, Op
from tracejit.rules.core.context import CURRENT

Interval = tuple[int, int]


def limits(dtype: np.dtype[Any]) -> Interval:
    return (0, 1) if dtype.kind == "b" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def interval(root: Instruction) -> Interval:
    """The least and the greatest that any element can be. A bool is 0 or 1."""
    known, stack = CURRENT.get().intervals, [root]
    while stack:
        node = stack.pop()
        if node in known:
            continue
        sources = _sources(node)
        if missing := [source for source in sources if source not in known]:
            stack += [node, *missing]
            continue
        found, (least, greatest) = _bounds(node, [known[source] for source in sources]), limits(node.dtype)
        known[node] = found if found and least <= found[0] and found[1] <= greatest else (least, greatest)
    return known[root]


def narrowed(value: Instruction, low: int, high: int) -> Instruction:
    """The same value, for use where the caller knows that it lies within these bounds."""
    least, greatest = interval(value)
    if low <= least and greatest <= high:
        return value
    copy = ops.copy(value)
    CURRENT.get().intervals[copy] = max(low, least), max(min(high, greatest), low, least)
    return copy


def always_within(value: Instruction, low: int, high: int) -> Instruction:
    """Note bounds that follow from how the value was built, and so hold wherever it is used."""
    CURRENT.get().intervals[value] = low, high
    return value


def exact(op: Op, *operands: Instruction) -> Interval | None:
    """The bounds of an operation's true result, before it wraps around."""
    return _FORMULAS[op](*map(interval, operands))


def _sources(node: Instruction) -> tuple[Instruction, ...]:
    """The operands whose bounds decide this value's."""
    if node.op.kind is Kind.MOVEMENT:
        indexed = {ops.gather: 1, ops.dynamic_slice: 1, ops.dynamic_update_slice: 2}
        return node.operands[: indexed.get(node.op)]
    if node.op is ops.reduce and node.attrs["to_apply"].root.op in (ops.or_, ops.and_) and node.dtype == bool:
        return node.operands
    if _is_sum(node):
        return node.operands
    traced = node.op in _FORMULAS or node.op in (ops.compare, ops.convert, ops.not_)
    return node.operands if traced and all(x.dtype.kind in "biu" for x in node.operands) else ()


def _is_sum(node: Instruction) -> bool:
    if node.op is not ops.reduce or node.dtype.kind not in "iu":
        return False
    add = node.attrs["to_apply"]
    return add.root.op is ops.add and add.root.operands == tuple(add.parameters)


def _bounds(node: Instruction, sources: list[Interval]) -> Interval | None:
    if node.op is ops.constant and node.shape.size:
        return int(node.attrs["literal"].min()), int(node.attrs["literal"].max())
    if node.op is ops.iota:
        return 0, max(node.dims[node.attrs["iota_dimension"]] - 1, 0)
    if not sources:
        return None
    if _is_sum(node):
        (low, high), count = sources[0], node.operands[0].shape.size // max(node.shape.size, 1)
        return (low * count, high * count) if sources[1] == (0, 0) else None
    if node.op is ops.compare:
        return _compared(node.attrs["direction"], *sources)
    if node.op is ops.not_:
        return (1 - sources[0][1], 1 - sources[0][0]) if node.dtype == bool else None
    return _FORMULAS[node.op](*sources) if node.op in _FORMULAS else _hull(*sources)


def _hull(*intervals: Interval) -> Interval:
    return min(low for low, _ in intervals), max(high for _, high in intervals)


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
    ops.shift_right_arithmetic: _shift_right,
    ops.shift_right_logical: _shift_right,
    ops.select: lambda pred, a, b: a if pred[0] else _hull(a, b) if pred[1] else b,
}
