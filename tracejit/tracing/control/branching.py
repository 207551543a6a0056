"""Follows both ways of a branch on data, and makes HLO conditionals of them.

The program may be at one of several positions, as after `if done: break`. The earliest is always
traced next, under the condition that the program is there, until it catches up with the others.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from math import inf
from typing import Any

from tracejit import ops
from tracejit.analysis.equality import identity, same_value
from tracejit.analysis.sites import mark
from tracejit.errors import Unsupported
from tracejit.hlo import Instruction
from tracejit.ops.primitives.control import build_conditional
from tracejit.reasons import Reason
from tracejit.rules.core import moves
from tracejit.rules.core.traced_terms import Term
from tracejit.tracing.control.heap_snapshots import fill
from tracejit.tracing.control.merge import Join, Pair, ShapeChangedError, either
from tracejit.tracing.control.regions import Region, without
from tracejit.tracing.python.bytecode import EMPTY
from tracejit.tracing.python.frame import Branch, Frame
from tracejit.tracing.python.frame_state import Paths
from tracejit.tracing.python.kinds import Mixed, map_leaves
from tracejit.tracing.safepoints.placement import NeverReturns, Safepoints

Work = Callable[[], Paths]
# Joining two ways is slow, so it counts as this many steps. Splits count most, as they multiply.
STEPS_PER_BRANCH, STEPS_PER_SPLIT = 50, 400


@dataclass(frozen=True)
class Order:
    """The order of positions from `origin` on. Those outside a loop's `body` are where a trip ends."""

    frame: Frame
    origin: int
    body: frozenset[int] | None = None

    def __call__(self, position: int) -> float:
        """A position's rank: the lowest is traced first, and infinity is not traced at all."""
        count = len(self.frame.steps)
        ends_trip = self.body is not None and (position == self.origin or position not in self.body)
        if position == count or ends_trip:
            return inf
        return position if position >= self.origin else position + count


def zeros_like(value: Instruction) -> Instruction:
    return moves.full(value.dims, 0, value.dtype)


def follow(frame: Frame, event: Branch | Mixed | None) -> None:
    """Runs a frame from a branch, or from the start of a loop, until it is at one position again."""
    order = Order(frame, frame.position - 1 if isinstance(event, Branch) else frame.position)
    paths = _converge(frame, _diverge(frame, event, order, inf), order, inf)
    if not paths:
        if frame.tracer.part(Safepoints).has_endless_loop:
            raise NeverReturns(Reason.UNSTOPPABLE_LOOP, "it has a loop that never ends")
        raise Unsupported(Reason.RAISES, "every way through a branch on data raises")
    frame.enter(*paths.popitem())


def run_to(frame: Frame, order: Order, limit: float, first_trip: bool = False) -> Paths:
    """Traces until every path has reached `limit`."""
    while first_trip or order(frame.position) < limit:
        at_loop = frame.position in frame.flow.loops and not first_trip
        event, first_trip = None if at_loop else frame.step(), False
        if event is True:
            raise Unsupported(Reason.CONDITIONAL_STEP, "`yield` under a branch on data cannot be compiled")
        if at_loop or event is not None:
            paths = _converge(frame, _diverge(frame, event, order, limit), order, limit)
            if len(paths) != 1:
                return paths
            frame.enter(*paths.popitem())
    return frame.here()


def _converge(frame: Frame, paths: Paths, order: Order, limit: float) -> Paths:
    """Traces the earliest path until it meets another, and so on until one is left or all reach `limit`."""
    while len(paths) > 1 and order(first := min(paths, key=order)) < limit:
        stop = min(limit, *map(order, without(paths, first)))
        paths = only_at(frame, paths, first, lambda: run_to(frame, order, stop))  # noqa: B023
    return paths


def only_at(frame: Frame, paths: Paths, position: int, work: Work) -> Paths:
    """Traces some work for when the program is at this position."""
    path, rest = paths[position], without(paths, position)

    def there() -> Paths:
        frame.enter(position, path)
        return work()

    if path.when is None:
        return there()
    return _fork(Region(frame, paths), path.when, there, lambda: rest, others=rest)


def _diverge(frame: Frame, event: Branch | Mixed | None, order: Order, limit: float) -> Paths:
    """The ways on from a branch, from a use of a `Mixed`, or (for None) from the head of a loop."""
    if event is None:
        return frame.run_loop()
    if isinstance(event, Mixed):
        return _split(frame, event)
    start, reached = frame.here(complete=True), list[int]()
    (path,) = start.values()

    def side(is_true: bool, stop: Callable[[], float]) -> Work:
        def work() -> Paths:
            frame.enter(event.if_true if is_true else event.if_false, path)
            if event.ends_loop and not is_true:
                frame.stack.pop()
            paths = run_to(frame, order, min(limit, stop()))
            reached.extend(paths)
            return paths

        return work

    ranks = order(event.if_true), order(event.if_false)
    true_first = ranks[0] <= ranks[1]
    early = side(true_first, lambda: max(ranks))
    late = side(not true_first, lambda: min(map(order, reached), default=0))
    condition = event.condition if true_first else ops.not_(event.condition)
    return _fork(Region(frame, start), condition, early, late)


def _split(frame: Frame, mixed: Mixed, first: int = 0) -> Paths:
    """Takes the next step once for each value that an operand may be."""
    start = frame.here(complete=True)
    ((position, path),) = start.items()
    order, step = Order(frame, position), frame.steps[position]
    # A loop over one of several things is traced whole for each of them.
    is_loop = step.action == "advance"
    limit = order(step.argument) if is_loop else 0
    region = Region(frame, start, shares_stack=not is_loop)

    def step_with(option: Any) -> Paths:
        def replace(value: Any) -> Any:
            if value is mixed:
                return option
            return map_leaves(replace, value) if _holds(value, mixed) else value

        frame.enter(position, path._replace(stack=tuple(map(replace, path.stack))))
        for container, items, _ in region.start.containers.values():
            if any(_holds(item, mixed) for item in items.values()):
                fill(container, {key: replace(item) for key, item in items.items()})
        try:
            event = frame.step()
        except Unsupported:
            if option is not None and option is not EMPTY:
                raise
            # Code that tests for None before it uses a value never gets here.
            raise frame.tracer.expected(TypeError()) from None
        assert event is not True
        return run_to(frame, order, limit) if event is None else _diverge(frame, event, order, limit)

    def rest() -> Paths:
        frame.enter(position, path)
        is_last = first + 2 == len(mixed.options)
        return step_with(mixed.options[-1]) if is_last else _split(frame, mixed, first + 1)

    chosen = Term(mixed.tag).eq(first).value
    return _fork(region, chosen, lambda: step_with(mixed.options[first]), rest, alike=True)


def _holds(value: Any, mixed: Mixed) -> bool:
    if type(value) is slice:
        value = value.start, value.stop, value.step
    return value is mixed or (type(value) is tuple and any(_holds(item, mixed) for item in value))


def _fork(
    region: Region,
    condition: Instruction,
    then: Work,
    otherwise: Work,
    others: Paths | None = None,
    alike: bool = False,
) -> Paths:
    """Traces both sides and joins them. If they are probably `alike`, what they share is computed once."""
    outcomes = []
    region.tracer.steps += STEPS_PER_SPLIT if alike else STEPS_PER_BRANCH
    for work, is_true in ((then, True), (otherwise, False)):
        try:
            with region.tracer.assuming(condition, is_true):
                outcomes.append(region.run(work, others))
        finally:
            region.rewind()
    try:
        join = Join(region, outcomes[0], outcomes[1])
    except ShapeChangedError as stop:
        if not region.lets_grow(stop.container):
            raise
        anew = Region(region.frame, region.start_paths, region.shares_stack)
        return _fork(anew, condition, then, otherwise, others, alike)
    failures = [outcome.failure for outcome in outcomes]
    pairs = list(join.pairs)
    if any(failures):
        pairs.append((failures[0] or ops.literal(False), failures[1] or ops.literal(False)))
    values = _choose(region, condition, pairs, alike)
    changes = join.changes(values)
    region.apply(changes)
    if any(failures):
        region.tracer.fail_with(values[-1])
    return changes.paths


def _choose(region: Region, condition: Instruction, pairs: list[Pair], alike: bool) -> list[Instruction]:
    """The phis of a branch: of each pair, the first if the condition holds, and else the second."""
    chosen: dict[Hashable, Instruction] = {}
    lazy: dict[Hashable, tuple[Instruction, Instruction]] = {}
    keys = [(identity(a), identity(b)) for a, b in pairs]
    for key, (a, b) in zip(keys, pairs):
        known = either(a, b)
        ready = all(x is None or not region.contains(x) or not x.operands for x in (a, b))
        if key in chosen or key in lazy:
            continue
        if a is None or b is None:
            if ready:
                chosen[key] = known
            else:
                lazy[key] = a or zeros_like(known), b or zeros_like(known)
        elif key[0] == key[1] or (alike and same_value(a, b, limit=inf)):
            chosen[key] = a
        elif ready and not a.dims:
            chosen[key] = _select(condition, a, b)
        else:
            lazy[key] = a, b
    if lazy:
        if_true, if_false = zip(*lazy.values())
        chosen.update(zip(lazy, build_conditional(condition, if_true, if_false, region.contains)))
    return [chosen[key] for key in keys]


def _select(condition: Instruction, a: Instruction, b: Instruction) -> Instruction:
    if a.dtype == bool and a.op is b.op is ops.constant:
        mark(chosen := condition if a.attrs["literal"] else ops.not_(condition), a.sites | b.sites)
        return chosen
    return ops.select(condition, a, b)
