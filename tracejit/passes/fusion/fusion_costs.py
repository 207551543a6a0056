"""What pays in fusion. Nothing here affects what a program computes."""

from collections import Counter
from functools import reduce
from operator import or_
from typing import NamedTuple

from tracejit import ops
from tracejit.hlo import Computation, Instruction, Kind
from tracejit.ops.costs import cost_of
from tracejit.ops.primitives.movement import Read
from tracejit.ops.primitives.reduction import is_in_order
from tracejit.passes.inspection.access import VIEWS, base_of, is_view, update_of
from tracejit.passes.rewriting.bodies import is_in_place, updated_slots
from tracejit.passes.rewriting.patterns import uniform_value
from tracejit.passes.target import Target

# These bound the size of one nest, and so the time that LLVM spends on it.
MAX_NEST_SIZE = 1000
MAX_OUTPUTS = 12
MAX_POSITIONS = 64
MAX_INDEX_COMPLEXITY = 40
MAX_PARTS = 8
MAX_SIBLINGS = 8
# A longer concatenation is emitted as several functions, so it cannot be part of a row fusion.
MAX_KERNEL_PARTS = 64
# The back end unrolls dimensions up to this size, so values that ignore them are computed once.
MAX_UNROLLED_DIMENSION = 4
# Writing an element and fetching it again costs about this many vector instructions.
CACHED_ROUND_TRIP, MEMORY_ROUND_TRIP = 4, 14
NEST_OVERHEAD = 200


class Estimates(NamedTuple):
    """What is guessed of each value before any is fused."""

    work: dict[Instruction, int]  # per element, back to the values that are likely to be in memory
    sources: dict[Instruction, int]  # a bit for each array in memory that it is computed from
    strided_views: set[Instruction]  # those that a call or the root reads in place, through strides

    def is_index_arithmetic(self, node: Instruction) -> bool:
        """Counters and masks must stay in plain sight of the loops that they bound."""
        return (
            node.dtype.kind in "bi"
            and node.shape.size > 1
            and not self.sources[node]
            and self.work[node] <= MEMORY_ROUND_TRIP
        )


def is_fusible(node: Instruction) -> bool:
    return node.op.kind in (Kind.ELEMENTWISE, Kind.MOVEMENT) or node.op is ops.iota


def unsized(node: Instruction) -> Instruction:
    """The value behind any `set-dimension-size` marks."""
    while node.op is ops.set_dimension_size:
        node = node.operands[0]
    return node


def masks_padding(node: Instruction) -> bool:
    """Whether this selects a constant beyond a run-time length, which tells its nest where to stop."""
    return (
        node.op is ops.select
        and base_of(node.operands[1]).op is ops.set_dimension_size
        and uniform_value(node.operands[2]) is not None
    )


def has_many_parts(node: Instruction) -> bool:
    """A nest is split at each part, which would repeat whatever else it computes."""
    return node.op is ops.concatenate and len(node.operands) > MAX_PARTS


def stays_alone(node: Instruction) -> bool:
    """Whether this takes no siblings. An order would slow them, and they keep a scan out of row fusions."""
    return has_many_parts(node) or is_in_order(node)


def estimate(entry: Computation, in_place: set[Instruction]) -> Estimates:
    users = Counter(operand for node in entry.instructions for operand in set(node.operands))
    work: dict[Instruction, int] = {}
    sources: dict[Instruction, int] = {}
    views: set[Instruction] = set()
    bits: dict[Instruction, int] = {}
    for node in entry.instructions:
        moves = node.op.kind is Kind.MOVEMENT and not is_view(node) and node.op is not ops.set_dimension_size
        inherited, total = 0, cost_of(node) + (1 if moves else 0)
        for operand in set(node.operands):
            if operand.shape.size > 1 or node.shape.size == 1:
                stored = not is_fusible(operand) or operand in in_place
                likely_stored = users[operand] > 1 and work[operand] > MEMORY_ROUND_TRIP
                inherited |= bits.setdefault(operand, 1 << len(bits) % 512) if stored else sources[operand]
                if likely_stored:  # nests that share it are related, even if they read no array
                    inherited |= bits.setdefault(operand, 1 << len(bits) % 512)
                total += 1 if stored or likely_stored else work[operand]
        work[node], sources[node] = min(total, 1 if node.op is ops.broadcast else 1000), inherited
        if node.op.is_call or node.op is ops.safepoint or node is entry.root:
            for view in node.operands:
                while view.op in VIEWS:
                    views.add(view)
                    view = view.operands[0]
    return Estimates(work, sources, views)


def part_read(node: Instruction, read: Read) -> float:
    """The share of an instruction's evaluations that make this read."""
    if any(test.high < 0 for test in read.tests):
        return 0.0
    if any(test.low < 0 for test in read.tests):
        return min(1.0, read.operand.shape.size / node.shape.size)
    return 1.0


def recomputing_pays(node: Instruction, work: int, evaluations: float, target: Target) -> bool:
    """Whether computing its elements this many times in all, at `work` each, beats storing them."""
    size, is_cached = node.shape.size, node.shape.nbytes <= target.second_cache_bytes
    storing = size * (CACHED_ROUND_TRIP if is_cached else MEMORY_ROUND_TRIP) + evaluations
    return (evaluations - size) * work <= storing + (NEST_OVERHEAD if work < 20 else 0)


class Updates:
    """Which in-place updates each value comes after, as a set of bits with one for each update.

    Fusing a read of an array into a nest that comes after its update would need a copy of all of it.
    """

    def __init__(self, entry: Computation, in_place: set[Instruction]) -> None:
        self.of_array: Counter[Instruction] = Counter()  # the updates that overwrite each array
        self.before: dict[Instruction, int] = {}
        made: Counter[Instruction] = Counter()  # each update's own bit
        slots = {x: [0] if x in in_place else updated_slots(x).values() for x in entry.instructions}
        targets = {node.operands[slot] for node in slots for slot in slots[node]}
        reads: dict[Instruction, frozenset[Instruction]] = {}  # the targets that a nest for it may read
        readers: Counter[Instruction] = Counter()  # the updates that have to come before a target's own
        for node in entry.instructions:
            self.before[node] = reduce(or_, (self.before[x] | made[x] for x in node.operands), 0)
            read = frozenset(x for operand in node.operands for x in reads[operand] if not self.of_array[x])
            reads[node] = read if is_fusible(node) and not slots[node] else frozenset()
            reads[node] |= {node} if node in targets and node.shape.size > 1 else set()
            if slots[node]:
                made[node] = 1 << len(made)
                for target in (node.operands[slot] for slot in slots[node]):
                    self.of_array[target] |= made[node]
                    self.before[node] |= readers[target]
                for target in read:
                    readers[target] |= self.before[node] | made[node]

    def overwriting(self, node: Instruction) -> int:
        """The updates of arrays that this reads a small part of."""
        arrays = (
            base_of(x)
            for x in unsized(node).operands
            if x.shape.size >= MAX_UNROLLED_DIMENSION * node.shape.size
        )
        return reduce(or_, (self.of_array[array] for array in arrays), 0)


def updates_in_place(node: Instruction) -> bool:
    """Whether this update writes into its operand. Any other is fused as a choice between two values."""
    if node.op is not ops.dynamic_update_slice:
        return node.op is ops.scatter
    moving = any(start.op is not ops.constant for start in node.operands[2:])
    is_sparse = update_of(node).shape.size * MAX_UNROLLED_DIMENSION < node.shape.size
    return is_in_place(node) or moving or is_sparse
