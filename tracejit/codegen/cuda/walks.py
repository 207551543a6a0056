"""Numbers the iterations of some axes, so that neighbouring threads take neighbouring ones."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tracejit.codegen.cuda.thread_builder import VECTOR_BYTES, Thread, vectors
from tracejit.codegen.llvm import I64, Type, Value
from tracejit.codegen.loop_ir import Axis, Nest, size_of
from tracejit.codegen.sizes import ceil_div
from tracejit.hlo.index import Atom, Index, variable

MAX_LANES = 8
MAX_PACKED_COST = 1200
# A smaller nest is better off with a thread for each element.
MIN_PACKED_ITERATIONS = 1 << 15
# Is given the copies of a nest whose values have just been computed.
Use = Callable[[Sequence[Nest]], None]


class Walk:
    """Some axes as one range of `count` items, with the last axis fastest."""

    def __init__(self, thread: Thread, axes: Sequence[Axis]) -> None:
        self.axes, self.count = axes, thread.integer(1)
        self.type = Type("u", 32 if size_of(axes) < 1 << 32 else 64)
        self.ranges: list[tuple[Value, Value]] = []
        for axis in axes:
            start, stop = thread.indices(*axis.bounds)
            length = (stop - start).intrinsic("smax", 0) if axis.window else thread.integer(axis.size)
            self.ranges.append((start, length))
            self.count *= length

    def counters(self, item: Value) -> list[tuple[Atom, Value]]:
        """The value of each axis's counter in an item, which must be below `count`."""
        found, rest = [], item.convert(self.type)
        for place, (start, length) in reversed(list(enumerate(self.ranges))):
            step = rest % length.convert(self.type) if place else rest
            found.append((self.axes[place].variable, step.convert(I64) + start))
            rest = rest / length.convert(self.type) if place else rest
        return found[::-1]


class Packing(NamedTuple):
    """A nest in which a thread takes several successive values of the last of `axes` at once."""

    nest: Nest
    axes: Sequence[Axis]  # to walk over: the last one counts packs, if there are `copies`
    inner: Axis | None = None
    full: Atom | None = None  # counts the whole packs
    copies: Sequence[Nest] = ()

    def visit(self, thread: Thread, walk: Walk, item: Value, use: Use = lambda copies: None) -> None:
        """Computes an item's iterations and makes their stores. `use` gets each set of them."""
        counters, function = walk.counters(item), thread.function
        if self.inner is None or self.full is None:
            with thread.at(counters):
                return _compute(thread, [self.nest], use)
        pack, lanes, counter = counters.pop()[1], len(self.copies), self.inner.variable
        aligned = thread.are_aligned(x.detail for x in (*self.nest.loads, *self.nest.targets))
        with thread.at(counters), function.if_else(aligned & (pack <= self.full.high)) as (whole, ragged):
            with whole, thread.at([(self.full, pack)]):
                _compute(thread, self.copies, use)
            with ragged:
                first = pack * lanes + counter.low
                stop = (first + lanes).intrinsic("smin", counter.high + 1)
                with (
                    function.for_(first, stop, empty=False, is_rare=True) as each,
                    thread.at([(counter, each)]),
                ):
                    _compute(thread, [self.nest], use)


def _compute(thread: Thread, copies: Sequence[Nest], use: Use) -> None:
    is_packed = len(copies) > 1
    loads = (load for copy in copies for load in copy.loads if load not in thread.known)
    thread.vectors = vectors(loads) if is_packed else {}
    for copy in copies:
        thread.evaluate(copy.computed)
    thread.vectors = {}
    thread.store({s.target: thread[s.value] for copy in copies for s in copy.stores}, is_packed)
    use(copies)


def pack(nest: Nest, axes: Sequence[Axis], repeats: int = 1) -> Packing:
    """Packs the last of these axes where that makes vectors. The nest runs `repeats` times in all."""
    plain = Packing(nest, axes)
    if not axes or axes[-1].window or nest.iterations * repeats < MIN_PACKED_ITERATIONS:
        return plain
    inner, counter = axes[-1], axes[-1].variable
    sizes = [x.dtype.itemsize for x in (*nest.loads, *nest.targets) if counter in x.index.terms]
    itemsize = 4 if 4 in sizes else max(sizes, default=8)
    lanes = min(VECTOR_BYTES // itemsize, MAX_LANES)
    if inner.size < 2 * lanes or nest.cost * lanes > MAX_PACKED_COST:
        return plain
    full = variable("pack", 0, inner.size // lanes - 1)
    first = Index.of(full) * lanes + counter.low
    copies = [nest.substitute({counter: first + lane}, ()) for lane in range(lanes)]
    if not vectors(x for copy in copies for x in (*copy.loads, *(store.target for store in copy.stores))):
        return plain
    packs = Axis(variable("packs", 0, ceil_div(inner.size, lanes) - 1), inner.reduced)
    return Packing(nest, [*axes[:-1], packs], inner=inner, full=full, copies=copies)
