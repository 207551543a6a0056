"""Messages between the ranks of MPI's world.

No call blocks inside MPI. A rank that waits keeps looking for Ctrl-C, and for the farewell that each rank
sends as it exits, which says how much that rank has taken part in.
"""

import atexit
import functools
import importlib
import os
import sys
import time
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracejit.errors import RankError

# The highest tags that every MPI has.
DATA_TAG, FAREWELL_TAG = 32766, 32767
# A send waits while the earlier ones that have not been delivered hold more than this.
MAX_UNDELIVERED_BYTES, MAX_UNDELIVERED_MESSAGES = 64 << 20, 1000
_SPIN_SECONDS, _NAP_SECONDS = 1e-3, 1e-5
_HEADER_WORDS = 66  # a dtype's code, the rank, and as many dimensions as NumPy allows
_NUMERIC = "iufc"


class _Farewell(NamedTuple):
    reductions: int
    sent: int  # to the rank that is told
    received: int  # from it


class _Message(NamedTuple):
    requests: list[Any]
    peer: int
    number: int
    nbytes: int


class World:
    def __init__(self, mpi: Any) -> None:
        self._mpi, self._comm, self._process = mpi, mpi.COMM_WORLD, os.getpid()
        self.rank: int = self._comm.rank
        self.size: int = self._comm.size
        self._reductions, self._sent, self._received = 0, [0] * self.size, [0] * self.size
        self._farewells: dict[int, _Farewell] = {}
        self._undelivered: deque[_Message] = deque()
        self._undelivered_bytes = 0
        # Requests that an error or Ctrl-C leaves here keep their buffers, which MPI may still write to.
        self._open: list[Any] = []
        self._combiner = functools.cache(self._make_combiner)

    def all_reduce(self, ufunc: np.ufunc, arrays: Sequence[NDArray[Any]]) -> Iterator[NDArray[Any]]:
        """All are under way at once. Each stays a message, so ranks need not group them alike."""
        self._require_in_step()
        started = [self._start_reduction(ufunc, array) for array in arrays]
        for array, (marks, total, requests) in zip(arrays, started):
            self._await_reduction(requests[0])
            if marks[0] != -marks[1]:
                raise ValueError(
                    f"all_reduce was given {array.dtype}{list(array.shape)} and {ufunc.__name__} on rank"
                    f" {self.rank}, but another dtype, shape or computation on another rank"
                )
            self._await_reduction(requests[1])
            self._reductions += 1
            del self._open[: len(requests)]
            yield total.astype(array.dtype, copy=False)

    def _start_reduction(self, ufunc: np.ufunc, array: NDArray[Any]) -> tuple[Any, Any, list[Any]]:
        """MPI does not check that the ranks agree, so the extremes of a checksum are found too."""
        mark = zlib.crc32(f"{ufunc.__name__}{array.dtype.str}{array.shape}".encode())
        marks = np.array([mark, -mark], np.int64)
        total = np.array(array, np.float32 if array.dtype == np.float16 else None, order="C")
        combiner = self._combiner(ufunc, array.dtype.kind in _NUMERIC)
        for buffer, op in ((marks, self._mpi.MAX), (total, combiner)):
            self._open.append(self._comm.Iallreduce(self._mpi.IN_PLACE, buffer, op))
        return marks, total, self._open[-2:]

    def _make_combiner(self, ufunc: np.ufunc, is_numeric: bool) -> Any:
        if is_numeric and ufunc in (np.add, np.multiply):
            return self._mpi.SUM if ufunc is np.add else self._mpi.PROD

        def combine(theirs: Any, ours: Any, datatype: Any) -> None:  # MPI's own maximum may drop a NaN
            total = np.frombuffer(ours, datatype.typestr)
            ufunc(np.frombuffer(theirs, total.dtype), total, out=total)

        return self._mpi.Op.Create(combine, commute=True)

    def _await_reduction(self, request: Any) -> None:
        self._wait([request], "all_reduce", range(self.size), lambda x: x.reductions <= self._reductions)

    def send(self, array: NDArray[Any], peer: int) -> None:
        self._require_in_step()
        self._deliver(MAX_UNDELIVERED_BYTES, MAX_UNDELIVERED_MESSAGES)
        header = np.array([ord(array.dtype.char), array.ndim, *array.shape], np.int64)
        parts = header, np.array(array, order="C")
        requests = [self._comm.Isend([part, self._mpi.BYTE], peer, DATA_TAG) for part in parts]
        self._undelivered.append(_Message(requests, peer, self._sent[peer], array.nbytes))
        self._undelivered_bytes += array.nbytes
        self._sent[peer] += 1

    def _deliver(self, spare_bytes: int, spare_messages: int) -> None:
        while self._undelivered:
            requests, peer, number, nbytes = self._undelivered[0]
            if self._undelivered_bytes > spare_bytes or len(self._undelivered) > spare_messages:
                self._wait(requests, "send", [peer], lambda x: x.received <= number)  # noqa: B023
            elif not self._mpi.Request.Testall(requests):
                return
            self._undelivered.popleft()
            self._undelivered_bytes -= nbytes

    def recv(self, peer: int) -> NDArray[Any]:
        self._require_in_step()
        if peer == self.rank and self._received[peer] == self._sent[peer]:
            raise RankError(f"rank {peer} would wait for ever in recv, as it has sent itself nothing")
        self._receive(header := np.zeros(_HEADER_WORDS, np.int64), peer)
        code, rank, *dims = header.tolist()
        self._receive(array := np.empty(dims[:rank], chr(code)), peer)
        self._received[peer] += 1
        self._open.clear()
        return array

    def _receive(self, array: NDArray[Any], peer: int) -> None:
        self._open.append(self._comm.Irecv([array, self._mpi.BYTE], peer, DATA_TAG))
        self._wait(self._open[-1:], "recv", [peer], lambda x: x.sent <= self._received[peer])

    def _require_in_step(self) -> None:
        if self._open:
            raise RankError(f"rank {self.rank} cannot communicate, as an earlier exchange was cut short")

    def _wait(
        self, requests: list[Any], name: str, peers: Iterable[int], is_too_early: Callable[[_Farewell], bool]
    ) -> None:
        start = time.monotonic()
        while not self._mpi.Request.Testall(requests):
            if time.monotonic() - start < _SPIN_SECONDS:
                continue
            self._hear_farewells()
            for peer in peers if self._farewells else ():
                if peer in self._farewells and is_too_early(self._farewells[peer]):
                    raise RankError(f"rank {peer} has exited, while rank {self.rank} waits for it in {name}")
            time.sleep(_NAP_SECONDS)

    def _hear_farewells(self) -> None:
        status = self._mpi.Status()
        while message := self._comm.improbe(tag=FAREWELL_TAG, status=status):
            self._farewells[status.source] = _Farewell(*message.recv())

    def leave(self) -> bool:
        """Whether all that this rank began has been finished."""
        if os.getpid() != self._process:
            return True
        if self._open:
            return False
        for peer in set(range(self.size)) - {self.rank}:
            self._comm.send((self._reductions, self._sent[peer], self._received[peer]), peer, FAREWELL_TAG)
        self._farewells[self.rank] = _Farewell(0, 0, self._received[self.rank])
        try:
            self._deliver(0, 0)
        except RankError as error:
            print(f"tracejit: {error}", file=sys.stderr)
            return False
        self._hear_farewells()
        return True


@functools.cache
def world() -> World:
    """Starts MPI, which has one rank unless `mpiexec` started the process."""
    try:
        return World(importlib.import_module("mpi4py.MPI"))
    except (ImportError, RuntimeError) as error:
        raise ImportError(
            "communication between ranks needs mpi4py and an MPI library:"
            f" pip install 'tracejit[mpi]' mpich ({error})"
        ) from error


@atexit.register
def _at_exit() -> None:
    """MPI's own ending waits for every rank, so a rank that has failed ends the whole job instead."""
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi is None or not mpi.Is_initialized() or mpi.Is_finalized() or mpi.COMM_WORLD.size == 1:
        return
    has_crashed = hasattr(sys, "last_value") and not hasattr(sys, "ps1")
    if has_crashed or (world.cache_info().currsize and not world().leave()):
        importlib.import_module("mpi4py.run").set_abort_status(1)
