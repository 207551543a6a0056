"""Finds the steps that write to an argument while a check may still fail, and so have to be undoable.

a[i] = x; check(c); a[j] = y    becomes    save(a[i]); a[i] = x; check(c); a[j] = y
"""

from collections.abc import Sequence, Set

from tracejit import ops
from tracejit.ops.primitives.loops import is_loop
from tracejit.passes.memory.buffer_assignment import Allocation, BufferSlice, Thunk, is_blocked, walk


def with_saves(
    steps: Sequence[Thunk], arguments: Set[Allocation], check_follows: bool = False
) -> list[Thunk]:
    """The same steps, with `saves` on those that need it. `check_follows` is about what runs after them."""
    marked = []
    for step in reversed(steps):
        checks = any(each.instruction.op is ops.check for each in walk([step]))
        if step.instruction.op is ops.conditional:
            step = step._replace(bodies=[with_saves(body, arguments, check_follows) for body in step.bodies])
        elif check_follows or checks:
            saves = [place for place in _overwritten(step) if place.allocation in arguments]
            others = arguments - {place.allocation for place in saves}
            step = step._replace(saves=saves, bodies=[with_saves(body, others, True) for body in step.bodies])
        marked.append(step)
        check_follows |= checks
    return marked[::-1]


def _overwritten(step: Thunk) -> Sequence[BufferSlice]:
    """A loop leaves saving to its own steps, unless threads run those or they move the memory."""
    if not is_loop(step.instruction):
        return step.results
    written = {place.allocation for each in walk(step.bodies[0]) for place in each.results if not each.bodies}
    moved = written if is_blocked(step) else {place.allocation for place, _ in step.exchanges}
    return [place for place in step.results if place.allocation in moved]
