"""Chooses the axis to vectorise, and its lanes, by counting the instructions that each choice runs."""

import math
from collections import Counter
from typing import NamedTuple

from tracejit.codegen import transforms
from tracejit.codegen.accumulators import can_regroup
from tracejit.codegen.cpu.emitting.vectors import element_step, interleaved, is_uncached, small_table
from tracejit.codegen.cpu.scheduling import transposed_tiles
from tracejit.codegen.expressions import Expr
from tracejit.codegen.loop_ir import Axis, Nest, size_of
from tracejit.passes.target import Target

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
    """A nest in which one axis may have been given lanes."""

    nest: Nest
    cost: float  # roughly the instructions that the whole nest executes


def loop_order(axes: tuple[Axis, ...]) -> list[Axis]:
    """Reduced axes go inside, so that totals stay in registers."""
    return sorted(axes, key=lambda axis: axis.reduced)


def vectorise(nest: Nest, target: Target) -> Choice:
    typical = transforms.interior(nest)
    model = _Model(typical, target)
    best_place, best_lanes, cost = 0, 1, model.cost(None, 1)
    places = range(len(typical.axes))[::-1]
    for place in places[:1] if nest.is_ordered else places:
        axis = typical.axes[place]
        for lanes in model.widths(axis):
            estimate = model.cost(axis, lanes)
            if lanes > model.native_lanes:
                pays = estimate > MIN_PAIRED_COST and typical.cost < MAX_PAIRED_BODY and axis.run_lengths
                estimate = estimate / PAIRED_SPEEDUP if pays else math.inf
            if estimate < cost:
                best_place, best_lanes, cost = place, lanes, estimate
    if typical.axes and model.waits_on_totals(typical.axes[best_place], best_lanes):
        best_lanes = WAITING_VECTORS * model.register // _narrowest_total(nest)
    axes = [axis._replace(lanes=best_lanes if n == best_place else 1) for n, axis in enumerate(nest.axes)]
    return Choice(nest.with_axes(axes), (cost + model.traffic()) * nest.iterations / typical.iterations)


def _narrowest_total(nest: Nest) -> int:
    return min(x.dtype.itemsize for reduction in nest.reductions for x in reduction.values)


class _Model:
    """Estimates the instructions that a nest executes, for a choice of axis and lanes."""

    def __init__(self, nest: Nest, target: Target) -> None:
        self.nest, self.target, self.order = nest, target, loop_order(nest.axes)
        self.levels = {axis.variable: level for level, axis in enumerate(self.order, 1)}
        self.register = target.vector_bytes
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
        is_even = is_long and max(widths, default=9) <= 2 * _narrowest_total(nest)
        is_light = nest.cost <= MAX_WAITING_BODY and len(nest.reductions) == 1
        return is_even and is_light and not nest.totals_in_order

    def widths(self, axis: Axis) -> list[int]:
        if self.nest.totals_in_order and axis.reduced and axis is not self.order[-1]:
            return []  # the lanes would not be successive terms
        limit = min(self.max_lanes, axis.longest_run)
        limit = min(limit, MAX_ORDERED_LANES) if self.nest.is_ordered else limit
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

        def access(expr: Expr, is_lone_store: bool = False) -> float:
            """A lone store is one whose gaps no others fill, so it cannot be shuffled into whole vectors."""
            if counter is None or counter not in expr.variables:
                return 1
            step, count = element_step(expr, counter), registers(expr.dtype.itemsize)
            if step is None:
                if not is_lone_store and small_table(expr, counter, lanes, self.target):
                    return 4 * count
                is_far = expr.spacing(counter) >= LONG_ROW_BYTES and is_uncached(expr, counter, self.target)
                return (2 * lanes + 2) * (FAR_LANES_PENALTY if is_far else 1)
            if is_lone_store and abs(step) > 1:
                return 2 * lanes
            return count if step == 1 else count * 2 * abs(step)

        total = LOOP_OVERHEAD * sum(trips[1:])
        for (variables, itemsize), cost in self.arithmetic.items():
            total += times(variables) * cost * (registers(itemsize) if counter in variables else 1)
        turns = lanes >= transposed_tiles.DEPTH
        turned = transposed_tiles.neighbours(nest.loads, counter) if counter and turns else {}
        loads = ((x, 4 * registers(x.dtype.itemsize) if x in turned else access(x)) for x in nest.loads)
        total += sum(times(load.variables) * cost for load, cost in loads)
        grouped = {x for group in interleaved(nest.targets, counter) for x in group} if counter else ()
        total += sum(times(x.variables) * access(x, is_lone_store=x not in grouped) for x in nest.targets)
        outputs = trips[len([axis for axis in self.order if not axis.reduced])]
        for reduction in nest.reductions:
            cost = sum(node.op.cost for node in reduction.combiner.instructions)
            itemsize = max(value.dtype.itemsize for value in reduction.values)
            total += trips[-1] * max(cost * registers(itemsize), 4)  # each step waits for the last
            if vector and vector.reduced and reduction.in_order:
                steps = math.log2(lanes) * registers(itemsize) if can_regroup(reduction) else lanes
                total += trips[-1] * steps * (cost + 2)
            elif vector and vector.reduced:
                total += outputs * math.log2(lanes) * 2 * (cost + len(reduction.values))
        return total

    def traffic(self) -> float:
        """The time to move the nest's arrays through the caches, in instructions."""
        touched = {
            (access.detail, access.variables): access.dtype.itemsize
            for access in (*self.nest.loads, *self.nest.targets)
            if access.detail.space != "stack"
        }
        sizes = (
            itemsize * size_of(axis for axis in self.order if axis.variable in variables)
            for (_, variables), itemsize in touched.items()
        )
        return sum(sizes) / BYTES_PER_INSTRUCTION
