"""A `CallSpec` in Python's syntax, which is how HLO text has it in `backend_config`:

    x0.transpose(1, 0), number(x1), axis=0 -> array(1, 0)

`x0` is the first operand, and `(a0 := x0), a0` passes one object twice. A last keyword such as
`errstate='divide ignore_warnings'` is the `ErrorPolicy`. An effect starts with its handle and its action's
number, as in `number(x1), 3`.
"""

import ast
import math
import re
from typing import Any

import numpy as np

from tracejit.hlo import ShapeError
from tracejit.ops.host import call_spec
from tracejit.ops.host.local_warnings import OWN_FILTERS

# The words for the constants that have no literal.
CONSTANTS: dict[str, Any] = {
    "dtype": np.dtype,
    "typed": lambda dtype, value: np.dtype(dtype).type(value),
    "scalar_type": lambda dtype: np.dtype(dtype).type,
    "inf": math.inf,
    "nan": math.nan,
    "unset": vars(np)["_NoValue"],
    **{kind.__name__: kind for kind in (bool, int, float, complex, range)},
}
_PLAIN_RESULTS: dict[str, call_spec.Result] = {
    "number": call_spec.ScalarResult(is_python=True),
    "scalar": call_spec.ScalarResult(is_python=False),
    "front": call_spec.PaddedResult(),
    "counted": call_spec.PaddedResult(is_counted=True),
    "in_place": call_spec.InPlaceResult(),
}
_HANDLE = call_spec.ScalarOperand(1, is_python=True)


def config_text(call: call_spec.CallSpec) -> str:
    """The `backend_config` that `parse_config` reads."""
    tree, words = call_tree(call), " ".join([*call.errors.raising, *call.errors.filters])
    if words:
        tree.keywords.append(ast.keyword("errstate", ast.Constant(words)))
    arguments = ", ".join(map(ast.unparse, [*tree.args, *tree.keywords]))
    return f"{arguments} -> {ast.unparse(_result_tree(call.result))}"


def call_tree(call: call_spec.CallSpec) -> ast.Call:
    """The syntax tree of `routine(arguments)`."""
    args = call.args if call.action is None else (_HANDLE, call_spec.Const(call.action), *call.args)
    keywords = [ast.keyword(name, _argument_tree(value)) for name, value in call.kwargs]
    return ast.Call(_name("routine"), [_argument_tree(each) for each in args], keywords)


def _name(word: str) -> ast.Name:
    return ast.Name(word, ast.Load())


def _apply(word: str, *args: ast.expr) -> ast.Call:
    return ast.Call(_name(word), list(args), [])


def _argument_tree(argument: call_spec.Argument) -> ast.expr:
    match argument:
        case call_spec.Const(value):
            return _constant_tree(value)
        case call_spec.Operand(number, axes, is_copied):
            array = _apply("writable", _name(f"x{number}")) if is_copied else _name(f"x{number}")
            transpose = ast.Attribute(array, "transpose", ast.Load())
            return ast.Call(transpose, [ast.Constant(axis) for axis in axes], []) if axes else array
        case call_spec.ScalarOperand(number, is_python):
            return _apply("number" if is_python else "scalar", _name(f"x{number}"))
        case call_spec.Masked(mask, vector):
            return _apply("chosen", _name(f"x{mask}"), _name(f"x{vector}"))
        case call_spec.Group(kind, items):
            trees = [_argument_tree(item) for item in items]
            display = ast.List if kind is list else ast.Tuple
            return _apply("slice", *trees) if kind is slice else display(trees, ast.Load())
        case call_spec.Shared(number, value):
            target = ast.Name(f"a{number}", ast.Store())
            return ast.NamedExpr(target, _argument_tree(value)) if value else _name(target.id)


def _constant_tree(value: Any) -> ast.expr:
    parts: tuple[Any, ...]
    if isinstance(value, np.generic):
        word, parts = "typed", (type(value).__name__, value.item())
    elif isinstance(value, np.dtype):
        word, parts = "dtype", (value.type.__name__,)
    elif isinstance(value, type) and issubclass(value, np.generic):
        word, parts = "scalar_type", (value.__name__,)
    elif type(value) is complex:
        word, parts = "complex", (value.real, value.imag)
    elif type(value) is range:
        word, parts = "range", (value.start, value.stop, value.step)
    elif type(value) is float and not math.isfinite(value):
        return ast.UnaryOp(ast.USub(), _name("inf")) if value < 0 else _name(repr(value))
    else:
        return next((_name(word) for word, x in CONSTANTS.items() if x is value), ast.Constant(value))
    return _apply(word, *map(_constant_tree, parts))


def _result_tree(result: call_spec.Result) -> ast.expr:
    match result:
        case call_spec.ArrayResult(order):
            return _apply("array", *map(ast.Constant, order))
        case call_spec.Const(value):
            return _apply("same", _constant_tree(value))
        case call_spec.SequenceResult(type_name, items):
            return _apply("sequence", ast.Constant(type_name), *map(_result_tree, items))
    return next(_apply(word) for word, plain in _PLAIN_RESULTS.items() if plain == result)


def parse_config(text: str, operand_count: int, is_effect: bool) -> call_spec.CallSpec:
    """The text may come from anywhere: none of it is run, and only the words of this module are read."""
    arguments, _, result = text.rpartition(" -> ")
    try:
        match ast.parse(f"routine({arguments}), {result}", mode="eval").body:
            case ast.Tuple([ast.Call(ast.Name(), args, keywords), form]):
                reader = _ArgumentReader(operand_count)
                positional = tuple(map(reader.read, args))
                named = {keyword.arg: reader.read(keyword.value) for keyword in keywords if keyword.arg}
                if len(named) == len(keywords):
                    errors = _read_policy(named.pop("errstate", call_spec.Const("")))
                    call = call_spec.CallSpec(positional, tuple(named.items()), _read_result(form), errors)
                    return _with_action(call) if is_effect else call
    except SyntaxError:
        raise ShapeError(f"backend_config has a syntax error in {text!r}") from None
    except (ValueError, TypeError, OverflowError, RecursionError):
        pass
    raise ShapeError(f"backend_config cannot hold {text!r}")


def _with_action(call: call_spec.CallSpec) -> call_spec.CallSpec:
    match call.args:
        case (handle, call_spec.Const(int(action)), *args) if handle == _HANDLE:
            return call._replace(args=tuple(args), action=action)
    raise ValueError


def _read_policy(argument: call_spec.Argument) -> call_spec.ErrorPolicy:
    match argument:
        case call_spec.Const(str(text)) if set(words := text.split()) <= {*np.geterr(), *OWN_FILTERS}:
            filters = tuple(word for word in words if word in OWN_FILTERS)
            return call_spec.ErrorPolicy(tuple(word for word in words if word not in filters), filters)
    raise ValueError


class _ArgumentReader:
    def __init__(self, operand_count: int) -> None:
        self._operands = {f"x{number}": number for number in range(operand_count)}
        self._shared: dict[str, int] = {}

    def read(self, tree: ast.expr) -> call_spec.Argument:
        operands = self._operands
        match tree:
            case ast.Name(name) if name in operands:
                return call_spec.Operand(operands[name])
            case ast.Name(name) if name in self._shared:
                return call_spec.Shared(self._shared[name])
            case ast.NamedExpr(ast.Name(name), value) if re.fullmatch(r"a\d+", name):
                shared = call_spec.Shared(int(name[1:]), self.read(value))
                self._shared[name] = shared.number
                return shared
            case ast.Tuple(items) | ast.List(items):
                return call_spec.Group(
                    list if isinstance(tree, ast.List) else tuple, tuple(map(self.read, items))
                )
            case ast.Call(ast.Attribute(array, "transpose"), axes, []) if axes:
                if isinstance(operand := self.read(array), call_spec.Operand) and not operand.axes:
                    return call_spec.Operand(operand.number, _read_axes(axes), operand.is_copied)
            case ast.Call(ast.Name(word), items, []) if word not in CONSTANTS:
                match word, tuple(map(self.read, items)):
                    case "slice", parts:
                        return call_spec.Group(slice, parts)
                    case "writable", [call_spec.Operand(number, ())]:
                        return call_spec.Operand(number, is_copied=True)
                    case (("number" | "scalar"), [call_spec.Operand(number, ())]):
                        return call_spec.ScalarOperand(number, is_python=word == "number")
                    case "chosen", [call_spec.Operand(mask, ()), call_spec.Operand(vector, ())]:
                        return call_spec.Masked(mask, vector)
        return call_spec.Const(_read_constant(tree))


def _read_constant(tree: ast.expr) -> Any:
    match tree:
        case ast.Constant(value):
            return value
        case ast.UnaryOp(ast.USub(), operand):
            return -_read_constant(operand)
        case ast.Name(word) if word in CONSTANTS:
            return CONSTANTS[word]
        case ast.Call(ast.Name(word), args, []) if word in CONSTANTS:
            return CONSTANTS[word](*map(_read_constant, args))
    raise ValueError


def _read_axes(trees: list[ast.expr]) -> tuple[int, ...]:
    return tuple(int(_read_constant(tree)) for tree in trees)


def _read_result(tree: ast.expr) -> call_spec.Result:
    match tree:
        case ast.Call(ast.Name("array"), order, []):
            return call_spec.ArrayResult(_read_axes(order))
        case ast.Call(ast.Name("same"), [value], []):
            return call_spec.Const(_read_constant(value))
        case ast.Call(ast.Name("sequence"), [ast.Constant(str(type_name)), *items], []):
            return call_spec.SequenceResult(type_name, tuple(map(_read_result, items)))
        case ast.Call(ast.Name(word), [], []) if word in _PLAIN_RESULTS:
            return _PLAIN_RESULTS[word]
    raise ValueError
