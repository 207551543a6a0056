"""Check and time the workloads on a GPU, beside CuPy, JAX and torch.compile where they are installed.

Inputs are on the device beforehand, results are left there, and each timed call ends with a wait for the
GPU. CuPy and torch.compile get the NumPy source, and JAX a port. "of copy" is the bytes of the arguments
and results over tracejit's time, as a share of what a large copy within the device reaches. It only means
much for programs that read their data once. The exit status is 1 if tracejit fails or is wrong.
"""

import argparse
import os
import statistics
import sys
import warnings
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import Any

import numpy as np

import tracejit
from benchmarks.contenders import CONTENDERS, Function, Runner
from benchmarks.measure import checked_call, median_time
from benchmarks.report import duration
from benchmarks.workloads import SIZES, WORKLOADS, Args
from tracejit.comparison import arrays, snapshot
from tracejit.device_arrays import DeviceArray, borrow, is_on_device, items_of
from tracejit.runtime.cuda import result_arrays
from tracejit.runtime.cuda.queues import DeviceMemory, Queue

COPY_BYTES = 1 << 30
_OURS = DeviceArray(0, (0,), (1,), np.dtype(np.uint8), library="tracejit")


def _mapped(move: Callable[[Any], Any], value: Any) -> Any:
    items = [_mapped(move, item) for item in items_of(value)]
    if not items:
        return move(value)
    return dict(zip(value, items)) if type(value) is dict else getattr(value, "_make", type(value))(items)


def _fetched(value: Any) -> Any:
    return result_arrays.to_host(borrow(value)) if is_on_device(value) else value


def _on_device(function: Function, args: Args, put: Callable[[Any], Any]) -> Runner:
    """The default stream is used by all, so waiting for it waits for the call."""
    placed, queue = _mapped(lambda x: put(x) if type(x) is np.ndarray else x, args), Queue([])

    def call() -> Any:
        result = function(*placed)
        with queue:
            queue.wait()
        return result

    return Runner(call, lambda result: _mapped(_fetched, (result, placed)))


def _tracejit(function: Function, args: Args) -> Runner:
    return _on_device(tracejit.jit(function, strict=True), args, lambda x: result_arrays.to_device(x, _OURS))


def _cupy(function: Function, args: Args) -> Runner:
    import cupy

    # The helpers that a program calls share its module, so they see CuPy too.
    def with_cupy(*placed: Any) -> Any:
        function.__globals__["np"] = cupy
        try:
            return function(*placed)
        finally:
            function.__globals__["np"] = np

    return _on_device(with_cupy, args, cupy.asarray)


def _torch(function: Function, args: Args) -> Runner:
    import torch

    torch.compiler.reset()
    compiled = torch.compile(torch.compiler.wrap_numpy(function), dynamic=False)

    def on_cuda(*placed: Any) -> Any:
        with torch.device("cuda"):
            return compiled(*placed)

    return _on_device(on_cuda, args, lambda x: torch.tensor(x, device="cuda"))


def _jax(function: Function, args: Args) -> Runner:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    if jax.default_backend() != "gpu":
        raise RuntimeError("this JAX has no GPU support")
    return CONTENDERS["jax"](function, args)


PEERS = {"cupy": _cupy, "jax": _jax, "torch": _torch}


def copy_bandwidth(nbytes: int) -> float:
    """Bytes read and written in a second."""
    with Queue([]) as queue:
        source, target = DeviceMemory(queue, nbytes), DeviceMemory(queue, nbytes)

        def copy() -> None:
            queue.api.cuMemcpyDtoDAsync(target.pointer, source.pointer, nbytes, queue.stream)
            queue.wait()

        return 2 * nbytes / median_time(Runner(copy, lambda result: (result, ())))


def _seconds(name: str, function: Function, args: Args) -> float | None:
    try:
        runner = PEERS.get(name, _tracejit)(function, args)
        checked_call(name in PEERS, runner, function, args)
        return median_time(runner)
    except Exception as error:
        print(f"{name} {function.__name__}: {type(error).__name__}: {str(error)[:200]}", file=sys.stderr)
        return None


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("-k", default="", metavar="TEXT", help="only programs with TEXT in family/name")
    parser.add_argument("--size", choices=SIZES, default="large")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(filter(find_spec, PEERS)))
    options = parser.parse_args(argv)
    whole_array = {n: w for n, w in WORKLOADS.items() if w.family not in ("scalar", "slices")}
    chosen = {n: w for n, w in whole_array.items() if options.k in f"{w.family}/{n}"}
    if not chosen:
        parser.error(f"no program has {options.k!r} in its family/name")
    try:
        bandwidth = copy_bandwidth(COPY_BYTES)
    except tracejit.DeviceError as error:
        parser.error(str(error))
    print(f"copy bandwidth: {bandwidth / 1e9:.0f} GB/s")
    print(f"{'':28}{'tracejit':>12}{'of copy':>9}", *(f"{'vs ' + peer:>9}" for peer in options.peers))
    ratios: dict[str, list[float]] = {peer: [] for peer in options.peers}
    failures = 0
    for name, workload in chosen.items():
        function, args = workload.function, workload.arguments(options.size)
        with warnings.catch_warnings(action="ignore"):
            ours, *theirs = (_seconds(each, function, args) for each in ("tracejit", *options.peers))
            nbytes = sum(array.nbytes for array in arrays((args, function(*snapshot(args)))))
        if ours is None:
            failures += 1
            continue
        for peer, seconds in zip(options.peers, theirs):
            ratios[peer] += [seconds / ours] if seconds else []
        cells = (f"{seconds / ours:8.2f}x" if seconds else f"{'-':>9}" for seconds in theirs)
        print(f"{name:28}{duration(ours):>12}{nbytes / ours / bandwidth:9.0%}", *cells, flush=True)
    for peer, found in ratios.items():
        if found:
            print(f"vs {peer}: {statistics.geometric_mean(found):.2f}x in geometric mean over {len(found)}")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
