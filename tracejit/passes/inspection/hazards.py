"""The instructions that must not run once an earlier check has failed.

Arithmetic on bad data is harmless, as its results are dropped. A library may hang or crash on the input
that a check keeps from it, and an update in place may write where the plain function would not.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from operator import or_

from tracejit import ops
from tracejit.hlo import Computation, Instruction, computations
from tracejit.ops.primitives.safepoint import holds_safepoint
from tracejit.ops.primitives.ufunc_calls import matmul, ufunc_call, ufunc_of
from tracejit.passes.rewriting.bodies import bodies_of, is_control, is_in_place
from tracejit.passes.rewriting.rewrite import per_computation


def is_risky_call(node: Instruction) -> bool:
    """Every call but those of NumPy's elementwise loops and matrix product, which take any numbers."""
    if node.op is ufunc_call:
        return not node.attrs["ufunc"].startswith("numpy.") or ufunc_of(node).signature is not None
    return node.op.is_call and node.op is not matmul


def makes_risky_call(node: Instruction) -> bool:
    """Itself, or anywhere in its bodies."""
    return is_risky_call(node) or any(_has_risky_call(body.entry) for body in bodies_of(node).values())


@per_computation
def _has_risky_call(body: Computation) -> bool:
    return any(is_risky_call(node) for each in computations(body) for node in each.instructions)


def is_test(node: Instruction) -> bool:
    """Whether the program may stop here: at a check, or in a loop or a branch that holds one."""
    return node.op is ops.check or "turn" in node.attrs


def _is_hazard(node: Instruction) -> bool:
    update = node.attrs["calls"].root if node.op is ops.fusion else node
    return is_risky_call(node) or is_control(node) or is_in_place(update)


def ancestor_bits(computation: Computation, counts: Callable[[Instruction], bool]) -> dict[Instruction, int]:
    """Each instruction that `counts` gets the next bit. A value has its own, and those of all its sources."""
    bits: dict[Instruction, int] = {}
    count = 0
    for node in computation.instructions:
        bits[node] = reduce(or_, (bits[operand] for operand in node.operands), 0)
        if counts(node):
            bits[node] |= 1 << count
            count += 1
    return bits


def hazards_behind(computation: Computation) -> dict[Instruction, int]:
    return ancestor_bits(computation, _is_hazard)


def between_hazards(
    flags: Sequence[Instruction], behind: Mapping[Instruction, int]
) -> list[list[Instruction]]:
    """Flags in the program's order, in runs that can each be tested at once."""
    groups: list[list[Instruction]] = [[]]
    passed = 0
    for flag in flags:
        if behind[flag] & ~passed:
            groups.append([])
            passed |= behind[flag]
        groups[-1].append(flag)
    return [group for group in groups if group]


def fences(computation: Computation) -> Mapping[Instruction, int]:
    """Only values with equal fences may share a kernel, or a check could have to wait for its hazard."""
    stops = any(is_test(node) or holds_safepoint(node) for node in computation.instructions)
    return hazards_behind(computation) if stops else defaultdict(int)
