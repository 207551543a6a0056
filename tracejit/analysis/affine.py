"""Writes a scalar integer as a constant plus multiples of other values: `2 * (i + 1) - j` is `2*i - j + 2`.

A form is an `Index`, whose data atoms are the instructions that it cannot see into. It is exact up to
wrapping round in the value's own type, so a value and its truncated copy have the same form: compare them
with `Affine.distance`. A choice between forms that differ by a constant adds a variable for that slack.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tracejit import ops
from tracejit.analysis.conditions import Choices, Fact, requirements
from tracejit.analysis.equality import same_value
from tracejit.analysis.ranges import bottom_up, limits
from tracejit.hlo import Instruction
from tracejit.hlo.index import Atom, Index, data
from tracejit.ops.primitives.control import assume

_LINEAR = (ops.add, ops.subtract, ops.negate, ops.multiply, assume)


def _truncates(node: Instruction) -> bool:
    source = node.operands[0].dtype if node.op is ops.convert else None
    return source is not None and source.kind in "iu" and source.itemsize >= node.dtype.itemsize


def multiples(form: Index) -> dict[Instruction, int]:
    """The factor of each instruction in a form."""
    return {atom.detail: factor for atom, factor in form.terms.items() if atom.kind == "data"}


def offset(form: Index) -> Index:
    """What a form adds to its multiples: its constant, and any slack."""
    return Index(form.constant, {atom: n for atom, n in form.terms.items() if atom.kind != "data"})


def slack(owner: Instruction, low: int, high: int) -> Index:
    """Some number within these bounds."""
    return Index.of(Atom("variable", owner, low, high))


class Affine:
    """Finds forms, where these `facts` hold. It sees through selects and branches."""

    def __init__(self, facts: Iterable[Fact] = (), choices: Choices | None = None) -> None:
        self._facts, self._choices = dict(facts), choices or Choices()
        self._known: dict[Instruction, Index] = {}

    def of(self, value: Instruction) -> Index:
        return bottom_up(value, self._known, self._sources, self._form)

    def distance(self, start: Instruction, stop: Instruction) -> int | None:
        """`stop - start` up to wrapping round, if they are of one type and that is a constant."""
        difference = self.of(stop) - self.of(start)
        return None if difference.terms or start.dtype != stop.dtype else difference.constant

    def leaf(self, node: Instruction) -> Index:
        """The form of what is neither arithmetic nor a choice."""
        return data(node, *limits(node.dtype), frozenset())

    def _sources(self, node: Instruction) -> Sequence[Instruction]:
        if not (choice := self._choices(node)):
            return node.operands if node.op in _LINEAR or _truncates(node) else ()
        pred, then, otherwise = choice
        return [then if self._facts[pred] else otherwise] if pred in self._facts else [then, otherwise]

    def _form(self, node: Instruction, sources: Sequence[Index]) -> Index:
        if node.op is ops.constant:
            return Index(int(node.attrs["literal"]))
        if len(sources) < 2:
            return sources[0] * (-1 if node.op is ops.negate else 1) if sources else self.leaf(node)
        a, b = sources
        if node.op in (ops.add, ops.subtract):
            return a + b if node.op is ops.add else a - b
        if node.op is ops.multiply:
            return self.leaf(node) if a.terms and b.terms else a * b.constant if a.terms else b * a.constant
        if multiples(a) != multiples(b):
            a, b = self._side(node, True) or a, self._side(node, False) or b
        if multiples(a) != multiples(b):
            return self.leaf(node)
        x, y = offset(a), offset(b)
        return a - x + slack(node, min(x.low, y.low), max(x.high, y.high))

    def _side(self, node: Instruction, taken: bool) -> Index | None:
        """One side of a choice, if facts that are chosen by the same pred say more on that side."""
        pred, then, otherwise = self._choices(node) or ()
        more = []
        for flag, wanted in self._facts.items():
            if (choice := self._choices(flag)) and choice[0] is pred:
                more += requirements(choice[1] if taken else choice[2], wanted, self._choices)
        facts = [*self._facts.items(), (pred, taken), *more]
        return Affine(facts, self._choices).of(then if taken else otherwise) if more else None


class _UpToEquality(Affine):
    """Takes leaves that are computed in the same way for one."""

    def __init__(self, constant_value: Callable[[Instruction], Any]) -> None:
        super().__init__()
        self._constant_value, self._leaves = constant_value, list[Instruction]()

    def leaf(self, node: Instruction) -> Index:
        if (value := self._constant_value(node)) is not None:
            return Index(int(value))
        self._leaves.append(node)
        return super().leaf(next(first for first in self._leaves if same_value(first, node)))


def distance(
    start: Instruction, stop: Instruction, constant_value: Callable[[Instruction], Any]
) -> int | None:
    """`stop - start`, if that is a constant. `constant_value` gives a leaf's value, or None."""
    return _UpToEquality(constant_value).distance(start, stop)
