"""The loops in a function's steps, and which variables are still needed where."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from types import CodeType

from tracejit.tracing.python.bytecode import TESTS_AT_TOP, Step, decode, variable_names

_BRANCHES = {"jump_if_true", "jump_if_false", "advance", "delegate"}
_ENDS = {"finish", "throw", "refuse"}


class Flow:
    """A function's control-flow graph: its natural loops, and the liveness of its variables."""

    def __init__(self, code: CodeType, steps: Sequence[Step]) -> None:
        self.code, self.steps = code, steps
        # Each loop's positions, by the one where a trip begins. A loop that yields cannot be run as a whole.
        self.loops: dict[int, frozenset[int]] = {}
        for top, body in sorted(self._natural_loops().items(), reverse=True):
            if not any(steps[position].action == "suspend" for position in body):
                self.loops[self._after_test(top, body)] = body

    def _after_test(self, top: int, body: frozenset[int]) -> int:
        """Where a trip begins: after a test at the loop's top, which thus ends the trip before."""
        for at in range(top, len(self.steps)):
            action, inside = self.steps[at].action, body.intersection(self._successors(at))
            if action == "advance" and at <= top + 1:
                return at + 1
            if action in _BRANCHES or inside != {at + 1} or self.steps[at].source != self.steps[top].source:
                is_test = TESTS_AT_TOP and action.startswith("jump_if") and len(inside) == 1
                return min(inside) if is_test and min(inside) not in self.loops else top
        return top

    def has_early_exit(self, head: int) -> bool:
        """Whether the loop can be left other than by running out of items."""
        body = self.loops[head]
        leaving = (at for at in body if not body.issuperset(self._successors(at)))
        return any(self.steps[at].action != "advance" for at in leaving)

    def _successors(self, position: int) -> list[int]:
        action, argument, *_ = self.steps[position]
        targets = [argument] if action in _BRANCHES or action == "jump" else []
        falls_through = action not in _ENDS and action != "jump" and position + 1 < len(self.steps)
        return [position + 1, *targets] if falls_through else targets

    def _natural_loops(self) -> dict[int, frozenset[int]]:
        predecessors: dict[int, list[int]] = defaultdict(list)
        for position in range(len(self.steps)):
            for successor in self._successors(position):
                predecessors[successor].append(position)
        loops = {}
        for head, sources in list(predecessors.items()):
            if ends := [source for source in sources if source >= head]:
                before = _reached(ends, lambda at: () if at == head else predecessors[at])  # noqa: B023
                if body := before & _reached(self._successors(head), self._successors):
                    loops[head] = body
        return {head: body for head, body in loops.items() if head in body}

    @functools.cached_property
    def live(self) -> list[int]:
        """For each position, a bit for each variable that may be read before it is next assigned."""
        code = self.code
        # Cells are shared with other functions, and `super()` reads the first argument.
        first = code.co_varnames[:1] if "__class__" in code.co_freevars else ()
        shared = {*code.co_cellvars, *code.co_freevars, *first}
        always = sum(1 << number for number, name in enumerate(variable_names(code)) if name in shared)
        live, changed = [always] * len(self.steps), True
        while changed:
            changed = False
            for position, (action, argument, _, handler, _) in reversed(list(enumerate(self.steps))):
                needed = 0
                # CPython goes on past what the tracer refuses, if it has taken the call over.
                for successor in [position + 1] if action == "refuse" else self._successors(position):
                    needed |= live[successor] if successor < len(live) else 0
                if action == "store_local":
                    needed &= ~(1 << argument)
                elif action in ("load_local", "take_local"):
                    needed |= 1 << argument
                needed |= always | (live[handler.target] if handler else 0)
                changed |= needed != live[position]
                live[position] = needed
        return live


def _reached(starts: Iterable[int], neighbours: Callable[[int], Iterable[int]]) -> frozenset[int]:
    seen: set[int] = set()
    pending = list(starts)
    while pending:
        if (position := pending.pop()) not in seen:
            seen.add(position)
            pending += neighbours(position)
    return frozenset(seen)


@functools.lru_cache(maxsize=2048)
def flow_of(code: CodeType, file: str) -> Flow:
    return Flow(code, decode(code, file))
