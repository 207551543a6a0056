"""The generalised ufuncs behind `numpy.linalg` and `numpy.fft`, whose Python is stepped into."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.fft import _pocketfft_umath  # type: ignore[attr-defined]
from numpy.linalg import _umath_linalg

from tracejit import ops
from tracejit.errors import Unsupported
from tracejit.hlo import Instruction, Shape
from tracejit.ops.primitives.control import PRED, elements
from tracejit.ops.primitives.ufunc_calls import Lapack, Transform, core_dimensions, fft, linalg
from tracejit.reasons import Reason
from tracejit.rules.core import moves
from tracejit.rules.core.abstract_values import supported
from tracejit.rules.core.arguments import as_array, as_operand, as_output, result, store
from tracejit.rules.core.casts import cast, converted
from tracejit.rules.core.context import CURRENT
from tracejit.rules.core.memory_order import agreed_order
from tracejit.rules.core.partial_evaluation import static
from tracejit.rules.core.registry import family, rule
from tracejit.rules.float_errors.reduction_errors import check_ordinary, check_sums_of_products
from tracejit.rules.float_errors.watching import unwatched
from tracejit.rules.host.routine_calls import on_host
from tracejit.rules.linalg import tiny_solves
from tracejit.rules.ufuncs.dispatch import loop_dtypes

# These never fail. The others report a matrix that they cannot handle through the invalid flag.
_TOTAL = (Lapack.DET, Lapack.SLOGDET)


def _lapack(name: Lapack, /, *operands: Any, signature: str) -> Any:
    ufunc, arrays = vars(_umath_linalg)[name], [as_array(x) for x in operands]
    cores = core_dimensions(ufunc)
    dtypes = [supported(np.dtype(char)) for char in signature.replace("->", "")]
    sizes: dict[str, int] = {}
    for a, core in zip(arrays, cores):
        ends = list(zip(core[::-1], a.shape[::-1]))
        if not a.size or a.ndim < len(core) or any(sizes.setdefault(label, n) != n for label, n in ends):
            raise Unsupported(Reason.NO_RULE, f"{name} is not compiled for these shapes")
    sizes["p"] = min(sizes.values())
    stacks = [(a.shape[: -len(core)], a.strides[: -len(core)]) for a, core in zip(arrays, cores)]
    batch = np.broadcast_shapes(*(shape for shape, _ in stacks))
    shapes = [Shape(dtype, (*batch, *(sizes[label] for label in core))) for dtype, core in zip(dtypes, cores)]
    inputs = [moves.broadcast(cast(a.read(), to.dtype), to.dims) for a, to in zip(arrays, shapes)]
    values = _call_lapack(name, inputs, shapes[ufunc.nin :])
    if name in _TOTAL:  # the others run under an error state of their own
        check_ordinary(*inputs, *values)
    order = agreed_order(len(batch), stacks)
    results = tuple(result(x, (*order, *range(len(batch), len(x.dims)))) for x in values)
    return results if ufunc.nout > 1 else results[0]


def _call_lapack(name: Lapack, inputs: Sequence[Instruction], shapes: Sequence[Shape]) -> list[Instruction]:
    """Tiny matrices are eliminated in fused code first, and go to LAPACK only if any is doubtful."""
    flags = [] if name in _TOTAL else [PRED]

    def library(*operands: Instruction) -> list[Instruction]:
        return elements(
            linalg(*operands[: len(inputs)], routine=name, shape=Shape.tuple_of([*shapes, *flags]))
        )

    with unwatched():
        attempt = tiny_solves.attempt(name, inputs)
    if attempt:
        given = [*inputs, attempt.value]
        taken = [x.shape.without_layout() for x in given]
        kept = ops.computation("eliminated", taken, lambda *x: [x[-1], *(ops.literal(False) for _ in flags)])
        doubtful = result(attempt.doubtful.value).any().read()
        lapack = ops.computation("lapack", taken, library)
        values = elements(ops.conditional(doubtful, *given, true_computation=lapack, false_computation=kept))
    else:
        values = library(*inputs)
    if flags:
        CURRENT.get().fail_if(values.pop(), Reason.SINGULAR_MATRIX)
    return values


def _transform(transform: Transform, a: Any, factor: Any, /, *, axes: Any, out: Any) -> Any:
    a, factor, out, ((axis,), _, _) = as_array(a), as_operand(factor), as_output(out), static(axes)
    order = [*(other for other in range(a.ndim) if other != axis), axis]
    batch = tuple(a.shape[other] for other in order[:-1])
    if not a.size or not out.size or tuple(out.shape[other] for other in order[:-1]) != batch:
        raise Unsupported(Reason.NO_RULE, f"{transform} is not compiled for these shapes")
    dtypes = loop_dtypes(vars(_pocketfft_umath)[transform], [a, factor], [out], None, "same_kind")
    value = fft(
        moves.transpose(cast(a.read(), dtypes[0]), order),
        moves.broadcast(converted(factor, dtypes[1]), batch),
        transform=transform,
        shape=Shape(dtypes[2], (*batch, out.shape[axis])),
    )
    check_sums_of_products([value.operands[0]], a.shape[axis], value)
    return store(out, moves.transpose(value, moves.inverse(order)))


for _routine in Lapack:
    rule(vars(_umath_linalg)[_routine])(partial(_lapack, _routine))
for _each in Transform:
    rule(vars(_pocketfft_umath)[_each])(partial(_transform, _each))

# The loops of `qr` write to their operand, and the others' results have a dtype or shape set by the data.
family(on_host, np.linalg.qr, np.linalg.eig, np.linalg.eigvals, np.linalg.lstsq, np.polyfit, np.roots)
