"""Chooses the axis to vectorise, and its lanes, by counting the instructions that each choice runs."""

import math
from collections import Counter
from typing import NamedTuple

from tracejit.codegen import transforms
from tracejit.codegen.accumulators import can_regroup
from tracejit.codegen.cpu import native
from tracejit.codegen.cpu.emitting.vectors import UNCACHED_BYTES, element_step, interleaved, small_table
from tracejit.codegen.cpu.scheduling import transposed_tiles
from tracejit.codegen.expressions import Expr
from tracejit.codegen.loop_ir import Axis, Nest, Reduction
from tracejit.hlo.index import Atom

LOOP_OVERHEAD = 2
# Two vectors at a time hide each other's latency, but take twice as long to compile.
PAIRED_SPEEDUP = 1.15
MIN_PAIRED_COST, MAX_PAIRED_BODY = 2000, 800
MAX_ORDERED_LANES = 8
WAITING_VECTORS, MIN_WAITING_RUN, MAX_WAITING_BODY = 4, 1024, 8
# Beyond the first level of cache, moving this many bytes takes about as long as an instruction.
BYTES_PER_INSTRUCTION = 12
# Lanes in different long rows of an array that is not in cache defeat the prefetcher.
LONG_ROW_BYTES, FAR_LANES_PENALTY = 256, 3


class Choice(NamedTuple):
    nest: Nest
    cost: float  # roughly the instructions that the whole nest executes


def loop_order(axes: tuple[Axis, ...]) -> list[Axis]:
    """Reduced axes go inside, so that totals stay in registers."""
    return sorted(axes, key=lambda axis: axis.reduced)


def vectorise(nest: Nest) -> Choice:
    typical = transforms.interior(nest)
    model = _Model(typical)
    best, cost = (0, 1), model.cost(None, 1)
    for place, axis in reversed(list(enumerate(typical.axes))[-1 if nest.is_ordered else 0 :]):
        for lanes in model.widths(axis):
            estimate = model.cost(axis, lanes)
            if lanes > model.native_lanes:
                worthwhile = (
                    estimate > MIN_PAIRED_COST and typical.cost < MAX_PAIRED_BODY and axis.run_lengths
                )
                estimate = estimate / PAIRED_SPEEDUP if worthwhile else math.inf
            if estimate < cost:
                best, cost = (place, lanes), estimate
    if typical.axes and model.waits_on_totals(typical.axes[best[0]], best[1]):
        best = (
            best[0],
            WAITING_VECTORS
            * model.register
            // min(x.dtype.itemsize for r in nest.reductions for x in r.values),
        )
    axes = [axis._replace(lanes=best[1] if place == best[0] else 1) for place, axis in enumerate(nest.axes)]
    return Choice(nest.with_axes(axes), (cost + model.traffic()) * nest.iterations / typical.iterations)


def _combiner_cost(reduction: Reduction) -> int:
    return sum(node.op.cost for node in reduction.combiner.instructions)


def _has_far_lanes(access: Expr, counter: Atom) -> bool:
    step = abs(transforms.stride(access, counter) or 0)
    is_long = step >= LONG_ROW_BYTES and step * (counter.high - counter.low) >= UNCACHED_BYTES
    return is_long and access.detail.space == "operand"


class _Model:
    def __init__(self, nest: Nest) -> None:
        self.nest, self.order = nest, loop_order(nest.axes)
        self.levels = {axis.variable: level for level, axis in enumerate(self.order, 1)}
        self.register = native.processor().vector_bytes
        # The cost of the arithmetic with each set of counters and each element size.
        self.arithmetic: Counter[tuple[frozenset[object], int]] = Counter()
        sizes: Counter[int] = Counter()
        for expr in (*nest.computed, *nest.targets):
            itemsize = max(x.dtype.itemsize for x in (expr, *expr.operands))
            if expr.opcode != "load":
                self.arithmetic[expr.variables, itemsize] += expr.cost
            if expr.variables and (expr.dtype.kind != "b" or expr.opcode == "load"):
                sizes[itemsize] += expr.cost * itemsize
        usual = max(sizes, key=sizes.__getitem__, default=8)
        self.native_lanes = self.register // usual
        self.max_lanes = min(2 * self.native_lanes, 4 * self.register // max(sizes, default=8))

    def waits_on_totals(self, axis: Axis, lanes: int) -> bool:
        """Whether a long loop does little but wait for its totals, so that it needs more of them."""
        nest = self.nest
        is_long = axis.reduced and lanes >= self.native_lanes and axis.longest_run >= MIN_WAITING_RUN
        widths = [x.dtype.itemsize for x in nest.computed if x.variables and x.dtype.kind != "b"]
        is_even = is_long and max(widths, default=9) <= 2 * min(
            x.dtype.itemsize for r in nest.reductions for x in r.values
        )
        is_light = nest.cost <= MAX_WAITING_BODY and len(nest.reductions) == 1
        return is_even and is_light and not nest.totals_in_order

    def widths(self, axis: Axis) -> list[int]:
        if self.nest.totals_in_order and axis.reduced and axis is not self.order[-1]:
            return []  # the lanes would not be successive terms
        limit = min(
            self.max_lanes, axis.longest_run, MAX_ORDERED_LANES if self.nest.is_ordered else self.max_lanes
        )
        return [1 << power for power in range(1, limit.bit_length())][-3:]

    def cost(self, vector: Axis | None, lanes: int) -> float:
        nest, counter = self.nest, vector.variable if vector else None
        trips = [1.0]
        for axis in self.order:
            runs = axis.size / axis.longest_run
            trips.append(trips[-1] * runs * math.ceil(axis.longest_run / (lanes if axis is vector else 1)))

        def times(variables: frozenset[object]) -> float:
            return trips[max((level for each, level in self.levels.items() if each in variables), default=0)]

        def registers(itemsize: int) -> int:
            return math.ceil(lanes * itemsize / self.register)

        def access(expr: Expr, spaced: float) -> float:
            if counter is None or counter not in expr.variables:
                return 1
            step = element_step(expr, counter)
            if step is None:
                if not spaced and small_table(expr, counter, lanes):
                    return 4 * registers(expr.dtype.itemsize)
                return (2 * lanes + 2) * (FAR_LANES_PENALTY if _has_far_lanes(expr, counter) else 1)
            return (
                registers(expr.dtype.itemsize) * (1 if step == 1 else 2 * abs(step))
                if abs(step) == 1 or not spaced
                else spaced
            )

        total = LOOP_OVERHEAD * sum(trips[1:])
        for (variables, itemsize), cost in self.arithmetic.items():
            total += times(variables) * cost * (registers(itemsize) if counter in variables else 1)
        tiles = (
            transposed_tiles.neighbours(nest.loads, counter)
            if counter and lanes >= transposed_tiles.DEPTH
            else {}
        )
        total += sum(
            times(x.variables) * (4 * registers(x.dtype.itemsize) if x in tiles else access(x, 0))
            for x in nest.loads
        )
        grouped = (
            {target for group in interleaved(nest.targets, counter) for target in group} if counter else ()
        )
        total += sum(times(t.variables) * access(t, 0 if t in grouped else 2 * lanes) for t in nest.targets)
        outputs = trips[sum(not axis.reduced for axis in self.order)]
        for reduction in nest.reductions:
            cost, itemsize = (
                _combiner_cost(reduction),
                max(value.dtype.itemsize for value in reduction.values),
            )
            total += trips[-1] * max(cost * registers(itemsize), 4)  # each step waits for the last
            if vector and vector.reduced and reduction.in_order:
                steps = math.log2(lanes) * registers(itemsize) if can_regroup(reduction) else lanes
                total += trips[-1] * steps * (cost + 2)
            elif vector and vector.reduced:
                total += outputs * math.log2(lanes) * 2 * (cost + len(reduction.values))
        return total

    def traffic(self) -> float:
        touched = {
            (access.detail, access.variables): access.dtype.itemsize
            for access in (*self.nest.loads, *self.nest.targets)
            if access.detail.space != "stack"
        }
        sizes = (
            itemsize * math.prod(axis.size for axis in self.order if axis.variable in variables)
            for (_, variables), itemsize in touched.items()
        )
        return sum(sizes) / BYTES_PER_INSTRUCTION
