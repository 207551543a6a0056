"""Check and time the workloads on a GPU, beside CuPy, JAX and torch.compile where they are installed.

Each timed call ends with a wait for the GPU. CuPy and torch.compile get the NumPy source, and JAX a port. A
peer whose result is not NumPy's is still timed, and marked with a star. "of copy" is the bytes of the
arguments and results over tracejit's time, as a share of what a large copy within the device reaches. It only
means much for programs that read their data once. The exit status is 1 if tracejit fails or is wrong.
"""

import argparse
import multiprocessing
import signal
import statistics
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple

import tracejit
from benchmarks import gpu_contenders
from benchmarks.contenders import Runner
from benchmarks.gpu_contenders import ARRAYS, PEERS
from benchmarks.measure import Reference, median_time
from benchmarks.report import duration, table
from benchmarks.workloads import HUGE, SIZES, WORKLOADS
from tracejit.comparison import arrays
from tracejit.runtime.cuda.device import current_ordinal, device
from tracejit.runtime.cuda.queues import DeviceMemory, Queue

COPY_BYTES = 1 << 30
SECONDS = 0.1  # of warm calls


class OutOfPatience(BaseException):
    """No compiler takes it for an error of its own."""


class Race(NamedTuple):
    """One program's results. Tracejit's entries are named "on cupy" and so on, after their arrays."""

    name: str
    nbytes: int
    seconds: dict[str, float]
    problems: dict[str, str]


def copy_bandwidth(nbytes: int) -> float:
    """Bytes read and written in a second."""
    with Queue([]) as queue:
        source, target = DeviceMemory(queue, nbytes), DeviceMemory(queue, nbytes)

        def copy() -> None:
            queue.api.cuMemcpyDtoDAsync(target.pointer, source.pointer, nbytes, queue.stream)
            queue.wait()

        return 2 * nbytes / median_time(Runner(copy, lambda result: (result, ())), SECONDS)


@contextmanager
def _within(seconds: int) -> Iterator[None]:
    def give_up(*_: Any) -> None:
        raise OutOfPatience(f"no result in {seconds} s")

    before = signal.signal(signal.SIGALRM, give_up)
    signal.alarm(seconds)
    try:
        yield
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, before)


def _prepared(name: str, size: str, options: argparse.Namespace) -> tuple[Race, dict[str, Runner]]:
    """Compiles and checks each contender."""
    function, args = WORKLOADS[name].function, WORKLOADS[name].arguments(size)
    makers = {f"on {library}": partial(gpu_contenders.ours, library) for library in options.arrays}
    makers |= {peer: PEERS[peer] for peer in options.peers}
    reference, nbytes, runners, problems = Reference(function, args), 0, {}, {}
    for contender, make in makers.items():
        try:
            runner = make(function, args)
            with _within(options.patience):
                returned = runner.call()
            runners[contender], outcome = runner, runner.outcome(returned)
            nbytes = nbytes or sum(array.nbytes for array in arrays(outcome))
            if problem := reference.difference(contender in PEERS, outcome):
                problems[contender] = problem
        except (Exception, OutOfPatience) as error:
            problems[contender] = f"{type(error).__name__}: {' '.join(str(error).split())[:150]}"
        gpu_contenders.release_memory()
    return Race(name, nbytes, {}, problems), runners


def _timed(race: Race, runners: dict[str, Runner]) -> Race:
    for contender, runner in runners.items():
        race.seconds[contender] = median_time(runner, SECONDS)
        gpu_contenders.release_memory()
    return race


def _race(
    name: str, size: str, options: argparse.Namespace, ready: threading.Barrier, turn: AbstractContextManager
) -> Race:
    """Waits until the other processes are ready too, and is then timed while they are idle."""
    with warnings.catch_warnings(action="ignore"), device(current_ordinal()):
        try:
            prepared = _prepared(name, size, options)
        finally:
            ready.wait()
        with turn:
            return _timed(*prepared)


def _races(names: Sequence[str], options: argparse.Namespace) -> Iterator[list[Race]]:
    """The races at each size."""
    if options.jobs == 1:
        alone = threading.Barrier(1), threading.Lock()
        yield from ([_race(name, size, options, *alone) for name in names] for size in options.sizes)
        return
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(options.jobs, context) as processes:
        for size in options.sizes:
            races: list[Race] = []
            for first in range(0, len(names), options.jobs):
                wave = names[first : first + options.jobs]
                shared = {"ready": manager.Barrier(len(wave)), "turn": manager.Lock()}
                races += processes.map(partial(_race, size=size, options=options, **shared), wave)
            yield races


def _report(size: str, races: Sequence[Race], ours: Sequence[str], peers: list[str], bandwidth: float) -> str:
    """The ratios are to the first of `ours`."""
    ratios: dict[str, list[float]] = {peer: [] for peer in (*peers, *["best"] * (len(peers) > 1))}
    rows = [[size, *ours, "of copy", *(f"vs {peer}" for peer in ratios)]]
    for name, nbytes, seconds, problems in races:
        if not (own := seconds.get(ours[0])):
            continue
        theirs = {peer: seconds[peer] / own for peer in peers if peer in seconds}
        theirs |= {"best": min(theirs.values())} if theirs and "best" in ratios else {}
        for peer, ratio in theirs.items():
            ratios[peer].append(ratio)
        cells = (f"{'*' * (x in problems)}{theirs[x]:.2f}x" if x in theirs else "-" for x in ratios)
        times = (duration(seconds.get(each)) for each in ours)
        rows.append([name, *times, f"{nbytes / own / bandwidth:.0%}", *cells])
    means = (f"{statistics.geometric_mean(x):.2f}x ({len(x)})" if x else "-" for x in ratios.values())
    rows.append(["geometric mean (programs)", *[""] * (len(ours) + 1), *means])
    notes = (f"{race.name}, {who}: {problem}" for race in races for who, problem in race.problems.items())
    return "\n".join([table(rows), *notes])


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    libraries = list(filter(find_spec, ("cupy", "torch"))) or ["own"]
    parser.add_argument(
        "-k", nargs="+", default=[""], metavar="TEXT", help="programs with TEXT in family/name"
    )
    parser.add_argument("--sizes", nargs="+", choices=(*SIZES, HUGE), default=["large", HUGE])
    parser.add_argument(
        "--arrays", nargs="+", choices=ARRAYS, default=libraries, help="what tracejit is given"
    )
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(filter(find_spec, PEERS)))
    parser.add_argument("--jobs", type=int, default=1, help="processes that compile and check at one time")
    parser.add_argument("--patience", type=int, default=120, help="seconds that a first call may take")
    options = parser.parse_args(argv)
    whole_array = {n: w.family for n, w in WORKLOADS.items() if w.family not in ("scalar", "slices")}
    names = [n for n, family in whole_array.items() if any(text in f"{family}/{n}" for text in options.k)]
    if not names:
        parser.error(f"no program has any of {options.k} in its family/name")
    try:
        bandwidth = copy_bandwidth(COPY_BYTES)
    except tracejit.DeviceError as error:
        parser.error(str(error))
    print(f"copy bandwidth: {bandwidth / 1e9:.0f} GB/s")
    ours, has_failed = [f"on {library}" for library in options.arrays], False
    for races, size in zip(_races(names, options), options.sizes):
        print(_report(size, races, ours, options.peers, bandwidth), flush=True)
        has_failed |= any(each in race.problems for race in races for each in ours)
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
