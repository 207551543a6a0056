"""Check tracejit's results on the workloads, and time it beside NumPy and its peers.

Each contender runs alone in a new process, with empty caches. Its first call is checked against
NumPy, and so is a last one on new values. JAX runs a port of each program, on inputs that are already
on its device. Numba (plain njit, and with parallel=True) and torch.compile get the NumPy source
unchanged. A program that a peer refuses, gets wrong or hangs on has no time for that peer. A program
that tracejit does not compile is marked, and counts in the means at the speed of its fallback.
"vs numpy" is NumPy's time over tracejit's, and "best" is the fastest other contender on each case. A
process's very first call also loads its compiler. The exit status is 1 if tracejit fails or is wrong
on any program.
"""

import argparse
import json
import sys
import threading
from collections.abc import Callable, Collection, Sequence
from importlib.util import find_spec
from pathlib import Path

from benchmarks.contenders import PEERS, package
from benchmarks.held_out import HELD_OUT
from benchmarks.measure import Case, measure_all
from benchmarks.report import Results, duration, report
from benchmarks.workloads import SIZES, WORKLOADS


def _list_of(choices: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        words = list(dict.fromkeys(text.replace(",", " ").split()))
        for word in words:
            if word not in choices:
                raise argparse.ArgumentTypeError(f"{word!r} is not one of {', '.join(choices)}")
        return words

    return parse


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("-k", default="", metavar="TEXT", help="only cases with TEXT in family/name/size")
    parser.add_argument("--sizes", type=_list_of(SIZES), default=SIZES, help=f"any of {','.join(SIZES)}")
    parser.add_argument(
        "--peers",
        type=_list_of(PEERS),
        default=[peer for peer in PEERS if find_spec(package(peer))],
        help=f"any of {','.join(PEERS)}, or '' for none (default: those installed)",
    )
    parser.add_argument(
        "--patience", type=float, default=60, metavar="SECONDS", help="the limit for one case (default: 60)"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the measurements to FILE")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="also draw the families' means, as SVG")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(argv)
    sizes = sorted(options.sizes, key=SIZES.index)
    cases = {Case(w.family, name, size): w for name, w in (WORKLOADS | HELD_OUT).items() for size in sizes}
    cases = {case: workload for case, workload in cases.items() if options.k in str(case)}
    if not cases:
        parser.error(f"no case of the chosen sizes has {options.k!r} in its family/name/size")
    if missing := [peer for peer in options.peers if not find_spec(package(peer))]:
        parser.error(f"not installed: {', '.join(missing)}")
    if not 0 < options.patience <= threading.TIMEOUT_MAX:
        parser.error(f"--patience must be a positive number of seconds, not {options.patience}")
    for path in filter(None, [options.json, options.chart]):
        if path.is_dir() or not path.parent.is_dir():
            parser.error(f"{path} is not a file in a directory that exists")
    if options.chart:
        from benchmarks.chart import draw  # needs Matplotlib, whose absence should show before the wait

    results: Results = {}
    for contender in ["tracejit", "numpy", *options.peers]:
        results[contender] = {}
        for done, (case, measurement) in enumerate(measure_all(contender, cases, options.patience), 1):
            results[contender][case] = measurement
            outcome = measurement.error or duration(measurement.seconds)
            note = ", not compiled" if measurement.fallback else ""
            print(f"{contender} {done}/{len(cases)} {case}: {outcome}{note}", file=sys.stderr)
    print(report(results))
    if options.json:
        plain = {name: {str(case): m._asdict() for case, m in rows.items()} for name, rows in results.items()}
        options.json.write_text(json.dumps(plain, indent=1) + "\n")
    if options.chart:
        draw(results, options.chart)
    return int(any(measurement.error for measurement in results["tracejit"].values()))


if __name__ == "__main__":
    sys.exit(main())
