"""Writes to the caller's memory, as updates that name exactly the elements that NumPy would write.

Elsewhere `a[mask] = v` is `select(mask, v, a)`, which stores every element. Other threads and processes
may own the rest of an argument, so here it is one scatter into the storage, whatever views lead to it.
Each update is marked `in_place`, which keeps the passes from widening it or moving it to a copy.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tracejit import ops
from tracejit.hlo import Computation, Instruction
from tracejit.ops.building import updates
from tracejit.rules.core.views import ViewStep

# From an array with the view's shape, it takes the elements that are written.
Pick = Callable[[Instruction], Instruction]


@dataclass(frozen=True)
class View:
    """The elements of `stored` that `steps` lead to."""

    stored: Instruction
    steps: Sequence[ViewStep]

    @functools.cached_property
    def _values(self) -> list[Instruction]:
        """The storage, and then the view after each step."""
        values = [self.stored]
        for step in self.steps:
            values.append(step.read(values[-1]))
        return values

    def _keeps_all(self, number: int) -> bool:
        before, after = self._values[number : number + 2]
        return after.shape.nbytes == before.shape.nbytes and self.steps[number].real_elements() is None

    @property
    def is_storage(self) -> bool:
        return self._values[-1] is self.stored

    @property
    def is_whole(self) -> bool:
        """Whether it has all of the storage's elements."""
        return all(map(self._keeps_all, range(len(self.steps))))

    @property
    def is_one_update(self) -> bool:
        """Whether writing back through the steps ends in an update of just this view's elements."""
        first = self.steps[0]
        keeps_type = self._values[1].dtype == self.stored.dtype
        later = all(map(self._keeps_all, range(1, len(self.steps))))
        return keeps_type and later and not self._keeps_all(0) and not first.rewrites_gaps

    @property
    def has_positions(self) -> bool:
        """Whether each of its elements is one of the storage's."""
        return bool(self.stored.dims) and all(value.dtype == self.stored.dtype for value in self._values)

    def updated(
        self,
        values: Instruction,
        mask: Instruction | None = None,
        pick: Pick | None = None,
        combine: Computation | None = None,
    ) -> Instruction:
        """The storage after a scatter to the view, or to what is picked from it, where `mask` is true."""
        positions, real = updates.positions_in(self.stored), None
        for step in self.steps:
            positions = list(map(step.read, positions))
            real = _both(real and step.read(real), step.real_elements())
        if pick is not None:
            positions, real = list(map(pick, positions)), real and pick(real)
        return updates.of_elements(self.stored, positions, values, _both(real, mask), combine, pick is None)


def _both(a: Instruction | None, b: Instruction | None) -> Instruction | None:
    return ops.and_(a, b) if a and b else a or b
