"""Builders and references for convolution, windows and batch norm. The references go index by index."""

import math

import numpy as np

from tracejit import ops
from tracejit.hlo import Shape
from tracejit.hlo.window import WindowAxis
from tracejit.passes.rewriting.patterns import full_like


def random_axis(rng, length, dilates=True, reverses=False):
    dilations = [rng.choice([1, 1, 2, 3]) if dilates else 1 for _ in range(2)]
    low, high = (rng.choice([0, 0, 1, 2, -1 if length > 2 else 0]) for _ in range(2))
    reversal = rng.randint(0, 1) if reverses else 0
    return WindowAxis(rng.choice([1, 2, 3, 3]), low, high, rng.choice([1, 1, 2, 3]), *dilations, reversal)


def random_window(rng, dims, dilates=True):
    """It slides along at most two dimensions."""
    slid = rng.sample(range(len(dims)), min(len(dims), 2))
    return tuple(random_axis(rng, n, dilates) if a in slid else WindowAxis() for a, n in enumerate(dims))


def scalar_function(name, dtypes, body):
    return ops.computation(name, [Shape.array(dtype) for dtype in dtypes], body)


def build_convolution(graph, x, exact):
    rng = graph.rng
    x = ops.reshape(x, sizes=(1,) * (2 - x.shape.rank) + x.dims)
    spatial = "0123456789"[: x.shape.rank - 2]
    labels = ["".join(rng.sample(letters + spatial, x.shape.rank)) for letters in ("bf", "io", "bf")]
    sizes, split = dict(zip(labels[0], x.dims)), rng.choice("bf")
    groups = rng.choice([n for n in (1, 2, 3, 5, 8) if sizes[split] % n == 0])
    window = tuple(random_axis(rng, sizes[digit], reverses=True) for digit in spatial)
    kernel = {digit: axis.size for digit, axis in zip(spatial, window)}
    kernel |= {"i": sizes["f"] // (groups if split == "f" else 1), "o": groups * rng.choice([1, 2, 5])}
    return ops.convolution(
        exact(x),
        exact(graph.value(x.dtype, tuple(kernel[label] for label in labels[1]))),
        window=window,
        dim_labels="{}_{}->{}".format(*labels),
        feature_group_count=groups if split == "f" else 1,
        batch_group_count=groups if split == "b" else 1,
        dtype=x.dtype,
    )


def build_reduce_window(graph, x, exact):
    op = (
        ops.or_
        if x.dtype.kind == "b"
        else ops.add
        if x.dtype.kind == "c"
        else graph.rng.choice([ops.add, ops.maximum])
    )
    return ops.reduce_window(
        exact(x),
        exact(graph.value(x.dtype, ())),
        window=random_window(graph.rng, x.dims),
        to_apply=scalar_function(op.opcode, [x.dtype] * 2, op),
    )


def build_select_and_scatter(graph, x, exact):
    window = random_window(graph.rng, x.dims, dilates=False)
    direction, add = "NE" if x.dtype.kind == "c" else "GE", ops.or_ if x.dtype.kind == "b" else ops.add
    return ops.select_and_scatter(
        x,
        exact(graph.value(x.dtype, tuple(axis.positions(n) for axis, n in zip(window, x.dims)))),
        exact(graph.value(x.dtype, ())),
        window=window,
        select=scalar_function(direction, [x.dtype] * 2, lambda a, b: ops.compare(a, b, direction=direction)),
        scatter=scalar_function(add.opcode, [x.dtype] * 2, add),
    )


def build_batch_norm(op, graph, x, exact):
    """Each feature's mean is 2, so that every sum is exact."""
    x = ops.reshape(exact(x), sizes=(1, *(x.dims or (1,))))
    x = ops.concatenate(x, ops.subtract(full_like(x, 4), x), dimensions=(0,))
    axis = graph.rng.randrange(1, x.shape.rank)
    others = [exact(graph.value(x.dtype, (x.dims[axis],))) for _ in range(op.arity - 1)]
    if op is ops.batch_norm_grad:
        others[-1] = exact(graph.value(x.dtype, x.dims))
    return op(x, *others, epsilon=graph.rng.choice([1e-3, 0.5]), feature_index=axis)


def _counts(dims, window):
    spans = [a.low + a.high + (n and (n - 1) * a.lhs_dilate + 1) for a, n in zip(window, dims)]
    return [len(range(0, span - (a.size - 1) * a.rhs_dilate, a.stride)) for a, span in zip(window, spans)]


def _covered(dims, window, position):
    """The window's elements that lie on the array's, each with that element's index."""
    for tap in np.ndindex(*(axis.size for axis in window)):
        places = [
            divmod(p * a.stride + t * a.rhs_dilate - a.low, a.lhs_dilate)
            for a, p, t in zip(window, position, tap)
        ]
        if all(not hole and 0 <= index < n for (index, hole), n in zip(places, dims)):
            yield tap, tuple(index for index, _ in places)


def convolution(lhs, rhs, window, dim_labels, feature_group_count, batch_group_count, dtype):
    spatial, (left, right, out) = "0123456789"[: len(window)], dim_labels.replace("->", "_").split("_")
    x = lhs.transpose([left.index(label) for label in spatial + "bf"])
    kernel = rhs.transpose([right.index(label) for label in spatial + "io"])
    batch, (inputs, outputs) = x.shape[-2] // batch_group_count, kernel.shape[-2:]
    result = np.zeros((*_counts(x.shape, window), batch, outputs), "f4" if dtype == np.float16 else dtype)
    for position in np.ndindex(result.shape[:-2]):
        for tap, index in _covered(x.shape, window, position):
            weights = kernel[tuple(-1 - t if a.rhs_reversal else t for a, t in zip(window, tap))]
            for o in range(outputs):
                rows = x[index][o * batch_group_count // outputs * batch :][:batch]
                block = rows[:, o * feature_group_count // outputs * inputs :][:, :inputs]
                result[position][:, o] += block.astype(result.dtype) @ weights[:, o]
    return result.transpose([(spatial + "bf").index(label) for label in out]).astype(dtype)


def reduce_window(x, initial, window, ufunc):
    result = np.full(_counts(x.shape, window), initial)
    for position in np.ndindex(result.shape):
        for _, index in _covered(x.shape, window, position):
            result[position] = ufunc(result[position], x[index])
    return result


def select_and_scatter(x, source, initial, window, select, scatter):
    result, keeps = np.full(x.shape, initial), {"GE": np.greater_equal, "NE": np.not_equal}[select.name]
    for position in np.ndindex(source.shape):
        chosen = None
        for _, index in _covered(x.shape, window, position):
            chosen = chosen if chosen is not None and keeps(x[chosen], x[index]) else index
        if chosen is not None:
            result[chosen] += source[position]
    return result


def _by_feature(formula):
    """`formula` takes one feature's elements and scalars, and gives an array and perhaps some scalars."""

    def reference(x, *others, epsilon, feature_index):
        wide, axis = np.promote_types(x.dtype, np.float32), feature_index
        count = x.shape[axis]
        results = [np.empty_like(x), np.empty(count, x.dtype), np.empty(count, x.dtype)]
        for n in range(count):
            parts = [a.take(n, axis if a.ndim > 1 else 0).astype(wide) for a in (x, *others)]
            for result, value in zip(results, formula(*parts, wide.type(np.float32(epsilon)))):
                np.moveaxis(result, axis if result.ndim > 1 else 0, 0)[n] = value
        return results[0] if formula is _normalised else tuple(results)

    return reference


def _normalised(x, scale, offset, mean, variance, epsilon):
    return [(x - mean) * (scale / np.sqrt(variance + epsilon)) + offset]


def _trained(x, scale, offset, epsilon):
    mean = x.sum() / x.size
    variance = ((x - mean) ** 2).sum() / x.size
    return *_normalised(x, scale, offset, mean, variance, epsilon), mean, variance


def _gradients(x, scale, mean, variance, dy, epsilon):
    total, moment = (x.dtype.type(math.fsum(a.flat) + 0.0) for a in (dy, dy * (x - mean)))
    slope, deviation = moment / x.size / (variance + epsilon), np.sqrt(variance + epsilon)
    return (dy - total / x.size - (x - mean) * slope) * (scale / deviation), moment / deviation, total


REFERENCES = {
    ops.convolution: convolution,
    ops.select_and_scatter: select_and_scatter,
    ops.batch_norm_inference: _by_feature(_normalised),
    ops.batch_norm_training: _by_feature(_trained),
    ops.batch_norm_grad: _by_feature(_gradients),
}
