"""Whole programs do what NumPy does, with any optional pass turned off, on the CPU and on emulated CUDA.

Some fail late, after their writes, and some share their arguments with another writer.

    python -m tests.trust.test_programs FIRST LAST

runs the programs with those seeds, and prints each one that disagrees. It also fails if too few compile.
With `TRACEJIT_TEST_GPU=1`, all of those run on the GPU.
"""

import math
import os
import random
import re
import sys
import traceback
import warnings
from collections import Counter
from typing import NamedTuple

import numpy as np
import pytest

import tracejit
from tests.cuda import gpu
from tests.cuda.doubles import stand_in
from tests.rules import harness
from tests.tracing.control import loop_programs
from tests.trust import array_programs, looks, writers
from tests.trust.guards import guarding_results
from tracejit.passes import pipeline

MAX_WATCHED = 6000  # elements, each on a page of its own
MIN_COMPILED = 0.6  # the share of programs that compiled code must run to the end


class Case(NamedTuple):
    source: str
    args: tuple
    disabled: str  # the pass to turn off, if any
    device: str
    is_shared: bool  # whether another writer uses the arguments too


def drawn(seed):
    rng = random.Random(seed)
    if seed % 3:
        source, args = array_programs.source(rng, seed), array_programs.arguments(seed)
    else:
        source, args = loop_programs.source(rng), loop_programs.arguments(seed)
    disabled = rng.choice(pipeline.optional_passes()) if rng.random() < 0.5 else ""
    source = with_a_check(source, rng) if rng.random() < 0.4 else source
    device = "cuda" if gpu.IS_REAL or seed % 10 == 7 else "cpu"
    return Case(source, args, disabled, device, is_shared=device == "cpu" and rng.random() < 0.5)


def with_a_check(source, rng):
    """Adds a check on the written data, which often fails. It may be in a loop or under a branch."""
    lines = source.splitlines()
    is_statement = re.compile(r"( *)[abcuv]\b.*=").match
    places = [(at, found[1]) for at, line in enumerate(lines) if at > 2 and (found := is_statement(line))]
    at, indent = rng.choice(places[len(places) // 2 :] + [(len(lines) - 2, "")])
    total = f"int(np.sum({rng.choice('abc')}) + np.sum({rng.choice('abc')}))"
    check = rng.choice([f"assert {total} % 3", f"e += 0 * int(d[{total} % 29])"])
    return "\n".join([*lines[: at + 1], indent + check, *lines[at + 1 :]])


def check(source, args, disabled, device, is_shared=False):
    """Says how the call was served."""
    function = harness.program(source)
    harness.program.cache_clear()
    want = harness._observe(function, args)
    with pytest.MonkeyPatch.context() as patch, guarding_results():
        patch.setenv("TRACEJIT_DISABLE_PASSES", disabled)
        if device == "cuda" and not gpu.IS_REAL:
            stand_in.install(patch)
        jitted = tracejit.jit(function, device=device, strict=True)
        got = harness._observe(jitted, args)
        if is_shared and not isinstance(got.error, tracejit.CompileError):
            check_beside_another_writer(function, args)
    if "for " in source and device == "cpu" and not isinstance(got.error, tracejit.CompileError):
        check_with_checkpoints(function, args, want)
    if isinstance(got.error, tracejit.CompileError):
        assert "compiling it raised" not in str(got.error), got.error
        return "refused"
    assert repr(got.error) == repr(want.error)
    harness._assert_equivalent(got, want, ulp=0, slack=None, order=True)
    return "plain" if want.error or jitted.cache_info().fallbacks else device


def check_beside_another_writer(function, args):
    if sum(np.size(x) for x in args) > MAX_WATCHED:
        return
    with warnings.catch_warnings(action="ignore"):
        *want, needed = writers.observe(function, args, spread=True)
        *got, written = writers.observe(tracejit.jit(function), args, spread=True)
    harness._assert_same_value(got, want, ulp=0, slack=None)
    assert written <= needed, f"it writes {len(written - needed)} elements that NumPy leaves alone"


def check_with_checkpoints(function, args, want):
    """Each trip keeps its work, and a later failure goes on from there."""
    with looks.handed_over(math.inf):
        got = harness._observe(tracejit.jit(function), args)
    assert repr(got.error) == repr(want.error)
    harness._assert_same_value((got.result, got.memories), (want.result, want.memories), ulp=0, slack=None)


def outcomes(device, seeds):
    """For each seed that draws this device: how the call was served, and whether it had another writer."""
    return [(check(*case), case.is_shared) for case in map(drawn, seeds) if case.device == device]


def test_programs_agree_with_numpy():
    served = outcomes("cpu", range(40))
    assert set(served) >= {("cpu", False), ("cpu", True), ("plain", True)}
    assert sum(outcome == "cpu" for outcome, _ in served) >= MIN_COMPILED * len(served)


def test_programs_agree_with_numpy_on_emulated_cuda():
    pytest.importorskip("numba_cuda")
    served = outcomes("cuda", range(60))
    assert served.count(("cuda", False)) >= MIN_COMPILED * len(served) > 0


@pytest.mark.parametrize("first", [0.0, 1.0])
def test_two_views_that_may_be_one_object_are_refused(first):
    source = "v, w = b[1:], b[1:]\nif a[0] > 0:\n    w = v\nv, w"
    assert check(source, (np.full(20, first), np.arange(20.0)), "", "cpu") == "refused"


def main(first, last):
    os.environ["TRACEJIT_VERIFY_PASSES"] = "1"
    counts, streak = Counter(), 0
    for seed in range(first, last + 1):
        source, _, disabled, device, _ = case = drawn(seed)
        try:
            outcome, streak = check(*case), streak + 1
        except Exception:
            outcome, streak = "wrong", 0
            print(f"seed {seed} on {device} without {disabled!r}:\n{source}\n{traceback.format_exc(-1)}")
        counts[outcome] += 1
        if seed % 10 == 0 or seed == last:
            print(f"to seed {seed}: {streak} in a row agree; {dict(counts)}", flush=True)
    return bool(counts["wrong"]) or counts["cpu"] + counts["cuda"] < MIN_COMPILED * counts.total()


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
