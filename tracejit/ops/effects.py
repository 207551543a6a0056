"""Host calls that have effects: random draws, prints, and the items of growing lists.

An effect's first operand is a token: the last result of the effect before it. No pass can merge, move or
repeat it without breaking that chain. The second is the handle of the call's `Run`, which has the objects:

    number(x1), 3, scalar(x2) -> number()

calls the run's action number 3. For a target in `NATIVE`, the third operand is an address with which
compiled code does the same without Python.
"""

import ctypes
import math
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tracejit.hlo import Instruction

PREFIX = "tracejit.effect."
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
NATIVE = frozenset({"put", "get", *DISTRIBUTIONS, *INTEGERS})

_RUNS: "weakref.WeakValueDictionary[int, Run]" = weakref.WeakValueDictionary()


def effect_name(node: Instruction) -> str | None:
    target = node.attrs.get("custom_call_target", "")
    return target.removeprefix(PREFIX) if target.startswith(PREFIX) else None


def c_function(name: str) -> int | None:
    """The address of NumPy's own code for a draw, where its library exports that."""
    library = ctypes.CDLL(vars(np.random)["_generator"].__file__)
    function = getattr(library, "random_bounded_uint64_fill" if name in INTEGERS else f"random_{name}", None)
    return function and ctypes.cast(function, ctypes.c_void_p).value


class Run:
    """What the effects of one call act on. As a context, it holds the locks that native draws need."""

    def __init__(self, actions: tuple[Callable[..., Any], ...], locks: Iterable[Any]) -> None:
        self.actions, self.locks = actions, sorted(set(locks), key=id)
        self.error: Exception | None = None
        self.handle = id(self)
        _RUNS[self.handle] = self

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
    run = _RUNS[handle]
    run.__exit__()  # NumPy's methods take the locks themselves
    try:
        return run.actions[number](*args, **kwargs)
    except Exception as error:
        run.error = run.error or error.with_traceback(None)  # the frames hold views of the call's memory
        raise
    finally:
        run.__enter__()


class Header(ctypes.Structure):
    _fields_ = [("data", ctypes.c_void_p), ("capacity", ctypes.c_int64)]


class Column:
    """Rows of one shape, in memory that grows with them. Compiled code finds it through `header`."""

    def __init__(self, dtype: np.dtype[Any], dims: tuple[int, ...]) -> None:
        self.rows = np.empty((0, *dims), dtype)
        self.header = Header()
        self.address = ctypes.addressof(self.header)

    def put(self, position: int, row: Any) -> None:
        if position >= len(self.rows):
            spare = max(position // 4, 4096 // max(self.rows.itemsize * math.prod(self.rows.shape[1:]), 16))
            self.rows.resize((position + 1 + spare, *self.rows.shape[1:]), refcheck=False)
            self.header.data, self.header.capacity = self.rows.ctypes.data, len(self.rows)
        self.rows[position] = row

    def get(self, position: int) -> Any:
        return self.rows[position, ...].copy()
