"""Python versions of what CPython does in C. The tracer steps through them, so they work on any value."""

import math
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

MISSING: Any = object()


def matches_sequence(subject: Any) -> bool:
    return bool(type(subject).__flags__ & 1 << 5)  # Py_TPFLAGS_SEQUENCE


def matches_mapping(subject: Any) -> bool:
    return bool(type(subject).__flags__ & 1 << 6)  # Py_TPFLAGS_MAPPING


def match_keys(subject: Any, keys: tuple[Any, ...]) -> tuple[Any, ...] | None:
    if len(set(keys)) < len(keys):
        raise ValueError("mapping pattern checks duplicate key")
    return _all_found(subject.get(key, MISSING) for key in keys)


def match_class(subject: Any, cls: Any, names: tuple[str, ...], positional: int) -> tuple[Any, ...] | None:
    if not isinstance(subject, cls):
        return None
    own: tuple[Any, ...] = ()
    if positional == 1 and cls.__flags__ & 1 << 22 and not hasattr(cls, "__match_args__"):  # as in `int(n)`
        own = (subject,)
    elif positional > len(getattr(cls, "__match_args__", ())):
        raise TypeError("too many positional sub-patterns")
    elif positional:
        names = cls.__match_args__[:positional] + names
    found = _all_found(getattr(subject, name, MISSING) for name in names)
    return None if found is None else own + found


def _all_found(values: Iterable[Any]) -> tuple[Any, ...] | None:
    found = []
    for value in values:
        if value is MISSING:
            return None
        found.append(value)
    return tuple(found)


def update_from_mapping(target: dict[Any, Any], mapping: Any) -> None:
    for key in mapping.keys():  # noqa: SIM118 (`**` goes by this method)
        target[key] = mapping[key]


def merge_keywords(keywords: dict[str, Any], mapping: Any) -> None:
    for name in mapping.keys():  # noqa: SIM118
        if name in keywords:
            raise TypeError(f"got multiple values for keyword argument {name!r}")
        keywords[name] = mapping[name]


def update(target: dict[Any, Any], source: Any = (), /, **named: Any) -> None:
    if hasattr(source, "keys"):
        update_from_mapping(target, source)
    else:
        for key, value in source:
            target[key] = value
    update_from_mapping(target, named)


def all_(items: Iterable[Any], /) -> bool:
    for item in items:  # noqa: SIM110
        if not item:
            return False
    return True


def any_(items: Iterable[Any], /) -> bool:
    for item in items:  # noqa: SIM110
        if item:
            return True
    return False


def folded(function: Callable[[Any, Any], Any], items: Iterable[Any], total: Any, /) -> tuple[Any, ...]:
    """The tracer gives `(total,)` where it can run a generator expression's own loop."""
    return ()


def reduce(function: Callable[[Any, Any], Any], items: Iterable[Any], total: Any = MISSING, /) -> Any:
    if total is not MISSING and (result := folded(function, items, total)):
        return result[0]
    for item in items:
        total = item if total is MISSING else function(total, item)
    if total is MISSING:
        raise TypeError("reduce() of empty iterable with no initial value")
    return total


def sum_(items: Iterable[Any], /, start: Any = 0) -> Any:
    return reduce(lambda total, item: total + item, items, start)  # `+` may reuse a temporary's memory


def compensated_sum(compensated: tuple[type, ...], items: Iterable[Any], /, start: Any = 0) -> Any:
    """A `sum` that corrects for rounding while it meets only Python's floats and ints."""

    def add(state: tuple[Any, Any], item: Any) -> tuple[Any, Any]:
        total, error = state  # the error is None once the corrections have ended
        if error is None or type(total) not in (int, float):
            return total + item, None
        if type(total) is int or (type(item) not in compensated and isinstance(item, int)):
            return total + item, error
        if type(item) not in compensated:
            return _corrected(total, error) + item, None
        item = float(item)
        rounded = total + item
        lost = np.where(abs(total) >= abs(item), (total - rounded) + item, (item - rounded) + total)
        return rounded, error + float(lost)

    total, error = reduce(add, items, (start, 0.0))
    return _corrected(total, error) if type(total) is float and error is not None else total


def _corrected(total: float, error: float) -> float:
    return float(np.where((error != 0) & math.isfinite(error), total + error, total))


def keep_best(beats: Callable[[Any, Any], Any], best: Any, best_rank: Any, item: Any, rank: Any) -> Any:
    return (item, rank) if beats(rank, best_rank) else (best, best_rank)


def product(items: Iterable[Any], /, *, start: Any = 1) -> Any:
    return reduce(operator.mul, items, start)


def accumulate(iterable: Iterable[Any], func: Any = None, *, initial: Any = None) -> Iterator[Any]:
    total = MISSING if initial is None else initial
    if total is not MISSING:
        yield total
    for item in iterable:
        total = item if total is MISSING else (func or operator.add)(total, item)
        yield total


def is_caught(error: BaseException, classes: Any) -> bool:
    raise NotImplementedError("the tracer has a model of this")


def cached_value(descriptor: Any, instance: Any, owner: type | None = None) -> Any:
    """`functools.cached_property`, without the lock that it has in Python 3.11."""
    if instance is None:
        return descriptor
    if descriptor.attrname is None or (members := getattr(instance, "__dict__", MISSING)) is MISSING:
        raise TypeError("a cached_property needs a name and a __dict__")
    if (value := members.get(descriptor.attrname, MISSING)) is MISSING:
        value = members[descriptor.attrname] = descriptor.func(instance)
    return value


def same_item(first: Any, second: Any) -> bool:
    return first is second or bool(first == second)


def contains(items: Iterable[Any], wanted: Any, /) -> bool:
    return any(same_item(item, wanted) for item in items)


def count(items: Iterable[Any], wanted: Any, /) -> int:
    return sum(same_item(item, wanted) for item in items)


def index(items: Iterable[Any], wanted: Any, /) -> int:
    for position, item in enumerate(items):
        if same_item(item, wanted):
            return position
    raise ValueError("the value is not in the sequence")


def remove(items: list[Any], wanted: Any, /) -> None:
    del items[index(items, wanted)]


def sort(items: list[Any], /, *, key: Any = None, reverse: bool = False) -> None:
    items[:] = sorted(items, key=key, reverse=reverse)


def compare_sequences(compare: Callable[[Any, Any], Any], first: Any, second: Any) -> Any:
    equality = compare is operator.eq or compare is operator.ne
    if equality and isinstance(first, list) and len(first) != len(second):
        return compare is operator.ne
    for left, right in zip(first, second):
        if not same_item(left, right):
            return compare is operator.ne if equality else compare(left, right)
    return compare(len(first), len(second))


def not_equal(equals: Callable[[Any], Any], other: Any) -> Any:
    equal = equals(other)
    return equal if equal is NotImplemented else not equal


def items_by_index(sequence: Any) -> Iterator[Any]:
    position = 0
    while True:
        try:
            item = sequence[position]
        except (IndexError, StopIteration):
            return
        yield item
        position += 1


def items_backwards(sequence: Any, length: int) -> Iterator[Any]:
    for position in range(length - 1, -1, -1):
        try:
            item = sequence[position]
        except (IndexError, StopIteration):
            return
        yield item


def item_getter(*keys: Any) -> Callable[[Any], Any]:
    return lambda owner: owner[keys[0]] if len(keys) == 1 else tuple(owner[key] for key in keys)


def method_caller(name: str, /, *args: Any, **kwargs: Any) -> Callable[[Any], Any]:
    return lambda owner: getattr(owner, name)(*args, **kwargs)


def star_map(function: Callable[..., Any], groups: Iterable[Any], /) -> Iterator[Any]:
    return map(lambda group: function(*group), groups)  # noqa: C417 (unlike a generator, it outlives an error)


def compress(data: Iterable[Any], selectors: Iterable[Any]) -> Iterator[Any]:
    return (item for item, selected in zip(data, selectors) if selected)


def attribute_getter(*paths: str) -> Callable[[Any], Any]:
    def get(owner: Any) -> Any:
        found = tuple(reduce(getattr, path.split("."), owner) for path in paths)
        return found[0] if len(paths) == 1 else found

    return get


def taped_item(tape: Any, position: int, /) -> Any:
    raise NotImplementedError("only the tracer can read a tape")


def grown_item(head: tuple[Any, ...], tape: Any, length: int, index: int) -> Any:
    """An item of the list that has `head`, and then `length` items of a tape."""
    position = index + length if index < 0 else index - len(head)
    if position >= length or position < -len(head):
        raise IndexError("list index out of range")
    for place, item in enumerate(head, -len(head)):
        if position == place:
            return item
    return taped_item(tape, position)
