"""The record of a port, and the decorator that registers one."""

from collections.abc import Callable
from typing import Any, NamedTuple

Function = Callable[..., Any]


class Port(NamedTuple):
    function: Function
    static: tuple[int, ...]
    # The arguments that the original writes to. If any, the port returns (result, their new values).
    writes: tuple[int, ...]


PORTS: dict[str, Port] = {}


def port(static: tuple[int, ...] = (), writes: tuple[int, ...] = ()) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        PORTS[function.__name__] = Port(function, static, writes)
        return function

    return register
