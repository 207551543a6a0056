"""Attribute access and iteration on abstract values."""

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from tracejit.errors import a_or_an, numpy_error
from tracejit.rules.core import registry
from tracejit.rules.core.abstract_values import Array, Number, Scalar, Value
from tracejit.rules.core.context import Abstract
from tracejit.rules.core.partial_evaluation import concrete, fold, has_abstract
from tracejit.rules.core.registry import BoundRule, Overriding, attribute, call, method

registry.METHODS.setdefault(np.ndarray, {})
registry.ATTRIBUTES.update(
    {name: operator.attrgetter(name) for name in ("shape", "ndim", "size", "dtype")},
    itemsize=lambda a: a.dtype.itemsize,
    nbytes=lambda a: a.size * a.dtype.itemsize,
    device=lambda a: "cpu",
)


class HelperObject(Abstract):
    """One of NumPy's helper objects, of which only these attributes are known."""

    def __init__(self, kind: type, /, **attributes: Any) -> None:
        self.kind, self.attributes = kind, attributes

    @property
    def python_type(self) -> type:
        return self.kind


@attribute("strides")
def _strides(a: Array) -> tuple[int, ...]:
    if min(a.shape, default=2) < 2:
        raise registry.no_rule("reading the strides of an array with an axis shorter than 2")
    return a.strides


@attribute("flags")
def _flags(a: Array) -> HelperObject:
    c, f = a.is_contiguous("C"), a.is_contiguous("F")
    flags = {"c_contiguous": c, "contiguous": c, "f_contiguous": f, "fortran": f, "fnc": f and not c}
    # No guard checks these two flags of an argument.
    if a.storage.parameter is None and not a.warns_of_writes:
        flags.update(writeable=a.writeable, aligned=True)
    return HelperObject(type(np.empty(0).flags), forc=c or f, **flags)


def _unwrapped(result: Any) -> Any:
    return Scalar(result.read()) if isinstance(result, Array) and not result.shape else result


@method(registry.ANY_METHOD, of=np.generic)
def _scalar_method(name: str, scalar: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A scalar's method is that of a 0-d array."""
    if name not in registry.METHODS[np.ndarray] or not has_abstract((scalar, args, kwargs)):
        return fold(lambda x, *args, **kwargs: getattr(x, name)(*args, **kwargs), scalar, *args, **kwargs)
    return _unwrapped(registry.METHODS[np.ndarray][name](call(np.asarray, scalar), *args, **kwargs))


def get_attribute(abstract: Abstract, name: str) -> Any:
    kind = abstract.python_type
    if name == "__class__":
        return kind
    if not any(name in vars(base) for base in kind.__mro__):
        raise numpy_error(AttributeError(f"'{kind.__name__}' object has no attribute '{name}'"))
    if name in registry.METHODS.get(kind, ()):
        return BoundRule(registry.METHODS[kind][name], abstract)
    if isinstance(abstract, Overriding):
        return abstract.attribute(name)
    if isinstance(abstract, HelperObject) and name in abstract.attributes:
        return abstract.attributes[name]
    if isinstance(abstract, Array) and name in registry.ATTRIBUTES:
        return registry.ATTRIBUTES[name](abstract)
    if isinstance(abstract, Scalar) and name in registry.ATTRIBUTES and name != "flags":
        return _unwrapped(registry.ATTRIBUTES[name](Array.holding(abstract.value)))
    if isinstance(abstract, Scalar) and name in registry.METHODS[np.ndarray]:
        return BoundRule(lambda *args, **kwargs: _scalar_method(name, *args, **kwargs), abstract)
    if isinstance(abstract, Number) and name in ("real", "imag") and kind is not bool:
        return Number(registry.ATTRIBUTES[name](Array.holding(abstract.value)).read())
    if isinstance(abstract, Number) and name == "conjugate" and kind is not bool:
        return BoundRule(lambda number: Number(call(np.conjugate, number).read()), abstract)
    if isinstance(abstract, Number):
        return getattr(concrete(abstract), name)
    raise registry.no_rule(f"{kind.__name__}.{name}")


def set_attribute(abstract: Abstract, name: str, value: Any) -> None:
    is_complex = isinstance(abstract, Array) and abstract.dtype.kind == "c"
    if isinstance(abstract, Array) and (name in ("real", "flat") or (name == "imag" and is_complex)):
        everything = slice(None) if name == "flat" else ...
        return call(operator.setitem, registry.ATTRIBUTES[name](abstract), everything, value)
    if not (isinstance(abstract, Array) and name == "shape"):
        raise registry.no_rule(f"assigning to {abstract.python_type.__name__}.{name}")
    if abstract.storage.parameter is not None and abstract.owner is None:
        raise registry.no_rule("assigning to the shape of an array from outside the function")
    np.empty(0).shape = (0,)  # where NumPy warns of this, the trace hears it
    view = abstract.reshape(value)
    if view.storage is not abstract.storage:
        raise registry.invalid("assigning a shape that needs a copy")
    vars(abstract).update(vars(view), owner=abstract.owner)


def iterate(abstract: Abstract) -> Iterator[Any]:
    if isinstance(abstract, Array):
        return iter(abstract)
    if isinstance(abstract, Value):
        raise numpy_error(TypeError(f"'{abstract.python_type.__name__}' object is not iterable"))
    if "__iter__" in registry.METHODS.get(abstract.python_type, ()):
        return registry.METHODS[abstract.python_type]["__iter__"](abstract)
    raise registry.no_rule(f"iterating over {a_or_an(abstract.python_type)} object")
