"""Finds the rule that stands in for a callee."""

from collections.abc import Callable
from typing import Any, TypeVar

Rule = Callable[..., Any]
R = TypeVar("R", bound=Rule)

# By id, since callees need not be hashable. Holding the callee keeps its id in use.
RULES: dict[int, tuple[Any, Rule]] = {}


def rule(*callees: Any) -> Callable[[R], R]:
    """Register a function that takes the callees' arguments, any of which may be abstract.

    It may return NotImplemented to have the call traced as if it had no rule.
    """

    def register(function: R) -> R:
        RULES.update({id(callee): (callee, function) for callee in callees})
        return function

    return register


def find_rule(callee: Any) -> Rule | None:
    entry = RULES.get(id(callee))
    return None if entry is None else entry[1]
