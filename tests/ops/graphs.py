"""Random modules whose results have one right answer, bit for bit."""

import itertools
import random

import numpy as np
from hypothesis import strategies as st

from tests.ops import control_flow
from tests.ops.arrays import DTYPES, dtypes_of, random_values, special_values
from tests.ops.builders import PRIMITIVES, Graph, builder_of, small_integers, unpacked
from tracejit import ops
from tracejit.hlo import Computation, Kind, Module
from tracejit.ops.building.scalar_computations import spread
from tracejit.passes.rewriting.patterns import full_like

SMALL_SIZES = [1, 2, 3, 3, 4, 5, 6, 8, 12, 17, 35]
# Enough for several threads, and for several blocks of rows.
LARGE_DIMS = [(150_001,), (517, 260), (40_003, 3), (3, 40_003), (13, 41, 257), (2050, 7, 8)]
MAX_ELEMENTS = 400_000
# After this many steps, those in bodies included, a graph gets no more loops or branches.
MAX_STEPS = 30

_ELEMENTWISE = [op for op in PRIMITIVES if op.kind is Kind.ELEMENTWISE]
_COMMON = [ops.add, ops.subtract, ops.multiply, ops.divide, ops.select, ops.convert, ops.exponential]
_VIEWS = [ops.slice_, ops.reshape, ops.transpose, ops.broadcast, ops.reverse]
_PIECES = [ops.slice_, ops.dynamic_update_slice, ops.dynamic_update_slice, ops.concatenate, ops.pad]
_FAMILIES = [
    _ELEMENTWISE,
    _COMMON,
    _VIEWS,
    _PIECES,
    [ops.reduce, ops.reduce, ops.reduce_window],
    PRIMITIVES,
]


class RandomGraph(Graph):
    """Supplies operands made from earlier values where it can, as real programs do."""

    def __init__(self, rng):
        super().__init__(rng, specials=rng.choice([0, 0, 0.1]))
        if rng.random() < 0.12:
            dims = rng.choice(LARGE_DIMS)
        else:
            dims = tuple(rng.choice(SMALL_SIZES) for _ in range(rng.choice([1, 2, 2, 2, 3, 3])))
        self.values = [super().value(rng.choice(DTYPES + DTYPES[:2] * 5 + dtypes_of("c")), dims)]
        # Each graph favours a few kinds of operation, so that they meet each other.
        self.weights = [rng.choice([0, 1, 4]) + (family is _COMMON) for family in _FAMILIES]
        self.most_elements = min(MAX_ELEMENTS, max(5000, 3 * self.values[0].shape.size))
        self.control_share = rng.choice([0, 0, 0, 0.15, 0.3])
        self.counters, self.depth, self.failed = [], 0, ops.literal(False)
        self.steps_left = MAX_STEPS // (6 if dims in LARGE_DIMS else 1)

    def value(self, dtype, dims):
        dtype, rng = np.dtype(dtype), self.rng
        if rng.random() < 0.2:
            return spread(ops.literal(rng.choice(special_values(dtype)[:9])), dims)
        for x in [*self.values[-1:] * rng.randint(0, 1), *rng.sample(self.values, len(self.values))]:
            if rng.random() < 0.75 and (fitted := self._fitted(x, dims)) is not None:
                if dtype.kind == "b" != x.dtype.kind:
                    real = ops.imag(fitted) if x.dtype.kind == "c" else fitted
                    return ops.compare(real, full_like(real, 3), direction="GT")
                return fitted if fitted.dtype == dtype else ops.convert(fitted, dtype=dtype)
        if rng.random() < 0.1 and np.prod(dims) < 100:
            return ops.literal(random_values(rng, dtype, dims, self.specials))
        self.values.insert(0, super().value(dtype, dims))
        return self.values[0]

    def _fitted(self, x, dims):
        """`x` as it is, broadcast, sliced or transposed to `dims`."""
        if x.dims == dims:
            return x
        for axes in itertools.permutations(range(len(dims)), x.shape.rank):
            if tuple(dims[axis] for axis in axes) == x.dims:
                return ops.broadcast(x, sizes=dims, dimensions=axes)
        if x.shape.rank == len(dims) and all(a <= b for a, b in zip(dims, x.dims)):
            starts = [self.rng.randint(0, b - a) for a, b in zip(dims, x.dims)]
            return ops.slice_(x, slice=tuple((start, start + n, 1) for start, n in zip(starts, dims)))
        return None

    def grow(self):
        rng = self.rng
        self.steps_left -= 1
        if self.steps_left > 0 and rng.random() < self.control_share * (1 + (self.depth > 0)):
            return control_flow.grow(self)
        x = self.values[-1] if rng.random() < 0.6 else rng.choice(self.values)
        family = rng.choices(_FAMILIES, self.weights)[0]
        op = rng.choice([op for op in family if x.dtype.kind in op.domain] or [ops.convert])
        if op is ops.bitcast_convert:
            x = ops.select(ops.compare(x, x, direction="EQ"), x, full_like(x, 0))  # NaNs' bits may differ.
        if x.dtype.kind == "c" and (op.ulp or op is ops.sqrt):
            op = rng.choice([ops.real, ops.imag, ops.absolute])  # its parts may come near a half
        if op is ops.constant and x.shape.size > 100:
            return
        result = builder_of(op)(self, x)
        if op.ulp and x.dtype.kind == "f":
            # No function of small integers comes near a half, so rounding hides its error.
            result = ops.round_nearest_even(op(*map(small_integers, result.operands)))
        for value in unpacked(result):
            worthwhile = value.shape.size > 0 or rng.random() < 0.2
            if worthwhile and value.shape.size <= self.most_elements and value.shape.rank <= 4:
                self.values.append(value)

    def module(self):
        rng = self.rng
        used = {operand for value in self.values for operand in value.operands}
        results = [value for value in self.values[:-1] if value.operands and value not in used][-3:]
        results += [self.values[-1], *rng.choices(self.values, k=rng.choice([0, 0, 1, 2]))]
        aliases, layouts, failure = {}, {}, None
        for number, result in enumerate(results):
            targets = [
                n
                for n, a in enumerate(self.arguments)
                if (a.dtype, a.shape) == (result.dtype, result.dims)
                and a.flags.writeable
                and n not in aliases.values()
            ]
            if targets and rng.random() < 0.5:
                aliases[number] = rng.choice(targets)
            elif (
                rng.random() < 0.25
                and (order := self.permutation(result.shape.rank)) != result.shape.minor_to_major
            ):
                layouts[number] = order
        if rng.random() < 0.15:
            bad = control_flow.any_equal(rng.choice(self.values), rng.choice([1, 77]))
            self.failed = ops.or_(self.failed, bad)
        if self.failed.op is not ops.constant:
            failure = len(results)
            results.append(self.failed)
        return Module(
            "random", Computation("main", self.parameters, ops.tuple_(*results)), aliases, layouts, failure
        )


def random_program(seed, steps):
    """A module and its arguments. With fewer steps, the same seed gives the start of the same graph."""
    graph = RandomGraph(random.Random(seed))
    for _ in range(steps):
        graph.grow()
    return graph.module(), graph.arguments


# The arguments of `random_program`. Hypothesis shrinks the steps first.
steps_and_seeds = st.tuples(st.sampled_from(range(1, 25)), st.integers(0, 2**32))
