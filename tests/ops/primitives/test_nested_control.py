"""Random nests of loops and branches, which swap, update and pass on arrays, give the evaluator's results."""

import random

import numpy as np
from hypothesis import given, note, settings
from hypothesis import strategies as st

from tests.ops.arrays import guarded
from tests.ops.builders import Graph, combiner
from tests.ops.compiled import assert_matches_evaluator, compile_module
from tests.ops.control_flow import build_while
from tracejit import ops
from tracejit.hlo import Computation, Module, Scope
from tracejit.hlo.text.printer import module_text
from tracejit.ops.primitives.control import build_conditional
from tracejit.ops.primitives.leaves import placeholder

MAX_DEPTH = 2


def integer(value):
    return ops.literal(value, np.int64)


def total(x, axes):
    return ops.reduce(x, integer(0), dimensions=axes, to_apply=combiner(ops.add, x.dtype))


class Block:
    """A few random steps on square integer arrays and on small scalars."""

    def __init__(self, rng, arrays, scalars, depth):
        self.rng, self.arrays, self.scalars, self.depth = rng, list(arrays), list(scalars), depth
        steps = [self.combine, self.update, self.update, self.summarise]
        steps += [self.loop, self.branch] * (depth < MAX_DEPTH)
        for _ in range(rng.randint(0, 4) + 2 * (depth == 0)):
            rng.choice(steps)(self.array(), self.array(), self.scalar())

    def array(self):
        return self.rng.choice(self.arrays + self.arrays[-1:] * 2)

    def scalar(self):
        return self.rng.choice(self.scalars)

    def combine(self, x, y, s):
        others = [
            y,
            ops.transpose(y, dimensions=(1, 0)),
            ops.broadcast(s, sizes=x.dims, dimensions=()),
            ops.broadcast(total(y, (1,)), sizes=x.dims, dimensions=(self.rng.randrange(2),)),
            ops.custom_call(x, y, custom_call_target="numpy.bitwise_xor", shape=x.shape.without_layout()),
        ]
        self.arrays.append(ops.subtract(x, self.rng.choice(others)))

    def update(self, x, y, s):
        rng, size = self.rng, x.dims[0]
        sizes = tuple(rng.choice([1, size, rng.randint(1, size)]) for _ in range(2))
        starts = [rng.choice([s, self.scalar(), integer(rng.randrange(size))]) for _ in range(4)]
        part = ops.negate(ops.dynamic_slice(y, *starts[:2], dynamic_slice_sizes=sizes))
        self.arrays.append(ops.dynamic_update_slice(x, part, *starts[2:]))

    def summarise(self, x, y, s):
        element = ops.reshape(ops.dynamic_slice(x, s, s, dynamic_slice_sizes=(1, 1)), sizes=())
        self.scalars.append(ops.and_(self.rng.choice([element, total(y, (0, 1))]), integer(7)))

    def loop(self, x, y, s):
        initial, scope = [integer(0), s, x, self.array()], Scope()
        carried = [placeholder(shape=value.shape) for value in initial]
        body = Block(self.rng, [y, *carried[2:]], [s, *carried[:2]], self.depth + 1)
        following = [ops.add(carried[0], integer(1)), body.scalar(), body.array(), body.array()]
        more = ops.compare(carried[0], integer(self.rng.randrange(5)), direction="LT")
        self.keep(*build_while(initial, carried, more, following, scope.contains)[1:])

    def branch(self, x, y, s):
        taken = ops.compare(ops.and_(s, integer(1)), integer(self.rng.randrange(2)), direction="EQ")
        scope = Scope()
        blocks = [Block(self.rng, [x, y], [s], self.depth + 1) for _ in range(2)]
        then, otherwise = ([block.scalar(), block.array(), block.array()] for block in blocks)
        self.keep(*build_conditional(taken, then, otherwise, scope.contains))

    def keep(self, scalar, *arrays):
        self.scalars.append(scalar)
        self.arrays += arrays


@settings(max_examples=4 * settings().max_examples)
@given(st.integers(0, 2**32), st.sampled_from([2, 1, 3, 9, 17, 40]))
def test_nested_control_flow_matches_the_evaluator(seed, size):
    rng = random.Random(seed)
    graph = Graph(rng, specials=0)
    block = Block(rng, [graph.value(np.int64, (size, size)) for _ in range(3)], [integer(1)], depth=0)
    results = ops.tuple_(block.arrays[-1], block.array(), block.array(), block.scalars[-1])
    writable = [number for number in rng.sample(range(3), 3) if graph.arguments[number].flags.writeable]
    aliases = {result: number for result, number in enumerate(writable) if rng.random() < 0.5}
    module = Module("nested", Computation("main", graph.parameters, results), aliases)
    note(module_text(module))
    assert_matches_evaluator(compile_module(module), module, list(map(guarded, graph.arguments)))
