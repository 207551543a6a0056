"""Keeps the logs of what a call has overwritten, and puts that back if the call fails."""

from tracejit.codegen import llvm
from tracejit.codegen.cpu.undo_log import FIRST_BYTES, UndoLog
from tracejit.codegen.llvm import I8, I32, I64, POINTER, WORD, Function, Value, Variable
from tracejit.runtime import memory_pool, support
from tracejit.runtime.support import Record, fill_bytes, move_bytes, null

_TRAILER_BYTES = 2 * WORD
# A list of single elements that is this many times smaller than the argument took as long as a snapshot does.
_LIST_SHARE = 8


@support.once
def imports() -> dict[str, int]:
    """The two functions that `codegen/cpu/undo_log.py` describes."""
    module = llvm.Module()
    for define in (_save, _make_room, _close):
        define(module)
    library = support.load_forever(module, memory_pool.imports())
    return {name: library[name] for name in ("tracejit_save", "tracejit_close_log")}


def _allocate(f: Function, nbytes: Value) -> Value:
    """If there is no memory, `f` returns 1. NumPy needs the GIL only for blocks smaller than these."""
    data = f.call(POINTER, f.symbol("pool_handler_malloc"), null(f), nbytes.intrinsic("smax", FIRST_BYTES))
    with f.if_(data.eq(0), rare=True):
        f.return_(f.constant(I32, 1))
    return data


def _free(f: Function, data: Value) -> None:
    f.call_void(f.symbol("pool_handler_free"), null(f), data, f.constant(I64, 0))


def _free_entries(f: Function, log: Record) -> None:
    with f.if_(log.entries.ne(log.address("first"))):
        _free(f, log.entries)


def _save(module: llvm.Module) -> None:
    f = module.function("tracejit_save", I32, [POINTER, POINTER, I64], exported=True)
    log, (first, nbytes) = Record(UndoLog, f.parameters[0]), f.parameters[1:]
    needed = log.used + nbytes + _TRAILER_BYTES
    with f.if_(log.marks.eq(0) & (needed > log.capacity), rare=True):  # noqa: SIM117
        with f.if_(f.call(I32, "make_room", log.address(), needed).ne(0)):
            f.return_(f.constant(I32, 1))
    with f.if_else(log.marks.ne(0)) as (marking, listing):
        with marking:
            offset = first.cast("ptrtoint", I64) - log.low.cast("ptrtoint", I64)
            fill_bytes(log.marks.offset(offset >> log.shift), 1, nbytes >> log.shift)
        with listing:
            entry = log.entries.offset(log.used)
            log.used = needed
            entry.offset(nbytes).store(first)
            entry.offset(nbytes + WORD).store(nbytes)
            move_bytes(entry, first, nbytes)
    f.return_(f.constant(I32, 0))


def _make_room(module: llvm.Module) -> None:
    """Makes the list hold this many bytes, or takes the snapshot. It gives 0 unless memory has run out."""
    f = module.function("make_room", I32, [POINTER, I64])
    log, needed = Record(UndoLog, f.parameters[0]), f.parameters[1]
    with f.if_(needed > log.span / _LIST_SHARE):
        units = log.span >> log.shift
        log.snapshot = snapshot = _allocate(f, log.span + units)
        log.marks = snapshot.offset(log.span)
        move_bytes(snapshot, log.low, log.span)
        fill_bytes(log.marks, 0, units)
        f.return_(f.constant(I32, 0))
    capacity = (needed * 4).intrinsic("smin", log.span / _LIST_SHARE)
    entries = _allocate(f, capacity)
    move_bytes(entries, log.entries, log.used)
    _free_entries(f, log)
    log.entries, log.capacity = entries, capacity
    f.return_(f.constant(I32, 0))


def _close(module: llvm.Module) -> None:
    f = module.function("tracejit_close_log", None, [POINTER, I32], exported=True)
    log, undo = Record(UndoLog, f.parameters[0]), f.parameters[1].ne(0)
    with f.if_(log.marks.ne(0)):
        with f.if_(undo, rare=True):
            _restore_marked(f, log)
        _free(f, log.snapshot)
    with f.if_(undo, rare=True):
        _restore_listed(f, log)
    _free_entries(f, log)
    log.entries, log.used, log.capacity, log.marks = log.address("first"), 0, FIRST_BYTES, 0


def _restore_marked(f: Function, log: Record) -> None:
    unit_bytes = f.constant(I64, 1) << log.shift
    with f.for_(0, log.span >> log.shift) as unit, f.if_(log.marks.offset(unit).load(I8).ne(0)):
        move_bytes(log.low.offset(unit * unit_bytes), log.snapshot.offset(unit * unit_bytes), unit_bytes)


def _restore_listed(f: Function, log: Record) -> None:
    """Newest first, so that an element ends with the value that it had before its first write."""
    end = Variable(log.used)
    with f.repeat() as done:
        f.leave_unless(end.get() > 0, done)
        trailer = log.entries.offset(end.get() - _TRAILER_BYTES)
        nbytes = trailer.offset(WORD).load(I64)
        move_bytes(trailer.load(POINTER), trailer.offset(-nbytes), nbytes)
        end.set(end.get() - _TRAILER_BYTES - nbytes)
