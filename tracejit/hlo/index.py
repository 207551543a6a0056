"""Bounded integer expressions that say which element of an array is meant.

An index is an affine sum of atoms. Every constructor simplifies with the bounds at hand, so
narrowing a variable's range and substituting it removes the tests that the range settles.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any


class Atom:
    """A term that is not affine, with inclusive bounds.

    | kind     | arguments       | value                                        |
    | variable |                 | a loop counter named `detail`                |
    | div, mod | x               | x, which is not negative, by `detail`        |
    | clamp    | x               | x limited to the pair `detail`               |
    | pick     | test, then, otherwise | `then` where test >= 0                 |
    | data     |                 | `detail`, an integer that the program computes |
    """

    __slots__ = ("_hash", "_key", "arguments", "complexity", "detail", "high", "kind", "low", "variables")

    def __init__(
        self,
        kind: str,
        detail: Any,
        low: int,
        high: int,
        arguments: tuple[Index, ...] = (),
        variables: frozenset[Atom] = frozenset(),
    ) -> None:
        self.kind, self.detail, self.low, self.high, self.arguments = kind, detail, low, high, arguments
        self._key = (kind, detail, low, high, arguments)
        self._hash = hash(self._key)
        self.complexity: int = 1 + sum(argument.complexity for argument in arguments)
        self.variables: frozenset[Atom] = (
            frozenset([self]) if kind == "variable" else variables.union(*(a.variables for a in arguments))
        )

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Atom) and self._key == other._key)

    def __repr__(self) -> str:
        if not self.arguments:
            return str(self.detail)
        shown = [*self.arguments, *([] if self.detail is None else [self.detail])]
        return f"{self.kind}({', '.join(map(str, shown))})"


class Index:
    """`constant + sum(factor * atom)`, which lies between `low` and `high`."""

    __slots__ = ("_hash", "complexity", "constant", "high", "low", "terms", "variables")

    def __init__(self, constant: int = 0, terms: dict[Atom, int] | None = None) -> None:
        self.constant, self.terms = constant, terms or {}
        low = high = digest = constant
        complexity = 0
        variables: frozenset[Atom] = frozenset()
        for atom, factor in self.terms.items():
            low += factor * (atom.low if factor > 0 else atom.high)
            high += factor * (atom.high if factor > 0 else atom.low)
            digest += factor * atom._hash
            complexity += atom.complexity
            variables |= atom.variables
        self.low, self.high, self.complexity, self.variables = low, high, complexity, variables
        self._hash = hash(digest)

    @staticmethod
    def of(atom: Atom) -> Index:
        return Index(atom.low) if atom.low == atom.high else Index(0, {atom: 1})

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Index) and self.constant == other.constant and self.terms == other.terms

    def __add__(self, other: Index | int) -> Index:
        if isinstance(other, int):
            return Index(self.constant + other, self.terms) if other else self
        return weighted_sum([(self, 1), (other, 1)])

    def __sub__(self, other: Index | int) -> Index:
        return self + -other if isinstance(other, int) else weighted_sum([(self, 1), (other, -1)])

    def __rsub__(self, other: int) -> Index:
        return weighted_sum([(self, -1)], other)

    def __mul__(self, factor: int) -> Index:
        return self if factor == 1 else weighted_sum([(self, factor)])

    def _split(self, divisor: int) -> tuple[Index, Index]:
        """(q, r) with self == divisor * q + r, where r's lower bound lies in [0, divisor)."""
        rest = Index(self.constant, {a: factor for a, factor in self.terms.items() if factor % divisor})
        whole = {a: factor // divisor for a, factor in self.terms.items() if not factor % divisor}
        shift = rest.low // divisor
        return Index(shift, whole), rest - shift * divisor

    def __divmod__(self, divisor: int) -> tuple[Index, Index]:
        quotient, rest = self._split(divisor)
        if rest.high < divisor:
            return quotient, rest
        for common in sorted(
            {math.gcd(factor, divisor) for factor in rest.terms.values()} - {1}, reverse=True
        ):
            coarse, fine = rest._split(common)
            if fine.high < common:
                more, remainder = divmod(coarse, divisor // common)
                return quotient + more, remainder * common + fine
        remainder = Index.of(Atom("mod", divisor, 0, divisor - 1, (rest,)))
        (atom, factor), *others = rest.terms.items()
        if atom.kind == "div" and factor == 1 and not others:
            dividend = atom.arguments[0] + rest.constant * atom.detail
            return quotient + dividend // (atom.detail * divisor), remainder
        return quotient + Index.of(Atom("div", divisor, 0, rest.high // divisor, (rest,))), remainder

    def __floordiv__(self, divisor: int) -> Index:
        return divmod(self, divisor)[0]

    def __mod__(self, divisor: int) -> Index:
        return divmod(self, divisor)[1]

    def clamp(self, low: int, high: int) -> Index:
        if low <= self.low and self.high <= high:
            return self
        bounds = (min(max(bound, low), high) for bound in (self.low, self.high))
        return Index.of(Atom("clamp", (low, high), next(bounds), next(bounds), (self,)))

    def atoms(self) -> Iterator[Atom]:
        """Every atom in this index, nested ones first."""
        for atom in self.terms:
            for argument in atom.arguments:
                yield from argument.atoms()
            yield atom

    def substitute(self, replace: Callable[[Atom], Index | None]) -> Index:
        """`replace` sees each variable and data atom, and gives None to keep it."""
        parts = [(_substitute(atom, replace), atom, factor) for atom, factor in self.terms.items()]
        if all(new is None for new, _, _ in parts):
            return self
        return linear([(new or Index(0, {atom: 1}), factor) for new, atom, factor in parts], self.constant)

    def __repr__(self) -> str:
        parts = [str(atom) if factor == 1 else f"{factor}*{atom}" for atom, factor in self.terms.items()]
        if self.constant or not parts:
            parts.append(str(self.constant))
        return " + ".join(parts).replace("+ -", "- ")


Position = tuple[Index, ...]
ZERO = Index()


def _substitute(atom: Atom, replace: Callable[[Atom], Index | None]) -> Index | None:
    if not atom.arguments:
        return replace(atom)
    first, *others = arguments = [argument.substitute(replace) for argument in atom.arguments]
    if all(new is old for new, old in zip(arguments, atom.arguments)):
        return None
    if atom.kind == "pick":
        return pick(first, *others)
    if atom.kind == "clamp":
        return first.clamp(*atom.detail)
    return first % atom.detail if atom.kind == "mod" else first // atom.detail


def weighted_sum(parts: Iterable[tuple[Index, int]], constant: int = 0) -> Index:
    terms: dict[Atom, int] = {}
    for index, weight in parts:
        constant += index.constant * weight
        for atom, factor in index.terms.items():
            terms[atom] = terms.get(atom, 0) + factor * weight
    return Index(constant, {atom: factor for atom, factor in terms.items() if factor})


def linear(parts: Iterable[tuple[Index, int]], constant: int = 0) -> Index:
    """A weighted sum in which c * (x // c) + x % c has become x again."""
    total = weighted_sum(parts, constant)
    while True:
        for atom, factor in total.terms.items():
            if atom.kind == "mod":
                dividend, scale = atom.arguments[0], factor * atom.detail
                quotient = dividend // atom.detail
                if all(total.terms.get(a) == scale * f for a, f in quotient.terms.items()):
                    total = weighted_sum(
                        [(total, 1), (dividend, factor), (quotient, -scale), (Index.of(atom), -factor)]
                    )
                    break
        else:
            return total


def variable(name: str, low: int, high: int) -> Atom:
    return Atom("variable", name, low, high)


def data(value: Any, low: int, high: int, variables: frozenset[Atom]) -> Index:
    """An integer computed by the program, which varies with `variables`."""
    return Index.of(Atom("data", value, low, high, variables=variables))


def pick(test: Index, then: Index, otherwise: Index) -> Index:
    """`then` where `test >= 0`, and `otherwise` elsewhere."""
    if test.low >= 0 or then == otherwise:
        return then
    if test.high < 0:
        return otherwise
    low, high = min(then.low, otherwise.low), max(then.high, otherwise.high)
    return Index.of(Atom("pick", None, low, high, (test, then, otherwise)))


@lru_cache(maxsize=256)
def counters(dims: tuple[int, ...]) -> tuple[Atom, ...]:
    """One variable for each dimension."""
    return tuple(variable(f"i{axis}", 0, max(size - 1, 0)) for axis, size in enumerate(dims))


@lru_cache(maxsize=256)
def grid(dims: tuple[int, ...]) -> Position:
    """The position that visits every element of an array."""
    return tuple(Index.of(counter) for counter in counters(dims))


def variables_of(position: Sequence[Index]) -> frozenset[Atom]:
    return frozenset().union(*(index.variables for index in position))
