"""`np.vectorize` and `np.ndindex`, as loops over the elements that the tracer steps through."""

import itertools
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.errors import Unsupported
from tracejit.reasons import Reason
from tracejit.rules.core.arguments import as_array
from tracejit.rules.core.casts import widened
from tracejit.rules.core.context import Errors
from tracejit.rules.core.registry import call, rule
from tracejit.rules.core.traced_terms import Term
from tracejit.rules.float_errors.error_tests import check
from tracejit.rules.float_errors.reduction_errors import check_ordinary
from tracejit.tracing.models.model_table import stepped


def _layout(*args: Any) -> tuple[tuple[int, ...], list[Any]]:
    """The result's shape, and the arguments as vectors of its size."""
    arrays = [as_array(x) for x in args]
    shape = np.broadcast_shapes(*(a.shape for a in arrays))
    if 0 in shape or not all(a.is_contiguous("C") or a.ndim == 1 for a in arrays):
        raise Unsupported(Reason.MEMORY_LAYOUT, "np.vectorize gets an array that is empty or not in C order")
    return shape, [call(np.broadcast_to, a, shape).flatten() for a in arrays]


def _refuse() -> None:
    raise Unsupported(Reason.NO_RULE, "np.vectorize is compiled for one result, without signature= or cache=")


def _check_errors(*arrays: Any) -> None:
    """NumPy reports the errors that Python's own arithmetic has met. That is not checked step by step."""
    numbers = [widened(Term(a.read())) for a in arrays if a.dtype.kind in "fc"]
    check_ordinary(*((x * x).value for x in numbers))
    check({Errors.UNDER: lambda: Term(ops.literal(True))})


for _function in (_layout, _refuse, _check_errors):  # each is its own rule, and is not stepped through
    rule(_function)(_function)


def _mapped(self: Any, func: Any, args: Any) -> Any:
    """Stepped through in place of the method that makes a ufunc of `func`."""
    if self.signature is not None or self.cache or not args:
        _refuse()
    shape, vectors = _layout(*args)
    if self.otypes is None:
        first = func(*[vector[0] for vector in vectors])
        if isinstance(first, tuple) or np.ndim(first):
            _refuse()
        dtype = np.asarray(first).dtype
    elif len(self.otypes) == 1:
        dtype = self.otypes[0]
    else:
        _refuse()
    results = np.empty(len(vectors[0]), dtype)
    for position in range(len(results)):
        results[position] = func(*[vector[position].item() for vector in vectors])
    _check_errors(results, *vectors)
    return results.reshape(shape)


def _first_index(self: Any, *shape: Any) -> None:
    sizes = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape
    if any(size < 0 for size in sizes):
        raise ValueError("negative dimensions are not allowed")
    self._iter = itertools.product(*map(range, sizes))


def _next_index(self: Any) -> Any:
    return next(self._iter)


stepped(_mapped, vars(np.vectorize)["_vectorize_call"])
# NumPy 2.3 builds these on `nditer`, which is written in C.
stepped(_first_index, np.ndindex.__init__)
stepped(_next_index, np.ndindex.__next__)
