"""Emits expressions and indices, each once and outside every loop that it does not depend on."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.codegen import elementwise_emitters
from tracejit.codegen.expressions import Buffer, Expr
from tracejit.codegen.llvm import I64, Function, Type, Value, Variable, forgetting
from tracejit.hlo import Computation, Instruction, Kind, post_order
from tracejit.hlo.index import Atom, Index

_UNBOUND = 1 << 30


def storage_type(dtype: np.dtype[Any], lanes: int = 1) -> Type:
    """How an element lies in memory: a bool takes a byte."""
    return Type("u", 8, lanes) if dtype.kind == "b" else Type.of(dtype, lanes)


def to_storage(value: Value) -> Value:
    return value.convert(Type("u", 8, value.type.lanes)) if value.type.kind == "b" else value


def from_storage(value: Value, dtype: np.dtype[Any]) -> Value:
    return value.ne(0) if dtype.kind == "b" else value


class Values:
    """The LLVM values of the expressions and counters that are in scope at the current place in a function.

    At most one counter is vectorised. It is bound to its first lane, and what depends on it has `lanes`.
    """

    def __init__(self, function: Function, pointer: Callable[[Buffer], Value], fma: bool) -> None:
        self.function, self.buffer_pointer, self.fma = function, pointer, fma
        self.known: dict[Expr | Atom, Value] = {}
        self.depths: dict[Atom, int] = {}
        self.vector: Atom | None = None
        self.lanes = 1

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        with forgetting(self.known), self.function.if_(condition):
            yield

    @contextmanager
    def bound(self, counter: Atom, value: Value, lanes: int = 1) -> Iterator[None]:
        """Gives a counter a value, for the code that is emitted in this context."""
        outer = self.vector, self.lanes
        with forgetting(self.known):
            self.known[counter], self.depths[counter] = value, len(self.depths)
            self.vector, self.lanes = (counter, lanes) if lanes > 1 else outer
            yield
        del self.depths[counter]
        self.vector, self.lanes = outer

    def evaluate(self, exprs: Sequence[Expr]) -> None:
        """Emits those of these, listed operands first, whose counters are all bound."""
        known, bound = self.known, frozenset(self.depths)
        for expr in exprs:
            if expr not in known:
                if expr.variables <= bound:
                    known[expr] = self._emit(expr)
                elif expr.opcode == "load":
                    self.pointer(expr)

    def value(self, expr: Expr) -> Value:
        self.evaluate(post_order([expr]))
        return self.known[expr]

    def indices(self, *indices: Index) -> list[Value]:
        """Like `index` of each, but first evaluates the expressions that they depend on."""
        self.evaluate(post_order(x.detail for index in indices for x in index.atoms() if x.kind == "data"))
        return list(map(self.index, indices))

    def __getitem__(self, expr: Expr) -> Value:
        return self.known[expr]

    def lanes_of(self, thing: Expr | Index | Atom) -> int:
        return self.lanes if self.vector in thing.variables else 1

    def _emit(self, expr: Expr) -> Value:
        if expr.opcode == "constant":
            return self.function.constant(Type.of(expr.dtype), expr.number)
        if expr.opcode == "load":
            return from_storage(self.load(expr), expr.dtype)
        if expr.opcode == "index":
            return self.index(expr.index)
        if expr.opcode == "within":
            return self.index(expr.index) >= 0
        lanes = self.lanes_of(expr)
        operands = [self.known[operand].splat(lanes) for operand in expr.operands]
        if lanes == 1 and _wraps_index(expr):
            # A branch that is predicted adds nothing to a chain of dependent loads, unlike a select.
            position = Variable(operands[2])
            with self.function.if_(operands[0], rare=True):
                position.set(operands[1])
            return position.get()
        return elementwise_emitters.emit(expr.opcode, operands, dict(expr.detail), self.fma)

    def load(self, access: Expr) -> Value:
        return self.pointer(access).load(storage_type(access.dtype))

    def combine(
        self, combiner: Computation, arguments: Sequence[Value], true: Instruction | None = None
    ) -> list[Value]:
        """Emits a scalar computation inline. The caller may know that one of its tests is `true`."""
        values = dict(zip(combiner.parameters, arguments))
        for node in combiner.instructions:
            if node.op is ops.constant:
                type = Type.of(node.dtype, arguments[0].type.lanes)
                values[node] = self.function.constant(type, node.attrs["literal"].item())
            elif node.op is ops.select and node.operands[0] is true:
                values[node] = values[node.operands[1]]
            elif node.op.kind is Kind.ELEMENTWISE:
                operands = [values[operand] for operand in node.operands]
                values[node] = elementwise_emitters.emit(node.op.opcode, operands, node.attrs, self.fma)
        return [values[result] for result in combiner.results]

    def _depth(self, atom: Atom) -> int:
        if atom.kind != "variable" and any(
            x.kind == "data" and x.detail not in self.known for x in Index.of(atom).atoms()
        ):
            return _UNBOUND
        return max((self.depths.get(counter, _UNBOUND) for counter in atom.variables), default=-1)

    def _first_lane_terms(self, index: Index) -> list[Value]:
        """The terms that are scalars and can be computed here, outermost first, so that sums are shared."""
        depths = {atom: self._depth(atom) for atom in index.terms if not self._is_irregular(atom)}
        ready = sorted((atom for atom in depths if depths[atom] < _UNBOUND), key=depths.__getitem__)
        return [_scaled(self._atom(atom), index.terms[atom]) for atom in ready]

    def _is_irregular(self, atom: Atom) -> bool:
        """Whether it varies between the lanes by something other than a fixed step."""
        return atom.kind != "variable" and self.vector in atom.variables

    def pointer(self, access: Expr) -> Value:
        """The first lane's address, without its irregular terms and those that are not yet bound."""
        pointer = self.buffer_pointer(access.detail)
        for term in self._first_lane_terms(access.index):
            pointer = pointer.offset(term)
        return pointer.offset(access.index.constant)

    def lane_offsets(self, index: Index) -> Value:
        """What each lane adds to the scalar part of an index."""
        step = index.terms.get(self.vector, 0) if self.vector else 0
        total = self.function.vector(I64, [lane * step for lane in range(self.lanes)]) if step else None
        for atom in filter(self._is_irregular, index.terms):
            term = _scaled(self._atom(atom), index.terms[atom])
            total = term if total is None else total + term
        assert total is not None
        return total

    def index(self, index: Index) -> Value:
        terms = self._first_lane_terms(index)
        if index.constant or not terms:
            terms.append(self.function.constant(I64, index.constant))
        total = sum(terms[1:], terms[0])
        return total if self.lanes_of(index) == 1 else total.splat(self.lanes) + self.lane_offsets(index)

    def _atom(self, atom: Atom) -> Value:
        if atom not in self.known:
            self.known[atom] = self._emit_atom(atom)
        return self.known[atom]

    def _emit_atom(self, atom: Atom) -> Value:
        lanes = self.lanes_of(atom)
        if atom.kind == "data":
            value = self.known[atom.detail]
            wide = value.intrinsic("umin", atom.high) if atom.detail.dtype == np.uint64 else value
            return wide.convert(I64.with_lanes(lanes))
        first, *others = (self.index(argument).splat(lanes) for argument in atom.arguments)
        argument = atom.arguments[0]
        if atom.kind == "pick":
            return (first >= 0).select(*others)
        if atom.kind == "clamp":
            low, high = atom.detail
            first = first.intrinsic("smax", low) if argument.low < low else first
            return first.intrinsic("smin", high) if argument.high > high else first
        # Vector units multiply 32-bit numbers to their full width, but not 64-bit ones.
        unsigned = first.convert(Type("u", 32 if argument.high < 1 << 31 else 64, lanes))
        return (unsigned / atom.detail if atom.kind == "div" else unsigned % atom.detail).convert(first.type)


def _wraps_index(expr: Expr) -> bool:
    """Whether this is `index + size if unsigned(index) >= size else index`."""
    if expr.opcode != "select" or expr.operands[1].opcode != "add":
        return False
    test, wrapped, index = expr.operands
    return index in wrapped.operands and test.opcode == "compare" and test.operands[0].operands == (index,)


def _scaled(value: Value, factor: int) -> Value:
    return value if factor == 1 else value * factor
