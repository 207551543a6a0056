"""Arrays and strings as XLA writes them. Reading gives back every bit."""

import codecs
import math
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracejit.hlo.shape import Shape, is_bfloat16

_ELEMENT = re.compile(r"nan\(\w*\)|-nan\(\w*\)|[^\s,{}()]+")
_NAN = re.compile(r"(-?)nan(?:\(0x([0-9a-fA-F]+)\))?")
_ESCAPES = {byte: f"\\{byte:03o}" for byte in (*range(32), *range(127, 256))} | {34: '\\"', 92: "\\\\"}
_ESCAPED = re.compile(r"""(?:[^\\]|\\(?:[abfnrtv'"\\]|[0-3][0-7]{2}|[0-7]{1,2}(?![0-7])|x[0-9a-fA-F]{2}))*""")


def string_text(value: str) -> str:
    return f'"{value.encode(errors="surrogatepass").decode("latin-1").translate(_ESCAPES)}"'


def parse_string(text: str) -> str:
    if not _ESCAPED.fullmatch(text, 1, len(text) - 1):
        raise ValueError("the string has an unknown escape")
    escaped = text[1:-1].encode(errors="surrogatepass")
    return codecs.decode(escaped, "unicode_escape").encode("latin-1").decode(errors="surrogatepass")


def literal_text(array: NDArray[Any]) -> str:
    if is_bfloat16(array.dtype):
        return literal_text(array.astype(np.float32))
    flat = array.ravel()
    if array.dtype.kind == "c":
        items = [f"({real}, {imag})" for real, imag in zip(_float_texts(flat.real), _float_texts(flat.imag))]
    elif array.dtype.kind == "f":
        items = _float_texts(flat)
    else:
        items = [str(item).lower() for item in flat.tolist()]
    return _nested(items, array.shape)


def parse_literal(text: str, shape: Shape) -> NDArray[Any]:
    """Raises ValueError with the cause."""
    items, complex_ = _ELEMENT.findall(text), shape.dtype.kind == "c"
    if items == ["..."]:
        raise ValueError("the constant's elements were left out when it was printed")
    outline = "".join(_ELEMENT.sub("x", text).split())
    # Compare lengths first, so that a short text cannot ask for a huge outline.
    innermost = math.prod(shape.dims[: (*shape.dims, 0).index(0)])
    wanted = innermost <= len(outline) and _nested(["(x,x)" if complex_ else "x"] * shape.size, shape.dims)
    if not wanted or outline != wanted.replace(" ", ""):
        raise ValueError(f"the literal does not have the shape {shape}")
    if is_bfloat16(shape.dtype):
        return _parse_floats(items, np.dtype(np.float32)).astype(shape.dtype).reshape(shape.dims)
    if shape.dtype.kind in "fc":
        return _parse_floats(items, np.finfo(shape.dtype).dtype).view(shape.dtype).reshape(shape.dims)
    return np.array([_parse_integer(item, shape.dtype) for item in items], shape.dtype).reshape(shape.dims)


def _nested(items: list[str], dims: tuple[int, ...]) -> str:
    for axis in reversed(range(len(dims))):
        size, rows = dims[axis], math.prod(dims[:axis])
        items = ["{" + ", ".join(items[row * size : (row + 1) * size]) + "}" for row in range(rows)]
    return items[0]


def _float_texts(values: NDArray[Any]) -> list[str]:
    fraction_bits, largest = np.finfo(values.dtype).nmant, float(np.finfo(values.dtype).max)
    texts = []
    for value in values:
        if value != value:
            payload = int(value.view(f"u{value.itemsize}")) % 2**fraction_bits
            suffix = "" if payload == 2 ** (fraction_bits - 1) else f"({payload:#x})"
            texts.append(f"{'-' if np.signbit(value) else ''}nan{suffix}")
        else:
            # Readers go through a double, which spoils the shortest form of a few narrow floats.
            short = float(np.format_float_scientific(value))
            exact = short if abs(short) <= largest and value.dtype.type(short) == value else float(value)
            texts.append(repr(exact).removesuffix(".0") if exact or not np.signbit(value) else "-0.0")
    return texts


def _parse_floats(items: list[str], dtype: np.dtype[Any]) -> NDArray[Any]:
    values, fraction_bits = np.empty(len(items), dtype), np.finfo(dtype).nmant
    bits = values.view(f"u{dtype.itemsize}")
    with np.errstate(over="ignore"):
        for position, item in enumerate(items):
            if nan := _NAN.fullmatch(item):
                payload = int(nan[2], 16) if nan[2] else 2 ** (fraction_bits - 1)
                if not 0 < payload < 2**fraction_bits:
                    raise ValueError(f"{item} is not a {dtype} NaN")
                values[position] = -np.inf if nan[1] else np.inf
                bits[position] |= payload
                continue
            try:
                values[position] = float(item)
            except ValueError:
                raise ValueError(f"{item} is not a number") from None
            if np.isinf(values[position]) and "inf" not in item:
                raise ValueError(f"{item} is out of range for {dtype}")
    return values


def _parse_integer(item: str, dtype: np.dtype[Any]) -> int:
    if dtype.kind == "b":
        if item not in ("true", "false", "1", "0"):
            raise ValueError(f"{item} is not true or false")
        return item in ("true", "1")
    if (
        not re.fullmatch(r"-?[0-9]{1,20}", item)
        or not np.iinfo(dtype).min <= int(item) <= np.iinfo(dtype).max
    ):
        raise ValueError(f"{item} is not an integer in the range of {dtype}")
    return int(item)
