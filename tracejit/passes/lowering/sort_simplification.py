"""Hands to NumPy's vectorised sort each sort whose comparator is `key(a) < key(b)`, or `>`.

    sort(keys, values)    becomes    order = numpy.sort(keys << 32 | iota) as u32; keys[order], values[order]

Thirty-two bits of a key and the element's position make one u64, so equal keys keep their order. A wider
key takes two rounds, low half first. The operands are then gathered, which leaves the unused ones dead.
"""

import numpy as np

from tracejit import ops
from tracejit.hlo import Computation, Instruction, Module, post_order
from tracejit.ops.building.scalar_computations import is_elementwise, vectorised
from tracejit.ops.building.terms import Term
from tracejit.ops.composites.batched_indexing import taken
from tracejit.ops.composites.sorting import positions_along
from tracejit.ops.primitives.control import copies
from tracejit.ops.primitives.python_calls import sort_values
from tracejit.ops.primitives.structure import together
from tracejit.passes.rewriting.rewrite import rewrite_module

# For fewer elements, a call of Python costs more than the network.
MIN_ELEMENTS = 128
_HALF = 32


def run(module: Module) -> Module:
    return rewrite_module(module, _by_key)


def _key_function(comparator: Computation) -> Computation | None:
    root, parameters = comparator.root, comparator.parameters
    if (
        root.op is not ops.compare
        or root.attrs["direction"] not in ("LT", "GT")
        or not is_elementwise(comparator)
    ):
        return None
    for sides in (root.operands, root.operands[::-1]):
        keys = []
        for side, own in zip(sides, (parameters[::2], parameters[1::2])):
            if all(node in own for node in post_order([side]) if node.op is ops.parameter):
                fresh = [ops.parameter(number=n, shape=p.shape) for n, p in enumerate(own)]
                keys.append(Computation("key", fresh, copies(Computation("side", own, side), fresh)[side]))
        if len(keys) == 2 and keys[0].key == keys[1].key:
            return keys[0]
    return None


def _unsigned(key: Term) -> Term:
    """Integers in the same order. Zeros are equal, and NaNs, which `<` leaves unordered, go to the ends."""
    top = 1 << (8 * key.dtype.itemsize - 1)
    if key.dtype.kind == "f":
        bits = key.eq(0).select(0, key).bits("u")
        return (bits < top).select(bits ^ top, ~bits)
    return key.bits("u") ^ top if key.dtype.kind == "i" else key


def _order(digits: Term, axis: int) -> Instruction:
    dims = digits.value.dims
    packed = ((digits << _HALF) | positions_along(dims, axis).to(np.uint64)).value
    # Sorting in place needs no memory, so the flag cannot be set.
    call = sort_values(packed, axis=axis, is_stable=False)
    return Term(ops.get_tuple_element(call, index=0)).to(np.uint32).value


def _by_key(node: Instruction) -> Instruction | None:
    if node.op is not ops.sort:
        return None
    (axis,), comparator, shape = node.attrs["dimensions"], node.attrs["to_apply"], node.operands[0].shape
    if (
        shape.size < MIN_ELEMENTS
        or shape.dims[axis] >= 2**_HALF
        or not (function := _key_function(comparator))
    ):
        return None
    key = _unsigned(Term(vectorised(function, node.operands, shape.dims)))
    a_is_left = any(p in comparator.parameters[::2] for p in post_order(comparator.root.operands[:1]))
    digits = (key if a_is_left == (comparator.root.attrs["direction"] == "LT") else ~key).to(np.uint64)
    order = _order(digits, axis)
    if key.dtype.itemsize == 8:
        order = taken(order, _order(Term(taken((digits >> _HALF).value, order, axis)), axis), axis)
    return together([taken(x, order, axis) for x in node.operands])
