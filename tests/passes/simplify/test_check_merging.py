import numpy as np

import tracejit
from tests.passes.text import after
from tracejit import ops
from tracejit.hlo import post_order
from tracejit.hlo.text.parser import parse_module
from tracejit.passes.simplify import check_merging


def merged(*shapes):
    lines = ["no = pred[] constant(false)"]
    for number, size in enumerate(shapes):
        lines.append(f"x{number} = pred[{size}] parameter({number})")
        lines.append(f"r{number} = pred[] reduce(x{number}, no), dimensions={{0}}, to_apply=any")
    lines += ["b = pred[] or(r0, r1)", "c = pred[] or(b, r2)", "d = pred[] or(c, r3)"]
    return after(check_merging.run, "\n".join(lines))


def test_reductions_of_one_shape_become_one():
    assert merged(4, 5, 4, 4) == "or(reduce(y, false), reduce(or(or(x, z), u), false))"


def test_a_check_stays_before_the_call_that_it_protects():
    def function(a):
        return np.linalg.det(np.log(a * 2) / 3) * a / 4 + a

    with np.errstate(all="ignore", divide="raise", over="raise"):
        module = parse_module(tracejit.jit(function).lower(np.ones((5, 5))).as_text())
    before, nodes = module.entry.instructions, check_merging.run(module).entry.instructions
    (call,) = (node for node in nodes if node.op.is_call)
    reductions = [node for node in nodes if node.op is ops.reduce]
    assert len(reductions) < sum(node.op is ops.reduce for node in before)
    assert [call in post_order([node]) for node in reductions] == [False, True]
