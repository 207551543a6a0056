"""Makes the Python function that compiled code calls back, from a `CallSpec`."""

import ast
import itertools
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numpy._core import umath
from numpy.typing import NDArray

from tracejit.hlo import Location
from tracejit.ops.host import call_spec, effects
from tracejit.ops.host.call_syntax import CONSTANTS, call_tree
from tracejit.ops.host.local_warnings import OWN_FILTERS, Filtered, as_errors, forget_shown
from tracejit.ops.host.pure_routines import find_routine
from tracejit.signals import is_from_handler

Arrays = Sequence[NDArray[Any]]
# Given a value, and the operands followed by the results, it stores the value if that has the right form.
Store = Callable[[Any, Arrays], bool]

# Padding is written once in each page: a masked load from a page that was never touched is very slow.
PAGE_BYTES = 4096
# These routines copy their first argument and call its method. The copy can be the call's result.
IN_PLACE: dict[str, Callable[..., None]] = {
    "numpy.sort": np.ndarray.sort,
    "numpy.partition": np.ndarray.partition,
}

# These neither warn nor compute.
SILENT = frozenset(
    f"numpy.{x}" for x in ("sort", "partition", "argsort", "argpartition", "lexsort", "flatnonzero")
)

_ERROR_STATE = vars(umath)["_extobj_contextvar"]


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


# What the words in a call's syntax tree stand for.
_WORDS = {
    "number": np.ndarray.item,
    "scalar": lambda x: x[()],
    "writable": _writable,  # a copy, for the routines that refuse read-only memory
    "chosen": lambda mask, x: x.compress(mask),
    "slice": slice,
    **CONSTANTS,
}


def is_in_order(strides: Sequence[int], dims: Sequence[int]) -> bool:
    """Whether the axes that are moved along go from the slowest to the fastest."""
    steps = [abs(stride) for stride, size in zip(strides, dims) if size > 1 and stride]
    return steps == sorted(steps, reverse=True)


def bound(
    routine: Any, call: call_spec.CallSpec, count: int, source: Location | None = None
) -> Callable[..., Any]:
    """The routine as a function of `count` operands. To `warnings`, the user's own line calls it.

    It is compiled, so that a call costs no more than one that was written by hand.
    """

    def function(parameters: Iterable[str], body: ast.expr) -> ast.Lambda:
        return ast.Lambda(
            ast.arguments([], [ast.arg(name) for name in parameters], None, [], [], None, []), body
        )

    words = {**_WORDS, "routine": routine}
    tree = ast.Expression(function(words, function((f"x{n}" for n in range(count)), call_tree(call))))
    file, line = source or Location("<host call>", 1)
    code = compile(ast.increment_lineno(ast.fix_missing_locations(tree), max(line - 1, 0)), file, "eval")
    outer = next(each for each in code.co_consts if isinstance(each, CodeType))
    return FunctionType(outer, _globals_of(source))(**words)


def _globals_of(source: Location | None) -> dict[str, Any]:
    """Those of the user's module, which has the name that filters match and the warnings shown so far."""
    modules = tuple(sys.modules.values()) if source else ()
    spaces = (vars(module) for module in modules if type(module) is ModuleType)
    found = (space for space in spaces if source and space.get("__file__") == source.file)
    return next(found, {"__name__": "__main__"})


def _store(result: call_spec.Result, places: Iterator[int], operands: range) -> Store:
    """`places` gives the positions of the results that are still free."""
    match result:
        case call_spec.Const(constant):
            return lambda value, arrays: type(value) is type(constant) and value == constant
        case call_spec.SequenceResult(name, items):
            stores = [_store(item, places, operands) for item in items]
            return lambda value, arrays: (
                type(value).__name__ == name
                and len(value) == len(stores)
                and all(store(item, arrays) for store, item in zip(stores, value))
            )
        case call_spec.ArrayResult(order):
            return _array_store(next(places), order, operands)
        case call_spec.ScalarResult(is_python):
            return _scalar_store(next(places), is_python)
        case call_spec.PaddedResult(is_counted):
            return _padded_store(next(places), next(places) if is_counted else None)
        case call_spec.InPlaceResult():
            return lambda value, arrays: True


def _array_store(place: int, order: tuple[int, ...], operands: range) -> Store:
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


def _scalar_store(place: int, is_python: bool) -> Store:
    def store(value: Any, arrays: Arrays) -> bool:
        out = arrays[place]
        if fits := type(value) is (type(out.item()) if is_python else out.dtype.type):
            out[()] = value
        return fits

    return store


def _padded_store(place: int, length_place: int | None) -> Store:
    def store(value: Any, arrays: Arrays) -> bool:
        out = arrays[place]
        out[:: PAGE_BYTES // out.itemsize] = 0
        out[: len(value)] = value
        if length_place is not None:
            arrays[length_place][()] = len(value)
        return True

    return store


def callback(
    routine: str, spec: call_spec.CallSpec, count: int, source: Location | None = None
) -> Callable[..., None]:
    """A function that takes `count` read-only operands and then the results, which it fills in."""
    error_state = vars(umath)["_make_extobj"](all="ignore", **dict.fromkeys(spec.errors.raising, "raise"))
    own = [OWN_FILTERS[name] for name in spec.errors.filters]
    rewrite = (lambda filters: [*own, *as_errors(filters)]) if own else as_errors
    in_place = spec.result == call_spec.InPlaceResult()
    if spec.action is None:
        function, may_warn = IN_PLACE[routine] if in_place else find_routine(routine), routine not in SILENT
    else:  # other effects cannot be done again, so their warnings go out at once
        function, may_warn = effects.perform, routine == effects.LIST
    call, store = (
        bound(function, spec, count, source),
        _store(spec.result, itertools.count(count), range(count)),
    )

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
