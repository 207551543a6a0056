"""Keeps tracing and compiling safe from other threads and from `fork`."""

# Its fork handler must be older than ours, or it would take a lock that the thread we wait for needs.
import logging  # noqa: F401
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

# Held, re-entrantly, while tracing and compiling, which import modules and use LLVM.
# Calls of code that is already compiled never take it.
COMPILING = threading.RLock()
_inner_locks: list[Any] = []


def hold_across_fork(lock: Any) -> None:
    """Adds another library's lock, which is taken after `COMPILING` and before those added earlier."""
    with COMPILING:
        if lock not in _inner_locks:
            _inner_locks.append(lock)


def _before_fork() -> None:
    """Waits until no other thread is compiling, since the child would inherit its half-done work."""
    COMPILING.acquire()
    for lock in reversed(_inner_locks):
        lock.__enter__()


def _after_fork() -> None:
    for lock in _inner_locks:
        lock.__exit__(None, None, None)
    COMPILING.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)


@contextmanager
def letting_others_compile() -> Iterator[None]:
    """For the user's imports: another thread may be running that module, and need to compile in it."""
    depth = 0
    try:
        with suppress(RuntimeError):  # it is no longer ours
            while True:
                COMPILING.release()
                depth += 1
        yield
    finally:
        for _ in range(depth):
            COMPILING.acquire()
