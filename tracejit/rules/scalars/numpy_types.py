"""NumPy's scalar types, and the helpers that its Python code uses to look at dtypes, shapes and axes."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tracejit.rules.core import arguments
from tracejit.rules.core.abstract_values import Array
from tracejit.rules.core.arguments import as_array, is_scalar, result, type_of
from tracejit.rules.core.array_attributes import HelperObject
from tracejit.rules.core.casts import cast
from tracejit.rules.core.context import Abstract
from tracejit.rules.core.partial_evaluation import fold, has_abstract, static
from tracejit.rules.core.registry import ANY_METHOD, family, method, rule


def _scalar_type(kind: type, /, *args: Any) -> Any:
    if len(args) != 1 or not has_abstract(args):
        return fold(kind, *args)
    a = as_array(args[0], dtype := arguments.as_dtype(kind))
    return a if a.shape else result(cast(a.read(), dtype))


family(_scalar_type, *{np.dtype(char).type for char in "?bhilqBHILQefdgFDG"})


def _describing(function: Callable[[Any], Any], obj: Any, /) -> Any:
    """A question about any object. Those of other types get NumPy's own code."""
    if isinstance(obj, Abstract | tuple | list) or is_scalar(obj):
        return function(arguments.stand_in(obj))
    return NotImplemented


family(arguments.ask_numpy, np.result_type, np.can_cast, np.finfo, np.iinfo)
family(_describing, np.shape, np.ndim, np.isscalar, np.iterable, np.iscomplexobj, np.isrealobj)
family(fold, np.dtype, np.promote_types, np.min_scalar_type, np.issubdtype, np.isdtype)
family(fold, np.broadcast_shapes, normalize_axis_index, normalize_axis_tuple)


@method(ANY_METHOD, of=np.dtype)
def _dtype_method(name: str, dtype: np.dtype[Any], /, *args: Any, **kwargs: Any) -> Any:
    return NotImplemented if name == "__setstate__" else fold(getattr(dtype, name), *args, **kwargs)


_ArrayConverter = np._core._multiarray_umath._array_converter  # type: ignore[attr-defined]


@rule(_ArrayConverter)
def _array_converter(*objects: Any) -> HelperObject:
    arrays = tuple(map(as_array, objects))
    scalar_input = tuple(map(is_scalar, objects))
    return HelperObject(_ArrayConverter, objects=objects, arrays=arrays, scalar_input=scalar_input)


@method("as_arrays", of=_ArrayConverter)
def _as_arrays(converter: HelperObject, *, subok: Any = True, pyscalars: str = "convert_if_no_array") -> Any:
    objects, arrays = converter.attributes["objects"], converter.attributes["arrays"]
    weak = [type_of(x) in (int, float, complex) for x in objects]
    if pyscalars == "convert" or (pyscalars == "convert_if_no_array" and all(weak)):
        return arrays
    return tuple(obj if keep else array for obj, array, keep in zip(objects, arrays, weak))


@method("__getitem__", of=_ArrayConverter)
def _converted_array(converter: HelperObject, position: int, /) -> Array:
    return converter.attributes["arrays"][position]


@method("result_type", of=_ArrayConverter)
def _result_type(converter: HelperObject, *, extra_dtype: Any = None, ensure_inexact: bool = False) -> Any:
    extras = [0.0] if ensure_inexact else [] if extra_dtype is None else [extra_dtype]
    return arguments.common_dtype(*_as_arrays(converter, pyscalars="preserve"), *extras)


@method("wrap", of=_ArrayConverter)
def _wrap(converter: HelperObject, arr: Any, /, *, to_scalar: bool | None = None) -> Any:
    if to_scalar is None:
        to_scalar = all(converter.attributes["scalar_input"])
    return result(arr.read()) if to_scalar and isinstance(arr, Array) and not arr.shape else arr


@method("__array_namespace__")
def _array_namespace(a: Array, /, **options: Any) -> Any:
    return arguments.stand_in(a).__array_namespace__(**static(options))


@method("to_device")
def _to_device(a: Array, device: Any, /, **options: Any) -> Array:
    arguments.stand_in(a).to_device(static(device), **static(options))
    return a


@method("__array_wrap__")
def _array_wrap(a: Array, array: Any, context: Any = None, return_scalar: Any = False, /) -> Any:
    return result(array.read()) if return_scalar and not array.shape else array
