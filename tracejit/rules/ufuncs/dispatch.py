"""Calls of ufuncs: promotion, broadcasting, memory order, and the keywords that they share."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.errors import Unsupported, Warns, numpy_error
from tracejit.hlo import Dims, Instruction, Shape
from tracejit.ops.host.pure_routines import UFUNC_LIBRARIES
from tracejit.ops.primitives.elementwise import DIRECTIONS
from tracejit.ops.primitives.ufunc_calls import ufunc_call
from tracejit.reasons import Reason
from tracejit.rules.core import arguments, moves
from tracejit.rules.core.abstract_values import DTYPES, Array, Number, Value, supported
from tracejit.rules.core.arguments import as_array, dtype_of, result, type_of
from tracejit.rules.core.casts import DType, converted, out_of_range
from tracejit.rules.core.partial_evaluation import constant_value, fold, static
from tracejit.rules.core.registry import method
from tracejit.rules.core.traced_terms import Term, select
from tracejit.rules.float_errors import ufunc_errors
from tracejit.rules.float_errors.watching import computed, only_where, unwatched
from tracejit.rules.ufuncs.exact_loops import LOOPS
from tracejit.rules.ufuncs.float16_loops import formula_for
from tracejit.rules.ufuncs.transcendental import INEXACT

_COMPARISONS = frozenset(DIRECTIONS.values())


def qualified_name(ufunc: np.ufunc) -> str:
    """The ufunc's `module.name`."""
    for library in UFUNC_LIBRARIES:
        if library in sys.modules and vars(sys.modules[library]).get(ufunc.__name__) is ufunc:
            return f"{library}.{ufunc.__name__}"
    raise Unsupported(Reason.NO_RULE, f"the ufunc {ufunc.__name__} is not one of NumPy's or SciPy's")


def _crashes_numpy(dtypes: Sequence[Any], casting: Any) -> bool:
    """`resolve_dtypes` segfaults where it should refuse to cast a Python number by this rule."""
    return casting in ("equiv", b"equiv") and any(isinstance(dtype, type) for dtype in dtypes)


def loop_dtypes(
    ufunc: np.ufunc, operands: Sequence[Any], outs: Sequence[Array | None], dtype: Any, casting: Any
) -> tuple[DType, ...]:
    """The dtypes of the inner loop's operands, then of its results."""
    given = [kind if (kind := type_of(x)) in (int, float, complex) else dtype_of(x) for x in operands]
    options = {"casting": casting}
    if dtype is not None:
        dtype = static(dtype)
        wanted = dtype if isinstance(dtype, type) and issubclass(dtype, np.dtype) else np.dtype(dtype)
        options["signature"] = (None,) * ufunc.nin + (wanted,) * ufunc.nout
    if _crashes_numpy(given, casting):
        # A real call raises the same error safely. Of the compiled dtypes, only equal ones are equivalent.
        samples = (np.empty(0, x) if isinstance(x, np.dtype) else x(1) for x in given)
        ufunc(*samples, out=tuple(None if x is None else np.empty(0, x.dtype) for x in outs), **options)
        options["casting"] = "no"
    found = ufunc.resolve_dtypes((*given, *(None if out is None else out.dtype for out in outs)), **options)
    return tuple(map(supported, found))


def run_loop(ufunc: np.ufunc, inputs: Sequence[Instruction], dtypes: Sequence[DType]) -> list[Instruction]:
    """The results, of these dtypes, of the inner loop on converted and broadcast inputs."""
    is_on_host = ufunc_errors.needs_host(ufunc, [x.dtype for x in inputs])
    if (ufunc, inputs[0].dtype.kind) in LOOPS and not is_on_host:
        terms = formula_for(ufunc, inputs[0].dtype)(*map(Term, inputs))
        values = [term.value for term in terms] if ufunc.nout > 1 else [terms.value]
        ufunc_errors.check_loop(ufunc, inputs, values[0])
        return values
    if (mask := computed(inputs[0].dims)) is not None:  # a library must not see what NumPy would skip
        inputs = [select(Term(mask), Term(x), 1).value for x in inputs]
    shapes = [Shape(dtype, inputs[0].dims) for dtype in dtypes]
    if is_on_host:
        return ufunc_errors.loop_on_host(qualified_name(ufunc), inputs, shapes)
    shape = Shape.tuple_of(shapes) if ufunc.nout > 1 else shapes[0]
    value = ufunc_call(*inputs, ufunc=qualified_name(ufunc), shape=shape)
    return [ops.get_tuple_element(value, index=n) for n in range(ufunc.nout)] if ufunc.nout > 1 else [value]


def _compared_with_int(ufunc: np.ufunc, operands: Sequence[Any], shape: Dims) -> Instruction | None:
    """Integers compare with any Python int. One that is out of their range compares as it does with 0."""
    kinds = [int if type_of(x) is int else dtype_of(x).kind for x in operands]
    if kinds not in ([int, "i"], [int, "u"], ["i", int], ["u", int]):
        return None
    place = kinds.index(int)
    number, other = operands[place], operands[1 - place]
    dtype, order = dtype_of(other), slice(None, None, 1 if place == 0 else -1)
    if not isinstance(number, Number):
        fits = np.iinfo(dtype).min <= number <= np.iinfo(dtype).max
        pair: list[Any] = [number, dtype.type(0)]
        return None if fits else moves.full(shape, ufunc(*pair[order]), bool)
    if dtype == np.int64:
        return None
    compare, n, x = LOOPS[ufunc, "i"], Term(number.value), Term(converted(other, dtype))
    within, beyond = compare(*[n.to(dtype).spread(x), x][order]), compare(*[n, n.filled(0)][order])
    return select(out_of_range(n, dtype).spread(x), beyond.spread(x), within).value


def _with_compiled_bits(ufunc: np.ufunc, constants: Sequence[Any], value: Any) -> Any:
    """NumPy's value of a ufunc, or what compiled code would give for the same numbers as data."""
    if ufunc not in INEXACT or not isinstance(value, np.inexact) or value.dtype not in DTYPES:
        return value
    with unwatched():  # NumPy's own call has reported any error
        (compiled,) = run_loop(ufunc, [converted(x, value.dtype) for x in constants], [value.dtype])
    return constant_value(compiled)[()]


def split_outputs(ufunc: np.ufunc, args: Sequence[Any], out: Any) -> tuple[list[Any], list[Array | None]]:
    """A call's operands, and one output or None for each result."""
    outs = list(args[ufunc.nin :])
    if out is not None and out is not ...:
        outs += out if isinstance(out, tuple) else [out]
    if len(args) < ufunc.nin or len(outs) not in (0, ufunc.nout) or (type(out) is tuple and not out):
        raise Unsupported(
            Reason.NO_RULE, f"{ufunc.__name__} is not compiled for this number of operands and outputs"
        )
    operands = [arguments.as_operand(x) for x in args[: ufunc.nin]]
    return operands, [arguments.as_output(x) for x in outs] or [None] * ufunc.nout


@method("__call__", of=np.ufunc)
def apply(
    ufunc: np.ufunc,
    /,
    *args: Any,
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    casting: Any = "same_kind",
    order: Any = "K",
    subok: Any = True,
) -> Any:
    """The rule for calling any elementwise ufunc."""
    name = qualified_name(ufunc)
    if ufunc.signature or type(subok) is not bool:
        raise Unsupported(Reason.NO_RULE, f"{name} is not compiled")
    if len(args) > ufunc.nin and ufunc in (np.maximum, np.minimum):
        ufunc(0, 0, None)  # where NumPy warns of an output that is passed by position, the trace hears it
    (operands, outs), mask = split_outputs(ufunc, args, out), arguments.as_mask(where)
    if mask is not None and any(target is None for target in outs):
        raise Warns(f"{name} with where= and no out= leaves elements undefined")
    everything = [*operands, *(x for x in (*outs, mask) if x is not None)]
    is_constant = out is not ... and not any(isinstance(x, Value) for x in everything)
    if is_constant and not (ufunc_errors.is_scipys(ufunc) and ufunc_errors.reports_special_errors()):
        value = fold(ufunc, *operands, dtype=dtype, casting=casting, order=order)
        return _with_compiled_bits(ufunc, operands, value)
    dtypes = loop_dtypes(ufunc, operands, outs, dtype, casting)
    shape, own_shape = arguments.common_shape(everything), arguments.common_shape(operands)
    for target in outs:
        if target is not None and not target.writeable:
            raise numpy_error(ValueError("output array is read-only"))
        if target is not None and target.shape != shape:
            problem = f"with shape {target.shape} doesn't match the broadcast shape {shape}"
            raise numpy_error(ValueError(f"non-broadcastable output operand {problem}"))
    if ufunc in _COMPARISONS and (compared := _compared_with_int(ufunc, operands, own_shape)):
        values = [compared]
    else:
        own_shape = own_shape if mask is None else arguments.common_shape([*operands, mask])
        inputs = [moves.broadcast(converted(x, to), own_shape) for x, to in zip(operands, dtypes)]
        with only_where(None if mask is None else mask.read()):
            values = run_loop(ufunc, inputs, dtypes[ufunc.nin :])
    # The mask may be an output too, so it is read before any is written.
    mask = None if mask is None else Array.holding(mask.read())
    results = []
    for value, target in zip(values, outs):
        if target is not None:
            results.append(arguments.store(target, value, mask))
        else:
            wrap = Array.holding if out is ... else result
            results.append(wrap(moves.broadcast(value, shape), _memory_order(order, len(shape), everything)))
    return tuple(results) if ufunc.nout > 1 else results[0]


def _memory_order(order: Any, rank: int, operands: Sequence[Any]) -> Sequence[int]:
    letter = arguments.as_order(order, "K")
    if letter == "K":
        return arguments.result_order(rank, operands)
    if letter == "A" and all(x.is_contiguous("F") for x in operands if isinstance(x, Array)):
        letter = "F"
    return range(rank)[:: -1 if letter == "F" else 1]


@method("outer", of=np.ufunc)
def _outer(ufunc: np.ufunc, a: Any, b: Any, /, **options: Any) -> Any:
    if ufunc.nin != 2:
        raise numpy_error(ValueError("outer product only supported for binary functions"))
    a, b = as_array(a), as_array(b)
    return ufunc(a.reshape(a.shape + (1,) * b.ndim), b, **options)


@method("resolve_dtypes", of=np.ufunc)
def _resolve_dtypes(ufunc: np.ufunc, dtypes: Any, /, **options: Any) -> Any:
    if _crashes_numpy(static(dtypes), options.get("casting")):
        raise Unsupported(Reason.RAISES, "resolve_dtypes with casting='equiv' and a Python number's type")
    return fold(ufunc.resolve_dtypes, dtypes, **options)
