"""Shortens a nest's loops to lengths that are known only at run time, beyond which it does nothing."""

from typing import NamedTuple

from tracejit.codegen.expressions import TRUE, Expr, all_within, apply
from tracejit.codegen.loop_ir import Axis, LoopRange, Nest
from tracejit.hlo import post_order
from tracejit.hlo.index import Index, pick


class Limited(NamedTuple):
    """Two versions of a nest with shortened loops. `plain` is right only where `fits` holds."""

    general: Nest
    plain: Nest  # without the clamps and guards on its accesses
    fits: Expr = TRUE

    def versions(self) -> list[tuple[Expr, Nest]]:
        """Each version that can run, with its condition."""
        if self.fits is TRUE:
            return [(TRUE, self.plain)]
        return [(self.fits, self.plain), (apply("not", TRUE.dtype, (self.fits,)), self.general)]


def limit(nest: Nest) -> Limited | None:
    """None if every loop runs in full."""
    for place, axis in enumerate(nest.axes):
        tests = (expr.index for expr in nest.computed if expr.opcode == "within")
        for test in dict.fromkeys(x for x in tests if len(x.terms) > 1 and _is_straight(x, axis)):
            # A scan may stop early, but must not start late.
            if (not nest.scans or test.terms[axis.variable] < 0) and nest.assume({test: False}).is_idle(axis):
                axis = _within(axis, test)
                axes = (*nest.axes[:place], axis, *nest.axes[place + 1 :])
                nest = nest.assume({test: True}).with_axes(axes)
    if not (shortened := [axis for axis in nest.axes if axis.window]):
        return None
    atoms = [atom for index in nest.indices() for atom in index.terms if atom.kind == "clamp"]
    clamps = {atom: axis for axis in shortened for atom in atoms if _is_straight(atom.arguments[0], axis)}
    inside = []
    for atom, axis in clamps.items():
        (low, high), (start, stop) = atom.detail, axis.bounds
        for end in (start, stop - 1):
            value = atom.arguments[0].substitute({axis.variable: end}.get)
            inside += [value - low, high - value]
    guards = post_order(store.guard for store in nest.stores if store.is_apart)
    fixed = dict.fromkeys((e.index for e in guards if e.opcode == "within" and not e.variables), True)
    return Limited(nest, nest.assume(fixed, clamps.keys()), all_within([*inside, *fixed]))


def _is_straight(index: Index, axis: Axis) -> bool:
    """Whether this counter is the only one in an index, and is a term of its own."""
    return axis.variable in index.terms and all(
        atom == axis.variable or not atom.variables for atom in index.terms
    )


def _within(axis: Axis, test: Index) -> Axis:
    """The axis, with a window of just the values for which `test >= 0`."""
    factor, (start, stop) = test.terms[axis.variable], axis.bounds
    rest = test - Index.of(axis.variable) * factor
    if factor > 0:
        first = 0 - rest // factor
        start = pick(start - first, start, first)
    else:
        stop = least(stop, rest // -factor + 1)
    return axis._replace(window=LoopRange(start, stop))


def least(a: Index, b: Index) -> Index:
    return pick(b - a, a, b)
