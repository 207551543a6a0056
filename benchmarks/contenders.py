"""How each contender runs a workload. A library is imported only by the process that times it."""

import inspect
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

from benchmarks.workloads import Args

Function = Callable[..., Any]


class Runner(NamedTuple):
    call: Callable[[], Any]  # what is timed
    # From what `call` gave: the result, and the arguments as the program left them.
    outcome: Callable[[Any], tuple[Any, Args]]
    fallback: Callable[[], str | None] = lambda: None  # why the calls so far ran as plain NumPy


def _numpy(function: Function, args: Args) -> Runner:
    return Runner(partial(function, *args), lambda result: (result, args))


def _tracejit(function: Function, args: Args) -> Runner:
    """A program that falls back is still timed, since that is the speed that a user would get."""
    import tracejit

    jitted = tracejit.jit(function)

    def fallback() -> str | None:
        if not jitted.cache_info().fallbacks:
            return None
        try:
            tracejit.jit(function, strict=True)(*args)
        except tracejit.CompileError as error:
            return str(error)
        return "its compiled code gave way to plain NumPy"

    return _numpy(jitted, args)._replace(fallback=fallback)


def _jax(function: Function, args: Args) -> Runner:
    """JAX runs a port, with its inputs already on the device and its results left there."""
    import jax

    from benchmarks.jax_ports import PORTS

    jax.config.update("jax_enable_x64", True)
    if not (port := PORTS.get(function.__name__)):
        raise NotImplementedError("this program has no JAX port")
    jitted = jax.jit(port.function, static_argnums=port.static)
    placed = [arg if index in port.static else jax.device_put(arg) for index, arg in enumerate(args)]

    def outcome(returned: Any) -> tuple[Any, Args]:
        result, values = returned if port.writes else (returned, ())
        written = dict(zip(port.writes, values))
        return result, tuple(written.get(index, arg) for index, arg in enumerate(args))

    return Runner(lambda: jax.block_until_ready(jitted(*placed)), outcome)


@cache
def _let_numba_call_helpers(module: Any, parallel: bool) -> None:
    from numba.extending import register_jitable

    for _, helper in inspect.getmembers(module, inspect.isfunction):
        if helper.__module__ == module.__name__:
            register_jitable(parallel=parallel, error_model="numpy")(helper)


def _numba(function: Function, args: Args, parallel: bool = False) -> Runner:
    import numba

    _let_numba_call_helpers(inspect.getmodule(function), parallel)
    return _numpy(numba.njit(function, parallel=parallel, error_model="numpy"), args)


def _torch(function: Function, args: Args) -> Runner:
    import torch

    torch.compiler.reset()
    return _numpy(torch.compile(function, dynamic=False), args)


PEERS = {"jax": _jax, "numba": _numba, "numba-parallel": partial(_numba, parallel=True), "torch": _torch}
CONTENDERS = {"tracejit": _tracejit, "numpy": _numpy, **PEERS}


def package(contender: str) -> str:
    return contender.partition("-")[0]
