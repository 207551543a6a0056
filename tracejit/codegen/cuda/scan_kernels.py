"""Scans. A crew takes a tile of terms at a time, and carries the total so far to the next.

Steps are regrouped only where that cannot change a bit, so float sums and products run in order.
"""

from collections.abc import Sequence

from tracejit.codegen.accumulators import can_regroup
from tracejit.codegen.cuda.reduction_kernels import Crews, Totals, is_columnar, reduced_axes, shares
from tracejit.codegen.cuda.thread_builder import BLOCK, RESIDENT_THREADS, WARP, Job, Rounds, Team, Thread
from tracejit.codegen.cuda.walks import Packing, Walk
from tracejit.codegen.expressions import apply, load, within
from tracejit.codegen.llvm import Value, Variable
from tracejit.codegen.loop_ir import Nest, Reduction, size_of
from tracejit.codegen.partial_totals import Space, split_totals
from tracejit.codegen.sizes import ceil_div, power_of_two
from tracejit.hlo.index import Index

# With this many scans side by side in memory, each gets one thread.
MIN_COLUMNS = 256


def plan(nest: Nest, team_size: int) -> Crews:
    length = size_of(reduced_axes(nest))
    if is_columnar(nest) and nest.iterations // length >= min(MIN_COLUMNS, team_size):
        return Crews(1)
    enough = power_of_two(ceil_div(RESIDENT_THREADS, nest.iterations // length))
    return Crews(min(power_of_two(length), team_size, max(enough, WARP)))


def rounds(nest: Nest, workspace: Space) -> Rounds:
    """A long scan is cut into chunks, each of which starts from the total of those before it."""
    crews = plan(nest, BLOCK)
    if all(scan.is_scan and can_regroup(scan) for scan in nest.reductions):
        crews = crews.chunked(nest, size_of(reduced_axes(nest)))
    if crews.chunks == 1:
        return [[_job(nest, crews)]]
    chunk = Index.of(crews.chunk)
    totals, of_chunks = split_totals(nest, chunk, crews.chunks, workspace, Index(crews.chunks))
    running = tuple(scan._replace(targets=scan.values) for scan in of_chunks.reductions)
    of_chunks = Nest((of_chunks.axes[0]._replace(window=None), *of_chunks.axes[1:]), (), running)
    resumed = []
    for scan, (own,) in zip(nest.reductions, (each.targets for each in totals.reductions)):
        before = own.index.substitute(lambda a: (chunk - 1).clamp(0, a.high) if a == crews.chunk else None)
        choice = within(chunk - 1), load(own.detail, before, own.dtype), scan.initial[0]
        resumed.append(scan._replace(initial=(apply("select", own.dtype, choice),)))
    return [
        [_job(Nest(nest.axes, (), totals.reductions), crews, last_only=True)],
        [_job(of_chunks, plan(of_chunks, BLOCK))],
        [_job(Nest(nest.axes, nest.stores, tuple(resumed)), crews)],
    ]


def _job(nest: Nest, crews: Crews, last_only: bool = False) -> Job:
    return Job(crews.blocks(nest), lambda thread: emit(thread, thread.whole_block(), nest, crews, last_only))


def emit(thread: Thread, team: Team, nest: Nest, crews: Crews, last_only: bool = False) -> None:
    """With `last_only`, each chunk stores just its total, which is right if the chunk is full."""
    axes = reduced_axes(nest)
    scans, walk = [each for each in nest.reductions if each.is_scan], Walk(thread, axes)
    with shares(thread, team, nest, crews, walk) as share:
        totals = Totals(thread, nest, crews)
        running, terms = ([Variable(thread[scan.initial[0]]) for scan in scans] for _ in range(2))

        def take(copies: Sequence[Nest]) -> None:
            totals.add(copies)
            for term, scan in zip(terms, scans):
                term.set(thread[scan.values[0]])

        with thread.function.for_(0, share.length, crews.width) as tile:
            item = share.start + tile + share.member
            # Beyond the end a thread keeps a stale term, which only reaches totals that nothing reads.
            with thread.when(item < share.stop):
                Packing(nest, axes).visit(thread, walk, item, take)
            results = {
                scan.targets[0]: _advance(thread, crews.width, share.member, scan, term.get(), total)
                for scan, term, total in zip(scans, terms, running)
            }
            if not last_only:
                with thread.when(item < share.stop), thread.at(walk.counters(item)):
                    thread.store(results)
        if last_only:
            with thread.when(share.active & share.member.eq(0)):
                thread.store({scan.targets[0]: total.get() for scan, total in zip(scans, running)})
        totals.store(share)


def _advance(
    thread: Thread, width: int, member: Value, scan: Reduction, term: Value, total: Variable
) -> Value:
    """The running total at this thread's term. Moves `total` past the tile, in the first thread at least."""

    def combine(earlier: Value, later: Value) -> Value:
        return thread.combine(scan.combiner, [earlier, later])[0]

    me = thread.number
    if width == 1:
        total.set(combine(total.get(), term))
        return total.get()
    if not can_regroup(scan):
        thread.post(me, term)
        thread.barrier()
        with thread.when(member.eq(0)), thread.function.for_(0, width, empty=False) as other:
            total.set(combine(total.get(), thread.posted(me + other, term.type)))
            thread.post(me + other, total.get())
        thread.barrier()
        return thread.posted(me, term.type)
    lanes = min(width, WARP)
    for distance in (1 << power for power in range(lanes.bit_length() - 1)):
        earlier = thread.shuffle(term, me - distance)
        term = (member & (lanes - 1) >= distance).select(combine(earlier, term), term)
    before = after = total.get()
    if width == lanes:
        after = combine(before, thread.shuffle(term, me | (lanes - 1)))
    else:
        thread.post(me, term)
        thread.barrier()
        for last in range(WARP - 1, width, WARP):
            after = combine(after, thread.posted(me - member + last, term.type))
            before = (member > last).select(after, before)
        thread.barrier()
    total.set(after)
    return combine(before, term)
