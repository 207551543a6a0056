"""The running totals of a reduction, held in registers."""

from collections.abc import Sequence
from math import inf
from typing import TypeVar

from tracejit import ops
from tracejit.codegen.expressions import Expr
from tracejit.codegen.llvm import Value, Variable
from tracejit.codegen.loop_ir import UNUSED, Reduction
from tracejit.codegen.value_emitter import Values
from tracejit.hlo import Instruction
from tracejit.hlo.index import Atom
from tracejit.ops.primitives.reduction import plain_operation

T = TypeVar("T")


class Accumulator:
    """The totals of one reduction, in one lane or several. A long float sum is compensated."""

    def __init__(
        self, values: Values, reduction: Reduction, lanes: int, terms: int, counter: Atom | None = None
    ) -> None:
        """`counter` is that of the only loop that adds to it, if there is just one."""
        self.ascending = counter and _ascending_test(reduction, counter)
        self.values, self.reduction, self.combiner = values, reduction, reduction.combiner
        self.identities = [values[initial].splat(lanes) for initial in reduction.initial]
        self.totals = [Variable(identity) for identity in self.identities]
        carries = reduction.is_float_sum and terms > reduction.run_length and not reduction.in_order
        self.carried = Variable(self.identities[0]) if carries else None

    def add(self, terms: Sequence[Value], fresh: Value | None = None) -> None:
        """Adds the lanes that are `fresh`. If they outnumber the totals' one lane, they go in order."""
        if terms[0].type.lanes > self.identities[0].type.lanes:
            for lane in range(terms[0].type.lanes):
                self._step([term.lane(lane) for term in terms], None if fresh is None else fresh.lane(lane))
            return
        if self.ascending and terms[0].type.lanes == self.identities[0].type.lanes:
            self._step(terms, fresh, self.ascending)
            return
        padded = []
        for term, identity in zip(terms, self.identities):
            count, lanes = term.type.lanes, identity.type.lanes
            blank = identity.lane(0).splat(count) if count < lanes else identity
            term = term if fresh is None else fresh.select(term, blank)
            if count == 1:
                term = identity.insert(0, term)
            elif count < lanes:
                term = term.shuffle([min(lane, count) for lane in range(lanes)], blank)
            padded.append(term)
        self._step(padded, None)

    def _step(self, terms: Sequence[Value], fresh: Value | None, true: Instruction | None = None) -> None:
        old = [total.get() for total in self.totals]
        combined = self.values.combine(self.combiner, [*old, *terms], true)
        for total, kept, new in zip(self.totals, old, combined):
            total.set(new if fresh is None else fresh.select(new, kept))

    def carry(self) -> None:
        """Kahan's step: what rounding drops from this run starts the next."""
        if self.carried is not None:
            before, run = self.carried.get(), self.totals[0].get()
            after = before + run
            lost = run - (after - before)
            self.carried.set(after)
            self.totals[0].set((lost.intrinsic("fabs") < inf).select(lost, self.identities[0]))

    def finish(self, across_lanes: bool) -> list[Value]:
        totals = [total.get() for total in self.totals]
        if self.carried is not None:
            totals = [self.carried.get() + totals[0]]
        while across_lanes and (half := totals[0].type.lanes // 2):
            halves = [total.shuffle(range(start, start + half)) for start in (0, half) for total in totals]
            totals = self.values.combine(self.combiner, halves)
        return totals

    def by_target(self, totals: Sequence[T]) -> dict[Expr, T]:
        """Leaves out the totals that nothing needs."""
        return {target: x for target, x in zip(self.reduction.targets, totals) if target is not UNUSED}


def _ascending_test(reduction: Reduction, counter: Atom) -> Instruction | None:
    """An argmax's test that its position so far is before the new one, where the loop's order proves it."""
    position, start, combiner = reduction.values[-1], reduction.initial[-1], reduction.combiner
    if len(reduction.values) != 2 or position.opcode != "index" or start.opcode != "constant":
        return None
    places, chosen = combiner.parameters[1::2], combiner.results[1]
    rises = position.index.terms.keys() == {counter} and position.index.terms[counter] > 0
    is_choice = chosen.op is ops.select and chosen.operands[1:] == places
    if not (rises and is_choice and start.number < position.index.low):
        return None
    tests = (x for x in combiner.instructions if x.op is ops.compare and x.operands == places)
    return next((test for test in tests if test.attrs["direction"] == "LT"), None)


def can_regroup(scan: Reduction) -> bool:
    """Whether a scan's results are the same however its steps are bracketed."""
    operation = plain_operation(scan.combiner)
    if operation in (ops.add, ops.multiply):
        return scan.combiner.root.dtype.kind != "f"
    return operation in (ops.maximum, ops.minimum, ops.and_, ops.or_, ops.xor)


class RunningTotal:
    """A scan's total. It has a lane for each scan that runs side by side."""

    def __init__(self, values: Values, scan: Reduction) -> None:
        self.values, self.scan = values, scan
        self.identity = values[scan.initial[0]]
        self.total = Variable(self.identity.splat(values.lanes))

    def advance(self, terms: Value, fresh: Value | None) -> Value:
        """The totals after these terms. Several terms of one scan count only where they are `fresh`."""
        total, lanes = self.total.get(), terms.type.lanes
        if total.type.lanes == lanes:
            self.total.set(totals := self._combine(total, terms))
            return totals
        blank = self.identity.splat(lanes)
        if can_regroup(self.scan):
            terms = terms if fresh is None else fresh.select(terms, blank)
            for shift in (1 << power for power in range(lanes.bit_length() - 1)):
                shifted = [lane - shift if lane >= shift else lanes for lane in range(lanes)]
                terms = self._combine(terms.shuffle(shifted, blank), terms)
            self.total.set(self._combine(total, terms.lane(lanes - 1)))
            return self._combine(total.splat(lanes), terms)
        totals = blank
        for lane in range(lanes):
            following = self._combine(total, terms.lane(lane))
            total = following if fresh is None else fresh.lane(lane).select(following, total)
            totals = totals.insert(lane, total)
        self.total.set(total)
        return totals

    def _combine(self, total: Value, term: Value) -> Value:
        return self.values.combine(self.scan.combiner, [total, term])[0]
