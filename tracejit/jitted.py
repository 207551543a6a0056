"""The `jit` decorator, and the function that it returns."""

from __future__ import annotations

import contextlib
import functools
import inspect
import logging
import sys
import warnings
from collections.abc import Callable, Iterable
from types import MethodType, SimpleNamespace
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar, overload

from tracejit import call_function, settings, signals
from tracejit.cache import MAX_SPECIALISATIONS, MISS, Cache, CacheInfo, Key, Specialisation, key_of
from tracejit.device_arrays import DeviceArray
from tracejit.errors import CompileError, DeviceError, FallbackWarning, RecompileWarning, Unsupported, a_or_an
from tracejit.hlo import Location
from tracejit.locks import COMPILING
from tracejit.reasons import Reason
from tracejit.reloading import follow_reloads
from tracejit.stages import Lowered, compile_program, plain
from tracejit.tracing import Cause, Refused, Traced, Wrapper, capture
from tracejit.tracing.standalone import deferred

if TYPE_CHECKING:
    from tracejit.explaining.report import Explanation
    from tracejit.tracing.outside.guard_script import Script

# The compilation of one function at which it warns.
MANY_COMPILATIONS = 32
MAX_CAUSES = 4  # that one message names

_OVERLAP = Cause(Reason.OVERLAP, "an array that it writes overlaps another")
_UNFIT = Cause(Reason.MEMORY_LAYOUT, "an array is read-only or misaligned, or changed while it was traced")
_LOG = logging.getLogger("tracejit")

P = ParamSpec("P")
R = TypeVar("R")
Args = tuple[Any, ...]
Keywords = dict[str, Any]


def _miss(args: Args, kwargs: Keywords) -> Any:
    return MISS


def _forwarded(name: str) -> property:
    """An attribute that belongs to the plain function, where the guards see it change."""
    return property(
        lambda self: getattr(self.__wrapped__, name),
        lambda self, value: setattr(self.__wrapped__, name, value),
    )


class Jitted(Wrapper, Generic[P, R]):
    """A function that is compiled for each signature that it is called with."""

    # Python finds `__call__` in this slot, so a call goes straight to the latest specialisation.
    __slots__ = ("__call__", "__dict__", "__weakref__", "hits")
    if TYPE_CHECKING:
        __call__: Callable[P, R]
    __code__, __defaults__, __kwdefaults__ = map(_forwarded, ("__code__", "__defaults__", "__kwdefaults__"))

    def __init__(
        self, function: Callable[P, R], static: frozenset[int | str], strict: bool, device: str | None
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self._static = static
        self._strict = strict
        self._device = device
        self.cache_clear()
        follow_reloads()

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<jit of {self.__wrapped__!r}>"

    def __reduce__(self) -> Any:
        """By name where the name leads here, as for a function. Compiled code is never pickled."""
        found: Any = inspect.getmodule(self)
        for part in (name := getattr(self, "__qualname__", "")).split("."):
            found = getattr(found, part, None)
        return (
            name if found is self else (Jitted, (self.__wrapped__, self._static, self._strict, self._device))
        )

    def strictly(self) -> Jitted[P, R]:
        """The same function under `strict=True`, with a cache of its own."""
        return Jitted(self.__wrapped__, self._static, True, self._device)

    def cache_info(self) -> CacheInfo:
        size = self._cache.compiled
        return CacheInfo(self.hits, size, self._cache.from_disk, self._fallbacks, size)

    def cache_clear(self) -> None:
        """Forget every specialisation, and reset the counts."""
        self.hits = self._fallbacks = 0
        self._cache = Cache()
        self._may_warn = False
        self._warned: set[Cause | tuple[Cause, ...]] = set()
        self._last_script: Script | None = None
        self._latest: Specialisation | None = None
        self._previous: Specialisation | None = None
        self.__call__ = lambda *args, **kwargs: self._dispatch(args, kwargs)

    def _put_in_front(self, cache: Cache, entry: Specialisation) -> None:
        """A refusal may fit more calls than it must, so it never goes in front of compiled code."""
        if cache is self._cache and not (entry.is_refusal and cache.compiled):
            latest, self._latest, self.__call__ = self._latest, entry, entry.front
            self._previous = None if latest is None or latest.is_refusal else latest

    def lower(self, /, *args: Any, **kwargs: Any) -> Lowered:
        """Trace the function without running it. A `ShapedArray` may stand for an array."""
        outcome = self._capture(args, kwargs, {})
        if isinstance(outcome, Refused):
            raise CompileError(self._message(outcome.cause))
        standalone = deferred(self.__wrapped__, args, kwargs, self._static)
        return Lowered(self.__wrapped__, self, outcome, standalone)

    def explain(self, /, *args: Any, **kwargs: Any) -> Explanation:
        """Report how this call compiles, or why it does not. The function is not run."""
        from tracejit.explaining.report import Explanation, explain_program

        outcome = self._capture(args, kwargs, {place: {*seen} for place, seen in self._cache.ints.items()})
        if isinstance(outcome, Refused):
            fallback = f"{self._message(outcome.cause)}. {outcome.cause.reason.remedy}."
            return Explanation(self._name, fallback=fallback, source=outcome.cause.source)
        return explain_program(self._name, self.__wrapped__, outcome)

    @signals.relayed
    def _capture(self, args: Args, kwargs: Keywords, ints: dict[Any, set[int]]) -> Traced | Refused:
        outcome = capture(self.__wrapped__, args, kwargs, self._static, ints, self._device == "cuda")
        if self._device == "cpu" and isinstance(outcome, Traced) and DeviceArray in outcome.argument_types:
            raise DeviceError(f"{self!r} has device='cpu', and was given an array on a GPU")
        return outcome

    def _dispatch(self, args: Args, kwargs: Keywords) -> Any:
        """Serve a call that the latest specialisation does not fit."""
        cache, previous = self._cache, self._previous
        # Two signatures often take turns, and trying one costs less than making a key.
        if previous and (result := previous.attempt(*args, **kwargs)) is not MISS:
            self._put_in_front(cache, previous)
            return result
        key = key_of(args, kwargs)
        while True:
            size = cache.size(key)
            for entry in cache.candidates(key):
                if (result := entry.attempt(*args, **kwargs)) is not MISS:
                    self._put_in_front(cache, entry)
                    if not entry.is_refusal:
                        cache.prefer(key, entry)
                    return result
            run_plainly = plain(self.__wrapped__, args, kwargs)
            if settings.disabled():
                return run_plainly(*args, **kwargs)
            prepare = functools.partial(self._first_call, cache, key, size, args, kwargs)
            if first_call := signals.prepared(prepare, run_plainly):
                return first_call(*args, **kwargs)

    def _first_call(
        self, cache: Cache, key: Key, size: int, args: Args, kwargs: Keywords
    ) -> Callable[..., Any] | None:
        """None if another thread has just compiled something for this signature."""
        with COMPILING:
            return self._specialise(cache, key, args, kwargs) if cache.size(key) == size else None

    def _specialise(self, cache: Cache, key: Key, args: Args, kwargs: Keywords) -> Callable[..., Any]:
        """Add an entry for this call, and give what must serve the call once the lock is released."""
        if cache.is_full:
            detail = f"it has been traced for {MAX_SPECIALISATIONS} different signatures, which is the limit"
            return functools.partial(self._fall_back, Cause(Reason.TOO_MANY_SIGNATURES, detail))
        outcome = self._capture(args, kwargs, cache.ints)
        if isinstance(outcome, Traced):
            self._announce(cache.compiled + 1, outcome, args, kwargs)
            try:
                return self._install(cache, key, outcome)
            except DeviceError:
                raise
            except (Exception, Unsupported) as error:
                detail = f"compiling it raised {type(error).__name__}: {error}"
                outcome = Refused(outcome.script, Cause(Reason.INTERNAL_ERROR, detail))
        if outcome.raised:
            return functools.partial(self._run_doubtful, cache, key, outcome)
        self._remember(cache, key, outcome, self._fall_back, plain(self.__wrapped__, args, kwargs))
        return functools.partial(self._fall_back, outcome.cause)

    def _announce(self, count: int, program: Traced, args: Args, kwargs: Keywords) -> None:
        """Log why the last specialisation does not fit this call, and warn if there are many."""
        last, self._last_script = self._last_script, program.script
        is_logged = _LOG.isEnabledFor(logging.INFO)
        if not is_logged and count != MANY_COMPILATIONS:
            return
        from tracejit.explaining.guard_reports import first_difference

        cause = first_difference(self.__wrapped__, last, args, kwargs) if last else "first call"
        if is_logged:
            _LOG.info("compiling %s: %s", self._name, cause)
        if count == MANY_COMPILATIONS:
            message = (
                f"{self._name} has been compiled {count} times, now because {cause}. Keep that the same"
                f" between calls: after {MAX_SPECIALISATIONS} times, new signatures run as plain NumPy."
            )
            warnings.warn_explicit(message, RecompileWarning, *self._definition())

    def _install(self, cache: Cache, key: Key, program: Traced) -> Callable[..., Any]:
        """Compile the program and cache it. Gives what serves its first call, which counts as no hit."""
        executable, bind = compile_program(program)
        cache.from_disk += executable.from_disk
        self._may_warn |= program.may_warn
        cache.add(key, entry := self._entry(bind, is_refusal=False))
        self._put_in_front(cache, entry)

        def does_not_fit(args: Args, kwargs: Keywords) -> Any:
            self._remember(cache, key, Refused(program.script, _UNFIT), self._run_then_report)
            return self._run_then_report(_UNFIT, *args, **kwargs)

        return bind(does_not_fit, SimpleNamespace(hits=0, refused=self.refused))

    def _entry(self, bind: call_function.Bind, is_refusal: bool) -> Specialisation:
        return Specialisation(bind(_miss, self), bind(self._dispatch, self), is_refusal)

    def _remember(
        self, cache: Cache, key: Key, refused: Refused, serve: Callable[..., Any], run: Any = None
    ) -> None:
        """Let later calls that would be refused alike skip the trace: they go to `serve`, or to `run`."""
        is_direct = run is self.__wrapped__ and not self._strict  # the first call gives the one warning
        run = run if is_direct else functools.partial(serve, refused.cause)
        bind = call_function.for_refusal(refused.script, run, counts=is_direct)
        with COMPILING:
            cache.add(key, self._entry(bind, is_refusal=True))

    def _run_doubtful(self, cache: Cache, key: Key, refused: Refused, /, *args: Any, **kwargs: Any) -> Any:
        """The trace raised. If the plain function does too, that is the user's error and no fallback."""
        run = plain(self.__wrapped__, args, kwargs)
        result = run(*args, **kwargs)
        if refused.awaited_module not in sys.modules:
            self._remember(cache, key, refused, self._run_then_report, run)
            self._report_afterwards(refused.cause)
        self._fallbacks += 1
        return result

    def _run_then_report(self, cause: Cause, /, *args: Any, **kwargs: Any) -> Any:
        result = plain(self.__wrapped__, args, kwargs)(*args, **kwargs)
        self._report_afterwards(cause)
        self._fallbacks += 1
        return result

    def _fall_back(self, cause: Cause, /, *args: Any, **kwargs: Any) -> Any:
        """Report first, so that under `strict` nothing runs."""
        self._report(cause)
        result = plain(self.__wrapped__, args, kwargs)(*args, **kwargs)
        self._fallbacks += 1
        return result

    def refused(
        self, causes: tuple[Cause, ...] | None, args: Args, kwargs: Keywords, rest: Callable[..., Any] | None
    ) -> Any:
        """Serve a call that fits a specialisation whose code would not run it."""
        if causes is None:
            return self._fall_back(_OVERLAP, *args, **kwargs)
        if _LOG.isEnabledFor(logging.INFO):
            _LOG.info(self._failure_message(causes))
        # This raises the error, unless the function catches it.
        result = (rest or plain(self.__wrapped__, args, kwargs))(*args, **kwargs)
        # If it has failed so that NumPy can warn, a warning of ours would be one too many.
        if not self._strict and not self._may_warn and causes not in self._warned:
            self._warned.add(causes)
            with contextlib.suppress(FallbackWarning):  # the call has had its effects
                warnings.warn_explicit(self._failure_message(causes), FallbackWarning, *self._line(causes[0]))
        self._fallbacks += 1
        return result

    def _definition(self) -> Location:
        code = getattr(inspect.unwrap(self.__wrapped__), "__code__", None)
        return Location(code.co_filename, code.co_firstlineno) if code else Location("<unknown>", 0)

    @property
    def _name(self) -> str:
        return getattr(self, "__name__", None) or type(self.__wrapped__).__name__

    def _line(self, cause: Cause) -> Location:
        return cause.source or self._definition()

    def _located(self, cause: Cause) -> str:
        return "{} ({}, line {})".format(cause.detail, *self._line(cause))

    def _message(self, cause: Cause) -> str:
        return f"{self._name} is not compiled: {self._located(cause)}"

    def _failure_message(self, causes: tuple[Cause, ...]) -> str:
        """Checks that the compiled code makes as one cannot be told apart, so each is named."""
        events = [self._located(cause) for cause in causes[:MAX_CAUSES]]
        events += ["another check fails"] if len(causes) > MAX_CAUSES else []
        remedies = dict.fromkeys(cause.reason.remedy for cause in causes[:MAX_CAUSES])
        return f"A call of {self._name} runs as plain NumPy: {', or '.join(events)}. {'. '.join(remedies)}."

    def _report_afterwards(self, cause: Cause) -> None:
        """The call has had its effects, so no filter may turn the warning into its outcome."""
        with contextlib.suppress(FallbackWarning):
            self._report(cause)

    def _report(self, cause: Cause) -> None:
        if self._strict:
            raise CompileError(self._message(cause))
        if cause not in self._warned:
            self._warned.add(cause)
            message = f"{self._message(cause)}. It runs as plain NumPy. {cause.reason.remedy}."
            warnings.warn_explicit(message, FallbackWarning, *self._line(cause))


def _static_arguments(
    function: Any, numbers: int | Iterable[int], names: str | Iterable[str]
) -> frozenset[int | str]:
    """Each static argument, both by position and by name."""
    numbers = list(numbers) if isinstance(numbers, Iterable) else [numbers]
    names = [names] if isinstance(names, str) else list(names)
    if not all(type(number) is int for number in numbers) or not all(type(name) is str for name in names):
        raise TypeError("static_argnums takes ints, and static_argnames takes strings")
    if not numbers and not names:
        return frozenset()
    parameters = inspect.signature(function).parameters
    kinds = {parameter.kind for parameter in parameters.values()}
    positional = [name for name, p in parameters.items() if p.kind <= p.POSITIONAL_OR_KEYWORD]
    static: set[int | str] = {*numbers, *names}
    for number in numbers:
        if -len(positional) <= number < len(positional):
            static.add(positional[number])
        elif number < 0 or inspect.Parameter.VAR_POSITIONAL not in kinds:
            raise ValueError(
                f"static_argnums has {number}, but there are {len(positional)} positional arguments"
            )
    for name in names:
        if name not in parameters and inspect.Parameter.VAR_KEYWORD not in kinds:
            raise ValueError(f"static_argnames has {name!r}, but there is no such argument")
    return frozenset(static | {number for number, name in enumerate(positional) if name in static})


@overload
def jit(
    fn: Callable[P, R],
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
    device: str | None = None,
    strict: bool = False,
) -> Jitted[P, R]: ...


@overload
def jit(
    *,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
    device: str | None = None,
    strict: bool = False,
) -> Callable[[Callable[P, R]], Jitted[P, R]]: ...


def jit(
    fn: Any = None,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
    device: str | None = None,
    strict: bool = False,
) -> Any:
    """Compile a NumPy function. `jit(fn)(*args)` does what `fn(*args)` does, faster.

    The numbers in static arguments are compiled in, so that each new value compiles again. What
    cannot be compiled runs as plain NumPy with a `FallbackWarning`, or under `strict` raises
    `CompileError`. It runs on a GPU if `device` is "cuda", or if it is given arrays that are on one.
    """
    if device not in (None, "cpu", "cuda"):
        raise ValueError(f"device must be None, 'cpu' or 'cuda', not {device!r}")
    if fn is None:
        return lambda fn: jit(fn, static_argnums, static_argnames, device, strict)
    if isinstance(fn, staticmethod | classmethod):
        return type(fn)(jit(fn.__func__, static_argnums, static_argnames, device, strict))
    if not callable(fn):
        raise TypeError(f"jit takes a function, not {a_or_an(type(fn))}")
    return Jitted(fn, _static_arguments(fn, static_argnums, static_argnames), strict, device)
