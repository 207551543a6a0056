"""Time each workload's first call in a new process: with an empty disk cache, with a warm one, and in JAX.

A time is that of the first call less a later one, at the small size, and is the least over the repeats.
Importing the library is timed apart. JAX's inputs are already on its device, so its back end has started.
Python's bytecode is cached, as it is for an installed package. The exit status is 1 if a warm call
compiled or fell back.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from benchmarks.contenders import CONTENDERS
from benchmarks.workloads import WORKLOADS


class Timing(NamedTuple):
    first_call: float
    importing: float
    missed: bool  # it loaded Numba to compile, or fell back


def probe(contender: str, name: str) -> None:
    """Runs in the new process."""
    workload, start = WORKLOADS[name], time.perf_counter()
    import_module(contender)
    importing = time.perf_counter() - start
    runner, calls = CONTENDERS[contender](workload.function, workload.arguments("small")), []
    for _ in range(2):
        start = time.perf_counter()
        runner.call()
        calls.append(time.perf_counter() - start)
    print(
        json.dumps(Timing(calls[0] - calls[1], importing, "numba" in sys.modules or bool(runner.fallback())))
    )


def _in_new_process(contender: str, name: str, cache: str, bytecode: str) -> Timing:
    environment = os.environ | {"PYTHONPYCACHEPREFIX": bytecode, "PYTHONDONTWRITEBYTECODE": ""}
    code = (
        "import os; from benchmarks.first_call import probe;"
        f"os.environ.update(TRACEJIT_CACHE_DIR={cache!r}, TRACEJIT_CACHE_MB='');"
        f"probe({contender!r}, {name!r})"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", code], env=environment, cwd=Path(__file__).parents[1]
    )
    return Timing(*json.loads(output.splitlines()[-1]))


def _measure(name: str, with_jax: bool, repeats: int, bytecode: str) -> dict[str, Timing]:
    runs: dict[str, list[Timing]] = {}
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as cache:
            for column in ["cold", "warm", *["jax"] * with_jax]:
                contender = "jax" if column == "jax" else "tracejit"
                runs.setdefault(column, []).append(_in_new_process(contender, name, cache, bytecode))
    return {column: min(timings) for column, timings in runs.items()}


def _print_row(label: str, seconds: dict[str, float]) -> None:
    share = f"{seconds['warm'] / seconds['jax']:10.2f}" if "jax" in seconds else ""
    print(f"{label:28}", *(f"{each * 1e3:9.1f}" for each in seconds.values()), share, flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.first_call", description=__doc__)
    parser.add_argument("-k", default="", metavar="TEXT", help="only workloads with TEXT in family/name")
    parser.add_argument(
        "--repeats", type=int, default=2, choices=range(1, 10), metavar="N", help="default: 2"
    )
    options = parser.parse_args()
    names = [name for name, workload in WORKLOADS.items() if options.k in f"{workload.family}/{name}"]
    if with_jax := find_spec("jax") is not None:
        names = [name for name in names if name in import_module("benchmarks.jax_ports").PORTS]
    if not names:
        parser.error(f"no workload{' with a JAX port' * with_jax} has {options.k!r} in its family/name")

    rows = []
    print(f"{'milliseconds':28} {'cold':>9} {'warm':>9}", f"{'jax':>9} {'warm/jax':>10}" * with_jax)
    with tempfile.TemporaryDirectory() as bytecode:
        _measure(names[0], with_jax, 1, bytecode)
        for name in names:
            rows.append(row := _measure(name, with_jax, options.repeats, bytecode))
            _print_row(name, {column: timing.first_call for column, timing in row.items()})
    _print_row("median", {c: statistics.median(row[c].first_call for row in rows) for c in rows[0]})
    _print_row("importing, median", {c: statistics.median(row[c].importing for row in rows) for c in rows[0]})
    return int(any(row["warm"].missed for row in rows))


if __name__ == "__main__":
    sys.exit(main())
