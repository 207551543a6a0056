"""The C header of an exported function."""

import re
from collections.abc import Sequence
from urllib.parse import quote

from tracejit.hlo import ELEMENT_TYPES, Module, Shape

FAILED, OUT_OF_MEMORY = 1, 2
_C_TYPES = {
    "pred": "bool",
    **{f"s{bits}": f"int{bits}_t" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}_t" for bits in (8, 16, 32, 64)},
    **dict.fromkeys(("f16", "bf16"), "uint16_t"),
    **dict.fromkeys(("f32", "c64"), "float"),
    **dict.fromkeys(("f64", "c128"), "double"),
}
_KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await co_return
    co_yield compl concept const const_cast consteval constexpr constinit continue decltype default delete do
    double dynamic_cast else enum explicit export extern false float for friend goto if inline int long main
    mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected public register
    reinterpret_cast requires restrict return short signed sizeof static static_assert static_cast struct
    switch template this thread_local throw true try typedef typeid typename typeof union unsigned using
    virtual void volatile while xor xor_eq
"""


def check_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*(?<!_t)", name) or name in _KEYWORDS.split():
        raise ValueError(f"the last part of the path names the function, and C does not allow {name!r}")


def text(
    name: str, module: Module, inputs: Sequence[str], outputs: Sequence[str], processor: str, temp_bytes: int
) -> str:
    """`inputs` and `outputs` label the arrays in the header's comment."""
    results = [
        result.shape._replace(layout=module.layouts.get(number))
        for number, result in enumerate(module.entry.results)
        if number != module.failure
    ]
    arrays = [
        *((f"in{n}", "const ", x.shape, inputs[n]) for n, x in enumerate(module.entry.parameters)),
        *((f"out{n}", "", shape, outputs[n]) for n, shape in enumerate(results)),
    ]
    parameters = [
        f"{const}{_C_TYPES[ELEMENT_TYPES[shape.dtype]]} *{each}" for each, const, shape, _ in arrays
    ]
    lines = [
        f"/* Made by tracejit for the processor {_comment(processor)}. Link with {name}.o and -lm. */",
        f"#ifndef TRACEJIT_{name}_H",
        f"#define TRACEJIT_{name}_H",
        "",
        "#include <stdbool.h>",
        "#include <stdint.h>",
        "",
        "/*",
        *(f" * {each}: {_comment(label)}, {_described(shape)}" for each, _, shape, label in arrays),
        " *",
        f" * No output may overlap another array. Each call borrows {temp_bytes} bytes from malloc.",
        f" * Returns 0 on success, {FAILED} where NumPy would raise because of the data, and"
        f" {OUT_OF_MEMORY} if malloc fails.",
        " */",
        "#ifdef __cplusplus",
        'extern "C"',
        "#endif",
        f"int {name}({', '.join(parameters) or 'void'});",
        "",
        "#endif",
    ]
    return "\n".join(lines) + "\n"


def _comment(words: str) -> str:
    """Escapes all that could end a comment or a line."""
    return quote(words, safe=" []'(),", errors="backslashreplace")


def _described(shape: Shape) -> str:
    order = f" with axes {list(shape.layout)} from fastest to slowest" if shape.layout else ""
    parts = " as pairs of real and imaginary parts" if shape.dtype.kind == "c" else ""
    return f"{shape.dtype}{list(shape.dims) or ''}{order}{parts}"
