"""A CUDA driver and a cuBLAS for machines with no GPU. They are called through C, as the headers declare.

Work waits in its stream until the host synchronises, so a missing wait shows. Device addresses cannot be
read by the host, memory starts poisoned between guard zones, and kernels run on the emulator.
"""

import ctypes
import itertools
import threading
from collections import Counter, defaultdict, deque
from ctypes import c_char_p, c_int, c_size_t, c_void_p
from functools import lru_cache, partial

import numpy as np

from tests.cuda import emulator, headers
from tests.ops.arrays import guarded
from tracejit.runtime.cuda import libraries

DEVICE_BIT = 1 << 60
GUARD_BYTES, POISON = 256, 0xA5
OUT_OF_MEMORY, NO_DEVICE, UNKNOWN = 2, 100, 999
NAMES = {OUT_OF_MEMORY: b"CUDA_ERROR_OUT_OF_MEMORY", NO_DEVICE: b"CUDA_ERROR_NO_DEVICE", UNKNOWN: b"UNKNOWN"}
_WITHOUT_CONTEXT = ("cuInit", "cuDriver", "cuDevice", "cuGet", "cuCtxGetCurrent", "cuCtxPush", "cuPointer")
_load = lru_cache(maxsize=16)(emulator.load)


def _store(address, value, kind=c_void_p):
    kind.from_address(address).value = value


def _bytes_at(address, nbytes):
    return np.frombuffer((ctypes.c_ubyte * nbytes).from_address(address), np.uint8)


class StandIn:
    def __init__(self, version=13000, devices=2, capability=(9, 0)):
        self.version, self.devices, self.capability = version, devices, capability
        self.calls, self.faults = Counter(), []
        self.failing = {}  # a function's name, and the status that it gives
        self.capacity = 1 << 32
        self.reverse = False
        self.allocated = {}  # by device address: the size and the GPU, until the host frees it
        self._memory = {}  # until the stream does
        self._handles, self._numbers = {}, itertools.count(1000)
        self._queues, self._captures = defaultdict(deque), {}
        self._local, self._lock, self._callbacks = threading.local(), threading.RLock(), {}

    def __getitem__(self, name):
        """As a library gives it: a function pointer with no prototype."""
        if name not in self._callbacks:
            prototype = ctypes.CFUNCTYPE(c_int, *headers.parameters(name))
            self._callbacks[name] = prototype(partial(self._called, name.removesuffix("_v2")))
        return ctypes.CDLL(None)._FuncPtr(ctypes.cast(self._callbacks[name], c_void_p).value)

    def _called(self, name, *args):
        with self._lock:
            self.calls[name] += 1
            try:
                assert name.startswith(_WITHOUT_CONTEXT) or self._contexts, f"{name} has no context"
                if "gemm" in name:
                    return self._gemm(np.dtype("fdFD"["SDCZ".index(name[6])]), *args) or 0
                return self.failing.get(name) or getattr(self, name)(*args) or 0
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

    # Streams

    def _queue(self, stream, work):
        assert stream in (1, 2) or self._handles[stream] == "stream"
        self._captures.get(stream, self._queues[stream]).append(work)

    def _drain(self, stream, until=lambda: False):
        assert stream not in self._captures
        while self._queues[stream] and not until():
            self._queues[stream].popleft()()

    def is_idle(self, stream):
        return not self._queues[stream]

    def cuStreamCreate(self, out, flags):
        self._new(out, "stream")

    def cuStreamSynchronize(self, stream):
        self._drain(stream)

    def cuCtxSynchronize(self):
        # A finaliser may call this in the middle of any other call, and that work must stay in order.
        if not vars(self._local).get("is_working"):
            for stream in set(self._queues) - set(self._captures):
                self._drain(stream)

    def cuEventCreate(self, out, flags):
        self._new(out, None)

    def cuEventRecord(self, event, stream):
        self._handles[event] = stream, (reached := [])
        self._queue(stream, partial(reached.append, True))

    def cuStreamWaitEvent(self, stream, event, flags):
        source, reached = self._handles[event]
        self._queue(stream, partial(self._drain, source, reached.__len__))

    # Memory

    def _host(self, pointer, nbytes=0):
        """The real address of memory that is in use."""
        sizes = [(start, size) for start, (size, _) in self._memory.copy().items()]
        assert any(start <= pointer <= start + size - nbytes for start, size in sizes), "a stray address"
        return pointer - DEVICE_BIT

    def cuMemPoolCreate(self, out, properties):
        kind, handles, place, ordinal = _bytes_at(properties, 16).view(np.int32)
        assert (kind, handles, place) == (1, 0, 1) and not _bytes_at(properties + 16, 72).any()
        self._new(out, ordinal)

    def cuMemPoolSetAttribute(self, pool, attribute, value):
        assert pool in self._handles

    def cuMemPoolTrimTo(self, pool, kept):
        assert pool in self._handles

    def cuMemAllocFromPoolAsync(self, out, nbytes, pool, stream):
        assert nbytes and self._handles[pool] == self._contexts[-1] - 1 and stream not in self._captures
        if nbytes + sum(size for size, _ in self.allocated.copy().values()) > self.capacity:
            return OUT_OF_MEMORY
        spare = self._handles.setdefault((stream, nbytes), [])  # like a pool, it uses addresses again
        if not spare:
            memory = guarded(np.full(nbytes + -nbytes % 256 + GUARD_BYTES, POISON, np.uint8))
            spare.append((memory.ctypes.data + GUARD_BYTES + DEVICE_BIT, memory))
        pointer, memory = spare.pop()
        self.allocated[pointer], self._handles[pointer] = (nbytes, self._handles[pool]), memory
        self._queue(stream, partial(self._memory.__setitem__, pointer, (nbytes, memory)))
        return _store(out, pointer)

    def cuMemFreeAsync(self, pointer, stream):
        def free():
            assert (memory[:GUARD_BYTES] == POISON).all() and (memory[GUARD_BYTES + nbytes :] == POISON).all()
            self._memory.pop(pointer)[1].fill(POISON)

        (nbytes, _), memory = self.allocated.pop(pointer), self._handles.pop(pointer)
        self._handles.setdefault((stream, nbytes), []).append((pointer, memory))
        self._queue(stream, free)

    def cuPointerGetAttribute(self, out, attribute, pointer):
        found = self.allocated.copy().items()
        _store(out, next(gpu for start, (size, gpu) in found if start <= pointer < start + size), c_int)

    def cuMemcpyHtoDAsync(self, target, source, nbytes, stream):
        assert stream not in self._captures
        data = ctypes.string_at(source, nbytes)
        self._queue(stream, lambda: ctypes.memmove(self._host(target, nbytes), data, nbytes))

    def cuMemcpyDtoHAsync(self, target, source, nbytes, stream):
        assert stream not in self._captures
        self._queue(stream, lambda: ctypes.memmove(target, self._host(source, nbytes), nbytes))

    def cuMemcpyDtoDAsync(self, target, source, nbytes, stream):
        assert abs(target - source) >= nbytes
        ends = target, source
        self._queue(stream, lambda: ctypes.memmove(*(self._host(end, nbytes) for end in ends), nbytes))

    def cuMemsetD8Async(self, target, byte, nbytes, stream):
        self._queue(stream, lambda: ctypes.memset(self._host(target, nbytes), byte, nbytes))

    # Kernels, whose "cubin" is their IR

    def cuModuleLoadData(self, out, image):
        self._new(out, _load(ctypes.string_at(image).decode()))

    def cuModuleGetFunction(self, out, module, name):
        self._new(out, (module, ctypes.string_at(name).decode()))

    def cuLaunchKernel(self, function, *args):
        (grid, *ones), (block, *more, shared), (stream, parameters, extra) = args[:3], args[3:7], args[7:]
        assert (*ones, *more, shared, extra) == (1, 1, 1, 1, 0, None)
        module, name = self._handles[function]
        code = self._handles[module]
        cells = (c_void_p * code.parameters[name]).from_address(parameters)
        pointers = [c_size_t.from_address(cell).value for cell in cells]

        def launch():
            self._local.is_working = True
            try:
                real = [*map(self._host, pointers[:-1]), pointers[-1] % DEVICE_BIT]
                code.launch(name, grid, block, real, self.reverse)
            finally:
                self._local.is_working = False

        self._queue(stream, launch)

    def cuStreamBeginCapture(self, stream, mode):
        assert self._handles[stream] == "stream" and stream not in self._captures
        self._captures[stream] = []

    def cuStreamEndCapture(self, stream, out):
        self._new(out, self._captures.pop(stream))

    def cuGraphInstantiateWithFlags(self, out, graph, flags):
        self._new(out, self._handles[graph])

    def cuGraphLaunch(self, graph, stream):
        for work in self._handles[graph]:
            self._queue(stream, work)

    # cuBLAS

    def cublasCreate(self, out):
        self._new(out, 1)

    def cublasSetStream(self, handle, stream):
        self._handles[handle] = stream

    def _gemm(self, dtype, handle, flips_a, flips_b, m, n, k, alpha, *args):
        a, b, beta, c, batch = args[:3], args[3:6], args[6], args[7:10], args[10]
        alpha, beta = (_bytes_at(each, dtype.itemsize).view(dtype)[0] for each in (alpha, beta))

        def matrices(pointer, leading, step, rows, columns, flipped=0):
            rows, columns = (columns, rows) if flipped else (rows, columns)
            assert leading >= rows and flipped in (0, 1) and not pointer % dtype.itemsize
            nbytes = dtype.itemsize * ((batch - 1) * step + (columns - 1) * leading + rows)
            strides = [dtype.itemsize * each for each in (step, 1, leading)]
            memory = _bytes_at(self._host(pointer, nbytes), nbytes)
            found = np.ndarray((batch, rows, columns), dtype, memory, 0, strides)
            return found.mT if flipped else found

        def multiply():
            left, right, result = matrices(*a, m, k, flips_a), matrices(*b, k, n, flips_b), matrices(*c, m, n)
            assert not np.shares_memory(result, left) and not np.shares_memory(result, right)
            with np.errstate(all="ignore"):
                result[...] = (alpha * (left @ right) if alpha else 0) + (beta * result if beta else 0)

        self._queue(self._handles[handle], multiply)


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
