"""Memory maps. They compute as plain arrays do, and only their type has to be followed.

Which functions pass the type on is irregular, so NumPy is asked, with stand-ins for the arguments.
"""

import operator
from types import MethodType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracejit.errors import Unsupported
from tracejit.ops.host.local_warnings import swallowed
from tracejit.reasons import Reason
from tracejit.rules import Abstract, Array, BoundRule
from tracejit.rules.bounded.bounded_array import data_of
from tracejit.rules.core.arguments import stand_in
from tracejit.rules.core.partial_evaluation import static
from tracejit.tracing.interpreter import Interpreter
from tracejit.tracing.models.model_table import model
from tracejit.tracing.python.kinds import C_METHODS, describe

_PLAIN_RESULTS = frozenset(map(id, (*vars(operator).values(), abs, divmod, pow)))


def is_mapped(value: Any) -> bool:
    return isinstance(data := data_of(value), Array) and data.is_memmap


def as_memmap(array: NDArray[Any], origin: NDArray[Any] | None) -> NDArray[Any]:
    """The array as a memmap, which knows its file if it is a view of `origin`."""
    mapped = array.view(np.memmap)
    mapped.__array_finalize__(origin)
    return mapped


def method_of(owner: Any, name: str) -> Any:
    """A method in a form whose call shows the real callee, or None if the attribute is plain data."""
    if name == "flush" and isinstance(owner, Array):
        return MethodType(np.memmap.flush, owner)
    found = getattr(np.memmap, name, None)
    if isinstance(found, C_METHODS):
        return MethodType(found, owner)
    if name in ("flat", "base") or found is not getattr(np.ndarray, name, None) or found is None:
        raise Unsupported(Reason.ARRAY_TYPE, f"memmap.{name} is not compiled")
    return None


@model(np.memmap.flush)
def _flush(tracer: Interpreter, array: Array, /) -> None:
    if array.storage.parameter is not None:
        tracer.outside.flushed[tracer.outside.maps[array.storage.parameter.attrs["number"]]] = None


def _stand_in(abstract: Abstract) -> Any:
    real = stand_in(abstract)
    if not isinstance(abstract, Array):
        return real
    real = np.ndarray(real.shape, real.dtype, bytearray(16), strides=real.strides)
    if abstract.is_memmap:
        real = real.view(np.memmap)
        vars(real)["_mmap"] = None if abstract.storage.parameter is None else True
    return real


def _is_array(value: Any) -> bool:
    return isinstance(data_of(value), Array)


def typed(tracer: Interpreter, result: Any, callee: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """A rule's result, with the types that it has when some of the arguments are memmaps."""
    is_several = isinstance(result, tuple | list)
    if not tracer.outside.maps or not any(map(_is_array, result if is_several else [result])):
        return result
    given = list(filter(_is_array, tracer.leaves((args, kwargs))))
    if not any(map(is_mapped, given)) or result is kwargs.get("out"):
        return result
    if callee is operator.getitem or type(callee) is BoundRule:
        return result  # views have inherited the type, and copies and a plain array's results are plain
    if id(callee) in _PLAIN_RESULTS or isinstance(callee, np.ufunc):
        is_rewrapped = type(result) is Array and all(is_mapped(x) and x is not result for x in given)
        return _retyped(result, False) if is_rewrapped else result
    refusal = Unsupported(Reason.ARRAY_TYPE, f"{describe(callee)} is not compiled for a memmap")
    try:
        with swallowed():
            real = callee(*static(args, _stand_in), **static(kwargs, _stand_in))
    except Exception:
        raise refusal from None

    def matched(value: Any, wanted: Any) -> Any:
        if not _is_array(value) or is_mapped(value) == (type(wanted) is np.memmap):
            return value
        if not isinstance(value, Array):
            raise refusal
        return _retyped(value, type(wanted) is np.memmap)

    if not is_several:
        return matched(result, real)
    items = map(matched, result, real)
    return tuple.__new__(type(result), items) if isinstance(result, tuple) else list(items)


def _retyped(array: Array, is_memmap: bool) -> Array:
    view = array.viewed(None, array.shape, array.strides)
    view.is_memmap = is_memmap
    return view
