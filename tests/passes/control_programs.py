"""Builds loops and branches as the tracer does, and finds them again after the passes."""

import random

import numpy as np

from tests.ops.arrays import guarded, random_values
from tests.ops.compiled import assert_matches_evaluator, compile_module
from tests.ops.control_flow import build_while, integer
from tracejit import ops
from tracejit.hlo import Instruction, Module, Scope
from tracejit.hlo.attributes import computations
from tracejit.ops.primitives.control import build_conditional
from tracejit.ops.primitives.leaves import placeholder
from tracejit.ops.primitives.loops import for_
from tracejit.ops.primitives.loops import repeat as open_loop

LOOPS = for_, open_loop


def less(a, b):
    return ops.compare(a, b if isinstance(b, Instruction) else integer(b), direction="LT")


def after_one(i):
    return ops.add(i, integer(1))


def do_while(initial, step):
    """`step` takes the state, and gives whether to go on and then the next state."""
    initial, scope = [ops.literal(True), *initial], Scope()
    carried = [placeholder(shape=value.shape) for value in initial]
    return build_while(initial, carried, carried[0], step(*carried[1:]), scope.contains)[1:]


def repeat(limit, initial, step):
    """`step` takes a counter and the state. It runs at least once."""
    return do_while(
        [integer(0), *initial], lambda i, *x: [less(after_one(i), limit), after_one(i), *step(i, *x)]
    )[1:]


def branch(pred, then, otherwise):
    scope = Scope()
    return build_conditional(pred, then(), otherwise(), scope.contains)


def checked(function, *shapes, **interface):
    """The executable, once it is seen to be right on integers from 0 to 7."""
    module, rng = Module("m", ops.computation("main", shapes, function), **interface), random.Random(0)
    executable = compile_module(module)
    for _ in range(3):
        arguments = [(random_values(rng, np.dtype("u1"), s.dims) % 8).astype(s.dtype) for s in shapes]
        assert_matches_evaluator(executable, module, [guarded(np.asarray(a)) for a in arguments])
    return executable


def found(computation, *wanted):
    """The instructions with these operations at any depth, innermost first."""
    return [node for each in computations(computation) for node in each.instructions if node.op in wanted]
