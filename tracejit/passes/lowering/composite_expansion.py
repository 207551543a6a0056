"""Replaces each operation that no back end knows by the simpler ones that define it.

call(x), to_apply={negate(p)}    becomes    negate(x)
"""

from collections.abc import Collection
from functools import partial

from tracejit import ops
from tracejit.hlo import Instruction, Kind, Module, Op
from tracejit.hlo.attributes import computation_attributes
from tracejit.ops.building.scalar_computations import without_branches
from tracejit.ops.composites.composite import EXPANDERS
from tracejit.passes.lowering.flatten import forward_tuple_element
from tracejit.passes.rewriting.rewrite import rewrite_module


def run(module: Module, keeps: Collection[Op] = ()) -> Module:
    """An expansion may bring computations of its own, which the next round reaches."""
    while (expanded := rewrite_module(module, partial(_expanded, keeps=keeps), revisit=True)) is not module:
        module = expanded
    return module


def _expanded(node: Instruction, keeps: Collection[Op]) -> Instruction | None:
    op = node.op
    if op is ops.get_tuple_element:
        return forward_tuple_element(node)
    if op.kind is not Kind.STRUCTURE:
        for name in computation_attributes(op):
            if (plain := without_branches(node.attrs[name])) is not node.attrs[name]:
                return op(*node.operands, **{**node.attrs, name: plain})
    return EXPANDERS[op](*node.operands, **node.attrs) if op in EXPANDERS and op not in keeps else None
