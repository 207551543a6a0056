"""Measures how much rounding error each element of a result may have, by running the program with noise.

Each term that compiled code may round in its own way is moved by the tolerance. A sum then moves by
the tolerance times the magnitudes of its terms, even if they cancel, and what is exact does not move.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from random import Random
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.comparison import RTOL
from tracejit.hlo import Computation, Instruction, Kind
from tracejit.ops.building.terms import Term
from tracejit.ops.primitives.loops import has_exit, is_loop
from tracejit.passes.lowering import flatten
from tracejit.passes.rewriting.patterns import uniform_value
from tracejit.passes.rewriting.rewrite import rewrite_module
from tracejit.stages import Lowered

VERSIONS = 6
MAX_TRIPS = 10_000  # of a loop that ends on a test, which the noise may keep from converging


def perturbed(lower: Callable[..., Lowered], slack: float) -> Iterator[Callable[..., Any]]:
    """Versions of the program that `lower` traces, whose terms are moved up and down by turns."""

    def run(seed: int, /, *args: Any, **kwargs: Any) -> Any:
        lowered = lower(*args, **kwargs)
        rule = partial(_perturb, slack=-slack if seed % 2 else slack, rng=Random(seed))
        module = rewrite_module(flatten.run(lowered._program.module), rule)
        return replace(lowered, _program=replace(lowered._program, module=module)).compile()(*args, **kwargs)

    return (partial(run, seed) for seed in range(VERSIONS))


def _perturb(node: Instruction, slack: float, rng: Random) -> Instruction | None:
    """Adds noise to products and math functions, and to the operands of sums and routines such as a solve."""
    if node.op.ulp or node.op in (ops.multiply, ops.divide):
        return _noisy(node, slack, rng)
    combines = node.op.kind in (Kind.REDUCTION, Kind.OPAQUE) and node.op not in (ops.scatter, ops.bitcast)
    if combines and all(shape.dtype.kind in "fc" for shape in node.shape.arrays):
        return node.with_operands(_noisy(operand, slack, rng) for operand in node.operands)
    return _cut_short(node) if is_loop(node) and has_exit(node) else None


def _noisy(value: Instruction, slack: float, rng: Random) -> Instruction:
    """`value + abs(value) * noise`, where each element's noise is a random share of the tolerance."""
    if value.dtype.kind not in "fc" or uniform_value(value) == 0:
        return value
    if value.op is ops.select:  # a mask stays outermost, where passes find it and skip the padding
        return value.with_operands(_noisy(operand, slack, rng) for operand in value.operands)
    if value.dtype.kind == "c":
        return ops.complex_(_noisy(ops.real(value), slack, rng), _noisy(ops.imag(value), slack, rng))
    position = Term(ops.iota(dtype=np.dtype(np.uint32), sizes=(value.shape.size,), iota_dimension=0))
    share = (position * rng.getrandbits(32) + rng.getrandbits(32)).to(np.float64) / 2**32
    noise = (share * (slack * RTOL[value.dtype.itemsize])).to(value.dtype)
    return ((1 + noise.apply(ops.reshape, sizes=value.dims) * Term(ops.sign(value))) * Term(value)).value


def _cut_short(loop: Instruction) -> Instruction:
    """The loop, made to stop after `MAX_TRIPS` at the latest."""
    body = loop.attrs["body"]
    stop, *following = body.results
    stop = (Term(stop) | (Term(body.parameters[0]) >= MAX_TRIPS)).value
    body = Computation(body.name, body.parameters, ops.tuple_(stop, *following))
    return replace(loop, attrs={**loop.attrs, "body": body})
