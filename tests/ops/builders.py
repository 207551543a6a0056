"""For each operation, a random valid use of it.

A builder takes a `Graph` and one operand, and asks the graph for any others. Its instruction has
one right answer, whatever order a sum is taken in.
"""

import math
from functools import partial

import numpy as np

from tests.ops import windows
from tests.ops.arrays import DTYPES, dtypes_of, random_values, scattered
from tracejit import ops
from tracejit.hlo import OPS, Kind, Shape
from tracejit.ops.libm_functions import ARITIES, libm
from tracejit.ops.primitives.elementwise import DIRECTIONS
from tracejit.passes.rewriting.patterns import full_like

# Random graphs get `for` and `repeat` from their `while`s.
_INTERNAL = ("safepoint", "assume", "placeholder", "for", "repeat")
PRIMITIVES = [op for op in OPS.values() if not op.is_composite and op.opcode not in _INTERNAL]
BUILDERS = {}


class Graph:
    """Supplies operands, each of them a new parameter, and keeps the arguments for those."""

    def __init__(self, rng, specials):
        self.rng, self.specials = rng, specials
        self.parameters, self.arguments = [], []

    def parameter(self, values):
        argument, attrs = scattered(self.rng, values)
        self.arguments.append(argument)
        self.parameters.append(ops.parameter(number=len(self.parameters), **attrs))
        return self.parameters[-1]

    def value(self, dtype, dims):
        return self.parameter(random_values(self.rng, np.dtype(dtype), dims, self.specials))

    def indices(self, dims, limit):
        """Integers from 0 to `limit`, and a few beyond."""
        generator = np.random.default_rng(self.rng.getrandbits(32))
        return self.parameter(
            generator.integers(-1, limit + 2, dims).astype(self.rng.choice(dtypes_of("iu")))
        )

    def axes(self, rank):
        return tuple(axis for axis in range(rank) if self.rng.random() < 0.5)

    def permutation(self, rank):
        return tuple(self.rng.sample(range(rank), rank))

    def part(self, size):
        """A length up to `size`, often all or nearly all of it."""
        return self.rng.choice([size, size, max(size - 2, min(size, 1)), self.rng.randint(0, size)])


def builds(op):
    return lambda builder: BUILDERS.setdefault(op, builder)


def builder_of(op):
    if op in BUILDERS or op.kind is not Kind.ELEMENTWISE:
        return BUILDERS[op]
    return lambda graph, x: op(x, *(graph.value(x.dtype, x.dims) for _ in range(op.arity - 1)))


def small_integers(x):
    """Floats become 0, 1, 2 or 3, whose sums and products are exact."""
    if x.dtype.kind == "c":
        return ops.complex_(small_integers(ops.real(x)), small_integers(ops.imag(x)))
    if x.dtype.kind != "f":
        return x
    narrow = ops.convert(x, dtype=np.dtype("int8"))
    return ops.convert(ops.and_(narrow, full_like(narrow, 3)), dtype=x.dtype)


def with_rank(x):
    return x if x.dims else ops.reshape(x, sizes=(1,))


@builds(ops.parameter)
def _parameter(graph, x):
    return graph.parameter(random_values(graph.rng, x.dtype, x.dims, graph.specials))


@builds(ops.constant)
def _constant(graph, x):
    return ops.literal(random_values(graph.rng, x.dtype, x.dims, graph.specials))


@builds(ops.iota)
def _iota(graph, x):
    dims = x.dims or (3,)
    return ops.iota(dtype=x.dtype, sizes=dims, iota_dimension=graph.rng.randrange(len(dims)))


@builds(ops.compare)
def _compare(graph, x):
    return ops.compare(x, graph.value(x.dtype, x.dims), direction=graph.rng.choice(directions_for(x.dtype)))


def directions_for(dtype):
    return ["EQ", "NE"] if dtype.kind == "c" else list(DIRECTIONS)


@builds(ops.complex_)
def _complex(graph, x):
    x = ops.convert(x, dtype=np.promote_types(x.dtype, np.float32))
    return ops.complex_(x, graph.value(x.dtype, x.dims))


@builds(libm)
def _libm(graph, x):
    x, name = ops.convert(x, dtype=np.promote_types(x.dtype, np.float32)), graph.rng.choice(sorted(ARITIES))
    return libm(x, *(graph.value(x.dtype, x.dims) for _ in range(ARITIES[name] - 1)), c_function=name)


@builds(ops.select)
def _select(graph, x):
    return ops.select(graph.value(bool, x.dims), x, graph.value(x.dtype, x.dims))


@builds(ops.convert)
def _convert(graph, x):
    return ops.convert(x, dtype=graph.rng.choice(DTYPES))


@builds(ops.bitcast_convert)
def _bitcast(graph, x):
    choices = [dtype for dtype in dtypes_of("iuf") if dtype.itemsize == x.dtype.itemsize]
    return ops.bitcast_convert(x, dtype=graph.rng.choice(choices))


@builds(ops.copy)
def _copy(graph, x):
    return ops.copy(x)


@builds(ops.broadcast)
def _broadcast(graph, x):
    sizes = [*x.dims, *(graph.rng.choice([1, 2, 3, 9]) for _ in range(graph.rng.randint(0, 2)))]
    places = graph.permutation(len(sizes))
    kept = places[: x.shape.rank] if graph.rng.random() < 0.3 else tuple(sorted(places[: x.shape.rank]))
    placed = dict(zip(kept + places[x.shape.rank :], sizes))
    return ops.broadcast(x, sizes=tuple(placed[axis] for axis in sorted(placed)), dimensions=kept)


@builds(ops.reshape)
def _reshape(graph, x):
    sizes = list(x.dims)
    for _ in range(graph.rng.randint(1, 2)):
        start = graph.rng.randint(0, len(sizes))
        stop = min(start + graph.rng.randint(0, 2), len(sizes))
        size = math.prod(sizes[start:stop])
        factor = graph.rng.choice([n for n in range(1, 20) if size % n == 0])
        sizes[start:stop] = [
            n for n in graph.rng.choice([[size], [factor, size // factor]]) if n != 1 or size == 1
        ]
    if graph.rng.random() < 0.3:
        sizes = [size for size in sizes if size != 1]
    return ops.reshape(x, sizes=tuple(sizes))


@builds(ops.transpose)
def _transpose(graph, x):
    return ops.transpose(x, dimensions=graph.permutation(x.shape.rank))


@builds(ops.reverse)
def _reverse(graph, x):
    return ops.reverse(x, dimensions=graph.axes(x.shape.rank))


@builds(ops.slice_)
def _slice(graph, x):
    bounds = []
    for size in x.dims:
        length = graph.part(size)
        start = graph.rng.randint(0, size - length)
        bounds.append((start, start + length, graph.rng.choice([1, 1, 1, 2, 3])))
    return ops.slice_(x, slice=tuple(bounds))


@builds(ops.concatenate)
def _concatenate(graph, x):
    x = with_rank(x)
    axis, parts = graph.rng.randrange(x.shape.rank), [x]
    for _ in range(graph.rng.randint(0, 3)):
        length = graph.rng.choice([1, 2, graph.part(x.dims[axis])])
        parts.append(graph.value(x.dtype, (*x.dims[:axis], length, *x.dims[axis + 1 :])))
    return ops.concatenate(*graph.rng.sample(parts, len(parts)), dimensions=(axis,))


@builds(ops.pad)
def _pad(graph, x):
    padding = []
    for size in x.dims:
        low, high = (max(graph.rng.choice([0, 0, 1, 2, 9, -1, -2]), -(size // 2)) for _ in range(2))
        padding.append((low, high, graph.rng.choice([0, 0, 0, 0, 0, 1, 2])))
    return ops.pad(x, graph.value(x.dtype, ()), padding=tuple(padding))


def _starts(graph, dims, sizes):
    dtype = graph.rng.choice(dtypes_of("iu")) if graph.rng.random() < 0.3 else np.dtype("int64")
    values = [
        np.array(graph.rng.randint(-1, limit - size + 1)).astype(dtype) for limit, size in zip(dims, sizes)
    ]
    dynamic = graph.rng.choice([0, 0, 0.5, 1])
    return [graph.parameter(v) if graph.rng.random() < dynamic else ops.literal(v) for v in values]


@builds(ops.dynamic_slice)
def _dynamic_slice(graph, x):
    sizes = tuple(map(graph.part, x.dims))
    return ops.dynamic_slice(x, *_starts(graph, x.dims, sizes), dynamic_slice_sizes=sizes)


@builds(ops.dynamic_update_slice)
def _update(graph, x):
    sizes = tuple(map(graph.part, x.dims))
    return ops.dynamic_update_slice(x, graph.value(x.dtype, sizes), *_starts(graph, x.dims, sizes))


def _index_numbers(graph, x):
    """Indices into `x`, and the attributes of a gather that uses them."""
    rng, rank = graph.rng, x.shape.rank
    index_map = graph.permutation(rank)[: rng.randint(1, rank)]
    collapsed = tuple(axis for axis in sorted(index_map) if x.dims[axis] and rng.random() < 0.7)
    batch = [rng.choice([1, 2, 5, 19]) for _ in range(rng.randint(0, 2))]
    window_rank = rank - len(collapsed)
    offset_dims = tuple(sorted(rng.sample(range(len(batch) + window_rank), window_rank)))
    vector_dim = rng.randint(0, len(batch))
    if len(index_map) > 1 or vector_dim < len(batch) or rng.random() < 0.5:
        batch.insert(vector_dim, len(index_map))
    return graph.indices(batch, min(x.dims[axis] for axis in index_map)), {
        "offset_dims": offset_dims,
        "collapsed_slice_dims": collapsed,
        "start_index_map": index_map,
        "index_vector_dim": vector_dim,
        "slice_sizes": tuple(
            1 if axis in collapsed else min(graph.part(n), 9) for axis, n in enumerate(x.dims)
        ),
    }


@builds(ops.gather)
def _gather(graph, x):
    x = with_rank(x)
    indices, attrs = _index_numbers(graph, x)
    return ops.gather(x, indices, **attrs)


def combiner(op, dtype):
    return ops.computation(op.opcode, [Shape.array(dtype)] * 2, op)


@builds(ops.scatter)
def _scatter(graph, x):
    x = with_rank(x)
    indices, attrs = _index_numbers(graph, x)
    assign = ops.computation("assign", [Shape.array(x.dtype)] * 2, lambda old, new: new)
    return ops.scatter(
        x,
        indices,
        graph.value(x.dtype, ops.gather(x, indices, **attrs).dims),
        update_window_dims=attrs["offset_dims"],
        inserted_window_dims=attrs["collapsed_slice_dims"],
        scatter_dims_to_operand_dims=attrs["start_index_map"],
        index_vector_dim=attrs["index_vector_dim"],
        to_apply=graph.rng.choice([assign, combiner(ops.or_ if x.dtype.kind == "b" else ops.add, x.dtype)]),
    )


def _first_largest(a, i, b, j):
    a_is_nan, b_is_nan = ops.compare(a, a, direction="NE"), ops.compare(b, b, direction="NE")
    tied = ops.or_(ops.compare(a, b, direction="EQ"), ops.and_(a_is_nan, b_is_nan))
    larger = ops.or_(ops.compare(a, b, direction="GT"), a_is_nan)
    first = ops.select(tied, ops.compare(i, j, direction="LT"), larger)
    return ops.select(first, a, b), ops.select(first, i, j)


def _identities(dtype):
    if dtype.kind == "b":
        return {ops.and_: True, ops.or_: False}
    if dtype.kind == "c":
        return {ops.add: 0}
    if dtype.kind == "f":
        return {ops.add: 0, ops.maximum: -np.inf, ops.minimum: np.inf}
    info = np.iinfo(dtype)
    return {ops.add: 0, ops.multiply: 1, ops.xor: 0, ops.maximum: info.min, ops.minimum: info.max}


builds(ops.convolution)(partial(windows.build_convolution, exact=small_integers))
builds(ops.select_and_scatter)(partial(windows.build_select_and_scatter, exact=small_integers))
for _op in (ops.batch_norm_inference, ops.batch_norm_training, ops.batch_norm_grad):
    builds(_op)(partial(windows.build_batch_norm, _op, exact=small_integers))


@builds(ops.reduce_window)
def _scan_or_window(graph, x):
    if x.dtype.kind == "c" or graph.rng.random() < 0.3:
        return windows.build_reduce_window(graph, x, small_integers)
    if max(x.dims, default=0) < 2:
        x = ops.broadcast(x, sizes=(*x.dims, 2), dimensions=tuple(range(x.shape.rank)))
    axis = graph.rng.choice([axis for axis, size in enumerate(x.dims) if size > 1])
    op, identity = graph.rng.choice(list(_identities(x.dtype).items()))
    if x.dtype.kind == "f":
        x = ops.add(x, full_like(x, 0))  # with no -0.0, zero is an identity and maxima have no ties
    return ops.running_totals(x, ops.literal(identity, x.dtype), axis, combiner(op, x.dtype))


@builds(ops.reduce)
def _reduce(graph, x):
    rng, dtype, rank = graph.rng, x.dtype, x.shape.rank
    axes = (rank - 1,) if rank and rng.random() < 0.4 else graph.axes(rank)
    identities = _identities(dtype)
    if dtype == np.float16 and x.shape.size > 2048 // 3:
        del identities[ops.add]  # the sum would be rounded
    op = rng.choice(list(identities))
    initial = ops.literal(identities[op], dtype)
    if op is ops.maximum and len(axes) == 1 and rng.random() < 0.5:
        positions = ops.iota(dtype=np.dtype("int64"), sizes=x.dims, iota_dimension=axes[0])
        argmax = ops.computation("argmax", [Shape.array(dtype), Shape.array("int64")] * 2, _first_largest)
        return ops.reduce(x, positions, initial, ops.literal(2**63 - 1), dimensions=axes, to_apply=argmax)
    if dtype.kind in "fc":
        # Which of two zeros is the larger depends on the order, so -0.0 becomes 0.0.
        x = small_integers(x) if op is ops.add else ops.add(x, full_like(x, 0))
    return ops.reduce(x, initial, dimensions=axes, to_apply=combiner(op, dtype))


@builds(ops.dot)
def _dot(graph, x):
    rng, axes = graph.rng, graph.permutation(x.shape.rank)
    batch_count = rng.randint(0, len(axes) // 2)
    paired = axes[: batch_count + rng.choice([1, 1, 1, 0, 2])]
    sizes = [
        *(x.dims[axis] for axis in paired),
        *(rng.choice([1, 3, 17]) for _ in range(rng.choice([1, 1, 0, 2]))),
    ]
    places = graph.permutation(len(sizes))
    right = graph.value(x.dtype, tuple(size for _, size in sorted(zip(places, sizes))))
    return ops.dot(
        small_integers(x),
        small_integers(right),
        lhs_batch_dims=paired[:batch_count],
        lhs_contracting_dims=paired[batch_count:],
        rhs_batch_dims=places[:batch_count],
        rhs_contracting_dims=places[batch_count : len(paired)],
    )


@builds(ops.custom_call)
def _custom_call(graph, x):
    shape = Shape.array(x.dtype, x.dims)
    if x.dims and graph.rng.random() < 0.25:
        both = Shape.tuple_of([shape, Shape.array(bool)])
        return ops.custom_call(
            x, custom_call_target="numpy.roll", backend_config="x0, 1 -> array()", shape=both
        )
    if x.shape.rank >= 2 and graph.rng.random() < 0.5:
        right = graph.value(x.dtype, (*x.dims[:-2], x.dims[-1], 5))
        shape = Shape.array(x.dtype, (*x.dims[:-1], 5))
        return ops.custom_call(
            small_integers(x), small_integers(right), custom_call_target="numpy.matmul", shape=shape
        )
    if x.dtype.kind == "f" and graph.rng.random() < 0.5:
        return ops.custom_call(x, custom_call_target="numpy.modf", shape=Shape.tuple_of([shape, shape]))
    target = {"f": "numpy.nextafter", "c": "numpy.fmax", "b": "numpy.logical_xor"}.get(
        x.dtype.kind, "numpy.bitwise_xor"
    )
    return ops.custom_call(x, graph.value(x.dtype, x.dims), custom_call_target=target, shape=shape)


@builds(ops.tuple_)
def _tuple(graph, x):
    return ops.tuple_(x, graph.value(graph.rng.choice(DTYPES), x.dims[1:]))


@builds(ops.get_tuple_element)
def _element(graph, x):
    return ops.get_tuple_element(_tuple(graph, x), index=graph.rng.randrange(2))


@builds(ops.fusion)
def _fusion(graph, x):
    operands = [graph.value(bool, x.dims), x, graph.value(x.dtype, x.dims)]
    shapes = [operand.shape.without_layout() for operand in operands]
    body = ops.computation("select_if_not", shapes, lambda p, a, b: ops.select(ops.not_(p), a, b))
    return ops.fusion(*operands, kind="kLoop", calls=body)


@builds(ops.while_)
def _while(graph, x):
    """Three times, `a, b = b, where(p, reversed(a), b)`."""
    state = [ops.literal(0, "int64"), graph.value(bool, x.dims), x, graph.value(x.dtype, x.dims)]
    shapes = [value.shape.without_layout() for value in state]

    def step(count, p, a, b):
        flipped = ops.reverse(a, dimensions=tuple(range(a.shape.rank)))
        return ops.add(count, full_like(count, 1)), p, b, ops.select(p, flipped, b)

    more = ops.computation("more", shapes, lambda n, *_: ops.compare(n, full_like(n, 3), direction="LT"))
    return ops.while_(*state, condition=more, body=ops.computation("step", shapes, step))


@builds(ops.conditional)
def _conditional(graph, x):
    operands = [graph.value(bool, x.dims), x, graph.value(x.dtype, x.dims)]
    shapes = [operand.shape.without_layout() for operand in operands]
    return ops.conditional(
        graph.value(bool, ()),
        *operands,
        true_computation=ops.computation("mix", shapes, lambda p, a, b: (ops.select(p, a, b), a)),
        false_computation=ops.computation("keep", shapes, lambda p, a, b: (a, b)),
    )


@builds(ops.set_dimension_size)
def _set_dimension_size(graph, x):
    x = with_rank(x)
    return ops.set_dimension_size(x, ops.literal(x.dims[0], "int64"), dimensions=(0,))


@builds(ops.bitcast)
def _bitcast(graph, x):
    return ops.bitcast(x, sizes=x.dims[::-1])


@builds(ops.check)
def _check(graph, x):
    flag = graph.value(bool, ())
    return ops.check(ops.and_(flag, ops.not_(flag)))


def unpacked(instruction):
    """The arrays in an instruction's result."""
    if instruction.shape.elements is None:
        return [instruction]
    return [ops.get_tuple_element(instruction, index=n) for n in range(len(instruction.shape.elements))]
