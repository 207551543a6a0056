"""Sliding windows and a convolution's dimension labels, with their text."""

import re
from typing import NamedTuple

from tracejit.hlo.shape import ShapeError


class WindowAxis(NamedTuple):
    """How a window slides along one dimension. The array is dilated first, and then padded."""

    size: int = 1
    low: int = 0
    high: int = 0
    stride: int = 1
    lhs_dilate: int = 1  # the distance between the array's elements
    rhs_dilate: int = 1  # the distance between the window's
    rhs_reversal: int = 0

    @property
    def reach(self) -> int:
        """How many places the dilated window spans."""
        return max((self.size - 1) * self.rhs_dilate + 1, 0)

    def padded(self, length: int) -> int:
        return self.low + max((length - 1) * self.lhs_dilate + 1, 0) + self.high

    def positions(self, length: int) -> int:
        """At how many places the window stops along a dimension of this length."""
        return max((self.padded(length) - self.reach) // self.stride + 1, 0)


Window = tuple[WindowAxis, ...]
SPATIAL_LABELS = "0123456789"
_FIELDS = {
    "size": ("size",),
    "stride": ("stride",),
    "pad": ("low", "high"),
    "lhs_dilate": ("lhs_dilate",),
    "rhs_dilate": ("rhs_dilate",),
    "rhs_reversal": ("rhs_reversal",),
}


def window_text(window: Window) -> str:
    def values(axes: Window, names: tuple[str, ...]) -> str:
        return "x".join("_".join(str(getattr(axis, name)) for name in names) for axis in axes)

    plain = (WindowAxis(size=-1),) * len(window)
    fields = [(key, values(window, names), values(plain, names)) for key, names in _FIELDS.items()]
    return f"{{{' '.join(f'{key}={text}' for key, text, default in fields if text != default)}}}"


def parse_window(text: str) -> Window:
    """`text` is what lies between the braces."""
    columns: dict[str, list[int]] = {}
    for field in text.split():
        key, _, value = field.partition("=")
        if key not in _FIELDS or _FIELDS[key][0] in columns:
            raise ValueError(f"a window takes each of {', '.join(_FIELDS)} at most once, not {key[:20]!r}")
        entry = "_".join(["-?[0-9]{1,19}"] * len(_FIELDS[key]))
        if not re.fullmatch(f"{entry}(?:x{entry})*+", value):
            raise ValueError(f"a window's {key} must look like {'0_0x1_2' if key == 'pad' else '1x1'}")
        rows = [map(int, part.split("_")) for part in value.split("x")]
        columns |= zip(_FIELDS[key], map(list, zip(*rows)))
    if any(len(column) != len(columns.get("size", ())) for column in columns.values()):
        raise ValueError("a window needs a size, and one value of each other field for each size")
    return tuple(WindowAxis(**dict(zip(columns, row))) for row in zip(*columns.values()))


def label_orders(dim_labels: str) -> list[tuple[int, ...]]:
    """The transposes that put a convolution's arrays in the order `b01f_01io->b01f`."""
    parts = re.fullmatch(r"(\w+)_(\w+)->(\w+)", str(dim_labels))
    spatial = SPATIAL_LABELS[: len(parts[1]) - 2] if parts else ""
    wanted = (f"b{spatial}f", f"{spatial}io", f"b{spatial}f")
    if not parts or any(sorted(part) != sorted(order) for part, order in zip(parts.groups(), wanted)):
        raise ShapeError(f"the dim_labels {dim_labels} must rearrange each part of one like b01f_01io->b01f")
    return [tuple(map(part.index, order)) for part, order in zip(parts.groups(), wanted)]
