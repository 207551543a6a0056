"""The arguments that a program on a GPU takes, and the results that it gives."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tracejit import ops
from tracejit.device_arrays import DeviceArray, reach
from tracejit.hlo import Computation, Instruction, Module, Shape
from tracejit.hlo.parameter_spec import ParameterSpec
from tracejit.ops.primitives.control import inlined
from tracejit.runtime.cuda.makers import Layout
from tracejit.runtime.launch import overlap_refusal
from tracejit.runtime.signature import Refusal, Signature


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


class Passed(NamedTuple):
    """A parameter or a result, with its number among the buffers."""

    slot: int
    kind: type
    layout: Layout


class Interface:
    """Arguments must fit `traced`, and NumPy's are copied to fit the packed `module`."""

    def __init__(self, traced: Module, module: Module, signature: Signature) -> None:
        self._wanted, self.packed = signature.parameters(traced), signature.parameters(module)
        self.parameters = [
            Passed(slot, x.kind, Layout.of(x.dims, x.strides, x.dtype)) for slot, x in enumerate(self.packed)
        ]
        self.on_device = [each.slot for each in self.parameters if each.kind is DeviceArray]
        self.aliases, self.written = module.aliases, sorted(set(module.aliases.values()))
        self.results = []
        for number, (node, kind) in enumerate(zip(module.entry.results, signature.results, strict=True)):
            strides = Shape.array(node.dtype, node.dims, module.layouts.get(number)).strides
            kind = DeviceArray if kind is np.ndarray and self.on_device else kind
            self.results.append(
                Passed(len(self.packed) + number, kind, Layout.of(node.dims, strides, node.dtype))
            )
        self.fresh = [each for number, each in enumerate(self.results) if number not in module.aliases]
        self.numbers = _numbers(self.parameters)
        failure = None if traced.failure is None else self.results[traced.failure]
        self.returned = _numbers([each for each in self.fresh if each is not failure])
        self._reaches = [reach(x.dims, x.strides, x.dtype.itemsize) for x in self._wanted]
        self._may_overlap = [
            (first, second)
            for first, second in itertools.combinations(range(len(self.packed)), 2)
            if self.packed[first].kind is self.packed[second].kind
            and (first in self.written or second in self.written)
        ]

    def refusal(self, arguments: Sequence[Any]) -> Refusal | None:
        if not all(map(ParameterSpec.accepts, self._wanted, arguments)):
            return Refusal.MISMATCH
        for first, second in self._may_overlap:
            a, b = arguments[first], arguments[second]
            if type(a) is DeviceArray:
                (low, high), (other_low, other_high) = self._reaches[first], self._reaches[second]
                if not low - other_high < b.pointer - a.pointer < high - other_low:
                    continue
                a, b = a.shadow(), b.shadow()
            if overlap_refusal(a, b):
                return Refusal.OVERLAP
        return None


def _numbers(values: Sequence[Passed]) -> dict[int, Shape]:
    return {x.slot: Shape.array(x.layout.dtype) for x in values if x.kind not in (np.ndarray, DeviceArray)}
