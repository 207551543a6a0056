"""Python's object model: attribute lookup, descriptors and the making of instances."""

import functools
import sys
from collections import deque, namedtuple
from collections.abc import Iterator
from contextvars import ContextVar
from types import (
    BuiltinFunctionType,
    ClassMethodDescriptorType,
    FunctionType,
    GeneratorType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
    TracebackType,
)
from typing import Any

from tracejit.errors import Unsupported, a_or_an
from tracejit.ops.host.local_warnings import MODULE_TYPES
from tracejit.reasons import Reason
from tracejit.rules import Abstract, BoundRule, get_attribute, is_constant, set_attribute
from tracejit.tracing.control.heap_snapshots import is_instance
from tracejit.tracing.interpreter import Interpreter
from tracejit.tracing.models import memmaps
from tracejit.tracing.models.model_table import model
from tracejit.tracing.outside.sources import ABSENT, Access, is_unchanging, is_unchanging_class
from tracejit.tracing.python.hidden_calls import require_transparent
from tracejit.tracing.python.kinds import (
    ATOMS,
    C_METHODS,
    CONTAINERS,
    MEMOISED,
    Stepped,
    Text,
    Wrapper,
    derives,
    describe,
    is_builtin,
    type_of,
)

_FIELDS = (MemberDescriptorType, GetSetDescriptorType)
_STAND_INS = Abstract, Text, Stepped, MethodType, FunctionType, GeneratorType  # for objects of other types
_TUPLE_FIELD = type(vars(namedtuple("Record", "field"))["field"])

# C types that look attributes up just as `object` does.
_ORDINARY = ATOMS | CONTAINERS | {
    object, slice, BaseException, SimpleNamespace, ContextVar, BuiltinFunctionType, functools.partial,
    ModuleType, type,
}  # fmt: skip
# Fields of functions and classes that may be read, and fields that the tracer neither keeps nor guards.
_LABELS = {
    "__name__", "__qualname__", "__module__", "__doc__", "__annotations__", "__annotate__", "__type_params__",
    "__mro__", "__bases__", "__flags__",
}  # fmt: skip
_HIDDEN = {
    "__globals__", "__builtins__", "__closure__", "__code__",
    "__cause__", "__context__", "__suppress_context__", "__traceback__",
}  # fmt: skip


def _missing(tracer: Interpreter, owner: Any, name: str) -> Exception:
    if isinstance(owner, type | ModuleType):
        what = f"{'type object' if isinstance(owner, type) else 'module'} {owner.__name__!r}"
    else:
        what = f"{type(owner).__name__!r} object"
    return tracer.expected(AttributeError(f"{what} has no attribute {name!r}"))


def special(tracer: Interpreter, owner: Any, name: str) -> Any:
    """A special method of the user's, bound to its owner. None if there is none, or it is a C base's own."""
    cls = type(owner)
    if is_builtin(cls) or isinstance(owner, Abstract | Text | Stepped | BoundRule):
        return None
    found = tracer.outside.lookup(cls, name)
    if found is ABSENT or is_inherited(found, cls, name):
        return None
    method = _bind(tracer, found, owner, cls)
    if not callable(method):  # as after `__iter__ = None`
        raise Unsupported(Reason.OBJECT_TYPE, f"{cls.__name__}.{name} is no function")
    return method if type(method) is MethodType else functools.partial(method)  # which callers may test


def is_inherited(method: Any, cls: type, name: str) -> bool:
    """Whether it is the C method of that name, unlike the one in `__getattr__ = dict.get`."""
    return type(method) in C_METHODS and method.__name__ == name and derives(cls, method.__objclass__)


def find(tracer: Interpreter, owner: Any, name: str) -> Any:
    """The attribute, or ABSENT."""
    try:
        return load(tracer, owner, name)
    except AttributeError as error:
        if not tracer.is_expected(error):
            raise
        return ABSENT


def load(tracer: Interpreter, owner: Any, name: str) -> Any:
    """`owner.name`."""
    kind = type(owner)
    if kind in MODULE_TYPES and not name.startswith("__"):
        return _load_from_module(tracer, owner, name)
    if name == "__class__" and isinstance(owner, _STAND_INS):
        return tracer.call(type, owner)
    if isinstance(owner, Abstract):
        if memmaps.is_mapped(owner) and (method := memmaps.method_of(owner, name)):
            return method
        return memmaps.typed(tracer, tracer.consult(get_attribute, owner, name), getattr, (owner, name), {})
    if kind is Text:
        return load(tracer, tracer.plain(owner), name)
    if kind is super:
        return _load_from_super(tracer, owner, name)
    if isinstance(owner, Stepped) and name in ("send", "throw", "close", "__next__"):
        return getattr(owner, name)
    if kind is MethodType and name in ("__func__", "__self__"):
        return getattr(owner, name)
    if is_constant(owner):
        return tracer.native(getattr, owner, name)
    if _watches_patches(tracer):
        for base in (owner if issubclass(kind, type) else kind).__mro__:
            if not is_builtin(base) and is_unchanging_class(base):
                tracer.outside.guard_unpatched(vars(base), name)
    if isinstance(owner, Stepped | BoundRule | TracebackType) or special(tracer, owner, "__getattribute__"):
        raise Unsupported(Reason.OBJECT_TYPE, f"it reads attributes of {a_or_an(type_of(owner))}")
    try:
        return load_ordinarily(tracer, owner, name)
    except AttributeError as error:
        if tracer.is_expected(error) and (fallback := special(tracer, owner, "__getattr__")):
            return tracer.call(fallback, name)
        raise


def _watches_patches(tracer: Interpreter) -> bool:
    """Whether the code that is being traced is the user's or another library's, and not NumPy's or ours."""
    return not tracer.frames or not is_unchanging(tracer.frames[-1].function.__globals__)


def member(tracer: Interpreter, namespace: dict[str, Any], name: str) -> Any:
    """A module's variable or a builtin, or ABSENT."""
    outside = tracer.outside
    members = outside.namespace(namespace)
    if is_unchanging(namespace) and name not in members and _watches_patches(tracer):
        return outside.patchable(namespace, name)
    return outside.item(members, name)


def _load_from_module(tracer: Interpreter, module: ModuleType, name: str) -> Any:
    members = vars(module)
    is_lazy = is_unchanging(members) and name not in members and "__getattr__" in members
    if is_lazy and hasattr(module, name) and name not in members:  # NumPy imports its parts on demand
        tracer.outside.patchable(members, name)
        return tracer.outside.known(getattr(module, name), unchanging=True)
    if (found := member(tracer, members, name)) is not ABSENT:
        return found
    if is_lazy:
        return tracer.native(getattr, module, name)
    if (fallback := member(tracer, members, "__getattr__")) is ABSENT:
        raise _missing(tracer, module, name)
    return tracer.call(fallback, name)


def _load_from_super(tracer: Interpreter, proxy: Any, name: str) -> Any:
    owner, cls = proxy.__self__, proxy.__self_class__
    found = tracer.outside.lookup(cls, name, cls.__mro__.index(proxy.__thisclass__) + 1)
    if name == "__class__" or (found is ABSENT and hasattr(super, name)):
        raise Unsupported(Reason.PYTHON_FEATURE, f"super().{name} cannot be compiled")
    if found is ABSENT:
        raise _missing(tracer, proxy, name)
    return _bind(tracer, found, ABSENT if owner is cls else owner, cls)


def _require_ordinary(tracer: Interpreter, owner: Any, method: str) -> None:
    """Refuses an object whose C base has its own version of this method."""
    inherited = (vars(base)[method] for base in type(owner).__mro__ if method in vars(base))
    in_c = next(found for found in inherited if isinstance(found, C_METHODS))
    made_inside = isinstance(owner, Iterator) and tracer.outside.place(owner) is None
    if in_c.__objclass__ not in _ORDINARY and not made_inside:
        raise Unsupported(Reason.OBJECT_TYPE, f"it uses the attributes of {a_or_an(type(owner))}")


def load_ordinarily(tracer: Interpreter, owner: Any, name: str) -> Any:
    """What `object.__getattribute__` and `type.__getattribute__` do."""
    outside, cls = tracer.outside, type(owner)
    _require_ordinary(tracer, owner, "__getattribute__")
    shared = outside.lookup(cls, name)
    if _is_data_descriptor(tracer, shared) and _has_method(tracer, shared, "__get__"):
        return _bind(tracer, shared, owner, cls)
    if isinstance(owner, type):
        if (own := outside.lookup(owner, name)) is not ABSENT:
            return _bind(tracer, own, ABSENT, owner)
    elif (members := instance_dict(tracer, owner)) is not None:  # noqa: SIM102
        if (own := outside.item(members, name)) is not ABSENT:
            return own
    if shared is ABSENT:
        raise _missing(tracer, owner, name)
    return _bind(tracer, shared, owner, cls)


def _has_method(tracer: Interpreter, attribute: Any, name: str) -> bool:
    if attribute is ABSENT or isinstance(attribute, Abstract | Text):
        return False
    return tracer.outside.lookup(type(attribute), name) is not ABSENT


def _is_data_descriptor(tracer: Interpreter, attribute: Any) -> bool:
    return _has_method(tracer, attribute, "__set__") or _has_method(tracer, attribute, "__delete__")


def instance_dict(tracer: Interpreter, owner: Any) -> dict[str, Any] | None:
    """What stands for the object's `__dict__`, or None if it has none."""
    outside, cls = tracer.outside, type(owner)
    if not cls.__dictoffset__:
        return None
    if isinstance(owner, ModuleType):
        return outside.namespace(vars(owner))
    if isinstance(owner, type) or not isinstance(outside.lookup(cls, "__dict__"), _FIELDS):
        raise Unsupported(Reason.OBJECT_TYPE, f"the __dict__ of {a_or_an(cls)} cannot be compiled")
    if type(vars(owner)) is not dict:  # Python reads and writes it past its own methods
        raise Unsupported(Reason.OBJECT_TYPE, f"the __dict__ of {a_or_an(cls)} is no plain dict")
    if (place := outside.place(owner)) is None:
        return vars(owner)
    if isinstance(owner, tuple):
        return None  # it is guarded to be empty
    if cls is functools.partial:
        raise Unsupported(Reason.OBJECT_TYPE, "the attributes of a partial from outside cannot be compiled")
    return outside.load(place.attribute("__dict__"), vars(owner))


def _bind(tracer: Interpreter, attribute: Any, owner: Any, cls: type) -> Any:
    """The descriptor protocol. `owner` is ABSENT where the attribute was read from the class."""
    kind, known = type(attribute), tracer.outside.known
    if kind is ClassMethodDescriptorType:
        return MethodType(attribute, cls)
    if kind is classmethod and isinstance(attribute.__func__, FunctionType | Wrapper | MEMOISED | type):
        return MethodType(known(attribute.__func__), cls)
    if kind is staticmethod:
        return known(attribute.__func__)
    in_cython = kind.__name__ == "cython_function_or_method"  # each version of Cython has its own type
    if kind in (FunctionType, MEMOISED) or in_cython or isinstance(attribute, (*C_METHODS, Wrapper)):
        return attribute if owner is ABSENT else MethodType(attribute, owner)
    if kind is MethodType or not _has_method(tracer, attribute, "__get__"):
        return attribute
    getter = tracer.outside.lookup(kind, "__get__")
    if type(getter) is FunctionType:
        return tracer.call(getter, attribute, None if owner is ABSENT else owner, cls)
    if owner is ABSENT and (getter is property.__get__ or kind in (_TUPLE_FIELD, *_FIELDS)):
        return attribute
    if kind is property:
        return _call_accessor(tracer, attribute.fget, owner)
    if kind is _TUPLE_FIELD:
        return attribute.__get__(owner)
    if kind in _FIELDS:
        return _load_field(tracer, attribute, owner)
    raise Unsupported(Reason.OBJECT_TYPE, f"{describe(attribute)} cannot be compiled")


def _call_accessor(tracer: Interpreter, accessor: Any, *args: Any) -> Any:
    if accessor is None:
        raise tracer.expected(AttributeError("the property has no such accessor"))
    return tracer.call(tracer.outside.known(accessor), *args)


def _is_slot(field: Any) -> bool:
    return type(field) is MemberDescriptorType and not is_builtin(field.__objclass__)


def _load_field(tracer: Interpreter, field: Any, owner: Any) -> Any:
    outside, name = tracer.outside, field.__name__
    if name == "__class__":
        return type(owner)
    if name == "__dict__" and (members := instance_dict(tracer, owner)) is not None:
        return members
    if isinstance(owner, BaseException):
        tracer.require_verbatim(owner)
    if name == "__annotations__" and getattr(owner, "__annotate__", None):
        raise Unsupported(Reason.PYTHON_FEATURE, "it reads annotations, which runs their code")
    place = outside.place(owner)
    if isinstance(owner, type):
        place = outside.script.source(owner, unchanging=is_builtin(owner))._replace(static=True)
    is_fixed = type(owner) in (slice, functools.partial, deque) or isinstance(owner, tuple)
    if (place is None or is_fixed) and name not in _HIDDEN:
        return tracer.native(field.__get__, owner)
    if place and (_is_slot(field) or name in _LABELS):
        if stored := outside.stores.get((id(owner), field)):
            return stored[1]
        return outside.load(place.then(Access.FIELD, field), field.__get__(owner))
    raise Unsupported(Reason.PYTHON_FEATURE, f"reading {type(owner).__name__}.{name} cannot be compiled")


@model(setattr)
def _store(tracer: Interpreter, owner: Any, name: Any, value: Any, /) -> None:
    name = str.__str__(tracer.plain(name))
    if isinstance(owner, Abstract):
        if name not in ("real", "imag", "flat"):
            tracer.require_unconditional(f"setting an array's {name}")
        tracer.apply(set_attribute, owner, name, value)
    elif setter := special(tracer, owner, "__setattr__"):
        tracer.call(setter, name, value)
    else:
        store_ordinarily(tracer, owner, name, value)


def store_ordinarily(tracer: Interpreter, owner: Any, name: str, value: Any) -> None:
    """What `object.__setattr__` and `type.__setattr__` do."""
    outside = tracer.outside
    refusal = Unsupported(Reason.EFFECT, f"setting {type_of(owner).__name__}.{name} cannot be compiled")
    if owner is sys or isinstance(owner, Text | Stepped | BoundRule) or is_constant(owner):
        raise refusal
    _require_ordinary(tracer, owner, "__setattr__")
    shared = outside.lookup(type(owner), name)
    if not _is_data_descriptor(tracer, shared):
        if isinstance(owner, type):
            outside.store_in_class(owner, name, value)
        elif (members := instance_dict(tracer, owner)) is not None:
            members[name] = value
        elif type(owner).__dictoffset__:
            raise refusal
        else:
            raise _missing(tracer, owner, name)
    elif type(shared) is property:
        _call_accessor(tracer, shared.fset, owner, value)
    elif setter := special(tracer, shared, "__set__"):
        tracer.call(setter, owner, value)
    elif type(shared) not in _FIELDS or isinstance(owner, type) or name in ("__class__", "__dict__"):
        raise refusal
    elif outside.place(owner) is None:
        if not is_instance(owner):  # only an instance's fields can be put back
            tracer.require_unconditional(f"setting {type_of(owner).__name__}.{name}")
        shared.__set__(owner, value)
    elif _is_slot(shared):
        outside.stores[id(owner), shared] = owner, value
    else:
        raise refusal


@model(delattr)
def _delete(tracer: Interpreter, owner: Any, name: Any, /) -> None:
    name = str.__str__(tracer.plain(name))
    if deleter := special(tracer, owner, "__delattr__"):
        tracer.call(deleter, name)
    else:
        delete_ordinarily(tracer, owner, name)


def delete_ordinarily(tracer: Interpreter, owner: Any, name: str) -> None:
    """What `object.__delattr__` does."""
    refusal = Unsupported(Reason.EFFECT, f"deleting {type_of(owner).__name__}.{name} cannot be compiled")
    if owner is sys or isinstance(owner, Abstract | type | Text | Stepped | BoundRule) or is_constant(owner):
        raise refusal
    _require_ordinary(tracer, owner, "__delattr__")
    shared = tracer.outside.lookup(type(owner), name)
    if not _is_data_descriptor(tracer, shared):
        members: Any = tracer.outside.open(instance_dict(tracer, owner))
        if name not in (members or ()):
            raise _missing(tracer, owner, name)
        del members[name]
    elif type(shared) is property:
        _call_accessor(tracer, shared.fdel, owner)
    elif deleter := special(tracer, shared, "__delete__"):
        tracer.call(deleter, owner)
    else:
        raise refusal


@model(vars(type)["__call__"])
def instantiate(tracer: Interpreter, cls: type, /, *args: Any, **kwargs: Any) -> Any:
    """What `type.__call__` does."""
    outside = tracer.outside
    require_transparent(outside.script, cls)
    if outside.lookup(cls, "__del__") is not ABSENT:
        raise Unsupported(Reason.PYTHON_FEATURE, f"{describe(cls)} cannot be compiled, as it has a __del__")
    new = _bind(tracer, outside.lookup(cls, "__new__"), ABSENT, cls)
    if issubclass(cls, BaseException) and type(new) is BuiltinFunctionType:
        instance = new(cls, *args, **kwargs)
    elif is_builtin(cls):
        raise Unsupported(Reason.PYTHON_FEATURE, f"{describe(cls)} cannot be compiled")
    else:
        instance = tracer.call(new, cls, *args, **kwargs)
    if derives(type_of(instance), cls) and outside.lookup(type(instance), "__init__") is not object.__init__:
        initialise = _bind(tracer, outside.lookup(type(instance), "__init__"), instance, type(instance))
        if tracer.call(initialise, *args, **kwargs) is not None:
            raise TypeError("__init__() should return None")
    return instance
