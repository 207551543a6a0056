"""What a `for` loop can go through by number: ranges, arrays, and their `zip`, `enumerate` and `reversed`."""

import itertools
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from tracejit import ops
from tracejit.ops.primitives.loops import ENDLESS, MAX_SAFE_STEP
from tracejit.reasons import Reason
from tracejit.rules import Abstract, Array, Number, Scalar
from tracejit.rules.bounded.bounded_array import Bounded, bound_of, compacted, sizes_of
from tracejit.rules.core.arguments import stand_in
from tracejit.rules.core.context import interval, narrowed
from tracejit.rules.core.partial_evaluation import constant_value
from tracejit.rules.core.traced_terms import Term, emit, fail_if, select
from tracejit.rules.scalars.python_arithmetic import as_term, whole_number
from tracejit.tracing.interpreter import Interpreter
from tracejit.tracing.models.model_table import model
from tracejit.tracing.python.kinds import OpenRange, Text

Count = int | Number
# No loop gets this far, and arithmetic on smaller bounds cannot overflow.
_FARTHEST = 2**61


@dataclass(eq=False)
class CountedSequence:
    """A sequence of `count` items, which a loop reads by their positions."""

    count: Count
    item: Callable[[Count], Any]
    rest: Callable[[Count], Text]  # the call that makes a real iterator from a position on, after the run
    nonempty: Any = None  # `count > 0`, in a form that guards can often decide

    @property
    def is_endless(self) -> bool:
        return isinstance(self.count, int) and self.count == ENDLESS

    @property
    def most(self) -> int:
        return self.count if isinstance(self.count, int) else interval(self.count.value)[1]


class Counter(NamedTuple):
    """A loop's induction variable, in its iterator's place on the stack. It never changes in place."""

    sequence: CountedSequence
    position: Count = 0

    def has_next(self) -> Any:
        count, position = self.sequence.count, self.position
        if self.sequence.is_endless:
            return True
        if isinstance(count, int) and isinstance(position, int):
            return position < count
        if isinstance(position, int) and not position and self.sequence.nonempty is not None:
            return self.sequence.nonempty
        return Number((_term(position) < _term(count)).value)

    def take(self) -> tuple["Counter", Any]:
        position = self.position
        if isinstance(position, int):
            return Counter(self.sequence, position + 1), self.sequence.item(position)
        inside = narrowed(position.value, 0, self.sequence.most - 1)
        return self._replace(position=Number((Term(inside) + 1).value)), self.sequence.item(Number(inside))


def late(function: Callable[..., Any], *args: Any) -> Callable[[Count], Text]:
    """A `rest` that calls the function with these arguments and the position."""
    return lambda position: Text(function, (*args, position), {})


def items_from(sequence: Any, position: int) -> Any:
    (iterator := iter(sequence)).__setstate__(position)
    return iterator


def _items_back_from(items: Any, position: int) -> Any:
    """`items` is a new iterator over the sequence."""
    (sequence,) = items.__reduce__()[1]
    return reversed(sequence[: len(sequence) - position])


def _numbered_from(items: Any, start: int, position: int) -> Any:
    return enumerate(items, start + position)


def _term(value: Any) -> Term:
    return as_term(value, int)


@model(range)
def _range(tracer: Interpreter, /, *bounds: Any) -> Any:
    if not any(isinstance(x, Number | Scalar) and constant_value(x.value) is None for x in bounds):
        known = (
            tracer.call(operator.index, x) if isinstance(x, Abstract) else tracer.plain(x) for x in bounds
        )
        return tracer.native(range, *known)
    # This raises what `range` would for their types. A step of zero is left to the check below.
    tracer.native(range, *(stand_in(x) + True if isinstance(x, Number | Scalar) else x for x in bounds))
    whole = [whole_number(Term(x.value)) if isinstance(x, Scalar) else x for x in bounds]
    start, stop, step = (0, *whole, 1) if len(whole) == 1 else (*whole, 1)[:3]
    if isinstance(step, Number):
        fail_if(_term(step).eq(0), Reason.INVALID_VALUE)
    return OpenRange(*(x if isinstance(x, Number) else operator.index(x) for x in (start, stop, step)))


def counted(tracer: Interpreter, value: Any) -> CountedSequence | None:
    """A range's items or an array's rows. None for anything else."""
    if type(value) in (range, OpenRange):
        return _counted_range(tracer, value)
    rest = late(items_from, value)
    if type(value) is Bounded:
        value = tracer.consult(compacted, value, [0])
    elif type(value) is not Array or not value.shape:
        return None
    size = sizes_of(value)[0]
    count = size if isinstance(size, int) else Number(narrowed(size.length, 0, bound_of(size)))
    return CountedSequence(count, lambda position: tracer.call(operator.getitem, value, position), rest)


def _counted_range(tracer: Interpreter, value: Any) -> CountedSequence | None:
    start, stop, step = value.start, value.stop, value.step
    item, rest = partial(_element, start, stop, step), late(items_from, value)
    if any(type(x) is int and abs(x) > _FARTHEST for x in (start, step)):
        return None
    if type(value) is range and abs(stop) <= _FARTHEST:
        return CountedSequence(len(value), item, rest)
    for bound in (x for x in (start, step) if isinstance(x, Number)):
        fail_if((_term(bound) > _FARTHEST) | (_term(bound) < -_FARTHEST), Reason.EXTREME_VALUE)
    known_direction = isinstance(step, int)
    nonempty = tracer.call(operator.lt if step > 0 else operator.gt, start, stop) if known_direction else None
    end = _term(max(min(stop, 2 * _FARTHEST), -2 * _FARTHEST) if isinstance(stop, int) else stop)
    end = emit(ops.maximum, emit(ops.minimum, end, 2 * _FARTHEST), -2 * _FARTHEST)
    ahead = end - _term(start)
    distance = (ahead if step > 0 else -ahead) if known_direction else select(_term(step) > 0, ahead, -ahead)
    stride = _term(abs(step)) if known_direction else emit(ops.maximum, abs(_term(step)), 1)
    count = distance if known_direction and abs(step) == 1 else (distance + stride - 1) / stride
    total = Number(emit(ops.maximum, count, 0).value)
    return CountedSequence(total, item, rest, nonempty)


def _element(start: Count, stop: Count, step: Count, position: Count) -> Count:
    """A range's item, with the bounds that it is known to lie within."""
    if isinstance(start, int) and isinstance(step, int) and isinstance(position, int):
        return start + step * position
    value = _term(position) if isinstance(step, int) and step == 1 else _term(position) * _term(step)
    value = value if isinstance(start, int) and not start else value + _term(start)
    first, end = ((x, x) if isinstance(x, int) else interval(x.value) for x in (start, stop))
    lowest_step, highest_step = interval(_term(step).value)
    low = first[0] if lowest_step > 0 else end[0] + 1 if highest_step < 0 else min(first[0], end[0])
    high = end[1] - 1 if lowest_step > 0 else first[1] if highest_step < 0 else max(first[1], end[1])
    return Number(narrowed(value.value, low, high))


def composed(
    tracer: Interpreter,
    callee: Any,
    parts: list[CountedSequence | None],
    args: list[Any],
    named: dict[str, Any],
) -> CountedSequence | None:
    """What `zip`, `enumerate`, `reversed` or `count` goes through. `parts` has its arguments' sequences."""
    if callee is itertools.count:
        return _endless(*args, **named)
    if not parts or (inner := parts[0]) is None:
        return None
    if callee is reversed:
        rest = late(_items_back_from, inner.rest(0))
        return replace(inner, item=lambda position: inner.item(_backwards(inner, position)), rest=rest)
    if callee is enumerate:
        start = (*args[1:], *named.values(), 0)[0]
        if type(start) is not int:
            return None
        return replace(
            inner,
            item=lambda at: (tracer.call(operator.add, at, start) if start else at, inner.item(at)),
            rest=lambda at: Text(_numbered_from, (inner.rest(at), start, at), {}),
        )
    each = [part for part in parts if part is not None]
    counts = [part.count for part in each if isinstance(part.count, int)]
    if len(each) < len(parts) or (named and (len(counts) < len(each) or len(set(counts)) > 1)):
        return None
    count = min(counts) if len(counts) == len(each) else tracer.call(min, [part.count for part in each])
    return CountedSequence(
        count,
        lambda position: tuple(part.item(position) for part in each),
        lambda position: Text(zip, tuple(part.rest(position) for part in each), {}),
    )


def _endless(start: Any = 0, step: Any = 1) -> CountedSequence | None:
    if type(start) is not int or type(step) is not int:
        return None
    if abs(start) > _FARTHEST or not 0 < abs(step) <= MAX_SAFE_STEP:
        return None
    item = partial(_element, start, ENDLESS if step > 0 else -ENDLESS, step)
    return CountedSequence(ENDLESS, item, late(lambda at: itertools.count(start + step * at, step)))


def _backwards(items: CountedSequence, position: Count) -> Count:
    if isinstance(items.count, int) and isinstance(position, int):
        return items.count - 1 - position
    return Number(narrowed((_term(items.count) - 1 - _term(position)).value, 0, items.most - 1))
