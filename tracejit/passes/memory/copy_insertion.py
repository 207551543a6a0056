"""Adds the copies that results and library calls need.

    return x, y, y    becomes    return copy(x), y, copy(y)    where x is a parameter

Afterwards each result is an instruction of its own, and each operand of a call is either in
memory or a private chain of views that strides can describe.
"""

from tracejit import ops
from tracejit.hlo import Computation, Instruction, Module
from tracejit.ops.host.host_call import is_in_order
from tracejit.ops.primitives.leaves import parameter_strides
from tracejit.ops.primitives.python_calls import SORTS
from tracejit.ops.primitives.ufunc_calls import matmul
from tracejit.passes.inspection.access import VIEWS, base_of, origin, view_strides
from tracejit.passes.rewriting import bodies
from tracejit.passes.rewriting.bodies import LoopBody
from tracejit.passes.rewriting.patterns import uniform_value
from tracejit.passes.rewriting.rewrite import rewrite, with_entry


def run(module: Module) -> Module:
    entry = rewrite(module.entry, _prepare_operands)
    results = list(entry.results)
    taken: set[Instruction] = set()
    is_loop_body = isinstance(module, LoopBody)
    # Of two results that are one value, the one that is in its own parameter's memory needs no copy.
    starts = bodies.updated_parameters(entry)
    for number in sorted(range(len(results)), key=lambda n: starts[n] != module.aliases.get(n, -1)):
        result = results[number]
        unchanged = number in module.aliases and result is entry.parameters[module.aliases[number]]
        unchanged |= number == 0 and is_loop_body and uniform_value(result) is False  # it never stops
        shared = result.op in (ops.parameter, ops.constant) or result in taken
        if not shared and result.op in VIEWS:
            dense = number not in module.aliases and number not in module.layouts
            base = result.operands[0]
            shared = not (dense and result.op is ops.reshape and _is_free_call_result(base, entry, taken))
            taken.update([] if shared else [base])
        results[number] = _copy(result) if shared and not unchanged else result
        taken.add(result)
    return with_entry(module, Computation(entry.name, entry.parameters, ops.tuple_(*results)))


def _is_free_call_result(node: Instruction, entry: Computation, taken: set[Instruction]) -> bool:
    """Such a value can be computed straight into the memory of a result that reshapes it."""
    return origin(node)[0].op.is_call and node not in taken and node not in entry.results


def _copy(node: Instruction) -> Instruction:
    return Instruction(ops.copy, node.shape.without_layout(), (node,), {}, node.source)


def _prepare_operands(node: Instruction) -> Instruction | None:
    if bodies.is_control(node) and bodies.needs_dense_arrays(node):
        updated = bodies.updated_slots(node).values()  # buffer assignment decides where those are
        operands = enumerate(node.operands)
        return node.with_operands(o if slot in updated or _is_dense(o) else _copy(o) for slot, o in operands)
    if node.op is ops.safepoint:
        return node.with_operands(_copy(o) if _strides(o) is None else _private(o) for o in node.operands)
    if not node.op.is_call:
        return None
    if node.op.calls_python and node.op not in SORTS:  # a sort's result is in C order anyway
        return node.with_operands(_private(o) if _is_in_order(o) else _copy(o) for o in node.operands)
    return node.with_operands(_strided(o, for_blas=node.op is matmul) for o in node.operands)


def _strided(view: Instruction, for_blas: bool) -> Instruction:
    """A matrix that a whole batch shares is copied once."""
    if _is_strided(view, for_blas):
        return _private(view)
    rank = len(view.dims)
    if view.op is ops.broadcast and view.attrs["dimensions"][-2:] == (rank - 2, rank - 1):
        return view.with_operands([_copy(view.operands[0])])
    return _copy(view)


def _is_dense(node: Instruction) -> bool:
    return node.op is not ops.parameter or parameter_strides(node) == node.shape.without_layout().strides


def _strides(view: Instruction) -> tuple[int, ...] | None:
    base = base_of(view)
    found = view_strides(view, parameter_strides(base) if base.op is ops.parameter else base.shape.strides)
    return None if found is None or any(stride % view.dtype.itemsize for stride in found[1]) else found[1]


def _is_in_order(view: Instruction) -> bool:
    """The memory order of a routine's result follows its operands'."""
    strides = _strides(view)
    return strides is not None and is_in_order(strides, view.dims)


def _is_strided(view: Instruction, for_blas: bool) -> bool:
    strides, itemsize = _strides(view), view.dtype.itemsize
    if strides is None or not for_blas:
        return strides is not None
    (minor, length), (major, _) = sorted(zip(strides[-2:], view.dims[-2:]))
    return minor == itemsize and major >= length * itemsize


def _private(view: Instruction) -> Instruction:
    chain = []
    while view.op in VIEWS:
        chain.append(view)
        view = view.operands[0]
    for link in reversed(chain):
        view = Instruction(link.op, link.shape, (view,), link.attrs, link.source)
    return view
