"""Rewrites complex arithmetic as arithmetic on real and imaginary parts.

    negate(z)   becomes   complex(negate(real(z)), negate(imag(z)))

Complex values are still moved and stored whole. Of the arithmetic only `multiply` is left, because its
rounding depends on the target.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.hlo import Computation, Instruction, Kind, Module, Op, Shape, ShapeError, post_order
from tracejit.ops.building.terms import Term
from tracejit.ops.composites.complex_formulas import scaled_fraction, textbook_product
from tracejit.ops.primitives.control import elements, inlined
from tracejit.ops.primitives.elementwise import part_dtype
from tracejit.ops.primitives.structure import together
from tracejit.ops.primitives.ufunc_calls import ufunc_call
from tracejit.passes.lowering.flatten import forward_tuple_element
from tracejit.passes.rewriting.rewrite import rewrite, rewrite_module


def run(module: Module) -> Module:
    return rewrite_module(module, _expanded)


def _expanded(node: Instruction) -> Instruction | None:
    if node.op is ops.get_tuple_element:
        return forward_tuple_element(node)
    if not any(value.dtype.kind == "c" for value in (node, *node.operands)):
        return None
    if node.op.kind is Kind.REDUCTION:
        return _reduce(node)
    if node.op is ops.scatter:
        on_parts(node.attrs["to_apply"])  # refuses a combiner that now calls a library
    if node.op in _LIBRARY:
        return ufunc_call(*node.operands, ufunc=f"numpy.{_LIBRARY[node.op]}", shape=node.shape)
    if node.op.kind is not Kind.ELEMENTWISE or node.op in (ops.complex_, ops.multiply):
        return None
    return _FORMULAS[node.op](*map(Term, node.operands), **node.attrs).value


def _split(values: Sequence[Instruction]) -> list[Instruction]:
    terms = map(Term, values)
    return [part.value for x in terms for part in (x.parts if x.dtype.kind == "c" else [x])]


def _joined(parts: Sequence[Instruction], like: Sequence[Instruction]) -> list[Instruction]:
    rest = iter(parts)
    return [ops.complex_(next(rest), next(rest)) if x.dtype.kind == "c" else next(rest) for x in like]


def on_parts(combiner: Computation) -> Computation:
    """An expanded combiner, with two real parameters or results for each complex one."""

    def body(*parts: Instruction) -> list[Instruction]:
        return _split(inlined(combiner, _joined(parts, combiner.parameters)))

    def real_only(node: Instruction) -> Instruction | None:
        if node.op is ops.constant and node.dtype.kind == "c":
            return ops.complex_(*(ops.literal(part(node.attrs["literal"])) for part in (np.real, np.imag)))
        if node.op is ops.multiply and node.dtype.kind == "c":
            return textbook_product(*map(Term, node.operands)).value
        if node.op is ufunc_call:
            raise ShapeError(f"the combiner {combiner.name} needs {node.attrs['ufunc']}")
        return _expanded(node)

    shapes = [Shape(part.dtype) for part in _split(combiner.parameters)]
    return rewrite(ops.computation(combiner.name, shapes, body), real_only)


def _reduce(node: Instruction) -> Instruction:
    """Parts that never meet are reduced apart, so that a complex sum is two ordinary ones."""
    combiner, operands = on_parts(node.attrs["to_apply"]), _split(node.operands)
    count, reduce = len(combiner.results), partial(node.op, **node.attrs)
    alone = [_alone(combiner, number) for number in range(count)]
    if all(alone):
        totals = [reduce(*operands[number::count], to_apply=each) for number, each in enumerate(alone)]
    else:
        totals = elements(reduce(*operands, to_apply=combiner))
    return together(_joined(totals, node.attrs["to_apply"].results))


def _alone(combiner: Computation, number: int) -> Computation | None:
    """The combiner of one total, if that needs no other."""
    count, result = len(combiner.results), combiner.results[number]
    own = combiner.parameters[number::count]
    if any(node.op is ops.parameter and node not in own for node in post_order([result])):
        return None
    one = Computation(combiner.name, own, result)
    return ops.computation(one.name, [p.shape for p in own], lambda *pair: inlined(one, pair)[0])


def _by_part(function: Callable[..., Term], *operands: Term) -> Term:
    real, imag = map(function, *(operand.parts for operand in operands))
    return real.with_imag(imag)


def _convert(x: Term, dtype: Any) -> Term:
    target = np.dtype(dtype)
    if x.dtype.kind != "c":
        return x.to(part_dtype(target)).with_imag(0)
    if target.kind == "c":
        return _by_part(lambda part: part.to(part_dtype(target)), x)
    real, imag = x.parts
    return real.ne(0) | imag.ne(0) if target.kind == "b" else real.to(target)


def _compare(x: Term, y: Term, direction: str) -> Term:
    (a, b), (c, d) = x.parts, y.parts
    return a.eq(c) & b.eq(d) if direction == "EQ" else a.ne(c) | b.ne(d)


def _divide(x: Term, y: Term) -> Term:
    (a, b), (c, d), (real, imag, denominator) = x.parts, y.parts, scaled_fraction(x, y)
    by_zero = c.eq(0) & d.eq(0)
    scale = by_zero.select(np.inf, 1 / denominator)
    return (by_zero.select(a, real) * scale).with_imag(by_zero.select(b, imag) * scale)


def _absolute(z: Term) -> Term:
    """`large * sqrt(1 + ratio**2)`, as in NumPy's vector loop. The complex product rounds as that does."""
    a, b = map(abs, z.parts)
    large, small = (a > b).select(a, b), (a > b).select(b, a)
    ratio = small.eq(0).select(0, small / large)
    square, _ = (ratio.with_imag(1) * ratio.with_imag(-1)).parts
    return (a.eq(np.inf) | b.eq(np.inf)).select(np.inf, square.apply(ops.sqrt) * large)


def _exponential(z: Term) -> Term:
    """exp(x) can overflow where exp(x) * sin(y) does not, so a large x gives up one or two factors."""
    if z.dtype == np.complex64:  # the errors of two float32 functions would add up to over 4 ulp
        return _convert(_exponential(_convert(z, np.complex128)), z.dtype)
    x, y = z.parts
    step = math.floor(math.log(np.finfo(x.dtype).max))
    once, twice, one = x > step, x > 2 * step, x.filled(1)
    first, second = once.select(math.exp(step), one), twice.select(math.exp(step), one)
    size = twice.select(x - 2 * step, once.select(x - step, x)).apply(ops.exponential)
    real, imag = (y.apply(op) * first * second * size for op in (ops.cosine, ops.sine))
    # An infinite x decides the size even where y gives no direction.
    aimless = abs(x).eq(np.inf) & ~y.apply(ops.is_finite)
    imag = (aimless & (x < 0)).select(size.copysign(y), imag)
    return aimless.select(size, real).with_imag(y.eq(0).select(y, imag))


def _sqrt(z: Term) -> Term:
    """The larger part comes from |x| + |z|, which cannot cancel, and the smaller by division."""
    x, y = z.parts
    reach, total, one = np.finfo(x.dtype).maxexp, abs(x) + abs(y), x.filled(1)
    huge, tiny, step = total > 2.0 ** (reach // 3), total < 2.0 ** -(reach // 3), 2.0 ** (reach * 3 // 8)
    scale = huge.select(step**-2, tiny.select(step**2, one))
    a, b = abs(x) * scale, y * scale
    # An infinite part hides a NaN in the other.
    modulus = abs(x).eq(np.inf).select(a, (a * a + b * b).apply(ops.sqrt))
    root = (0.5 * (a + modulus)).apply(ops.sqrt) * huge.select(step, tiny.select(1 / step, one))
    steep = abs(y).eq(np.inf)
    large = steep.select(np.inf, root)
    small = (steep | x.eq(0)).select(large, abs(y) / (root + root))
    return (x < 0).select(small, large).with_imag((x < 0).select(large, small).copysign(y))


_FORMULAS: dict[Op, Callable[..., Term]] = {
    ops.real: lambda z: z.parts[0],
    ops.imag: lambda z: z.parts[1],
    ops.add: partial(_by_part, operator.add),
    ops.subtract: partial(_by_part, operator.sub),
    ops.negate: partial(_by_part, operator.neg),
    ops.select: lambda condition, x, y: _by_part(condition.select, x, y),
    ops.convert: _convert,
    ops.compare: _compare,
    ops.divide: _divide,
    ops.absolute: _absolute,
    ops.exponential: _exponential,
    ops.sqrt: _sqrt,
}
# These have no short formula that stays accurate, so they call NumPy's inner loops.
_LIBRARY = {
    ops.power: "power",
    ops.log: "log",
    ops.log_plus_one: "log1p",
    ops.exponential_minus_one: "expm1",
    ops.sine: "sin",
    ops.cosine: "cos",
    ops.tan: "tan",
    ops.tanh: "tanh",
}
