"""Integer operations, defined for every input as HLO defines them."""

from tracejit.codegen.llvm import Value, Variable


def divide(a: Value, b: Value) -> Value:
    return _divide(a, b)[0] if b.number else b.eq(0).select(-1, _divide(a, b)[0])


def remainder(a: Value, b: Value) -> Value:
    return _divide(a, b)[1] if b.number else b.eq(0).select(a, _divide(a, b)[1])


def _divide(a: Value, b: Value) -> tuple[Value, Value]:
    """The quotient and the remainder, which are arbitrary where `b` is zero.

    No vector unit divides integers. LLVM multiplies in place of dividing by a constant, but in
    vectors only up to 32 bits.
    """
    type, known = a.type, int(b.number or 0)
    if known not in (0, -1) and (type.lanes == 1 or type.bits < 64 or abs(known).bit_count() == 1):
        return a / b, a % b
    if type.kind == "u":
        return _divide_unsigned(a, b if known else b.intrinsic("umax", 1))
    size = b.like(abs(known)) if known else absolute(b)
    quotient, rest = _divide(as_kind(absolute(a), "u"), as_kind(size, "u"))
    quotient, rest = as_kind(quotient, "i"), as_kind(rest, "i")
    return ((a ^ b) < 0).select(-quotient, quotient), (a < 0).select(-rest, rest)


def _divide_unsigned(a: Value, b: Value) -> tuple[Value, Value]:
    type = a.type
    if type.lanes == 1:
        return a / b, a % b
    if type.bits == 64 and b.number:
        quotient = _divide_by_constant(a, int(b.number))
        return quotient, a - quotient * b
    if type.bits == 64:
        return _divide_long(a, b)
    # With twice the bits, a rounded quotient never reaches the next integer.
    real = type.with_kind("f", 64 if type.bits == 32 else 32)
    ratio = a.convert(real) / b.convert(real)
    quotient = ratio.convert(type.with_kind("u" if type.bits == 32 else "i", 32)).convert(type)
    return quotient, a - quotient * b


def _divide_by_constant(a: Value, divisor: int) -> Value:
    """The top of a 128-bit product with the reciprocal, for a divisor that is no power of two."""
    shift = divisor.bit_length() - 1
    reciprocal, shortfall = divmod(1 << 64 + shift, divisor)
    # One of the two roundings is close enough. Rounding down needs a + 1 in place of a.
    rounds_up = divisor - shortfall <= 1 << shift
    upper, lower = divmod(reciprocal + 1 if rounds_up else reciprocal, 1 << 32)
    high, low = a >> 32, a & 0xFFFFFFFF
    bottom, middle = low * lower, low * upper
    if not rounds_up:
        bottom, middle = bottom + lower, middle + upper
    middle = middle + (bottom >> 32)
    carried = high * lower + (middle & 0xFFFFFFFF)
    return high * upper + (middle >> 32) + (carried >> 32) >> shift


def _divide_long(a: Value, b: Value) -> tuple[Value, Value]:
    """Long division with two digits, each estimated from below in float64."""
    real = a.type.with_kind("f")
    reciprocal = (1 - 2.0**-50) / b.convert(real)

    def digit(dividend: Value, scale: Value) -> Value:
        whole = (dividend.convert(real) * scale).intrinsic("floor")
        return (whole + 2.0**52).bitcast(a.type)

    high = digit(a, reciprocal * 2.0**-32) << 32
    rest = a - high * b
    low = digit(rest, reciprocal) & (1 << 52) - 1
    quotient, rest = high + low, rest - low * b
    short = rest >= b
    return short.select(quotient + 1, quotient), short.select(rest - b, rest)


def power(base: Value, exponent: Value) -> Value:
    """A negative exponent gives 0, unless the base is 1 or -1."""
    if exponent.number is not None and exponent.number >= 0:
        result = base if exponent.number else base.like(1)
        for bit in f"{int(exponent.number):b}"[1:]:
            result = result * result * base if bit == "1" else result * result
        return result
    negative = exponent < 0
    product, square = Variable(base.like(1)), Variable(base)
    bits = Variable(as_kind(negative.select(exponent & 1, exponent), "u"))
    with base.function.repeat() as end:
        left, factor, so_far = bits.get(), square.get(), product.get()
        product.set((left & 1).ne(0).select(so_far * factor, so_far))
        square.set(factor * factor)
        bits.set(left >> 1)
        base.function.leave_unless((left > 1).any(), end)
    return (negative & base.ne(1) & base.ne(-1)).select(0, product.get())


def absolute(a: Value) -> Value:
    return (a < 0).select(-a, a)


def shift(opcode: str, a: Value, count: Value) -> Value:
    """A count that is negative, or the width or more, shifts every bit out."""
    last = a.type.bits - 1
    if count.number is not None and 0 <= count.number <= last:
        return a.binary(opcode, count)
    if opcode == "ashr":
        return a.binary(opcode, count.intrinsic("umin", last))
    return (as_kind(count, "u") <= last).select(a.binary(opcode, count), 0)


def as_kind(a: Value, kind: str) -> Value:
    """The same bits as a signed or an unsigned integer."""
    type = a.type.with_kind(kind)
    return a.bitcast(type) if a.number is None or a.number < 0 else a.function.constant(type, a.number)
