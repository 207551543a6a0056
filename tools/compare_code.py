"""Shows how the optimised HLO and the machine code of the benchmark programs differ between two commits.

    python -m tools.compare_code main            # main against the working tree
    python -m tools.compare_code v1 v2 --diff    # two commits, with the lines that differ

Both compilers get the working tree's programs. The exit status is 1 if anything differs.
"""

import argparse
import difflib
import io
import json
import os
import re
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from benchmarks.workloads import SIZES, WORKLOADS

ROOT = Path(__file__).parents[1]
FORMS = ("hlo", "code")
Listing = dict[str, str]  # a program's text in each form


def renumbered(hlo: str) -> str:
    """Numbers the names in order of appearance, so that only a change of structure shows."""
    names: dict[str, str] = {}
    return re.sub(r"%[\w.-]+", lambda name: names.setdefault(name[0], f"%{len(names)}"), hlo)


def listing(name: str, size: str, arch: str | None) -> Listing:
    import tracejit  # of the commit that this process was started for

    workload = WORKLOADS[name]
    try:
        compiled = tracejit.jit(workload.function).lower(*workload.arguments(size)).compile(arch)
    except tracejit.CompileError as error:
        return dict.fromkeys(FORMS, f"not compiled: {error}")
    return {"hlo": renumbered(compiled.as_text()), "code": compiled.assembly()}


def unpacked(commit: str | None, folder: Path) -> Path:
    """A folder that holds the commit's package. None stands for the working tree."""
    if commit is None:
        return ROOT
    archive = subprocess.check_output(["git", "archive", commit, "tracejit"], cwd=ROOT)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    return folder


def start_compiling(package_folder: Path, names: list[str], size: str, arch: str | None) -> subprocess.Popen:
    script = (
        "import json, sys; from tools.compare_code import listing\n"
        f"json.dump({{name: listing(name, {size!r}, {arch!r}) for name in {names!r}}}, sys.stdout)"
    )
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(package_folder), str(ROOT)]),
        "TRACEJIT_CACHE_MB": "0",
    }
    return subprocess.Popen([sys.executable, "-P", "-c", script], env=environment, stdout=subprocess.PIPE)


def listings(
    commits: list[str | None], names: list[str], size: str, arch: str | None
) -> list[dict[str, Listing]]:
    with tempfile.TemporaryDirectory() as scratch:
        folders = [unpacked(commit, Path(scratch, str(number))) for number, commit in enumerate(commits)]
        compilers = [start_compiling(folder, names, size, arch) for folder in folders]
        outputs = [compiler.communicate()[0] for compiler in compilers]
    if any(compiler.returncode for compiler in compilers):
        sys.exit("a compiler failed: see its error above")
    return [json.loads(output) for output in outputs]


def report(before: dict[str, Listing], after: dict[str, Listing], with_lines: bool) -> list[str]:
    """A line for each form of each program that has changed, and if asked the lines that differ."""
    lines = []
    for name in before:
        for form in FORMS:
            old, new = before[name][form].splitlines(), after[name][form].splitlines()
            if old != new:
                lines.append(f"{name}: {form} differs ({len(old)} -> {len(new)} lines)")
                if with_lines:
                    lines += difflib.unified_diff(old, new, "before", "after", lineterm="")
    return lines


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("before", help="a commit")
    parser.add_argument("after", nargs="?", help="a commit; by default the working tree")
    parser.add_argument("-k", default="", help="only the programs whose name or family matches this pattern")
    parser.add_argument("--size", choices=SIZES, default="medium")
    parser.add_argument("--arch", help="compile for a GPU, such as sm_90; none is needed")
    parser.add_argument("--diff", action="store_true", help="show the lines that differ")
    options = parser.parse_args(arguments)
    names = [name for name, each in WORKLOADS.items() if re.search(options.k, f"{each.family}/{name}")]
    if not names:
        parser.error(f"no program matches {options.k!r}")
    before, after = listings([options.before, options.after], names, options.size, options.arch)
    same = sum(before[name] == after[name] for name in names)
    print(*report(before, after, options.diff), f"{same} of {len(names)} programs are unchanged", sep="\n")
    return 0 if same == len(names) else 1


if __name__ == "__main__":
    sys.exit(main())
