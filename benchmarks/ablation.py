"""Turn off each optional pass in turn, and report how much slower the workloads run.

Only programs whose optimised HLO changes are timed, in turns with the usual code.
"""

import argparse
import os
import statistics
import sys
from unittest import mock

import tracejit
from benchmarks.measure import times_in_turns
from benchmarks.probes import PROBES
from benchmarks.workloads import SIZES, WORKLOADS
from tracejit.passes.pipeline import optional_passes
from tracejit.stages import Compiled, Lowered


def _without(lowered: Lowered, name: str) -> Compiled:
    with mock.patch.dict(os.environ, TRACEJIT_DISABLE_PASSES=name):
        return lowered.compile()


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
        for name, found in slowdowns.items():
            if (other := _without(lowered, name)).as_text() != usual.as_text():
                on, off = times_in_turns([usual, other], args)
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
