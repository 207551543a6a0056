"""The `jit` decorator, and the function that it returns."""

from __future__ import annotations

import functools
import inspect
import threading
import warnings
from collections.abc import Callable, Iterable
from types import MethodType, SimpleNamespace
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar, overload

from tracejit import settings
from tracejit.cache import MAX_SPECIALISATIONS, MISS, Cache, CacheInfo, Entry, Key, key_of
from tracejit.errors import CompileError, FallbackWarning, Unsupported
from tracejit.hlo import Source
from tracejit.runtime.signature import Refusal
from tracejit.stages import Lowered, compile_program
from tracejit.tracing import Program, Refused, Wrapper, capture

P = ParamSpec("P")
R = TypeVar("R")
Args = tuple[Any, ...]
Keywords = dict[str, Any]


def _miss(args: Args, kwargs: Keywords) -> Any:
    return MISS


class Jitted(Wrapper, Generic[P, R]):
    """A function that is compiled for each signature that it is called with."""

    # Python finds `__call__` in this slot, so a call goes straight to the latest specialisation.
    __slots__ = ("__call__", "__dict__", "__weakref__", "hits")
    if TYPE_CHECKING:
        __call__: Callable[P, R]

    def __init__(self, function: Callable[P, R], static: frozenset[int | str], strict: bool) -> None:
        functools.update_wrapper(self, function, updated=())
        self._static = static
        self._strict = strict
        self._lock = threading.RLock()
        self.cache_clear()

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<jit of {self.__wrapped__!r}>"

    def __reduce__(self) -> Any:
        """By name where the name leads here, as for a function. Compiled code is never pickled."""
        found: Any = inspect.getmodule(self)
        for part in (name := getattr(self, "__qualname__", "")).split("."):
            found = getattr(found, part, None)
        return name if found is self else (Jitted, (self.__wrapped__, self._static, self._strict))

    def cache_info(self) -> CacheInfo:
        size = self._cache.compiled
        return CacheInfo(self.hits, size, self._cache.from_disk, self._fallbacks, size)

    def cache_clear(self) -> None:
        """Forget every specialisation, and reset the counts."""
        with self._lock:
            self.hits = self._fallbacks = 0
            self._cache = Cache()
            self._warned: set[tuple[str, Source | None]] = set()
            self._latest: Entry | None = None
            self._previous: Entry | None = None
            self.__call__ = lambda *args, **kwargs: self._dispatch(args, kwargs)

    def _put_in_front(self, cache: Cache, entry: Entry) -> None:
        """A refusal may fit more calls than it must, so it never goes in front of compiled code."""
        if cache is self._cache and not (entry.is_refusal and cache.compiled):
            latest, self._latest, self.__call__ = self._latest, entry, entry.front
            self._previous = None if latest is None or latest.is_refusal else latest

    def lower(self, /, *args: Any, **kwargs: Any) -> Lowered:
        """Trace the function without running it. A `ShapedArray` may stand for an array."""
        outcome = capture(self.__wrapped__, args, kwargs, self._static, {})
        if isinstance(outcome, Refused):
            raise CompileError(self._message(outcome.cause, outcome.source))
        return Lowered(self.__wrapped__, outcome)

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
            if settings.disabled():
                return self.__wrapped__(*args, **kwargs)
            with self._lock:
                if cache.size(key) != size:
                    continue  # another thread has just compiled something for this signature
                first_call = self._specialise(cache, key, args, kwargs)
            return first_call(*args, **kwargs)

    def _specialise(self, cache: Cache, key: Key, args: Args, kwargs: Keywords) -> Callable[..., Any]:
        """Add an entry for this call, and give what must serve the call once the lock is released."""
        if cache.is_full:
            cause = f"it has been traced for {MAX_SPECIALISATIONS} different signatures, which is the limit"
            return functools.partial(self._fall_back, cause, None)
        outcome = capture(self.__wrapped__, args, kwargs, self._static, cache.ints)
        if isinstance(outcome, Program):
            try:
                return self._install(cache, key, outcome)
            except (Exception, Unsupported) as error:
                cause = f"compiling it raised {type(error).__name__}: {error}"
                outcome = outcome.refused(cause)
        if outcome.raised:
            return functools.partial(self._run_doubtful, cache, key, outcome)
        self._remember(cache, key, outcome, self._fall_back)
        return functools.partial(self._fall_back, outcome.cause, outcome.source)

    def _install(self, cache: Cache, key: Key, program: Program) -> Callable[..., Any]:
        executable, bind = compile_program(program)
        cache.from_disk += executable.from_disk
        cache.add(key, entry := self._entry(bind, is_refusal=False))
        self._put_in_front(cache, entry)

        def does_not_fit(args: Args, kwargs: Keywords) -> Any:
            refused = program.refused("an array is read-only or misaligned, or changed while it was traced")
            self._remember(cache, key, refused, self._run_then_report)
            return self._run_then_report(refused.cause, None, *args, **kwargs)

        return bind(does_not_fit, SimpleNamespace(hits=0, refused=self.refused))

    def _entry(self, bind: Callable[..., Any], is_refusal: bool) -> Entry:
        return Entry(bind(_miss, self), bind(self._dispatch, self), is_refusal)

    def _remember(self, cache: Cache, key: Key, refused: Refused, serve: Callable[..., Any]) -> None:
        """Let later calls that would be refused for the same reason skip the trace."""
        if serve == self._fall_back and not self._strict:  # the first call gives the one warning
            body = ["result = run(*args, **kwargs)", "owner._fallbacks += 1", "return result"]
            bind = refused.script.build(body, run=self.__wrapped__)
        else:
            run = functools.partial(serve, refused.cause, refused.source)
            bind = refused.script.build(["return run(*args, **kwargs)"], run=run)
        with self._lock:
            cache.add(key, self._entry(bind, is_refusal=True))

    def _run_doubtful(self, cache: Cache, key: Key, refused: Refused, /, *args: Any, **kwargs: Any) -> Any:
        """The trace raised. If the plain function does too, that is the user's error and no fallback."""
        result = self.__wrapped__(*args, **kwargs)
        self._remember(cache, key, refused, self._run_then_report)
        self._report(refused.cause, refused.source)
        self._fallbacks += 1
        return result

    def _run_then_report(self, cause: str, source: Source | None, /, *args: Any, **kwargs: Any) -> Any:
        result = self.__wrapped__(*args, **kwargs)
        self._report(cause, source)
        self._fallbacks += 1
        return result

    def _fall_back(self, cause: str, source: Source | None, /, *args: Any, **kwargs: Any) -> Any:
        self._report(cause, source)
        result = self.__wrapped__(*args, **kwargs)
        self._fallbacks += 1
        return result

    def refused(self, refusal: Refusal, args: Args, kwargs: Keywords) -> Any:
        """Serve a call that fits a specialisation whose code would not run it."""
        if refusal is Refusal.OVERLAP:
            return self._fall_back("an array that it writes overlaps another", None, *args, **kwargs)
        result = self.__wrapped__(*args, **kwargs)  # raises the error, unless it catches it
        if not self._strict:
            self._report(
                "it handles an error that depends on the data, NumPy warns of a slice without numbers,"
                " a length differs from the traced one, or an int needs more than 64 bits",
                None,
            )
        self._fallbacks += 1
        return result

    def _definition(self) -> Source:
        code = getattr(inspect.unwrap(self.__wrapped__), "__code__", None)
        return Source(code.co_filename, code.co_firstlineno) if code else Source("<unknown>", 0)

    def _message(self, cause: str, source: Source | None) -> str:
        file, line = source or self._definition()
        name = getattr(self, "__name__", None) or type(self.__wrapped__).__name__
        return f"{name} is not compiled: {cause} ({file}, line {line})"

    def _report(self, cause: str, source: Source | None) -> None:
        if self._strict:
            raise CompileError(self._message(cause, source))
        if (cause, source) not in self._warned:
            self._warned.add((cause, source))
            message = f"{self._message(cause, source)}. It runs as plain NumPy."
            warnings.warn_explicit(message, FallbackWarning, *(source or self._definition()))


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
    `CompileError`.
    """
    if device not in (None, "cpu"):
        raise ValueError(f"device must be None or 'cpu', not {device!r}")
    if fn is None:
        return lambda fn: jit(fn, static_argnums, static_argnames, device, strict)
    if isinstance(fn, staticmethod | classmethod):
        return type(fn)(jit(fn.__func__, static_argnums, static_argnames, device, strict))
    if not callable(fn):
        raise TypeError(f"jit takes a function, not a {type(fn).__name__}")
    return Jitted(fn, _static_arguments(fn, static_argnums, static_argnames), strict)
