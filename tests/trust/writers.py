"""Plays a second writer to an array's memory, which loses its write wherever a call stores at all.

The array is a private map of a file. A store to a page, even of the value that is there, cuts that page off
from the file, so the other writer's change never reaches it. That takes no luck with timing.
"""

import mmap
import tempfile

import numpy as np

PAGE = mmap.PAGESIZE


class Watched:
    """A copy of an array with each element on a page of its own, or else in the order of C."""

    def __init__(self, array, spread=True):
        array = np.asarray(array)
        order = np.argsort(array.strides)[::-1] if spread else np.arange(array.ndim)
        step, strides = PAGE if spread else array.itemsize, [0] * array.ndim
        for axis in order[::-1]:
            strides[axis], step = step, step * array.shape[axis]
        nbytes = step + -step % PAGE or PAGE
        with tempfile.TemporaryFile() as file:
            file.truncate(nbytes)
            self._file = mmap.mmap(file.fileno(), nbytes)
            self._private = mmap.mmap(file.fileno(), nbytes, access=mmap.ACCESS_COPY)
        np.ndarray(array.shape, array.dtype, self._file, 0, strides)[...] = array
        self.array = np.ndarray(array.shape, array.dtype, self._private, 0, strides)

    def written_pages(self):
        theirs, ours = (np.frombuffer(x, np.uint8)[PAGE - 1 :: PAGE] for x in (self._file, self._private))
        before = ours.copy()
        theirs ^= 0xFF
        cut_off = np.flatnonzero(ours == before)
        theirs ^= 0xFF
        return set(cut_off.tolist())


def observe(function, args, spread):
    """The outcome of a call, its arguments afterwards, and the pages that it has written in each array."""
    watched = {number: Watched(x, spread) for number, x in enumerate(args) if type(x) is np.ndarray}
    args = [watched[number].array if number in watched else x for number, x in enumerate(args)]
    try:
        outcome = function(*args)
    except (ArithmeticError, AssertionError, IndexError, ValueError) as error:
        outcome = repr(error)
    return outcome, args, {(number, page) for number, x in watched.items() for page in x.written_pages()}
