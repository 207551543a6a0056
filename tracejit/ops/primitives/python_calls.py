"""Calls through Python: of pure routines, and of effects. A back end may do some of them natively instead.

The last result is a pred[], true if the routine raised, gave anything of another form, or would have shown
a warning. The plain function then runs, and gives that warning once.

An effect's first operand is a token: the last result of the effect before it. No pass can merge, move or
repeat it without breaking that chain. The second is the handle of the call's `CallEffects`. If the effect
`is_native`, the third is an address with which compiled code does the same without Python.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tracejit.hlo import Instruction, Kind, Op, Shape, Spelling
from tracejit.ops.building.shape_checks import require, require_axes
from tracejit.ops.host import host_call as calling
from tracejit.ops.host.call_spec import (
    ArrayResult,
    CallSpec,
    Const,
    InPlaceResult,
    Operand,
    PaddedResult,
    ScalarOperand,
    SequenceResult,
    array_count,
)
from tracejit.ops.host.call_syntax import config_text
from tracejit.ops.host.effects import PREFIX
from tracejit.ops.host.pure_routines import find_routine
from tracejit.ops.primitives.control import PRED

_INDEX = np.dtype(np.int64)
# An all-reduce takes the token, the handle and whether the run has failed, and then its arrays.
FIRST_ARRAY = 3


def spec_of(call: Instruction) -> CallSpec:
    return call.op.call_spec(len(call.operands), **call.attrs)


def _python_call(
    opcode: str,
    infer: Callable[..., Shape],
    routine: Callable[..., str],
    call_spec: Callable[..., CallSpec] = lambda count, call, **_: call,
    **traits: Any,
) -> Op:
    def evaluate(*operands: Any, **attrs: Any) -> Any:
        shape = infer(*(Shape(x.dtype, x.shape) for x in operands), **attrs)
        outputs = tuple(np.zeros(result.dims, result.dtype) for result in shape.arrays)
        run = calling.callback(routine(**attrs), call_spec(len(operands), **attrs), len(operands))
        run(*map(calling.as_operand, operands), *outputs)
        return outputs

    def spell(call: Instruction) -> Spelling:
        fields = {"custom_call_target": routine(**call.attrs), "backend_config": config_text(spec_of(call))}
        return Spelling("custom-call", call.operands, fields)

    traits |= {"is_call": True, "calls_python": True}
    return Op(
        opcode, Kind.OPAQUE, infer, evaluate, routine=routine, call_spec=call_spec, spell=spell, **traits
    )


def _results_shape(*operands: Shape, call: CallSpec, shape: Shape) -> Shape:
    results = shape.elements or ()
    require(
        len(results) == array_count(call.result) + 1, "backend_config describes another number of results"
    )
    require(results[-1] == PRED, "a host call's last result is a pred[]")
    return shape


def _host_call_shape(*operands: Shape, routine: str, call: CallSpec, shape: Shape) -> Shape:
    """Any pure routine that has no record of its own, by its `module.name`."""
    find_routine(routine)
    if call.result == InPlaceResult():
        require(routine in calling.IN_PLACE and operands, f"{routine} is no pure routine that works in place")
    return _results_shape(call=call, shape=shape)


def _sort_values_shape(x: Shape, *, axis: int, is_stable: bool) -> Shape:
    """Sorts along an axis, with NaNs last."""
    require_axes((axis,), x.rank)
    return Shape.tuple_of([x.without_layout(), PRED])


def _sort_indices_shape(x: Shape, *, axis: int, is_stable: bool) -> Shape:
    """The positions that sort an axis. Unless it is stable, equal elements are in NumPy's own order."""
    require_axes((axis,), x.rank)
    return Shape.tuple_of([Shape(_INDEX, x.dims), PRED])


def _sort_call(result: ArrayResult | InPlaceResult) -> Callable[..., CallSpec]:
    def call_spec(count: int, axis: int, is_stable: bool) -> CallSpec:
        kind = [("kind", Const("stable"))] if is_stable else []
        return CallSpec((Operand(0),), (("axis", Const(axis)), *kind), result)

    return call_spec


def _true_places_shape(mask: Shape) -> Shape:
    """Where a vector is true, followed by unspecified padding."""
    require(mask.rank == 1 and mask.dtype == bool, "takes a vector of pred")
    return Shape.tuple_of([Shape(_INDEX, mask.dims), PRED])


FLATNONZERO = CallSpec((Operand(0),), result=PaddedResult())

host_call = _python_call("host-call", _host_call_shape, lambda routine, **_: routine)
sort_values = _python_call(
    "sort-values", _sort_values_shape, lambda **_: "numpy.sort", _sort_call(InPlaceResult())
)
sort_indices = _python_call(
    "sort-indices", _sort_indices_shape, lambda **_: "numpy.argsort", _sort_call(ArrayResult())
)
true_places = _python_call(
    "true-places", _true_places_shape, lambda: "numpy.flatnonzero", lambda _: FLATNONZERO
)
SORTS = (sort_values, sort_indices)

# The effects whose attributes are just `call` and `shape`, by their routines' names.
EFFECTS: dict[str, Op] = {}


def _effect(name: str, **traits: Any) -> Op:
    op = _python_call(
        name.replace("_", "-"), _results_shape, lambda **_: PREFIX + name, has_effect=True, **traits
    )
    return EFFECTS.setdefault(PREFIX + name, op)


print_, draw = _effect("print"), _effect("draw")
of_list = _effect("list")  # a pure function of a list that has grown
put_row, get_row = _effect("put", is_native=True), _effect("get", is_native=True)  # of a `Column`
send, recv = _effect("send", may_block=True), _effect("recv", may_block=True)
infeed, outfeed = _effect("infeed", may_block=True), _effect("outfeed", may_block=True)
# The user's machine code, which gives an array or a tuple of them.
c_call = _effect("c_call", is_native=True, may_block=True)
c_call_of_tuple = _effect("c_call_of_tuple", is_native=True, may_block=True)


def _native_draw_shape(*operands: Shape, distribution: str, call: CallSpec, shape: Shape) -> Shape:
    """A random draw that one of NumPy's C functions can make."""
    return _results_shape(call=call, shape=shape)


def _all_reduce_shape(*operands: Shape, action: int, combiner: np.ufunc | None) -> Shape:
    """Combines each array with those of the other ranks. With no `combiner`, the action has its own."""
    return Shape.tuple_of([*(array.without_layout() for array in operands[FIRST_ARRAY:]), PRED])


def _all_reduce_call(count: int, action: int, combiner: np.ufunc | None) -> CallSpec:
    named = [Const(combiner.__name__)] if combiner else []
    has_failed = ScalarOperand(FIRST_ARRAY - 1, is_python=True)
    arrays = [Operand(number) for number in range(FIRST_ARRAY, count)]
    result = SequenceResult("list", (ArrayResult(),) * len(arrays))
    return CallSpec((*named, has_failed, *arrays), result=result, action=action)


native_draw = _python_call(
    "native-draw",
    _native_draw_shape,
    lambda distribution, **_: PREFIX + distribution,
    has_effect=True,
    is_native=True,
)
all_reduce = _python_call(
    "all-reduce",
    _all_reduce_shape,
    lambda **_: f"{PREFIX}all_reduce",
    _all_reduce_call,
    has_effect=True,
    may_block=True,
)
