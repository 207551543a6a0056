"""Host calls: custom-calls that run a pure routine in Python.

Their `backend_config` spells out the call and the form of its result, in Python's syntax:

    x0.transpose(1, 0), number(x1), axis=0 -> array(1, 0)

`x0` is the first operand. An array's operand or result has its axes in the order of its memory, slowest
first. `(a0 := x0.transpose(1, 0)), a0` passes one object twice. A last keyword `errstate='divide over'`
is not passed, but names the floating-point errors that raise. It may also have a word for the function's
own warning filters, from `OWN_FILTERS`.

The last result is a pred[], true if the routine raised, gave anything of another form, or would have shown
a warning. The plain function then runs, and gives that warning once.
"""

import ast
import math
import re
import sys
import traceback
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import numpy as np
from numpy._core import umath
from numpy.typing import NDArray

from tracejit.hlo import Location, Shape, ShapeError
from tracejit.ops.building.shape_checks import require
from tracejit.ops.host import effects
from tracejit.ops.host.local_warnings import Filter, Filtered, as_errors, forget_shown
from tracejit.ops.host.pure_routines import find_routine
from tracejit.signals import is_from_handler

Arrays = Sequence[NDArray[Any]]
# Given a value, and the operands followed by the results, it stores the value if that has the right form.
Store = Callable[[Any, Arrays], bool]

# Padding is written once in each page: a masked load from a page that was never touched is very slow.
PAGE_BYTES = 4096
# These routines copy their first argument and call its method. The copy can be the custom-call's result.
IN_PLACE: dict[str, Callable[..., None]] = {
    "numpy.sort": np.ndarray.sort,
    "numpy.partition": np.ndarray.partition,
}

# These neither warn nor compute.
SILENT = frozenset(
    f"numpy.{x}" for x in ("sort", "partition", "argsort", "argpartition", "lexsort", "flatnonzero")
)

_ERROR_STATE = vars(umath)["_extobj_contextvar"]
_ERRSTATE = re.compile(r"(.*?)(?:(?:, )?errstate='([a-z_ ]+)')?", re.DOTALL)
# What comes before the caller's filters.
OWN_FILTERS: dict[str, Filter] = {
    "raise_warnings": ("error", None, Warning, None, 0),
    "ignore_warnings": ("ignore", None, Warning, None, 0),
    "ignore_runtime_warnings": ("ignore", None, RuntimeWarning, None, 0),
}


class _Copy(np.ndarray):
    """Owns the memory of a copied operand, which tells its views from a routine's new arrays."""


def _writable(operand: NDArray[Any]) -> NDArray[Any]:
    copy = _Copy(operand.shape, operand.dtype).view(np.ndarray)
    copy[...] = operand
    return copy


def _is_of_copy(value: Any) -> bool:
    while isinstance(value, np.ndarray) and type(value) is not _Copy:
        value = value.base
    return type(value) is _Copy


_NAMES = {
    "number": np.ndarray.item,
    "scalar": lambda x: x[()],
    "writable": _writable,  # a copy, for the routines that refuse read-only memory
    "chosen": lambda mask, x: x.compress(mask),
    "dtype": np.dtype,
    "typed": lambda dtype, value: np.dtype(dtype).type(value),
    "scalar_type": lambda dtype: np.dtype(dtype).type,
    "inf": math.inf,
    "nan": math.nan,
    "unset": vars(np)["_NoValue"],
    **{kind.__name__: kind for kind in (bool, int, float, complex, slice, range)},
}
_SYNTAX = (ast.Call, ast.keyword, ast.Constant, ast.Tuple, ast.List, ast.UnaryOp, ast.USub, ast.Load)
_ALIASING = (ast.NamedExpr, ast.Store)


def is_in_order(strides: Sequence[int], dims: Sequence[int]) -> bool:
    """Whether the axes that are moved along go from the slowest to the fastest."""
    steps = [abs(stride) for stride, size in zip(strides, dims) if size > 1 and stride]
    return steps == sorted(steps, reverse=True)


def _parse(text: str, names: Sequence[str]) -> ast.expr:
    """The text may come from anywhere, so it can reach nothing but these names."""
    try:
        tree = ast.parse(text, mode="eval").body
    except SyntaxError as error:
        raise ShapeError(f"backend_config has a syntax error in {text!r}") from error
    for node in ast.walk(tree):
        named = isinstance(node, ast.Name) and (node.id in names or bool(re.fullmatch(r"a\d+", node.id)))
        transposes = isinstance(node, ast.Attribute) and node.attr == "transpose"
        require(
            named or transposes or isinstance(node, _SYNTAX + _ALIASING),
            f"backend_config cannot hold {text!r}",
        )
    return tree


def caller(target: str, arguments: str, count: int, source: Location | None = None) -> Callable[..., Any]:
    routine = effects.perform if target.startswith(effects.PREFIX) else find_routine(target)
    return bound(routine, arguments, count, source)


def bound(routine: Any, arguments: str, count: int, source: Location | None = None) -> Callable[..., Any]:
    """The routine as a function of the operands. To `warnings`, the user's own line calls it."""
    operands, names = [f"x{number}" for number in range(count)], {**_NAMES, "routine": routine}
    _parse(f"routine({arguments})", [*operands, *names])
    text = f"lambda {', '.join(names)}: lambda {', '.join(operands)}: routine({arguments})"
    file, line = source or Location("<host call>", 1)
    code = compile(ast.increment_lineno(ast.parse(text, mode="eval"), max(line - 1, 0)), file, "eval")
    return eval(code, _globals_of(source))(**names)


def _globals_of(source: Location | None) -> dict[str, Any]:
    """They have the name that filters match, and the record of the warnings that have been shown."""
    modules = tuple(sys.modules.values()) if source else ()
    spaces = (vars(module) for module in modules if type(module) is ModuleType)
    found = (space for space in spaces if source and space.get("__file__") == source.file)
    return next(found, {"__name__": "__main__"})


class _Stores:
    """The words that describe a result. Each takes the next of the custom-call's results."""

    def __init__(self, operands: int) -> None:
        self.operands = self.taken = operands

    def _take(self) -> int:
        self.taken += 1
        return self.taken - 1

    def array(self, *order: int) -> Store:
        place, operands = self._take(), range(self.operands)

        def store(value: Any, arrays: Arrays) -> bool:
            out = arrays[place]
            # Operands are read-only, and so is any view of one.
            if type(value) is not np.ndarray or value.dtype != out.dtype or not value.flags.writeable:
                return False
            if value.base is not None and (
                _is_of_copy(value) or any(np.may_share_memory(value, arrays[n]) for n in operands)
            ):
                return False
            value = value.transpose(order) if order else value
            if value.shape != out.shape:
                return False
            out[...] = value
            return value.flags.c_contiguous or is_in_order(value.strides, value.shape)

        return store

    def front(self) -> Store:
        """A vector of any length that fits. The rest of the result is unspecified."""
        place = self._take()

        def store(value: Any, arrays: Arrays) -> bool:
            out = arrays[place]
            out[:: PAGE_BYTES // out.itemsize] = 0
            out[: len(value)] = value
            return True

        return store

    def counted(self) -> Store:
        """As `front`, and the next result is the vector's length."""
        front, number = self.front(), self.number()
        return lambda value, arrays: front(value, arrays) and number(len(value), arrays)

    def in_place(self) -> Store:
        """The routine has worked in the result's own memory."""
        self._take()
        return lambda value, arrays: True

    def _single(self, kind: Callable[[NDArray[Any]], type]) -> Store:
        place = self._take()

        def store(value: Any, arrays: Arrays) -> bool:
            if fits := type(value) is kind(arrays[place]):
                arrays[place][()] = value
            return fits

        return store

    def scalar(self) -> Store:
        return self._single(lambda out: out.dtype.type)

    def number(self) -> Store:
        return self._single(lambda out: type(out.item()))

    def same(self, constant: Any) -> Store:
        return lambda value, arrays: type(value) is type(constant) and value == constant

    def sequence(self, name: str, *items: Store) -> Store:
        return lambda value, arrays: (
            type(value).__name__ == name
            and len(value) == len(items)
            and all(store(item, arrays) for store, item in zip(items, value))
        )


def _settings(arguments: str) -> tuple[str, Any, list[Filter]]:
    """The routine's own arguments, and the error state and the filters that it runs under."""
    parts = _ERRSTATE.fullmatch(arguments)
    assert parts is not None
    words = (parts[2] or "").split()
    raising = {word: "raise" for word in words if word not in OWN_FILTERS}
    require(raising.keys() <= np.geterr().keys(), f"backend_config cannot hold {parts[2]!r}")
    own = [OWN_FILTERS[word] for word in words if word in OWN_FILTERS]
    return parts[1], vars(umath)["_make_extobj"](all="ignore", **raising), own


def callback(target: str, config: str, count: int, shape: Shape, source: Location | None = None) -> Any:
    """A function that takes `count` read-only operands and then the results, which it fills in."""
    arguments, _, form = config.rpartition(" -> ")
    arguments, error_state, own = _settings(arguments)
    rewrite = (lambda filters: [*own, *as_errors(filters)]) if own else as_errors
    # Other effects cannot be done again, so their warnings go out at once.
    may_warn = target == effects.LIST if target.startswith(effects.PREFIX) else target not in SILENT
    in_place, stores = form == "in_place()", _Stores(count)
    require(
        not in_place or (target in IN_PLACE and count > 0), f"{target} is no pure routine that works in place"
    )
    call = (
        bound(IN_PLACE[target], arguments, count, source)
        if in_place
        else caller(target, arguments, count, source)
    )
    names = ("array", "front", "counted", "in_place", "scalar", "number", "same", "sequence")
    words = {name: getattr(stores, name) for name in names}
    store = eval(compile(ast.Expression(_parse(form, list(words))), "<host call>", "eval"), words)
    results = shape.elements or ()
    require(len(results) == stores.taken - count + 1, "backend_config describes another number of results")
    require(results[-1] == Shape(np.dtype(bool)), "a host call's last result is a pred[]")

    def run(*arrays: NDArray[Any]) -> None:
        state = _ERROR_STATE.set(error_state)
        try:
            if in_place:
                arrays[count][...] = arrays[0]
                done = store(call(arrays[count], *arrays[1:count]), arrays)
            elif may_warn:
                if own:
                    forget_shown()
                with Filtered(rewrite):
                    done = store(call(*arrays[:count]), arrays)
            else:
                done = store(call(*arrays[:count]), arrays)
        except BaseException as error:
            if not isinstance(error, Exception) or is_from_handler(error):
                # The arrays' memory is about to be freed, and the traceback must not lead to it.
                traceback.clear_frames(error.__traceback__)
                arrays = ()
                raise
            done = False  # the plain function will raise it again
        finally:
            _ERROR_STATE.reset(state)
        if not done:
            for out in arrays[count:]:
                out[...] = 0
        arrays[-1][()] = not done

    return run


def as_operand(value: Any) -> NDArray[Any]:
    """A value as compiled code would pass it."""
    view = np.asarray(value).view()
    view = view if is_in_order(view.strides, view.shape) else view.copy()
    view.flags.writeable = False
    return view
