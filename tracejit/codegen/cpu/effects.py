"""The effects that need no Python: scalar draws, and the rows of a column that has room for them."""

from collections.abc import Callable, Sequence

from tracejit.codegen.llvm import BOOL, I8, I64, POINTER, Function, Type, Value
from tracejit.ops import effects
from tracejit.passes.buffers import Step

COST = 20


def is_native(step: Step) -> bool:
    places = step.operands + step.results
    dense = all(place.shape.size == 1 or place.strides == place.shape.strides for place in places)
    return dense and effects.effect_name(step.instruction) in effects.NATIVE


def emit(
    f: Function,
    step: Step,
    pointers: Sequence[Value],
    symbol: Callable[[int], Value],
    on_host: Callable[[], object],
) -> float:
    """`pointers` lead to the operands and then the results. Gives the cost."""
    name = effects.effect_name(step.instruction) or ""
    _, _, address, *rest, token = pointers
    target = address.load(POINTER)
    token.store(f.constant(I8, 0))
    if name in ("put", "get"):
        nbytes = (step.operands[-1] if name == "put" else step.results[0]).shape.nbytes
        position, capacity = rest[0].load(I64), target.offset(effects.Header.capacity.offset).load(I64)
        with f.if_else((position >= 0) & (position < capacity)) as (then, otherwise):
            with then:
                ends = target.load(POINTER).offset(position * nbytes), rest[1]
                size = f.constant(I64, nbytes), f.constant(BOOL, False)
                f.call_void("llvm.memcpy.p0.p0.i64", *(ends if name == "put" else ends[::-1]), *size)
            with otherwise:
                on_host()
        return COST + nbytes // 8
    *arguments, result = rest
    function = symbol(effects.c_function(name) or 0)
    if name in effects.INTEGERS:
        drawn, masks = f.allocate("i64"), f.constant(I64, int(name == "masked_integers"))
        f.call_void(function, target, *(x.load(I64) for x in arguments), f.constant(I64, 1), masks, drawn)
        result.store(drawn.load(I64))
    else:
        double = Type.of(step.results[0].shape.dtype)
        result.store(f.call(double, function, target, *(x.load(double) for x in arguments)))
    return COST
