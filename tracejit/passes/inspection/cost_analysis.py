"""Counts the work that an optimised module does."""

from typing import NamedTuple

from tracejit import ops
from tracejit.hlo import Instruction, Kind
from tracejit.ops.primitives.ufunc_calls import matmul
from tracejit.passes.memory.buffer_assignment import Assignment, walk


class CostAnalysis(NamedTuple):
    """The work of one call."""

    flops: int  # one for each element of each arithmetic operation, a math function included
    bytes_accessed: int  # the sizes of every step's operands and results
    kernels: int  # generated kernels and native library calls
    host_calls: int  # calls back into Python


def work(node: Instruction) -> int:
    """How many arithmetic operations an instruction does."""
    if node.op is ops.fusion:
        return sum(map(work, node.attrs["calls"].instructions))
    if node.op.kind is Kind.REDUCTION or node.op is ops.scatter:
        elements = node.operands[2 if node.op is ops.scatter else 0].shape.size
        return elements * sum(map(work, node.attrs["to_apply"].instructions))
    if node.op.is_call:
        depth = 2 * node.operands[0].dims[-1] if node.op is matmul else 1
        return node.shape.arrays[0].size * depth
    return node.shape.size if node.op.kind is Kind.ELEMENTWISE else 0


def is_kernel(node: Instruction) -> bool:
    """Whether it is a fusion or a call, which is where an optimised module does its work."""
    return node.op is ops.fusion or node.op.is_call


def analyse(assignment: Assignment) -> CostAnalysis:
    """The steps in a loop or a branch count once."""
    steps = [step for step in walk(assignment.steps) if is_kernel(step.instruction)]
    host_calls = sum(step.instruction.op.calls_python for step in steps)
    return CostAnalysis(
        flops=sum(work(step.instruction) for step in steps),
        bytes_accessed=sum(place.shape.nbytes for step in steps for place in step.operands + step.results),
        kernels=len(steps) - host_calls,
        host_calls=host_calls,
    )
