"""Turn off each optional pass in turn, and report how much slower the workloads run.

Only programs whose optimised HLO changes are timed, in turns with the usual code.
"""

import argparse
import os
import statistics
import sys
import timeit
from functools import partial
from unittest import mock

import tracejit
from benchmarks.probes import PROBES
from benchmarks.workloads import SIZES, WORKLOADS
from tracejit.comparison import snapshot
from tracejit.passes.pipeline import optional_passes
from tracejit.stages import Compiled, Lowered

ROUNDS, ROUND_SECONDS = 7, 0.002


def _without(lowered: Lowered, name: str) -> Compiled:
    with mock.patch.dict(os.environ, TRACEJIT_DISABLE_PASSES=name):
        return lowered.compile()


def _seconds(code: Compiled, args: tuple[object, ...], number: int) -> float:
    """On a copy, since a program that converges in place would leave its rival nothing to do."""
    return timeit.timeit(partial(code, *snapshot(args)), number=number)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.ablation", description=__doc__)
    parser.add_argument("-k", default="", metavar="TEXT", help="only programs with TEXT in family/name")
    parser.add_argument("--size", choices=SIZES, default="medium")
    parser.add_argument("--passes", nargs="+", choices=optional_passes(), default=optional_passes())
    options = parser.parse_args()
    slowdowns: dict[str, dict[str, float]] = {name: {} for name in options.passes}
    for program, workload in (WORKLOADS | PROBES).items():
        if options.k not in f"{workload.family}/{program}":
            continue
        print(program, file=sys.stderr)
        args = workload.arguments(options.size)
        lowered = tracejit.jit(workload.function).lower(*args)
        usual = lowered.compile()
        number = max(int(ROUND_SECONDS / min(_seconds(usual, args, 1) for _ in range(2))), 1)
        for name, found in slowdowns.items():
            if (other := _without(lowered, name)).as_text() != usual.as_text():
                times = [[_seconds(code, args, number) for code in (other, usual)] for _ in range(ROUNDS)]
                off, on = map(min, zip(*times))
                found[program] = off / on
                print(f"  without {name}: {off / on:.2f}x", file=sys.stderr)
    print(f"{'Without':28}{'programs':>9}{'mean':>9}{'worst':>10}")
    for name, found in slowdowns.items():
        worst = max(found, key=found.__getitem__, default=None)
        figures = (
            f"{statistics.geometric_mean(found.values()):7.2f}x{found[worst]:9.2f}x  {worst}" if worst else ""
        )
        print(f"{name:28}{len(found):9} {figures}")


if __name__ == "__main__":
    main()
