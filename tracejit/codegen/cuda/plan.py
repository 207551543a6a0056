"""Turns a buffer assignment into kernels, and the actions by which the host runs them. It needs no GPU.

What is too small to fill two launches goes into one: checks, small rounds, and branches and loops of those.
The host reads a scalar from a report, which is a copy that a kernel leaves in the host's memory.
"""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, cast

from tracejit import ops
from tracejit.codegen.cuda import cublas_products
from tracejit.codegen.cuda.actions import (
    Action,
    CublasCall,
    FoldedProduct,
    HostBranch,
    HostCall,
    HostLoop,
    KernelCall,
    Wait,
    in_stretches,
)
from tracejit.codegen.cuda.kernels import Branch, GpuKernels, Halt, Loop, SpecialMemory, Task, allocations_of
from tracejit.codegen.cuda.rounds import Round, Scheduler, batches, is_small_product
from tracejit.hlo import Instruction, Op, Shape
from tracejit.ops.building.terms import Term
from tracejit.ops.evaluator import evaluate_instruction
from tracejit.ops.host import host_call
from tracejit.ops.primitives.custom_calls import routine_name
from tracejit.ops.primitives.loops import for_, max_trips, repeat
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

# The most that NVIDIA recommends for any GPU.
BLAS_WORKSPACE_BYTES = 32 << 20
# One block does the work of this many in about the time of a launch.
MAX_SERIAL_BLOCKS = 4
# Nothing interrupts a kernel, so a loop is in one only if that takes the turns of at most this many blocks.
MAX_SERIAL_TURNS = 1 << 18
# A kernel's parameters must fit in 4 KiB, and a number may take two.
MAX_ALLOCATIONS = 250

_JOINS = (ops.parameter, ops.or_, ops.copy, ops.tuple_)

Work = Action | Task


class Plan:
    """The kernels of a program, and the actions that run them."""

    def __init__(
        self, assignment: Assignment, numbers: Mapping[int, Shape], returned: Mapping[int, Shape]
    ) -> None:
        """`numbers` are the arguments that are no arrays, and `returned` such results. Both are by slot."""
        self._assignment, self.numbers = assignment, numbers
        self._uses = Counter(x.allocation for step in walk(assignment.steps) for x in step.operands)
        self._scheduler = Scheduler()
        sizes: dict[int | None, int] = {slot: shape.nbytes for slot, shape in numbers.items()}
        self.special = SpecialMemory(self._scheduler.workspace, Allocation(), Allocation(), sizes)
        self.kernels = GpuKernels(self.special)
        self.cells: dict[Allocation, int] = {}  # a number has the next cell too
        self.cell_count = 0
        self.cell(self.special.workspace)
        self._staged = Allocation(), Allocation()  # for the operands that cuBLAS needs copied
        # Without this, cuBLAS would allocate its own inside each graph.
        self.blas_workspace = Allocation(nbytes=BLAS_WORKSPACE_BYTES)
        self.reports = [self.special.reported_status]
        self.sites: list[int] = []  # of each check, in the order of their codes
        self._may_have_halted = False
        self.launches: list[KernelCall] = []
        self.host_calls: list[Instruction] = []
        self.library_calls = 0
        self.spare_launches = 0  # those that run only where cuBLAS cannot take a factor
        work = self._work(assignment.steps)
        self.returned = {
            slot: self._report(BufferSlice(Allocation(slot), shape, ()), work)
            for slot, shape in returned.items()
        }
        self.actions = self._actions(work)
        self.ends_in_wait = bool(returned) or self._may_have_halted
        self.needs_host = self.ends_in_wait or len(self.reports) > 1 or bool(self.host_calls)

    def cell(self, allocation: Allocation) -> int:
        if allocation not in self.cells:
            self.cells[allocation] = self.cell_count
            self.cell_count += 2 if allocation.slot in self.numbers else 1
        return self.cells[allocation]

    def _actions(self, work: Sequence[Work]) -> list[Action]:
        actions: list[Action] = []
        series: list[Task] = []
        for each in work:
            if series and not (isinstance(each, Task) and _are_small([*series, each])):
                actions.append(self._launch(series))
                series = []
            if isinstance(each, Task):
                series.append(each)
            else:
                actions.append(each)
        return in_stretches([*actions, self._launch(series)] if series else actions)

    def _launch(self, tasks: Sequence[Task]) -> KernelCall:
        name, grid, block, parameters = self.kernels.launch(tasks)
        cells = [self.cell(allocation) + word for allocation, word in parameters]
        self.launches.append(call := KernelCall(name, grid, block, cells))
        return call

    def _work(self, steps: Sequence[Thunk]) -> list[Work]:
        pending = [step for step in reversed(steps) if any(place.shape.size for place in step.results)]
        work: list[Work] = []
        fusions: list[Thunk] = []
        lowerings: dict[Op, Callable[[Thunk], list[Work]]] = {
            for_: self._loop,
            repeat: self._loop,
            ops.conditional: self._branch,
            ops.check: self._check,
            matmul: lambda step: self._product(step, pending),
            sort_values: self._sort,
            sort_indices: self._sort,
        }
        while pending:
            if (step := pending.pop()).instruction.op is ops.fusion:
                fusions.append(step)
                continue
            work += self._fusions(*fusions)
            fusions.clear()
            for place in (*step.operands, *step.results):
                self.cell(place.allocation)
            work += lowerings.get(step.instruction.op, self._on_host)(step)
        return work + self._fusions(*fusions)

    def _fusions(self, *steps: Thunk) -> list[Work]:
        return self._next([each for run in batches(steps) for each in self._scheduler.fusion(*run)])

    def _next(self, rounds: Sequence[Round]) -> list[Work]:
        return [each._replace(follows_halt=self._may_have_halted) for each in rounds]

    def _report(self, scalar: BufferSlice, work: list[Work]) -> BufferSlice:
        """Adds the work that reports a scalar, and gives where the host finds it after a wait."""
        self.reports.append(report := Allocation())
        place = BufferSlice(report, scalar.shape, ())
        work += self._fusions(copy_step(scalar, place))
        return place

    def _for_host(self, scalar: BufferSlice, work: list[Work]) -> BufferSlice:
        """Adds the work, if any, after which the host can read a scalar."""
        if scalar.allocation.literal is None and scalar.allocation.slot not in self.numbers:
            scalar = self._report(scalar, work)
            work.append(Wait())
        return scalar

    def _before_writing(self, places: Sequence[BufferSlice]) -> list[Work]:
        """A library or a copy carries on after a failed check, so it must not yet write to an argument."""
        is_argument = any(place.allocation in self._assignment.written for place in places)
        return [Wait()] if self.sites and is_argument else []

    def _check(self, step: Thunk) -> list[Work]:
        halts: list[Work] = []
        if self._assignment.failure_slot is not None:
            self.sites.append(step.instruction.sites)
            halts, self._may_have_halted = [Halt(step.operands[0], len(self.sites))], True
        return halts + self._fusions(_zero(step.results[0]))

    def _sort(self, step: Thunk) -> list[Work]:
        node, (source,), (target, failed) = step.instruction, step.operands, step.results
        indices = node.op is sort_indices
        # An argsort that is not stable orders equal elements in a way that is NumPy's own.
        is_numpys_own = indices and not node.attrs["is_stable"]
        if is_numpys_own or source.shape.dtype.kind == "c" or source.offset or not source.shape.size:
            return self._on_host(step)
        rounds = self._scheduler.sort(source, target, node.attrs["axis"], indices)
        return self._next(rounds) + self._fusions(_zero(failed))

    def _on_host(self, step: Thunk) -> list[Work]:
        self.host_calls.append(node := step.instruction)
        if not node.op.calls_python:
            return [HostCall(step, partial(_call_ufunc, node))]
        run = host_call.callback(routine_name(node), spec_of(node), len(step.operands), node.source)
        return [HostCall(step, run)]

    def _product(self, step: Thunk, pending: list[Thunk]) -> list[Work]:
        """Takes the next step too, if that is the product's epilogue."""
        if not cublas_products.is_supported(step):
            return self._on_host(step)
        if is_small_product(step):
            return self._next(self._scheduler.matmul(step))
        self.library_calls += 1
        self.cell(self.blas_workspace)
        work, places, layouts = self._before_writing(step.results), [], []
        for place, spare in zip(step.operands, self._staged):
            if cublas_products.matrices(place) is None or place.allocation.slot in self.numbers:
                _reserve(spare, place.shape.nbytes)
                source, place = place, BufferSlice(spare, place.shape, place.shape.strides)
                work += self._fusions(copy_step(source, place))
            places.append(place)
            layouts.append(cublas_products.matrices(place))
        assert layouts[0] and layouts[1]
        product = CublasCall(
            (places[0], places[1], step.results[0]), (layouts[0], layouts[1]), cublas_products.sizes(step)
        )
        epilogue = cublas_products.epilogue(step, pending[-1], self.numbers) if pending else None
        if epilogue is None or not self._is_replaced(step, pending[-1].results[0], epilogue.addend):
            return [*work, product]
        following = pending.pop()
        for operand in following.operands:  # so that a graph is kept for the factors that it was given
            self.cell(operand.allocation)
        folded = CublasCall((*product.places[:2], following.results[0]), product.layouts, product.sizes)
        self.spare_launches += len(spare_launches := self._fusions(following))
        work = self._before_writing(following.results) + work
        return [*work, FoldedProduct(folded, epilogue, self._actions([product, *spare_launches]))]

    def _is_replaced(self, step: Thunk, result: BufferSlice, addend: BufferSlice | None) -> bool:
        """Whether nothing but the epilogue reads the product, and its result can be written straight away."""
        made = step.results[0]
        is_unread = self._uses[made.allocation] == 1 and made.allocation.slot == self._assignment.arena_slot
        is_apart = all(place.allocation is not result.allocation for place in step.operands)
        is_carried = any(made in pair for each in walk(self._assignment.steps) for pair in each.exchanges)
        return result == made or (result == addend and is_unread and is_apart and not is_carried)

    def _branch(self, step: Thunk) -> list[Work]:
        sides: list[Any] = list(map(self._work, step.bodies))
        if _are_small([branch := Branch(step.operands[0], *sides)]):
            return [branch]
        work: list[Work] = []
        flag = self._for_host(step.operands[0], work)
        return [*work, HostBranch(flag, *map(self._actions, sides))]

    def _loop(self, step: Thunk) -> list[Work]:
        count, index, steps = step.operands[0], step.results[0], step.bodies[0]
        stop = step.stop if _can_stop(step) else None
        work: list[Work] = []
        if stop or self._uses[index.allocation]:
            work, steps = self._fusions(_zero(index)), [*steps, _increment(index)]
        halts_anyway = self._may_have_halted or any(each.instruction.op is ops.check for each in walk(steps))
        self._may_have_halted = halts_anyway or bool(stop)
        body: list[Any] = self._work(steps)
        if not step.exchanges and _are_small([loop := Loop(count, body, stop, max_trips(step.instruction))]):
            if self._may_have_halted and not halts_anyway:  # a kernel leaves its own loop without halting
                self._may_have_halted = False
                loop = loop._replace(body=cast(list[Task], self._work(steps)))
            return [*work, loop]
        body += [Halt(stop, index)] if stop else []
        exchanges = [(self.cell(a.allocation), self.cell(b.allocation)) for a, b in step.exchanges]
        sizes = [place.shape.nbytes for place, _ in step.exchanges if place in step.results]
        _reserve(self.special.workspace, max(sizes) if len(sizes) > 1 else 0)  # for two that changed places
        work += self._before_writing(step.results) if exchanges else []
        count = self._for_host(count, work)
        return [*work, HostLoop(step, self._actions(body), count, exchanges, can_stop=bool(stop))]


def _are_small(tasks: Sequence[Task]) -> bool:
    """Whether one block should do them all."""
    return _turns(tasks) <= MAX_SERIAL_TURNS and len(allocations_of(tasks)) <= MAX_ALLOCATIONS


def _turns(work: Sequence[Work]) -> float:
    """How many blocks' work one block would do. Infinite unless all are tasks of a few blocks."""
    total = 0.0
    for each in work:
        if isinstance(each, Round):
            total += each.blocks if each.blocks <= MAX_SERIAL_BLOCKS else math.inf
        elif isinstance(each, Branch):
            total += max(_turns(each.then), _turns(each.otherwise))
        elif isinstance(each, Loop):
            total += max(each.most_trips, 1) * (1 + _turns(each.body))
        else:
            total += 1 if isinstance(each, Halt) else math.inf
    return total


def _can_stop(loop: Thunk) -> bool:
    """Whether its stop flag is more than the results of checks, which are false if the program goes on."""
    never_set: set[Allocation] = set()
    for step in loop.bodies[0]:
        node, results = step.instruction, {place.allocation for place in step.results}
        only_joins = node.op is ops.fusion and all(x.op in _JOINS for x in node.attrs["calls"].instructions)
        if node.op is ops.check or (only_joins and all(x.allocation in never_set for x in step.operands)):
            never_set |= results
        else:
            never_set -= results
    return loop.stop is not None and loop.stop.allocation not in never_set


def _zero(scalar: BufferSlice) -> Thunk:
    body = ops.computation("zero", [], lambda: ops.copy(ops.literal(0, scalar.shape.dtype)))
    return Thunk(ops.fusion(kind="kLoop", calls=body), (), (scalar,))


def _increment(index: BufferSlice) -> Thunk:
    body = ops.computation("increment", [index.shape], lambda x: (Term(x) + 1).value)
    return Thunk(ops.fusion(*body.parameters, kind="kLoop", calls=body), (index,), (index,))


def _reserve(scratch: Allocation, nbytes: int) -> None:
    scratch.nbytes = max(scratch.nbytes, nbytes)


def _call_ufunc(node: Instruction, *arrays: Any) -> None:
    values = evaluate_instruction(node, arrays[: len(node.operands)])
    for result, value in zip(arrays[len(node.operands) :], values if node.shape.elements else [values]):
        result[...] = value
