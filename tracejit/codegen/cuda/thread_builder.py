"""What one thread of a kernel can do: compute, access memory, and meet the others of its block."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from tracejit.codegen.expressions import Buffer, Expr, adjacent_runs
from tracejit.codegen.llvm import BOOL, I32, I64, Function, Type, Value, forgetting
from tracejit.codegen.math.real import to_bits
from tracejit.codegen.partial_totals import Space
from tracejit.codegen.sizes import ceil_div
from tracejit.codegen.value_emitter import Values, from_storage, storage_type, to_storage
from tracejit.hlo.index import Atom

WARP = 32
BLOCK = 256  # threads, in every launch
VECTOR_BYTES = 16
# Of the 48 KiB that a block may declare, the rest is for the exchanges of reductions and scans.
MAX_SHARED_BYTES = 32 << 10
# About as many threads as a large GPU holds at once.
RESIDENT_THREADS = 1 << 18
_SLOT_BYTES = 8


class Job(NamedTuple):
    """Work for some blocks of threads."""

    blocks: int
    emit: Callable[[Thread], None]


# The jobs of each round, in order. Those of one round are independent.
Rounds = list[list[Job]]


class Addresses(NamedTuple):
    """Where a job's buffers are."""

    operands: Sequence[Value]
    workspace: Value
    shared: Value
    numbers: Collection[int]  # the operands that came by value, and are on the thread's stack


class Team(NamedTuple):
    """Neighbouring threads of a block. It is the `number`th of `peers` teams that share a nest."""

    size: int  # a power of two
    member: Value
    number: Value
    peers: int
    live: Value  # a team that is not still comes to every barrier and shuffle


def special_register(function: Function, name: str) -> Value:
    """A thread's number in its block, `tid`, or its block's in the launch, `ctaid`."""
    return function.call(Type("u", 32), f"llvm.nvvm.read.ptx.sreg.{name}.x", pure=True).convert(I64)


def barrier(function: Function) -> None:
    function.call_void("llvm.nvvm.barrier0")


def alignment(access: Expr) -> int:
    """The alignment of an access's address, given that its buffer is aligned for vectors."""
    return math.gcd(VECTOR_BYTES, access.index.constant, *access.index.terms.values())


def vectors(loads: Iterable[Expr]) -> dict[Expr, list[Expr]]:
    """For each load that fills an aligned vector with its neighbours, all the lanes of that."""
    return adjacent_runs(loads, lambda x: (n for n in (16, 8, 4, 2) if n * x.dtype.itemsize <= alignment(x)))


def _carrier(element: Type, lanes: int) -> Type:
    """Narrow elements move in words, since NVVM takes vectors of them apart."""
    if lanes == 1 or element.bits >= 32:
        return element.with_lanes(lanes)
    bits = min(element.bits * lanes, 32)
    return Type("u", bits, element.bits * lanes // bits)


def _unpacked(carried: Value, element: Type) -> list[Value]:
    words = [carried.lane(lane) for lane in range(carried.type.lanes)]
    if carried.type.bits == element.bits:
        return words
    shifts, unsigned = range(0, carried.type.bits, element.bits), element.with_kind("u")
    return [(word >> shift).convert(unsigned).bitcast(element) for word in words for shift in shifts]


def _packed(elements: Sequence[Value]) -> Value:
    element = elements[0].type
    carried = elements[0].function.poison(_carrier(element, len(elements)))
    word, count = carried.type.with_lanes(1), carried.type.bits // element.bits
    for lane in range(carried.type.lanes):
        parts = elements[lane * count : (lane + 1) * count]
        if count > 1:
            parts = [to_bits(x).convert(word) << n * element.bits for n, x in enumerate(parts)]
        carried = carried.insert(lane, functools.reduce(operator.or_, parts))
    return carried


class Thread(Values):
    """Emits the code that every thread of a job runs.

    All the threads of a block must come to each barrier, and all those of a warp to each shuffle.
    """

    def __init__(self, function: Function, block: Value, blocks: int, addresses: Addresses) -> None:
        super().__init__(function, self._base, fma=True)
        self.block, self.blocks, self.number = block, blocks, special_register(function, "tid")
        self.shared, self._addresses = Space("shared"), addresses
        self.written: set[Buffer] = set()
        self.vectors: Mapping[Expr, Sequence[Expr]] = {}
        self._exchanges: list[Buffer] = []

    def _base(self, buffer: Buffer) -> Value:
        if buffer.space == "operand":
            return self._addresses.operands[buffer.number]
        base = self._addresses.shared if buffer.space == "shared" else self._addresses.workspace
        return base.offset(buffer.number)

    def integer(self, number: int) -> Value:
        return self.function.constant(I64, number)

    def whole_block(self) -> Team:
        return Team(BLOCK, self.number, self.block, self.blocks, self.function.constant(BOOL, True))

    @contextmanager
    def at(self, counters: Iterable[tuple[Atom, Value]]) -> Iterator[None]:
        """Binds several counters, for the code that is emitted in this context."""
        with ExitStack() as stack:
            stack.enter_context(forgetting(self.known))
            for counter, value in counters:
                stack.enter_context(self.bound(counter, value))
            yield

    @contextmanager
    def in_turns(self, first: Value, stop: Value, step: int, most: int) -> Iterator[Value]:
        """A loop, unless `stop` is at `most` one step. What LLVM hoists out of a loop costs registers."""
        with self.function.for_(first, stop, step) if most > step else self.when(first < stop) as item:
            yield first if item is None else item

    def are_aligned(self, buffers: Iterable[Buffer]) -> Value:
        """Whether vectors can be used on them. A caller's array may start anywhere."""
        bits = self.integer(0)
        for buffer in sorted({each for each in buffers if each.space == "operand"}):
            if buffer.number not in self._addresses.numbers:
                bits |= self._base(buffer).cast("ptrtoint", I64)
        return (bits & (VECTOR_BYTES - 1)).eq(0)

    def load(self, access: Expr) -> Value:
        group, type = self.vectors.get(access, [access]), storage_type(access.dtype)
        align = min(alignment(group[0]), len(group) * access.dtype.itemsize)
        lanes = _unpacked(self.pointer(group[0]).load(_carrier(type, len(group)), align), type)
        for other, lane in zip(group, lanes):
            if other is not access:
                self.known[other] = from_storage(lane, other.dtype)
        return lanes[group.index(access)]

    def store(self, stores: Mapping[Expr, Value], in_vectors: bool = False) -> None:
        groups = vectors(stores) if in_vectors else {}
        for target in stores:
            if (group := groups.get(target, [target]))[0] is target:
                value = _packed([to_storage(stores[each]) for each in group])
                align = min(alignment(target), len(group) * target.dtype.itemsize)
                self.pointer(target).store(value, align)
                self.written.add(target.detail)

    def element(self, buffer: Buffer, number: Value, type: Type) -> Value:
        return self._base(buffer).offset(number * (type.bits // 8))

    def get(self, buffer: Buffer, number: Value, type: Type) -> Value:
        """An element of a plain array of scratch memory."""
        stored = Type("u", 8) if type == BOOL else type
        value = self.element(buffer, number, stored).load(stored, stored.bits // 8)
        return value.ne(0) if type == BOOL else value

    def put(self, buffer: Buffer, number: Value, value: Value) -> None:
        value = to_storage(value)
        self.element(buffer, number, value.type).store(value, value.type.bits // 8)
        self.written.add(buffer)

    def atomic(self, operation: str, buffer: Buffer, pointer: Value, value: Value) -> None:
        """Only on integers, where the order of the updates cannot matter."""
        self.written.add(buffer)
        address = self.function.dialect.address(pointer, value.type)
        self.function.compute(value.type, f"atomicrmw {operation} {address}, {value} monotonic")

    def barrier(self) -> None:
        barrier(self.function)

    def shuffle(self, value: Value, thread: Value) -> Value:
        """The value that another thread of this warp has."""
        type, function, bits = value.type, self.function, to_bits(value)
        if type.bits == 64:
            low, high = (self.shuffle(half.convert(Type("u", 32)), thread) for half in (bits, bits >> 32))
            return (low.convert(bits.type) | high.convert(bits.type) << 32).bitcast(type)
        everyone, last = function.constant(I32, -1), function.constant(I32, WARP - 1)
        word, lane = bits.convert(I32), thread.convert(I32) & last
        found = function.call(I32, "llvm.nvvm.shfl.sync.idx.i32", everyone, word, lane, last)
        return found.convert(bits.type).bitcast(type)

    def _slot(self, thread: Value, type: Type, channel: int) -> tuple[Buffer, Value]:
        while len(self._exchanges) <= channel:
            self._exchanges.append(self.shared.take(BLOCK * _SLOT_BYTES))
        return self._exchanges[channel], thread * (_SLOT_BYTES // ceil_div(type.bits, 8))

    def post(self, thread: Value, value: Value, channel: int = 0) -> None:
        """Leaves a value in a thread's slot of shared memory, which is the same for every type."""
        self.put(*self._slot(thread, value.type, channel), value)

    def posted(self, thread: Value, type: Type, channel: int = 0) -> Value:
        return self.get(*self._slot(thread, type, channel), type)
