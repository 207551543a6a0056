"""Converts loops and branches to and from XLA's form, where each of their computations takes one value.

Ours take separate arrays and return a flat tuple. XLA's value may be an array or any nest of tuples, each
branch has its own, and there may be more than two branches.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tracejit.hlo.attributes import computation_attributes, computations
from tracejit.hlo.module import OPS, Computation, Instruction, post_order
from tracejit.hlo.shape import Shape, ShapeError

CONTROL, _COUNTING = ("while", "conditional"), ("for", "repeat")


def _element(whole: Instruction, index: int) -> Instruction:
    return Instruction(
        OPS["get-tuple-element"], (whole.shape.elements or ())[index], (whole,), {"index": index}
    )


def _tuple(items: Sequence[Instruction]) -> Instruction:
    return Instruction(
        OPS["tuple"], Shape.tuple_of(x.shape for x in items).without_layout(), tuple(items), {}
    )


def _parameter(number: int, shape: Shape) -> Instruction:
    return Instruction(OPS["parameter"], shape, (), {"number": number, "shape": shape})


def with_tuples(entry: Computation) -> Computation:
    """XLA's form, which is only fit for printing."""
    opcodes = {node.op.opcode for each in computations(entry) for node in each.instructions}
    if opcodes.isdisjoint((*CONTROL, *_COUNTING)):
        return entry
    converted: dict[Computation, Computation] = {}
    for computation in computations(entry):
        new: dict[Instruction, Instruction] = {}
        for old in computation.instructions:
            operands = tuple(new.get(operand, operand) for operand in old.operands)
            callees = {name: converted[old.attrs[name]] for name in computation_attributes(old.op)}
            node = Instruction(old.op, old.shape, operands, {**old.attrs, **callees}, old.source)
            if node.op.opcode in _COUNTING:
                node = _as_while(node)
                new |= {x: x for x in node.operands if x not in operands}
            if node.op.opcode in CONTROL:
                is_loop = node.op.opcode == "while"
                state = _tuple(node.operands if is_loop else operands[1:])
                new[state], operands = state, (state,) if is_loop else (operands[0], state, state)
                callees = {name: _taking_tuple(node.attrs[name]) for name in computation_attributes(node.op)}
                node = Instruction(node.op, node.shape, operands, {**node.attrs, **callees}, node.source)
            new[old] = node
        parameters = [new.get(parameter, parameter) for parameter in computation.parameters]
        root = new.get(computation.root, computation.root)
        converted[computation] = Computation(computation.name, parameters, root, new.values())
    return converted[entry]


def _as_while(loop: Instruction) -> Instruction:
    """A `for` or a `repeat` as a `while`, which carries the index, the state, any count, and a flag."""
    body, (control, *initial) = loop.attrs["body"], loop.operands
    (index, *_), (stop, *following) = body.parameters, body.results
    one, zero, yes = (OPS["constant"](literal=np.array(x)) for x in (1, 0, True))
    state = [zero, *initial, control, *([yes] if loop.op.opcode == "for" else [])]
    tested = [_parameter(number, x.shape.without_layout()) for number, x in enumerate(state)]
    parameters = [
        *body.parameters,
        *(_parameter(n, x.shape) for n, x in enumerate(tested) if n > len(initial)),
    ]
    test, counts = tested[-1], parameters[len(body.parameters) : -1]
    if counts:
        test = OPS["and"](OPS["compare"](tested[0], tested[-2], direction="LT"), test)
    root = _tuple([OPS["add"](index, one), *following, *counts, OPS["not"](stop)])
    attrs = {
        **loop.attrs,
        "condition": Computation("condition", tested, test),
        "body": Computation(body.name, parameters, root, in_order([*parameters, *body.instructions], root)),
    }
    return Instruction(OPS["while"], root.shape, tuple(state), attrs, loop.source)


def _taking_tuple(computation: Computation) -> Computation:
    whole = _parameter(0, Shape.tuple_of(parameter.shape for parameter in computation.parameters))
    new = {parameter: _element(whole, number) for number, parameter in enumerate(computation.parameters)}
    for node in computation.instructions:
        new.setdefault(node, node.with_operands(new.get(operand, operand) for operand in node.operands))
    body = [whole, *(new[node] for node in computation.instructions)]
    return Computation(computation.name, [whole], new[computation.root], body)


def from_tuples(opcode: str, operands: Sequence[Instruction], attrs: Mapping[str, Any]) -> Instruction:
    """The value of one of XLA's loops or branches, made with ours."""
    attrs = dict(attrs)
    names = ("condition", "body") if opcode == "while" else ("true_computation", "false_computation")
    listed, named = attrs.pop("branch_computations", ()), [attrs.pop(name) for name in names if name in attrs]
    callees = listed or named
    if len(named) != (0 if listed else 2):
        raise ShapeError(f"{opcode} needs the attributes {' and '.join(names)}")
    if len(operands) != (count := 1 if opcode == "while" else len(callees) + 1):
        raise ShapeError(f"this {opcode} takes {count} operands")
    passed = [operands[0]] * 2 if opcode == "while" else operands[1:]
    returned = passed[0].shape.without_layout() if opcode == "while" else callees[0].root.shape
    for callee, value in zip(callees, passed):
        if [p.shape.without_layout() for p in callee.parameters] != [value.shape.without_layout()]:
            raise ShapeError(f"{callee.name} must take one parameter, {value.shape}")
    for callee in callees[1:] if opcode == "while" else callees:
        if callee.root.shape.without_layout() != returned.without_layout():
            raise ShapeError(f"{callee.name} must return {returned}")
    arrays: list[Instruction] = []
    firsts = {}
    for value in dict.fromkeys(passed):
        firsts[value] = len(arrays)
        arrays += _arrays(value)
    shapes = [array.shape.without_layout() for array in arrays]
    if opcode == "while":
        condition, body = _taking_arrays(callees[0], shapes, 0), _taking_arrays(callees[1], shapes, 0)
        node = OPS[opcode](*arrays, condition=condition, body=with_flat_root(body), **attrs)
    else:
        indexed = operands[0].shape == Shape.array(np.int32)
        if not indexed and (operands[0].shape != Shape.array(bool) or len(callees) != 2):
            raise ShapeError(
                "a conditional chooses one of two branches by a pred[], or one of any by an s32[]"
            )
        shapes = [*shapes, operands[0].shape] if indexed else shapes
        sides = [with_flat_root(_taking_arrays(c, shapes, firsts[x])) for c, x in zip(callees, passed)]
        if indexed:
            node = _switch([*arrays, operands[0]], sides, 0)
        else:
            node = _branch(operands[0], arrays, *sides, **attrs)
    return node if node.shape == returned.without_layout() else _nested(returned, iter(_arrays(node)))


def _branch(
    pred: Instruction, arrays: Sequence[Instruction], then: Computation, otherwise: Computation, **attrs: Any
) -> Instruction:
    return OPS["conditional"](pred, *arrays, true_computation=then, false_computation=otherwise, **attrs)


def _switch(arrays: Sequence[Instruction], sides: Sequence[Computation], first: int) -> Instruction:
    """Halves the branches from `first` on. The last array is the index; out of range, it takes the last."""
    middle = max(len(sides) // 2, 1)

    def half(part: Sequence[Computation], start: int) -> Computation:
        if len(part) == 1:
            return part[0]
        parameters = [_parameter(number, x.shape.without_layout()) for number, x in enumerate(arrays)]
        return with_flat_root(Computation("switch", parameters, _switch(parameters, part, start)))

    index = OPS["bitcast-convert"](arrays[-1], dtype=np.dtype(np.uint32))
    lower = OPS["compare"](
        index, OPS["constant"](literal=np.array(first + middle, np.uint32)), direction="LT"
    )
    return _branch(lower, arrays, half(sides[:middle], first), half(sides[middle:] or sides, first + middle))


def _arrays(value: Instruction) -> list[Instruction]:
    if value.shape.elements is None:
        return [value]
    count = len(value.shape.elements)
    items = value.operands if value.op.opcode == "tuple" else [_element(value, n) for n in range(count)]
    return [array for item in items for array in _arrays(item)]


def _nested(shape: Shape, arrays: Iterator[Instruction]) -> Instruction:
    return next(arrays) if shape.elements is None else _tuple([_nested(x, arrays) for x in shape.elements])


def _taking_arrays(computation: Computation, shapes: Sequence[Shape], first: int) -> Computation:
    """The parameters' arrays become those of `shapes` from `first` on."""
    parameters = [_parameter(number, shape) for number, shape in enumerate(shapes)]
    remaining = iter(parameters[first:])
    new = {whole: _nested(whole.shape, remaining) for whole in computation.parameters}
    made = set(post_order(new.values()))
    for node in computation.instructions:
        if node.op.opcode == "get-tuple-element" and new[node.operands[0]] in made:
            new[node] = new[node.operands[0]].operands[node.attrs["index"]]
        elif node not in new:
            new[node] = node.with_operands(new[operand] for operand in node.operands)
    listed = [value for value in new.values() if value not in made or not value.shape.elements]
    root = new[computation.root]
    return Computation(computation.name, parameters, root, in_order([*listed, *parameters], root))


def with_flat_interface(entry: Computation) -> Computation:
    """The same, taking arrays and returning an array or a tuple instruction of arrays."""
    taken = Shape.tuple_of(parameter.shape for parameter in entry.parameters)
    if any(parameter.shape.elements is not None for parameter in entry.parameters):
        entry = _taking_arrays(entry, taken.arrays, 0)
    return entry if entry.root.shape.elements is None else with_flat_root(entry)


def with_flat_root(computation: Computation) -> Computation:
    """The same, returning a tuple instruction of arrays."""
    if computation.root.op.opcode == "tuple" and all(x.shape.elements is None for x in computation.results):
        return computation
    root = _tuple(_arrays(computation.root))
    return Computation(
        computation.name, computation.parameters, root, in_order(computation.instructions, root)
    )


def in_order(instructions: Sequence[Instruction], root: Instruction) -> list[Instruction]:
    """These and all that they need, less the tuples that nothing uses any more."""
    used = set(post_order([*(node for node in instructions if node.op.opcode != "tuple"), root]))
    return post_order([*(node for node in instructions if node in used), root])
