"""The loop IR: nests, which say what is computed, and the statements that a schedule makes of them."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from tracejit.codegen.expressions import FALSE, TRUE, Buffer, Expr, load, rewrite
from tracejit.hlo import Computation, Shape, post_order
from tracejit.hlo.index import ZERO, Atom, Index, Position, linear
from tracejit.ops.primitives.elementwise import part_dtype

# The target of a total that nothing needs, such as the maximum behind an argmax.
UNUSED = TRUE
# A float sum adds this many terms plainly, fewer than NumPy's 16, and then carries them without loss.
RUN_LENGTH = 12
# An element: one expression, or the real and imaginary parts of a complex number.
Parts = tuple[Expr, ...]


class Memory(NamedTuple):
    """Where an array is. Strides and the offset are in bytes."""

    buffer: Buffer
    shape: Shape
    strides: tuple[int, ...]
    offset: Index = ZERO

    def at(self, position: Position) -> Parts:
        """The loads of one element."""
        # Both sides of a choice are read, and the one that does not count may be out of range.
        inside = (index.clamp(0, size - 1) for index, size in zip(position, self.shape.dims))
        address, part = linear([*zip(inside, self.strides), (self.offset, 1)]), part_dtype(self.shape.dtype)
        starts = range(0, self.shape.dtype.itemsize, part.itemsize)
        return tuple(load(self.buffer, address + start, part) for start in starts)


class LoopRange(NamedTuple):
    """The part of an axis that one run of its loop covers."""

    start: Index
    stop: Index
    breaks: range | None = None  # where one run ends and the next begins, if that is known


class Axis(NamedTuple):
    """One loop of a nest. A `window` limits a run of it to part of its counter's range."""

    variable: Atom
    reduced: bool = False
    window: LoopRange | None = None
    lanes: int = 1

    @property
    def size(self) -> int:
        return self.variable.high - self.variable.low + 1

    @property
    def bounds(self) -> tuple[Index, Index]:
        low, end = self.variable.low, self.variable.high + 1
        if self.window is None:
            return Index(low), Index(end)
        return self.window.start.clamp(low, end), self.window.stop.clamp(low, end)

    @property
    def run_lengths(self) -> set[int] | None:
        """The lengths that a run of this loop can have, apart from 0. None if they are not known."""
        if self.window is None:
            return {self.size}
        breaks, low, high = self.window.breaks, self.variable.low, self.variable.high
        if breaks is None:
            return None
        inside = breaks[max((low - breaks.start) // breaks.step + 1, 0) :]
        inside = inside[: max((high - inside.start) // inside.step + 1, 0)]
        if not inside:
            return {self.size}
        return {inside[0] - low, high + 1 - inside[-1], *([inside.step] if len(inside) > 1 else [])}

    @property
    def longest_run(self) -> int:
        return max(self.run_lengths or [self.size])


def size_of(axes: Iterable[Axis]) -> int:
    return math.prod(axis.size for axis in axes)


class Store(NamedTuple):
    """Writes to the element that the load `target` would read.

    It is made only where `guard` holds. With a combiner it is an ordered update,
    `target = combiner(target, value)`.
    It `is_apart` if no two iterations have the same target, so that their order does not matter.
    """

    target: Expr
    value: Expr
    guard: Expr = TRUE
    combiner: Computation | None = None
    is_apart: bool = False

    @property
    def assigns(self) -> bool:
        """Whether it is an update that ignores the old value."""
        if self.combiner is None:
            return False
        results = self.combiner.results
        return results == self.combiner.parameters[len(results) :]

    def simplified(self) -> Store | None:
        """None if it changes nothing."""
        if self.guard is FALSE or (self.value is self.target and not self.combiner):
            return None
        if self.is_apart and self.guard is TRUE and self.assigns:
            return Store(self.target, self.value).simplified()
        return self


class Reduction(NamedTuple):
    """Combines `values` along a nest's reduced axes, from `initial`, and stores the totals in `targets`."""

    combiner: Computation
    initial: tuple[Expr, ...]
    values: tuple[Expr, ...]
    targets: tuple[Expr, ...]
    in_order: bool = False  # it takes its values one after another
    is_scan: bool = False  # and stores the total so far at each step
    needed: Expr = TRUE  # where this is false, nothing reads the totals
    block: Atom | None = None  # unless this counter is 0, it goes on from the totals in its targets
    run_length: int = RUN_LENGTH

    @property
    def is_float_sum(self) -> bool:
        root = self.combiner.root
        adds = root.op.opcode == "add" and set(root.operands) == set(self.combiner.parameters)
        return adds and root.dtype.kind == "f"


@dataclass(frozen=True)
class Nest:
    """Loops, outermost first, around one body. Unless it is ordered, no iteration depends on another.

    An iteration reads all that it needs before it writes.
    """

    axes: tuple[Axis, ...]
    stores: tuple[Store, ...] = ()
    reductions: tuple[Reduction, ...] = ()

    @property
    def is_ordered(self) -> bool:
        return any(store.combiner is not None for store in self.stores)

    @property
    def scans(self) -> bool:
        return any(reduction.is_scan for reduction in self.reductions)

    @property
    def totals_in_order(self) -> bool:
        return any(reduction.in_order for reduction in self.reductions)

    @property
    def iterations(self) -> int:
        return size_of(self.axes)

    @property
    def targets(self) -> list[Expr]:
        totals = [target for r in self.reductions for target in r.targets if target is not UNUSED]
        return [store.target for store in self.stores] + totals

    @cached_property
    def computed(self) -> list[Expr]:
        """Everything that has to be evaluated, operands first."""
        roots = [e for store in self.stores for e in (store.value, store.guard, *store.target.operands)]
        return post_order(roots + [e for r in self.reductions for e in (*r.initial, *r.values, r.needed)])

    @property
    def loads(self) -> list[Expr]:
        return [expr for expr in self.computed if expr.opcode == "load"]

    @property
    def cost(self) -> int:
        """Roughly the instructions in the body."""
        return sum(expr.cost for expr in self.computed) + len(self.targets)

    def indices(self) -> Iterator[Index]:
        """Every index, those inside atoms included."""
        for expr in (*self.computed, *self.targets):
            if expr.index.terms:
                yield expr.index
                for atom in expr.index.atoms():
                    yield from atom.arguments

    def with_axes(self, axes: Sequence[Axis]) -> Nest:
        nest = replace(self, axes=tuple(axes))
        vars(nest)["computed"] = self.computed
        return nest

    def substitute(self, values: Mapping[Atom, Index], axes: Sequence[Axis]) -> Nest:
        """Stores that no longer change anything are dropped."""
        return self._mapped(rewrite([*self.computed, *self.targets, UNUSED], values, {}, ()), axes)

    def assume(self, tests: Mapping[Index, bool], clamps: Collection[Atom] = ()) -> Nest:
        """The nest where these tests have these answers, and these clamps have no effect."""
        return self._mapped(rewrite([*self.computed, *self.targets, UNUSED], {}, tests, clamps), self.axes)

    def _mapped(self, replacements: Mapping[Expr, Expr], axes: Sequence[Axis]) -> Nest:
        new = replacements.__getitem__
        stores = (
            s._replace(target=new(s.target), value=new(s.value), guard=new(s.guard)) for s in self.stores
        )
        reductions = [
            r._replace(
                values=tuple(map(new, r.values)), targets=tuple(map(new, r.targets)), needed=new(r.needed)
            )
            for r in self.reductions
        ]
        return Nest(tuple(axes), tuple(filter(None, map(Store.simplified, stores))), tuple(reductions))

    def is_idle(self, axis: Axis) -> bool:
        """Whether its iterations have no effect, so that the loop along this axis can skip them."""
        adds_nothing = (axis.reduced and not r.is_scan and r.values == r.initial for r in self.reductions)
        return not self.stores and all(
            idle or r.needed is FALSE for idle, r in zip(adds_nothing, self.reductions)
        )


class Loop(NamedTuple):
    """Runs its body for each value of the axis, or for each vector of them."""

    axis: Axis
    body: Sequence[Statement]


class Reduce(NamedTuple):
    """Starts the accumulators that its body adds to, and stores their totals afterwards."""

    reductions: tuple[Reduction, ...]
    body: Sequence[Statement]
    lanes: int  # of the reduced axis that is vectorised, or 1
    terms: int  # the most that one lane accumulates


class When(NamedTuple):
    """Runs its body if the test holds."""

    test: Expr
    body: Sequence[Statement]


# A nest here has no axes left: it is an innermost body.
Statement = Loop | Reduce | When | Nest


class Product(NamedTuple):
    """A block of a matrix product. Its rows are numbered on through a batch."""

    lhs: Memory
    rhs: Memory
    result: Memory
    rows: LoopRange
    panels: LoopRange
    depth: LoopRange
    longest_depth: int

    def __str__(self) -> str:
        windows = {"rows": self.rows, "panels": self.panels, "depth": self.depth}
        block = ", ".join(f"{name} {each.start}..{each.stop}" for name, each in windows.items())
        return f"{self.result.shape} = {self.lhs.shape} @ {self.rhs.shape} for {block}"


class Phase(NamedTuple):
    """Runs its stages in turn for each value of `piece`. Pieces are independent."""

    piece: Atom
    stages: Sequence[Sequence[Statement] | Product]
    cost: float  # roughly the instructions that it executes
    stack_bytes: int = 0
    used_pieces: Index | None = None  # how many have any work, where that varies


def bodies(statements: Sequence[Statement]) -> Iterator[Nest]:
    """The innermost bodies of these statements."""
    for statement in statements:
        yield from [statement] if isinstance(statement, Nest) else bodies(statement.body)


def text(phases: Sequence[Phase]) -> str:
    lines = []
    for phase in phases:
        lines.append(f"for {phase.piece} in 0..{phase.piece.high + 1}, in any order:")
        for stage in phase.stages:
            lines += [f"  {stage}"] if isinstance(stage, Product) else _lines(stage, "  ")
    return "\n".join(lines)


def _lines(statements: Sequence[Statement], indent: str) -> Iterator[str]:
    for statement in statements:
        if isinstance(statement, Nest):
            yield from (indent + line for line in _body_lines(statement))
            continue
        if isinstance(statement, Loop):
            axis, (start, stop) = statement.axis, statement.axis.bounds
            step = f" by {axis.lanes}" if axis.lanes > 1 else ""
            yield f"{indent}for {axis.variable} in {start}..{stop}{step}:"
        elif isinstance(statement, When):
            yield f"{indent}if {statement.test}:"
        else:
            yield f"{indent}reduce into {', '.join(str(t) for r in statement.reductions for t in r.targets)}:"
        yield from _lines(statement.body, indent + "  ")


def _body_lines(nest: Nest) -> Iterator[str]:
    names: dict[Expr, str] = {}
    for expr in nest.computed:
        names[expr] = repr(expr) if expr.opcode in ("constant", "load") else f"v{len(names)}"
        if expr.opcode in ("index", "within"):
            yield f"{names[expr]} = {expr.index}{' >= 0' if expr.opcode == 'within' else ''}"
        elif expr.opcode not in ("constant", "load"):
            arguments = [names[x] for x in expr.operands] + [str(value) for _, value in expr.detail]
            yield f"{names[expr]} = {expr.opcode}({', '.join(arguments)})"
    for store in nest.stores:
        update = f" by {store.combiner.name}" if store.combiner else ""
        guard = "" if store.guard is TRUE else f" if {names[store.guard]}"
        yield f"{store.target} = {names[store.value]}{update}{guard}"
    for reduction in nest.reductions:
        running = f"{reduction.targets[0]} = running " if reduction.is_scan else ""
        yield f"{running}{reduction.combiner.name} {', '.join(names[value] for value in reduction.values)}"
