"""Recycles the memory of large results and scratch arenas.

Fresh memory costs a page fault for every page, which is more than most kernels spend on filling
it. Results from here are ordinary arrays that own their data: they carry a NEP 49 handler, through
which NumPy resizes them and hands their memory back. The memory itself comes from NumPy's default
allocator, so it gets huge pages whenever NumPy's own arrays do.
"""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import c_char, c_char_p, c_int64, c_uint8, c_void_p, py_object

from tracejit.codegen import llvm
from tracejit.codegen.llvm import I64, POINTER, Function, Value
from tracejit.runtime import support
from tracejit.runtime.support import Record, fill_bytes, move_bytes, null

# The most that the pool holds. Beyond either limit, the blocks dropped longest ago are freed.
MAX_POOL_BYTES = 512 << 20
MAX_POOL_BLOCKS = 64
# Smaller results are left to NumPy's allocator.
MIN_POOLED_BYTES = 4096
ALIGNMENT = 64
# NumPy's large arrays begin just after a page boundary. Large blocks begin on one: a little further
# on, each store would share its low address bits with the loads that follow, and delay them.
_PAGE, _PAGE_ALIGNED_FROM = 4096, 128 << 10

_CAPSULE_NAME = b"mem_handler"


class _Handler(ctypes.Structure):
    """NumPy's PyDataMem_Handler."""

    _fields_ = [
        ("name", c_char * 127),
        ("version", c_uint8),
        ("context", c_void_p),
        ("malloc", c_void_p),
        ("calloc", c_void_p),
        ("realloc", c_void_p),
        ("free", c_void_p),
    ]


class _Header(ctypes.Structure):
    """Lies just before a block's data."""

    _fields_ = [("allocation", c_void_p), ("allocated", c_int64), ("capacity", c_int64)]


class _Spare(ctypes.Structure):
    _fields_ = [("data", c_void_p), ("capacity", c_int64)]


class _Pool(ctypes.Structure):
    """`spares` has the oldest block first."""

    _fields_ = [
        ("locked", c_int64),
        ("count", c_int64),
        ("nbytes", c_int64),
        ("spares", _Spare * MAX_POOL_BLOCKS),
    ]


def release() -> None:
    """Frees every block that the pool holds."""
    ctypes.PYFUNCTYPE(None)(_library()["release"])()


def imports() -> dict[str, int]:
    """The handler's capsule, and its functions `malloc(context, size)` and `free(context, data, size)`."""
    return {f"pool_{name}": _library()[name] for name in ("capsule", "handler_malloc", "handler_free")}


@support.once
def _library() -> dict[str, int]:
    module = llvm.Module()
    support.zeroed_global(module, "pool", ctypes.sizeof(_Pool))
    support.zeroed_global(module, "handler", ctypes.sizeof(_Handler))
    for define in (_remove_spare, _make_room, _release, _malloc, _calloc, _realloc, _free):
        define(module)
    default = py_object.from_address(support.numpy_api(support.DEFAULT_HANDLER)).value
    library = support.load_forever(module, {"numpy_handler": support.capsule_pointer(default, _CAPSULE_NAME)})

    handler = _Handler.from_address(library["handler"])
    handler.name, handler.version = b"tracejit", 1
    for name in ("malloc", "calloc", "realloc", "free"):
        setattr(handler, name, library[f"handler_{name}"])
    new_capsule = support.python_function("PyCapsule_New", py_object, c_void_p, c_char_p, c_void_p)
    support.immortal(_CAPSULE_NAME)
    return library | {"capsule": support.immortal(new_capsule(library["handler"], _CAPSULE_NAME, None))}


def _header(data: Value) -> Record:
    return Record(_Header, data.offset(-ctypes.sizeof(_Header)))


def _spare(pool: Record, index: Value) -> Record:
    return Record.at(_Spare, pool.address("spares"), index)


@contextmanager
def _locked_pool(f: Function) -> Iterator[Record]:
    """NEP 49 does not promise a handler the GIL. Callers nearly always have it, so spinning will do."""
    pool = Record(_Pool, f.symbol("pool"))
    with f.repeat() as acquired:
        f.leave_unless(~support.atomic_replace(pool.address("locked"), 0, 1), acquired)
    yield pool
    support.atomic_store(pool.address("locked"), 0)


def _remove_spare(module: llvm.Module) -> None:
    """Takes a block out of the locked pool."""
    f = module.function("remove_spare", POINTER, [I64])
    (index,) = f.parameters
    pool = Record(_Pool, f.symbol("pool"))
    spare = _spare(pool, index)
    data = spare.data
    pool.nbytes -= spare.capacity
    pool.count -= 1
    later_bytes = (pool.count - index) * ctypes.sizeof(_Spare)
    move_bytes(spare.address(), _spare(pool, index + 1).address(), later_bytes)
    f.return_(data)


def _free_to_numpy(f: Function, data: Value) -> None:
    numpy, header = Record(_Handler, f.symbol("numpy_handler")), _header(data)
    f.call_void(numpy.free, numpy.context, header.allocation, header.allocated)


def _make_room(module: llvm.Module) -> None:
    """Frees the oldest blocks until the locked pool has room for one more of this size."""
    f = module.function("make_room", None, [I64])
    (size,) = f.parameters
    pool = Record(_Pool, f.symbol("pool"))
    with f.repeat() as done:
        f.leave_unless((pool.nbytes + size > MAX_POOL_BYTES) | pool.count.eq(MAX_POOL_BLOCKS), done)
        _free_to_numpy(f, f.call(POINTER, "remove_spare", f.constant(I64, 0)))


def _release(module: llvm.Module) -> None:
    f = module.function("release", None, [], exported=True)
    with _locked_pool(f):
        f.call_void("make_room", f.constant(I64, MAX_POOL_BYTES))


def _malloc(module: llvm.Module) -> None:
    f = module.function("handler_malloc", POINTER, [POINTER, I64], exported=True)
    size = f.parameters[1].intrinsic("smax", 1)
    found = llvm.Variable(null(f))
    # The newest block that fits is the likeliest to be in the cache.
    with _locked_pool(f) as pool:
        index = llvm.Variable(pool.count)
        with f.repeat() as searched:
            f.leave_unless((index.get() > 0) & found.get().eq(0), searched)
            index.set(index.get() - 1)
            waste = _spare(pool, index.get()).capacity - size
            with f.if_((waste >= 0) & (waste <= size >> 3)):
                found.set(f.call(POINTER, "remove_spare", index.get()))
    with f.if_(found.get().ne(0)):
        f.return_(found.get())

    numpy = Record(_Handler, f.symbol("numpy_handler"))
    alignment = (size >= _PAGE_ALIGNED_FROM).select(f.constant(I64, _PAGE), ALIGNMENT)
    allocated = size + alignment + ctypes.sizeof(_Header)
    # If memory runs out, the pool's own blocks may be enough for a second try.
    with f.for_(0, 2, empty=False):
        allocation = f.call(POINTER, numpy.malloc, numpy.context, allocated)
        with f.if_(allocation.ne(0)):
            earliest = allocation.offset(ctypes.sizeof(_Header))
            data = earliest.offset(-earliest.cast("ptrtoint", I64) & (alignment - 1))
            header = _header(data)
            header.allocation, header.allocated, header.capacity = allocation, allocated, size
            f.return_(data)
        f.call_void("release")
    f.return_(null(f))


def _calloc(module: llvm.Module) -> None:
    f = module.function("handler_calloc", POINTER, [POINTER, I64, I64], exported=True)
    context, count, itemsize = f.parameters
    data = f.call(POINTER, "handler_malloc", context, count * itemsize)
    with f.if_(data.ne(0)):
        fill_bytes(data, 0, count * itemsize)
    f.return_(data)


def _realloc(module: llvm.Module) -> None:
    f = module.function("handler_realloc", POINTER, [POINTER, POINTER, I64], exported=True)
    context, old, size = f.parameters
    new = f.call(POINTER, "handler_malloc", context, size)
    with f.if_(new.ne(0) & old.ne(0)):
        move_bytes(new, old, size.intrinsic("smin", _header(old).capacity))
        _free_to_numpy(f, old)
    f.return_(new)


def _free(module: llvm.Module) -> None:
    f = module.function("handler_free", None, [POINTER, POINTER, I64], exported=True)
    data = f.parameters[1]
    with f.if_(data.eq(0), rare=True):
        f.return_()
    capacity = _header(data).capacity
    with f.if_(capacity > MAX_POOL_BYTES, rare=True):
        _free_to_numpy(f, data)
        f.return_()
    with _locked_pool(f) as pool:
        f.call_void("make_room", capacity)
        spare = _spare(pool, pool.count)
        spare.data, spare.capacity = data, capacity
        pool.count += 1
        pool.nbytes += capacity
