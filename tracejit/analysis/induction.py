"""Induction variables, which each trip changes by a constant, and the trip counts that they give."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from tracejit import ops
from tracejit.analysis.affine import Affine, multiples, offset
from tracejit.analysis.conditions import Choices, Fact, ordering, requirements
from tracejit.analysis.ranges import Interval, Ranges, bottom_up, fits, limits
from tracejit.hlo import Instruction, Kind
from tracejit.ops.building.terms import Term
from tracejit.ops.primitives.loops import ENDLESS, MAX_SAFE_STEP


class Count(NamedTuple):
    """What one test in a loop's stop flag says."""

    fact: Fact  # it holds in every trip but the last
    trips: Instruction
    tested: Instruction  # the side of it that moves
    passing: Interval  # the values of that side in a trip that is not the last
    is_only_test: bool


def moved(start: Instruction, step: int, times: Instruction) -> Term:
    """`start + step * times`, in the type of `start`, which may be unsigned."""
    travel = Term(times).to(start.dtype) * abs(step)
    return Term(start) + travel if step >= 0 else Term(start) - travel


class Induction:
    """Takes each phi's first and next value. The next value of the `index` is the stop flag.

    What it says of a value holds in every trip. What the stop flag implies does not hold in the last one, so
    that serves only to find what the next trip starts from, and whether there is one.
    """

    def __init__(
        self,
        index: Instruction,
        initial: Mapping[Instruction, Instruction],
        following: Mapping[Instruction, Instruction],
        inside: Callable[[Instruction], bool] = bool,
    ) -> None:
        self._initial, self._following = {**initial, index: ops.literal(0, np.int64)}, following
        self._inside, choices = inside, Choices()
        self._facts = requirements(following[index], False, choices)
        self._always, self._going_on = Affine((), choices), Affine(self._facts, choices)
        # What each value is before the loop, or None if it varies or is costly.
        self._outside = {
            phi: x if following.get(phi, phi) is phi else None for phi, x in self._initial.items()
        }
        self.steps: dict[Instruction, int] = {}
        for phi, value in following.items():
            if phi is not index and value is not phi and not phi.dims and phi.dtype.kind in "iu":
                step = self._going_on.distance(phi, value)
                if step is not None and fits([abs(step)], phi.dtype):
                    self.steps[phi] = step
        self._slopes = {index: 1, **self.steps}

    @classmethod
    def of(cls, loop: Instruction) -> Self:
        phis, results = loop.attrs["body"].parameters, loop.attrs["body"].results
        return cls(phis[0], dict(zip(phis, loop.operands)), dict(zip(phis, results)))

    def line(self, value: Instruction) -> tuple[Instruction, int] | None:
        """A value in the first trip, for use before the loop, and the constant that each trip adds to it."""
        return self._line(value, self._always)

    def _line(self, value: Instruction, forms: Affine) -> tuple[Instruction, int] | None:
        form, slope = forms.of(value), 0
        if offset(form).terms or not fits(map(abs, (form.constant, *form.terms.values())), value.dtype):
            return None
        first = moved(ops.literal(0, value.dtype), form.constant, ops.literal(1))
        for leaf, factor in multiples(form).items():
            start = self._initial[leaf] if leaf in self._slopes else self._hoisted(leaf)
            if start is None:
                return None
            first, slope = moved(first.value, factor, start), slope + factor * self._slopes.get(leaf, 0)
        return first.value, slope

    def _hoisted(self, value: Instruction) -> Instruction | None:
        def sources(node: Instruction) -> Sequence[Instruction]:
            is_cheap = node.op.kind in (Kind.ELEMENTWISE, Kind.MOVEMENT) and node.shape.size == 1
            return node.operands if is_cheap and self._inside(node) else ()

        def rebuilt(node: Instruction, operands: Sequence[Instruction | None]) -> Instruction | None:
            if operands:
                return node.with_operands(filter(None, operands)) if all(operands) else None
            return None if node.operands and self._inside(node) else node

        return bottom_up(value, self._outside, sources, rebuilt)

    def counts(self, ranges: Ranges) -> list[Count]:
        """One for each test that keeps a moving value on one side of a fixed one."""
        return [count for fact in self._facts if (count := self._count(fact, ranges))]

    def _count(self, fact: Fact, ranges: Ranges) -> Count | None:
        if not (order := ordering(*fact)) or order[0].dtype == np.uint64:
            return None
        a, b, gap = order
        # A side leaves its line only in a trip that another test makes the last.
        left, right = self._line(a, self._going_on), self._line(b, self._going_on)
        if not left or not right or bool(left[1]) == bool(right[1]):
            return None
        (lower, rise), (upper, fall) = left, right
        (least, _), (_, most), speed = ranges.of(lower), ranges.of(upper), rise - fall
        start, limit = (ranges.of(lower)[1], upper) if rise else (ranges.of(upper)[0], lower)
        step, end = rise + fall, most - gap if rise else least + gap
        is_far = fits([start + (ENDLESS if rise else -ENDLESS)], a.dtype)
        is_overflow_test = len(set(ranges.of(limit))) == 1 and not fits([end + 2 * step], a.dtype)
        may_wrap = not (is_far or fits([end + step], a.dtype))
        if not 0 < speed <= MAX_SAFE_STEP or may_wrap or is_overflow_test:
            return None
        passes = (_distance(lower, upper) + (speed - gap)).apply(ops.maximum, 0) / speed
        tested, passing = (a, (least, end)) if rise else (b, (end, most))
        is_only_test = all(test.op is ops.not_ or test is fact[0] for test, _ in self._facts)
        # If another test ends the first trip, what is assumed of these ends may be false. The maximum can be
        # folded away on those assumptions, but `abs` stays, so that trip still runs.
        passes = passes if is_only_test else abs(passes)
        return Count(fact, (passes + 1).value, tested, passing, is_only_test)

    def at(self, phi: Instruction, index: Instruction, count: Count | None, ranges: Ranges) -> Instruction:
        """An induction variable as a function of the index, within any bounds that the count's test sets."""
        value = moved(self._initial[phi], self.steps[phi], index).value
        if count is None or self._going_on.distance(count.tested, self._following[phi]) != 0:
            return value
        reached = (*ranges.of(self._initial[phi]), *count.passing)
        return ranges.narrowed(value, min(reached), max(reached))


def _distance(start: Instruction, end: Instruction) -> Term:
    """`end - start` as an s64, kept between -1 and `ENDLESS` so that it cannot overflow."""
    first, (lowest, highest) = Term(start).to(np.int64), limits(np.dtype(np.int64))
    floor, ceiling = (
        first.apply(ops.maximum, lowest + 1) - 1,
        first.apply(ops.minimum, highest - ENDLESS) + ENDLESS,
    )
    return Term(end).to(np.int64).apply(ops.minimum, ceiling).apply(ops.maximum, floor) - first
