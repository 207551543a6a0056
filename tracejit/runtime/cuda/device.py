"""A GPU, with the code and the memory that we keep on it.

Any stream may be captured at any time, by us or by the user. So nothing waits for the whole context, and no
finaliser calls the driver.
"""

import threading
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p
from functools import partial
from typing import Any, TypeVar

from tracejit.codegen.sizes import power_of_two
from tracejit.device_arrays import LEGACY_STREAM
from tracejit.errors import DeviceError
from tracejit.runtime.cuda import libraries as cu
from tracejit.runtime.cuda import toolchain
from tracejit.runtime.cuda.libraries import made

T = TypeVar("T")
MIN_CAPABILITY = (7, 0)
# The pool keeps up to this share of the GPU's memory for later calls, and gives the rest back.
KEPT_SHARE = 1 / 4


def current_ordinal() -> int:
    """The GPU that this thread last chose through any library, or else the first."""
    api = cu.driver()
    return made(api.cuCtxGetDevice, kind=c_int) if made(api.cuCtxGetCurrent) else 0


def architecture(ordinal: int) -> str:
    """A GPU's architecture, such as "sm_90". Raises unless it and its driver can be used."""
    api = cu.driver()
    toolchain.require_suited_driver()
    handle = made(api.cuDeviceGet, ordinal, kind=c_int)
    major, minor = (
        made(api.cuDeviceGetAttribute, part, handle, kind=c_int)
        for part in (
            cu.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
            cu.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
        )
    )
    if (major, minor) < MIN_CAPABILITY:
        needed = ".".join(map(str, MIN_CAPABILITY))
        raise DeviceError(
            f"GPU {ordinal} is too old: its compute capability is {major}.{minor}, not {needed}"
        )
    return f"sm_{major}{minor}"


def _when_dropped(owner: object, pile: deque[T], item: T) -> None:
    weakref.finalize(owner, pile.append, item).atexit = False


def _taken(pile: deque[T]) -> Iterator[T]:
    """Pops the items that a pile holds now. Other threads may take some of them meanwhile."""
    with suppress(IndexError):
        for _ in range(len(pile)):
            yield pile.popleft()


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.capture_modes: list[c_int] = []  # to go back to


_THREAD = _ThreadState()


class Device:
    """One GPU. As a context, it makes the primary context current, which other libraries use too.

    It also relaxes the thread's capture mode, without which waiting or allocating ruins others' captures.
    """

    def __init__(self, ordinal: int) -> None:
        self.api = api = cu.driver()
        self.ordinal, self.architecture = ordinal, architecture(ordinal)
        handle = made(api.cuDeviceGet, ordinal, kind=c_int)
        self._context = made(api.cuDevicePrimaryCtxRetain, handle)
        self.blas_lock, self._blas = threading.RLock(), 0
        self.kept_for_graphs: set[object] = set()  # there is no telling when the user's graphs go
        self._dropped: deque[tuple[Callable[[], Any], int | None]] = deque()
        self._dropped_in_use: deque[Callable[[], Any]] = deque()  # which queued work may still need
        self._spare_mapped: dict[int, deque[int]] = defaultdict(deque)  # by size
        with self:
            properties = cu.PoolProperties(
                cu.CU_MEM_ALLOCATION_TYPE_PINNED, 0, cu.CU_MEM_LOCATION_TYPE_DEVICE, ordinal
            )
            self.pool = made(api.cuMemPoolCreate, byref(properties))
            kept = c_uint64(int(KEPT_SHARE * made(api.cuDeviceTotalMem, handle, kind=c_size_t)))
            api.cuMemPoolSetAttribute(self.pool, cu.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, byref(kept))
            # It is ordered after every call, so to wait for it is to wait for all our work and no other.
            self.trailing_stream = made(api.cuStreamCreate, cu.CU_STREAM_NON_BLOCKING)
            self._event = made(api.cuEventCreate, cu.CU_EVENT_DISABLE_TIMING)
            self._event_lock = threading.RLock()

    def __enter__(self) -> None:
        self.api.cuCtxPushCurrent(self._context)
        _THREAD.capture_modes.append(mode := c_int(cu.CU_STREAM_CAPTURE_MODE_RELAXED))
        self.api.cuThreadExchangeStreamCaptureMode(byref(mode))

    def __exit__(self, *_: Any) -> None:
        try:
            self.api.cuThreadExchangeStreamCaptureMode(byref(_THREAD.capture_modes.pop()))
        finally:
            self.api.cuCtxPopCurrent(byref(c_void_p()))

    def blas(self) -> int:
        """The cuBLAS handle. It has one stream at a time, so hold `blas_lock` while using it."""
        with self.blas_lock:
            self._blas = self._blas or made(cu.cublas().cublasCreate)
        return self._blas

    def is_captured(self, stream: int) -> bool:
        self.api.cuStreamIsCapturing(stream, byref(status := c_int()))
        return bool(status.value)

    def _runs_work(self, stream: int) -> bool:
        try:
            return not self.is_captured(stream)
        except cu.LegacyStreamError:
            return False

    def order(self, earlier: int, later: int) -> None:
        """What is queued on one stream from now on waits for what the other has now. The host does not."""
        with self._event_lock:
            self.api.cuEventRecord(self._event, earlier)
            self.api.cuStreamWaitEvent(later, self._event, 0)

    def load(self, owner: object, cubin: bytes, names: Iterable[str]) -> dict[str, int]:
        """Loads kernels, which last as long as `owner`. First releases what other owners have left."""
        for release in _taken(self._dropped_in_use):
            self.api.cuStreamSynchronize(self.trailing_stream)
            release()
        module = made(self.api.cuModuleLoadData, cubin)
        self._release_when_idle(owner, partial(self.api.cuModuleUnload, module))
        return {name: made(self.api.cuModuleGetFunction, module, name.encode()) for name in names}

    def mapped_memory(self, owner: object, nbytes: int) -> int:
        """Host memory that kernels can write. It is never freed, since that waits for the whole GPU."""
        spare = self._spare_mapped[nbytes := power_of_two(nbytes)]
        address = next(_taken(spare), 0) or made(
            self.api.cuMemHostAlloc, nbytes, cu.CU_MEMHOSTALLOC_DEVICEMAP
        )
        self._release_when_idle(owner, partial(spare.append, address))
        return address

    def _release_when_idle(self, owner: object, release: Callable[[], Any]) -> None:
        _when_dropped(owner, self._dropped_in_use, release)

    def release_after(self, owner: object, release: Callable[[], Any], stream: int | None = None) -> None:
        """`release_dropped` calls it once `owner` has gone. If it queues work, `stream` is where."""
        _when_dropped(owner, self._dropped, (release, stream))

    def release_dropped(self) -> None:
        for release, stream in _taken(self._dropped) if self._dropped else ():
            if stream is None or self._runs_work(stream):
                release()
            else:
                self._dropped.append((release, stream))

    def release_memory(self) -> None:
        with self:
            self.release_dropped()
            if self._runs_work(LEGACY_STREAM):  # where our own results are freed
                self.order(LEGACY_STREAM, self.trailing_stream)
            self.api.cuStreamSynchronize(self.trailing_stream)  # the pool keeps what is not seen to be free
            self.api.cuMemPoolTrimTo(self.pool, 0)


DEVICES: dict[int, Device] = {}


def device(ordinal: int) -> Device:
    return DEVICES.get(ordinal) or DEVICES.setdefault(ordinal, Device(ordinal))
