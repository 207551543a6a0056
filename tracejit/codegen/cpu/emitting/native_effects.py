"""The effects that need no Python: common draws, C calls, and the rows of a column that has room for them."""

from collections.abc import Callable
from contextlib import nullcontext

from tracejit.codegen.cpu import symbols
from tracejit.codegen.cpu.emitting.thunk_context import ThunkContext, arrays_of
from tracejit.codegen.llvm import (
    F64,
    I8,
    I32,
    I64,
    POINTER,
    WORD,
    Function,
    Type,
    Value,
    Variable,
    copy_bytes,
)
from tracejit.ops.host import effects
from tracejit.ops.primitives.python_calls import c_call_of_tuple, put_row
from tracejit.passes.memory.buffer_assignment import Thunk

COST = 20


def is_native(step: Thunk) -> bool:
    """Whether this is an effect that the emitters here can do. They need dense arrays."""
    places = step.operands + step.results
    dense = all(place.shape.size == 1 or place.strides == place.shape.strides for place in places)
    return dense and step.instruction.op.is_native


def emit_c_call(context: ThunkContext, step: Thunk) -> float:
    """Its operands are the token, the handle, the address, the failure flag, and the function's own."""
    f, count = context.function, len(step.operands)
    with context.arguments(arrays_of(step), step) as pointers:

        def entry(number: int) -> Value:
            return pointers.offset(number * WORD)

        address, has_failed = entry(2).load(POINTER).load(POINTER), entry(3).load(POINTER).load(I8)
        with f.if_(has_failed.eq(0)):
            out = entry(count) if step.instruction.op is c_call_of_tuple else entry(count).load(POINTER)
            f.call_void(address, out, entry(4))
        entry(count + len(step.results) - 1).load(POINTER).store(f.constant(I8, 0))
    return COST * sum(place.shape.size for place in step.operands + step.results)


def _begin(context: ThunkContext, step: Thunk) -> list[Value]:
    """Clears the token. Gives the effect's address, and pointers to its own operands and results."""
    _, _, address, *rest, token = context.pointers(step)
    target = address.load(POINTER)
    token.store(context.function.constant(I8, 0))
    return [target, *rest]


def emit_row_copy(context: ThunkContext, step: Thunk) -> float:
    """Puts a row in a `Column`, or gets one. Python makes room for one that lies beyond its capacity."""
    f, is_put = context.function, step.instruction.op is put_row
    header, place, row = _begin(context, step)
    nbytes = (step.operands[-1] if is_put else step.results[0]).shape.nbytes
    position, capacity = place.load(I64), header.offset(effects.Header.capacity.offset).load(I64)
    with f.if_else((position >= 0) & (position < capacity)) as (then, otherwise):
        with then:
            stored = header.load(POINTER).offset(position * nbytes)
            target, source = (stored, row) if is_put else (row, stored)
            copy_bytes(target, source, f.constant(I64, nbytes))
        with otherwise:
            context.call_python(step)
    return COST + nbytes // 8


def emit_draw(context: ThunkContext, step: Thunk) -> float:
    f, symbol, name = context.function, context.symbol, step.instruction.attrs["distribution"]
    target, *places, result = _begin(context, step)
    shape = step.results[0].shape
    arguments, count = [x.load(Type.of(shape.dtype)) for x in places], f.constant(I64, shape.size)
    if name in effects.INTEGERS:
        # A register's address must not be handed out.
        drawn = f.allocate("i64") if shape.size == 1 else result
        masks = f.constant(I64, int(name == "masked_integers"))
        f.call_void(symbol(symbols.draw(name)), target, *arguments, count, masks, drawn)
        if drawn is not result:
            result.store(drawn.load(I64))
        return COST * shape.size

    def c_call(name: str, *arguments: Value) -> Value:
        return f.call(F64, symbol(symbols.draw(name)), *arguments)

    with f.for_(0, count) if shape.size != 1 else nullcontext(f.constant(I64, 0)) as position:
        value = _polar(f, target, c_call) if name in effects.POLAR else c_call(name, target, *arguments)
        if name == "polar_normal":
            value = arguments[0] + arguments[1] * value
        result.offset(position * shape.dtype.itemsize).store(value)
    return COST * shape.size


def _polar(f: Function, state: Value, c_call: Callable[..., Value]) -> Value:
    """Marsaglia's method: a point in the unit disc gives two normal numbers."""
    has_spare, spare = (
        state.offset(x.offset) for x in (effects.PolarState.has_spare, effects.PolarState.spare)
    )
    had_spare, value = has_spare.load(I32), Variable(spare.load(F64))
    spare.store(f.constant(F64, 0.0))
    has_spare.store(had_spare.eq(0).convert(I32))
    with f.if_(had_spare.eq(0)):
        x, y, square = (Variable(f.constant(F64, 0.0)) for _ in range(3))
        with f.repeat() as end:
            f.leave_unless((square.get() >= 1.0) | square.get().eq(0.0), end)
            for coordinate in (x, y):
                coordinate.set(c_call("standard_uniform", state.load(POINTER)) * 2.0 - 1.0)
            square.set(x.get() * x.get() + y.get() * y.get())
        scale = (c_call("log", square.get()) * -2.0 / square.get()).intrinsic("sqrt")
        spare.store(scale * x.get())
        value.set(scale * y.get())
    return value.get()
