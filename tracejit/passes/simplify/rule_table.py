"""The simplifier's rules, by the operation that they match."""

from collections import defaultdict
from collections.abc import Callable

from tracejit.hlo import Op
from tracejit.passes.rewriting.rewrite import Rule

RULES: defaultdict[Op, list[Rule]] = defaultdict(list)


def simplifies(*matched: Op) -> Callable[[Rule], Rule]:
    """Register a rule. Those of one operation are tried in the order of their definitions."""

    def register(rule: Rule) -> Rule:
        for op in matched:
            RULES[op].append(rule)
        return rule

    return register
