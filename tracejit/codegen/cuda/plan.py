"""Turns a buffer assignment into what the host has to do: launches, library calls, loops and branches.

Making a plan needs no GPU. Memory is named by cells: a call fills in one device address for each.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from tracejit import ops
from tracejit.codegen.cuda import cublas_products
from tracejit.codegen.cuda.kernels import GpuKernel, GpuKernels, batches, is_small_product
from tracejit.hlo import Instruction, Op
from tracejit.ops.building.terms import Term
from tracejit.ops.evaluator import evaluate_instruction
from tracejit.ops.host import host_call
from tracejit.ops.primitives.custom_calls import routine_name
from tracejit.ops.primitives.loops import for_, repeat
from tracejit.ops.primitives.python_calls import sort_indices, sort_values, spec_of
from tracejit.ops.primitives.ufunc_calls import matmul
from tracejit.passes.memory.buffer_assignment import (
    Allocation,
    Assignment,
    BufferSlice,
    Thunk,
    copy_step,
    walk,
)

# A loop of a known length that has at most this many launches in all is queued like straight code.
MAX_UNROLLED_LAUNCHES = 256
# The most that NVIDIA recommends for any GPU.
BLAS_WORKSPACE_BYTES = 32 << 20


@dataclass(eq=False)
class KernelCall:
    """One launch. `cells` say which allocations' addresses it takes."""

    name: str
    grid: int
    block: int
    cells: list[int]


@dataclass(eq=False)
class CublasCall:
    """A batch of matrix products."""

    places: tuple[BufferSlice, BufferSlice, BufferSlice]
    layouts: tuple[cublas_products.Matrices, cublas_products.Matrices]
    sizes: tuple[int, int, int, int]


@dataclass(eq=False)
class FoldedProduct:
    """cuBLAS skips what a factor of zero multiplies, NaNs included. Then the `separate` actions run."""

    product: CublasCall
    epilogue: cublas_products.ScaledSum
    separate: list[Action]


class Clear(NamedTuple):
    """Sets a scalar to zero."""

    scalar: BufferSlice


class HostCall(NamedTuple):
    """A call that the CPU makes, on copies of its operands."""

    step: Thunk
    run: Callable[..., None]  # takes the operands and then the results, which it fills in


class Check(NamedTuple):
    """The call fails if the flag is set."""

    flag: BufferSlice
    sites: int


class HostBranch(NamedTuple):
    """The host reads a flag, and runs one side."""

    flag: BufferSlice
    then: list[Action]
    otherwise: list[Action]


@dataclass(eq=False)
class HostLoop:
    """The host repeats a body, and after each trip exchanges these pairs of cells."""

    step: Thunk
    body: list[Action]
    trips: int | None  # where that is known without asking the GPU
    exchanges: list[tuple[int, int]]


@dataclass(eq=False)
class Stretch:
    """Actions during which the host needs nothing from the GPU, so that they can be one CUDA graph."""

    actions: list[Action]
    launches: int


Action = KernelCall | CublasCall | FoldedProduct | Clear | HostCall | Check | HostBranch | HostLoop | Stretch


def launches(actions: Iterable[Action]) -> float:
    """How much they queue. Infinite if the host has to wait on the way."""
    total = 0.0
    for action in actions:
        if isinstance(action, Stretch):
            total += action.launches
        elif isinstance(action, HostLoop):
            whole = math.inf if action.trips is None else max(action.trips, 1) * launches(action.body)
            total += whole if whole <= MAX_UNROLLED_LAUNCHES else math.inf
        else:
            total += math.inf if isinstance(action, HostCall | Check | HostBranch) else 1
    return total


def needs_host(actions: Iterable[Action]) -> bool:
    """Whether the host has to wait for the GPU on the way."""
    return any(
        action.trips is None or needs_host(action.body)
        if isinstance(action, HostLoop)
        else isinstance(action, HostCall | Check | HostBranch)
        for action in actions
    )


def _in_runs(actions: Sequence[Action]) -> list[Action]:
    grouped: list[Action] = []
    for action in actions:
        if (count := launches([action])) == math.inf:
            grouped.append(action)
            continue
        if not grouped or not isinstance(run := grouped[-1], Stretch):
            grouped.append(run := Stretch([], 0))
        run.actions.append(action)
        run.launches += int(count)
    return grouped


def _call_ufunc(node: Instruction, *arrays: Any) -> None:
    values = evaluate_instruction(node, arrays[: len(node.operands)])
    for result, value in zip(arrays[len(node.operands) :], values if node.shape.elements else [values]):
        result[...] = value


class Plan:
    """The kernels of a program, and the actions that run them."""

    def __init__(self, assignment: Assignment, numbers: Collection[int]) -> None:
        """`numbers` are the arguments that are no arrays."""
        self._assignment, self._numbers = assignment, numbers
        self._uses = Counter(x.allocation for step in walk(assignment.steps) for x in step.operands)
        self.kernels = GpuKernels()
        self.cells: dict[Allocation, int] = {}
        # Scratch for one action at a time: a kernel's workspace, and the operands that cuBLAS needs copied.
        self.workspace, self._staged = Allocation(), (Allocation(), Allocation())
        self.cell(self.workspace)
        # Without this, cuBLAS would allocate its own inside each graph.
        self.blas_workspace = Allocation(nbytes=BLAS_WORKSPACE_BYTES)
        self.launches: list[KernelCall] = []
        self.host_calls: list[Instruction] = []
        self.library_calls = 0
        self.spare_launches = 0  # those that run only where cuBLAS cannot take a factor
        self.factors: list[int] = []  # the arguments that cuBLAS is given by value
        self.actions = self._actions(assignment.steps)

    def cell(self, allocation: Allocation) -> int:
        return self.cells.setdefault(allocation, len(self.cells))

    def _actions(self, steps: Sequence[Thunk]) -> list[Action]:
        pending = [step for step in reversed(steps) if any(place.shape.size for place in step.results)]
        actions: list[Action] = []
        fusions: list[Thunk] = []
        lowerings: dict[Op, Callable[[Thunk], list[Action]]] = {
            for_: self._loop,
            repeat: self._loop,
            ops.conditional: lambda step: [HostBranch(step.operands[0], *map(self._actions, step.bodies))],
            ops.check: self._check,
            matmul: lambda step: self._product(step, pending),
            sort_values: self._sort,
            sort_indices: self._sort,
        }
        while pending:
            if (step := pending.pop()).instruction.op is ops.fusion:
                fusions.append(step)
                continue
            actions += self._fusions(fusions)
            fusions.clear()
            for place in (*step.operands, *step.results):
                self.cell(place.allocation)
            actions += lowerings.get(step.instruction.op, self._on_host)(step)
        return _in_runs(actions + self._fusions(fusions))

    def _check(self, step: Thunk) -> list[Action]:
        check = Check(step.operands[0], step.instruction.sites)
        checks = [] if self._assignment.failure_slot is None else [check]
        return [*checks, Clear(step.results[0])]

    def _sort(self, step: Thunk) -> list[Action]:
        node, (source,), (target, failed) = step.instruction, step.operands, step.results
        indices = node.op is sort_indices
        # An argsort that is not stable orders equal elements in a way that is NumPy's own.
        is_numpys_own = indices and not node.attrs["is_stable"]
        if is_numpys_own or source.shape.dtype.kind == "c" or source.offset or not source.shape.size:
            return self._on_host(step)
        return [
            *self._launched(self.kernels.sort(source, target, node.attrs["axis"], indices)),
            Clear(failed),
        ]

    def _on_host(self, step: Thunk) -> list[Action]:
        self.host_calls.append(node := step.instruction)
        if not node.op.calls_python:
            return [HostCall(step, partial(_call_ufunc, node))]
        run = host_call.callback(routine_name(node), spec_of(node), len(step.operands), node.source)
        return [HostCall(step, run)]

    def _fusions(self, steps: Sequence[Thunk]) -> list[Action]:
        runs = batches(steps) if steps else ()
        return [launch for run in runs for launch in self._launched(self.kernels.fusion(*run))]

    def _launched(self, kernel: GpuKernel) -> list[Action]:
        _reserve(self.workspace, kernel.workspace_bytes)
        cells = [self.cell(allocation) for allocation in (*kernel.allocations, self.workspace)]
        made = [KernelCall(launch.name, launch.grid, launch.block, cells) for launch in kernel.launches]
        self.launches += made
        return [*made]

    def _product(self, step: Thunk, pending: list[Thunk]) -> list[Action]:
        """Takes the next step too, if that is the product's epilogue."""
        if not cublas_products.is_supported(step):
            return self._on_host(step)
        if is_small_product(step):
            return self._launched(self.kernels.matmul(step))
        self.library_calls += 1
        self.cell(self.blas_workspace)
        actions, places, layouts = [], [], []
        for place, spare in zip(step.operands, self._staged):
            if cublas_products.matrices(place) is None:
                _reserve(spare, place.shape.nbytes)
                source, place = place, BufferSlice(spare, place.shape, place.shape.strides)
                actions += self._fusions([copy_step(source, place)])
            places.append(place)
            layouts.append(cublas_products.matrices(place))
        assert layouts[0] and layouts[1]
        product = CublasCall(
            (places[0], places[1], step.results[0]), (layouts[0], layouts[1]), cublas_products.sizes(step)
        )
        epilogue = cublas_products.epilogue(step, pending[-1], self._numbers) if pending else None
        if epilogue is None or not self._is_replaced(step, pending[-1].results[0], epilogue.addend):
            return [*actions, product]
        following = pending.pop()
        self.factors += [x.argument for x in epilogue[:2] if x and x.argument is not None]
        folded = CublasCall((*product.places[:2], following.results[0]), product.layouts, product.sizes)
        self.spare_launches += len(spare_launches := self._fusions([following]))
        return [*actions, FoldedProduct(folded, epilogue, [product, *spare_launches])]

    def _is_replaced(self, step: Thunk, result: BufferSlice, addend: BufferSlice | None) -> bool:
        """Whether nothing but the epilogue reads the product, and its result can be written straight away."""
        made = step.results[0]
        is_unread = self._uses[made.allocation] == 1 and made.allocation.slot == self._assignment.arena_slot
        is_apart = all(place.allocation is not result.allocation for place in step.operands)
        is_carried = any(made in pair for each in walk(self._assignment.steps) for pair in each.exchanges)
        return result == made or (result == addend and is_unread and is_apart and not is_carried)

    def _loop(self, step: Thunk) -> list[Action]:
        count, index, body = step.operands[0].allocation.literal, step.results[0], step.bodies[0]
        trips = count.item() if step.instruction.op is for_ and count is not None and not step.stop else None
        start: list[Action] = []
        if self._uses[index.allocation]:
            start, body = [Clear(index)], [*body, _increment(index)]
        exchanges = [(self.cell(a.allocation), self.cell(b.allocation)) for a, b in step.exchanges]
        sizes = [place.shape.nbytes for place, _ in step.exchanges if place in step.results]
        _reserve(self.workspace, max(sizes) if len(sizes) > 1 else 0)  # for two arrays that changed places
        return [*start, HostLoop(step, self._actions(body), trips, exchanges)]


def _increment(index: BufferSlice) -> Thunk:
    body = ops.computation("increment", [index.shape], lambda x: (Term(x) + 1).value)
    return Thunk(ops.fusion(*body.parameters, kind="kLoop", calls=body), (index,), (index,))


def _reserve(scratch: Allocation, nbytes: int) -> None:
    scratch.nbytes = max(scratch.nbytes, nbytes)
