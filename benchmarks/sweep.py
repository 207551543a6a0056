"""Time every supported NumPy name by itself, with and without `jit`.

Each case is checked against NumPy, and then the two take turns; a time is the best of those rounds.
Strided arguments are every second element along their last axis. A call that only gives a view, or that
takes no array, computes nothing from data and is left out. So is a dtype that NumPy refuses.
"""

import argparse
import itertools
import json
import re
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import tracejit
from benchmarks.measure import SLACK
from benchmarks.numpy_calls import CALLS, example
from benchmarks.report import duration
from tracejit.comparison import arrays, difference, snapshot
from tracejit.perturbation import perturbed

SIZES, DTYPES, LAYOUTS = (2000, 500_000), ("float32", "float64", "int64"), ("contiguous", "strided")
ROUNDS, ROUND_SECONDS = 5, 0.0005
FLOOR = 0.9
# These grow faster than their input, and take seconds at the large size.
MAX_SECONDS = 0.05


class Timing(NamedTuple):
    name: str
    size: int
    dtype: str
    layout: str
    numpy: float
    tracejit: float
    compiled: bool
    problem: str | None

    @property
    def ratio(self) -> float:
        return self.numpy / self.tracejit


def _strided(array: np.ndarray) -> np.ndarray:
    return np.repeat(array, 2, axis=-1)[..., ::2]


def _seconds(function: Callable[..., Any], args: Sequence[Any], calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        function(*args)
    return (time.perf_counter() - start) / calls


def measure(name: str, size: int, dtype: str, layout: str) -> Timing | None:
    function, args = example(name, size, dtype)
    make = _strided if layout == "strided" else np.copy
    plain, ours = [*map(make, args)], [*map(make, args)]
    try:
        start = time.perf_counter()
        want = function(*plain)
        once = time.perf_counter() - start
    except (TypeError, ValueError, AttributeError):  # the last for a name that this NumPy lacks
        return None
    results = list(arrays(want))
    if not args or (results and all(any(np.may_share_memory(r, a) for a in plain) for r in results)):
        return None
    jitted, want = tracejit.jit(function), snapshot(want)

    def rerun(version: Callable[..., Any]) -> tuple[Any, list[Any]]:
        copies = [*map(make, args)]
        return version(*copies), copies

    reruns = map(rerun, perturbed(jitted.lower, SLACK))
    problem = difference((jitted(*ours), ours), (want, plain), SLACK, reruns)
    calls, rounds = max(int(ROUND_SECONDS / once), 1), ROUNDS if once < MAX_SECONDS else 2
    times = [(_seconds(function, plain, calls), _seconds(jitted, ours, calls)) for _ in range(rounds)]
    best = map(min, zip(*times))
    return Timing(name, size, dtype, layout, *best, not jitted.cache_info().fallbacks, problem)


def report(timings: Sequence[Timing]) -> str:
    lines = []
    for t in sorted((t for t in timings if t.ratio < FLOOR or t.problem), key=lambda t: t.ratio):
        times = f"{duration(t.tracejit)} against {duration(t.numpy)}"
        note = t.problem or ("" if t.compiled else "runs as plain NumPy")
        lines.append(f"{t.ratio:5.2f}x  {t.name} {t.size} {t.dtype} {t.layout}: {times}  {note}")
    groups = [(f"{value}", [t for t in timings if value in t[1:4]]) for value in (*SIZES, *DTYPES, *LAYOUTS)]
    for label, group in (*groups, ("all", timings)):
        if ratios := [t.ratio for t in group]:
            slow = sum(ratio < FLOOR for ratio in ratios)
            mean = statistics.geometric_mean(ratios)
            lines.append(f"{label:12}{mean:6.2f}x NumPy; {slow} of {len(ratios)} cases below {FLOOR}x")
    return "\n".join(lines)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep", description=__doc__)
    parser.add_argument("-k", default="", metavar="PATTERN", help="only the names that match")
    parser.add_argument("--sizes", nargs="+", type=int, choices=SIZES, default=SIZES)
    parser.add_argument("--dtypes", nargs="+", choices=DTYPES, default=DTYPES)
    parser.add_argument("--layouts", nargs="+", choices=LAYOUTS, default=LAYOUTS)
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the measurements to FILE")
    options = parser.parse_args(argv)
    names = [name for name in CALLS if re.search(options.k, name)]
    timings = []
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        for done, name in enumerate(names, 1):
            print(f"{done}/{len(names)} {name}", file=sys.stderr)
            cases = itertools.product([name], options.sizes, options.dtypes, options.layouts)
            timings += filter(None, itertools.starmap(measure, cases))
    print(report(timings))
    if options.json:
        options.json.write_text(json.dumps([timing._asdict() for timing in timings], indent=1) + "\n")
    return int(any(timing.problem for timing in timings))


if __name__ == "__main__":
    sys.exit(main())
