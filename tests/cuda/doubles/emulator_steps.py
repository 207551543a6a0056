"""Runs a module's kernels on the emulator, with every allocation between pages that cannot be touched.

Unlike the runtime, it has no arena in which a stray access could go unnoticed.
"""

import numpy as np

from tests.cuda import gpu
from tests.cuda.doubles import emulator
from tests.ops.arrays import assert_same, guarded, memory_of
from tracejit import ops
from tracejit.codegen.cuda import nvvm
from tracejit.codegen.cuda.kernels import GpuKernels, SpecialMemory
from tracejit.codegen.cuda.rounds import Scheduler, batches, is_small_product
from tracejit.hlo import Shape
from tracejit.ops.primitives.loops import ENDLESS, for_, is_loop
from tracejit.passes import pipeline
from tracejit.passes.memory.buffer_assignment import Allocation
from tracejit.passes.target import CUDA
from tracejit.runtime.signature import Refusal

ARCHES = ("sm_80", "sm_90")


class _FailedError(Exception):
    pass


def assemble(ir):
    cubins = [nvvm.cubin(ir, arch) for arch in ARCHES]
    assert all(cubin.startswith(b"\x7fELF") for cubin in cubins)


def poisoned(nbytes, at_end):
    return guarded(np.full(max(nbytes, 1), 0xFF, np.uint8), at_end)


class Kernels(GpuKernels):
    """Each round has a launch of its own."""

    def __init__(self):
        self.scheduler = Scheduler()
        super().__init__(SpecialMemory(self.scheduler.workspace, Allocation(), Allocation(), numbers={}))

    def launches(self, rounds):
        return [self.launch([each]) for each in rounds]

    def run(self, loaded, launches, addresses, reverse):
        workspace = self.scheduler.workspace
        memory = poisoned(workspace.nbytes, not reverse)
        for *launch, parameters in launches:
            pointers = [
                memory.ctypes.data if each is workspace else addresses(each) for each, _ in parameters
            ]
            loaded.launch(*launch, pointers, reverse)


class Emulated:
    """Stands in for an executable. A call runs in both thread orders, which must give the same bits."""

    def __init__(self, module, assembles=True, plant=None):
        self.optimised, self.assignment, *_ = pipeline.prepare(module, CUDA)
        self.kernels, self.launches = Kernels(), []
        self.planned = self._plan(self.assignment.steps)
        self.ir = self.kernels.ir()
        self.loaded = emulator.load(plant(self.ir) if plant else self.ir)
        if gpu.IS_REAL and plant is None:
            self.call = gpu.compile_module(module).call
        if assembles:
            assemble(self.ir)

    def _plan(self, steps):
        planned = []
        for run in batches([step for step in steps if any(p.shape.size for p in step.results)]):
            step, kernel = run[0], None
            if step.instruction.op is ops.fusion:
                kernel = self.kernels.launches(self.kernels.scheduler.fusion(*run))
            elif is_small_product(step):
                kernel = self.kernels.launches(self.kernels.scheduler.matmul(step))
            self.launches += kernel or []
            planned.append((step, kernel, [self._plan(body) for body in step.bodies]))
        return planned

    def call(self, *arguments):
        copies = [guarded(argument, at_end=False) for argument in arguments]
        reversed_, results = (
            _Call(self, copies, reverse=True).run(),
            _Call(self, arguments, reverse=False).run(),
        )
        if results is Refusal.FAILED:
            assert reversed_ is results
            return results
        for pair in zip(reversed_, results, strict=True):
            assert_same(*pair)
        return results


class _Call:
    def __init__(self, program, arguments, reverse):
        self.program, self.reverse, self.memory = program, reverse, {}
        module = program.optimised
        self.results = [
            arguments[module.aliases[number]]
            if number in module.aliases
            else self._fresh(Shape.array(result.dtype, result.dims, module.layouts.get(number)))
            for number, result in enumerate(module.entry.results)
        ]
        self.slots = [*arguments, *self.results]

    def _fresh(self, shape):
        memory = poisoned(shape.nbytes, not self.reverse)
        return np.ndarray(shape.dims, shape.dtype, memory, 0, shape.strides)

    def _array(self, allocation):
        if allocation.slot is not None and allocation.slot < len(self.slots):
            return self.slots[allocation.slot]
        if allocation not in self.memory:
            literal, at_end = allocation.literal, not self.reverse
            fresh = (
                poisoned(allocation.nbytes, at_end) if literal is None else guarded(literal.copy(), at_end)
            )
            self.memory[allocation] = fresh
        return self.memory[allocation]

    def _view(self, place):
        array = self._array(place.allocation)
        memory = memory_of(array).ravel("K")
        offset = array.ctypes.data - memory.ctypes.data + place.offset
        return np.ndarray(place.shape.dims, place.shape.dtype, memory, offset, place.strides)

    def run(self):
        try:
            self._steps(self.program.planned)
        except _FailedError:
            return Refusal.FAILED
        return tuple(self.results)

    def _loop(self, step, body):
        control, index = int(self._view(step.operands[0])), self._view(step.results[0])
        index[...] = 0
        for _ in range(control if step.instruction.op is for_ else control * ENDLESS):
            self._steps(body)
            self._assign([p for p, _ in step.exchanges], [self._view(s).copy() for _, s in step.exchanges])
            index += 1
            if step.stop and self._view(step.stop):
                break

    def _steps(self, planned):
        for step, kernel, bodies in planned:
            node = step.instruction
            if kernel is not None:
                self.program.kernels.run(
                    self.program.loaded, kernel, lambda a: self._array(a).ctypes.data, self.reverse
                )
            elif node.op is ops.conditional:
                self._steps(bodies[0 if self._view(step.operands[0]) else 1])
            elif is_loop(node):
                self._loop(step, bodies[0])
            elif (
                node.op is ops.check
                and self.program.optimised.failure is not None
                and self._view(step.operands[0])
            ):
                raise _FailedError
            else:
                with np.errstate(all="ignore"):
                    values = node.op.evaluate(*map(self._view, step.operands), **node.attrs)
                self._assign(step.results, values if isinstance(values, tuple) else [values])

    def _assign(self, places, values):
        for place, value in zip(places, values, strict=True):
            self._view(place)[...] = value
