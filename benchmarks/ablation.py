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
from benchmarks.workloads import SIZES, WORKLOADS
from tracejit.passes.pipeline import optional_passes
from tracejit.stages import Compiled, Lowered

ROUNDS, ROUND_SECONDS = 7, 0.002


def _without(lowered: Lowered, name: str) -> Compiled:
    with mock.patch.dict(os.environ, TRACEJIT_DISABLE_PASSES=name):
        return lowered.compile()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.ablation", description=__doc__)
    parser.add_argument("-k", default="", metavar="TEXT", help="only programs with TEXT in family/name")
    parser.add_argument("--size", choices=SIZES, default="medium")
    options = parser.parse_args()
    slowdowns: dict[str, dict[str, float]] = {name: {} for name in optional_passes()}
    for program, workload in WORKLOADS.items():
        if options.k not in f"{workload.family}/{program}":
            continue
        print(program, file=sys.stderr)
        args = workload.arguments(options.size)
        lowered = tracejit.jit(workload.function).lower(*args)
        usual = lowered.compile()
        number = max(int(ROUND_SECONDS / min(timeit.repeat(partial(usual, *args), number=1, repeat=2))), 1)
        for name, found in slowdowns.items():
            if (other := _without(lowered, name)).as_text() != usual.as_text():
                calls = partial(other, *args), partial(usual, *args)
                times = [[timeit.timeit(call, number=number) for call in calls] for _ in range(ROUNDS)]
                off, on = map(min, zip(*times))
                found[program] = off / on
    print(f"{'Without':28}{'programs':>9}{'mean':>8}{'worst':>10}")
    for name, found in slowdowns.items():
        worst = max(found, key=found.__getitem__, default=None)
        figures = (
            f"{statistics.geometric_mean(found.values()):7.2f}x{found[worst]:9.2f}x  {worst}" if worst else ""
        )
        print(f"{name:28}{len(found):9}{figures}")


if __name__ == "__main__":
    main()
