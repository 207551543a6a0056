"""Where one call's values lie on the GPU, and how they get there and back.

All that does not outlive the call shares one arena. Numbers come first, so that they cross in one copy.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracejit import ops
from tracejit.device_arrays import DeviceArray, host_array, reach
from tracejit.hlo import Computation, Instruction, Module, Shape
from tracejit.ops.primitives.control import inlined
from tracejit.passes.memory.buffer_assignment import Allocation
from tracejit.runtime.cuda import makers, write_back
from tracejit.runtime.cuda.queues import Queue
from tracejit.runtime.launch import overlap_refusal
from tracejit.runtime.signature import Refusal, Signature

ALIGNMENT = 256
_NUMBER_BYTES = 16


def packed(module: Module, signature: Signature) -> Module:
    """A NumPy array with gaps is copied without them. One that repeats its elements keeps its strides."""

    def parameter(node: Instruction, kind: type) -> Instruction:
        strides, number = node.attrs.get("strides"), node.attrs["number"]
        if kind is not np.ndarray or strides is None:
            return node
        low, high = reach(node.dims, strides, node.dtype.itemsize)
        is_aligned = not any(stride % node.dtype.itemsize for stride in strides)
        if high - low < node.shape.nbytes and is_aligned and number not in module.aliases.values():
            return node
        return ops.parameter(number=number, shape=node.shape.without_layout())

    parameters = list(map(parameter, module.entry.parameters, signature.arguments))
    if parameters == list(module.entry.parameters):
        return module
    root = ops.tuple_(*inlined(module.entry, parameters))
    return dataclasses.replace(module, entry=Computation(module.entry.name, parameters, root))


class _Value(NamedTuple):
    """A parameter or a result, with its number among the buffers."""

    slot: int
    kind: type
    dtype: np.dtype[Any]
    dims: tuple[int, ...]
    strides: tuple[int, ...]


class _Entered(NamedTuple):
    """What a call keeps between `enter` and `leave`, by slot."""

    results: dict[int, Any]
    sent: dict[int, NDArray[Any]]  # what the NumPy arguments that may be written held at first


class CallMemory:
    """A call's arena. Arguments must fit `traced`, and are copied to fit the packed `module`."""

    def __init__(
        self,
        traced: Module,
        module: Module,
        signature: Signature,
        temp_bytes: int,
        cells: Sequence[Allocation],
    ) -> None:
        self._wanted, self._packed = signature.parameters(traced), signature.parameters(module)
        self._parameters = [
            _Value(slot, x.kind, x.dtype, x.dims, x.strides) for slot, x in enumerate(self._packed)
        ]
        self._aliases, self._failure = module.aliases, traced.failure
        self._written = sorted(set(module.aliases.values()))
        self.on_device = [each.slot for each in self._parameters if each.kind is DeviceArray]
        self._results = []
        for number, (node, kind) in enumerate(zip(module.entry.results, signature.results, strict=True)):
            strides = Shape.array(node.dtype, node.dims, module.layouts.get(number)).strides
            kind = DeviceArray if kind is np.ndarray and self.on_device else kind
            self._results.append(_Value(len(self._parameters) + number, kind, node.dtype, node.dims, strides))
        fresh = [each for number, each in enumerate(self._results) if number not in module.aliases]
        values = [*self._parameters, *fresh]

        self.nbytes = 0
        self._offsets = np.zeros(len(self._parameters) + len(self._results) + 2, np.int64)
        arena_slot, constants_slot = len(self._offsets) - 2, len(self._offsets) - 1
        self._numbers_in, self._numbers_out = (
            [each for each in group if each.kind not in (np.ndarray, DeviceArray)]
            for group in (self._parameters, fresh)
        )
        for each in (*self._numbers_in, *self._numbers_out):
            self._offsets[each.slot] = self._take(_NUMBER_BYTES, _NUMBER_BYTES)
        self._record = _record(self._numbers_in)
        self._returned = _record(self._numbers_out)
        self._reads_numbers = any(
            each.slot - len(self._parameters) != self._failure for each in self._numbers_out
        )
        self.needs_host = self._reads_numbers or any(each.kind is np.ndarray for each in values)
        for each in (each for each in values if each.kind is np.ndarray):
            low, high = reach(each.dims, each.strides, each.dtype.itemsize)
            self._offsets[each.slot] = self._take(high - low) - low
        crossing = self.nbytes
        self._offsets[arena_slot] = self._take(temp_bytes)

        constants, places = bytearray(), []
        for allocation in cells:
            if allocation.slot is not None:
                places.append((allocation.slot, allocation.offset))
            elif allocation.literal is not None:
                constants += bytes(-len(constants) % _NUMBER_BYTES)
                places.append((constants_slot, len(constants)))
                constants += allocation.literal.tobytes()
            else:  # scratch, or what the CPU would keep in a register
                start = self._take(allocation.nbytes, _NUMBER_BYTES if allocation.nbytes <= 16 else ALIGNMENT)
                places.append((arena_slot, start - int(self._offsets[arena_slot])))
        self.constants = np.frombuffer(constants, np.uint8)
        self._cell_slots, self._cell_offsets = np.array(places, np.int64).T.copy()
        self.temp_bytes = self.nbytes - crossing if self.nbytes > self._offsets[arena_slot] else 0

    def _take(self, nbytes: int, alignment: int = ALIGNMENT) -> int:
        """Reserves room in the arena, and gives its offset."""
        start = self.nbytes + -self.nbytes % alignment
        self.nbytes = min(start + nbytes, 1 << 62)  # which fails to allocate, as any more would
        return start

    def refusal(self, arguments: Sequence[Any]) -> Refusal | None:
        if not all(spec.accepts(given) for spec, given in zip(self._wanted, arguments, strict=True)):
            return Refusal.MISMATCH
        for written in self._written:
            array = arguments[written]
            others = (x for slot, x in enumerate(arguments) if slot != written and type(x) is type(array))
            if any(_overlap(array, other) for other in others):
                return Refusal.OVERLAP
        return None

    def enter(
        self, queue: Queue, arena: int, constants: int, arguments: Sequence[Any], cells: Any
    ) -> _Entered:
        """Allocates the results, queues the copies in and fills in the cells."""
        bases = self._offsets + arena
        bases[-1] = constants
        results: dict[int, Any] = {}
        sent: dict[int, NDArray[Any]] = {}
        for number, each in enumerate(self._results):
            if number in self._aliases:
                results[each.slot] = arguments[self._aliases[number]]
            elif each.kind is DeviceArray:
                results[each.slot] = array = queue.empty(each.dims, each.strides, each.dtype)
                bases[each.slot] = array.pointer
            elif each.kind is np.ndarray:
                order = sorted(range(len(each.dims)), key=lambda axis: -each.strides[axis])
                results[each.slot] = np.empty([each.dims[axis] for axis in order], each.dtype)
                if order != sorted(order):
                    results[each.slot] = np.empty_like(results[each.slot].transpose(np.argsort(order)))
        if queue.is_captured:
            for each in self._numbers_in:
                queue.fill(bases.item(each.slot), np.array(arguments[each.slot], each.dtype).tobytes())
        elif self._numbers_in:
            numbers = np.array(tuple(arguments[each.slot] for each in self._numbers_in), self._record)
            queue.upload(arena, numbers, is_ours=True)
        for each, given in zip(self._parameters, arguments):
            if each.kind is DeviceArray:
                bases[each.slot] = given.pointer
            elif each.kind is np.ndarray and each.slot in self._written:
                sent[each.slot] = copy = host_array(each.dims, each.strides, each.dtype)
                copy[...] = given
                queue.upload(bases.item(each.slot), copy, is_ours=True)
            elif each.kind is np.ndarray:
                is_packed = self._packed[each.slot].has_strides(given.strides)
                queue.upload(bases.item(each.slot), given if is_packed else given.copy())
        cells[:] = bases[self._cell_slots] + self._cell_offsets
        return _Entered(results, sent)

    def leave(self, queue: Queue, arena: int, arguments: Sequence[Any], entered: _Entered) -> tuple[Any, ...]:
        """Fetches what the host needs, and waits only if there is any."""
        results, sent = entered
        fetched = [
            (results[each.slot], each.slot)
            for number, each in enumerate(self._results)
            if each.kind is np.ndarray and number not in self._aliases
        ]
        received = {slot: host_array(x.shape, x.strides, x.dtype) for slot, x in sent.items()}
        fetched += [(array, slot) for slot, array in received.items()]
        numbers = np.zeros((), self._returned)
        if self._reads_numbers:
            fetched.append((numbers, self._numbers_out[0].slot))
        for array, slot in fetched:
            queue.download(array, arena + self._offsets.item(slot))
        if fetched:
            queue.wait()
        for slot, after in received.items():
            write_back.to_host_array(arguments[slot], sent[slot], after)
        for slot in self._written:
            if type(arguments[slot]) is DeviceArray:
                makers.note_write(arguments[slot])
        for each in self._numbers_out:
            value = numbers[str(each.slot)][()]
            results[each.slot] = value if type(value) is each.kind else each.kind(value)
        return tuple(results[each.slot] for each in self._results)


def _record(numbers: Sequence[_Value]) -> np.dtype[Any]:
    """The structure in which these numbers cross together."""
    return np.dtype(
        {
            "names": [str(each.slot) for each in numbers],
            "formats": [each.dtype for each in numbers],
            "offsets": [_NUMBER_BYTES * position for position in range(len(numbers))],
        }
    )


def _overlap(first: Any, second: Any) -> bool:
    if type(first) is not DeviceArray:
        return bool(overlap_refusal(first, second))
    (low, high), (other_low, other_high) = first.reach, second.reach
    return low < other_high and other_low < high and bool(overlap_refusal(first.shadow(), second.shadow()))
