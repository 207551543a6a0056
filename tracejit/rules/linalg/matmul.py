"""Matrix and vector products."""

import math
from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.errors import numpy_error
from tracejit.hlo import Instruction
from tracejit.rules.core import memory_order, moves
from tracejit.rules.core.abstract_values import Array
from tracejit.rules.core.arguments import as_array, as_output, ask_numpy, common_dtype, result
from tracejit.rules.core.casts import cast
from tracejit.rules.core.registry import call, invalid, method, no_rule, rule
from tracejit.rules.float_errors.reduction_errors import check_sums_of_products
from tracejit.rules.float_errors.watching import unwatched
from tracejit.rules.ufuncs.dispatch import loop_dtypes, split_outputs

Labels = Sequence[Hashable]
_COUNT = np.dtype(np.float32)


def contract(a: Instruction, left: Labels, b: Instruction, right: Labels, wanted: Labels) -> Instruction:
    """The product whose axes have the `wanted` labels. It sums over the others, which both sides have."""
    if a.dtype.kind == "b":
        with unwatched():
            counts = contract(cast(a, _COUNT), left, cast(b, _COUNT), right, wanted)
        return cast(counts, a.dtype)
    batch = [label for label in left if label in right and label in wanted]
    summed = [label for label in left if label not in wanted]
    attrs = {}
    for side, labels in (("lhs", left), ("rhs", right)):
        attrs[f"{side}_contracting_dims"] = tuple(map(labels.index, summed))
        if batch:
            attrs[f"{side}_batch_dims"] = tuple(map(labels.index, batch))
    found = batch + [label for label in (*left, *right) if label not in batch and label not in summed]
    product = ops.dot(a, b, **attrs)
    check_sums_of_products([a, b], math.prod(a.dims[left.index(label)] for label in summed), product)
    return moves.transpose(product, [found.index(label) for label in wanted])


# The labels of the core axes of each operand.
_CORES = {"matmul": ("ik", "kj"), "matvec": ("ik", "k"), "vecmat": ("k", "kj"), "vecdot": ("k", "k")}


def _batched_product(
    ufunc: np.ufunc,
    /,
    *args: Any,
    out: Any = None,
    dtype: Any = None,
    casting: Any = "same_kind",
    axis: Any = None,
) -> Any:
    operands, outs = split_outputs(ufunc, args, out)
    arrays = [as_array(x) for x in operands]
    if axis is not None:
        if ufunc is not np.vecdot:
            raise numpy_error(TypeError(f"{ufunc.__name__} does not take axis="))
        arrays = [call(np.moveaxis, a, axis, -1) for a in arrays]
    if ufunc.__name__.startswith("vec"):
        arrays[0] = arrays[0].conj()
    cores = ["k" if ufunc is np.matmul and a.ndim == 1 else c for a, c in zip(arrays, _CORES[ufunc.__name__])]
    *_, dtype = loop_dtypes(ufunc, arrays, outs, dtype, casting)
    sizes = [dict(zip(core[::-1], a.shape[::-1])) for a, core in zip(arrays, cores)]
    if any(a.ndim < len(core) for a, core in zip(arrays, cores)) or sizes[0]["k"] != sizes[1]["k"]:
        ask_numpy(ufunc, *arrays)  # raises
    stacks = [(a.shape[: -len(core)], a.strides[: -len(core)]) for a, core in zip(arrays, cores)]
    batch = np.broadcast_shapes(*(shape for shape, _ in stacks))
    sides: list[Any] = []
    for a, core, (shape, _) in zip(arrays, cores, stacks):
        # An axis that is broadcast belongs to the other operand alone.
        axes = [axis for axis, size in enumerate(shape, len(batch) - len(shape)) if size != 1]
        dims = (*(batch[axis] for axis in axes), *a.shape[len(shape) :])
        sides += [moves.reshape(cast(a.read(), dtype), dims), [*axes, *core]]
    free = [label for label in "".join(cores) if label != "k"]
    value = contract(*sides, [*(axis for axis, size in enumerate(batch) if size != 1), *free])  # type: ignore[call-arg]
    shape = (*batch, *((sizes[0] | sizes[1])[label] for label in free))
    order = (*memory_order.agreed_order(len(batch), stacks), *range(len(batch), len(shape)))
    return result(moves.reshape(value, shape), order, outs[0])


for _name in _CORES.keys() & vars(np).keys():  # matvec and vecmat came with NumPy 2.2
    rule(vars(np)[_name])(partial(_batched_product, vars(np)[_name]))


def _summed_over(a: Array, b: Array, axis: int) -> Any:
    """The sum of products along the last axis of `a` and this axis of `b`."""
    dtype = common_dtype(a, b)
    if not a.shape or not b.shape:
        return np.multiply(a, b)
    if a.shape[-1] != b.shape[axis]:
        raise numpy_error(ValueError(f"the shapes {a.shape} and {b.shape} are not aligned"))
    left = [*range(a.ndim - 1), "k"]
    right = ["k" if other == axis else a.ndim + other for other in range(b.ndim)]
    wanted = [label for label in left + right if label != "k"]
    return result(contract(cast(a.read(), dtype), left, cast(b.read(), dtype), right, wanted))


@rule(np.dot)
@method("dot")
def _dot(a: Any, b: Any, out: Any = None) -> Any:
    a, b = as_array(a), as_array(b)
    if not (a.shape and b.shape) and common_dtype(a, b).kind in "fc":
        raise no_rule("np.dot of a scalar, in place of `*`,")  # BLAS has its own rules about zeros
    product = _summed_over(a, b, max(b.ndim - 2, 0))
    if (out := as_output(out)) is None:
        return product
    if out.dtype != product.dtype or not out.shape or not out.is_contiguous("C"):
        raise invalid("np.dot with an out= of another dtype or order")
    return result(product.read(), out=out)


@rule(np.inner)
def _inner(a: Any, b: Any, /) -> Any:
    a, b = as_array(a), as_array(b)
    return _summed_over(a, b, b.ndim - 1) if a.shape and b.shape else _dot(a, b)


@rule(np.vdot)
def _vdot(a: Any, b: Any, /) -> Any:
    return _summed_over(as_array(a).ravel().conj(), as_array(b).ravel(), 0)


@method("trace")
def _trace(
    a: Array, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None, out: Any = None
) -> Any:
    return a.diagonal(offset, axis1, axis2).sum(-1, dtype, out)
