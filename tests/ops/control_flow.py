"""Loops and branches for random graphs, in the forms that the tracer makes."""

from contextlib import contextmanager

import numpy as np

from tests.ops.builders import builder_of, combiner, unpacked
from tracejit import ops
from tracejit.hlo import Scope
from tracejit.ops.primitives.control import build_conditional, elements, enclosed, free_values
from tracejit.ops.primitives.leaves import placeholder
from tracejit.passes.rewriting.patterns import full_like

MAX_DEPTH = 2


def integer(value):
    return ops.literal(value, np.int64)


def any_equal(x, value):
    found = ops.compare(x, full_like(x, value), direction="EQ")
    axes = tuple(range(x.shape.rank))
    return ops.reduce(found, ops.literal(False), dimensions=axes, to_apply=combiner(ops.or_, bool))


@contextmanager
def _body(graph, values, counters, failed):
    """What the graph grows here is forgotten afterwards."""
    outer = graph.values, graph.counters, graph.failed, graph.depth
    graph.values, graph.counters = graph.values + values, graph.counters + counters
    graph.failed, graph.depth = failed, graph.depth + 1
    for _ in range(graph.rng.randint(0, 4)):
        graph.grow()
    yield
    graph.values, graph.counters, graph.failed, graph.depth = outer


def _index(graph):
    counter = graph.rng.choice([*graph.counters * 3, integer(graph.rng.randrange(3))])
    return ops.add(counter, integer(graph.rng.choice([0, 0, 0, 1, -1])))


def _test(graph):
    rng = graph.rng
    if rng.random() < 0.3:
        return any_equal(rng.choice(graph.values), 1)
    if rng.random() < 0.3:
        return graph.value(bool, ())
    return ops.compare(_index(graph), _index(graph), direction=rng.choice(["EQ", "NE", "LT", "GE"]))


def _updated(graph, x):
    """A store at moving indices, often of what another part of an array held."""
    rng, sizes = graph.rng, tuple(graph.rng.choice([min(n, 1), n, graph.part(n)]) for n in x.dims)
    source = rng.choice([x, _alike(graph, x)])
    part = ops.dynamic_slice(source, *(_index(graph) for _ in x.dims), dynamic_slice_sizes=sizes)
    if rng.random() < 0.4:
        part = ops.select(graph.value(bool, sizes), part, graph.value(x.dtype, sizes))
    return ops.dynamic_update_slice(x, part, *(_index(graph) for _ in x.dims))


def _called(graph, x):
    result = unpacked(builder_of(ops.custom_call)(graph, x))[0]
    graph.values.append(result)
    return result if result.dims == x.dims else graph.value(x.dtype, x.dims)


def _rearranged(graph, x):
    """Something that cannot be computed into the memory of `x`."""
    if x.dims == x.dims[::-1] and graph.rng.random() < 0.5:
        return ops.transpose(x, dimensions=tuple(range(x.shape.rank))[::-1])
    return ops.reverse(x, dimensions=graph.axes(x.shape.rank))


def _alike(graph, x):
    alike = [value for value in graph.values if (value.dtype, value.dims) == (x.dtype, x.dims)]
    return graph.rng.choice([x, *alike, *alike[-2:] * 3])


def _successor(graph, x):
    """What takes the place of `x`: itself, another array, an update of either, or something new."""
    draw = graph.rng.random()
    if draw < 0.25:
        return graph.value(x.dtype, x.dims)
    value = x if draw < 0.6 else _alike(graph, x)
    while graph.rng.random() < 0.5:
        value = graph.rng.choice([_updated] * 4 + [_called, _rearranged])(graph, value)
        graph.values.append(value)
    return value


def _state(graph):
    first = graph.values[-1]
    others = [_alike(graph, first), graph.value(first.dtype, first.dims), graph.rng.choice(graph.values)]
    return [first, *graph.rng.choices(others, k=graph.rng.randint(0, 3))]


def _is_running(graph, counter, limit, step):
    direction = graph.rng.choice(["LT", "LE"] if step > 0 else ["GT", "GE"])
    if graph.rng.random() < 0.3:
        return ops.not_(ops.compare(limit, counter, direction=direction))
    return ops.compare(counter, limit, direction=direction)


def build_while(initial, carried, condition, following, inside):
    """The last values of `carried`, which are placeholders in `condition` and `following`."""
    free = free_values([condition, *following], carried, inside)
    test = enclosed("condition", [*carried, *free], condition)
    body = enclosed("body", [*carried, *free], ops.tuple_(*following, *free))
    return elements(ops.while_(*initial, *free, condition=test, body=body))[: len(carried)]


def loop(graph):
    rng, step = graph.rng, graph.rng.choice([1, 1, 1, 2, -1])
    ends = [_index(graph) if rng.random() < 0.3 else integer(0), integer(rng.randrange(5))]
    if rng.random() < 0.3:
        ends[1] = ops.convert(graph.indices((), 3), dtype=np.dtype("int64"))
    first, limit = ends if step > 0 else ends[::-1]
    runs = ops.literal(True) if rng.random() < 0.5 else _is_running(graph, first, limit, step)
    if limit.op is ops.convert or first.op is ops.convert:
        limit, first = (ops.minimum(ops.maximum(x, integer(-1)), integer(4)) for x in (limit, first))
    initial = [first, runs, graph.failed, *_state(graph)]
    scope = Scope()
    counter, running, failed, *values = carried = [placeholder(shape=value.shape) for value in initial]
    with _body(graph, values, [counter], failed):
        successors = [_successor(graph, x) for x in values]
        following = ops.add(counter, integer(step))
        more = _is_running(graph, following, limit, step)
        more = ops.and_(more, _test(graph)) if rng.random() < 0.2 else more
        results = [following, more, graph.failed, *successors]
    condition = running if rng.random() < 0.7 else _is_running(graph, counter, limit, step)
    condition = ops.and_(condition, ops.not_(failed)) if rng.random() < 0.3 else condition
    last, _, graph.failed, *finals = build_while(initial, carried, condition, results, scope.contains)
    graph.counters = graph.counters + [last] * (rng.random() < 0.2)
    graph.values += finals[::-1]


def branch(graph):
    taken, state, sides = _test(graph), _state(graph), []
    scope = Scope()
    for _ in range(2):
        with _body(graph, state, [], graph.failed):
            sides.append([graph.failed, *(_successor(graph, x) for x in state)])
    graph.failed, *results = build_conditional(taken, *sides, scope.contains)
    graph.values += results[::-1]


def store(graph):
    graph.values.append(_updated(graph, graph.values[-1]))


def fail(graph):
    seldom = ops.compare(_index(graph), integer(graph.rng.choice([2, 3, 9])), direction="EQ")
    graph.failed = ops.or_(graph.failed, ops.and_(seldom, _test(graph)))


def grow(graph):
    steps = [store, fail] * (graph.depth > 0) + [loop, loop, branch] * (graph.depth < MAX_DEPTH)
    graph.rng.choice(steps)(graph)
