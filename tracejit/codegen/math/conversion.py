"""Conversions between element types."""

import numpy as np

from tracejit.codegen.llvm import Type, Value


def convert(a: Value, target: Type) -> Value:
    source = a.type
    if source == target:
        return a
    if source.kind == "f" and source.bits == 16:
        return convert(widen_half(a), target)
    if target.kind == "b":
        return a.ne(0)
    if source.kind == "b":
        return a.select(a.function.constant(target, 1), 0)
    if source.kind == "f" and target.kind != "f":
        return _saturate(a, target)
    if target.kind == "f" and target.bits == 16:
        a = (_round_to_odd(a) if source[:2] == ("f", 64) else a).convert(target.with_kind("f", 32))
    return a.convert(target)


def widen_half(a: Value) -> Value:
    single = a.type.with_kind("f", 32)
    return a.convert(single) if a.number is None else a.function.constant(single, float(np.float16(a.number)))


def _round_to_odd(a: Value) -> Value:
    """Cuts a float64 to float32's precision, in a way that leaves its rounding to float16 unchanged."""
    bits, dropped = a.bitcast(a.type.with_kind("u")), (1 << 29) - 1
    return ((bits | (bits & dropped) + dropped) & ~dropped).bitcast(a.type)


def _saturate(a: Value, target: Type) -> Value:
    """NaN becomes 0. `llvm.fptosi.sat` means the same, but x86 takes it one lane at a time."""
    limits = np.iinfo(f"{target.kind}{target.bits // 8}")
    if target.kind == "i":
        a = a.eq(a).select(a, 0)
    a = (a > limits.min).select(a, limits.min)
    if target.bits < 32:
        return (a < limits.max).select(a, limits.max).convert(target.with_kind("i", 32)).convert(target)
    return (a < limits.max + 1).select(a.convert(target), limits.max)
