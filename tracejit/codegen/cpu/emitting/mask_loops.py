"""Loops over the true places of a mask, which it reads 64 at a time, so that false ones cost no branch."""

from collections.abc import Iterator
from contextlib import contextmanager

from tracejit.codegen.llvm import BOOL, I8, I64, Value, Variable, copy_bytes
from tracejit.ops.host.host_call import PAGE_BYTES

WIDTH = 64


@contextmanager
def _words(mask: Value, size: Value) -> Iterator[tuple[Value, Value]]:
    """A loop that gives the start of each block, and a bit for each of its places."""
    f, block = mask.function, I8.with_lanes(WIDTH)
    last = f.allocate(str(block))
    last.store(f.constant(block, 0))
    copy_bytes(last, mask.offset(size & -WIDTH), size & (WIDTH - 1))
    with f.for_(0, size, WIDTH) as start:
        flags = (start + WIDTH <= size).select(mask.offset(start), last).load(block)
        yield start, flags.ne(0).bitcast(I64)


def count_true(mask: Value, size: Value) -> Value:
    count = Variable(size.like(0))
    with _words(mask, size) as (_, word):
        count.set(count.get() + word.intrinsic("ctpop"))
    return count.get()


@contextmanager
def true_places(mask: Value, size: Value, room: Value) -> Iterator[tuple[Value, Value]]:
    """A loop that gives each true place, and how many came before it.

    That number stays below `room`, even if another thread changes the mask.
    """
    f, count = mask.function, Variable(size.like(0))
    with _words(mask, size) as (start, word), f.if_(count.get() + word.intrinsic("ctpop") <= room):
        left = Variable(word)
        with f.repeat() as done:
            f.leave_unless((bits := left.get()).ne(0), done)
            yield start + f.call(I64, "llvm.cttz.i64", bits, f.constant(BOOL, True)), count.get()
            left.set(bits & (bits - 1))
            count.set(count.get() + 1)


def store_true_places(target: Value, mask: Value, size: Value, room: Value) -> None:
    with true_places(mask, size, room) as (place, number):
        target.offset(number * 8).store(place)


def emit_search(mask: Value, places: Value, failed: Value, size: int) -> float:
    """The operation `true_places` on a dense mask. Gives the cost."""
    f = mask.function
    with f.for_(0, 8 * size, PAGE_BYTES) as offset:
        places.offset(offset).store(f.constant(I8, 0))
    store_true_places(places, mask, f.constant(I64, size), f.constant(I64, size))
    failed.store(f.constant(I8, 0))
    return 4 * size
