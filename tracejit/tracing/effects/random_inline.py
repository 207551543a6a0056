"""Random draws that the program makes as it runs: natively if it can, and else in a host call."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.random import Generator, RandomState

from tracejit.errors import Unsupported
from tracejit.hlo import Instruction
from tracejit.ops.host import effects
from tracejit.ops.primitives import python_calls
from tracejit.rules import Number, concrete
from tracejit.rules.core.arguments import dtype_of, is_scalar
from tracejit.rules.core.traced_terms import Term, fail_if
from tracejit.rules.host import sample_inputs
from tracejit.rules.host.routine_calls import Arguments, Form
from tracejit.rules.scalars.python_arithmetic import as_term
from tracejit.tracing.effects.chains import shaped
from tracejit.tracing.python.kinds import Raised, describe

if TYPE_CHECKING:
    from tracejit.tracing.tracer import Tracer

_UNIFORM = "uniform", {"low": 0.0, "high": 1.0}
# A method's native effect, and the arguments that come before `size`, with their defaults.
_NATIVE: dict[Any, tuple[str, dict[str, Any]]] = {
    Generator.random: ("standard_uniform", {}),
    Generator.standard_normal: ("standard_normal", {}),
    Generator.standard_exponential: ("standard_exponential", {}),
    Generator.normal: ("normal", {"loc": 0.0, "scale": 1.0}),
    Generator.exponential: ("exponential", {"scale": 1.0}),
    Generator.uniform: _UNIFORM,
    Generator.integers: ("integers", {"low": None, "high": None}),
    **dict.fromkeys(
        (RandomState.rand, RandomState.random, RandomState.random_sample), ("standard_uniform", {})
    ),
    **dict.fromkeys((RandomState.randn, RandomState.standard_normal), ("polar_standard_normal", {})),
    RandomState.normal: ("polar_normal", {"loc": 0.0, "scale": 1.0}),
    RandomState.uniform: _UNIFORM,
    RandomState.randint: ("masked_integers", {"low": None, "high": None}),
}


def draw(tracer: Tracer, method: Any, generator: str, scratch: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`generator` is the script's name for it. `scratch` is another of its type."""
    for _ in tracer.leaves((args, kwargs)):
        pass  # opens the lists
    tracer.count_operation()
    if (native := _natively(tracer, method, generator, args, kwargs)) is not None:
        return native
    try:
        arguments = tracer.effects.arguments(args, kwargs)
        form = _learn(method, scratch, arguments)
    except _ShapeVariesError:
        args, kwargs = _with_known_ints(args), {name: _with_known_ints(x) for name, x in kwargs.items()}
        arguments = tracer.effects.arguments(args, kwargs)
        form = _learn(method, scratch, arguments)
    chain = tracer.effects.draws
    result = tracer.effects.emit(chain, python_calls.draw, f"{generator}.{method.__name__}", arguments, form)
    tracer.fail_if(chain.token.value)
    return result


class _ShapeVariesError(Unsupported):
    def __init__(self) -> None:
        super().__init__("a random draw whose shape depends on data cannot be compiled")


def _with_known_ints(value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(map(_with_known_ints, value))
    return (
        concrete(value) if hasattr(value, "read") and is_scalar(value) and value.dtype.kind in "iu" else value
    )


def _learn(method: Any, scratch: Any, arguments: Arguments) -> Form:
    call = arguments.bind(functools.partial(method, scratch))

    def attempt(values: list[Any]) -> Form:
        given = [np.array(value) for value in values]
        form = Form(call(*given))
        if any(np.may_share_memory(leaf, value) for leaf in form.leaves for value in given):
            raise Unsupported(f"{describe(method)} with `out` cannot be compiled")
        return form

    errors = []
    for values in _candidates(arguments.operands):
        try:
            form = attempt(values)
        except Exception as error:
            errors.append(error)
            continue
        larger = [x + 1 if not x.ndim and x.dtype.kind in "iu" else x for x in map(np.asarray, values)]
        try:
            shapes = [leaf.shape for leaf in attempt(larger).leaves]
        except Exception:
            return form  # the call fails if a shape turns out to differ
        if shapes != [leaf.shape for leaf in form.leaves]:
            raise _ShapeVariesError
        return form
    raise Raised(errors[0])


def _candidates(operands: list[Instruction]) -> Iterator[list[Any]]:
    """First bounds that rise and probabilities that add up to one, as most distributions want."""
    yield [
        np.full(x.dims, 1 / max(x.dims[-1], 1) if x.dims else (n + 1) / (len(operands) + 1), x.dtype)
        if x.dtype.kind == "f"
        else np.full(x.dims, n + 1).astype(x.dtype)
        for n, x in enumerate(operands)
    ]
    yield from sample_inputs.candidates(operands)


def _natively(tracer: Tracer, method: Any, generator: str, args: Any, kwargs: dict[str, Any]) -> Any:
    """None if NumPy's C functions cannot make this draw."""
    if method in (RandomState.rand, RandomState.randn):
        args = (args,) if args else ()
    name, defaults = _NATIVE.get(method, ("", {}))
    defaults = defaults | {"size": None}
    if not name or len(args) > len(defaults) or not kwargs.keys() <= set(list(defaults)[len(args) :]):
        return None
    *values, size = (defaults | dict(zip(defaults, args)) | kwargs).values()
    is_whole, is_legacy = name in effects.INTEGERS, method is vars(RandomState).get(method.__name__)
    if is_whole and values[1] is None:
        values = [0, values[0]]
    dims = () if size is None else size if type(size) is tuple else (size,)
    dtype = np.dtype(np.int64 if is_whole else np.float64)
    if not all(type(n) is int and n > 0 for n in dims) or not all(_fits(x, dtype) for x in values):
        return None
    if not (effects.polar_offset() if name in effects.POLAR else effects.c_function(name)):
        return None
    terms = _checked(name, [as_term(x, int if is_whole else float) for x in values], is_legacy)
    bits, constant = f"{generator}.{'_' * is_legacy}bit_generator", tracer.outside.script.constant
    tracer.effects.locks[f"{bits}.lock"] = None
    scalar = np.int64(0) if name == "integers" else 0 if is_whole else 0.0
    return tracer.effects.emit(
        tracer.effects.draws,
        python_calls.native_draw,
        f"{constant(functools.partial)}({constant(_in_python)}, {generator}, {name!r})",
        tracer.effects.arguments([Number(term.value) for term in terms], {"size": size}, native=True),
        Form(scalar) if size is None else shaped(dtype, dims),
        f"id({generator}) + {effects.polar_offset()}"
        if name in effects.POLAR
        else f"{bits}.ctypes.bit_generator.value",
        distribution=name,
    )


def _fits(value: Any, dtype: np.dtype[Any]) -> bool:
    is_huge = type(value) is int and abs(value) >= 2**63
    return is_scalar(value) and not is_huge and np.can_cast(dtype_of(value), dtype)


def _checked(name: str, terms: list[Term], is_legacy: bool) -> list[Term]:
    """The C function's arguments. The call fails where the method would raise."""
    if name in effects.INTEGERS:
        fail_if(terms[1] <= terms[0])
        return [terms[0], terms[1] - 1 - terms[0]]
    if name == "uniform":
        terms = [terms[0], terms[1] - terms[0]]
        fail_if(~(abs(terms[1]) < math.inf))
    if terms and not (is_legacy and name == "uniform"):
        fail_if((terms[-1] < 0.0) | (1.0 / terms[-1] < 0.0))  # -0.0 too
    return terms


def _in_python(generator: Any, name: str, *args: Any, size: Any) -> Any:
    """What the C function gives, for the evaluator."""
    if name in effects.INTEGERS:
        method = generator.integers if name == "integers" else generator.randint
        return method(args[0], args[0] + args[1] % 2**64 + 1, size)
    if name == "uniform":
        return args[0] + args[1] * generator.random(size)
    return getattr(generator, "random" if name == "standard_uniform" else name.removeprefix("polar_"))(
        *args, size
    )
