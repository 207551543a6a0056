"""The scalars that kernels leave in the host's memory, and the status word by which a program halts."""

from ctypes import c_ubyte
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracejit.codegen.cuda.plan import Plan
from tracejit.codegen.llvm import WORD
from tracejit.passes.memory.buffer_assignment import Allocation
from tracejit.runtime.cuda.queues import DeviceMemory, Queue

_REPORT_BYTES = 16


class Failed(Exception):
    """A check has failed. The argument is its `Instruction.sites`."""


class Reports:
    """They serve one call at a time. The status is zero between calls."""

    def __init__(self, plan: Plan, queue: Queue) -> None:
        self._sites, nbytes = plan.sites, _REPORT_BYTES * len(plan.reports)
        first = queue.device.mapped_memory(self, nbytes)
        self._memory = memoryview((c_ubyte * nbytes).from_address(first))
        self._offsets = {report: _REPORT_BYTES * number for number, report in enumerate(plan.reports)}
        self._status = DeviceMemory(queue, WORD, queue.device.trailing_stream)
        self.addresses = {report: first + offset for report, offset in self._offsets.items()}
        self.addresses[plan.special.status] = self._status.pointer
        self.code = self.view(plan.special.reported_status, np.dtype(np.int64))
        self._clear(queue)

    def view(self, report: Allocation, dtype: np.dtype[Any]) -> NDArray[Any]:
        return np.ndarray((), dtype, self._memory, self._offsets[report])

    def _clear(self, queue: Queue) -> None:
        self.code[()] = 0
        queue.api.cuMemsetD8Async(self._status.pointer, 0, WORD, queue.stream)

    def wait(self, queue: Queue) -> int:
        """Raises if a check has failed. If a loop has stopped, gives its number of trips, and else zero."""
        queue.wait()
        if not (code := self.code.item()):
            return 0
        self._clear(queue)
        if code > 0:
            queue.wait()  # the next call may be on another stream
            raise Failed(self._sites[code - 1])
        return -code
