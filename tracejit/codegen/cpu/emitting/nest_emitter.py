"""Emits scheduled statements as LLVM IR.

A vector loop ends with a vector that overlaps the one before, so it needs no masks and no scalar copy.
Where repeating an element would be wrong, only the lanes that are `fresh` take effect.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

from tracejit import ops
from tracejit.codegen.accumulators import Accumulator, RunningTotal
from tracejit.codegen.cpu.emitting import matmul_tiles
from tracejit.codegen.cpu.emitting.vectors import Vectors
from tracejit.codegen.expressions import TRUE, Expr
from tracejit.codegen.llvm import I32, Value
from tracejit.codegen.loop_ir import Axis, Loop, Nest, Phase, Product, Reduce, Statement, Store, When, bodies
from tracejit.codegen.value_emitter import from_storage, storage_type, to_storage
from tracejit.hlo.index import Atom, Index

# A body up to this cost is emitted again for the last vector, which keeps the main loop bare.
MAX_PEELED_COST = 40


def emit_piece(values: Vectors, phase: Phase, piece: Value) -> None:
    """Emits every stage of a phase, for the piece with this number."""
    for stage in phase.stages:
        with values.bound(phase.piece, piece):
            if isinstance(stage, Product):
                matmul_tiles.Block(values, stage).emit()
            else:
                _Stage(values, stage).emit(stage)


def _only_counter(statement: Reduce) -> Atom | None:
    match statement.body:
        case [Loop(axis, [Nest()])]:
            return axis.variable
    return None


class _Stage:
    """The state while one stage is emitted: its open accumulators, and the lanes that are fresh."""

    def __init__(self, values: Vectors, statements: Sequence[Statement]) -> None:
        self.values, self.function = values, values.function
        self.accumulators: list[Accumulator] = []
        self.running: list[RunningTotal] = []
        self.vector_is_reduced = False
        self.fresh: Value | None = None
        nests = list(bodies(statements))
        written = {target.detail for nest in nests for target in nest.targets}
        self.in_place = any(nest.is_ordered or written & {x.detail for x in nest.loads} for nest in nests)
        self.in_place |= any(r.block is not None for nest in nests for r in nest.reductions)

    def emit(self, statements: Sequence[Statement]) -> None:
        for statement in statements:
            if isinstance(statement, When):
                with self.values.when(self.values.value(statement.test)):
                    self.emit(statement.body)
                continue
            for nest in bodies([statement]):
                self.values.evaluate(nest.computed)
            if isinstance(statement, Loop):
                self._loop(statement)
            elif isinstance(statement, Reduce):
                self._reduce(statement)
            else:
                self._body(statement)

    def _body(self, nest: Nest) -> None:
        values = self.values
        for accumulator, reduction in zip(self.accumulators, (r for r in nest.reductions if not r.is_scan)):
            terms = [values[value].splat(values.lanes) for value in reduction.values]
            accumulator.add(terms, self.fresh if self.vector_is_reduced else None)
        scanned = {
            scan.targets[0]: running.advance(values[scan.values[0]].splat(values.lanes), self.fresh)
            for running, scan in zip(self.running, (r for r in nest.reductions if r.is_scan))
        }
        values.store(scanned, self.fresh)
        if nest.is_ordered:
            return self._update(nest.stores)
        fresh = self.fresh if self.in_place else None
        values.store({s.target: values[s.value] for s in nest.stores if s.guard is TRUE}, fresh)
        for store in (store for store in nest.stores if store.guard is not TRUE):
            values.store_where(store.target, values[store.value], values[store.guard], fresh)

    def _update(self, stores: Sequence[Store]) -> None:
        """Values and addresses come in vectors, and are applied one at a time.

        The two stores of a complex element are neighbours, and share their guard and combiner.
        """
        values, function, lanes, store = self.values, self.function, self.values.lanes, stores[0]
        assert store.combiner is not None
        guard = None if store.guard is TRUE else values[store.guard].splat(lanes)
        if self.fresh is not None:
            guard = self.fresh if guard is None else guard & self.fresh
        offsets, dtype = values.index(store.target.index).splat(lanes), store.target.dtype
        base, combiner = values.buffer_pointer(store.target.detail), store.combiner
        is_large = 2 * store.target.index.high >= values.target.second_cache_bytes
        is_far = is_large and combiner.root.op is ops.parameter

        def apply(lane: int) -> None:
            pointer = base.offset(offsets.lane(lane))
            places = [pointer.offset(part * dtype.itemsize) for part in range(len(stores))]
            if is_far:  # a store asks for its line late, and a prefetch at once
                values.fetch_line(pointer)
            old = [from_storage(place.load(storage_type(dtype)), dtype) for place in places]
            new = values.combine(combiner, old + [values[s.value].lane(lane) for s in stores])
            for place, part in zip(places, new):
                place.store(to_storage(part))

        def apply_all(guard: Value | None) -> None:
            for lane in range(lanes):
                with nullcontext() if guard is None else function.if_(guard.lane(lane)):
                    apply(lane)

        if guard is None or lanes == 1 or self.fresh is not None:
            return apply_all(guard)
        # An index check nearly always holds, and a branch for each lane limits the cache misses in flight.
        with function.if_else((~guard).any()) as (some_lanes, every_lane):
            with some_lanes:
                apply_all(guard)
            with every_lane:
                apply_all(None)

    def _reduce(self, statement: Reduce) -> None:
        values, lanes = self.values, max(statement.lanes, self.values.lanes)
        reductions = [r for r in statement.reductions if not r.is_scan]
        terms, counter = statement.terms, _only_counter(statement)
        self.accumulators = [
            Accumulator(values, r, values.lanes if r.in_order else lanes, terms, counter) for r in reductions
        ]
        for accumulator, reduction in zip(self.accumulators, reductions):
            if reduction.block is not None:
                with values.when(values.index(Index.of(reduction.block)) > 0):
                    for target, total in accumulator.by_target(accumulator.totals).items():
                        total.set(from_storage(values.load(target), target.dtype))
        self.running = [RunningTotal(values, r) for r in statement.reductions if r.is_scan]
        self.emit(statement.body)
        totals: dict[Expr, Value] = {}
        for accumulator in self.accumulators:
            totals |= accumulator.by_target(accumulator.finish(across_lanes=statement.lanes > 1))
        self.accumulators, self.running = [], []
        values.store(totals, self.fresh if self.in_place else None)

    def _loop(self, loop: Loop) -> None:
        axis, values, function = loop.axis, self.values, self.function
        start, stop = values.indices(*axis.bounds)
        for nest in bodies(loop.body):
            self._hoist(nest, axis)
        lengths = axis.run_lengths
        if axis.window is None:
            return self._run(loop, start, stop, axis.lanes)
        if axis.lanes > 1 and (lengths is None or min(lengths) < axis.lanes):
            with function.if_((stop - start < axis.lanes) & (start < stop)):
                self._run(loop, start, stop, 1)
        with function.if_(stop - start >= axis.lanes):
            self._run(loop, start, stop, axis.lanes)

    def _hoist(self, nest: Nest, axis: Axis) -> None:
        """Emits the addresses and splats that do not vary along an axis, for its loop to reuse."""
        for target in nest.targets:
            self.values.pointer(target)
        if axis.lanes > 1:
            for operand in (x for e in nest.computed if axis.variable in e.variables for x in e.operands):
                if operand in self.values.known:
                    self.values[operand].splat(axis.lanes)

    def _run(self, loop: Loop, start: Value, stop: Value, lanes: int) -> None:
        """Emits a loop that covers at least one whole vector."""
        axis, lengths = loop.axis, loop.axis.run_lengths
        innermost = all(isinstance(statement, Nest) for statement in loop.body)
        if lengths == {lanes}:
            self._iteration(loop, start, lanes)
            return self._carry() if innermost else None
        exact = lanes == 1 or (lengths is not None and not any(length % lanes for length in lengths))
        last = stop - lanes
        peeled = not exact and innermost and sum(nest.cost for nest in bodies(loop.body)) <= MAX_PEELED_COST
        end = last + 1 if peeled else stop
        with self._counter(start, end, lanes, axis.longest_run if innermost else 0) as counter:
            if exact or peeled:
                self._iteration(loop, counter, lanes)
            else:
                first = counter.intrinsic("smin", last)
                self._iteration(loop, first, lanes, repeated=counter - first)
        if peeled:
            repeated = (start - stop) & (lanes - 1)
            with self.function.if_(repeated.ne(0)) if axis.window else nullcontext():
                self._iteration(loop, last, lanes, repeated)

    @contextmanager
    def _counter(self, start: Value, stop: Value, step: int, length: int) -> Iterator[Value]:
        """An innermost loop, of this length, lets float sums carry after each run of terms."""
        runs = [each.reduction.run_length * step for each in self.accumulators if each.carried]
        function, run = self.function, min(runs, default=length)
        if length > run:
            with function.for_(start, stop, run, empty=False) as first:
                end = (first + run).intrinsic("smin", stop)
                with function.for_(first, end, step, empty=False) as counter:
                    yield counter
                self._carry()
        else:
            with function.for_(start, stop, step, empty=False) as counter:
                yield counter
            if length:
                self._carry()

    def _carry(self) -> None:
        for accumulator in self.accumulators:
            accumulator.carry()

    def _iteration(self, loop: Loop, first: Value, lanes: int, repeated: Value | None = None) -> None:
        outer = self.fresh, self.vector_is_reduced
        if lanes > 1:
            self.vector_is_reduced = loop.axis.reduced
        if repeated is not None and (self.in_place or loop.axis.reduced):
            self.fresh = self.function.vector(I32, range(lanes)) >= repeated.convert(I32).splat(lanes)
        with self.values.bound(loop.axis.variable, first, lanes):
            self.emit(loop.body)
            if lanes == 1 and loop.axis.window is None:
                for nest in (each for each in loop.body if isinstance(each, Nest)):
                    self.values.prefetch(nest.loads + nest.targets, loop.axis.variable)
        self.fresh, self.vector_is_reduced = outer
