"""XLA's `custom-call`, by which text and users name a call. It builds the typed operation that is meant."""

from collections.abc import Sequence
from typing import Any

from tracejit.hlo import Instruction, Kind, Op, Shape
from tracejit.ops.building.shape_checks import require
from tracejit.ops.host.call_spec import ArrayResult, CallSpec, Const, InPlaceResult, Operand
from tracejit.ops.host.call_syntax import parse_config
from tracejit.ops.host.communication import COMBINERS
from tracejit.ops.host.effects import NATIVE_DRAWS, PREFIX
from tracejit.ops.primitives import python_calls, ufunc_calls
from tracejit.ops.primitives.control import PRED
from tracejit.ops.primitives.movement import reshape, transpose

_SORTS = {op.routine(): op for op in python_calls.SORTS}
_IS_STABLE = {None: False, "quicksort": False, "stable": True, "mergesort": True}  # by NumPy's `kind`
TRANSFORMS = {ufunc_calls.fft.routine(transform=each): each for each in ufunc_calls.Transform}
LAPACK = {ufunc_calls.linalg.routine(routine=each): each for each in ufunc_calls.Lapack}


def routine_name(call: Instruction) -> str:
    """What users know the called routine as, such as "numpy.sort"."""
    return call.op.routine(**call.attrs)


def call_site(call: Instruction) -> str:
    """The routine's name, and the user's line that calls it."""
    return routine_name(call) + (f" ({call.source.file}, line {call.source.line})" if call.source else "")


def pure_call(
    routine: str, call: CallSpec, operands: Sequence[Instruction], results: Sequence[Shape]
) -> Instruction:
    """A call of a pure routine: an operation of its own if it has one, and otherwise a `host_call`."""
    shape, typed = Shape.tuple_of([*results, PRED]), None
    if routine in _SORTS and len(operands) == 1:
        typed = _sort(_SORTS[routine], call, operands[0])
    elif (routine, call) == (python_calls.true_places.routine(), python_calls.FLATNONZERO):
        is_mask = [(len(x.dims), x.dtype) for x in operands] == [(1, PRED.dtype)]
        typed = python_calls.true_places(*operands) if is_mask else None
    if typed and typed.shape == shape:
        return typed
    return python_calls.host_call.build(*operands, routine=routine, call=call, shape=shape)


def _sort_arguments(call: CallSpec) -> tuple[Operand, Any, bool] | None:
    """The array, the axis and whether the sort is stable. None if the call asks for anything more."""
    given = dict(zip(("a", "axis", "kind", "order"), call.args)) | dict(call.kwargs)
    array = given.pop("a", None)
    options = {name: value.value for name, value in given.items() if isinstance(value, Const)}
    if not isinstance(array, Operand) or len(options) + 1 != len(call.args) + len(call.kwargs):
        return None
    axis, kind, stable = options.pop("axis", -1), options.pop("kind", None), options.pop("stable", None)
    if options.pop("order", None) is not None or options or kind not in _IS_STABLE or (kind and stable):
        return None
    return array, axis, bool(stable) or _IS_STABLE[kind]


def _sort(op: Op, call: CallSpec, x: Instruction) -> Instruction | None:
    """The call as a sort of `x`, transposed to the order that the result has in memory."""
    if not (arguments := _sort_arguments(call)):
        return None
    (array, axis, is_stable), unmoved = arguments, tuple(range(len(x.dims)))
    is_in_place = call.result == InPlaceResult() and op is python_calls.sort_values and not array.axes
    if not isinstance(result := ArrayResult() if is_in_place else call.result, ArrayResult):
        return None
    axes, order = array.axes or unmoved, result.order or unmoved
    if not sorted(axes) == sorted(order) == list(unmoved):
        return None
    if (moved := tuple(axes[each] for each in order)) != unmoved:
        x = transpose(x, dimensions=moved)
    if axis is None and order == unmoved:
        return op(x if len(order) == 1 else reshape(x, sizes=(x.shape.size,)), axis=0, is_stable=is_stable)
    is_axis = type(axis) is int and -len(order) <= axis < len(order)
    return op(x, axis=order.index(axis % len(order)), is_stable=is_stable) if is_axis else None


def _effect(routine: str, call: CallSpec, operands: Sequence[Instruction], shape: Shape) -> Instruction:
    if routine in python_calls.EFFECTS:
        return python_calls.EFFECTS[routine].build(*operands, call=call, shape=shape)
    if (name := routine.removeprefix(PREFIX)) in NATIVE_DRAWS:
        return python_calls.native_draw.build(*operands, distribution=name, call=call, shape=shape)
    require(routine == python_calls.all_reduce.routine(), f"custom-call target {routine!r} is not an effect")
    combiner = next((x for x in COMBINERS.values() if call.args[:1] == (Const(x.__name__),)), None)
    built = python_calls.all_reduce.build(*operands, action=call.action, combiner=combiner)
    require(python_calls.spec_of(built) == call, "backend_config does not describe an all-reduce")
    return built


def _loop_call(routine: str, operands: Sequence[Instruction], shape: Shape) -> Instruction:
    if routine in TRANSFORMS and len(operands) == 2:
        return ufunc_calls.fft(*operands, transform=TRANSFORMS[routine], shape=shape)
    if routine in LAPACK:
        return ufunc_calls.linalg(*operands, routine=LAPACK[routine], shape=shape)
    is_product = shape == ufunc_calls.product_shape(*(x.shape for x in operands))
    if is_product and routine == ufunc_calls.matmul.routine():
        return ufunc_calls.matmul(*operands)
    return ufunc_calls.ufunc_call.build(*operands, ufunc=routine, shape=shape)


class _CustomCall(Op):
    def build(self, *operands: Instruction, **attrs: Any) -> Instruction:
        shape = self.result_shape([operand.shape for operand in operands], attrs)
        routine, config = attrs["custom_call_target"], attrs.get("backend_config")
        if config is None:
            return _loop_call(routine, operands, shape)
        call = parse_config(config, len(operands), is_effect=routine.startswith(PREFIX))
        if call.action is not None:
            return _effect(routine, call, operands, shape)
        require(shape.elements and shape.elements[-1] == PRED, "a host call's last result is a pred[]")
        return pure_call(routine, call, operands, (shape.elements or ())[:-1])


def _custom_call_shape(
    *operands: Shape, custom_call_target: str, shape: Shape, backend_config: str | None = None
) -> Shape:
    """Calls a ufunc's inner loop on broadcast operands or, with `backend_config`, a pure routine."""
    return shape


# No instruction has this operation, so nothing evaluates it.
custom_call = _CustomCall("custom-call", Kind.OPAQUE, _custom_call_shape, lambda: None)
