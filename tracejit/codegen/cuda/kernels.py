"""Writes each distinct kernel once. It is one round, or else a series of small tasks that one block does.

A program halts when a check fails or a loop stops. It then leaves a code in its status word, and every kernel
that follows does nothing until the host has cleared that. So the host can queue work ahead of the tests.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from typing import NamedTuple

from tracejit.codegen import llvm
from tracejit.codegen.cuda import dialect
from tracejit.codegen.cuda.rounds import Round
from tracejit.codegen.cuda.thread_builder import (
    BLOCK,
    VECTOR_BYTES,
    Addresses,
    Job,
    Thread,
    barrier,
    special_register,
)
from tracejit.codegen.llvm import I8, I64, POINTER, WORD, Function, Value
from tracejit.codegen.sizes import ceil_div
from tracejit.ops.primitives.control import PRED
from tracejit.ops.primitives.loops import ENDLESS
from tracejit.passes.memory.buffer_assignment import Allocation, BufferSlice


class Halt(NamedTuple):
    """Halts if the flag is set. The code is a check's positive number, or else minus the trips so far."""

    flag: BufferSlice
    code: int | BufferSlice


class Branch(NamedTuple):
    """Does the tasks of one side."""

    flag: BufferSlice
    then: Sequence[Task]
    otherwise: Sequence[Task]


class Loop(NamedTuple):
    """Repeats the body as often as `control` says, or until that sets `stop`. A true flag sets no limit."""

    control: BufferSlice
    body: Sequence[Task]
    stop: BufferSlice | None
    most_trips: float


Task = Round | Halt | Branch | Loop


class Launch(NamedTuple):
    """A kernel function, with its numbers of blocks and of threads in each.

    It takes the address of each allocation or, for a number, each word of its value.
    """

    name: str
    grid: int
    block: int
    parameters: list[tuple[Allocation, int]]


class SpecialMemory(NamedTuple):
    """What kernels use besides the program's arrays."""

    workspace: Allocation
    status: Allocation
    reported_status: Allocation  # a copy in the host's memory
    numbers: Mapping[int | None, int]  # the bytes of each argument that is no array, by its slot


def nested(tasks: Sequence[Task]) -> Iterator[Task]:
    """These tasks and those inside them."""
    for task in tasks:
        yield task
        if isinstance(task, Branch | Loop):
            yield from nested(task.body if isinstance(task, Loop) else [*task.then, *task.otherwise])


def allocations_of(tasks: Sequence[Task]) -> list[Allocation]:
    found: list[Allocation] = []
    for task in nested(tasks):
        scalars = (field.allocation for field in task if isinstance(field, BufferSlice))
        found += task.allocations if isinstance(task, Round) else scalars
    return list(dict.fromkeys(found))


class GpuKernels:
    """The kernels of one program, in one LLVM module."""

    def __init__(self, special: SpecialMemory) -> None:
        self._special, self._module = special, llvm.Module(dialect.Nvvm())
        self._entries: dict[str, dialect.KernelEntry] = {}
        self._names: dict[Hashable, str] = {}

    def ir(self) -> str:
        return dialect.text(self._module, self._entries)

    def launch(self, tasks: Sequence[Task]) -> Launch:
        special, allocations = self._special, allocations_of(tasks)
        rounds = [task for task in tasks if isinstance(task, Round)]
        may_halt = any(x.follows_halt if isinstance(x, Round) else type(x) is Halt for x in nested(tasks))
        allocations += [special.workspace, *([special.status, special.reported_status] if may_halt else [])]
        sizes = tuple(special.numbers.get(allocation.slot) for allocation in allocations)
        parameters = [(x, n) for x, size in zip(allocations, sizes) for n in range(ceil_div(size or 1, WORD))]
        codes = tuple((each.key, *map(allocations.index, each.allocations)) for each in rounds)
        key = (codes, sizes) if len(rounds) == len(tasks) else object()
        alone = rounds[0] if len(rounds) == len(tasks) == 1 else None
        if key not in self._names:
            self._names[key] = name = f"kernel{len(self._names)}"
            types = [I64 if allocation.slot in special.numbers else POINTER for allocation, _ in parameters]
            function = self._module.function(name, None, types, exported=True)
            writer = _Writer(function, [allocation for allocation, _ in parameters], special)
            self._entries[name] = writer.in_parallel(alone) if alone else writer.in_series(tasks)
        return Launch(self._names[key], alone.blocks if alone else 1, BLOCK, parameters)


class _Writer:
    """Writes the body of one kernel."""

    def __init__(self, function: Function, parameters: Sequence[Allocation], special: SpecialMemory) -> None:
        self._function, self._parameters, self._special = function, parameters, special
        self._threads: list[Thread] = []
        self._addresses = dict(zip(parameters, function.parameters))
        for number in [each for each in self._addresses if each.slot in special.numbers]:
            stack = function.allocate(f"i8, i32 {VECTOR_BYTES}", VECTOR_BYTES)
            words = (word for word, each in zip(function.parameters, parameters) if each is number)
            for position, word in enumerate(words):
                stack.offset(WORD * position).store(word, WORD)
            self._addresses[number] = stack
        if special.status in self._addresses:
            with function.if_(self._addresses[special.status].load(I64, WORD).ne(0), rare=True):
                function.return_()

    def _shared_bytes(self) -> int:
        return max((thread.shared.nbytes for thread in self._threads), default=0)

    def _job(self, job: Job, allocations: Sequence[Allocation], block: Value) -> Thread:
        addresses = Addresses(
            operands=[self._addresses[each] for each in allocations],
            workspace=self._addresses[self._special.workspace],
            shared=dialect.shared_memory(self._function),
            numbers={n for n, each in enumerate(allocations) if each.slot in self._special.numbers},
        )
        self._threads.append(thread := Thread(self._function, block, job.blocks, addresses))
        job.emit(thread)
        return thread

    def in_parallel(self, round_: Round) -> dialect.KernelEntry:
        block, first = special_register(self._function, "ctaid"), 0
        for job in round_.jobs:
            is_mine = (block >= first) & (block < first + job.blocks)
            with self._function.if_(is_mine) if len(round_.jobs) > 1 else nullcontext():
                self._job(job, round_.allocations, block - first)
            first += job.blocks
        written = {x.number for thread in self._threads for x in thread.written if x.space == "operand"}
        read = (each for number, each in enumerate(round_.allocations) if number not in written)
        read_only = [self._parameters.index(each) for each in read if each.slot not in self._special.numbers]
        return dialect.KernelEntry(read_only, self._shared_bytes())

    def in_series(self, tasks: Sequence[Task]) -> dialect.KernelEntry:
        """Nothing counts as read-only, since a later task may have the same part of the arena."""
        self._tasks(tasks)
        return dialect.KernelEntry((), self._shared_bytes())

    def _tasks(self, tasks: Sequence[Task]) -> None:
        function = self._function
        for task in tasks:
            if isinstance(task, Round):
                self._round(task)
            elif isinstance(task, Halt):
                self._halt(task)
            elif isinstance(task, Loop):
                self._loop(task)
            else:
                with function.if_else(self._read(task.flag).ne(0)) as sides:
                    for side, inside in zip(sides, (task.then, task.otherwise)):
                        with side:
                            self._tasks(inside)

    def _round(self, round_: Round) -> None:
        """The block stands in for each of the jobs' blocks in turn."""
        for job in round_.jobs:
            with self._function.for_(0, job.blocks, empty=False) as block:
                if self._job(job, round_.allocations, block).shared.nbytes:
                    barrier(self._function)
        barrier(self._function)

    def _read(self, scalar: BufferSlice) -> Value:
        """A flag or a count. All the threads have it before any goes on, and perhaps overwrites it."""
        type = I8 if scalar.shape == PRED else I64
        value = self._addresses[scalar.allocation].offset(scalar.offset).load(type, type.bits // 8)
        barrier(self._function)
        return value

    def _halt(self, halt: Halt) -> None:
        function = self._function
        with function.if_(self._read(halt.flag).ne(0), rare=True):
            code = function.constant(I64, halt.code) if isinstance(halt.code, int) else -self._read(halt.code)
            with function.if_(special_register(function, "tid").eq(0)):
                for word in (self._special.status, self._special.reported_status):
                    self._addresses[word].store(code, WORD)
            function.return_()

    def _loop(self, loop: Loop) -> None:
        function, count = self._function, self._read(loop.control)
        left = llvm.Variable(count.convert(I64) * ENDLESS if loop.control.shape == PRED else count)
        with function.repeat() as end:
            function.leave_unless(left.get() > 0, end)
            left.set(left.get() - 1)
            self._tasks(loop.body)
            if loop.stop:
                function.leave_unless(self._read(loop.stop).eq(0), end)
