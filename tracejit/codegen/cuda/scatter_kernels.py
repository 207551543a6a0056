"""Updates at computed places, which give the same result as if they were made in order."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tracejit import ops
from tracejit.codegen.cuda.map_kernels import item_job
from tracejit.codegen.cuda.merge_sort import Sort, SortedItem, gallop
from tracejit.codegen.cuda.thread_builder import Job, Rounds, Thread, alignment
from tracejit.codegen.cuda.walks import Walk
from tracejit.codegen.expressions import Expr, load
from tracejit.codegen.llvm import I64, Type, Value, Variable
from tracejit.codegen.loop_ir import Axis, Nest, Store
from tracejit.codegen.partial_totals import Space
from tracejit.codegen.value_emitter import from_storage
from tracejit.hlo.index import Index, variable
from tracejit.ops.primitives.reduction import plain_operation

# One thread makes this many updates sooner than several launches would.
MAX_SERIAL = 16
# Assignments bid for their targets if these are at most this many times as numerous.
MAX_TARGETS_PER_UPDATE = 64
# Atomic updates of few targets queue up, so blocks spread them over this many copies of the targets.
COPIES, MIN_UPDATES_PER_COPY = 128, 4
_ATOMICS: dict[object, str] = {
    ops.add: "add",
    ops.and_: "and",
    ops.or_: "or",
    ops.xor: "xor",
    ops.maximum: "max",
    ops.minimum: "min",
}

Update = Callable[[Thread, Value], None]


def rounds(nest: Nest, workspace: Space) -> Rounds:
    """The two stores of a complex element are neighbours, and share their guard and combiner."""
    store, place = nest.stores[0], _place(nest.stores[0])
    if store.is_apart or (store.assigns and not any(each.value.variables for each in nest.stores)):
        return [[_job(nest, lambda thread, item: _update(thread, nest.stores))]]
    if operation := _atomic(store):
        if nest.iterations >= MIN_UPDATES_PER_COPY * COPIES * (place.high + 1):
            return _through_copies(nest, operation, place, workspace)
        return [[_job(nest, partial(_update_atomically, operation, store))]]
    if nest.iterations <= MAX_SERIAL:
        return [[Job(1, partial(_in_turn, nest))]]
    if store.assigns and place.high < MAX_TARGETS_PER_UPDATE * nest.iterations:
        return _last_wins(nest, place, workspace)
    return _grouped(nest, place, workspace)


def _place(store: Store) -> Index:
    """Numbers the elements that a store may write, from zero."""
    return (store.target.index - store.target.index.low) // _spacing(store)


def _target_at(store: Store, place: Index) -> Expr:
    target = store.target
    return load(target.detail, place * _spacing(store) + target.index.low, target.dtype)


def _spacing(store: Store) -> int:
    return math.gcd(*store.target.index.terms.values()) or 1


def _guarded(nest: Nest, update: Update, thread: Thread, walk: Walk, item: Value) -> None:
    """Evaluates one item's values and calls `update`, where the item's guard holds."""
    with thread.at(walk.counters(item)), thread.when(thread.value(nest.stores[0].guard)):
        thread.evaluate(nest.computed)
        update(thread, item)


def _job(nest: Nest, update: Update) -> Job:
    return item_job(nest.axes, partial(_guarded, nest, update))


def _old(thread: Thread, stores: Sequence[Store]) -> list[Value]:
    return [from_storage(thread.load(store.target), store.target.dtype) for store in stores]


def _update(thread: Thread, stores: Sequence[Store]) -> None:
    assert stores[0].combiner is not None
    new = thread.combine(stores[0].combiner, _old(thread, stores) + [thread[store.value] for store in stores])
    thread.store({store.target: part for store, part in zip(stores, new)})


def _atomic(store: Store) -> str | None:
    """The atomic operation that makes an update whose order does not matter."""
    assert store.combiner is not None
    dtype, name = store.target.dtype, _ATOMICS.get(plain_operation(store.combiner))
    if dtype.kind not in "iu" or not 4 <= dtype.itemsize <= alignment(store.target):
        return None
    return f"u{name}" if dtype.kind == "u" and name in ("max", "min") else name


def _update_atomically(operation: str, store: Store, thread: Thread, item: Value) -> None:
    thread.atomic(operation, store.target.detail, thread.pointer(store.target), thread[store.value])


def _through_copies(nest: Nest, operation: str, place: Index, workspace: Space) -> Rounds:
    """The copies start from the operation's identity, and those that have moved then update the targets."""
    (store,), targets = nest.stores, place.high + 1
    target, type = store.target, Type.of(store.target.dtype)
    limits = np.iinfo(target.dtype)
    identity = {"and": -1, "max": limits.min, "min": limits.max, "umin": limits.max}.get(operation, 0)
    copies = workspace.take(COPIES * targets * target.dtype.itemsize)
    axes = [Axis(variable("copy", 0, COPIES - 1)), Axis(own := variable("target", 0, targets - 1))]

    def clear(thread: Thread, _: Walk, item: Value) -> None:
        thread.put(copies, item, thread.function.constant(type, identity))

    def update(thread: Thread, _: Value) -> None:
        number = thread.block % COPIES * targets + thread.index(place)
        thread.atomic(operation, copies, thread.element(copies, number, type), thread[store.value])

    def fold(thread: Thread, walk: Walk, item: Value) -> None:
        with (
            thread.when((total := thread.get(copies, item, type)).ne(identity)),
            thread.at(walk.counters(item)),
        ):
            thread.atomic(operation, target.detail, thread.pointer(_target_at(store, Index.of(own))), total)

    return [[item_job(axes, clear)], [_job(nest, update)], [item_job(axes, fold)]]


def _in_turn(nest: Nest, thread: Thread) -> None:
    with thread.when(thread.number.eq(0)):
        walk = Walk(thread, nest.axes)
        with thread.function.for_(0, walk.count) as item:
            _guarded(nest, lambda thread, item: _update(thread, nest.stores), thread, walk, item)


def _last_wins(nest: Nest, place: Index, workspace: Space) -> Rounds:
    """Each assignment bids its number for its target, and only the highest is made."""
    type = Type("u", 32 if nest.iterations <= 1 << 32 else 64)
    bids = workspace.take((place.high + 1) * type.bits // 8)

    def clear(thread: Thread, item: Value) -> None:
        thread.put(bids, thread.index(place), thread.function.constant(type, 0))

    def bid(thread: Thread, item: Value) -> None:
        thread.atomic("umax", bids, thread.element(bids, thread.index(place), type), item.convert(type))

    def assign(thread: Thread, item: Value) -> None:
        with thread.when(thread.get(bids, thread.index(place), type).eq(item.convert(type))):
            _update(thread, nest.stores)

    return [[_job(nest, update)] for update in (clear, bid, assign)]


def _grouped(nest: Nest, place: Index, workspace: Space) -> Rounds:
    """Sorts the updates by their targets. The first thread of each group then makes them in order."""
    count, skipped = nest.iterations, place.high + 1
    key_type = Type("u", 32 if skipped < 1 << 32 else 64)

    def key_of(thread: Thread, row: Value, item: Value) -> Value:
        key, walk = Variable(thread.function.constant(key_type, skipped)), Walk(thread, nest.axes)
        with thread.when(item < walk.count):
            _guarded(nest, lambda *_: key.set(thread.index(place).convert(key_type)), thread, walk, item)
        return key.get()

    sort = Sort(1, count, key_type, key_of)
    table = sort.table(workspace, count)
    values = [(workspace.take(count * x.value.dtype.itemsize), Type.of(x.value.dtype)) for x in nest.stores]

    def deliver(thread: Thread, _: Value, at: Value, item: SortedItem) -> None:
        """The values go in order too, so that a long group is not a chain of scattered reads."""
        table.put(thread, at, item)
        with thread.when(item.key.ne(skipped)), thread.at(Walk(thread, nest.axes).counters(item.origin)):
            thread.evaluate(nest.computed)
            for (buffer, _type), store in zip(values, nest.stores):
                thread.put(buffer, at, thread[store.value])

    group, combiner = variable("group", 0, place.high), nest.stores[0].combiner
    assert combiner is not None
    moved = [store._replace(target=_target_at(store, Index.of(group))) for store in nest.stores]

    def update_group(thread: Thread, _: Walk, first: Value) -> None:
        key, before = table.key(thread, first), table.key(thread, (first - 1).intrinsic("smax", 0))
        with thread.when(key.ne(skipped) & (first.eq(0) | key.ne(before))):
            stop = gallop(first + 1, thread.integer(count), lambda at: table.key(thread, at).eq(key))
            with thread.at([(group, key.convert(I64))]):
                totals = [Variable(part) for part in _old(thread, moved)]
                with thread.function.for_(first, stop, empty=False) as at:
                    terms = [thread.get(buffer, at, type) for buffer, type in values]
                    for total, part in zip(
                        totals, thread.combine(combiner, [x.get() for x in totals] + terms)
                    ):
                        total.set(part)
                thread.store({each.target: total.get() for each, total in zip(moved, totals)})

    groups = item_job([Axis(variable("first", 0, count - 1))], update_group)
    return [*sort.rounds(workspace, deliver), [groups]]
