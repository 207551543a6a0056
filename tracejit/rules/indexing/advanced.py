"""Indexing by arrays of integers and by masks, read and written.

A mask stands for the coordinates of all of its places, as bounded arrays whose padding is wherever it is
false. Where those are the only index arrays, nothing moves: a read is a reshape, and a write a select.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tracejit.errors import Unsupported, a_or_an, numpy_error
from tracejit.hlo import Computation, Instruction
from tracejit.reasons import Reason
from tracejit.rules.bounded import bounded_array as bounded
from tracejit.rules.bounded.bounded_array import Bounded, Sizes, data_of, sizes_of
from tracejit.rules.bounded.extents import Selection, Size
from tracejit.rules.core import indexed, memory_order, moves
from tracejit.rules.core.abstract_values import Array, Value
from tracejit.rules.core.arguments import as_array, is_scalar, result_order, stretched, type_of
from tracejit.rules.core.casts import cast
from tracejit.rules.core.index_positions import in_range
from tracejit.rules.core.registry import no_rule
from tracejit.rules.core.traced_terms import Term
from tracejit.rules.indexing.slicing import (
    INDEX,
    WHOLE,
    as_position,
    is_basic,
    is_integer,
    sliced,
    whole_axes,
)


def as_index(item: Any) -> Any:
    """One item of an index: a basic one, or an array of integers or bools."""
    if is_basic(item):
        return item
    if not (isinstance(item, Bounded | Value | list | tuple | range) or is_scalar(item)):
        raise Unsupported(Reason.OBJECT_TYPE, f"an array is indexed by {a_or_an(type_of(item))} object")
    index = item if isinstance(item, Bounded) else as_array(item)
    if isinstance(item, list | tuple | range) and not index.size:  # type: ignore[union-attr]
        return as_array(index, INDEX)
    if index.dtype.kind not in "biu":
        raise numpy_error(IndexError("arrays used as indices must be of integer (or boolean) type"))
    return index


def is_mask(item: Any) -> bool:
    return not is_basic(item) and item.dtype.kind == "b"


def coordinates(mask: Any) -> list[Any]:
    """`np.nonzero` of an array of bools."""
    chosen = bounded.filled(mask, False).read()
    selection = Selection(moves.reshape(chosen, chosen.dims or (1,)))
    return [bounded.owning(Array.holding(positions), [selection]) for positions in selection.coordinates]


@dataclass
class Places:
    """The elements of `view` that have these `positions` along `axes`.

    The positions broadcast together, and their axes go after the first `place` of the view's other ones.
    """

    view: Any
    axes: list[int]
    positions: list[Any]
    place: int

    @property
    def _others(self) -> list[int]:
        return [axis for axis in range(self.view.ndim) if axis not in self.axes]

    def sizes(self) -> Sizes:
        """The shape of what is read or written."""
        try:
            batch = bounded.broadcast_sizes([sizes_of(x) for x in self.positions])
        except ValueError:
            raise numpy_error(IndexError("the index arrays could not be broadcast together")) from None
        others = [sizes_of(self.view)[axis] for axis in self._others]
        return (*others[: self.place], *batch, *others[self.place :])

    def _fitted(self, sizes: Sizes) -> tuple[Array, list[Instruction], Sizes]:
        """The view and the positions as they are padded for these sizes, and the sizes of the positions."""
        end = len(sizes) - len(self._others) + self.place
        batch, wanted = sizes[self.place : end], list(sizes_of(self.view))
        for axis, size in zip(self._others, (*sizes[: self.place], *sizes[end:])):
            wanted[axis] = size
        dims = tuple(map(bounded.bound_of, batch))
        positions = [moves.broadcast(bounded.fitted(x, batch).read(), dims) for x in self.positions]
        return bounded.fitted(self.view, wanted), positions, batch

    def _stay_put(self, data: Array, positions: Sequence[Instruction], batch: Sizes) -> bool:
        """Whether the positions are one mask's own coordinates, so that no element has to move."""
        selection, first = batch[0] if len(batch) == 1 else None, self.axes[0]
        return (
            isinstance(selection, Selection)
            and list(positions) == selection.coordinates
            and self.axes == list(range(self.place, self.place + len(positions)))
            and data.shape[first : first + len(positions)] == selection.chosen.dims
        )

    def read(self) -> Any:
        sizes = self.sizes()
        data, positions, batch = self._fitted(sizes)
        if self._stay_put(data, positions, batch):
            value = moves.reshape(data.read(), tuple(map(bounded.bound_of, sizes)))
        else:
            value = indexed.gathered(data.read(), self.axes, positions, self.place)
        # In memory the positions' axes are the slowest, wherever they are in the shape.
        slow = [self.place + axis for axis in result_order(len(batch), map(data_of, self.positions))]
        fast = memory_order.stride_order(tuple(data.strides[axis] for axis in self._others))
        order = [*slow, *(axis if axis < self.place else axis + len(batch) for axis in fast)]
        return bounded.owning(Array.holding(value, order), sizes)

    def write(self, value: Any, combine: Computation | None = None) -> None:
        """The value is an array of the view's dtype, which may be bounded."""
        sizes = bounded.broadcast_sizes([sizes_of(value)], self.sizes())
        data, positions, batch = self._fitted(sizes)
        updates = stretched(bounded.fitted(value, sizes).read(), tuple(map(bounded.bound_of, sizes)))
        if combine is None and self._stay_put(data, positions, batch):
            chosen = moves.reshape(sizes[self.place].mask(updates.dims, self.place), data.shape)  # type: ignore[union-attr]
            data.write(moves.reshape(updates, data.shape), chosen)
        else:
            data.scatter(self.axes, positions, self.place, updates, combine, mask=bounded.counted(batch))

    def require_c_order(self, value: Array) -> None:
        """NumPy writes in the order of memory, which decides the last write to a repeated position."""
        indices = [data_of(x) for x in self.positions]
        rank = max(x.ndim for x in indices)
        walked = [indices, [*indices, value]] if value.ndim <= rank else [indices]
        if value.size > 1 and any(list(result_order(rank, group)) != list(range(rank)) for group in walked):
            raise Unsupported(Reason.MEMORY_LAYOUT, "it assigns through index arrays that are not in C order")


def _masked(view: Any, axis: int, mask: Any) -> tuple[Any, list[Any]]:
    """The view with no extents on the mask's axes, and the coordinates there of the chosen elements."""
    sizes, end = sizes_of(view), axis + mask.ndim
    own = list(zip(sizes[axis:end], sizes_of(mask)))
    for size, other in own:
        if isinstance(size, int) and isinstance(other, int) and size != other:
            if not other:
                raise no_rule("indexing by an empty mask of another shape")
            raise numpy_error(IndexError("boolean index did not match indexed array"))
    shared = [bounded.agreed(pair) for pair in own]
    data = bounded.fitted(view, (*sizes[:axis], *shared, *sizes[end:]))
    view = bounded.view_of(data, (*sizes[:axis], *data.shape[axis:end], *sizes[end:]))
    return view, coordinates(bounded.view_of(bounded.fitted(mask, shared), shared))


def _checked(index: Any, size: Size) -> Any:
    """An array of indices into an axis, counted from its start. The call fails if one is out of range."""
    data, counts = data_of(index), bounded.counted(sizes_of(index))
    positions = Term(cast(data.read(), INDEX)) if data.shape else as_position(data)
    limit = size if isinstance(size, int) else size.length
    positions = in_range(positions, limit, None if counts is None else Term(counts))
    return bounded.view_of(Array.holding(positions.value, result_order(data.ndim, [data])), sizes_of(index))


def locate(a: Any, items: Sequence[Any]) -> Places:
    """The elements that an index means. Its items come from `as_index`, and at least one is an array."""
    widths = [item.ndim if is_mask(item) else 0 if item is None or item is ... else 1 for item in items]
    rest = whole_axes(a.ndim, sum(widths), items)
    basic: list[Any] = []
    arrays: dict[int, Any] = {}  # by the view's axis
    advanced: list[tuple[int, int]] = []  # each item's number, and the view's axis there
    axis = 0
    for number, (item, width) in enumerate(zip(items, widths)):
        if is_integer(item) or not is_basic(item):
            advanced.append((number, axis))
        if is_basic(item):
            basic.append(item)
            axis += rest if item is ... else 0 if is_integer(item) else 1
        else:
            basic += [WHOLE] * width or [None]
            arrays[axis] = item if width else item.reshape(1)
            axis += width or 1
    view = bounded.compacted(sliced(a, basic), [axis for axis, item in arrays.items() if not is_mask(item)])
    axes: list[int] = []
    positions: list[Any] = []
    for axis, item in arrays.items():
        if is_mask(item):
            view, found = _masked(view, axis, item)
        else:
            found = [_checked(item, sizes_of(view)[axis])]
        axes += range(axis, axis + len(found))
        positions += found
    adjacent = advanced[-1][0] - advanced[0][0] < len(advanced)
    return Places(view, axes, positions, advanced[0][1] if adjacent else 0)
