"""The kernels of an optimised module: the user's lines in each, its cost, and what keeps it apart."""

import timeit
from collections.abc import Iterator
from typing import NamedTuple

from tracejit import ops
from tracejit.hlo import Computation, Instruction, Kind, Location, Module, callees
from tracejit.ops.primitives.control import inlined
from tracejit.ops.primitives.custom_calls import routine_name
from tracejit.ops.primitives.loops import is_loop
from tracejit.passes.fusion.loop_fusion import Reasons
from tracejit.passes.inspection.access import base_of, origin, reduction_of
from tracejit.passes.inspection.cost_analysis import is_kernel, work
from tracejit.passes.rewriting.bodies import is_control
from tracejit.runtime.cpu_executable import call_on_ones

_KINDS = {"kLoop": "map", "kInput": "reduction", "kOutput": "update in place", "kCustom": "row by row"}
_REDUCTION = "a reduction has to end before its result is read"
_TIMINGS = 5


class KernelReport(NamedTuple):
    """One kernel or library call of a compiled program."""

    number: int
    kind: str
    results: str
    lines: list[Location]
    flops: int
    bytes_accessed: int
    is_host_call: bool
    inside: tuple[str, ...]  # the loops and branches around it, outermost first
    apart: dict[int, str]  # each later kernel that reads its results -> why the two are not one
    seconds: float | None


def steps(
    computation: Computation, inside: tuple[str, ...] = ()
) -> Iterator[tuple[Instruction, tuple[str, ...]]]:
    """Each kernel or call in order of execution, with the loops and branches that it is in."""
    for node in computation.instructions:
        if is_kernel(node):
            yield node, inside
        elif is_control(node):
            kind = "loop" if is_loop(node) else "branch"
            title = f"{kind} at line {node.source.line}" if node.source else kind
            for body in callees(node):
                yield from steps(body, (*inside, title))


def _lines(node: Instruction) -> set[Location]:
    if node.op is ops.fusion:
        return {line for inner in node.attrs["calls"].instructions for line in _lines(inner)}
    return {node.source} if node.source and node.op.kind not in (Kind.LEAF, Kind.STRUCTURE) else set()


def kind_of(node: Instruction) -> str:
    if node.op is ops.fusion:
        return _KINDS[node.attrs["kind"]]
    return f"{routine_name(node)}, {'through Python' if node.op.calls_python else 'native call'}"


def _why_apart(maker: Instruction, number: int, reader: Instruction, reasons: Reasons) -> str:
    if maker.op.is_call:
        return f"{routine_name(maker)} writes its whole result at once"
    if reader.op.is_call:
        return f"{routine_name(reader)} needs its whole operand in memory"
    value = maker.attrs["calls"].results[number]
    while (inner := origin(value))[0].op is ops.fusion:
        value = inner[0].attrs["calls"].results[inner[1]]
    if reduction_of(value) or value.op.kind is Kind.REDUCTION:
        return _REDUCTION
    if maker.attrs["kind"] == "kOutput":
        return "an update in place has to end before its array is read"
    if reader.attrs["kind"] == "kOutput" and origin(reader.operands[0]) == (maker, number):
        return "the array has to be in memory to be updated in place"
    return reasons.get(Reasons.key(value), "the value is needed in memory anyway")


def _seconds(node: Instruction) -> float | None:
    """The best time of the kernel alone, on ones. A routine might not accept those, so it gets no time."""
    if node.op.calls_python:
        return None
    shapes = [operand.shape.without_layout() for operand in node.operands]

    def alone(*parameters: Instruction) -> Instruction:
        if node.op.is_call:
            return node.with_operands(parameters)
        return ops.tuple_(*inlined(node.attrs["calls"], parameters))

    in_place = node.attrs.get("kind") == "kOutput"
    module = Module("kernel", ops.computation("kernel", shapes, alone), aliases={0: 0} if in_place else {})
    if any(result.shape.elements is not None for result in module.entry.results):
        return None
    return min(timeit.repeat(call_on_ones(module), number=1, repeat=_TIMINGS))


def kernels_of(module: Module, reasons: Reasons, timed: bool) -> list[KernelReport]:
    """A report for each kernel. `reasons` says why fusion kept values in memory."""
    kernels: dict[Instruction, KernelReport] = {}
    for node, inside in steps(module.entry):
        if node in kernels:
            continue
        number = len(kernels) + 1
        for maker, result in (origin(base_of(operand)) for operand in node.operands):
            if maker in kernels and kernels[maker].apart.get(number) != _REDUCTION:  # which settles it
                kernels[maker].apart[number] = _why_apart(maker, result, node, reasons)
        kernels[node] = KernelReport(
            number,
            kind_of(node),
            ", ".join(f"{shape.dtype}{list(shape.dims)}" for shape in node.shape.arrays),
            sorted(_lines(node)),
            work(node),
            _bytes(node),
            node.op.calls_python,
            inside,
            {},
            _seconds(node) if timed else None,
        )
    return list(kernels.values())


def _bytes(node: Instruction) -> int:
    return sum(shape.nbytes for value in (node, *node.operands) for shape in value.shape.arrays)
