"""Random draws that the program makes as it runs: natively if it can, and else in a host call."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.random import Generator, RandomState

from tracejit.errors import Unsupported
from tracejit.hlo import Instruction
from tracejit.ops.host import effects
from tracejit.ops.primitives import python_calls
from tracejit.reasons import Reason
from tracejit.rules import Number, concrete
from tracejit.rules.core.arguments import dtype_of, is_scalar
from tracejit.rules.core.traced_terms import Term, fail_if
from tracejit.rules.host import sample_inputs
from tracejit.rules.host.routine_calls import Arguments, Form
from tracejit.rules.scalars.python_arithmetic import as_term
from tracejit.tracing.effects.chains import Effects, shaped
from tracejit.tracing.interpreter import Interpreter
from tracejit.tracing.python.kinds import Raised, describe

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


def draw(tracer: Interpreter, method: Any, generator: str, scratch: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Trace a call of a generator's method. `generator` is its name in the script; `scratch` is a spare."""
    for _ in tracer.leaves((args, kwargs)):
        pass  # opens the lists
    tracer.count_operation()
    if (native := _natively(tracer, method, generator, args, kwargs)) is not None:
        return native
    effects = tracer.part(Effects)
    try:
        form = _learn(method, scratch, arguments := effects.arguments(args, kwargs))
    except _ShapeVariesError:
        args, kwargs = _with_known_ints(args), {name: _with_known_ints(x) for name, x in kwargs.items()}
        form = _learn(method, scratch, arguments := effects.arguments(args, kwargs))
    result = effects.emit(effects.draws, python_calls.draw, f"{generator}.{method.__name__}", arguments, form)
    tracer.fail_if(effects.draws.token.value, Reason.ROUTINE_FAILED)
    return result


class _ShapeVariesError(Unsupported):
    def __init__(self) -> None:
        super().__init__(Reason.VALUE_NEEDED, "a random draw whose shape depends on data cannot be compiled")


def _with_known_ints(value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(map(_with_known_ints, value))
    is_traced_int = hasattr(value, "read") and is_scalar(value) and value.dtype.kind in "iu"
    return concrete(value) if is_traced_int else value


def _learn(method: Any, scratch: Any, arguments: Arguments) -> Form:
    """The form of the draw's result, from trying it on the spare generator."""
    call = arguments.bind(functools.partial(method, scratch))

    def attempt(values: list[Any]) -> Form:
        given = [np.array(value) for value in values]
        form = Form(call(*given))
        if any(np.may_share_memory(leaf, value) for leaf in form.leaves for value in given):
            raise Unsupported(Reason.EFFECT, f"{describe(method)} with `out` cannot be compiled")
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


def _natively(tracer: Interpreter, method: Any, generator: str, args: Any, kwargs: dict[str, Any]) -> Any:
    """The draw as a call of one of NumPy's C functions, or None if they cannot make it."""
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
    bits = f"{generator}._bit_generator" if is_legacy else f"{generator}.bit_generator"
    is_polar = name in effects.POLAR
    state = (
        f"id({generator}) + {effects.polar_offset()}" if is_polar else f"{bits}.ctypes.bit_generator.value"
    )
    chains, constant = tracer.part(Effects), tracer.outside.script.constant
    chains.locks[f"{bits}.lock"] = None
    action = f"{constant(functools.partial)}({constant(_in_python)}, {generator}, {name!r})"
    arguments = chains.arguments([Number(term.value) for term in terms], {"size": size}, native=True)
    scalar = np.int64(0) if name == "integers" else 0 if is_whole else 0.0
    form = Form(scalar) if size is None else shaped(dtype, dims)
    return chains.emit(
        chains.draws, python_calls.native_draw, action, arguments, form, state, distribution=name
    )


def _fits(value: Any, dtype: np.dtype[Any]) -> bool:
    is_huge = type(value) is int and abs(value) >= 2**63
    return is_scalar(value) and not is_huge and np.can_cast(dtype_of(value), dtype)


def _checked(name: str, terms: list[Term], is_legacy: bool) -> list[Term]:
    """The C function's arguments. The call fails where the method would raise."""
    if name in effects.INTEGERS:
        fail_if(terms[1] <= terms[0], Reason.INVALID_VALUE)
        return [terms[0], terms[1] - 1 - terms[0]]
    if name == "uniform":
        terms = [terms[0], terms[1] - terms[0]]
        fail_if(~(abs(terms[1]) < math.inf), Reason.INVALID_VALUE)
    if terms and not (is_legacy and name == "uniform"):
        fail_if((terms[-1] < 0.0) | (1.0 / terms[-1] < 0.0), Reason.INVALID_VALUE)  # -0.0 too
    return terms


def _in_python(generator: Any, name: str, *args: Any, size: Any) -> Any:
    """What the C function gives, for the evaluator."""
    if name in effects.INTEGERS:
        method = generator.integers if name == "integers" else generator.randint
        return method(args[0], args[0] + args[1] % 2**64 + 1, size)
    if name == "uniform":
        return args[0] + args[1] * generator.random(size)
    method = getattr(generator, "random" if name == "standard_uniform" else name.removeprefix("polar_"))
    return method(*args, size)
