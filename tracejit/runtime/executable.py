"""A module, optimised, compiled and ready to call."""

from typing import Any, NamedTuple

import numpy as np

from tracejit import ops
from tracejit.hlo import Module
from tracejit.ops.leaves import parameter_strides
from tracejit.runtime.signature import Refusal, Signature


class CostAnalysis(NamedTuple):
    flops: int
    bytes_accessed: int
    kernels: int
    host_calls: int


class MemoryAnalysis(NamedTuple):
    argument_bytes: int
    output_bytes: int
    temp_bytes: int


class Executable:
    """`call(*arguments)` returns a tuple with every result, or a `Refusal`.

    An aliased result is the argument itself; the others are new and share no memory. For now it
    runs on the evaluator. With the native back end come `assembly() -> str`, `cost_analysis()`
    and `memory_analysis()`.
    """

    def __init__(self, module: Module, signature: Signature) -> None:
        self.optimised = module
        self.signature = signature

    def call(self, *arguments: Any) -> tuple[Any, ...] | Refusal:
        module = self.optimised
        for argument, kind, parameter in zip(arguments, self.signature.arguments, module.entry.parameters):
            array = np.asarray(argument) if type(argument) is kind else None
            if array is None or (array.dtype, array.shape) != (parameter.dtype, parameter.dims):
                return Refusal.MISMATCH
            strides = zip(array.strides, parameter_strides(parameter), array.shape)
            if array.size and any(found != wanted for found, wanted, size in strides if size > 1):
                return Refusal.MISMATCH
        for number in module.aliases.values():
            if not arguments[number].flags.writeable:
                return Refusal.MISMATCH
            if any(np.shares_memory(arguments[number], a) for n, a in enumerate(arguments) if n != number):
                return Refusal.OVERLAP
        value = ops.evaluate(module.entry, *arguments)
        values = [np.array(v, order="C") for v in (value if isinstance(value, tuple) else [value])]
        if module.failure is not None and values[module.failure]:
            return Refusal.FAILED
        results = []
        for number, (value, kind) in enumerate(zip(values, self.signature.results)):
            if number in module.aliases:
                arguments[module.aliases[number]][...] = value
                value = arguments[module.aliases[number]]
            elif number in module.layouts:
                order = module.layouts[number][::-1]
                value = np.copy(value.transpose(order).copy().transpose(np.argsort(order)))
            results.append(value if kind is np.ndarray else kind(value[()]))
        return tuple(results)
