"""Runs a module as compiled code, and checks everything that a call promises."""

import itertools

import numpy as np

from tests.ops.arrays import assert_same
from tracejit import ops
from tracejit.hlo import Shape
from tracejit.runtime.executable import Executable
from tracejit.runtime.signature import Refusal, Signature


def compile_module(module):
    entry = module.entry
    return Executable(
        module, Signature((np.ndarray,) * len(entry.parameters), (np.ndarray,) * len(entry.results))
    )


def _memory(argument):
    while argument.base is not None:
        argument = argument.base
    return argument


def assert_matches_evaluator(executable, module, arguments):
    wanted = [np.array(value) for value in ops.evaluate(module.entry, *arguments)]
    before, memories = [a.copy() for a in arguments], [_memory(a).tobytes() for a in arguments]
    results = executable.call(*arguments)
    if module.failure is not None and wanted[module.failure]:
        assert results is Refusal.FAILED
    else:
        assert isinstance(results, tuple), results
        for number, (result, want) in enumerate(zip(results, wanted, strict=True)):
            try:
                assert_same(result, want)
            except AssertionError as error:
                raise AssertionError(f"result {number}: {error}") from None
            _assert_placed(module, number, result, arguments)
        assert not any(np.shares_memory(a, b) for a, b in itertools.combinations(results, 2))
        for number in module.aliases.values():
            arguments[number][...] = before[number]
    for number, (argument, memory) in enumerate(zip(arguments, memories)):
        assert _memory(argument).tobytes() == memory, f"memory in or around argument {number} has changed"


def _assert_placed(module, number, result, arguments):
    if number in module.aliases:
        assert result is arguments[module.aliases[number]]
        return
    assert not any(np.shares_memory(result, argument) for argument in arguments)
    order = Shape.array(result.dtype, result.shape, module.layouts.get(number)).minor_to_major
    assert result.transpose(order).flags.f_contiguous, f"result {number} lacks the layout {order}"
