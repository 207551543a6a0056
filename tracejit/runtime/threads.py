"""A fork-join pool whose workers spin briefly and then sleep.

Each thread has a share: the same contiguous part of the work on every call, so that its data stays
in that core's cache. A thread claims half of what is left of its share at a time, and then does
the same to the others'. The caller therefore waits only for work that somebody has begun.

Shares are ranges of tickets, which count up from one job to the next and are never reused. A claim
by a worker that was descheduled during an earlier job simply fails.
"""

import ctypes
import os
import platform
import time
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import c_char, c_int64, c_void_p

from tracejit import settings
from tracejit.codegen import llvm
from tracejit.codegen.llvm import I32, I64, POINTER, Function, Value
from tracejit.runtime import support
from tracejit.runtime.support import Record, atomic_load, atomic_replace, atomic_store

WORKER_STACK_BYTES = 8 << 20
# An idle worker sleeps after this long. Until then it offers its core to any other thread,
# such as one of BLAS's, after every few polls.
SPIN_NANOSECONDS = 200_000
# But not at first: BLAS's threads spin long after their work is done, and keep a core for a whole time slice.
KEEP_CORE_NANOSECONDS = 30_000
_CPU_SET_BYTES = 128
_POLLS_PER_YIELD = 256

_UNSTARTED, _AWAKE, _ASLEEP = range(3)
_LINE = 128  # keeps apart what different cores write
_X86 = platform.machine() == "x86_64"


class _Share(ctypes.Structure):
    """The tickets in [next, end) are unclaimed."""

    _fields_ = [
        ("next", c_int64),
        ("end", c_int64),
        ("state", c_int64),
        ("alarm", c_void_p),  # a lock that is released to wake the worker
        ("number", c_int64),
        ("thread", c_void_p),
        ("avoided_cpu", c_int64),
        ("padding", c_char * (_LINE - 56)),
    ]


class _Pool(ctypes.Structure):
    """The shares follow this. All zeros is an idle pool with no workers yet."""

    _fields_ = [
        ("task", c_void_p),
        ("arguments", c_void_p),
        ("first_ticket", c_int64),
        ("width", c_int64),  # how many shares the job has
        ("float_mode", c_int64),
        ("job_padding", c_char * (_LINE - 40)),
        ("finished", c_int64),  # tickets, over all jobs
        ("busy", c_int64),
        ("padding", c_char * (_LINE - 16)),
    ]


def imports() -> dict[str, int]:
    """The symbols that programs link against.

    `void tracejit_parallel_for(ptr task, ptr arguments, i64 count)` calls
    `void task(ptr arguments, i64 begin, i64 end)` on disjoint ranges that cover [0, count).
    A call made while the pool is busy runs on the calling thread alone. `tracejit_watched_for` is the
    same, but keeps calling the task with an empty range while it waits for the other threads.
    """
    library = _library(settings.thread_count())
    return {f"tracejit_{name}": library[name] for name in ("parallel_for", "watched_for")}


@support.once
def _library(size: int) -> dict[str, int]:
    module = llvm.Module()
    nbytes = ctypes.sizeof(_Pool) + size * ctypes.sizeof(_Share)
    support.zeroed_global(module, "pool", nbytes)
    _parallel_for(module, size, watches=False)
    _parallel_for(module, size, watches=True)
    for define in (_work, _start, _worker):
        define(module)
    library = support.load_forever(module, {})
    os.register_at_fork(after_in_child=lambda: ctypes.memset(library["pool"], 0, nbytes))
    return library


def _pool(f: Function) -> Record:
    return Record(_Pool, f.symbol("pool"))


def _share(f: Function, number: Value) -> Record:
    return Record.at(_Share, f.symbol("pool").offset(ctypes.sizeof(_Pool)), number)


def _parallel_for(module: llvm.Module, size: int, watches: bool) -> None:
    name = "watched_for" if watches else "parallel_for"
    f = module.function(name, None, [POINTER, POINTER, I64], exported=True)
    task, arguments, count = f.parameters
    pool, width, zero = _pool(f), count.intrinsic("smin", size), f.constant(I64, 0)
    with f.if_(width > 1), f.if_(atomic_replace(pool.address("busy"), 0, 1)):
        first = pool.finished
        pool.task, pool.arguments, pool.first_ticket, pool.float_mode = task, arguments, first, _float_mode(f)
        atomic_store(pool.address("width"), width)
        with f.for_(0, width, empty=False) as number:
            share = _share(f, number)
            atomic_store(share.address("next"), first + count * number / width)
            atomic_store(share.address("end"), first + count * (number + 1) / width)
        # Either a worker on its way to sleep sees its share, or we see it asleep.
        f.do("fence seq_cst")
        with f.for_(1, width, empty=False) as number:
            _wake(f, number)
        f.call_void("work", zero)
        with f.repeat() as joined:
            with _polling(f):
                f.leave_unless(atomic_load(pool.address("finished")).ne(first + count), joined)
            f.call(I32, "sched_yield")
            if watches:
                f.call_void(task, arguments, zero, zero)
        atomic_store(pool.address("busy"), 0)
        f.return_()
    with f.if_(count > 0):
        f.call_void(task, arguments, zero, count)


def _wake(f: Function, number: Value) -> None:
    share = _share(f, number)
    state = atomic_load(share.address("state"))
    with f.if_(state.eq(_UNSTARTED), rare=True):
        f.call_void("start", number)
    if hasattr(os, "sched_setaffinity"):
        _keep_off_this_cpu(f, share)
    with f.if_(state.eq(_ASLEEP)), f.if_(atomic_replace(share.address("state"), _ASLEEP, _AWAKE)):
        f.call_void("PyThread_release_lock", share.alarm)


def _keep_off_this_cpu(f: Function, share: Record) -> None:
    """While BLAS spins on the other cores, Linux would run a worker on the core that woke it."""
    cpu = f.call(I32, "sched_getcpu").convert(I64)
    with f.if_(cpu.ne(share.avoided_cpu) & share.thread.ne(0), rare=True):
        share.avoided_cpu = cpu
        cpus, size = f.allocate(f"[{_CPU_SET_BYTES // 8} x i64]"), f.constant(I64, _CPU_SET_BYTES)
        with f.if_(f.call(I32, "sched_getaffinity", f.constant(I32, 0), size, cpus).eq(0) & (cpu >= 0)):
            word = cpus.offset(cpu / 64 * 8)
            word.store(word.load(I64) & ~(f.constant(I64, 1) << cpu % 64))
            f.call(I32, "pthread_setaffinity_np", share.thread, size, cpus)  # it refuses an empty set


def _work(module: llvm.Module) -> None:
    """Runs all that a thread can claim, beginning with its own share."""
    f = module.function("work", None, [I64])
    (own,) = f.parameters
    pool = _pool(f)
    width = atomic_load(pool.address("width"))
    with f.for_(own, own + width, empty=False) as turn:
        share = _share(f, turn % width)
        claimed = llvm.Variable(f.constant(I64, 0))
        with f.repeat() as drained:
            # `end` is written last and read first, so it is never newer than `next`.
            end = atomic_load(share.address("end"))
            ticket = atomic_load(share.address("next"))
            f.leave_unless(ticket < end, drained)
            chunk = (end - ticket + 1) >> 1
            with f.if_(atomic_replace(share.address("next"), ticket, ticket + chunk)):
                # The job cannot end, so its fields cannot change, until this chunk is reported.
                with f.if_(own.ne(0)):
                    _set_float_mode(f, pool.float_mode)
                begin = ticket - pool.first_ticket
                f.call_void(pool.task, pool.arguments, begin, begin + chunk)
                claimed.set(claimed.get() + chunk)
        with f.if_(claimed.get() > 0):
            support.atomic_add(pool.address("finished"), claimed.get())


def _start(module: llvm.Module) -> None:
    """Starts a worker. If the system has no thread to give, the others do its share.

    Python's own thread API would take its stack size from `threading.stack_size`.
    """
    f = module.function("start", None, [I64])
    (number,) = f.parameters
    share = _share(f, number)
    share.number, share.state, share.alarm = number, _AWAKE, f.call(POINTER, "PyThread_allocate_lock")
    with f.if_(share.alarm.ne(0)):
        _wait_for_alarm(f, share)  # a new lock is free, so this only takes it
        attributes, thread = f.allocate("[16 x i64]"), f.allocate("ptr")
        f.call(I32, "pthread_attr_init", attributes)
        f.call(I32, "pthread_attr_setstacksize", attributes, f.constant(I64, WORKER_STACK_BYTES))
        error = f.call(I32, "pthread_create", thread, attributes, f.symbol("worker"), share.address())
        with f.if_(error.eq(0)):
            share.thread, share.avoided_cpu = thread.load(POINTER), -1
        f.call(I32, "pthread_attr_destroy", attributes)


def _wait_for_alarm(f: Function, share: Record) -> None:
    f.call(I32, "PyThread_acquire_lock", share.alarm, f.constant(I32, 1))


def _worker(module: llvm.Module) -> None:
    f = module.function("worker", POINTER, [POINTER])
    share = Record(_Share, f.parameters[0])
    with f.repeat():
        seen = atomic_load(share.address("end"))
        f.call_void("work", share.number)
        idle_since = nanoseconds(f)
        with f.repeat() as waited:
            with _polling(f):
                f.leave_unless(atomic_load(share.address("end")).eq(seen), waited)
            idle = nanoseconds(f) - idle_since
            f.leave_unless(idle < SPIN_NANOSECONDS, waited)
            with f.if_(idle > KEEP_CORE_NANOSECONDS):
                f.call(I32, "sched_yield")
        with f.if_(atomic_load(share.address("end")).eq(seen)):
            _sleep(f, share, seen)


def _sleep(f: Function, share: Record, seen: Value) -> None:
    """Sleeps unless work has come. If a caller set the state back to awake, it also rings the alarm."""
    state = share.address("state")
    atomic_replace(state, _AWAKE, _ASLEEP)
    cancelled = llvm.Variable(f.constant(llvm.BOOL, False))
    with f.if_(atomic_load(share.address("end")).ne(seen)):
        cancelled.set(atomic_replace(state, _ASLEEP, _AWAKE))
    with f.if_(~cancelled.get()):
        _wait_for_alarm(f, share)


@contextmanager
def _polling(f: Function) -> Iterator[None]:
    with f.for_(0, _POLLS_PER_YIELD, empty=False):
        yield
        if _X86:
            f.call_void("llvm.x86.sse2.pause")
        else:
            f.call_void("llvm.aarch64.isb", f.constant(I32, 15))


def nanoseconds(f: Function) -> Value:
    """Reads the monotonic clock."""
    moment = f.allocate("[2 x i64]")
    f.call(I32, "clock_gettime", f.constant(I32, time.CLOCK_MONOTONIC), moment)
    return moment.load(I64) * 1_000_000_000 + moment.offset(8).load(I64)


def _float_mode(f: Function) -> Value:
    """This thread's rounding direction and treatment of subnormals."""
    if not _X86:
        return f.call(I64, "llvm.aarch64.get.fpcr")
    register = f.allocate("i32")
    f.call_void("llvm.x86.sse.stmxcsr", register)
    return register.load(I32).convert(I64)


def _set_float_mode(f: Function, mode: Value) -> None:
    if not _X86:
        return f.call_void("llvm.aarch64.set.fpcr", mode)
    register = f.allocate("i32")
    register.store(mode.convert(I32))
    f.call_void("llvm.x86.sse.ldmxcsr", register)
