"""`np.einsum`. NumPy's own Python plans an optimised one, and ends in these steps."""

import functools
import operator
import string
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy._core import einsumfunc

from tracejit.errors import numpy_error
from tracejit.hlo import Instruction
from tracejit.rules.core import memory_order, moves, overlap
from tracejit.rules.core.abstract_values import Array
from tracejit.rules.core.arguments import as_array, as_dtype, as_order, as_output, common_dtype, result
from tracejit.rules.core.casts import DType, cast
from tracejit.rules.core.partial_evaluation import fold, static
from tracejit.rules.core.registry import no_rule, rule
from tracejit.rules.core.views import AffineView
from tracejit.rules.float_errors.watching import unwatched
from tracejit.rules.linalg.matmul import contract
from tracejit.rules.numerics.reducing import reduce

_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_INTERNALS = vars(einsumfunc)

# A letter, or for an axis under "..." its position from the right, which is negative.
Label = str | int


def _as_text(args: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """The subscripts and the operands, from either form of the call."""
    if type(args[0]) is str:
        return args[0].replace(" ", ""), args[1:]

    def spelled(numbers: Any) -> str:
        if any(n is not ... and not 0 <= operator.index(n) < len(_LETTERS) for n in static(numbers)):
            raise numpy_error(ValueError("subscript is not within the valid range [0, 52)"))
        return "".join("..." if n is ... else _LETTERS[n] for n in static(numbers))

    inputs = ",".join(map(spelled, args[1::2]))
    return (f"{inputs}->{spelled(args[-1])}", args[:-1:2]) if len(args) % 2 else (inputs, args[::2])


def _labels(term: str, rank: int) -> list[Label]:
    before, _, after = term.partition("...")
    return [*before, *range(len(before) + len(after) - rank, 0), *after]


def parse_subscripts(text: str, arrays: Sequence[Array]) -> tuple[list[list[Label]], list[Label]]:
    """The labels of each operand's axes, and of the result's."""
    np.einsum(text, *(np.ones((1,) * a.ndim) for a in arrays))  # raises for bad subscripts
    inputs, arrow, output = text.partition("->")
    terms = [_labels(term, a.ndim) for term, a in zip(inputs.split(","), arrays)]
    counts = Counter(label for term in terms for label in term)
    if not arrow:
        output = "..." + "".join(sorted(x for x, n in counts.items() if isinstance(x, str) and n == 1))
    unnamed = sum(isinstance(label, int) for label in counts)
    return terms, _labels(output, len(output.replace("...", "")) + unnamed)


def _arranged(a: Array, term: Sequence[Label], labels: Sequence[Label]) -> Array:
    """A view with an axis for each label: a diagonal if `term` repeats it, of size 1 if it lacks it."""
    sizes = dict(zip(term, a.shape))
    if any(sizes[label] != size for label, size in zip(term, a.shape)):
        raise numpy_error(ValueError("dimensions in operand for collapsing index don't match"))
    motions = tuple(tuple((axis, 1) for axis, own in enumerate(term) if own == label) for label in labels)
    return a.through(AffineView((0,) * a.ndim, tuple(sizes.get(label, 1) for label in labels), motions))


@unwatched()
def _summed_product(factors: Sequence[Array], kept: int, dtype: DType) -> Instruction:
    """The factors broadcast together, and all axes but the first `kept` are summed over."""
    axes = range(factors[0].ndim)
    own = [[axis for axis in axes if a.shape[axis] != 1] for a in factors]
    summed = [{axis for axis in moving if axis >= kept} for moving in own]
    if len(factors) == 2 and summed[0] and summed[0] == summed[1]:
        left, right = (cast(a.squeeze().read(), dtype) for a in factors)
        return contract(left, own[0], right, own[1], sorted({*own[0], *own[1]} - summed[0]))
    product = functools.reduce(operator.mul, [a.astype(dtype, copy=False) for a in factors])
    return reduce(np.add, product, tuple(axes[kept:]), dtype).read()


@rule(_INTERNALS["c_einsum"])
def _einsum(*args: Any, out: Any = None, dtype: Any = None, order: Any = "K", casting: Any = "safe") -> Any:
    if len(args) < 2:
        raise numpy_error(ValueError("np.einsum needs subscripts and at least one operand"))
    text, operands = _as_text(args)
    arrays, out = [as_array(x) for x in operands], as_output(out)
    terms, wanted = parse_subscripts(text, arrays)
    labels = wanted + sorted({label for term in terms for label in term} - {*wanted}, key=str)
    factors = [_arranged(a, term, labels) for a, term in zip(arrays, terms)]
    if len(factors) == 1 and out is None and labels == wanted:
        return factors[0] if wanted else result(factors[0].read())
    overlap.require_apart(out, *arrays)
    everything = arrays if out is None else [*arrays, out]
    dtype = as_dtype(dtype, common_dtype(*everything))
    if out is not None and out.dtype != dtype:
        raise no_rule(f"np.einsum in {dtype} into an out= of dtype {out.dtype}")
    if not all(np.can_cast(a.dtype, dtype, casting) for a in arrays):
        raise numpy_error(TypeError(f"an operand cannot be cast to {dtype} by the rule {casting!r}"))
    shape = np.broadcast_shapes(*(a.shape for a in factors))[: len(wanted)]
    value = moves.reshape(_summed_product(factors, len(wanted), dtype), shape)
    letter = as_order(order, "K")
    if letter == "K":
        walk = memory_order.agreed_order(len(labels), [(a.shape, a.strides) for a in factors])
        return result(value, [axis for axis in walk if axis < len(wanted)], out)
    fortran = letter == "F" or (letter == "A" and all(a.is_contiguous("F") for a in arrays))
    return result(value, range(len(wanted))[:: -1 if fortran else 1], out)


# These plan with strings and shapes alone, behind caches that cannot be stepped through.
for _name in ("_parse_eq_to_batch_matmul", "_parse_output_order"):
    if _name in _INTERNALS:
        rule(_INTERNALS[_name])(functools.partial(fold, _INTERNALS[_name]))
