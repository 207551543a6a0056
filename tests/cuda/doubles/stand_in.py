"""A CUDA driver and a cuBLAS for machines with no GPU. They are called through C, as the headers declare.

Work waits in its stream until the host synchronises, so a missing wait shows. Device addresses cannot be
read by the host, memory starts poisoned between guard zones, and kernels run on the emulator. A call that
NVIDIA's documents forbid during a capture fails, and ruins that capture.
"""

import ctypes
import itertools
import threading
from collections import Counter, defaultdict, deque
from contextlib import nullcontext
from ctypes import c_char_p, c_int, c_size_t, c_void_p
from dataclasses import dataclass, field
from functools import lru_cache, partial

import numpy as np

from tests.cuda.doubles import emulator, headers
from tests.ops.arrays import guarded
from tracejit.locks import COMPILING
from tracejit.runtime.cuda import libraries

DEVICE_BIT = 1 << 60
GUARD_BYTES, POISON = 256, 0xA5
OUT_OF_MEMORY, NO_DEVICE, UNKNOWN = 2, 100, 999
NAMES = {OUT_OF_MEMORY: b"CUDA_ERROR_OUT_OF_MEMORY", NO_DEVICE: b"CUDA_ERROR_NO_DEVICE", UNKNOWN: b"UNKNOWN"}
CAPTURE_UNSUPPORTED, CAPTURE_INVALIDATED, CAPTURE_IMPLICIT = 900, 901, 906
GLOBAL, THREAD_LOCAL, RELAXED = range(3)
LEGACY, PER_THREAD = 1, 2
# The documents name no list of the "potentially unsafe" calls, so this has all that wait or manage memory.
_UNSAFE = ("cuStreamSync", "cuModule", "cuMemPool", "cuGraphInst", "cuGraphExecDestroy", "cublasCreate")
_WITHOUT_CONTEXT = ("cuInit", "cuDriver", "cuDevice", "cuGet", "cuCtxGetCurrent", "cuCtxPush", "cuPointer")
_load = lru_cache(maxsize=16)(emulator.load)


def _store(address, value, kind=c_void_p):
    kind.from_address(address).value = value


def _bytes_at(address, nbytes):
    return np.frombuffer((ctypes.c_ubyte * nbytes).from_address(address), np.uint8)


class StatusError(Exception):
    """A call fails as the real one would. Other exceptions are faults, which the real one may not notice."""


@dataclass
class _Capture:
    mode: int
    thread: int = field(default_factory=threading.get_ident)
    work: list = field(default_factory=list)
    allocations: set = field(default_factory=set)
    is_valid: bool = True


class StandIn:
    def __init__(self, version=13000, devices=2, capability=(9, 0)):
        self.version, self.devices, self.capability = version, devices, capability
        self.calls, self.faults = Counter(), []
        self.failing = {}  # a function's name, and the status that it gives
        self.capacity = 1 << 32
        self.reverse = False
        self.allocated = {}  # by device address: the size and the GPU, until the host frees it
        self.resident = {}  # until the stream does
        self._mapped = []  # host memory that kernels can reach
        self._handles, self._numbers = {}, itertools.count(1000)
        self._queues, self._captures = defaultdict(deque), {}
        self._blocking = set()  # the streams that the legacy stream is ordered with
        self._local, self._lock, self._callbacks = threading.local(), threading.RLock(), {}

    def __getitem__(self, name):
        """As a library gives it: a function pointer with no prototype."""
        if name not in self._callbacks:
            prototype = ctypes.CFUNCTYPE(c_int, *headers.parameters(name))
            self._callbacks[name] = prototype(partial(self._called, name.removesuffix("_v2")))
        return ctypes.CDLL(None)._FuncPtr(ctypes.cast(self._callbacks[name], c_void_p).value)

    def _called(self, name, *args):
        # The emulator compiles, and a thread that is compiling may call the driver.
        with COMPILING if name == "cuModuleLoadData" else nullcontext(), self._lock:
            self.calls[name] += 1
            try:
                assert name.startswith(_WITHOUT_CONTEXT) or self._contexts, f"{name} has no context"
                if name.startswith(_UNSAFE):
                    self._refuse_unsafe_call()
                if "gemm" in name:
                    return self._gemm(np.dtype("fdFD"["SDCZ".index(name[6])]), *args) or 0
                return self.failing.get(name) or getattr(self, name)(*args) or 0
            except StatusError as refusal:
                return refusal.args[0]
            except Exception as error:
                self.faults.append(error)
                return UNKNOWN

    @property
    def _contexts(self):
        return vars(self._local).setdefault("contexts", [])

    def _new(self, out, thing):
        self._handles[handle := next(self._numbers)] = thing
        _store(out, handle)

    def _destroy(self, handle):
        del self._handles[handle]

    cuStreamDestroy = cuEventDestroy = cuGraphDestroy = cuGraphExecDestroy = cuModuleUnload = _destroy

    # Devices

    def cuGetErrorName(self, status, out):
        _store(out, NAMES.get(status), c_char_p)

    def cuInit(self, flags):
        return 0 if self.devices else NO_DEVICE

    def cuDriverGetVersion(self, out):
        _store(out, self.version, c_int)

    def cuDeviceGet(self, out, ordinal):
        assert 0 <= ordinal < self.devices
        _store(out, ordinal, c_int)

    def cuDeviceGetAttribute(self, out, attribute, device):
        _store(out, self.capability[attribute - 75], c_int)

    def cuDeviceTotalMem(self, out, device):
        _store(out, self.capacity, c_size_t)

    def cuDevicePrimaryCtxRetain(self, out, device):
        _store(out, device + 1)

    def cuCtxGetCurrent(self, out):
        _store(out, self._contexts[-1] if self._contexts else None)

    def cuCtxGetDevice(self, out):
        _store(out, self._contexts[-1] - 1, c_int)

    def cuCtxPushCurrent(self, context):
        self._contexts.append(context)

    def cuCtxPopCurrent(self, out):
        _store(out, self._contexts.pop())

    # Captures

    def _ruin(self, captures, status=CAPTURE_UNSUPPORTED):
        for capture in captures:
            capture.is_valid = False
        if captures:
            raise StatusError(status)

    def _refuse_unsafe_call(self):
        mode, me = vars(self._local).get("mode", GLOBAL), threading.get_ident()

        def forbids(capture):
            return capture.mode != RELAXED if capture.thread == me else capture.mode == mode == GLOBAL

        self._ruin([capture for capture in self._captures.values() if mode != RELAXED and forbids(capture)])

    def _blocking_captures(self):
        return [capture for stream, capture in self._captures.items() if stream in self._blocking]

    def _capture_of(self, stream):
        """Of a stream that is about to be used."""
        assert stream in (LEGACY, PER_THREAD) or self._handles[stream] == "stream"
        if stream == LEGACY:
            self._ruin(self._blocking_captures(), CAPTURE_IMPLICIT)
        if (capture := self._captures.get(stream)) and not capture.is_valid:
            raise StatusError(CAPTURE_INVALIDATED)
        return capture

    def _refuse_in_capture(self, stream):
        if capture := self._capture_of(stream):
            self._ruin([capture])

    def cuThreadExchangeStreamCaptureMode(self, mode):
        mode = c_int.from_address(mode)
        mode.value, self._local.mode = vars(self._local).get("mode", GLOBAL), mode.value

    def cuStreamIsCapturing(self, stream, out):
        if stream == LEGACY and self._blocking_captures():
            raise StatusError(CAPTURE_IMPLICIT)
        capture = self._captures.get(stream)
        _store(out, 0 if capture is None else 1 if capture.is_valid else 2, c_int)

    def cuStreamBeginCapture(self, stream, mode):
        assert stream != LEGACY and not self._capture_of(stream)
        self._captures[stream] = _Capture(mode)

    def cuStreamEndCapture(self, stream, out):
        if not (capture := self._captures.pop(stream)).is_valid:
            raise StatusError(CAPTURE_INVALIDATED)
        assert not capture.allocations, "a graph with unfreed memory cannot be launched twice"
        self._new(out, capture.work)

    def cuGraphInstantiateWithFlags(self, out, graph, flags):
        self._new(out, self._handles[graph])

    def cuGraphLaunch(self, graph, stream):
        self._refuse_in_capture(stream)
        self._queues[stream].extend(self._handles[graph])

    # Streams

    def _queue(self, stream, work):
        capture = self._capture_of(stream)
        (capture.work if capture else self._queues[stream]).append(work)

    def _drain(self, stream, until=lambda: False):
        while self._queues[stream] and not until():
            self._queues[stream].popleft()()

    def _mark(self, stream):
        """Gives what runs all the work that the stream has now."""
        self._queues[stream].append(partial((reached := []).append, True))
        return partial(self._drain, stream, reached.__len__)

    def is_idle(self, stream):
        return not self._queues[stream]

    def cuStreamCreate(self, out, flags):
        self._new(out, "stream")
        if not flags:
            self._blocking.add(c_void_p.from_address(out).value)

    def cuStreamSynchronize(self, stream):
        self._refuse_in_capture(stream)
        self._drain(stream)

    def cuCtxSynchronize(self):
        self._ruin(self._captures.values())
        for stream in list(self._queues):
            self._drain(stream)

    def cuEventCreate(self, out, flags):
        self._new(out, None)

    def cuEventRecord(self, event, stream):
        self._refuse_in_capture(stream)  # which would lead out of the capture, or draw another stream in
        self._handles[event] = self._mark(stream)

    def cuStreamWaitEvent(self, stream, event, flags):
        self._refuse_in_capture(stream)
        self._queue(stream, self._handles[event])

    # Memory

    def _host(self, pointer, nbytes=0):
        """The real address of memory that is in use."""
        sizes = [(start, size) for start, (size, _) in self.resident.copy().items()]
        assert any(start <= pointer <= start + size - nbytes for start, size in sizes), "a stray address"
        return pointer - DEVICE_BIT

    def peek(self, pointer, nbytes):
        """Memory as it is now, to read or write as work on an unrelated stream would."""
        return _bytes_at(self._host(pointer, nbytes), nbytes)

    def _take(self, nbytes, ordinal, spare=()):
        if nbytes + sum(size for size, _ in self.allocated.copy().values()) > self.capacity:
            raise StatusError(OUT_OF_MEMORY)
        size = nbytes + -nbytes % 256 + 2 * GUARD_BYTES
        memory = spare.pop() if spare else guarded(np.full(size, POISON, np.uint8))
        pointer = memory.ctypes.data + GUARD_BYTES + DEVICE_BIT
        self.allocated[pointer], self._handles[pointer] = (nbytes, ordinal), memory
        return pointer, partial(self.resident.__setitem__, pointer, (nbytes, memory))

    def _poison(self, pointer):
        nbytes, memory = self.resident.pop(pointer)
        assert (memory[:GUARD_BYTES] == POISON).all() and (memory[GUARD_BYTES + nbytes :] == POISON).all()
        memory.fill(POISON)

    def allocate(self, nbytes, ordinal):
        """For an array library's own allocator."""
        pointer, begin = self._take(nbytes, ordinal)
        begin()
        return pointer

    def recycle(self, pointer, streams):
        """That allocator uses the memory again, in the order of the first stream, after the work of all."""
        del self.allocated[pointer]
        self._queues[streams[0]].extend([*map(self._mark, streams[1:]), partial(self._poison, pointer)])

    def is_captured(self, stream):
        return stream in self._captures

    def cuMemPoolCreate(self, out, properties):
        kind, handles, place, ordinal = _bytes_at(properties, 16).view(np.int32)
        assert (kind, handles, place) == (1, 0, 1) and not _bytes_at(properties + 16, 72).any()
        self._new(out, ordinal)

    def cuMemPoolSetAttribute(self, pool, attribute, value):
        assert pool in self._handles

    def cuMemPoolTrimTo(self, pool, kept):
        assert pool in self._handles

    def cuMemAllocFromPoolAsync(self, out, nbytes, pool, stream):
        assert nbytes and self._handles[pool] == self._contexts[-1] - 1
        if capture := self._capture_of(stream):
            pointer, begin = self._take(nbytes, self._handles[pool])
            capture.allocations.add(pointer)
        else:
            self._refuse_unsafe_call()
            # Like a pool, it uses addresses again.
            pointer, begin = self._take(nbytes, self._handles[pool], self._handles.get((stream, nbytes)))
        self._queue(stream, begin)
        _store(out, pointer)

    def cuMemHostAlloc(self, out, nbytes, flags):
        self._refuse_unsafe_call()
        assert flags == 2
        self._mapped.append(memory := guarded(np.full(nbytes, POISON, np.uint8)))
        _store(out, memory.ctypes.data)

    def cuMemFreeAsync(self, pointer, stream):
        if capture := self._capture_of(stream):
            self._ruin([] if pointer in capture.allocations else [capture])
            capture.allocations.remove(pointer)
        else:
            self._refuse_unsafe_call()
            self._handles.setdefault((stream, self.allocated[pointer][0]), []).append(self._handles[pointer])
        del self.allocated[pointer]
        self._queue(stream, partial(self._poison, pointer))

    def cuPointerGetAttribute(self, out, attribute, pointer):
        found = self.allocated.copy().items()
        _store(out, next(gpu for start, (size, gpu) in found if start <= pointer < start + size), c_int)

    def cuMemcpyHtoDAsync(self, target, source, nbytes, stream):
        self._refuse_in_capture(stream)  # a graph would keep the host's address, and not its contents
        data = ctypes.string_at(source, nbytes)
        self._queue(stream, lambda: ctypes.memmove(self._host(target, nbytes), data, nbytes))

    def cuMemcpyDtoHAsync(self, target, source, nbytes, stream):
        self._refuse_in_capture(stream)
        self._queue(stream, lambda: ctypes.memmove(target, self._host(source, nbytes), nbytes))

    def cuMemcpyDtoDAsync(self, target, source, nbytes, stream):
        assert abs(target - source) >= nbytes
        ends = target, source
        self._queue(stream, lambda: ctypes.memmove(*(self._host(end, nbytes) for end in ends), nbytes))

    def cuMemsetD8Async(self, target, byte, nbytes, stream):
        self._queue(stream, lambda: self.peek(target, nbytes).fill(byte))

    # Kernels, whose "cubin" is their IR

    def cuModuleLoadData(self, out, image):
        self._new(out, _load(ctypes.string_at(image).decode()))

    def cuModuleGetFunction(self, out, module, name):
        self._new(out, (module, ctypes.string_at(name).decode()))

    def _reached(self, pointer):
        """The real address of a kernel's parameter. Memory of no size has none."""
        is_mapped = any(0 <= pointer - memory.ctypes.data < memory.size for memory in self._mapped)
        return pointer if is_mapped or not pointer else self._host(pointer)

    def cuLaunchKernel(self, function, *args):
        (grid, *ones), (block, *more, shared), (stream, parameters, extra) = args[:3], args[3:7], args[7:]
        assert (*ones, *more, shared, extra) == (1, 1, 1, 1, 0, None)
        module, name = self._handles[function]
        code = self._handles[module]
        cells = (c_void_p * code.parameters[name]).from_address(parameters)
        words = [c_size_t.from_address(cell).value for cell in cells]

        def launch():
            assert module in self._handles, "a kernel's module was unloaded before it ran"
            real = [
                self._reached(x) if is_pointer else x for x, is_pointer in zip(words, code.is_pointer[name])
            ]
            code.launch(name, grid, block, real, self.reverse)

        self._queue(stream, launch)

    # cuBLAS, whose handle holds a stream and a workspace

    def cublasCreate(self, out):
        self._new(out, (LEGACY, None))

    def cublasSetStream(self, handle, stream):
        self._handles[handle] = stream, None

    def cublasSetWorkspace(self, handle, pointer, nbytes):
        assert not pointer % 256 and nbytes >= 16 << 10
        self._handles[handle] = self._handles[handle][0], (pointer, nbytes)

    def _gemm(self, dtype, handle, flips_a, flips_b, m, n, k, alpha, *args):
        a, b, beta, c, batch = args[:3], args[3:6], args[6], args[7:10], args[10]
        alpha, beta = (_bytes_at(each, dtype.itemsize).view(dtype)[0] for each in (alpha, beta))
        stream, workspace = self._handles[handle]
        assert workspace or stream not in self._captures, "cuBLAS would allocate inside the graph"

        def matrices(pointer, leading, step, rows, columns, flipped=0):
            rows, columns = (columns, rows) if flipped else (rows, columns)
            assert leading >= rows and flipped in (0, 1) and not pointer % dtype.itemsize
            nbytes = dtype.itemsize * ((batch - 1) * step + (columns - 1) * leading + rows)
            strides = [dtype.itemsize * each for each in (step, 1, leading)]
            found = np.ndarray((batch, rows, columns), dtype, self.peek(pointer, nbytes), 0, strides)
            return found.mT if flipped else found

        def multiply():
            if workspace:
                self.peek(*workspace).fill(POISON)
            left, right, result = matrices(*a, m, k, flips_a), matrices(*b, k, n, flips_b), matrices(*c, m, n)
            assert not np.shares_memory(result, left) and not np.shares_memory(result, right)
            with np.errstate(all="ignore"):
                result[...] = (alpha * (left @ right) if alpha else 0) + (beta * result if beta else 0)

        self._queue(stream, multiply)


def install(monkeypatch, compiles=False, **options):
    """If it `compiles`, the real compiler is called, whose code cannot be run."""
    from tracejit.codegen.cuda import nvvm
    from tracejit.runtime.cuda import device

    stand_in = StandIn(**options)
    if not compiles:
        monkeypatch.setattr(nvvm, "cubin", lambda ir, arch: ir.encode())
    monkeypatch.setattr(device, "DEVICES", {})
    for name in ("driver", "cublas"):
        monkeypatch.setattr(libraries, f"open_{name}", lambda: stand_in)
        monkeypatch.setattr(libraries, name, lru_cache(getattr(libraries, name).__wrapped__))
    return stand_in
