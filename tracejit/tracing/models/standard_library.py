"""The builtins and the parts of the standard library that are written in C and known to be pure.

Most are run for real, once each argument is in a form that keeps the user's code from being run
behind the tracer's back. A C callee that is listed neither here nor in the rules ends the trace.
"""

import abc
import cmath
import functools
import itertools
import math
import operator
import typing
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable
from types import BuiltinMethodType, FunctionType, GeneratorType, GenericAlias, SimpleNamespace, UnionType
from typing import Any

import numpy as np

from tracejit.errors import Unsupported, a_or_an
from tracejit.reasons import Reason
from tracejit.rules import Abstract, BoundRule, find_rule
from tracejit.tracing.interpreter import Interpreter
from tracejit.tracing.models import copying  # noqa: F401 (`copying` registers its models)
from tracejit.tracing.models.lru_caches import call_memoised
from tracejit.tracing.models.memmaps import is_mapped
from tracejit.tracing.models.model_table import family, model, stepped
from tracejit.tracing.outside.sources import ABSENT
from tracejit.tracing.python import hidden_calls, kinds, object_model, prelude
from tracejit.tracing.python.bytecode import COMPENSATED
from tracejit.tracing.python.kinds import Mixed, Stepped, is_builtin, type_of
from tracejit.tracing.python.operator_dispatch import iterate, iterate_all, position, truth

Conversion = Callable[[Interpreter, Any], Any]

# Pure when all their arguments are known.
PURE = {
    id(function)
    for function in (
        *(chr, ord, bin, hex, oct, bytes, range),
        *(f for module in (math, cmath) for f in vars(module).values() if callable(f)),
    )
}


def call_in_c(tracer: Interpreter, callee: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call C code that has neither a model nor a rule."""
    owner = callee.__objclass__ if isinstance(callee, kinds.C_METHODS) else None
    if owner is not None and issubclass(owner, BaseException) and callee.__name__ == "__init__":
        if tracer.outside.place(args[0]) is None:
            return callee(*args, **kwargs)
    elif owner in kinds.SETS and not callee.__name__.startswith("__"):
        return tracer.native(callee, tracer.opened(args[0]), *(list(_keys(tracer, v)) for v in args[1:]))
    elif id(callee) in PURE or owner in kinds.ATOMS or owner is slice or _is_method_of_atom(callee):
        return tracer.native(callee, *tracer.plain(args), **tracer.plain(kwargs))
    elif type(callee) is kinds.MEMOISED:
        return call_memoised(tracer, callee, *args, **kwargs)
    makes_instance = args and type(callee) is BuiltinMethodType and callee.__name__ == "__new__"
    name = kinds.describe(args[0] if makes_instance else callee)
    is_numerical = name.startswith(("numpy.", "scipy."))
    raise Unsupported(Reason.NO_RULE if is_numerical else Reason.PYTHON_FEATURE, f"{name} cannot be compiled")


def _is_method_of_atom(callee: Any) -> bool:
    owner = callee.__self__ if type(callee) is BuiltinMethodType else None
    return owner is not None and type(owner) in kinds.ATOMS


# How an argument is handed to C code.

_opened, _unread, _plain, _key = Interpreter.opened, Interpreter.unread, Interpreter.plain, Interpreter.key


def _kept(tracer: Interpreter, value: Any) -> Any:
    return value


def _builtin_class(tracer: Interpreter, cls: Any) -> Any:
    if not is_builtin(cls):
        raise Unsupported(Reason.OBJECT_TYPE, f"making {a_or_an(cls)} cannot be compiled")
    return cls


def _keys(tracer: Interpreter, values: Any) -> Any:
    return map(tracer.key, iterate(tracer, values))


def _traced(tracer: Interpreter, function: Any) -> Any:
    return functools.partial(tracer.call_back, function)


def _predicate(tracer: Interpreter, function: Any) -> Any:
    test = _traced(tracer, bool if function is None else function)
    return lambda value: tracer.call_back(operator.truth, test(value))


def _runs_in_c(conversions: tuple[Conversion, ...], *callees: Any) -> None:
    """The last conversion goes for all further positional arguments. Keywords must be known."""

    @family(*callees)
    def run(tracer: Interpreter, callee: Any, /, *args: Any, **kwargs: Any) -> Any:
        each = itertools.chain(conversions, itertools.repeat(conversions[-1]))
        converted = [convert(tracer, value) for convert, value in zip(each, args)]
        return tracer.native(callee, *converted, **(kwargs and tracer.plain(kwargs)))


def _methods(names: str, *classes: type) -> list[Any]:
    return [vars(cls)[name] for cls in classes for name in names.split() if name in vars(cls)]


_DICTS = dict, OrderedDict, defaultdict
_runs_in_c((_kept,), slice, super, object.__init__)
_runs_in_c((_kept, position), itertools.repeat)
_runs_in_c((iterate_all,), list, itertools.product)
_runs_in_c((iterate,), zip, itertools.chain, itertools.zip_longest, itertools.pairwise, itertools.cycle)
_runs_in_c((iterate, position), enumerate, deque, itertools.islice, itertools.combinations)
_runs_in_c((iterate, position), itertools.permutations, itertools.combinations_with_replacement)
_runs_in_c((_plain,), itertools.count)
_runs_in_c((_traced, iterate), map)
_runs_in_c((_predicate, iterate), filter, itertools.filterfalse, itertools.takewhile, itertools.dropwhile)
_runs_in_c((_keys,), set, frozenset)
_runs_in_c((_builtin_class, _keys, _kept), *_methods("fromkeys", dict))
_runs_in_c((_opened, _key), *_methods("add discard remove", set))
_runs_in_c((_opened, position), *_methods("copy clear reverse pop popleft rotate", list, deque))
_runs_in_c((_opened, position), deque.__len__, *_methods("__len__ __getitem__", list, tuple))
_runs_in_c((_opened, position, _kept), *_methods("insert", list, deque))
_runs_in_c((_unread, _kept), *_methods("append", list, deque))
_runs_in_c((_opened, _kept), *_methods("appendleft", deque))
_runs_in_c((_opened, iterate), *_methods("extendleft", deque))
_runs_in_c((_opened,), *_methods("keys values items copy clear popitem __len__", *_DICTS))
_runs_in_c((_opened, _key, _kept), *_methods("pop setdefault move_to_end", *_DICTS))


stepped(prelude.reduce, functools.reduce)
stepped(prelude.accumulate, itertools.accumulate)
stepped(prelude.item_getter, operator.itemgetter)
stepped(prelude.attribute_getter, operator.attrgetter)
stepped(prelude.method_caller, operator.methodcaller)
stepped(prelude.star_map, itertools.starmap)
stepped(prelude.compress, itertools.compress)
stepped(prelude.count, *_methods("count", list, tuple, deque))
stepped(prelude.index, *_methods("index", list, tuple, deque))
stepped(prelude.remove, list.remove)
stepped(prelude.cached_value, functools.cached_property.__get__)
stepped(prelude.sort, list.sort)
stepped(prelude.update, *_methods("update", *_DICTS))
model(operator.call)(lambda tracer, /, *args, **kwargs: tracer.call(*args, **kwargs))


# Containers


@model(tuple)
def _tuple(tracer: Interpreter, items: Any = (), /) -> tuple[Any, ...]:
    return items if type(items) is tuple else tracer.native(tuple, iterate_all(tracer, items))


@model(tuple.__new__)
def _new_tuple(tracer: Interpreter, cls: Any, items: Any = (), /) -> Any:
    hidden_calls.require_transparent(tracer.outside.script, cls)
    return tuple.__new__(cls, _tuple(tracer, items))


@family(dict, OrderedDict)
def _dict(tracer: Interpreter, cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    mapping = cls()
    tracer.call(prelude.update, mapping, *args, **kwargs)
    return mapping


@model(defaultdict)
def _default_dict(tracer: Interpreter, factory: Any = None, /, *args: Any, **kwargs: Any) -> Any:
    return defaultdict(factory, _dict(tracer, dict, *args, **kwargs))


@family(list.extend, deque.extend)
def _extend(tracer: Interpreter, method: Any, items: Any, more: Any, /) -> None:
    more = _tuple(tracer, more) if more is items else iterate_all(tracer, more)
    tracer.native(method, tracer.unread(items), more)


@model(dict.get)
def _get(tracer: Interpreter, mapping: Any, key: Any, default: Any = None, /) -> Any:
    item = tracer.outside.item(tracer.unread(mapping), tracer.key(key))
    return default if item is ABSENT else item


@model(vars(itertools.chain)["from_iterable"])
def _chain(tracer: Interpreter, cls: Any, groups: Any, /) -> Any:
    return itertools.chain.from_iterable(iterate(tracer, group) for group in iterate(tracer, groups))


@model(sorted)
def _sorted(tracer: Interpreter, values: Any, /, *, key: Any = None, reverse: Any = False) -> list[Any]:
    def compare(first: Any, second: Any) -> int:
        is_less = truth(tracer, tracer.call(operator.lt, first[0], second[0]))
        return -1 if is_less else 0  # sorting asks only for `<`

    ranked = [(v if key is None else tracer.call(key, v), v) for v in _tuple(tracer, values)]
    ranked.sort(key=functools.cmp_to_key(compare), reverse=truth(tracer, reverse))
    return [value for _, value in ranked]


# Reductions. They take one item at a time, as Python does: making the next may change the last.

_REDUCTIONS: dict[Any, Callable[..., Any]] = {
    all: prelude.all_,
    any: prelude.any_,
    math.prod: prelude.product,
    sum: functools.partial(prelude.compensated_sum, COMPENSATED) if COMPENSATED else prelude.sum_,
}
_REAL = int, float, np.integer, np.floating, np.bool_


def _in_one_go(tracer: Interpreter, function: Any, values: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Reduce an array or a sequence of known numbers without a loop. NotImplemented for all else."""
    if type_of(values) is np.ndarray and function is not math.prod and (rule := find_rule(function)):
        return tracer.apply(rule, values, *args, **kwargs)
    if type(values) in (tuple, list, range):
        items = () if type(values) is range else tracer.opened(values)
        if all(type(item) in kinds.ATOMS for item in (*items, *args, *kwargs.values())):
            return tracer.native(function, values, *args, **kwargs)
    return NotImplemented


@family(*_REDUCTIONS)
def _reduce(tracer: Interpreter, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if (result := _in_one_go(tracer, function, *args, **kwargs)) is not NotImplemented:
        return result
    if function is sum and any(type_of(start) in (str, bytes) for start in (*args[1:], *kwargs.values())):
        raise TypeError("sum() can't sum strings or bytes")
    return tracer.call(_REDUCTIONS[function], *args, **kwargs)


def _are_alike(a: Any, b: Any) -> bool:
    return Mixed not in (type(a), type(b)) and type_of(a) is type_of(b) and issubclass(type_of(a), _REAL)


@family(min, max)
def _extreme(
    tracer: Interpreter, function: Any, /, *args: Any, key: Any = None, default: Any = ABSENT
) -> Any:
    if not args or (len(args) > 1 and default is not ABSENT):
        raise TypeError(f"{function.__name__}() got the wrong arguments")
    values = args[0] if len(args) == 1 else args
    if key is None and default is ABSENT:  # noqa: SIM102
        if (result := _in_one_go(tracer, function, values)) is not NotImplemented:
            return result
    best = best_rank = ABSENT
    for item in iterate(tracer, values):
        tracer.count_step()
        rank = item if key is None else tracer.call(key, item)
        if best is ABSENT:
            best, best_rank = item, rank
        elif key is None and _are_alike(best, item):
            best = best_rank = tracer.compute(function, best, item)  # selects, with no branch
        else:
            beats = operator.lt if function is min else operator.gt
            best, best_rank = tracer.call(prelude.keep_best, beats, best, best_rank, item, rank)
    if best is ABSENT:
        return tracer.native(function, ()) if default is ABSENT else default
    return best


# Objects and types


@model(object.__new__)
def _new_object(tracer: Interpreter, cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    hidden_calls.require_transparent(tracer.outside.script, cls)
    if args or kwargs:  # whether they are an error depends on these
        for name in ("__new__", "__init__"):
            tracer.outside.lookup(cls, name)
    return object.__new__(cls, *args, **kwargs)


@family(object, SimpleNamespace)
def _namespace(tracer: Interpreter, cls: Any, /, **members: Any) -> Any:
    return cls(**members)


@model(functools.partial)
def _partial(tracer: Interpreter, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return functools.partial(function, *args, **kwargs)


@model(getattr)
def _get_attribute(tracer: Interpreter, owner: Any, name: Any, default: Any = ABSENT, /) -> Any:
    if default is ABSENT:
        return object_model.load(tracer, owner, tracer.plain(name))
    found = object_model.find(tracer, owner, tracer.plain(name))
    return default if found is ABSENT else found


@model(hasattr)
def _has_attribute(tracer: Interpreter, owner: Any, name: Any, /) -> bool:
    name = tracer.plain(name)
    found = tracer.outside.lookup(owner.python_type, name) if isinstance(owner, Abstract) else ABSENT
    if found is not ABSENT and (callable(found) or name.startswith("__array")):
        return True  # whether or not it has a rule
    return object_model.find(tracer, owner, name) is not ABSENT


_ORDINARY_ACCESS: dict[Any, Callable[..., Any]] = {
    object.__getattribute__: object_model.load_ordinarily,
    object.__setattr__: object_model.store_ordinarily,
    object.__delattr__: object_model.delete_ordinarily,
}


@family(*_ORDINARY_ACCESS)
def _access_ordinarily(tracer: Interpreter, method: Any, owner: Any, name: Any, /, *value: Any) -> Any:
    if isinstance(owner, type) or type_of(name) is not str:
        raise Unsupported(Reason.PYTHON_FEATURE, f"this use of {kinds.describe(method)} cannot be compiled")
    return _ORDINARY_ACCESS[method](tracer, owner, tracer.plain(name), *value)


model(hash)(lambda tracer, value, /: hash(tracer.plain(tracer.key(value))))


@model(vars)
def _vars(tracer: Interpreter, owner: Any, /) -> Any:
    if (members := object_model.find(tracer, owner, "__dict__")) is ABSENT:
        raise tracer.expected(TypeError("vars() needs an object with a __dict__"))
    return members


def _is_imitation(value: Any) -> bool:
    """Whether this iterator or function stands for an object of one of CPython's own types."""
    if isinstance(value, Stepped):
        return value.function is None or _is_imitation(value.function)
    is_from_prelude = type(value) is FunctionType and value.__globals__ is vars(prelude)
    return is_from_prelude or type(value) is GeneratorType


def _class_of(value: Any) -> type:
    return np.memmap if is_mapped(value) else type_of(value)


@model(type)
def _type(tracer: Interpreter, value: Any, /) -> type:
    if _is_imitation(value) and not tracer.outside.place(value):
        raise Unsupported(Reason.PYTHON_FEATURE, "it asks for the type of a builtin iterator or getter")
    return _class_of(value)


@model(callable)
def _callable(tracer: Interpreter, value: Any, /) -> bool:
    return isinstance(value, BoundRule) or tracer.outside.lookup(type_of(value), "__call__") is not ABSENT


@model(isinstance)
def _is_instance(tracer: Interpreter, value: Any, classes: Any, /) -> bool:
    is_proxy = type(value) in (*weakref.ProxyTypes, GenericAlias)
    if is_proxy or any("__class__" in vars(base) for base in type_of(value).__mro__[:-1]):
        raise Unsupported(Reason.OBJECT_TYPE, f"{a_or_an(type_of(value))} disguises its class")
    answer = _is_subclass(tracer, _class_of(value), classes)
    if _is_imitation(value):
        imitated = map if hasattr(value, "__next__") else type  # any builtin iterator, or builtin callable
        if answer != _is_subclass(tracer, imitated, classes):
            _type(tracer, value)
    return answer


@model(issubclass)
def _is_subclass(tracer: Interpreter, cls: Any, classes: Any, /) -> bool:
    if type(classes) is UnionType:
        tracer.outside.pin(classes)
        classes = typing.get_args(classes)
    if type(classes) is tuple:
        return any(_is_subclass(tracer, cls, option) for option in classes)
    if not isinstance(classes, type) or not _has_usual_checks(tracer, classes):
        raise Unsupported(Reason.PYTHON_FEATURE, f"it tests for instances of {kinds.describe(classes)}")
    if not isinstance(cls, type):
        raise tracer.expected(TypeError("issubclass() arg 1 must be a class"))
    tracer.outside.bases(cls)
    answer = issubclass(cls, classes)
    if not answer and isinstance(classes, abc.ABCMeta):  # `register` can change that
        tracer.outside.guard_call(issubclass, cls, classes)
    return answer


def _has_usual_checks(tracer: Interpreter, cls: type) -> bool:
    names, metaclass = ("__instancecheck__", "__subclasscheck__"), type(cls)
    usual = abc.ABCMeta if kinds.derives(metaclass, abc.ABCMeta) else type
    if usual is abc.ABCMeta and any("__subclasscheck__" in vars(base) for base in cls.__mro__):
        return False  # `ABCMeta` would find that one first
    return metaclass is usual or all(tracer.outside.lookup(metaclass, x) is vars(usual)[x] for x in names)


@model(prelude.is_caught)
def _is_caught(tracer: Interpreter, error: Any, classes: Any, /) -> bool:
    classes = classes if type(classes) is tuple else (classes,)
    if not all(isinstance(cls, type) and kinds.derives(cls, BaseException) for cls in classes):
        raise TypeError("only exceptions can be caught")
    return any(base is cls for base in tracer.outside.bases(type(error)) for cls in classes)
