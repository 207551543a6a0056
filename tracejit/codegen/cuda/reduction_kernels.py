"""Reductions. Each thread of a crew totals some terms, and then shuffles and a tree combine those.

The order of the terms depends on the shapes alone, so every run gives the same bits.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from tracejit.codegen.accumulators import Accumulator
from tracejit.codegen.cuda.map_kernels import blocks_for
from tracejit.codegen.cuda.thread_builder import BLOCK, RESIDENT_THREADS, WARP, Team, Thread
from tracejit.codegen.cuda.walks import Packing, Walk, pack
from tracejit.codegen.expressions import Expr
from tracejit.codegen.llvm import Value
from tracejit.codegen.loop_ir import Axis, Nest, Reduction, size_of
from tracejit.codegen.sizes import ceil_div, power_of_two
from tracejit.hlo import Computation
from tracejit.hlo.index import Atom, variable

# With fewer items than this for each thread, a wider crew or another launch does not pay.
MIN_ITEMS = 4
MIN_CHUNK_ITEMS = 8


class Crews(NamedTuple):
    """How a team divides into crews, each of which makes one total at a time."""

    width: int  # the threads of a crew
    spacing: int = 1  # how far apart they are: in a column sum, neighbours are in different crews
    chunks: int = 1  # into how many parts, with a crew each, the terms of a total are cut

    @property
    def chunk(self) -> Atom:
        return variable("chunk", 0, self.chunks - 1)

    def outputs(self, nest: Nest) -> list[Axis]:
        return [Axis(self.chunk), *(axis for axis in nest.axes if not axis.reduced)]

    def blocks(self, nest: Nest) -> int:
        return blocks_for(size_of(self.outputs(nest)), BLOCK // self.width, self.outputs(nest))

    def chunked(self, nest: Nest, items: int) -> "Crews":
        """With enough chunks to fill the GPU."""
        wanted = ceil_div(RESIDENT_THREADS, size_of(self.outputs(nest)) * self.width)
        return self._replace(chunks=max(min(wanted, items // (self.width * MIN_CHUNK_ITEMS)), 1))


class Share(NamedTuple):
    """A thread's part in one total: every `width`th item from `start + member` until `stop`."""

    member: Value
    start: Value
    stop: Value
    length: Value  # of every chunk, as if it were full: the same throughout the block
    active: Value


def reduced_axes(nest: Nest) -> list[Axis]:
    return [axis for axis in nest.axes if axis.reduced]


def is_columnar(nest: Nest) -> bool:
    """Whether neighbours in memory belong to different totals, as in a column sum."""
    return bool(nest.axes) and not nest.axes[-1].reduced


def plan(nest: Nest, team_size: int, repeats: int = 1) -> tuple[Packing, Crews]:
    """How a team of this size divides up the totals of a nest that runs `repeats` times."""
    terms = reduced_axes(nest)
    packing = Packing(nest, terms) if is_columnar(nest) else pack(nest, terms, repeats)
    items, totals = size_of(packing.axes), nest.iterations // size_of(terms)
    if nest.totals_in_order:
        return packing, Crews(1)
    width = min(power_of_two(ceil_div(items, MIN_ITEMS)), team_size)
    enough = power_of_two(ceil_div(RESIDENT_THREADS, totals * repeats))
    if is_columnar(nest):
        width = min(width, enough, team_size // min(power_of_two(totals), WARP, team_size))
        return packing, Crews(width, team_size // width)
    idle = min(team_size // power_of_two(totals), power_of_two(items))
    return packing, Crews(max(min(width, max(enough, WARP)), idle))


@contextmanager
def shares(thread: Thread, team: Team, nest: Nest, crews: Crews, terms: Walk) -> Iterator[Share]:
    """Loops over a thread's totals, with their counters bound. The whole block goes round together."""
    walk, per_team = Walk(thread, crews.outputs(nest)), team.size // crews.width
    member = team.member / crews.spacing & (crews.width - 1)
    crew = team.member / crews.width if crews.spacing == 1 else team.member & (per_team - 1)
    unit = crews.chunks * crews.width
    length = (terms.count + (unit - 1)) / unit * crews.width
    with thread.in_turns(
        team.number * per_team, walk.count, team.peers * per_team, size_of(walk.axes)
    ) as first:
        active = team.live & (first + crew < walk.count)
        counters = walk.counters((first + crew).intrinsic("smin", walk.count - 1))
        with thread.at(counters):
            start = counters[0][1] * length if crews.chunks > 1 else thread.integer(0)
            stop = active.select((start + length).intrinsic("smin", terms.count), 0)
            yield Share(member, start, stop, length=length, active=active)


class Totals:
    """A thread's accumulators for those of a nest's reductions that are not scans."""

    def __init__(self, thread: Thread, nest: Nest, crews: Crews) -> None:
        self.thread, self.crews = thread, crews
        thread.evaluate(nest.computed)
        terms = ceil_div(size_of(reduced_axes(nest)), crews.width * crews.chunks)
        self.accumulators = [Accumulator(thread, reduction, 1, terms) for reduction in _plain(nest)]

    def add(self, copies: Sequence[Nest]) -> None:
        for accumulator, *reductions in zip(self.accumulators, *map(_plain, copies)):
            for reduction in reductions:
                accumulator.add([self.thread[value] for value in reduction.values])
            accumulator.carry()

    def store(self, share: Share) -> None:
        stores: dict[Expr, Value] = {}
        for each in self.accumulators:
            stores |= each.by_target(self._across_crew(each.combiner, each.finish(across_lanes=False)))
        with self.thread.when(share.active & share.member.eq(0)):
            self.thread.store(stores)

    def _across_crew(self, combiner: Computation, totals: list[Value]) -> list[Value]:
        """Combines the totals of a crew's threads. Only the first thread is sure to get the result."""
        thread, distance, span = self.thread, self.crews.spacing, self.crews.spacing * self.crews.width
        while distance < min(span, WARP):
            others = [thread.shuffle(total, thread.number ^ distance) for total in totals]
            totals, distance = thread.combine(combiner, totals + others), 2 * distance
        if distance == span:
            return totals
        for channel, total in enumerate(totals):
            thread.post(thread.number, total, channel)
        thread.barrier()
        parts = [
            [thread.posted(thread.number ^ other, x.type, channel) for channel, x in enumerate(totals)]
            for other in range(0, span, distance)
        ]
        thread.barrier()
        while len(parts) > 1:
            parts = [thread.combine(combiner, a + b) for a, b in zip(parts[::2], parts[1::2])]
        return parts[0]


def _plain(nest: Nest) -> list[Reduction]:
    return [reduction for reduction in nest.reductions if not reduction.is_scan]


def emit(thread: Thread, team: Team, packing: Packing, crews: Crews, nest: Nest) -> None:
    """`nest` is the packing's, or differs from that in where its totals go."""
    walk = Walk(thread, packing.axes)
    with shares(thread, team, nest, crews, walk) as share:
        totals = Totals(thread, nest, crews)
        with thread.function.for_(share.start + share.member, share.stop, crews.width) as item:
            packing.visit(thread, walk, item, totals.add)
        totals.store(share)
