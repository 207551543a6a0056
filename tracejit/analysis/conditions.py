"""Takes apart the flags that decide checks, branches and the ends of loops."""

from collections.abc import Callable, Iterable, Sequence

from tracejit import ops
from tracejit.hlo import Instruction
from tracejit.ops.primitives.control import inlined

Fact = tuple[Instruction, bool]  # a pred, and its value
Choice = Sequence[Instruction]  # a pred, the value if it is true, and the value if it is false


def joined_flags(
    flags: Iterable[Instruction], may_open: Callable[[Instruction], bool] = bool
) -> list[Instruction]:
    """The leaves of these trees of `or`, once each, from left to right."""
    leaves, seen, pending = [], set(), list(flags)[::-1]
    while pending:
        if (flag := pending.pop()) in seen:
            continue
        seen.add(flag)
        if flag.op is ops.or_ and may_open(flag):
            pending += reversed(flag.operands)
        else:
            leaves.append(flag)
    return leaves


def as_select(node: Instruction) -> Choice | None:
    return node.operands if node.op is ops.select else None


class Choices:
    """Sees a branch's result as a select too. Its sides are inlined as copies, for analysis only."""

    def __init__(self) -> None:
        self._sides: dict[Instruction, list[list[Instruction]]] = {}

    def __call__(self, node: Instruction) -> Choice | None:
        if node.op is not ops.get_tuple_element or (branch := node.operands[0]).op is not ops.conditional:
            return as_select(node)
        pred, *passed = branch.operands
        if branch not in self._sides:
            names = "true_computation", "false_computation"
            self._sides[branch] = [inlined(branch.attrs[name], passed) for name in names]
        return [pred, *(side[node.attrs["index"]] for side in self._sides[branch])]


def requirements(
    test: Instruction, wanted: bool = True, choices: Callable[[Instruction], Choice | None] = as_select
) -> list[Fact]:
    """What this pred and others must be, for it to be as wanted: `a and not b` needs a true and b false."""
    found: dict[Fact, None] = {}
    stack = [(test, wanted)]
    while stack:
        node, wanted = fact = stack.pop()
        if fact in found:
            continue
        found[fact] = None
        if node.op is ops.not_:
            stack.append((node.operands[0], not wanted))
        elif node.op is (ops.and_ if wanted else ops.or_):
            stack += [(operand, wanted) for operand in node.operands]
        elif choice := choices(node):
            pred, then, otherwise = choice
            for taken, value, other in ((True, then, otherwise), (False, otherwise, then)):
                if other.op is ops.constant and (other.attrs["literal"] != wanted).all():
                    stack += [(pred, taken), (value, wanted)]
    return list(found)


def ordering(test: Instruction, holds: bool) -> tuple[Instruction, Instruction, int] | None:
    """A fact about scalar integers as `(a, b, gap)`, which says that `a + gap <= b`. The gap is 1 or 0."""
    direction = test.attrs["direction"] if test.op is ops.compare else None
    if direction not in ("LT", "LE", "GT", "GE") or test.dims or test.operands[0].dtype.kind not in "iu":
        return None
    a, b = test.operands if (direction in ("LT", "LE")) == holds else test.operands[::-1]
    return a, b, 1 if (direction in ("LT", "GT")) == holds else 0
