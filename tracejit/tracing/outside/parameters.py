"""The arrays and numbers from outside that become the module's parameters."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from tracejit.device_arrays import DeviceArray, borrow, can_borrow
from tracejit.errors import DeviceError, Unsupported
from tracejit.hlo import ELEMENT_TYPES, Instruction, Shape
from tracejit.hlo.parameter_spec import ParameterSpec
from tracejit.reasons import Reason
from tracejit.rules import Abstract, Boundary, ShapedArray
from tracejit.tracing.outside.guard_script import Script
from tracejit.tracing.outside.guards import Test
from tracejit.tracing.outside.sources import Access, Source

# An int that has been compiled for this many values is then treated as data, where that is possible.
MAX_INT_VALUES = 8
MAX_PARAMETERS = 1000


def _spec_of(real: Any) -> ParameterSpec:
    if type(real) is ShapedArray:
        return ParameterSpec(np.ndarray, real.dtype, real.shape, Shape(real.dtype, real.shape).strides)
    return ParameterSpec.of(real)


def _depends_on(what: str, reason: Reason = Reason.VALUE_NEEDED) -> Unsupported:
    return Unsupported(reason, f"a shape or Python's control flow depends on {what}")


class Parameters:
    """The first layer of `Outside`: it makes parameters, and specialises on their values when it must."""

    def __init__(self, ints: dict[Hashable, set[int]]) -> None:
        """`ints` has the ints found by each path in earlier traces."""
        self.script = Script()
        self.boundary = Boundary()
        self.ints = ints
        self.inputs: list[tuple[str, Any]] = []  # each parameter's name, and its value or None
        self.run_time_ints: set[str] = set()  # the parameters that are ints, and not specialised on
        self.unspecialisable: set[str] = set()  # those that have had too many values to be specialised on
        self.maps: dict[int, str] = {}  # the memmaps that parameters are views of, by their numbers
        self.on_gpu = False
        self.gpu_array: str | None = None  # the first parameter that is one, which the results will be like
        self.flushed: dict[str, None] = {}  # the memmaps that the call flushes

    def specialise(self, parameter: Instruction) -> Any:
        """The parameter's value in this call, which later calls must have too."""
        name, real = self.inputs[parameter.attrs["number"]]
        if real is None or isinstance(real, ShapedArray):
            raise _depends_on("the contents of an input, and only its shape was given")
        if type(real) is DeviceArray:
            raise _depends_on("the contents of a GPU array")
        if name not in self.script.layouts:
            raise _depends_on("a random draw or the time")
        if name in self.unspecialisable:
            raise _depends_on("an int that keeps changing", Reason.CHANGING_INT)
        real = real.copy() if type(real) is np.ndarray else real
        self.script.guard_value(Source(name), real)
        self.run_time_ints.discard(name)
        return real

    def admit_unknown(self, like: Any) -> Abstract:
        """A parameter of this value's type that no guard will see, so the trace cannot learn its value."""
        self.inputs.append((self.script.variable(), None))
        return self.boundary.input(like)

    def _is_run_time_number(self, real: Any, source: Source) -> bool:
        """Floats always are. An int is once this source has given two different ones."""
        if type(real) is int and -(2**63) <= real < 2**63:
            (seen := self.ints.setdefault(source.path, set())).add(real)
            if len(seen) > MAX_INT_VALUES:
                self.unspecialisable.add(source.name)
            return len(seen) > 1
        if isinstance(real, np.generic):
            return real.dtype in ELEMENT_TYPES and type(real) is real.dtype.type
        return type(real) in (float, complex)

    def _new_parameter(self, name: str, real: Any, is_drawn: bool = False) -> Abstract:
        """One that `is_drawn` is made by each call after its guards, so they cannot check it."""
        if len(self.inputs) == MAX_PARAMETERS:
            raise Unsupported(Reason.TOO_MANY_OBJECTS, f"it reads over {MAX_PARAMETERS:,} arrays and numbers")
        if not is_drawn:  # first, since a refusal of the value has to guard it too
            self.script.layouts[name] = _spec_of(real)
        value = self.boundary.input(real)
        self.inputs.append((name, real))
        return value

    def _admit_map(self, real: Any, source: Source) -> Abstract:
        script = self.script
        script.guard(Test.TYPE, source, np.memmap)
        script.guard(Test.DISTINCT, source.attribute("_mmap"), None)
        array = script.load(source.then(Access.APPLY, np.asarray))
        value: Any = self._new_parameter(array.name, np.asarray(real))
        value.is_memmap, self.maps[len(self.inputs) - 1] = True, source.name
        return value

    def _admit_gpu_array(self, real: Any, source: Source) -> Abstract:
        self.script.guard_type(source, real)
        try:
            array = borrow(real)
        except DeviceError as error:
            self.script.guard(Test.FALSE, source.then(Access.APPLY, can_borrow))
            if source.access not in (None, Access.ARGUMENT):  # the plain function may use it as it is
                raise Unsupported(Reason.ARRAY_TYPE, str(error)) from None
            raise
        name = self.script.load(source.then(Access.APPLY, borrow)).name
        self.on_gpu, self.gpu_array = True, self.gpu_array or name
        return self._new_parameter(name, array)
