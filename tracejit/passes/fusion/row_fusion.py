"""Runs successive loop nests on one block of rows at a time, while the block is in cache.

    m = max(x, axis=1); e = exp(x - m); s = sum(e, axis=1); y = e / s

becomes one kernel, in which m, e and s are only a few rows long. A nest can join if each of its rows
needs just the same row of the others, and it either keeps the rows apart or reduces over all of them.
A matrix product joins in the same way, by the rows of its left operand.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from tracejit import ops
from tracejit.hlo import Instruction, Module
from tracejit.ops.primitives.reduction import is_in_order
from tracejit.ops.primitives.ufunc_calls import matmul
from tracejit.passes.fusion.fusion_costs import MAX_KERNEL_PARTS
from tracejit.passes.inspection.access import domain_of, origin, reduction_of, row_rank_of_reads
from tracejit.passes.inspection.hazards import fences
from tracejit.passes.lowering.blas_choice import is_generated
from tracejit.passes.rewriting.grouping import Group, outline
from tracejit.passes.target import Target, usable

MAX_STAGES = 16
# A reduction over the rows keeps one partial result for each block.
MAX_PARTIAL_SIZE = 256
# With fewer rows than this, big nests are better shared between threads one by one.
MIN_ROWS = 8
SMALL_NEST = 1 << 14
# Each block reads a product's whole right operand, so that has to stay in cache and the block be this tall.
PRODUCT_ROWS = 48


class Rows(Group):
    """A row fusion in the making. `rows` are the leading dimensions that its stages share."""

    def __init__(self, consumers: set[Group], stage: Instruction) -> None:
        super().__init__(consumers)
        self.stages = [stage]
        self.rows = domain_of(stage).dims[: _max_row_rank(stage)]

    def fusion_attributes(self) -> dict[str, Any] | None:
        return {"kind": "kCustom", "row_rank": len(self.rows)} if len(self.stages) > 1 else None


def run(module: Module, target: Target) -> Module:
    owners: dict[Instruction, Group] = {}
    users: dict[Instruction, list[tuple[Instruction, int]]] = defaultdict(list)
    fence = fences(module.entry)
    for node in reversed(module.entry.instructions):
        producer = origin(node)[0]
        if producer is not node:
            users[producer] += users.pop(node, [])
            continue
        uses = users.pop(node, [])
        consumers = {owners[user] for user, _ in uses}
        is_stage = _is_nest(node) or is_generated(node, target)
        group = owners[node] = _group_for(node, uses, owners, fence, target) if is_stage else Group(consumers)
        exported = [user.operands[slot] for user, slot in uses if owners[user] is not group]
        group.outputs += dict.fromkeys(exported)
        owners.update({user.operands[slot]: group for user, slot in uses})
        for slot, operand in enumerate(node.operands):
            users[operand].append((node, slot))
    groups = set(owners.values())
    if all(group.fusion_attributes() is None for group in groups):
        return module
    for node in module.entry.instructions:
        if node.shape.elements is not None and owners[node].fusion_attributes() is None:
            # A tuple that stays as it is has to be rebuilt before its elements.
            owners[node].outputs.append(node)
    return outline(module, owners)


def _is_nest(node: Instruction) -> bool:
    if node.op is not ops.fusion or node.attrs["kind"] not in ("kLoop", "kInput"):
        return False
    inside = node.attrs["calls"].instructions
    return all(len(x.operands) <= MAX_KERNEL_PARTS and x.op is not ops.set_dimension_size for x in inside)


def _max_row_rank(stage: Instruction) -> int:
    """How many leading dimensions are all kept, or all reduced."""
    dims, reduced = domain_of(stage)
    if stage.op is matmul:
        return len(dims) - 1
    if not reduced:
        return len(dims)
    across = 0 in reduced
    if across and any(map(is_in_order, stage.attrs["calls"].instructions)):
        return 0
    if across and math.prod(size for axis, size in enumerate(dims) if axis not in reduced) > MAX_PARTIAL_SIZE:
        return 0
    return next((axis for axis in range(len(dims)) if (axis in reduced) != across), len(dims))


def _group_for(
    node: Instruction,
    uses: list[tuple[Instruction, int]],
    owners: dict[Instruction, Group],
    fence: Mapping[Instruction, int],
    target: Target,
) -> Group:
    """The row fusion of a consumer that this stage can join, or else a new one."""
    consumers = {owners[user] for user, _ in uses}
    for group in dict.fromkeys(owners[user] for user, _ in uses):
        if isinstance(group, Rows) and fence[group.stages[0]] == fence[node] and group.can_feed(consumers):
            rows = _shared_rows(node, group, [(user, slot) for user, slot in uses if owners[user] is group])
            if _pays(rows, [node, *group.stages], target):
                group.rows = rows
                group.stages.append(node)
                group.feed(consumers)
                return group
    return Rows(consumers, node)


def _shared_rows(stage: Instruction, group: Rows, uses: list[tuple[Instruction, int]]) -> tuple[int, ...]:
    """The leading dimensions along which the stage can run in step with the group."""
    rank = min(_max_row_rank(stage), *(row_rank_of_reads(user, slot) for user, slot in uses))
    if 0 in (domain_of(stage).reduced or ()):
        results = stage.attrs["calls"].results
        if any(reduction_of(results[origin(user.operands[slot])[1]]) for user, slot in uses):
            return ()
    return group.rows[:rank]


def _pays(rows: tuple[int, ...], stages: list[Instruction], target: Target) -> bool:
    count = math.prod(rows)
    largest = max(math.prod(domain_of(stage).dims) for stage in stages)
    row_bytes = sum(stage.shape.nbytes for stage in stages) // max(count, 1)
    for product in (stage for stage in stages if stage.op is matmul):
        right_bytes = math.prod(product.operands[1].dims[-2:]) * product.dtype.itemsize
        cache = target.second_cache_bytes
        fits = row_bytes * PRODUCT_ROWS <= usable(cache) and right_bytes <= 2 * cache
        if not fits or product.dims[:-1] != rows or count < MIN_ROWS * PRODUCT_ROWS:
            return False
    enough = count >= MIN_ROWS or (count > 1 and largest <= SMALL_NEST)
    return enough and len(stages) <= MAX_STAGES and row_bytes <= target.max_row_bytes
