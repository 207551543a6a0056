"""Builds a nest's loops, split at the edges of pads, rolls and joins so that the interior has no tests."""

import math
from collections.abc import Sequence

from tracejit.codegen import transforms
from tracejit.codegen.cpu.scheduling.vectorise import loop_order
from tracejit.codegen.loop_ir import Axis, Loop, Nest, Reduce, Statement

# An edge this narrow runs one element at a time, tests and all, rather than in yet more copies of the body.
MAX_EDGE = 4
# Any other split has to leave no more than this share of the work.
SPLIT_GAIN = 0.8
# All the splits of a nest add at most this much code. Without a limit, n rolls make n bodies of size n.
MAX_GROWTH = 6000


def statements(nest: Nest) -> list[Statement]:
    return _build(nest.with_axes(()), loop_order(nest.axes), MAX_GROWTH, reducing=False)


def _build(body: Nest, axes: Sequence[Axis], growth: float, reducing: bool) -> list[Statement]:
    if not body.stores and not body.reductions:
        return []
    if body.reductions and not reducing and all(axis.reduced for axis in axes):
        terms = math.prod(math.ceil(axis.longest_run / axis.lanes) for axis in axes)
        lanes = max((axis.lanes for axis in axes), default=1)
        return [Reduce(body.reductions, _build(body, axes, growth, reducing=True), lanes, terms)]
    if not axes:
        return [body]
    built: list[Statement] = []
    for axis, part, allowed in _split(body, axes[0], growth):
        inner = _build(part, axes[1:], allowed, reducing)
        built += inner if not inner or (axis.size == 1 and axis.window is None) else [Loop(axis, inner)]
    return built


def _split(body: Nest, axis: Axis, growth: float) -> list[tuple[Axis, Nest, float]]:
    """The regions along one axis, each with the growth that is left for its inner loops."""
    if not (halves := transforms.halves(body, axis)):
        return [(axis._replace(lanes=min(axis.lanes, 1 << axis.size.bit_length() - 1)), body, growth)]
    remaining = sum(half.size * part.cost for half, part in halves) / (axis.size * body.cost)
    has_idle_half = any(not part.stores and not part.reductions for _, part in halves)
    pays = (axis.lanes > 1 and axis.size > MAX_EDGE) or remaining < SPLIT_GAIN or has_idle_half
    left = growth + body.cost - sum(part.cost for _, part in halves)
    if not pays or (left < 0 and remaining >= SPLIT_GAIN):
        return [(axis._replace(lanes=1), body, growth)]
    return [
        region
        for half, part in halves
        for region in _split(part, half, left * (0.1 + 0.8 * half.size / axis.size))
    ]
