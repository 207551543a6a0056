"""Which elements an instruction, or a whole fusion, reads."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from tracejit import ops
from tracejit.analysis.ranges import limits
from tracejit.hlo import Computation, Instruction, Kind
from tracejit.hlo.index import Index, Position, counters, data, grid, linear, pick, variables_of
from tracejit.ops.primitives.gather_scatter import as_gather, indexed_position
from tracejit.ops.primitives.movement import Fetch, Read, window_start
from tracejit.ops.primitives.ufunc_calls import matmul
from tracejit.ops.primitives.windows import scanned_axis
from tracejit.passes.rewriting.patterns import uniform_value

VIEWS = frozenset({ops.broadcast, ops.reshape, ops.transpose, ops.reverse, ops.slice_})


class Lookups(list[Read]):
    """A `Fetch` that leaves computed indices symbolic, and lists the elements that they need."""

    def __call__(self, node: Instruction, position: Position) -> Index:
        self.append(Read(node, position))
        return _symbolic(*source_of(node, position))


def _symbolic(node: Instruction, position: Position) -> Index:
    if node.op is ops.constant and not node.dims:
        return Index(int(node.attrs["literal"]))
    least, greatest = limits(node.dtype)
    return data((node, position), least, min(greatest, 2**63 - 1), variables_of(position))


def source_of(node: Instruction, position: Position) -> tuple[Instruction, Position]:
    """The element behind views, and behind joins in which the position leaves only one part."""
    while True:
        node, position, _ = locate(node, position)
        if node.op is not ops.concatenate or node.op.reads is None:
            return node, position
        parts = node.op.reads(node, position, None)
        part, at, (test,) = next((r for r in parts if r.tests[0].high >= 0), parts[-1])
        if test.low < 0:
            return node, position
        node, position = part, at


def locate(node: Instruction, position: Position) -> Read:
    """The element behind a chain of views."""
    while node.op in VIEWS:
        node, position, _ = reads(node, position, Lookups())[0]
    return Read(node, position)


def reads(node: Instruction, position: Position, fetch: Fetch) -> list[Read]:
    """What one element of an elementwise or movement instruction is made from.

    A concatenation of views of one array, such as a roll or a reflected border, is a single read.
    """
    if node.op.reads is None:
        return [Read(operand, position) for operand in node.operands]
    found: list[Read] = node.op.reads(node, position, fetch)
    if node.op is not ops.concatenate or not is_view(node):
        return found
    source, merged, _ = locate(*found[-1][:2])
    for part, at, (test,) in reversed(found[:-1]):
        merged = tuple(pick(test, a, b) for a, b in zip(locate(part, at).position, merged))
    return [Read(source, merged)]


def base_of(node: Instruction) -> Instruction:
    """The value behind a chain of views."""
    while node.op in VIEWS:
        node = node.operands[0]
    return node


def is_view(node: Instruction) -> bool:
    """Whether this only rearranges one array, in a way that no data decides."""
    if node.op is ops.concatenate:
        return len(node.operands) <= 5 and len({base_of(part) for part in node.operands}) == 1
    return node.op in VIEWS


def view_strides(view: Instruction, base_strides: Sequence[int]) -> tuple[int, tuple[int, ...]] | None:
    """The byte offset and strides of a chain of views within its base, if it has any."""
    address = linear(zip(locate(view, grid(view.dims)).position, base_strides))
    if any(atom.kind != "variable" for atom in address.terms):
        return None
    return address.constant, tuple(address.terms.get(counter, 0) for counter in counters(view.dims))


def reduction_of(result: Instruction) -> Instruction | None:
    """The reduction or scan that gives this result, if one does."""
    producer = result.operands[0] if result.op is ops.get_tuple_element else result
    return producer if producer.op.kind is Kind.REDUCTION else None


def is_total(result: Instruction) -> bool:
    """Whether this is a reduction's result. A scan's is complete element by element."""
    return reduction_of(result) is not None and result.op is not ops.reduce_window


class Domain(NamedTuple):
    """What a loop nest iterates over."""

    dims: tuple[int, ...]
    reduced: tuple[int, ...] | None = None


def reduction_domain(node: Instruction) -> Domain:
    reduced = (scanned_axis(node.attrs["window"]),) if node.op is ops.reduce_window else None
    return Domain(node.operands[0].dims, reduced or node.attrs["dimensions"])


def domain_of(fusion: Instruction) -> Domain:
    if fusion.op.is_call:
        return Domain(fusion.dims)
    results = fusion.attrs["calls"].results
    if fusion.attrs["kind"] == "kOutput":
        return Domain(update_of(results[0]).dims)
    for result in results:
        if reduction := reduction_of(result):
            return reduction_domain(reduction)
    return Domain(results[0].dims)


def update_of(node: Instruction) -> Instruction:
    return node.operands[2 if node.op is ops.scatter else 1]


def update_target(node: Instruction, fetch: Fetch) -> tuple[Position, tuple[Index, ...]]:
    """Where each element of a scatter's or slice's update goes, and the tests for writing it."""
    source, dims = node.operands[0], update_of(node).dims
    if node.op is ops.scatter:
        attrs = as_gather(len(source.dims), dims, node.attrs)
        return indexed_position(source, node.operands[1], grid(dims), attrs, fetch)
    start = window_start(node.operands[2:], dims, source.dims, fetch)
    return tuple(index + offset for index, offset in zip(grid(dims), start)), ()


class _Unmasked(list[tuple[Instruction, Position]]):
    """A `Fetch` that takes `select(mask, index, -1)` for its index, and lists the masks."""

    def __call__(self, node: Instruction, position: Position) -> Index:
        node, position = source_of(node, position)
        if node.op is ops.select and (uniform_value(node.operands[2]) or 0) < 0:
            self.append((node.operands[0], position))
            node, position = source_of(node.operands[1], position)
        return _counter(node, position) or _symbolic(node, position)


def _counter(node: Instruction, position: Position) -> Index | None:
    """The value of an element that is a part of an iota, even one that moves."""
    while node.op is ops.dynamic_slice:
        node, position = source_of(*reads(node, position, Lookups())[0][:2])
    is_counter = node.op is ops.iota and node.dtype == "int64"
    return position[node.attrs["iota_dimension"]] if is_counter else None


def scatter_masks(node: Instruction) -> list[tuple[Instruction, Position]]:
    """The flags, each at some position, without which an element of the updates is not written."""
    update_target(node, masks := _Unmasked())
    return masks


def written_position(node: Instruction) -> Position:
    """Where an element of an update goes, if it goes anywhere."""
    return update_target(node, _Unmasked() if node.op is ops.scatter else Lookups())[0]


def iteration_reads(node: Instruction, in_place: bool) -> list[Read]:
    """What one iteration needs in order to produce a fusion's result, short of the result's memory."""
    if in_place:
        update, lookups = update_of(node), Lookups()
        update_target(node, lookups)
        return [Read(update, grid(update.dims)), *lookups]
    if reduction := reduction_of(node):
        return [Read(operand, grid(operand.dims)) for operand in reduction.operands]
    return [Read(node, grid(node.dims))]


def operand_positions(fusion: Instruction) -> list[set[Position]]:
    """For each operand of a single loop nest, the positions that one iteration reads."""
    body: Computation = fusion.attrs["calls"]
    if operand_positions not in body.analyses:
        wanted: dict[Instruction, set[Position]] = defaultdict(set)
        for result in body.results:
            for read in iteration_reads(result, fusion.attrs["kind"] == "kOutput"):
                wanted[read.operand].add(read.position)
        for node in reversed(body.instructions):
            if node.op.kind in (Kind.ELEMENTWISE, Kind.MOVEMENT):
                for position in wanted.get(node, ()):
                    lookups = Lookups()
                    for read in [*reads(node, position, lookups), *lookups]:
                        wanted[read.operand].add(read.position)
        body.analyses[operand_positions] = [wanted[parameter] for parameter in body.parameters]
    return body.analyses[operand_positions]


def stages_of(fusion: Instruction) -> list[Instruction]:
    """The loop nests and matrix products inside a row fusion."""
    return [node for node in fusion.attrs["calls"].instructions if node.op in (ops.fusion, matmul)]


def calls_library(node: Instruction) -> bool:
    inside = stages_of(node) if node.op is ops.fusion and node.attrs["kind"] == "kCustom" else [node]
    return any(each.op.is_call for each in inside)


def origin(node: Instruction) -> tuple[Instruction, int]:
    """The instruction that produces this array, and which of its results it is."""
    return (node.operands[0], node.attrs["index"]) if node.op is ops.get_tuple_element else (node, 0)


def row_rank_of_reads(fusion: Instruction, operand: int) -> int:
    """How many leading dimensions of an operand each iteration reads only at its own position."""
    if fusion.op.is_call:
        return len(fusion.dims) - 1 if operand == 0 else 0
    dims, source = domain_of(fusion).dims, fusion.operands[operand]
    positions, rank = operand_positions(fusion)[operand], 0
    for size, other, index in zip(dims, source.dims, grid(dims)):
        if size != other or any(position[rank] != index for position in positions):
            break
        rank += 1
    return rank


def can_overwrite(fusion: Instruction, result: int, operand: int) -> bool:
    """Whether a result may be written over an operand that is laid out in the same way."""
    body: Computation = fusion.attrs["calls"]
    written, source = body.results[result], body.parameters[operand]
    if written.shape.without_layout() != source.shape.without_layout():
        return False
    if fusion.attrs["kind"] == "kOutput":
        return operand == 0
    if fusion.attrs["kind"] != "kCustom":
        return not is_total(written) and operand_positions(fusion)[operand] <= {grid(source.dims)}
    writer, number = origin(written)
    stages = stages_of(fusion)
    for place, stage in enumerate(stages):
        for slot in (slot for slot, value in enumerate(stage.operands) if value is source):
            if stage.op is matmul:
                safe = False
            elif stage is writer:
                safe = can_overwrite(stage, number, slot)
            else:
                is_earlier = place < stages.index(writer)
                safe = is_earlier and row_rank_of_reads(stage, slot) >= fusion.attrs["row_rank"]
            if not safe:
                return False
    return writer.op is ops.fusion and not is_total(writer.attrs["calls"].results[number])
