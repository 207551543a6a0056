"""Random graphs, compiled, give the evaluator's results.

To sweep a range of seeds outside Hypothesis: python -m tests.ops.test_graphs FIRST LAST [STEPS]
"""

import os
import sys

from hypothesis import given, note, settings

from tests.ops.arrays import guarded
from tests.ops.compiled import assert_matches_evaluator, compile_module
from tests.ops.graphs import random_program, steps_and_seeds
from tracejit.hlo.text.printer import module_text


def check(seed, steps, report):
    module, arguments = random_program(seed, steps)
    executable = None
    try:
        executable = compile_module(module)
        assert_matches_evaluator(executable, module, [guarded(a, at_end=seed % 4 > 0) for a in arguments])
    except Exception:
        report(f"random_program({seed}, {steps}):\n{module_text(module)}")
        if executable is not None:
            report(f"Optimised:\n{module_text(executable.optimised)}")
        raise
    return executable


@settings(max_examples=10 * settings().max_examples)
@given(steps_and_seeds)
def test_compiled_graph_matches_the_evaluator(program):
    steps, seed = program
    check(seed, steps, note)


def sweep(first, last, steps=16):
    """Stop at the first seed that fails, and show it with as few steps as it needs."""
    os.environ["TRACEJIT_VERIFY_PASSES"] = "1"
    for seed in range(first, last):
        try:
            check(seed, steps, lambda text: None)
        except Exception:
            for fewer in range(1, steps + 1):
                check(seed, fewer, print)
            raise
    print(f"{last - first} graphs agree")


if __name__ == "__main__":
    sweep(*map(int, sys.argv[1:]))
