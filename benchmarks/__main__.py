"""Check tracejit's results on the workloads, and time it beside NumPy and its peers.

JAX runs a port of each program. Numba and torch.compile get the NumPy source unchanged; a program
that a peer refuses or gets wrong has no time for that peer. A program that tracejit does not
compile is marked, and counts in the means at the speed of its fallback. "vs numpy" is NumPy's time
over tracejit's. A process's very first call also loads its compiler. The exit status is 1 if tracejit
fails or is wrong on any program.
"""

import argparse
import json
import sys
from collections.abc import Callable, Collection, Sequence
from importlib.util import find_spec
from pathlib import Path

from benchmarks.contenders import PEERS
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
        default=[peer for peer in ("jax", "numba") if find_spec(peer)],
        help=f"any of {','.join(PEERS)}, or '' for none (default: those installed, except torch)",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the measurements to FILE")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(argv)
    cases = [Case(w.family, name, size) for name, w in WORKLOADS.items() for size in options.sizes]
    cases = [case for case in cases if options.k in str(case)]
    if not cases:
        parser.error(f"no case of the chosen sizes has {options.k!r} in its family/name/size")
    if missing := [peer for peer in options.peers if not find_spec(peer)]:
        parser.error(f"not installed: {', '.join(missing)}")
    if options.json and (options.json.is_dir() or not options.json.parent.is_dir()):
        parser.error(f"{options.json} is not a file in a directory that exists")

    results: Results = {}
    for contender in ["tracejit", "numpy", *options.peers]:
        results[contender] = {}
        for done, (case, measurement) in enumerate(measure_all(contender, cases), 1):
            results[contender][case] = measurement
            outcome = measurement.error or duration(measurement.seconds)
            note = ", not compiled" if measurement.fallback else ""
            print(f"{contender} {done}/{len(cases)} {case}: {outcome}{note}", file=sys.stderr)
    print(report(results))
    if options.json:
        plain = {name: {str(case): m._asdict() for case, m in rows.items()} for name, rows in results.items()}
        options.json.write_text(json.dumps(plain, indent=1) + "\n")
    return int(any(measurement.error for measurement in results["tracejit"].values()))


if __name__ == "__main__":
    sys.exit(main())
