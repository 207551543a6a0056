"""`import` statements. A module's first import runs its body, which is an effect like any other."""

import importlib
import importlib.util
import itertools
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

from tracejit import ops
from tracejit.errors import Unsupported
from tracejit.locks import letting_others_compile
from tracejit.ops.host.local_warnings import Filtered
from tracejit.reasons import Reason
from tracejit.tracing.interpreter import Interpreter
from tracejit.tracing.models.lru_caches import has_effects
from tracejit.tracing.outside.sources import ABSENT, is_library


class FirstImport(Unsupported):
    """Plain Python has to import the module. The next call can be compiled."""

    def __init__(self, module: str) -> None:
        super().__init__(Reason.FIRST_IMPORT, f"it imports {module} for the first time, after other work")
        self.module = module


def imported(tracer: Interpreter, name: str, members: tuple[str, ...] | None, level: int) -> ModuleType:
    """Carries out an `import` statement of the innermost frame."""
    outside, namespace = tracer.outside, tracer.frames[-1].function.__globals__
    whole = importlib.util.resolve_name("." * level + name, namespace.get("__package__"))
    if any(map(outside.is_changed, (sys.path, sys.modules))):
        if whole not in sys.modules:
            raise _first_import(tracer, whole)
    elif all(_load(tracer, each) for each in itertools.accumulate(whole.split("."), "{}.{}".format)):
        package = vars(sys.modules[whole])
        for member in members or ():
            if "__path__" in package and member not in package:
                _load(tracer, f"{whole}.{member}")
    try:
        with letting_others_compile(), Filtered(None):  # another thread may still be running the module
            module = importlib.__import__(name, namespace, None, members or (), level)
    except ModuleNotFoundError as error:
        raise tracer.expected(error, verbatim=True) from None
    modules = outside.namespace(sys.modules)
    if outside.item(modules, whole) is ABSENT or outside.item(modules, module.__name__) is not module:
        raise Unsupported(Reason.PYTHON_FEATURE, f"the module {name} is not registered under its own name")
    return module


def _load(tracer: Interpreter, name: str) -> bool:
    """Whether the module exists. Its parent has been imported."""
    if (spec := _find(name)) is None:
        tracer.outside.guard_call(_exists, name)
    elif name not in sys.modules:
        if is_library(tracer.frames[-1].code.co_filename) or _may_come_first(tracer, spec):
            with letting_others_compile(), Filtered(None):
                importlib.import_module(name)
        else:
            raise _first_import(tracer, name)
    return spec is not None


def _may_come_first(tracer: Interpreter, spec: ModuleSpec) -> bool:
    """Whether nobody could tell if the module's body ran before the call. A library knows no user's data."""
    if tracer.is_conditional or tracer.failures or has_effects(tracer):
        return False
    is_installed = spec.origin in ("built-in", "frozen") or is_library(spec.origin or "")
    return is_installed or not (tracer.operations or tracer.outside.has_read_data())


def _first_import(tracer: Interpreter, name: str) -> BaseException:
    tracer.outside.guard_call(sys.modules.__contains__, name)
    if not tracer.is_conditional:
        return FirstImport(name)
    tracer.fail_if(ops.literal(True), Reason.FIRST_IMPORT)  # only some calls get here
    return tracer.expected(ImportError())


def _find(name: str) -> ModuleSpec | None:
    """Runs no module's body, as a guard must not."""
    if name in sys.modules:
        return None if sys.modules[name] is None else ModuleSpec(name, None)
    parent = name.rpartition(".")[0]
    if parent and "__path__" not in getattr(sys.modules.get(parent), "__dict__", ()):
        return None
    return importlib.util.find_spec(name)


def _exists(name: str) -> bool:
    return _find(name) is not None
