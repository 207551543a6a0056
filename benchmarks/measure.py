"""Check and time one contender, in a process of its own."""

import faulthandler
import multiprocessing
import os
import statistics
import tempfile
import textwrap
import time
import warnings
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any, NamedTuple

import numpy as np

from benchmarks.compare import arrays, difference, snapshot
from benchmarks.contenders import CONTENDERS, PEERS, Function, Runner
from benchmarks.workloads import WORKLOADS, Args

MIN_SECONDS = 0.25
MIN_CALLS = 5
PATIENCE_SECONDS = 120
# Rounding errors build up over a whole program, so these multiply the tolerance of one operation.
SINGLE_SLACK, DOUBLE_SLACK = 10, 1000


class Case(NamedTuple):
    family: str
    name: str
    size: str

    def __str__(self) -> str:
        return "/".join(self)


class Measurement(NamedTuple):
    seconds: float | None = None  # the median warm call
    first_seconds: float | None = None  # the first call, which compiles
    fallback: str | None = None  # why the program ran as plain NumPy
    error: str | None = None  # why there is no time


class WrongResult(Exception):
    """A contender's result, or what it wrote to its arguments, is not NumPy's."""


def _as_arrays(values: Any) -> list[Any]:
    """A peer may give its own array type, or a 0-d array or a Python number for a NumPy scalar."""
    return [np.asarray(value) for value in (values if isinstance(values, tuple) else [values])]


def checked_call(contender: str, runner: Runner, function: Function, args: Args) -> float:
    """The time of one call, whose result and writes must be NumPy's."""
    expected_args = snapshot(args)
    start = time.perf_counter()
    returned = runner.call()
    elapsed = time.perf_counter() - start
    got: Any = runner.outcome(returned)
    want: Any = function(*expected_args), expected_args
    if contender in PEERS:
        got, want = [*map(_as_arrays, got)], [*map(_as_arrays, want)]
    single = any(array.dtype == np.float32 for array in arrays(want))
    for part, found, expected in zip(("result", "arguments"), got, want):
        if problem := difference(found, expected, SINGLE_SLACK if single else DOUBLE_SLACK):
            raise WrongResult(f"{part}: {problem}")
    return elapsed


def refill(args: Args, values: Args) -> None:
    """Put new values in the same arrays, which catches a result that was remembered."""
    for array, value in zip(arrays(args), arrays(values)):
        array[...] = value


def _measure(contender: str, case: Case) -> Measurement:
    workload = WORKLOADS[case.name]
    args = workload.arguments(case.size)
    runner = CONTENDERS[contender](workload.function, args)
    first = checked_call(contender, runner, workload.function, args)
    times: list[float] = []
    end = time.perf_counter() + MIN_SECONDS
    while len(times) < MIN_CALLS or time.perf_counter() < end:
        start = time.perf_counter()
        runner.call()
        times.append(time.perf_counter() - start)
    if contender != "jax":  # whose inputs are copies on the device
        refill(args, workload.arguments(case.size, seed=1))
        checked_call(contender, runner, workload.function, args)
    return Measurement(statistics.median(times), first, runner.fallback())


def _attempt(contender: str, case: Case, cache_directory: str) -> Measurement:
    os.environ.update(TRACEJIT_CACHE_DIR=cache_directory, TORCHINDUCTOR_CACHE_DIR=cache_directory)
    warnings.simplefilter("ignore")
    faulthandler.dump_traceback_later(PATIENCE_SECONDS, exit=True)  # also ends a hang in native code
    try:
        return _measure(contender, case)
    except Exception as error:
        return Measurement(error=textwrap.shorten(f"{type(error).__name__}: {error}", 200))
    finally:
        faulthandler.cancel_dump_traceback_later()


def measure_all(contender: str, cases: Iterable[Case]) -> Iterator[tuple[Case, Measurement]]:
    """The process starts with empty caches, and is gone before another contender's threads start.

    A case that kills it costs only that case: the rest run in a new one.
    """
    pending = list(cases)
    while pending:
        with (
            tempfile.TemporaryDirectory() as cache_directory,
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
        ):
            try:
                while pending:
                    case = pending.pop(0)
                    yield case, process.submit(_attempt, contender, case, cache_directory).result()
            except BrokenProcessPool:
                yield case, Measurement(error=f"it crashed, or gave no result in {PATIENCE_SECONDS} s")
