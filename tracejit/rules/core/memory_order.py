"""Memory order, decided as NumPy decides it. An order lists axes from the slowest to the fastest."""

from collections.abc import Callable, Iterable, Sequence

from tracejit.device_arrays import dense_strides
from tracejit.hlo import Dims


def is_dense(shape: Dims, strides: Dims, itemsize: int, order: Sequence[int]) -> bool:
    wanted = dense_strides(shape, itemsize, order)
    return 0 in shape or all(a == b or size == 1 for a, b, size in zip(strides, wanted, shape))


def stride_order(strides: Dims) -> Dims:
    """The order that has the axes with the longest strides first."""
    return tuple(sorted(range(len(strides)), key=lambda axis: -abs(strides[axis])))


def may_overlap_itself(shape: Dims, strides: Dims, itemsize: int) -> bool:
    reach = itemsize
    for stride, size in sorted((abs(stride), size) for stride, size in zip(strides, shape) if size > 1):
        if stride < reach:
            return 0 not in shape
        reach += stride * (size - 1)
    return False


def _by_consent(axes: Iterable[int], votes: Callable[[int, int], list[bool]]) -> list[int]:
    """NumPy's insertion sort of axes: one passes another if some operands vote for that, and none against."""
    order: list[int] = []
    for axis in axes:
        place = len(order)
        for position in reversed(range(len(order))):
            ballot = votes(axis, order[position])
            if not all(ballot):
                break
            if ballot:
                place = position
        order.insert(place, axis)
    return order


def agreed_order(rank: int, operands: Iterable[tuple[Dims, Dims]]) -> Dims:
    """The order in which a ufunc walks operands with these shapes and strides, and lays out its result."""
    if rank < 2:
        return tuple(range(rank))
    steps = [
        [0] * (rank - len(shape)) + [0 if size == 1 else abs(stride) for size, stride in zip(shape, strides)]
        for shape, strides in operands
        if len(shape) > 1
    ]
    order = _by_consent(reversed(range(rank)), lambda a, b: [s[a] < s[b] for s in steps if s[a] and s[b]])
    return tuple(reversed(order))


def joined_order(rank: int, parts: Sequence[tuple[Dims, Dims]]) -> Dims:
    """The order of a concatenation of parts with these shapes and strides."""

    def votes(a: int, b: int) -> list[bool]:
        return [abs(strides[a]) > abs(strides[b]) for shape, strides in parts if shape[a] != 1 != shape[b]]

    return tuple(_by_consent(range(rank), votes))


def reshaped_strides(shape: Dims, strides: Dims, itemsize: int, new_shape: Dims) -> Dims | None:
    """The strides of a C-order reshape, or None if it has to copy."""
    if 0 in shape:
        return dense_strides(new_shape, itemsize, range(len(new_shape)))
    old = [(size, stride) for size, stride in zip(shape, strides) if size != 1]
    new: list[int] = []
    left, step = 1, itemsize  # what remains of the run of evenly spaced elements that is being divided up
    for size in reversed(new_shape):
        if left == 1 and old:
            left, step = old.pop()
        while left % size:
            outer, stride = old.pop()
            if stride != left * step:
                return None
            left *= outer
        new.append(step)
        left, step = left // size, step * size
    return tuple(reversed(new))
