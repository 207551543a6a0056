"""How each contender runs a workload on a GPU. Inputs are there beforehand, and results are left there."""

import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import tracejit
from benchmarks.contenders import CONTENDERS, Function, Runner
from benchmarks.workloads import Args
from tracejit.device_arrays import LEGACY_STREAM, DeviceArray, borrow, is_on_device, items_of
from tracejit.runtime.cuda import libraries, result_arrays


def _own_array(array: np.ndarray) -> Any:
    return result_arrays.to_device(array, DeviceArray(0, (0,), (1,), array.dtype, library="tracejit"))


def _cupy_array(array: np.ndarray) -> Any:
    import cupy

    return cupy.asarray(array)


def _tensor(array: np.ndarray) -> Any:
    import torch

    return torch.tensor(array, device="cuda")


ARRAYS = {"cupy": _cupy_array, "torch": _tensor, "own": _own_array}


def _mapped(move: Callable[[Any], Any], value: Any) -> Any:
    items = [_mapped(move, item) for item in items_of(value)]
    if not items:
        return move(value)
    return dict(zip(value, items)) if type(value) is dict else getattr(value, "_make", type(value))(items)


def _fetched(value: Any) -> Any:
    return result_arrays.to_host(borrow(value)) if is_on_device(value) else value


def _on_device(function: Function, args: Args, library: str) -> Runner:
    """The default stream is used by all, so waiting for it waits for the call."""
    placed = _mapped(lambda x: ARRAYS[library](x) if type(x) is np.ndarray else x, args)
    wait = partial(libraries.driver().cuStreamSynchronize, LEGACY_STREAM)

    def call() -> Any:
        result = function(*placed)
        wait()
        return result

    return Runner(call, lambda result: _mapped(_fetched, (result, placed)))


def ours(library: str, function: Function, args: Args) -> Runner:
    return _on_device(tracejit.jit(function, strict=True), args, library)


def _cupy(function: Function, args: Args) -> Runner:
    import cupy

    # The helpers that a program calls share its module, so they see CuPy too.
    def with_cupy(*placed: Any) -> Any:
        function.__globals__["np"] = cupy
        try:
            return function(*placed)
        finally:
            function.__globals__["np"] = np

    return _on_device(with_cupy, args, "cupy")


def _torch(function: Function, args: Args) -> Runner:
    import torch

    torch.compiler.reset()
    compiled = torch.compile(torch.compiler.wrap_numpy(function), dynamic=False)

    def on_cuda(*placed: Any) -> Any:
        with torch.device("cuda"):
            return compiled(*placed)

    return _on_device(on_cuda, args, "torch")


def _jax(function: Function, args: Args) -> Runner:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    if jax.default_backend() != "gpu":
        raise RuntimeError("this JAX has no GPU support")
    jax.config.update("jax_default_matmul_precision", "highest")  # or float32 products keep 10 bits
    return CONTENDERS["jax"](function, args)


PEERS = {"cupy": _cupy, "jax": _jax, "torch": _torch}


def release_memory() -> None:
    """Gives back what the allocators keep, since other processes share the GPU."""
    tracejit.release_memory()
    if cupy := sys.modules.get("cupy"):
        cupy.get_default_memory_pool().free_all_blocks()
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()
