"""Marks the values of which only the first elements along some axes are needed.

    select(iota < n, exp(x), 0)    becomes    select(iota < n, set-dimension-size(exp(x), n), 0)

A slice whose length varies is padded, and what uses it masks the padding with `iota < length`. This
pass carries that length back from the masks, so that even a value kept in memory costs only its real size.
"""

from tracejit import ops
from tracejit.hlo import Computation, Instruction, Kind, Module
from tracejit.hlo.index import Position, grid
from tracejit.ops.primitives.reduction import other_axes
from tracejit.passes.inspection.access import VIEWS, Lookups, locate, reads, scatter_masks
from tracejit.passes.rewriting.rewrite import with_entry

# For each axis that has one, the scalar that says how many of its elements are needed.
Lengths = dict[int, Instruction]


def run(module: Module) -> Module:
    entry = module.entry
    if not any(node.op is ops.iota for node in entry.instructions):
        return module
    needed: dict[Instruction, Lengths] = {}
    for node in reversed(entry.instructions):
        for operand, lengths in zip(node.operands, _operand_lengths(node, needed.get(node, {}))):
            earlier = needed.get(operand, lengths)
            needed[operand] = {
                axis: length for axis, length in lengths.items() if earlier.get(axis) is length
            }
    if not any(needed.values()):
        return module
    return with_entry(module, _marked(entry, needed))


def _marked(entry: Computation, needed: dict[Instruction, Lengths]) -> Computation:
    """The walk is its own, since a length may come later in the computation than the value that it marks."""
    new: dict[Instruction, Instruction] = {}
    has_data: set[Instruction] = set()
    stack = [entry.root]
    while stack:
        node = stack.pop()
        lengths = needed.get(node, {})
        if missing := [x for x in (*node.operands, *lengths.values()) if x not in new]:
            stack += [node, *missing]
        elif node not in new:
            value = node.with_operands(new[operand] for operand in node.operands)
            # Arithmetic on counters is never kept in memory, and views and parameters are there already.
            is_input = node.op in (ops.parameter, ops.constant, ops.get_tuple_element)
            if node.dims and (is_input or has_data.intersection(node.operands)):
                has_data.add(node)
                if node.operands and node.op not in VIEWS:
                    for axis, length in lengths.items():
                        value = ops.set_dimension_size(value, new[length], dimensions=(axis,))
            new[node] = value
    return Computation(entry.name, entry.parameters, new[entry.root])


def _operand_lengths(node: Instruction, own: Lengths) -> list[Lengths]:
    """How much of each operand is needed, if `own` is how much of the result is."""
    whole: list[Lengths] = [{}] * len(node.operands)
    if node.op is ops.select:
        return [own, own | _mask_lengths(node.operands[0], grid(node.dims), node.dims), own]
    if node.op is ops.scatter:
        masked = (_mask_lengths(mask, at, node.operands[2].dims) for mask, at in scatter_masks(node))
        return [{}, {}, {axis: length for each in masked for axis, length in each.items()}]
    if not own:
        return whole
    if node.op.kind is Kind.ELEMENTWISE:
        return [own] * len(node.operands)
    if node.op is ops.reduce:
        kept = other_axes(len(node.operands[0].dims), node.attrs["dimensions"])
        return [{kept[axis]: length for axis, length in own.items()} if x.dims else {} for x in node.operands]
    if node.op not in VIEWS and node.op is not ops.gather:
        return whole
    lookups, counters = Lookups(), grid(node.dims)
    (read,) = reads(node, counters, lookups)
    position = lookups[0].position if node.op is ops.gather and lookups else read.position
    lengths = {
        axis: own[counters.index(at)]
        for axis, at in enumerate(position)
        if at.terms and at in counters and counters.index(at) in own
    }
    return [{}, lengths if lookups else {}] if node.op is ops.gather else [lengths]


def _mask_lengths(mask: Instruction, position: Position, dims: tuple[int, ...]) -> Lengths:
    """The lengths beyond which a mask, read at this position of an array with these dimensions, is false."""
    lengths, counters = {}, grid(dims)
    pending = [(mask, position)]
    while pending:
        test, at, _ = locate(*pending.pop())
        if test.op is ops.and_:
            pending += [(operand, at) for operand in test.operands]
        elif test.op is ops.compare and test.attrs["direction"] == "LT" and test.operands[0].dtype == "int64":
            (places, where, _), (length, _, _) = (locate(operand, at) for operand in test.operands)
            if places.op is ops.iota and not length.dims and length.op is not ops.constant:
                index = where[places.attrs["iota_dimension"]]
                if index.terms and index in counters:
                    lengths[counters.index(index)] = length
    return lengths
