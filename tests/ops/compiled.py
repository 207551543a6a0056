"""Runs a module as compiled code, and checks everything that a call promises."""

import itertools

import numpy as np

import tracejit
from tests.ops.arrays import assert_same, guarded, memory_of
from tracejit import ops
from tracejit.hlo import Shape
from tracejit.runtime.cpu_executable import CpuExecutable
from tracejit.runtime.signature import Refusal


def compile_module(module):
    return CpuExecutable(module)


def assert_matches_evaluator(executable, module, arguments):
    wanted = [np.array(value) for value in ops.evaluate(module.entry, *arguments)]
    before, memories = [a.copy() for a in arguments], [memory_of(a).tobytes() for a in arguments]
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
        assert memory_of(argument).tobytes() == memory, f"memory in or around argument {number} has changed"


def _assert_placed(module, number, result, arguments):
    if number in module.aliases:
        assert result is arguments[module.aliases[number]]
        return
    assert not any(np.shares_memory(result, argument) for argument in arguments)
    order = Shape.array(result.dtype, result.shape, module.layouts.get(number)).minor_to_major
    assert result.transpose(order).flags.f_contiguous, f"result {number} lacks the layout {order}"


def compiled(function, *arguments):
    return tracejit.jit(function, strict=True).lower(*arguments).compile()


def executable_of(function, *arguments):
    return compiled(function, *arguments)._executable


def assert_matches_numpy(function, *arguments):
    """Results and arguments have NumPy's bits, and no access strays past either end of an argument."""
    code, plain = compiled(function, *arguments), [guarded(a) for a in arguments]
    with np.errstate(all="ignore"):
        wanted = function(*plain)
    for at_end in (False, True):
        copies = [guarded(a, at_end) for a in arguments]
        results = code(*copies)
        pairs = zip(results, wanted, strict=True) if isinstance(wanted, tuple) else [(results, wanted)]
        for got, want in [*pairs, *zip(map(memory_of, copies), map(memory_of, plain))]:
            if got is not None or want is not None:
                assert_same(got, want)
    return code
