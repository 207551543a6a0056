"""Where one call's values lie on the GPU, and how they get there and back.

All that does not outlive the call shares one arena.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracejit.codegen.cuda.plan import Plan
from tracejit.device_arrays import DeviceArray, host_array, reach
from tracejit.runtime.cuda import makers, write_back
from tracejit.runtime.cuda.interface import Interface
from tracejit.runtime.cuda.makers import Layout
from tracejit.runtime.cuda.queues import Queue
from tracejit.runtime.cuda.runner import Runner

ALIGNMENT = 256
_SCALAR_BYTES = 16


class _Entered(NamedTuple):
    """What a call keeps between `enter` and `leave`, by slot."""

    values: list[Any]  # the arguments, and then the results
    sent: dict[int, NDArray[Any]]  # what the NumPy arguments that may be written held at first


class CallMemory:
    """A call's arena, which has the copies of NumPy arrays, and then the program's temporaries."""

    def __init__(self, interface: Interface, plan: Plan, temp_bytes: int) -> None:
        self._interface, self.nbytes = interface, 0
        values = [*interface.parameters, *interface.fresh]
        self._sent = [each for each in interface.parameters if each.kind is np.ndarray]
        self._fetched = [each for each in interface.fresh if each.kind is np.ndarray]
        self._made = [each for each in interface.fresh if each.kind is DeviceArray]
        self.needs_host = plan.needs_host or bool(self._sent or self._fetched)
        self._offsets: dict[int | None, int] = {}
        for each in [*interface.fresh, *self._sent]:
            if each.kind is not DeviceArray:
                low, high = reach(*each.layout[:2], each.layout.dtype.itemsize)
                self._offsets[each.slot] = self._take(high - low) - low
        crossing = self.nbytes
        self._offsets[len(interface.parameters) + len(interface.results)] = temporaries = self._take(
            temp_bytes
        )

        # A cell's address is an offset from a base: a GPU array's, the arena's or that of the constants.
        self._on_device = [each.slot for each in values if each.kind is DeviceArray]
        arena, literals = len(self._on_device), len(self._on_device) + 1
        constants, self._places = bytearray(), []
        for allocation, cell in plan.cells.items():
            if allocation.slot in self._on_device:
                self._places.append((cell, self._on_device.index(allocation.slot), allocation.offset))
            elif allocation.slot in self._offsets:
                self._places.append((cell, arena, self._offsets[allocation.slot] + allocation.offset))
            elif allocation.literal is not None:
                constants += bytes(-len(constants) % _SCALAR_BYTES)
                self._places.append((cell, literals, len(constants)))
                constants += allocation.literal.tobytes()
            elif allocation.slot is None and allocation.nbytes:  # scratch, or what the CPU has in a register
                self._places.append((cell, arena, self._take(allocation.nbytes)))
        self.constants = np.frombuffer(constants, np.uint8)
        self.temp_bytes = self.nbytes - crossing if self.nbytes > temporaries else 0
        self.needs_arena = any(base == arena for _, base, _ in self._places) or self.needs_host

    def _take(self, nbytes: int) -> int:
        """Reserves room in the arena, and gives its offset."""
        start = self.nbytes + -self.nbytes % (_SCALAR_BYTES if nbytes <= _SCALAR_BYTES else ALIGNMENT)
        self.nbytes = min(start + nbytes, 1 << 62)  # which fails to allocate, as any more would
        return start

    def enter(
        self, queue: Queue, arena: int, constants: int, arguments: Sequence[Any], cells: memoryview
    ) -> _Entered:
        """Allocates the results, queues the copies in and fills in the cells."""
        interface = self._interface
        values: list[Any] = [*arguments, *[False] * len(interface.results)]  # as the failure flag stays
        sent = {}
        for slot, _, layout in self._made:
            values[slot] = queue.empty(layout)
        for slot, _, layout in self._fetched:
            values[slot] = _new_array(layout)
        for slot, _, layout in self._sent:
            given, target = arguments[slot], arena + self._offsets[slot]
            if slot in interface.written:
                sent[slot] = copy = host_array(*layout[:3])
                copy[...] = given
                queue.upload(target, copy, is_ours=True)
            else:
                queue.upload(
                    target, given if interface.packed[slot].has_strides(given.strides) else given.copy()
                )
        bases = [*[values[slot].pointer for slot in self._on_device], arena, constants]
        for cell, base, offset in self._places:
            cells[cell] = bases[base] + offset
        return _Entered(values, sent)

    def leave(self, queue: Queue, arena: int, entered: _Entered, runner: Runner) -> tuple[Any, ...]:
        """Fetches the NumPy arrays, and gives the results."""
        interface, (values, sent) = self._interface, entered
        received = {slot: host_array(x.shape, x.strides, x.dtype) for slot, x in sent.items()} if sent else {}
        for slot, _, _ in self._fetched:
            queue.download(values[slot], arena + self._offsets[slot])
        for slot, after in received.items():
            queue.download(after, arena + self._offsets[slot])
        runner.finish(queue, is_fetching=bool(self._fetched or received))
        for slot, after in received.items():
            write_back.to_host_array(values[slot], sent[slot], after)
        for slot in interface.written:
            if type(values[slot]) is DeviceArray:
                makers.note_write(values[slot])
        results = values[len(interface.parameters) :]
        for number, slot in interface.aliases.items():
            results[number] = values[slot]
        for slot, report in runner.returned.items():
            kind, value = interface.results[number := slot - len(interface.parameters)].kind, report[()]
            results[number] = value if type(value) is kind else kind(value)
        return tuple(results)


def _new_array(layout: Layout) -> NDArray[Any]:
    """One that owns its memory, in any order of the axes."""
    order = sorted(range(len(layout.shape)), key=lambda axis: -layout.strides[axis])
    array = np.empty([layout.shape[axis] for axis in order], layout.dtype)
    return array if order == sorted(order) else np.empty_like(array.transpose(np.argsort(order)))
