"""Measure what a call costs beyond its arithmetic: overhead, memory traffic, scratch and peak memory."""

import argparse
import statistics
import timeit
import tracemalloc
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

import tracejit
from benchmarks.workloads import WORKLOADS
from tracejit.comparison import snapshot
from tracejit.settings import thread_count

STREAM_LENGTH = 20_000_000
STREAMS: dict[str, Callable[..., Any]] = {
    "x.copy()": lambda x, y: x.copy(),
    "2 * x + y": lambda x, y: 2 * x + y,
    "y += x": lambda x, y: y.__iadd__(x),
    "((x - y) ** 2).sum()": lambda x, y: ((x - y) ** 2).sum(),
}


def _best(call: Callable[[], Any], number: int = 1, repeat: int = 9) -> float:
    return min(timeit.repeat(call, number=number, repeat=repeat)) / number


def overhead() -> Iterator[str]:
    """`a * x + y` on 16 elements."""

    def axpy(a: float, x: Any, y: Any) -> Any:
        return a * x + y

    x, y, jitted = np.ones(16), np.ones(16), tracejit.jit(axpy)
    for a in np.linspace(0, 9, 1000).tolist():
        jitted(a, x, y)
    plain, ours = (_best(partial(function, 2.0, x, y), 20_000) for function in (axpy, jitted))
    yield f"a * x + y on 16 elements: {ours * 1e9:.0f} ns, NumPy {plain * 1e9:.0f} ns, {plain / ours:.2f}x"
    yield f"compilations for 1,000 values of a: {jitted.cache_info().misses}"


def bandwidth() -> Iterator[str]:
    """Bytes read and written, beside a copy that is split between the same number of threads."""
    x, y, threads = np.ones(STREAM_LENGTH), np.ones(STREAM_LENGTH), thread_count()
    targets, sources = np.array_split(y, threads), np.array_split(x, threads)
    with ThreadPoolExecutor(threads) as pool:
        copy = 2 * x.nbytes / _best(lambda: list(pool.map(np.copyto, targets, sources)))
    yield f"copy on {threads} threads: {copy / 1e9:.1f} GB/s"
    for text, function in STREAMS.items():
        compiled = tracejit.jit(function).lower(x, y).compile()
        speed = compiled.cost_analysis().bytes_accessed / _best(partial(compiled, x, y))
        scratch = compiled.memory_analysis().temp_bytes
        yield f"{text}: {speed / 1e9:.1f} GB/s, {speed / copy:.0%} of the copy, {scratch:,} bytes of scratch"


def _traced_peak(call: Callable[[], Any]) -> int:
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def peak_memory() -> Iterator[str]:
    """NumPy's peak is tracemalloc's. Ours is the compiled program's results and scratch."""
    shares = {}
    for name, workload in WORKLOADS.items():
        if workload.family != "scalar":  # whose plain runs take minutes under tracemalloc
            args = workload.arguments("medium")
            memory = tracejit.jit(workload.function).lower(*args).compile().memory_analysis()
            plain = _traced_peak(partial(workload.function, *snapshot(args)))
            shares[name] = max(memory.output_bytes + memory.temp_bytes, 1) / plain
    for name in (name for name, share in shares.items() if share > 1):
        yield f"{name} takes {shares[name]:.2f}x NumPy's peak memory"
    median, most = statistics.median(shares.values()), max(shares.values())
    yield f"peak memory over NumPy's, {len(shares)} programs: median {median:.2f}x, at most {most:.2f}x"


MEASURES = {measure.__name__: measure for measure in (overhead, bandwidth, peak_memory)}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.resources", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=MEASURES, default=MEASURES)
    for name in parser.parse_args().only:
        for line in MEASURES[name]():
            print(line, flush=True)


if __name__ == "__main__":
    main()
