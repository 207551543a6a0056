"""The objects that effects act on while a program runs: actions, NumPy's generators, and lists' columns."""

import ctypes
import functools
import math
import platform
import struct
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tracejit.signals import is_from_handler

PREFIX = "tracejit.effect."  # of the name of an effect's routine
LIST = f"{PREFIX}list"  # a pure function of a list that has grown
# Functions of NumPy's C interface that take the bit generator and doubles, and give a double.
DISTRIBUTIONS = (
    "standard_uniform",
    "standard_normal",
    "standard_exponential",
    "uniform",
    "normal",
    "exponential",
)
# These take the least value and the distance to the greatest. `RandomState` masks, and `Generator` does not.
INTEGERS = ("integers", "masked_integers")
# `RandomState`'s normal distribution, whose C function is not exported. It is given a `PolarState`.
POLAR = ("polar_standard_normal", "polar_normal")
NATIVE_DRAWS = (*DISTRIBUTIONS, *INTEGERS, *POLAR)

# A WeakValueDictionary would run Python after each call, where an interrupt is dropped.
_RUNS: dict[int, Any] = {}


@functools.cache
def c_function(name: str) -> int | None:
    """The address of NumPy's own code for a draw, where its library exports that."""
    library = ctypes.CDLL(vars(np.random)["_generator"].__file__)
    symbol = (
        "log" if name == "log" else "random_bounded_uint64_fill" if name in INTEGERS else f"random_{name}"
    )
    function = getattr(library, symbol, None)
    return function and ctypes.cast(function, ctypes.c_void_p).value


class PolarState(ctypes.Structure):
    """The polar method makes two numbers at a time, and a `RandomState` keeps the second."""

    _fields_ = [("bits", ctypes.c_void_p), ("has_spare", ctypes.c_int), ("spare", ctypes.c_double)]


@functools.cache
def polar_offset() -> int | None:
    """Where a `RandomState` has its `PolarState`. NumPy does not promise that, so it is tried out."""
    probe = np.random.RandomState(0)
    probe.standard_normal()
    spare = struct.pack("d", probe.get_state(legacy=False)["gauss"])
    offset = ctypes.string_at(id(probe), type(probe).__basicsize__).find(spare) - PolarState.spare.offset
    # On other processors, NumPy's compiler may have fused the method's products and sums.
    if offset < 0 or platform.machine() != "x86_64" or not c_function("log"):
        return None
    state = PolarState.from_address(id(probe) + offset)
    had_spare = state.has_spare
    probe.standard_normal()
    is_inside = id(probe) < (state.bits or 0) < id(probe) + offset
    return offset if is_inside and (had_spare, state.has_spare) == (1, 0) else None


class CallEffects:
    """What the effects of one call act on. As a context, it holds the locks that native draws need."""

    def __init__(self, actions: tuple[Callable[..., Any], ...], locks: Iterable[Any]) -> None:
        self.actions, self.locks = actions, sorted(set(locks), key=id)
        self.error: Exception | None = None
        self.handle = id(self)
        _RUNS[self.handle] = weakref.ref(self, functools.partial(_RUNS.pop, self.handle))

    def __enter__(self) -> None:
        for lock in self.locks:
            lock.acquire()

    def __exit__(self, *_: Any) -> None:
        for lock in self.locks:
            lock.release()

    def finish(self) -> None:
        """Effects that cannot fail the call can still run out of memory, or meet a closed file."""
        if self.error:
            raise self.error


def perform(handle: int, number: int, /, *args: Any, **kwargs: Any) -> Any:
    """Call an action of the `CallEffects` with this handle, and keep the first error."""
    run = _RUNS[handle]()
    run.__exit__()  # NumPy's methods take the locks themselves
    try:
        return run.actions[number](*args, **kwargs)
    except Exception as error:
        if not is_from_handler(error):
            run.error = run.error or error.with_traceback(None)  # the frames hold views of the call's memory
        raise
    finally:
        run.__enter__()


class Header(ctypes.Structure):
    """Where a `Column` has its rows, and how many fit."""

    _fields_ = [("data", ctypes.c_void_p), ("capacity", ctypes.c_int64)]


class Column:
    """Rows of one shape, in memory that grows with them. Compiled code finds it through `header`."""

    def __init__(self, dtype: np.dtype[Any], dims: tuple[int, ...], capacity: int = 0) -> None:
        self.rows = np.empty((capacity, *dims), dtype)
        self.header = Header(self.rows.ctypes.data, capacity)
        self.address = ctypes.addressof(self.header)

    def put(self, position: int, row: Any) -> None:
        if position >= len(self.rows):
            spare = max(position // 4, 4096 // max(self.rows.itemsize * math.prod(self.rows.shape[1:]), 16))
            self.rows.resize((position + 1 + spare, *self.rows.shape[1:]), refcheck=False)
            self.header.data, self.header.capacity = self.rows.ctypes.data, len(self.rows)
        self.rows[position] = row

    def get(self, position: int) -> Any:
        return self.rows[position, ...].copy()
