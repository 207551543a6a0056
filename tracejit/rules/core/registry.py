"""Finds the rule that stands in for a callee, a method or an attribute."""

import functools
import inspect
import sys
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from types import BuiltinMethodType, FunctionType
from typing import Any, TypeVar

import numpy as np

from tracejit.errors import Unsupported
from tracejit.hlo import ShapeError
from tracejit.reasons import Reason
from tracejit.rules.core.context import CURRENT, Abstract

Rule = Callable[..., Any]
R = TypeVar("R", bound=Rule)

# By id, since callees need not be hashable. Holding the callee keeps its id in use.
RULES: dict[int, tuple[Any, Rule]] = {}
# By module and name, for the Python functions of modules that are not worth importing.
NAMED_RULES: dict[tuple[str, str], Rule] = {}
# By the type that has the method, then its name. `__call__` covers all callees of a type, and
# `ANY_METHOD`, whose rule takes the name first, the methods that have no rule of their own.
METHODS: dict[type, dict[str, Rule]] = {}
ATTRIBUTES: dict[str, Callable[[Any], Any]] = {}
ANY_METHOD = "*"


class BoundRule:
    """A method of an abstract value."""

    def __init__(self, rule: Rule, receiver: Any) -> None:
        self.rule, self.receiver = rule, receiver

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.rule(self.receiver, *args, **kwargs)


class Overriding(Abstract):
    """An abstract object that ordinary rules must not see. It handles the calls that it takes part in."""

    @abstractmethod
    def take_over(self, callee: Any, ordinary: Rule, args: Any, kwargs: Any) -> Any:
        """Trace a call that has this object among its arguments. `ordinary` is the callee's own rule."""

    @abstractmethod
    def attribute(self, name: str) -> Any: ...


def _overriding(values: Iterable[Any]) -> Overriding | None:
    for value in values:
        if isinstance(value, tuple | list):
            value = _overriding(value)
        if Overriding in type(value).__mro__:
            return value
    return None


def no_rule(what: str) -> Unsupported:
    """The refusal of something that NumPy can do, named as the user would name it."""
    return Unsupported(Reason.NO_RULE, f"{what} cannot be compiled")


def invalid(what: str) -> Unsupported:
    """The refusal of a call for which NumPy is likely to raise, though not certain to."""
    return Unsupported(Reason.RAISES, f"{what} cannot be compiled")


def call_name(callee: Any, args: Sequence[Any]) -> str:
    """What a message calls a callee. It never names a private one."""
    name = getattr(callee, "__qualname__", None) or getattr(callee, "__name__", "_")
    if name.startswith("ufunc."):
        return name.replace("ufunc", args[0].__name__).removesuffix(".__call__")
    is_private_ufunc = isinstance(callee, np.ufunc) and name not in vars(np)
    name = f"{getattr(callee, '__module__', None) or 'builtins'}.{name}".removeprefix("builtins.")
    return "this operation" if is_private_ufunc or "._" in f".{name}" else name


def _accepts(function: Rule, args: Any, kwargs: Any) -> bool:
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError:
        return False
    return True


def _declares(callee: Any, args: Any, kwargs: Any) -> bool:
    """Whether the callee's own signature has a name for each of these arguments."""
    if callee is vars(np.ufunc)["__call__"]:
        callee, *args = args
    try:
        signature = inspect.signature(callee)
        given = signature.bind(*args, **kwargs).arguments
    except (TypeError, ValueError):
        return False
    kinds = {signature.parameters[name].kind for name in given}
    return kinds.isdisjoint({inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD})


def _checked(function: Rule, callee: Any) -> Rule:
    """Lets an `Overriding` argument take the call, and refuses arguments that the rule has not foreseen."""

    @functools.wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        try:
            if special := _overriding((*args, *kwargs.values())):
                return special.take_over(callee, run, args, kwargs)
            return function(*args, **kwargs)
        except (ShapeError, AttributeError, KeyError, TypeError) as error:
            is_accepted = _accepts(function, args, kwargs)
            if is_accepted and isinstance(error, TypeError):
                raise
            # Rules check the user's shapes themselves, so an operation's complaint is about the rule.
            is_gap = isinstance(error, ShapeError) if is_accepted else _declares(callee, args, kwargs)
            refusal = no_rule if is_gap else invalid
            raise refusal(f"{call_name(callee, args)} with these arguments") from error

    return run


def rule(*callees: Any) -> Callable[[R], R]:
    """Register a function that takes the callees' arguments, any of which may be abstract.

    It may return NotImplemented to have the call traced as if it had no rule.
    """

    def register(function: R) -> R:
        for callee in callees:
            RULES[id(callee)] = callee, _checked(function, callee)
        return function

    return register


def family(function: Rule, *callees: Any) -> None:
    """Register a rule that takes the callee, and then its arguments."""
    for callee in callees:
        rule(callee)(functools.partial(function, callee))


def rule_by_name(module: str, name: str) -> Callable[[R], R]:
    """As `rule`, for a function whose module may not have been imported."""

    def register(function: R) -> R:
        NAMED_RULES[module, name] = _checked(function, None)
        return function

    return register


def method(*names: str, of: type = np.ndarray) -> Callable[[R], R]:
    """Register a method's rule, which takes the receiver first. NumPy's scalars share ndarray's."""

    def register(function: R) -> R:
        for name in names:
            METHODS.setdefault(of, {})[name] = _checked(function, vars(of).get(name))
            if name != "__call__" and name in vars(of):
                rule(vars(of)[name])(function)
        return function

    return register


def attribute(*names: str) -> Callable[[R], R]:
    """Register the getter of an ndarray attribute."""

    def register(function: R) -> R:
        ATTRIBUTES.update(dict.fromkeys(names, function))
        return function

    return register


def find_rule(callee: Any) -> Rule | None:
    """The rule for calling this object, if there is one. A bound method gets a bound rule."""
    if entry := RULES.get(id(callee)):
        return entry[1]
    if type(callee) is BoundRule:
        return callee
    if type(callee) is FunctionType and (named := NAMED_RULES.get((callee.__module__, callee.__name__))):
        return named if getattr(sys.modules.get(callee.__module__), callee.__name__, None) is callee else None
    bound = type(callee) is BuiltinMethodType
    receiver, name = (callee.__self__, callee.__name__) if bound else (callee, "__call__")
    for kind in type(receiver).__mro__:
        methods = METHODS.get(kind, {})
        if name in methods:
            return BoundRule(methods[name], receiver)
        if bound and ANY_METHOD in methods:
            return BoundRule(functools.partial(methods[ANY_METHOD], name), receiver)
    return None


def call(callee: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Trace a call from inside a rule."""
    found = find_rule(callee)
    result = NotImplemented if found is None else found(*args, **kwargs)
    return CURRENT.get().call(callee, *args, **kwargs) if result is NotImplemented else result
