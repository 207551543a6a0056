"""Python's operators, on any mixture of abstract values, builtin objects and instances."""

import enum
import functools
import operator
from collections import defaultdict, deque
from collections.abc import Iterator
from types import NoneType
from typing import Any

import numpy as np

from tracejit import rules
from tracejit.errors import Unsupported, a_or_an
from tracejit.reasons import Reason
from tracejit.rules import Abstract, Array, Number, Scalar, is_constant
from tracejit.rules.bounded.bounded_array import data_of
from tracejit.tracing.control import table_lookup
from tracejit.tracing.control.heap_snapshots import stored_items
from tracejit.tracing.effects import strings
from tracejit.tracing.interpreter import Interpreter
from tracejit.tracing.lists.growing import Lists
from tracejit.tracing.lists.tapes import is_growing
from tracejit.tracing.models.model_table import family, model
from tracejit.tracing.outside.sources import ABSENT, is_users_class
from tracejit.tracing.python import hidden_calls, kinds, prelude
from tracejit.tracing.python.kinds import Mixed, OpenRange, Raised, Stepped, Text, is_builtin, type_of
from tracejit.tracing.python.object_model import special

_ARITHMETIC = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift".split()  # noqa: SIM905
_REFLECTED_COMPARISONS = {"lt": "gt", "le": "ge", "eq": "eq", "ne": "ne", "gt": "lt", "ge": "le"}

# Operator -> its in-place method, its method, and the method of the right operand.
_METHODS: dict[Any, tuple[str | None, str, str]] = {
    **{getattr(operator, f"__{n}__"): (None, f"__{n}__", f"__r{n}__") for n in _ARITHMETIC},
    **{getattr(operator, f"__i{n}__"): (f"__i{n}__", f"__{n}__", f"__r{n}__") for n in _ARITHMETIC},
    **{getattr(operator, n): (None, f"__{n}__", f"__{r}__") for n, r in _REFLECTED_COMPARISONS.items()},
    divmod: (None, "__divmod__", "__rdivmod__"),
}
_COMPARISONS = {getattr(operator, name) for name in _REFLECTED_COMPARISONS}
_COMPARISON_METHODS = {_METHODS[function][1] for function in _COMPARISONS}
_IN_PLACE = {in_place for in_place, _, _ in _METHODS.values()}
_EQUALITIES = (operator.eq, operator.ne)
_NUMERIC = (int, float, complex, Abstract, np.generic)


def _is_container(value: Any) -> bool:
    return type(value) in kinds.CONTAINERS or isinstance(value, tuple)


@family(*_METHODS)
def _binary(tracer: Interpreter, function: Any, left: Any, right: Any, /) -> Any:
    if type(left) in kinds.ATOMS and type(right) in kinds.ATOMS:
        return tracer.native(function, left, right)
    if all(isinstance(v, _NUMERIC) and not isinstance(v, enum.Enum) for v in (left, right)):
        return tracer.compute(function, left, right)
    if (result := _by_special_methods(tracer, function, left, right)) is not NotImplemented:
        return result
    method, types = _METHODS[function][1], (type_of(left), type_of(right))
    if (method, types[0]) == ("__mod__", str) or (method, *types) == ("__add__", str, str):
        return strings.make(tracer, function, left, right)
    if method == "__mul__" and any(issubclass(kind, list | tuple | str) for kind in types):
        left, right = (tracer.plain(v) if isinstance(v, Number | Scalar) else v for v in (left, right))
        if not isinstance(left, Array) and not isinstance(right, Array):
            return tracer.native(function, tracer.opened(left), tracer.opened(right))
    if function is operator.iadd and type(left) is list:
        if isinstance(right, _NUMERIC):
            raise Unsupported(Reason.PYTHON_FEATURE, "it adds an array or a number to a list in place")
        tracer.call(list.extend, left, right)
        return left
    if any(isinstance(v, Abstract | np.generic) and not isinstance(v, Number) for v in (left, right)):
        return tracer.compute(function, left, right)
    if function in _COMPARISONS:
        return _compare(tracer, function, left, right)
    return tracer.native(function, tracer.opened(left), tracer.opened(right))


def _by_special_methods(tracer: Interpreter, function: Any, left: Any, right: Any) -> Any:
    """NotImplemented if neither operand has a method of the user's for this."""
    attempts = _attempts(tracer, function, left, right)
    methods = [_operator_method(tracer, owner, name) for owner, name, _ in attempts]
    if not any(methods):
        return NotImplemented
    for (owner, name, other), method in zip(attempts, methods):
        if method is not None:
            if (result := tracer.call(method, other)) is not NotImplemented:
                return result
        elif not _gives_way(tracer, owner, name, other):
            break
    else:
        if function in _EQUALITIES:
            return identical(tracer, left, right) == (function is operator.eq)
        if not any(issubclass(type_of(v), list | tuple | str | bytes | deque) for v in (left, right)):
            raise tracer.expected(TypeError("unsupported operand types"))
    names = " and ".join(a_or_an(type_of(v)) for v in (left, right))
    raise Unsupported(Reason.OBJECT_TYPE, f"{function.__name__} of {names} cannot be compiled")


def _attempts(tracer: Interpreter, function: Any, left: Any, right: Any) -> list[tuple[Any, str, Any]]:
    """Python's order of trying methods: whose, which, and its argument."""
    in_place, forward, reflected = _METHODS[function]
    attempts = [(left, forward, right), (right, reflected, left)]
    base, cls = type_of(left), type_of(right)
    if cls is base and function not in _COMPARISONS:
        del attempts[1]
    elif cls is not base and kinds.derives(cls, base):
        own, inherited = (tracer.outside.lookup(each, reflected) for each in (cls, base))
        if function in _COMPARISONS or own is not inherited or type(own) is classmethod:
            attempts.reverse()
    return [(left, in_place, right), *attempts] if in_place else attempts


def _operator_method(tracer: Interpreter, owner: Any, name: str) -> Any:
    if (method := special(tracer, owner, name)) or name != "__ne__":
        return method
    equal = special(tracer, owner, "__eq__")
    is_derived = equal and tracer.outside.lookup(type(owner), name) is object.__ne__
    return functools.partial(prelude.not_equal, equal) if is_derived else None


def _gives_way(tracer: Interpreter, owner: Any, name: str, other: Any) -> bool:
    """Whether a method that is absent, or in C, certainly leaves the operation to the other operand."""
    cls, other_cls, lookup = type_of(owner), type_of(other), tracer.outside.lookup
    if issubclass(cls, np.ndarray | np.generic):
        return name not in _IN_PLACE and lookup(other_cls, "__array_ufunc__") is None
    if (method := lookup(cls, name)) is ABSENT or (base := method.__objclass__) in (object, NoneType):
        return True
    if base in (int, bool, float, complex):
        return not issubclass(other_cls, int | float | complex)
    if base in (set, frozenset):
        return not issubclass(other_cls, set | frozenset)
    if base in (list, tuple, deque, str, bytes, range, dict) and name not in ("__mod__", "__ior__"):
        return not kinds.derives(other_cls, base) and (
            cls is base or name in _COMPARISON_METHODS or not _has_arithmetic(tracer, owner, name)
        )
    return False


def _has_arithmetic(tracer: Interpreter, sequence: Any, name: str) -> bool:
    """With one of these of its own, a subclass uses the inherited ones in their turn, and not last."""
    related = (names for names in _METHODS.values() if name in names)
    return any(special(tracer, sequence, each) for names in related for each in names if each)


def _compare(tracer: Interpreter, function: Any, left: Any, right: Any) -> Any:
    operands = left, right
    if all(type(v) is list for v in operands) or all(isinstance(v, tuple) for v in operands):
        if all(type(item) in kinds.ATOMS for v in operands for item in tracer.opened(v)):
            return tracer.native(function, left, right)
        return tracer.call(prelude.compare_sequences, function, left, right)
    if function in _EQUALITIES and not any(is_constant(v) and not isinstance(v, type) for v in operands):
        by_identity = [tracer.outside.lookup(type_of(v), "__eq__") is object.__eq__ for v in operands]
        simple = [type_of(v) in kinds.ATOMS or _is_container(v) for v in operands]
        if any(by_identity) and all(map(operator.or_, by_identity, simple)):
            return identical(tracer, left, right) == (function is operator.eq)
        if all(simple) and _is_container(left) != _is_container(right):
            return function is operator.ne
    return tracer.native(function, tracer.plain(left), tracer.plain(right))


@model(object.__eq__)
def _equal_by_identity(tracer: Interpreter, left: Any, right: Any, /) -> Any:
    return identical(tracer, left, right) or NotImplemented


@model(operator.is_)
def identical(tracer: Interpreter, left: Any, right: Any, /) -> bool:
    kind, outside = type_of(left), tracer.outside
    if any(type(x) is Array and x.storage.lender for x in (left, right)) and kind is type_of(right):
        raise Unsupported(Reason.IDENTITY, "it uses `is` on an array that a loop replaces")
    if left is not right and type(left) is type(right) is Array and left.storage.tapes & right.storage.tapes:
        raise Unsupported(Reason.IDENTITY, "it asks whether an array is an item that a loop has appended")
    if left is right or kind is not type_of(right):
        return left is right
    if kind is np.ndarray and _may_be_one_view(data_of(left), data_of(right)):
        raise Unsupported(Reason.IDENTITY, "it uses `is` on views that a loop or a branch chooses")
    if kind is bool:
        return tracer.plain(left) is tracer.plain(right)
    may_be_interned = issubclass(kind, int | float | complex | str | bytes | range | np.generic)
    if not may_be_interned or (outside.place(left) and outside.place(right)):
        return outside.identical(left, right)
    if kinds.is_atom(left) and kinds.is_atom(right) and repr(left) != repr(right):
        return False
    raise Unsupported(Reason.IDENTITY, f"it asks whether two {kind.__name__} objects are one object")


def _may_be_one_view(a: Array, b: Array) -> bool:
    are_alike = a.storage is b.storage and a.owner is not None and b.owner is not None
    return are_alike and (a.is_joined or b.is_joined)


@model(operator.is_not)
def _distinct(tracer: Interpreter, left: Any, right: Any, /) -> bool:
    return not identical(tracer, left, right)


@model(prelude.same_item)
def _same_item(tracer: Interpreter, left: Any, right: Any, /) -> bool:
    """Identity adds to equality only for things that are unequal to themselves, like NaN."""
    decided = any(type_of(v) in (int, str) or (kinds.is_atom(v) and v == v) for v in (left, right))
    if not decided and identical(tracer, left, right):
        return True
    return truth(tracer, tracer.call(operator.eq, left, right))


@model(operator.truth)
def truth(tracer: Interpreter, value: Any, /) -> bool:
    if type(value) in kinds.ATOMS:
        return bool(value)
    if is_growing(value):
        return truth(tracer, tracer.call(bool, value))
    if tracer.formulas.covers(value):
        return tracer.formulas.decide(value)
    if isinstance(value, Abstract):
        return tracer.compute(operator.truth, value)
    if method := special(tracer, value, "__bool__"):
        if type_of(answer := tracer.call(method)) is not bool:
            raise TypeError("__bool__ should return bool")
        return truth(tracer, answer)
    if tracer.outside.is_closed(value):
        return bool(value) or tracer.outside.measure(value, bool)
    if tracer.outside.lookup(type_of(value), "__bool__") is ABSENT:
        if special(tracer, value, "__len__") or _is_container(value):
            return length(tracer, value) > 0
        if tracer.outside.lookup(type_of(value), "__len__") is ABSENT:
            return True
    return tracer.native(bool, tracer.plain(value))


@family(bool, operator.not_)
def _to_bool(tracer: Interpreter, function: Any, value: Any = False, /) -> Any:
    if isinstance(value, Abstract):
        return tracer.compute(function, value)
    return function(truth(tracer, value))


@model(len)
def _len(tracer: Interpreter, value: Any, /) -> Any:
    """The length of a list from outside is an int like any other, so a growing one compiles only twice."""
    if type(value) is list and tracer.outside.is_closed(value):
        size = tracer.outside.measure(value, len)
        return tracer.call(operator.add, size, len(value)) if value else size
    return length(tracer, value)


def length(tracer: Interpreter, value: Any, /) -> int:
    if isinstance(value, Number | Scalar):
        raise tracer.expected(TypeError(f"object of type {type_of(value).__name__!r} has no len()"))
    if isinstance(value, Abstract):
        return tracer.compute(len, value)
    if method := special(tracer, value, "__len__"):
        if (size := tracer.call(operator.index, tracer.call(method))) < 0:
            raise ValueError("__len__() should return >= 0")
        return size
    return tracer.native(len, tracer.opened(value))


_CONVERSIONS = {
    operator.neg: "__neg__",
    operator.pos: "__pos__",
    operator.invert: "__invert__",
    operator.index: "__index__",
    operator.abs: "__abs__",
    abs: "__abs__",
    int: "__int__",
    float: "__float__",
    complex: "__complex__",
    round: "__round__",
}
# Python may pass over the methods of these classes' subclasses.
_TAKEN_AS_THEY_ARE: dict[Any, type] = {operator.index: int, complex: str}


@family(*_CONVERSIONS)
def _unary(tracer: Interpreter, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    is_asked = args and not isinstance(args[0], _TAKEN_AS_THEY_ARE.get(function, ()))
    if is_asked and (method := special(tracer, args[0], _CONVERSIONS[function])):
        if function is round:
            return tracer.call(method, *_digits(*args[1:], **kwargs))
        if args[1:] or kwargs:
            raise TypeError(f"{function.__name__}() got too many arguments")
        result = tracer.call(method)
        if function not in (int, float, complex, operator.index):
            return result
        if not issubclass(type_of(result), int if function is operator.index else function):
            raise tracer.expected(TypeError(f"{_CONVERSIONS[function]} returned another type"))
        return tracer.compute(function, result)
    if function is operator.index and _is_container(args[0]):
        return tracer.native(function, args[0])  # raises TypeError, whatever it holds
    return tracer.compute(function, *args, **kwargs)


def _digits(ndigits: Any = None) -> tuple[Any, ...]:
    return () if ndigits is None else (ndigits,)


@model(pow)
def _power(tracer: Interpreter, base: Any, exp: Any, mod: Any = None) -> Any:
    if mod is None:
        return tracer.call(operator.pow, base, exp)
    return tracer.native(pow, *tracer.plain((base, exp, mod)))


# Items


def position(tracer: Interpreter, key: Any) -> Any:
    """An index into one of Python's sequences."""
    if type(key) is slice:
        return slice(*(position(tracer, bound) for bound in (key.start, key.stop, key.step)))
    return key if type(key) in kinds.ATOMS else tracer.call(operator.index, key)


@model(operator.getitem)
def _get_item(tracer: Interpreter, owner: Any, key: Any, /) -> Any:
    kind = type(owner)
    if isinstance(owner, Abstract | np.generic):
        return tracer.compute(operator.getitem, owner, key)
    if method := special(tracer, owner, "__getitem__"):
        return tracer.call(method, key)
    if kind in kinds.MAPPINGS:
        return _look_up(tracer, owner, key)
    is_class = isinstance(owner, type) and is_users_class(owner)
    if is_class and not hidden_calls.is_librarys(tracer.outside.lookup(owner, "__class_getitem__")):
        raise Unsupported(
            Reason.PYTHON_FEATURE, f"subscripting the class {owner.__name__} cannot be compiled"
        )
    if kinds.is_atom(owner) and kind not in kinds.ATOMS:
        return tracer.compute(operator.getitem, owner, key)
    try:
        key = position(tracer, key)
    except Unsupported:
        is_index = isinstance(key, Number | Scalar) and key.dtype.kind in "iu"
        if not (is_index and kind in (list, tuple) and table_lookup.is_table(tracer.opened(owner))):
            raise
        item = tracer.apply(table_lookup.look_up, owner, key)
        tracer.has_mixed |= type(item) is Mixed
        return item
    if kind is list and type(key) is int and (item := tracer.outside.element(owner, key)) is not ABSENT:
        return item
    return tracer.native(operator.getitem, tracer.opened(owner), key)


@model(dict.__getitem__)
def _look_up(tracer: Interpreter, mapping: Any, key: Any, /) -> Any:
    mapping, key = tracer.unread(mapping), tracer.key(key)
    if (item := tracer.outside.item(mapping, key)) is ABSENT:
        if type(mapping) is not defaultdict or mapping.default_factory is None:
            raise tracer.expected(KeyError(key), verbatim=True)
        item = mapping[key] = tracer.call(mapping.default_factory)
    return item


@model(operator.setitem)
def _set_item(tracer: Interpreter, owner: Any, key: Any, value: Any, /) -> None:
    if isinstance(owner, Abstract):
        tracer.compute(operator.setitem, owner, key, value)
    elif method := special(tracer, owner, "__setitem__"):
        tracer.call(method, key, value)
    elif type(owner) in kinds.MAPPINGS:
        tracer.unread(owner)[tracer.key(key)] = value
    else:
        owner = tracer.opened(owner)
        value = tracer.call(list, value) if type(key) is slice else value
        tracer.native(operator.setitem, owner, position(tracer, key), value)


@model(operator.delitem)
def _delete_item(tracer: Interpreter, owner: Any, key: Any, /) -> None:
    if method := special(tracer, owner, "__delitem__"):
        tracer.call(method, key)
    else:
        owner = tracer.opened(owner)
        key = tracer.key(key) if type(owner) in kinds.MAPPINGS else position(tracer, key)
        tracer.native(operator.delitem, owner, key)


@model(operator.contains)
def _contains(tracer: Interpreter, owner: Any, item: Any, /) -> bool:
    kind = type(owner)
    if isinstance(owner, Abstract):
        return tracer.compute(operator.contains, owner, item)
    if method := special(tracer, owner, "__contains__"):
        return truth(tracer, tracer.call(method, item))
    if kind in kinds.MAPPINGS:
        return tracer.outside.item(owner, tracer.key(item)) is not ABSENT
    if kind in kinds.SETS:
        if type(item) is set:  # Python looks for a frozenset, where other keys would be unhashable
            raise Unsupported(Reason.PYTHON_FEATURE, "looking for a set among keys cannot be compiled")
        if tracer.outside.is_closed(owner):
            return tracer.outside.has(owner, tracer.key(item))
        return tracer.key(item) in tracer.opened(owner)
    is_subclass = is_users_class(kind) and not isinstance(owner, tuple)
    if type_of(owner) in kinds.ATOMS or (
        is_subclass and tracer.outside.lookup(kind, "__contains__") is not ABSENT
    ):
        return tracer.native(operator.contains, tracer.plain(owner), tracer.plain(item))
    if kind in (tuple, list, deque) and all(type(v) in kinds.ATOMS for v in (item, *tracer.opened(owner))):
        return item in owner
    return tracer.call(prelude.contains, owner, item)


# Iteration


class _Driven(Stepped):
    """Lets C code drive an iterator whose `__next__` must be traced."""

    def __init__(self, tracer: Interpreter, iterator: Any) -> None:
        self.tracer, self.iterator = tracer, iterator

    def __next__(self) -> Any:
        return self.tracer.call_back(next, self.iterator)


def _counted(tracer: Interpreter, items: Iterator[Any]) -> Iterator[Any]:
    for item in items:
        tracer.count_operation()
        yield item


def _runs_natively(tracer: Interpreter, value: Any) -> bool:
    """Whether it is an iterator that was made inside the trace, and is not the user's own kind."""
    kind = type(value)
    in_c = is_builtin(kind) and hasattr(kind, "__next__")
    return (in_c and tracer.outside.place(value) is None) or isinstance(value, Stepped)


@model(iter)
def _iterator(tracer: Interpreter, value: Any, /) -> Any:
    if isinstance(value, Abstract):
        return _counted(tracer, tracer.apply(rules.iterate, value))
    if type(value) is OpenRange:
        return value.lazily(iter)
    if _runs_natively(tracer, value):
        tracer.before_advancing(value)
        return value
    if method := special(tracer, value, "__iter__"):
        iterator = tracer.call(method)
        if tracer.outside.lookup(type_of(iterator), "__next__") is ABSENT:
            raise tracer.expected(TypeError("iter() returned no iterator"))
        return _quietly_sized(tracer, iterator)
    if type(value) is not Text and tracer.outside.lookup(type(value), "__iter__") is ABSENT:
        if special(tracer, value, "__getitem__"):
            return tracer.call(prelude.items_by_index, _quietly_sized(tracer, value))
        if tracer.outside.lookup(type(value), "__getitem__") is ABSENT:
            raise tracer.expected(TypeError(f"{type(value).__name__!r} object is not iterable"))
    iterator = tracer.native(iter, tracer.opened(value))
    if type(value) is list:
        tracer.part(Lists).iterators.append(iterator)
    return iterator


def iterate(tracer: Interpreter, value: Any) -> Iterator[Any]:
    """An iterator over any value, which C code may drive."""
    iterator = _iterator(tracer, kinds.definite(value))
    return iterator if _runs_natively(tracer, iterator) else _Driven(tracer, iterator)


def iterate_all(tracer: Interpreter, value: Any) -> Iterator[Any]:
    """For C code that first asks how many items to expect."""
    return iterate(tracer, _quietly_sized(tracer, kinds.definite(value)))


def _quietly_sized(tracer: Interpreter, value: Any) -> Any:
    """The value, if nobody can tell how often its length is asked for. That varies with Python's version."""
    if method := special(tracer, value, "__len__") or special(tracer, value, "__length_hint__"):
        before = _changes(tracer, value)
        try:
            size = tracer.call(method)
        except Exception as error:
            raise Raised(error) from None
        is_size = type_of(size) is int and (type(size) is not int or size >= 0)
        if not is_size or _changes(tracer, value).keys() != before.keys():
            raise Unsupported(Reason.OBJECT_TYPE, f"len() of {a_or_an(type(value))} has effects or fails")
    return value


def _changes(tracer: Interpreter, instance: Any) -> dict[Any, Any]:
    """What the trace has stored or printed, where a method of this instance could have done so."""
    own = [] if tracer.outside.place(instance) else [instance]
    return stored_items(tracer.outside, own) | {len(tracer.prints): None}


@model(next)
def _next(tracer: Interpreter, iterator: Any, /, *default: Any) -> Any:
    if _runs_natively(tracer, iterator):
        tracer.before_advancing(iterator)
        return tracer.native(next, iterator, *default)
    if (method := special(tracer, iterator, "__next__")) is None:
        raise Unsupported(Reason.OBJECT_TYPE, f"advancing {a_or_an(type_of(iterator))} cannot be compiled")
    try:
        return tracer.call(method)
    except StopIteration:
        if default:
            return default[0]
        raise


@model(reversed)
def _reversed(tracer: Interpreter, value: Any, /) -> Any:
    if type(value) is OpenRange:
        return value.lazily(reversed)
    if method := special(tracer, value, "__reversed__"):
        return tracer.call(method)
    has_own = tracer.outside.lookup(type_of(value), "__reversed__") is not ABSENT
    if isinstance(value, Array) or (special(tracer, value, "__getitem__") and not has_own):
        return tracer.call(prelude.items_backwards, _quietly_sized(tracer, value), length(tracer, value))
    return tracer.native(reversed, tracer.opened(value))
