"""Loops and branches as functions. They are plain Python, which the tracer steps into like any other."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

S = TypeVar("S")


def while_loop(condition: Callable[[S], Any], body: Callable[[S], S], state: S) -> S:
    """Replaces `state` by `body(state)` for as long as `condition(state)` holds."""
    while condition(state):
        state = body(state)
    return state


def cond(predicate: Any, if_true: Callable[..., S], if_false: Callable[..., S], *operands: Any) -> S:
    """Calls one of two functions on the operands."""
    if predicate:
        return if_true(*operands)
    return if_false(*operands)


def scan(
    step: Callable[[S, Any], tuple[S, Any]], state: S, xs: Any = None, length: int | None = None
) -> tuple[S, Any]:
    """Runs `state, y = step(state, x)` for each row `x` of `xs`. Gives the last state and the stacked `y`.

    `xs` and `y` are arrays, None, or tuples of these. Each `y` has the shape and dtype of the first.
    """
    lengths = [*_lengths(xs), *([] if length is None else [length])]
    if not lengths:
        raise ValueError("scan needs xs or a length")
    count = lengths[0]
    if any(other != count for other in lengths):
        raise ValueError(f"scan got different lengths: {lengths}")
    if count < 1:
        raise ValueError("scan needs at least one step, which gives the shape of its results")
    state, y = step(state, _row(xs, 0))
    ys = _allocate(y, count)
    _store(ys, 0, y)
    for position in range(1, count):
        state, y = step(state, _row(xs, position))
        _store(ys, position, y)
    return state, ys


def _lengths(xs: Any) -> list[int]:
    if isinstance(xs, tuple):
        return [length for x in xs for length in _lengths(x)]
    return [] if xs is None else [len(xs)]


def _row(xs: Any, position: int) -> Any:
    if isinstance(xs, tuple):
        return tuple([_row(x, position) for x in xs])
    return None if xs is None else xs[position]


def _allocate(y: Any, count: int) -> Any:
    if isinstance(y, tuple):
        return tuple([_allocate(part, count) for part in y])
    return None if y is None else np.empty((count, *np.shape(y)), np.asarray(y).dtype)


def _store(ys: Any, position: int, y: Any) -> None:
    if isinstance(ys, tuple) and isinstance(y, tuple) and len(ys) == len(y):
        for stacked, part in zip(ys, y):
            _store(stacked, position, part)
    elif isinstance(ys, np.ndarray) and y is not None and not isinstance(y, tuple):
        row = np.asarray(y)
        if row.shape != ys.shape[1:] or row.dtype != ys.dtype:
            raise TypeError("a step of scan gave another shape or dtype than the first")
        ys[position] = row
    elif ys is not None or y is not None:
        raise TypeError("a step of scan gave another structure than the first")
