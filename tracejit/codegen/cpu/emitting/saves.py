"""Saves the elements of an argument that a step is about to overwrite, in case a later check fails."""

import ctypes
import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext

from tracejit.codegen import runtime_extents, transforms
from tracejit.codegen.cpu.undo_log import FIRST_BYTES, UndoLog
from tracejit.codegen.expressions import FALSE, TRUE
from tracejit.codegen.llvm import I32, I64, POINTER, Type, Value
from tracejit.codegen.loop_ir import Axis, Nest
from tracejit.codegen.nest_lowering import lower, memory_of
from tracejit.codegen.value_emitter import Values
from tracejit.device_arrays import reach
from tracejit.passes.memory.buffer_assignment import Allocation, BufferSlice, Thunk, copy_step


class ArgumentLog:
    """Emits the code that works on one argument's log."""

    def __init__(self, argument: BufferSlice, log: Value) -> None:
        self.argument, self.log, self.function = argument, log, log.function
        self.itemsize = argument.shape.dtype.itemsize
        self.unit = math.gcd(self.itemsize, *argument.strides)
        self.shift = self.unit.bit_length() - 1

    @staticmethod
    def opened(argument: BufferSlice, data: Value) -> "ArgumentLog":
        """An empty log on the stack, for the array whose first element is at `data`."""
        function = data.function
        self = ArgumentLog(argument, function.allocate(f"[{ctypes.sizeof(UndoLog)} x i8]", 16))
        low, high = reach(argument.shape.dims, argument.strides, self.itemsize)
        numbers = {"used": 0, "capacity": FIRST_BYTES, "marks": 0, "shift": self.shift, "span": high - low}
        for name, number in numbers.items():
            self._field(name).store(function.constant(I64, number))
        self._field("entries").store(self._field("first"))
        self._field("low").store(data.offset(low))
        return self

    def close(self, undo: Value) -> None:
        self.function.call_void("tracejit_close_log", self.log, undo.convert(I32))

    def _field(self, name: str) -> Value:
        return self.log.offset(getattr(UndoLog, name).offset)

    def save(
        self, step: Thunk, pointer: Callable[[Allocation], Value], fail_if: Callable[[Value], None], fma: bool
    ) -> None:
        """Saves the elements that an update will store to, or all of them before any other step."""
        if step.instruction.attrs.get("kind") != "kOutput":
            step = copy_step(self.argument, self.argument)
        memory, allocations = memory_of(step.operands + step.results)
        nest = lower(step.instruction, memory[: len(step.operands)], memory[len(step.operands) :])
        pointers = list(map(pointer, allocations))
        # The two stores of a complex element are saved as one.
        stores = (store._replace(value=FALSE, combiner=None, is_apart=True) for store in nest.stores[:1])
        nest = Nest(nest.axes, tuple(stores))
        limited = runtime_extents.limit(nest) or runtime_extents.Limited(nest, nest)
        values = Values(self.function, lambda buffer: pointers[buffer.number], fma)
        for test, version in limited.versions():
            with values.when(values.value(test)):
                self._walk(values, version, transforms.memory_order(version), fail_if)

    def _walk(
        self, values: Values, nest: Nest, axes: Sequence[Axis], fail_if: Callable[[Value], None]
    ) -> None:
        """Emits the loops over these axes. An innermost run of adjacent elements is saved by one call."""
        if not nest.stores:
            return
        function, (store,) = self.function, nest.stores
        values.evaluate(nest.computed)
        if not axes:
            with nullcontext() if store.guard is TRUE else values.when(values[store.guard]):
                self._save_element(values.pointer(store.target), fail_if)
            return
        axis, *inner = axes
        start, stop = values.indices(*axis.bounds)
        is_run = store.target.stride(axis.variable) == self.itemsize
        if inner or not is_run or axis.variable in store.guard.variables:
            with function.for_(start, stop) as counter, values.bound(axis.variable, counter):
                self._walk(values, nest, inner, fail_if)
            return
        with function.if_(values[store.guard] & (start < stop)), values.bound(axis.variable, start):
            values.evaluate(nest.computed)
            fail_if(self._save_bytes(values.pointer(store.target), (stop - start) * self.itemsize))

    def _save_element(self, element: Value, fail_if: Callable[[Value], None]) -> None:
        """A loop that writes much spends nearly all of its time marking, so that takes no call."""
        function, marks = self.function, self._field("marks").load(POINTER)
        with function.if_else(marks.ne(0)) as (marking, listing):
            with marking:
                offset = element.cast("ptrtoint", I64) - self._field("low").load(I64)
                ones = function.constant(Type("i", 8 * self.itemsize // self.unit), -1)
                marks.offset(offset >> self.shift).store(ones)
            with listing:
                fail_if(self._save_bytes(element, function.constant(I64, self.itemsize)))

    def _save_bytes(self, first: Value, nbytes: Value) -> Value:
        """Gives whether memory has run out."""
        return self.function.call(I32, "tracejit_save", self.log, first, nbytes).ne(0)
