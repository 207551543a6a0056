"""Shortens a nest's loops to lengths that are known only at run time, beyond which it does nothing."""

from typing import NamedTuple

from tracejit.codegen.expressions import TRUE, Expr, all_within
from tracejit.codegen.loop_ir import Axis, LoopRange, Nest
from tracejit.hlo import post_order
from tracejit.hlo.index import Index, pick


class Limited(NamedTuple):
    general: Nest
    # The same without the clamps and guards on its accesses. It is right where `fits` holds.
    plain: Nest
    fits: Expr = TRUE


def limit(nest: Nest) -> Limited | None:
    """None if every loop runs in full."""
    for place, axis in enumerate(nest.axes):
        tests = dict.fromkeys(
            e.index for e in nest.computed if e.opcode == "within" and _moves(e.index, axis)
        )
        for test in tests:
            # A scan may stop early, but must not start late.
            if (not nest.scans or test.terms[axis.variable] < 0) and nest.assume({test: False}).is_idle(axis):
                axis = _within(axis, test)
                nest = nest.assume({test: True}).with_axes(
                    (*nest.axes[:place], axis, *nest.axes[place + 1 :])
                )
    if not any(axis.window for axis in nest.axes):
        return None
    clamps = {
        atom: axis
        for axis in nest.axes
        for index in (nest.indices() if axis.window else ())
        for atom in index.terms
        if atom.kind == "clamp" and _is_straight(atom.arguments[0], axis)
    }
    ends = (_at(atom.arguments[0], axis, end) for atom, axis in clamps.items() for end in (0, 1))
    limits = (atom.detail for atom in clamps for _ in range(2))
    inside = [test for value, (low, high) in zip(ends, limits) for test in (value - low, high - value)]
    guards = post_order(store.guard for store in nest.stores if store.is_apart)
    fixed = dict.fromkeys((e.index for e in guards if e.opcode == "within" and not e.variables), True)
    return Limited(nest, nest.assume(fixed, clamps.keys()), all_within([*inside, *fixed]))


def _is_straight(index: Index, axis: Axis) -> bool:
    """Whether this counter is the only one in an index, and is a term of its own."""
    return axis.variable in index.terms and all(
        atom == axis.variable or not atom.variables for atom in index.terms
    )


def _moves(test: Index, axis: Axis) -> bool:
    return len(test.terms) > 1 and _is_straight(test, axis)


def _at(index: Index, axis: Axis, last: int) -> Index:
    value = axis.bounds[last] - last
    return index.substitute(lambda atom: value if atom == axis.variable else None)


def _within(axis: Axis, test: Index) -> Axis:
    factor, (start, stop) = test.terms[axis.variable], axis.bounds
    rest = test - Index.of(axis.variable) * factor
    if factor > 0:
        start = greatest(start, 0 - rest // factor)
    else:
        stop = least(stop, rest // -factor + 1)
    return axis._replace(window=LoopRange(start, stop))


def least(a: Index, b: Index) -> Index:
    return pick(b - a, a, b)


def greatest(a: Index, b: Index) -> Index:
    return pick(a - b, a, b)
