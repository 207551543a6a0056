"""Scratch memory, and reductions that leave partial totals in it."""

from tracejit.codegen.expressions import Buffer, load
from tracejit.codegen.loop_ir import Axis, LoopRange, Nest
from tracejit.hlo.index import Index, linear, variable
from tracejit.passes.memory.buffer_assignment import ALIGNMENT

# Partial totals are few, so short runs cost little, and keep their errors from adding to those of the parts.
PARTIAL_RUN_LENGTH = 4


class Space:
    """Hands out parts of a kernel's scratch memory."""

    def __init__(self, name: str) -> None:
        self.name, self.nbytes = name, 0

    def take(self, nbytes: int) -> Buffer:
        buffer = Buffer(self.name, self.nbytes)
        self.nbytes += nbytes + -nbytes % ALIGNMENT
        return buffer


def split_totals(
    nest: Nest, slot: Index, slots: int, workspace: Space, used: Index | None = None
) -> tuple[Nest, Nest]:
    """A nest that leaves its totals in one of `slots`, and the nest that combines those.

    `used` counts the slots of a nest whose lengths are known only at run time.
    """
    kept = [Axis(a.variable, window=a.window if used else None) for a in nest.axes if not a.reduced]
    window = LoopRange(Index(), used) if used else None
    each = Axis(variable("slot", 0, slots - 1), reduced=True, window=window)
    position, size = Index(), 1
    for axis in reversed(kept):
        position, size = position + Index.of(axis.variable) * size, size * axis.size
    places = [linear([(at, size), (position, 1)]) for at in (slot, Index.of(each.variable))]
    partial, final = [], []
    for reduction in nest.reductions:
        buffers = [(workspace.take(slots * size * x.dtype.itemsize), x.dtype) for x in reduction.values]
        written, read = (tuple(load(b, at * dtype.itemsize, dtype) for b, dtype in buffers) for at in places)
        partial.append(reduction._replace(targets=written))
        final.append(reduction._replace(values=read, run_length=PARTIAL_RUN_LENGTH))
    return Nest(nest.axes, nest.stores, tuple(partial)), Nest((each, *kept), (), tuple(final))
