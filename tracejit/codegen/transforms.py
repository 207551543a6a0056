"""Loop transformations: interchange, collapsing, strip-mining, unrolling and splitting of a nest's axes."""

import itertools

from tracejit.codegen.loop_ir import Axis, Nest
from tracejit.hlo.index import ZERO, Atom, Index, variable
from tracejit.passes.fusion.fusion_costs import MAX_KERNEL_PARTS, MAX_PARTS, MAX_UNROLLED_DIMENSION

MAX_UNROLLED_COST = 4000


def normalise(nest: Nest) -> Nest:
    """Few, long loops in the order of memory, with plain indices."""
    nest = _split_divided(nest)
    if nest.is_ordered:
        return _collapse(nest)
    nest = _collapse(nest.with_axes(memory_order(nest)))
    for axis in reversed(nest.axes):
        if _unrolling_pays(nest, axis):
            nest = _unroll(nest, axis)
    return nest


def _replaced(nest: Nest, old: Axis, *new: Axis) -> list[Axis]:
    return [each for axis in nest.axes for each in (new if axis.variable == old.variable else [axis])]


def _strip_mine(nest: Nest, axis: Axis, count: int) -> tuple[Nest, Axis]:
    """An axis becomes two. Gives the inner one too, which has `count` values."""
    outer = axis._replace(variable=variable(f"{axis.variable}q", 0, axis.size // count - 1))
    inner = axis._replace(variable=variable(f"{axis.variable}r", 0, count - 1))
    value = Index.of(outer.variable) * count + Index.of(inner.variable)
    return nest.substitute({axis.variable: value}, _replaced(nest, axis, outer, inner)), inner


def _split_divided(nest: Nest) -> Nest:
    """A counter that is divided by a factor of its range becomes two."""
    whole = {axis.variable: axis for axis in nest.axes if axis.window is None}
    for atom in (atom for index in nest.indices() for atom in index.terms if atom.kind in ("div", "mod")):
        counter = next((term for term, factor in atom.arguments[0].terms.items() if factor == 1), None)
        if counter in whole and whole[counter].size % atom.detail == 0 and whole[counter].size > atom.detail:
            return _split_divided(_strip_mine(nest, whole[counter], atom.detail)[0])
    return nest


def memory_order(nest: Nest) -> list[Axis]:
    """An axis moves outside another if most accesses take longer steps along it."""
    if len(nest.axes) < 2:
        return list(nest.axes)
    accesses = nest.loads + [store.target for store in nest.stores] * 2
    steps = {
        axis.variable: [
            sum(abs(factor) for atom, factor in access.index.terms.items() if axis.variable in atom.variables)
            for access in accesses
        ]
        for axis in nest.axes
    }
    order: list[Axis] = []
    for axis in nest.axes:
        place = len(order)
        for before in reversed(range(len(order))):
            pairs = [(a, b) for a, b in zip(steps[axis.variable], steps[order[before].variable]) if a and b]
            if sum(1 if a > b else -1 for a, b in pairs if a != b) > 0:
                place = before
            elif pairs:
                break
        order.insert(place, axis)
    if nest.totals_in_order:
        reduced = (axis for axis in nest.axes if axis.reduced)
        return [next(reduced) if axis.reduced else axis for axis in order]
    return order


def _collapse(nest: Nest) -> Nest:
    """Neighbouring loops that every index walks as one become one."""
    for place in reversed(range(len(nest.axes) - 1)):
        outer, inner = nest.axes[place : place + 2]
        if outer.window or inner.window or outer.reduced != inner.reduced:
            continue
        pairs = ((i.terms.get(outer.variable, 0), i.terms.get(inner.variable, 0)) for i in nest.indices())
        if all(long == short * inner.size for long, short in pairs):
            joined = variable(inner.variable.detail, 0, outer.size * inner.size - 1)
            axes = [*nest.axes[:place], inner._replace(variable=joined), *nest.axes[place + 2 :]]
            nest = nest.substitute({outer.variable: ZERO, inner.variable: Index.of(joined)}, axes)
    return nest


def _unrolling_pays(nest: Nest, axis: Axis) -> bool:
    if axis.reduced or axis.window or axis.size > MAX_PARTS or len(nest.axes) == 1:
        return False
    if sum(e.cost for e in nest.computed if axis.variable in e.variables) * axis.size > MAX_UNROLLED_COST:
        return False
    innermost, has_cuts = axis.variable == nest.axes[-1].variable, bool(cuts(nest, axis.variable))
    if axis.size > MAX_UNROLLED_DIMENSION:
        return innermost and len(cuts(nest, axis.variable)) == axis.size - 1
    inner = {other.variable for other in nest.axes[nest.axes.index(axis) + 1 :]}
    shared = sum(e.cost for e in nest.computed if axis.variable not in e.variables and e.variables & inner)
    return innermost or has_cuts or shared > 2


def _unroll(nest: Nest, axis: Axis) -> Nest:
    axes = _replaced(nest, axis)
    copies = [nest.substitute({axis.variable: Index(value)}, axes) for value in range(axis.size)]
    return Nest(
        tuple(axes),
        tuple(store for copy in copies for store in copy.stores),
        tuple(reduction for copy in copies for reduction in copy.reductions),
    )


def jam(nest: Nest, place: int, count: int) -> Nest:
    """Unroll and jam: each step along an axis does `count` of its steps, which must divide its size."""
    return _unroll(*_strip_mine(nest, nest.axes[place], count))


def cuts(nest: Nest, counter: Atom) -> list[int]:
    """The values of a counter at which a test of it alone changes its answer."""
    tests = [expr.index for expr in nest.computed if expr.opcode == "within"]
    for atom in {atom for index in nest.indices() for atom in index.terms if counter in atom.variables}:
        if atom.kind == "pick":
            tests.append(atom.arguments[0])
        elif atom.kind == "clamp":
            tests += [atom.arguments[0] - atom.detail[0], atom.detail[1] - atom.arguments[0]]
        elif atom.kind in ("div", "mod") and atom.arguments[0].high < 2 * atom.detail:
            tests.append(atom.arguments[0] - atom.detail)
    found = set()
    for test in tests:
        if len(test.terms) == 1 and (factor := test.terms.get(counter)):
            found.add(-(test.constant // factor) if factor > 0 else test.constant // -factor + 1)
    return sorted(cut for cut in found if counter.low < cut <= counter.high)


def narrow(nest: Nest, axis: Axis, start: int, stop: int) -> tuple[Axis, Nest]:
    """The part of a nest in which an axis has only these values."""
    part = axis._replace(variable=variable(axis.variable.detail, start, stop - 1))
    # A window may miss even a lone value. What needs it must stay in the loop, where it is valid.
    value = Index(0, {part.variable: 1}) if axis.window else Index.of(part.variable)
    return part, nest.substitute({axis.variable: value}, _replaced(nest, axis, part))


def halves(nest: Nest, axis: Axis) -> list[tuple[Axis, Nest]]:
    """The parts on either side of the cut that is nearest the middle of an axis, if it has any cuts."""
    low, end = axis.variable.low, axis.variable.high + 1
    cut = min(cuts(nest, axis.variable), key=lambda cut: abs(2 * cut - low - end), default=None)
    return [] if cut is None else [narrow(nest, axis, low, cut), narrow(nest, axis, cut, end)]


def sections(nest: Nest) -> list[Nest]:
    """A long join as several nests, since LLVM's time on one function grows faster than its loops."""
    if nest.is_ordered or nest.cost <= MAX_KERNEL_PARTS:
        return [nest]
    for axis in nest.axes:
        if not axis.reduced and len(inside := cuts(nest, axis.variable)) >= MAX_KERNEL_PARTS:
            middle = inside[len(inside) // 2]
            parts = [section(nest, axis, 0, middle), section(nest, axis, middle, axis.size)]
            if all(part.cost < 0.75 * nest.cost for part in parts):
                return [each for part in parts for each in sections(part)]
    return [nest]


def section(nest: Nest, axis: Axis, start: int, stop: int) -> Nest:
    """As `narrow`, but the part's counter starts from 0."""
    part = Axis(variable(axis.variable.detail, 0, stop - start - 1))
    return nest.substitute({axis.variable: Index.of(part.variable) + start}, _replaced(nest, axis, part))


def interior(nest: Nest) -> Nest:
    """The largest part of a nest that is free of cuts, which stands for the whole in estimates."""
    for axis in nest.axes:
        if inside := cuts(nest, axis.variable):
            edges = [axis.variable.low, *inside, axis.variable.high + 1]
            nest = narrow(nest, axis, *max(itertools.pairwise(edges), key=lambda pair: pair[1] - pair[0]))[1]
    return nest
