"""A module, optimised and compiled for a GPU."""

import re
import threading
from typing import Any

from tracejit.codegen.cuda.plan import Plan
from tracejit.hlo import Instruction, Module
from tracejit.passes import pipeline
from tracejit.passes.inspection.cost_analysis import CostAnalysis
from tracejit.passes.target import CUDA
from tracejit.runtime.cuda import device as devices
from tracejit.runtime.cuda import toolchain
from tracejit.runtime.cuda.call_memory import CallMemory
from tracejit.runtime.cuda.device import Device
from tracejit.runtime.cuda.interface import Interface, packed
from tracejit.runtime.cuda.queues import DeviceMemory, Queue
from tracejit.runtime.cuda.reports import Failed
from tracejit.runtime.cuda.runner import Runner
from tracejit.runtime.executable import Executable
from tracejit.runtime.signature import Refusal, Signature


class _Loaded:
    """The kernels and the constants on one GPU, and the runners that no call is using."""

    def __init__(self, queue: Queue, cubin: bytes, plan: Plan, frame: CallMemory) -> None:
        device, names = queue.device, {launch.name for launch in plan.launches}
        self.idle: list[Runner] = []
        self.constants = DeviceMemory(queue, frame.constants.size, device.trailing_stream)
        queue.upload(self.constants.pointer, frame.constants)
        if plan.library_calls:
            device.blas()  # now, so that it cannot fail halfway through a call
        self.functions = device.load(self, cubin, names) if names else {}
        queue.wait()  # later calls may be on other streams


class GpuExecutable(Executable):
    """Given an architecture, it needs no GPU until it is called.

    If any argument is a `DeviceArray`, then so are the new arrays among the results.
    """

    def __init__(self, module: Module, signature: Signature, architecture: str | None = None) -> None:
        if architecture is not None and not re.fullmatch(r"sm_\d{2,3}", str(architecture)):
            raise ValueError(f"arch must be a CUDA architecture such as 'sm_90', not {architecture!r}")
        self._architecture = architecture or devices.architecture(devices.current_ordinal())
        self._prepared = pipeline.prepare(packed(module, signature), CUDA)
        assignment = self._prepared.assignment
        self._interface = interface = Interface(module, self.optimised, signature)
        self._plan = plan = Plan(assignment, interface.numbers, interface.returned)
        self._frame = CallMemory(interface, plan, assignment.temp_bytes)
        self._ir = plan.kernels.ir()
        if (folder := self._prepared.dump_folder) is not None:
            (folder / "kernels.ll").write_text(self._ir, encoding="utf-8")
        self.from_disk, self.temp_bytes = False, self._frame.temp_bytes
        self._cubins: dict[str, bytes] = {}
        self._loaded: dict[Device, _Loaded] = {}
        self._lock = threading.RLock()
        self._cubin(self._architecture)

    def _cubin(self, architecture: str) -> bytes:
        if architecture not in self._cubins:
            self._cubins[architecture], self.from_disk = toolchain.cubin(self._ir, architecture)
        return self._cubins[architecture]

    def _load(self, queue: Queue) -> _Loaded:
        queue.require_uncaptured("its code is not loaded yet, so call it once before the capture")
        with self._lock:
            if queue.device not in self._loaded:
                cubin = self._cubin(queue.device.architecture)
                self._loaded[queue.device] = _Loaded(queue, cubin, self._plan, self._frame)
            return self._loaded[queue.device]

    def call(self, *arguments: Any) -> tuple[Any, ...] | Refusal | int:
        """All memory is allocated before anything runs, so running out of it changes nothing."""
        if refusal := self._interface.refusal(arguments):
            return refusal
        frame = self._frame
        outcome: tuple[Any, ...] | Refusal | int
        with Queue([arguments[slot] for slot in self._interface.on_device]) as queue:
            if frame.needs_host:
                queue.require_uncaptured()
            loaded = self._loaded.get(queue.device) or self._load(queue)
            if queue.is_captured:
                queue.device.kept_for_graphs.add(loaded)
            try:
                runner = loaded.idle.pop()
            except IndexError:
                runner = Runner(self._plan, queue, loaded.functions)
            arena = queue.allocate(frame.nbytes) if frame.needs_arena else 0
            try:
                entered = frame.enter(queue, arena, loaded.constants.pointer, arguments, runner.cells.data)
                runner.run(queue, arguments)
                outcome = frame.leave(queue, arena, entered, runner)
            except Failed as failed:
                outcome = failed.args[0] or Refusal.FAILED
            finally:
                if arena:
                    queue.api.cuMemFreeAsync(arena, queue.stream)
            loaded.idle.append(runner)  # not after any other exception, when its program may yet halt
            return outcome

    def prepared(self) -> pipeline.Prepared:
        return self._prepared

    def assembly(self) -> str:
        return toolchain.ptx(self._ir, self._architecture) if self._plan.launches else ""

    def host_calls(self) -> list[Instruction]:
        return self._plan.host_calls

    def cost_analysis(self) -> CostAnalysis:
        plan = self._plan
        kernels = len(plan.launches) - plan.spare_launches + plan.library_calls
        return super().cost_analysis()._replace(kernels=kernels, host_calls=len(plan.host_calls))
