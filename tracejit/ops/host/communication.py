"""Exchanges with other ranks and with queues. Each happens once, in the order of the program."""

import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tracejit.ops.building.result_forms import Form, forms_of, numeric, parts, require_forms, shaped_like
from tracejit.ops.host.journal import Arrays, exchange
from tracejit.ops.host.mpi import world
from tracejit.ops.primitives import elementwise

COMBINERS = {
    elementwise.add: np.add,
    elementwise.multiply: np.multiply,
    elementwise.maximum: np.maximum,
    elementwise.minimum: np.minimum,
    elementwise.and_: np.bitwise_and,
    elementwise.or_: np.bitwise_or,
    elementwise.xor: np.bitwise_xor,
}


def replica_id() -> int:
    """This process's rank."""
    return world().rank


def replica_count() -> int:
    """The number of ranks."""
    return world().size


def all_reduce(operand: Any, to_apply: Any = np.add) -> Any:
    """Combines every rank's array element by element, and gives all of them the result."""
    array = numeric(operand, "all_reduce")
    (result,) = exchange(reductions, combiner(to_apply, array.dtype).__name__, [array])
    return shaped_like(array, result)


def send(operand: Any, destination: int) -> None:
    """Sends a copy of an array to a rank, without waiting for that rank's `recv`."""
    list(exchange(sends, None, [(numeric(operand, "send"), destination)]))


def recv(like: Any, source: int) -> Any:
    """The next array from a rank, which must have the shape and dtype of `like`."""
    array = numeric(like, "recv")
    (result,) = exchange(receipts, forms_of(array, "recv"), [source])
    return shaped_like(array, result)


def infeed(queue: Any, like: Any) -> Any:
    """The next item of a queue: an array or a tuple of them, with the shapes and dtypes of `like`."""
    (result,) = exchange(gets, (queue, forms_of(like, "infeed")), [None])
    return shaped_like(like, result)


def outfeed(queue: Any, operand: Any) -> None:
    """Puts a copy of an array, or of a tuple of them, in a queue."""
    arrays = tuple(numeric(part, "outfeed") for part in parts(operand))
    list(exchange(puts, queue, [arrays if type(operand) is tuple else arrays[0]]))


def combiner(to_apply: Any, dtype: np.dtype[Any]) -> np.ufunc:
    """The ufunc that an all-reduce's `to_apply` stands for."""
    ufunc = next((ufunc for op, ufunc in COMBINERS.items() if to_apply is op or to_apply is ufunc), None)
    if ufunc is None:
        names = ", ".join(f"np.{each.__name__}" for each in COMBINERS.values())
        raise TypeError(f"all_reduce applies one of {names}, not {to_apply!r}")
    if ufunc.__name__.startswith("bitwise") and dtype.kind not in "biu":
        raise TypeError(f"all_reduce cannot apply np.{ufunc.__name__} to {dtype}")
    return ufunc


def _rank(peer: Any) -> int:
    if not 0 <= (rank := operator.index(peer)) < world().size:
        raise ValueError(f"there is no rank {rank}: the ranks are 0 to {world().size - 1}")
    return rank


# What `exchange` performs


def reductions(ufunc: str, arrays: Sequence[Any]) -> Iterator[Arrays]:
    return ([total] for total in world().all_reduce(getattr(np, ufunc), arrays))


def sends(_: None, messages: Sequence[Any]) -> Iterator[Arrays]:
    for array, peer in messages:
        world().send(array, _rank(peer))
        yield []


def receipts(forms: list[Form], peers: Sequence[Any]) -> Iterator[Arrays]:
    return (require_forms([world().recv(_rank(peer))], forms, f"recv from rank {peer}") for peer in peers)


def gets(target: tuple[Any, list[Form]], requests: Sequence[Any]) -> Iterator[Arrays]:
    queue, forms = target
    for _ in requests:
        arrays = [np.array(numeric(part, "infeed"), order="C") for part in parts(queue.get())]
        yield require_forms(arrays, forms, "infeed")


def puts(queue: Any, items: Sequence[Any]) -> Iterator[Arrays]:
    for item in items:
        queue.put(shaped_like(item, (np.array(part, order="C") for part in parts(item))))
        yield []
