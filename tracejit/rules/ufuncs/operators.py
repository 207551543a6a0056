"""Python's operators, on arrays, NumPy scalars and numbers."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tracejit.errors import Unsupported, a_or_an, numpy_error
from tracejit.reasons import Reason
from tracejit.rules.core import arguments
from tracejit.rules.core.abstract_values import Array, Number, Scalar, Value
from tracejit.rules.core.arguments import as_array, dtype_of, is_scalar, result, type_of
from tracejit.rules.core.casts import cast, converted, widened
from tracejit.rules.core.context import Errors
from tracejit.rules.core.partial_evaluation import concrete, work_out
from tracejit.rules.core.registry import call, invalid, method, rule
from tracejit.rules.core.traced_terms import Term, fail_if
from tracejit.rules.float_errors.ufunc_errors import WRAPS, check_loop
from tracejit.rules.float_errors.watching import watched
from tracejit.rules.scalars.complex_numbers import SCALAR_OPERATORS, complex_arithmetic
from tracejit.rules.scalars.libm_math import c_power
from tracejit.rules.scalars.python_arithmetic import arithmetic
from tracejit.rules.ufuncs.dispatch import loop_dtypes

_UFUNCS: dict[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "matmul": np.matmul,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": np.power,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "neg": np.negative,
    "pos": np.positive,
    "abs": np.absolute,
    "invert": np.invert,
}
_SEQUENCES = (list, tuple, range)
_ORDERINGS = (operator.lt, operator.le, operator.gt, operator.ge)


# `**` calls these ufuncs for these exponents. For float32 and float64, np.power does the same.
_SHORTCUTS: dict[type, dict[Any, np.ufunc]] = {int: {2: np.square, -1: np.reciprocal}, float: {0.5: np.sqrt}}


def _power_with_shortcuts(base: Array, exponent: Any, out: Any = None) -> Any:
    shortcuts = _SHORTCUTS[type_of(exponent)]
    if not isinstance(exponent, Number):
        shortcut = shortcuts.get(exponent)
        return shortcut(base, out=out) if shortcut else np.power(base, exponent, out=out)
    power = as_array(np.power(base, exponent))
    for value, ufunc in shortcuts.items():
        ufunc(base, out=power, where=as_array(exponent == value))
    return result(power.read(), arguments.order_like(power), out)


def _is_complex_arithmetic(function: Callable[..., Any], operands: tuple[Any, ...]) -> bool:
    """Whether Python's complex handles this. np.float64 is a float, so it does for one on its right."""
    kinds = list(map(type_of, operands))
    if kinds == [complex, np.float64]:
        return function not in _ORDERINGS
    return complex in kinds and all(map(arguments.is_python_number, operands))


def _on_complex_scalars(
    function: Callable[..., Any], ufunc: np.ufunc, operands: tuple[Any, ...]
) -> Scalar | None:
    """NumPy's scalars have arithmetic of their own, unless both have to be promoted."""
    if function not in SCALAR_OPERATORS or not any(dtype_of(x).kind == "c" for x in operands):
        return None
    dtype = arguments.common_dtype(*operands)
    if not any(dtype_of(x) == dtype and not arguments.is_python_number(x) for x in operands):
        return None
    inputs = [converted(x, dtype) for x in operands]
    value = SCALAR_OPERATORS[function](*map(Term, inputs)).value
    check_loop(ufunc, inputs, value)
    return Scalar(value)


def _power(base: Any, exponent: Any, **out: Any) -> Any:
    if not isinstance(base, Array) and not isinstance(exponent, (Array, *_SEQUENCES)) and is_scalar(base):
        *_, dtype = loop_dtypes(np.power, (base, exponent), [None], None, "same_kind")
        if dtype.kind == "f":
            inputs = [converted(x, dtype) for x in (base, exponent)]
            power = c_power(*(widened(Term(x)) for x in inputs)).to(dtype).value
            check_loop(np.power, inputs, power)
            return Scalar(power)
    if isinstance(base, Array) and base.dtype.char in "eFD" and type_of(exponent) in _SHORTCUTS:
        return _power_with_shortcuts(base, exponent, **out)
    if isinstance(base, Array) and base.dtype.char in "?qQ" and type_of(exponent) is int and exponent == 2:
        return call(np.square, base, **out)  # whose dtype is not that of np.power
    return call(np.power, base, exponent, **out)


def _with_foreign(function: Callable[..., Any], left: Any, right: Any) -> Any:
    """An operator between a number or an array and something that is neither."""
    other = right if isinstance(left, Array) or is_scalar(left) else left
    is_equality = function in (operator.eq, operator.ne)
    if isinstance(left, Array) or (isinstance(right, Array) and type(left).__module__ == "builtins"):
        # Any object can be compared, but a number has no arithmetic with None, a string or a dict.
        may_work = is_equality or type_of(other).__module__ != "builtins"
        reason = Reason.OBJECT_TYPE if may_work else Reason.RAISES
        raise Unsupported(reason, f"an array is combined with {a_or_an(type_of(other))}")
    if other is None or (is_equality and type(other) is str):
        return arguments.ask_numpy(function, left, right)
    return NotImplemented


def _operate(function: Callable[..., Any], ufunc: np.ufunc, /, *operands: Any) -> Any:
    """An operator, by its ufunc. Python's numbers and NumPy's scalars have arithmetic of their own."""
    numeric = [x for x in operands if isinstance(x, Value) or is_scalar(x)]
    sequences = [x for x in operands if isinstance(x, _SEQUENCES)]
    if len(numeric) + len(sequences) < len(operands):
        return _with_foreign(function, *operands) if len(operands) == 2 else NotImplemented
    if not sequences and not any(isinstance(x, Value) for x in numeric):
        return NotImplemented
    if _is_complex_arithmetic(function, operands):
        return complex_arithmetic(function, *operands)
    if all(map(arguments.is_python_number, numeric)):
        return NotImplemented if sequences else arithmetic(function, ufunc, *operands)
    if not any(isinstance(x, Array) for x in numeric):
        if ufunc.signature:
            return function(*arguments.stand_in(operands))
        if sequences and function is operator.mul:
            return operator.mul(sequences[0], operator.index(numeric[0]))
        if not sequences and (scalar := _on_complex_scalars(function, ufunc, operands)) is not None:
            return scalar
    value = _power(*operands) if ufunc is np.power else call(ufunc, *operands)
    if sequences or any(isinstance(x, Array) for x in numeric):
        return value
    if function in WRAPS and value.dtype.kind in "iu" and Errors.OVER in watched():
        wraps = WRAPS[function](Term(value.read()), *(Term(converted(x, value.dtype)) for x in operands))
        fail_if(wraps, Reason.FLOATING_POINT)
    return _typed_like(value, operands)


def _typed_like(value: Any, operands: tuple[Any, ...]) -> Any:
    """Of `long` and `longlong`, a scalar's operator keeps the first one that it is given."""
    if isinstance(value, tuple):
        return tuple(_typed_like(part, operands) for part in value)
    alike = (x.dtype for x in operands if not arguments.is_python_number(x) and x.dtype == value.dtype)
    return Scalar(cast(value.read(), next(alike, value.dtype)))


def _operate_in_place(function: Callable[..., Any], ufunc: np.ufunc, target: Any, other: Any, /) -> Any:
    if not isinstance(target, Array):
        repeats_list = isinstance(target, list) and function is operator.mul and is_scalar(other)
        foreign = not (is_scalar(target) or isinstance(target, _SEQUENCES))
        return NotImplemented if repeats_list or foreign else _operate(function, ufunc, target, other)
    return _power(target, other, out=target) if ufunc is np.power else call(ufunc, target, other, out=target)


for _name, _ufunc in _UFUNCS.items():
    _function = getattr(operator, f"__{_name}__")
    rule(_function)(method(f"__{_name}__")(partial(_operate, _function, _ufunc)))
    if _in_place := getattr(operator, f"__i{_name}__", None):
        rule(_in_place)(method(f"__i{_name}__")(partial(_operate_in_place, _function, _ufunc)))
rule(abs)(partial(_operate, operator.abs, np.absolute))
rule(operator.inv)(partial(_operate, operator.invert, np.invert))
rule(divmod)(partial(_operate, divmod, np.divmod))


@rule(pow)
def _pow(base: Any, exp: Any, mod: Any = None) -> Any:
    if mod is None:
        return _operate(operator.pow, np.power, base, exp)
    operands = (base, exp, mod)
    if not any(isinstance(x, Value) for x in operands):
        return NotImplemented
    return pow(*(concrete(x) if isinstance(x, Value) else x for x in operands))


def truth_of(x: Value) -> Term:
    """`bool(x)` as a pred[]."""
    if x.size != 1:
        bool(arguments.stand_in(x))  # raises, unless an old NumPy takes an empty array as false
        raise invalid("the truth value of an empty array")
    return Term(converted(x.reshape(()) if isinstance(x, Array) else x, np.dtype(bool)))


@rule(operator.truth)
def _truth(x: Any) -> Any:
    if not isinstance(x, Value):
        return NotImplemented
    value = work_out(truth_of(x).value, lambda parameter: not parameter.dims)
    if value is None:
        raise Unsupported(Reason.VALUE_NEEDED, "a branch depends on the contents of an array")
    return bool(value)


@rule(operator.not_)
def _not(x: Any) -> Any:
    return Number((~truth_of(x)).value) if isinstance(x, Value) else NotImplemented


@rule(operator.index)
def _index(x: Any) -> Any:
    if not isinstance(x, Value):
        return NotImplemented
    operator.index(arguments.stand_in(x))  # a wrong type raises whatever the value is
    return operator.index(concrete(x))


@rule(operator.contains)
def _contains(container: Any, item: Any) -> Any:
    if isinstance(container, Array):
        return call(bool, as_array(container == item).any())
    if isinstance(container, Value):
        raise numpy_error(TypeError(f"'{container.python_type.__name__}' object is not iterable"))
    return NotImplemented
