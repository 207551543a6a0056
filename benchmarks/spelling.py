"""Time each workload beside other spellings of the same computation.

A figure is the respelled program's time over the original's, so 1.00x is the aim, and a figure far from
it on either side shows that speed depends on spelling. A dash means that the spelling changes nothing in
that program. Each result is checked against NumPy first. The exit status is 1 if any is wrong or is
not compiled.
"""

import argparse
import statistics
import sys
from collections.abc import Sequence

import tracejit
from benchmarks.contenders import CONTENDERS, Function
from benchmarks.measure import WrongResult, checked_call, times_in_turns
from benchmarks.report import duration, table
from benchmarks.respellings import SPELLINGS, respelled, respelled_source
from benchmarks.workloads import SIZES, WORKLOADS, Args
from tracejit.comparison import snapshot


def _problem(function: Function, args: Args) -> str | None:
    """Why the function's time would mean nothing, if that is so."""
    runner = CONTENDERS["tracejit"](function, args)
    try:
        checked_call(False, runner, function, args)
    except WrongResult as error:
        return f"wrong {error}"
    return runner.fallback()


def _summary(name: str, summarise: Function, ratios: dict[str, list[float]]) -> list[str]:
    return [name, "", *(f"{summarise(found):.2f}x" if found else "-" for found in ratios.values())]


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.spelling", description=__doc__)
    parser.add_argument("-k", default="", metavar="TEXT", help="only programs with TEXT in family/name")
    parser.add_argument("--size", choices=SIZES, default="medium")
    parser.add_argument("--spellings", nargs="+", choices=SPELLINGS, default=list(SPELLINGS))
    parser.add_argument("--show", action="store_true", help="print the respelled source, and time nothing")
    options = parser.parse_args(argv)
    chosen = {f"{w.family}/{name}": w for name, w in WORKLOADS.items() if options.k in f"{w.family}/{name}"}
    if not chosen:
        parser.error(f"no program has {options.k!r} in its family/name")
    if options.show:
        for name, workload in chosen.items():
            for spelling in options.spellings:
                if source := respelled_source(workload.function, spelling):
                    print(f"# {name}, {spelling}\n{source}\n")
        return 0

    ratios: dict[str, list[float]] = {spelling: [] for spelling in options.spellings}
    rows, problems = [["Time over the original's", "original", *ratios]], []
    for name, workload in chosen.items():
        print(name, file=sys.stderr)
        args, original = workload.arguments(options.size), tracejit.jit(workload.function)
        cells, times = [], []
        for spelling, found in ratios.items():
            if (variant := respelled(workload.function, spelling)) is None:
                cells.append("-")
            elif problem := _problem(variant, snapshot(args)):
                cells.append("failed")
                problems.append(f"FAILED {name}, {spelling}: {problem}")
            else:
                usual, other = times_in_turns([original, tracejit.jit(variant)], args)
                times.append(usual)
                found.append(other / usual)
                cells.append(f"{other / usual:.2f}x")
        rows.append([name, duration(min(times, default=None)), *cells])
    summaries = {"geometric mean": statistics.geometric_mean, "lowest": min, "highest": max}
    rows += [_summary(name, summarise, ratios) for name, summarise in summaries.items()]
    print(table(rows), *problems, sep="\n")
    return int(bool(problems))


if __name__ == "__main__":
    sys.exit(main())
