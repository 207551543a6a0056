"""Keeps a fault of LLVM 22.1 away from the flags that end loops (llvm-project#180870).

Where one exit joins `i < n` with another test, IndVarSimplify may decide `i < n` in the first trip for all of
them, and the loop runs on. So no exit shows the optimiser an ordering of integers among other tests.
"""

from tracejit import ops
from tracejit.analysis.conditions import ordering
from tracejit.codegen.llvm import I32, POINTER, Value
from tracejit.hlo import Instruction
from tracejit.passes.inspection.access import origin

_LOGIC = (ops.and_, ops.or_, ops.xor, ops.not_, ops.select, ops.copy)


def stop_flag(value: Value, flag: Instruction) -> Value:
    """A loop's stop flag, which is joined with the test of its count. That must be by `!=`."""
    return _opaque(value) if any(map(_may_order, _tests(flag))) else value


def check_flag(value: Value, flag: Instruction) -> Value:
    """A check's flag, which is an exit of its own."""
    return stop_flag(value, flag) if len(_tests(flag)) > 1 else value


def _opaque(value: Value) -> Value:
    """It costs no instruction."""
    function, null = value.function, value.function.constant(POINTER, 0)
    return function.call(value.type, "llvm.annotation.i1.p0", value, null, null, function.constant(I32, 0))


def _may_order(test: Instruction) -> bool:
    return test.op is not ops.compare or ordering(test, True) is not None


def _tests(flag: Instruction) -> set[Instruction]:
    """What the logic of a flag starts from, inside and outside kernels. A check that has passed is false."""
    tests, seen, pending = set[Instruction](), {flag}, [flag]
    while pending:
        node, number = origin(current := pending.pop())
        if node.op is ops.fusion:
            kernel = node.attrs["calls"]
            passed = dict(zip(kernel.parameters, node.operands))
            inner = _tests(kernel.results[number])
            tests |= inner - passed.keys()
            sources = {passed[test] for test in inner & passed.keys()}
        else:
            sources = set(node.operands) if node.op in _LOGIC else set()
            if not sources and node.op not in (ops.check, ops.constant):
                tests.add(current)
        pending += sources - seen
        seen |= sources
    return tests
