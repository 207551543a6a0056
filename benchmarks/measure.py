"""Check and time one contender, in a process of its own."""

import faulthandler
import multiprocessing
import os
import statistics
import tempfile
import textwrap
import time
import timeit
import warnings
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import cached_property, partial
from itertools import tee
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.contenders import CONTENDERS, PEERS, Function, Runner
from benchmarks.workloads import Args, Workload
from tracejit import jit
from tracejit.comparison import arrays, difference, snapshot
from tracejit.perturbation import perturbed

MIN_SECONDS = 0.25
MIN_CALLS = 5
MAX_SECONDS = 3  # of warm calls, after which fewer than MIN_CALLS will do
ROUNDS, ROUND_SECONDS = 7, 0.002  # for functions that are timed in turns
HANG_LOG = "hang.txt"  # empty unless the process was ended for taking too long
SLACK = 10  # that of `tracejit.testing.check`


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


class Reference:
    """What NumPy gives for the arguments as they are now. It is worked out when it is first needed."""

    def __init__(self, function: Function, args: Args) -> None:
        self._function, self._args = function, snapshot(args)
        self._reruns: Iterator[tuple[Any, Args]] = map(self._outcome, perturbed(jit(function).lower, SLACK))

    def _outcome(self, version: Function) -> tuple[Any, Args]:
        copies = snapshot(self._args)
        return version(*copies), copies

    @cached_property
    def _wanted(self) -> tuple[Any, Args]:
        return self._outcome(self._function)

    def difference(self, is_peer: bool, outcome: tuple[Any, Args]) -> str | None:
        def parts(each: tuple[Any, Args]) -> dict[str, Any]:
            return dict(zip(("result", "arguments"), map(_as_arrays, each) if is_peer else each))

        self._reruns, reruns = tee(self._reruns)
        return difference(parts(outcome), parts(self._wanted), SLACK, map(parts, reruns))


def checked_call(is_peer: bool, runner: Runner, function: Function, args: Args) -> float:
    """The time of one call, whose result and writes must be NumPy's."""
    reference = Reference(function, args)
    start = time.perf_counter()
    returned = runner.call()
    elapsed = time.perf_counter() - start
    if problem := reference.difference(is_peer, runner.outcome(returned)):
        raise WrongResult(problem)
    return elapsed


def _refill(args: Args, values: Args) -> None:
    """Put new values in the same arrays, which catches a result that was remembered."""
    for array, value in zip(arrays(args), arrays(values)):
        array[...] = value


def median_time(runner: Runner, seconds: float) -> float:
    times: list[float] = []
    began = time.perf_counter()
    while time.perf_counter() - began < (MAX_SECONDS if len(times) < MIN_CALLS else seconds):
        start = time.perf_counter()
        runner.call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def times_in_turns(functions: Sequence[Function], args: Args) -> list[float]:
    """Each function's best time for a call. They take turns, so that a slow spell affects them alike."""

    def seconds(function: Function, calls: int) -> float:
        # On a copy, since a program that converges in place would leave its rival nothing to do.
        return timeit.timeit(partial(function, *snapshot(args)), number=calls) / calls

    calls = max(int(ROUND_SECONDS / min(seconds(functions[0], 1) for _ in range(2))), 1)
    rounds = [[seconds(function, calls) for function in functions] for _ in range(ROUNDS)]
    return [min(times) for times in zip(*rounds)]


def measure(contender: str, workload: Workload, size: str) -> Measurement:
    args = workload.arguments(size)
    runner = CONTENDERS[contender](workload.function, args)
    first = checked_call(contender in PEERS, runner, workload.function, args)
    warm = median_time(runner, MIN_SECONDS)
    if contender != "jax":  # whose inputs are copies on the device
        _refill(args, workload.arguments(size, seed=1))
        checked_call(contender in PEERS, runner, workload.function, args)
    return Measurement(warm, first, runner.fallback())


def _attempt(contender: str, workload: Workload, size: str, caches: str, patience: float) -> Measurement:
    os.environ.update(TRACEJIT_CACHE_DIR=caches, TRACEJIT_CACHE_MB="", TORCHINDUCTOR_CACHE_DIR=caches)
    warnings.simplefilter("ignore")
    with Path(caches, HANG_LOG).open("w") as log:
        faulthandler.dump_traceback_later(patience, file=log, exit=True)  # ends a native hang too
        try:
            return measure(contender, workload, size)
        except Exception as error:
            return Measurement(error=textwrap.shorten(f"{type(error).__name__}: {error}", 200))
        finally:
            faulthandler.cancel_dump_traceback_later()


def measure_all(
    contender: str, cases: Mapping[Case, Workload], patience: float
) -> Iterator[tuple[Case, Measurement]]:
    """The process starts with empty caches, and is gone before another contender's threads start.

    A case that kills it, or outlasts `patience` seconds, costs only that program's remaining sizes:
    the other programs run in a new process.
    """
    pending = list(cases)
    while pending:
        with (
            tempfile.TemporaryDirectory() as caches,
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
        ):
            try:
                while pending:
                    case = pending.pop(0)
                    job = process.submit(_attempt, contender, cases[case], case.size, caches, patience)
                    yield case, job.result()
            except BrokenProcessPool:
                hung = any(log.stat().st_size for log in Path(caches).glob(HANG_LOG))
                cause = f"no result in {patience:g} s" if hung else "its process crashed"
                yield case, Measurement(error=cause)
                while pending and pending[0].name == case.name:
                    yield pending.pop(0), Measurement(error=f"not tried after size {case.size}: {cause}")
