"""Decides which values are kept in memory, and groups them into loop nests.

    a = exp(x); b = a * 2; c = sum(b)    becomes    c = fusion(x), calls={sum(exp(x) * 2)}

Everything else is recomputed inside each nest that needs it. The pass walks from the results to the
parameters, carrying the distinct positions at which each nest reads each value, so that it counts
real work: three slices of one array share nothing, while a stencil of a stencil repeats a lot.
"""

import math
from collections import defaultdict, deque
from typing import Any

from tracejit import ops
from tracejit.hlo import Computation, Instruction, Kind, Module, post_order
from tracejit.hlo.index import Position, counters, grid, variables_of
from tracejit.ops.primitives.control import inlined
from tracejit.passes.fusion import fusion_costs as costs
from tracejit.passes.inspection import access
from tracejit.passes.inspection.access import Domain, Lookups
from tracejit.passes.inspection.hazards import fences
from tracejit.passes.rewriting.bodies import Body
from tracejit.passes.rewriting.grouping import Group, outline
from tracejit.passes.rewriting.rewrite import rewrite, with_entry
from tracejit.passes.target import Target


class FusionGroup(Group):
    """A loop nest in the making."""

    def __init__(self, consumers: set[Group], domain: Domain, updates: int, in_place: bool = False) -> None:
        super().__init__(consumers)
        self.domain, self.in_place = domain, in_place
        self.updates = updates  # a bit for each update in place that it comes after
        self.fence = 0
        self.sources = 0  # a bit for each array in memory that it may read
        self.size = 0  # how many values one iteration computes

    def fusion_attributes(self) -> dict[str, Any]:
        return {"kind": "kOutput" if self.in_place else "kLoop" if self.domain.reduced is None else "kInput"}

    def evaluations(self, position: Position) -> int:
        """How often a value at this position is computed, once it is hoisted as far as it can be."""
        used, count, inside = variables_of(position), 1, False
        for counter, size in zip(reversed(counters(self.domain.dims)), reversed(self.domain.dims)):
            inside = inside or counter in used
            if counter in used or (inside and size > costs.MAX_UNROLLED_DIMENSION):
                count *= size
        return count


# The share of a nest's iterations that read a value at a position. None is a bare dependency.
Uses = dict[tuple[Group, Position | None], float]


class Reasons(dict[tuple[object, ...], str]):
    """Why each value that could have been recomputed is kept in memory."""

    @staticmethod
    def key(node: Instruction) -> tuple[object, ...]:
        """Identifies a value even after later passes have copied it."""
        return node.source, node.op, node.dims


def run(module: Module, target: Target, reasons: Reasons | None = None) -> Module:
    planner = _Planner(module, target, fuses=True)
    if reasons is not None:
        reasons |= planner.reasons
    return _outlined(module, planner)


def run_unfused(module: Module, target: Target) -> Module:
    """Gives each instruction a nest of its own, unless the module is fused already."""
    is_fused = any(node.op is ops.fusion for node in module.entry.instructions)
    return module if is_fused else _outlined(module, _Planner(module, target, fuses=False))


def _outlined(module: Module, planner: "_Planner") -> Module:
    module = outline(module, planner.owners)
    return with_entry(module, rewrite(module.entry, _separate_overlapping_update))


class _Planner:
    """Finds `owners`: for each value that is kept in memory, the group that writes it."""

    def __init__(self, module: Module, target: Target, fuses: bool) -> None:
        entry = module.entry
        self.target, self.fuses, self.reasons = target, fuses, Reasons()
        self.owners: dict[Instruction, Group] = {}
        self.uses: dict[Instruction, Uses] = defaultdict(dict)
        self.in_memory: set[Instruction] = set()
        self.elements: dict[Instruction, list[Instruction]] = defaultdict(list)
        self.recent: dict[tuple[int, ...], deque[FusionGroup]] = defaultdict(
            lambda: deque(maxlen=costs.MAX_SIBLINGS)
        )
        self.in_place = set(filter(costs.updates_in_place, entry.instructions))
        self.estimates = costs.estimate(entry, self.in_place)
        self.updates = costs.Updates(entry, self.in_place)
        self.fences = fences(entry)
        # In a body, scalars stay in registers however they are grouped, and each check should come early.
        self.joins_scalars = not isinstance(module, Body)
        for node in reversed(entry.instructions):
            self._visit(node, self.uses.pop(node, {}))

    def _visit(self, node: Instruction, uses: Uses) -> None:
        consumers = {group for group, _ in uses}
        if node.op is ops.constant and not node.dims and node not in self.in_memory:
            return
        if node in self.in_place:
            nest = FusionGroup(
                consumers, Domain(access.update_of(node).dims), self.updates.before[node], in_place=True
            )
            starts = node.operands[2:] if node.op is ops.dynamic_update_slice else ()
            for operand in (node.operands[0], *(start for start in starts if start.op is not ops.constant)):
                self._keep_in_memory(operand, nest)
            self._own(nest, [node])
        elif node.op.kind is Kind.REDUCTION:
            self._own(
                self._nest_for(node, access.reduction_domain(node), uses), self.elements.pop(node, [node])
            )
        elif reduction := access.reduction_of(node):
            self.elements[reduction].append(node)
            self.uses[reduction].update(uses)
        elif not costs.is_fusible(node) or node in self.estimates.strided_views:
            group = self.owners[node] = Group(consumers)
            group.outputs.append(node)
            for operand in node.operands:
                self._keep_in_memory(operand, group)
        elif node in self.in_memory or node.op is ops.copy or not self._is_recomputed(node, uses):
            nest = self._nest_for(node, Domain(node.dims), uses)
            self.owners[node] = nest
            nest.outputs.append(node)
            self._propagate(node, {(nest, grid(node.dims)): 1.0})
        else:
            self._propagate(node, uses)

    def _keep_in_memory(self, node: Instruction, consumer: Group) -> None:
        self.in_memory.add(node)
        self.uses[node][consumer, None] = 0.0

    def _own(self, nest: FusionGroup, outputs: list[Instruction]) -> None:
        self.owners.update(dict.fromkeys(outputs, nest))
        nest.outputs += outputs
        for operand in (access.reduction_of(outputs[0]) or outputs[0]).operands:
            self.uses[operand][nest, None] = 0.0
        for read in access.iteration_reads(outputs[0], nest.in_place):
            self.uses[read.operand][nest, read.position] = 1.0

    def _propagate(self, node: Instruction, uses: Uses) -> None:
        """Each nest that computes this value now uses its operands, at the positions that it reads."""
        for (nest, position), share in uses.items():
            if position is None or node.op.kind is Kind.MOVEMENT:
                for operand in node.operands:
                    self.uses[operand][nest, None] = 0.0
            if position is None:
                continue
            assert isinstance(nest, FusionGroup)
            nest.size += 0 if node.op in access.VIEWS else 1
            lookups = Lookups()
            for read in access.reads(node, position, lookups) + lookups:
                if part := costs.part_read(node, read) if read.tests else 1.0:
                    target, key = self.uses[read.operand], (nest, read.position)
                    target[key] = max(target.get(key, 0.0), share * part)

    def _is_recomputed(self, node: Instruction, uses: Uses) -> bool:
        if reason := self._why_stored(node, uses):
            self.reasons[Reasons.key(node)] = reason
        return not reason

    def _why_stored(self, node: Instruction, uses: Uses) -> str | None:
        placed = [
            (n, p, share) for (n, p), share in uses.items() if p is not None and isinstance(n, FusionGroup)
        ]
        if any(
            index.complexity > costs.MAX_INDEX_COMPLEXITY for _, position, _ in placed for index in position
        ):
            return "the index arithmetic would be too long"
        if (updates := self.updates.overwriting(node)) and any(
            nest.updates & updates or (nest.in_place and self._is_small_part(node, nest))
            for nest, _, _ in placed
        ):
            return "it reads an array that is overwritten in between"
        is_free = self.fuses and (self.estimates.is_index_arithmetic(node) or costs.masks_padding(node))
        if is_free or access.is_view(node) or not node.operands:
            return "it is read at too many positions" if len(placed) > costs.MAX_POSITIONS else None
        if not self.fuses:
            return "fusion is turned off"
        if any(nest.size > costs.MAX_NEST_SIZE for nest, _, _ in placed):
            return "the kernel would be too long"
        if not self.joins_scalars and node.shape.size == 1 and len(placed) > 1:
            return "it is one number with several readers"
        evaluations = sum(nest.evaluations(position) * share for nest, position, share in placed)
        is_small = len(placed) <= costs.MAX_POSITIONS and not costs.has_many_parts(node)
        if is_small and costs.recomputing_pays(node, self.estimates.work[node], evaluations, self.target):
            return None
        return "computing it again wherever it is read would cost more than storing it"

    @staticmethod
    def _is_small_part(node: Instruction, update: FusionGroup) -> bool:
        """Whether to read this before an update in place, which would otherwise need a temporary."""
        is_small = node.shape.size * costs.MAX_UNROLLED_DIMENSION <= math.prod(update.domain.dims)
        return is_small and any(
            access.base_of(x) is update.outputs[0].operands[0] for x in costs.unsized(node).operands
        )

    def _nest_for(self, node: Instruction, domain: Domain, uses: Uses) -> FusionGroup:
        """A nest that already iterates over this domain and reads the same data, or else a new one."""
        consumers, sources = {group for group, _ in uses}, self.estimates.sources[node]
        readers = [group for group, _ in uses if isinstance(group, FusionGroup)]
        updates, is_scalar = self.updates.before[node], math.prod(domain.dims) == 1
        joins = self.fuses and not costs.stays_alone(node) and (self.joins_scalars or not is_scalar)
        candidates = [*readers, *self.recent[domain.dims]] if joins else []
        for nest in dict.fromkeys(candidates):
            is_alongside = (nest.updates, nest.fence) == (updates, self.fences[node])
            related = is_alongside and (nest in consumers or nest.sources & sources or is_scalar)
            if related and self._can_join(nest, domain, uses) and nest.can_feed(consumers):
                nest.feed(consumers)
                nest.domain = domain if domain.reduced is not None else nest.domain
                break
        else:
            nest = FusionGroup(consumers, domain, updates)
            nest.fence = self.fences[node]
            if not costs.stays_alone(node):
                self.recent[domain.dims].appendleft(nest)
        nest.sources |= sources
        return nest

    @staticmethod
    def _can_join(nest: FusionGroup, domain: Domain, uses: Uses) -> bool:
        if nest.in_place or nest.domain.dims != domain.dims:
            return False
        if len(nest.outputs) >= costs.MAX_OUTPUTS or nest.size > costs.MAX_NEST_SIZE:
            return False
        positions = {position for group, position in uses if group is nest}
        if domain.reduced is None:
            return positions <= {None, grid(domain.dims)}
        return not positions and nest.domain.reduced in (None, domain.reduced)


def _separate_overlapping_update(fusion: Instruction) -> Instruction | None:
    """An update that reads what another iteration writes is computed first, and then copied in."""
    is_update = fusion.op is ops.fusion and fusion.attrs["kind"] == "kOutput"
    if not is_update or not _reads_written_elements(fusion):
        return None
    body = fusion.attrs["calls"]
    early = [value for value in body.root.operands[1:] if body.parameters[0] in post_order([value])]
    copies = [Computation(body.name, body.parameters, ops.copy(value)) for value in early]
    passed = [*fusion.operands, *(ops.fusion(*fusion.operands, kind="kLoop", calls=copy) for copy in copies)]

    def update(*parameters: Instruction) -> Instruction:
        (root,) = inlined(body, parameters[: len(fusion.operands)])
        copied = dict(zip(early, parameters[len(fusion.operands) :]))
        later = (copied.get(old, new) for old, new in zip(body.root.operands[1:], root.operands[1:]))
        return root.with_operands([root.operands[0], *later])

    shapes = [operand.shape.without_layout() for operand in passed]
    return ops.fusion(*passed, kind="kOutput", calls=ops.computation(body.name, shapes, update))


def _reads_written_elements(fusion: Instruction) -> bool:
    root, positions = fusion.attrs["calls"].root, access.operand_positions(fusion)[0]
    if access.update_of(root).shape.size == 1:
        return False
    if root.op is ops.scatter and not root.attrs.get("unique_indices"):
        return bool(positions)
    written = access.written_position(root)
    return any(
        read != written and not any(a.high < b.low or b.high < a.low for a, b in zip(read, written))
        for read in positions
    )
