"""The effects that need no Python: common draws, C calls, and the rows of a column that has room for them."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext

from tracejit.codegen.cpu import symbols
from tracejit.codegen.cpu.emitting.kernel_functions import WORD
from tracejit.codegen.llvm import BOOL, I8, I32, I64, POINTER, Function, Type, Value, Variable
from tracejit.ops.host import effects
from tracejit.passes.memory.buffer_assignment import Thunk

COST = 20
_DOUBLE = Type("f", 64)


def is_native(step: Thunk) -> bool:
    places = step.operands + step.results
    dense = all(place.shape.size == 1 or place.strides == place.shape.strides for place in places)
    return dense and effects.effect_name(step.instruction) in effects.NATIVE


def is_c_call(step: Thunk) -> bool:
    return is_native(step) and effects.effect_name(step.instruction) in effects.C_CALLS


def emit_c_call(f: Function, step: Thunk, pointers: Value) -> float:
    """`pointers` is an array, for the token, the handle, the address, the failure flag, and the rest."""

    def entry(number: int) -> Value:
        return pointers.offset(number * WORD)

    count, gives_tuple = len(step.operands), effects.C_CALLS.index(effects.effect_name(step.instruction))
    address, has_failed = entry(2).load(POINTER).load(POINTER), entry(3).load(POINTER).load(I8)
    with f.if_(has_failed.eq(0)):
        f.call_void(address, entry(count) if gives_tuple else entry(count).load(POINTER), entry(4))
    entry(count + len(step.results) - 1).load(POINTER).store(f.constant(I8, 0))
    return COST * sum(place.shape.size for place in step.operands + step.results)


def emit(
    f: Function,
    step: Thunk,
    pointers: Sequence[Value],
    symbol: Callable[[symbols.Recipe], Value],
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
    *places, result = rest
    shape = step.results[0].shape
    arguments, count = [x.load(Type.of(shape.dtype)) for x in places], f.constant(I64, shape.size)
    if name in effects.INTEGERS:
        drawn = (
            f.allocate("i64") if shape.size == 1 else result
        )  # a register's address must not be handed out
        masks = f.constant(I64, int(name == "masked_integers"))
        f.call_void(symbol(symbols.draw(name)), target, *arguments, count, masks, drawn)
        if drawn is not result:
            result.store(drawn.load(I64))
        return COST * shape.size

    def c_call(name: str, *arguments: Value) -> Value:
        return f.call(_DOUBLE, symbol(symbols.draw(name)), *arguments)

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
    had_spare, value = has_spare.load(I32), Variable(spare.load(_DOUBLE))
    spare.store(f.constant(_DOUBLE, 0.0))
    has_spare.store(had_spare.eq(0).convert(I32))
    with f.if_(had_spare.eq(0)):
        x, y, square = (Variable(f.constant(_DOUBLE, 0.0)) for _ in range(3))
        with f.repeat() as end:
            f.leave_unless((square.get() >= 1.0) | square.get().eq(0.0), end)
            for coordinate in (x, y):
                coordinate.set(c_call("standard_uniform", state.load(POINTER)) * 2.0 - 1.0)
            square.set(x.get() * x.get() + y.get() * y.get())
        scale = (c_call("log", square.get()) * -2.0 / square.get()).intrinsic("sqrt")
        spare.store(scale * x.get())
        value.set(scale * y.get())
    return value.get()
