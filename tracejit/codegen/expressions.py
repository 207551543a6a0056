"""The values that one iteration of a loop nest computes. Equal expressions are the same object."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple
from weakref import KeyedRef

import numpy as np

from tracejit.hlo import OPS, post_order
from tracejit.hlo.index import ZERO, Atom, Index, data, weighted_sum
from tracejit.ops.costs import MULTIPLIED_OUT_COST, factor_count

BOOL, INDEX = np.dtype(np.bool_), np.dtype(np.int64)
# Enough to see that masked terms add nothing to a product's sum.
_FOLDED = {"add": np.add, "subtract": np.subtract, "multiply": np.multiply}
_FAR = 1 << 48  # no array is this long


class Buffer(NamedTuple):
    """A kernel's operand with this number, or the memory at this offset of its stack or workspace."""

    space: str
    number: int

    def __repr__(self) -> str:
        return f"{self.space}{self.number}"


class Expr:
    """An elementwise opcode with its attributes as `detail`, or one of these:

    | constant | `detail` holds its bytes                          |
    | load     | the element at byte `index` of the buffer `detail` |
    | index    | the value of `index`                              |
    | within   | whether `index` >= 0                              |

    The operands of the last three are the expressions that their index depends on.
    """

    __slots__ = ("__weakref__", "detail", "dtype", "index", "opcode", "operands", "variables")
    opcode: str
    dtype: np.dtype[Any]
    operands: tuple[Expr, ...]
    detail: Any
    index: Index
    variables: frozenset[Atom]

    @property
    def number(self) -> Any:
        """A constant's value."""
        return np.frombuffer(self.detail, self.dtype)[0].item()

    @property
    def cost(self) -> int:
        is_fixed_power = self.opcode == "power" and self.operands[1].opcode == "constant"
        if is_fixed_power and factor_count(self.operands[1].number) is not None:
            return MULTIPLIED_OUT_COST
        return OPS[self.opcode].cost if self.opcode in OPS else 0 if self.opcode == "constant" else 1

    def stride(self, counter: Atom) -> int | None:
        """The bytes between the elements that a load reads along a counter, if they are evenly spaced."""
        for atom in self.index.terms:
            if atom.kind != "variable" and counter in atom.variables:
                return None
        return self.index.terms.get(counter, 0)

    def spacing(self, counter: Atom) -> int:
        """The size of the stride, or 0 if there is none."""
        return abs(self.stride(counter) or 0)

    def __repr__(self) -> str:
        if self.opcode == "constant":
            return repr(self.number)
        return f"{self.detail}[{self.index}]" if self.opcode == "load" else f"<{self.opcode}>"


# A WeakValueDictionary would run Python in the garbage collector, where an interrupt is dropped.
_interned: dict[Any, KeyedRef[Any, Expr]] = {}
_freed: list[Any] = []


def _make(
    opcode: str,
    dtype: np.dtype[Any],
    operands: tuple[Expr, ...] = (),
    detail: Any = (),
    index: Index = ZERO,
) -> Expr:
    key = (opcode, dtype, operands, detail, index)
    while _freed:
        old_key = (freed := _freed.pop()).key
        if _interned.get(old_key) is freed:
            del _interned[old_key]
    reference = _interned.get(key)
    if reference is None or (expr := reference()) is None:
        expr = Expr()
        expr.opcode, expr.dtype, expr.detail, expr.index = opcode, dtype, detail, index
        expr.operands = operands or tuple(atom.detail for atom in index.atoms() if atom.kind == "data")
        expr.variables = index.variables.union(*(operand.variables for operand in operands))
        _interned[key] = KeyedRef(expr, _freed.append, key)
    return expr


def constant(value: Any, dtype: np.dtype[Any]) -> Expr:
    return _make("constant", dtype, detail=np.asarray(value, dtype).tobytes())


TRUE, FALSE = constant(True, BOOL), constant(False, BOOL)


def load(buffer: Buffer, address: Index, dtype: np.dtype[Any]) -> Expr:
    return _make("load", dtype, detail=buffer, index=address)


def index_value(index: Index) -> Expr:
    return _make("index", INDEX, index=index) if index.terms else constant(index.constant, INDEX)


def within(test: Index) -> Expr:
    return TRUE if test.low >= 0 else FALSE if test.high < 0 else _make("within", BOOL, index=test)


def all_within(tests: Iterable[Index]) -> Expr:
    return functools.reduce(both, map(within, tests), TRUE)


def both(a: Expr, b: Expr) -> Expr:
    return apply("and", BOOL, (a, b))


def apply(opcode: str, dtype: np.dtype[Any], operands: tuple[Expr, ...], attrs: Any = ()) -> Expr:
    """An elementwise operation, simplified. Tests that the bounds have settled disappear here."""
    first, last = operands[0], operands[-1]
    if opcode == "select" and (first is TRUE or first is FALSE or operands[1] is last):
        return operands[1] if first is TRUE else last
    if opcode == "and" and dtype == BOOL and "constant" in (first.opcode, last.opcode):
        return last if first is TRUE or last is FALSE else first
    if opcode in _FOLDED and first.opcode == last.opcode == "constant":
        with np.errstate(all="ignore"):
            return constant(_FOLDED[opcode](dtype.type(first.number), dtype.type(last.number)), dtype)
    if opcode == "convert" and first.dtype == dtype:
        return first
    is_mask = attrs == (("direction", "LT"),) and first.opcode == "index" and _is_moderate(first.index)
    if is_mask and not last.variables and last.opcode != "constant":
        return within(_moderated(last) - first.index - 1)
    if dtype == INDEX and (affine := _affine(opcode, operands)) is not None:
        return index_value(affine)
    return _make(opcode, dtype, operands, attrs)


def _affine(opcode: str, operands: tuple[Expr, ...]) -> Index | None:
    """Arithmetic on counters stays an index, so that a gather by it is a plain load."""
    if len(operands) != 2 or any(operand.opcode not in ("index", "constant") for operand in operands):
        return None
    a, b = map(as_index, operands)
    if opcode in ("add", "subtract"):
        result = a + b if opcode == "add" else a - b
    elif opcode == "multiply" and not (a.terms and b.terms):
        result = a * b.constant if a.terms else b * a.constant
    else:
        return None
    return result if _is_moderate(result) else None


def _is_moderate(index: Index) -> bool:
    return max(-index.low, index.high, abs(index.constant)) < _FAR


def _moderated(expr: Expr) -> Index:
    """An integer, clamped so that sums of it cannot overflow. One that was out of bounds still is."""
    return as_index(expr).clamp(-4 * _FAR, 4 * _FAR)


def as_position(expr: Expr) -> Index:
    """Like `as_index`, but in a counter plus a run-time start, the counter stays a term of its own."""
    if expr.opcode == "add" and expr.dtype == INDEX:
        for counter, start in (expr.operands, expr.operands[::-1]):
            if counter.opcode == "index" and _is_moderate(counter.index) and not start.variables:
                return counter.index + _moderated(start)
    return as_index(expr)


def as_index(expr: Expr) -> Index:
    """An integer as an index. Those above the signed range count as its maximum."""
    top = min(np.iinfo(expr.dtype).max, np.iinfo(INDEX).max)
    if expr.opcode == "constant":
        return Index(min(expr.number, top))
    return expr.index if expr.opcode == "index" else data(expr, np.iinfo(expr.dtype).min, top, expr.variables)


def rewrite(
    roots: Iterable[Expr], values: Mapping[Atom, Index], tests: Mapping[Index, bool], clamps: Collection[Atom]
) -> dict[Expr, Expr]:
    """What each expression becomes given these counters' values and tests' answers, without these clamps."""
    counters, changes_any = frozenset(values), bool(tests or clamps)
    new: dict[Expr, Expr] = {}

    def replace(atom: Atom) -> Index | None:
        if atom.kind == "variable":
            return values.get(atom)
        return None if new[atom.detail] is atom.detail else as_index(new[atom.detail])

    def changed(index: Index) -> Index:
        if clamps:
            terms = (
                (a.arguments[0] if a in clamps else Index(0, {a: 1}), factor)
                for a, factor in index.terms.items()
            )
            index = weighted_sum(terms, index.constant)
        return index.substitute(replace)

    for expr in post_order(roots):
        if expr.opcode == "constant" or (not changes_any and counters.isdisjoint(expr.variables)):
            new[expr] = expr
        elif expr.opcode == "load":
            new[expr] = load(expr.detail, changed(expr.index), expr.dtype)
        elif expr.opcode == "within" and expr.index in tests:
            new[expr] = TRUE if tests[expr.index] else FALSE
        elif expr.opcode in ("index", "within"):
            new[expr] = (within if expr.opcode == "within" else index_value)(changed(expr.index))
        else:
            new[expr] = apply(expr.opcode, expr.dtype, tuple(new[x] for x in expr.operands), expr.detail)
    return new


def families(loads: Iterable[Expr]) -> Iterable[dict[int, Expr]]:
    """Groups the loads whose addresses differ only by a constant. Each group is keyed by that constant."""
    found: dict[object, dict[int, Expr]] = defaultdict(dict)
    for each in loads:
        found[each.detail, each.dtype, each.index - each.index.constant][each.index.constant] = each
    return found.values()


def run_from(first: Expr, length: int, family: Mapping[int, Expr]) -> list[Expr] | None:
    """The loads of `length` adjacent elements, if the family has them all."""
    offsets = [first.index.constant + number * first.dtype.itemsize for number in range(length)]
    return [family[offset] for offset in offsets] if all(offset in family for offset in offsets) else None


def adjacent_runs(loads: Iterable[Expr], lengths: Callable[[Expr], Iterable[int]]) -> dict[Expr, list[Expr]]:
    """For each load in a run of adjacent elements, that run. `lengths` says how long a run from it may be."""
    runs: dict[Expr, list[Expr]] = {}
    for family in families(loads):
        for _, first in sorted(family.items()):
            for length in lengths(first):
                if first not in runs and (run := run_from(first, length, family)):
                    runs |= dict.fromkeys(run, run)
    return runs
