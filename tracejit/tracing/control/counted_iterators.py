"""What a `for` loop can go through by number: ranges, arrays, and their `zip`, `enumerate` and `reversed`."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from tracejit import ops
from tracejit.rules import Abstract, Array, Number, Scalar
from tracejit.rules.bounded.bounded_array import Bounded, bound_of, compacted
from tracejit.rules.core.arguments import stand_in
from tracejit.rules.core.intervals import interval, narrowed
from tracejit.rules.core.partial_evaluation import constant_value
from tracejit.rules.core.traced_terms import Term, emit, fail_if, select
from tracejit.rules.scalars.python_arithmetic import as_term, whole_number
from tracejit.tracing.interpreter import Interpreter
from tracejit.tracing.models.model_table import model
from tracejit.tracing.python.kinds import OpenRange, Text

Count = int | Number
# No loop gets this far, and arithmetic on smaller bounds cannot overflow.
_FARTHEST = 2**61
# The count of `itertools.count()`, and its largest step that cannot overflow in any real loop.
ENDLESS, _MAX_ENDLESS_STEP = 2**62, 2**10


class CountedSequence:
    """A sequence of `count` items. `nonempty` may say more than that: guards can often decide it.

    `rest` gives the late call that makes a real iterator over the items from some position on.
    """

    def __init__(
        self, count: Count, item: Callable[[Count], Any], rest: Callable[[Count], Text], nonempty: Any = None
    ) -> None:
        self.count, self.item, self.rest, self.nonempty = count, item, rest, nonempty

    @property
    def is_endless(self) -> bool:
        return isinstance(self.count, int) and self.count == ENDLESS

    @property
    def most(self) -> int:
        return self.count if isinstance(self.count, int) else interval(self.count.value)[1]


class Counter(NamedTuple):
    """Takes an iterator's place on the stack. It never changes, so states that hold it can be joined."""

    rows: CountedSequence
    position: Count = 0

    def has_next(self) -> Any:
        count, position = self.rows.count, self.position
        if self.rows.is_endless:
            return True
        if isinstance(count, int) and isinstance(position, int):
            return position < count
        if isinstance(position, int) and not position and self.rows.nonempty is not None:
            return self.rows.nonempty
        return Number((_term(position) < _term(count)).value)

    def take(self) -> tuple[Counter, Any]:
        position = self.position
        if isinstance(position, int):
            return Counter(self.rows, position + 1), self.rows.item(position)
        inside = narrowed(position.value, 0, self.rows.most - 1)
        return Counter(self.rows, Number((Term(inside) + 1).value)), self.rows.item(Number(inside))


def late(function: Callable[..., Any], *args: Any) -> Callable[[Count], Text]:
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


def _counted_from(start: int, step: int, position: int) -> Any:
    return itertools.count(start + step * position, step)


def _term(value: Any) -> Term:
    return as_term(value, int)


@model(range)
def _range(tracer: Interpreter, /, *bounds: Any) -> Any:
    if not any(isinstance(x, Number | Scalar) and constant_value(x.value) is None for x in bounds):
        return tracer.native(
            range,
            *(tracer.call(operator.index, x) if isinstance(x, Abstract) else tracer.plain(x) for x in bounds),
        )
    tracer.native(range, *(stand_in(x) + True if isinstance(x, Number | Scalar) else x for x in bounds))
    whole = [whole_number(Term(x.value)) if isinstance(x, Scalar) else x for x in bounds]
    start, stop, step = (0, *whole, 1) if len(whole) == 1 else (*whole, 1)[:3]
    if isinstance(step, Number):
        fail_if(_term(step).eq(0))
    return OpenRange(*(x if isinstance(x, Number) else operator.index(x) for x in (start, stop, step)))


def rows_of(tracer: Interpreter, value: Any) -> CountedSequence | None:
    rest = late(items_from, value)
    if type(value) is Array and value.shape:
        return CountedSequence(
            len(value), lambda position: tracer.call(operator.getitem, value, position), rest
        )
    if type(value) is Bounded:
        value = tracer.consult(compacted, value, [0])
        size = value.sizes[0]
        rows = size if isinstance(size, int) else Number(narrowed(size.length, 0, bound_of(size)))
        return CountedSequence(rows, lambda position: tracer.call(operator.getitem, value, position), rest)
    if type(value) not in (range, OpenRange):
        return None
    start, stop, step = value.start, value.stop, value.step
    if any(type(x) is int and abs(x) > _FARTHEST for x in (start, step)):
        return None
    if type(value) is range and abs(stop) <= _FARTHEST:
        return CountedSequence(len(value), lambda position: _element(start, stop, step, position), rest)
    for bound in (x for x in (start, step) if isinstance(x, Number)):
        fail_if((_term(bound) > _FARTHEST) | (_term(bound) < -_FARTHEST))
    known_direction = isinstance(step, int)
    nonempty = tracer.call(operator.lt if step > 0 else operator.gt, start, stop) if known_direction else None
    end = _term(max(min(stop, 2 * _FARTHEST), -2 * _FARTHEST) if isinstance(stop, int) else stop)
    end = emit(ops.maximum, emit(ops.minimum, end, 2 * _FARTHEST), -2 * _FARTHEST)
    ahead = end - _term(start)
    distance = (ahead if step > 0 else -ahead) if known_direction else select(_term(step) > 0, ahead, -ahead)
    stride = _term(abs(step)) if known_direction else emit(ops.maximum, abs(_term(step)), 1)
    count = distance if known_direction and abs(step) == 1 else (distance + stride - 1) / stride
    total = Number(emit(ops.maximum, count, 0).value)
    return CountedSequence(total, lambda position: _element(start, stop, step, position), rest, nonempty)


def _element(start: Count, stop: Count, step: Count, position: Count) -> Count:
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
    """What `zip`, `enumerate`, `reversed` or `count` goes through. `parts` has each argument's rows."""
    if callee is itertools.count:
        return _endless(*args, **named)
    if not parts or (rows := parts[0]) is None:
        return None
    if callee is reversed:
        return CountedSequence(
            rows.count,
            lambda position: rows.item(_backwards(rows, position)),
            late(_items_back_from, rows.rest(0)),
            rows.nonempty,
        )
    if callee is enumerate:
        start = (*args[1:], *named.values(), 0)[0]
        if type(start) is not int:
            return None
        return CountedSequence(
            rows.count,
            lambda at: (tracer.call(operator.add, at, start) if start else at, rows.item(at)),
            lambda at: Text(_numbered_from, (rows.rest(at), start, at), {}),
            rows.nonempty,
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
    if abs(start) > _FARTHEST or not 0 < abs(step) <= _MAX_ENDLESS_STEP:
        return None
    return CountedSequence(
        ENDLESS,
        lambda position: _element(start, ENDLESS if step > 0 else -ENDLESS, step, position),
        late(_counted_from, start, step),
    )


def _backwards(rows: CountedSequence, position: Count) -> Count:
    if isinstance(rows.count, int) and isinstance(position, int):
        return rows.count - 1 - position
    return Number(narrowed((_term(rows.count) - 1 - _term(position)).value, 0, rows.most - 1))
