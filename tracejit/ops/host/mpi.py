"""Messages between the ranks of MPI's world, on communicators that the user's own calls never meet.

No call blocks inside MPI. A rank that waits keeps looking for Ctrl-C, and for the notice that each rank
leaves as it exits, which says how much that rank has taken part in.
"""

import atexit
import functools
import importlib
import os
import sys
import time
import zlib
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracejit.errors import RankError
from tracejit.ops.host.mpi_links import Link, Notices

# A send waits while the earlier ones that have not been delivered hold more than this.
MAX_UNDELIVERED_BYTES, MAX_UNDELIVERED_MESSAGES = 64 << 20, 1000
_SPIN_SECONDS, _NAP_SECONDS = 1e-3, 1e-5
_FIRST_LOOK_SECONDS, _LONGEST_LOOK_SECONDS = 0.05, 1.0  # between looks for a rank that has exited
_HEADER_WORDS = 66  # a dtype's code, the rank, and as many dimensions as NumPy allows
_NUMERIC = "iufc"


class _Traffic(NamedTuple):
    """What a rank that has exited did with this one."""

    sent: int = 0
    received: int = 0


class _Message(NamedTuple):
    requests: list[Any]
    peer: int
    number: int
    nbytes: int


class World:
    """This rank's end of all exchanges, and its counts of them."""

    def __init__(self, mpi: Any) -> None:
        self._mpi, self._process = mpi, os.getpid()
        self.rank: int = mpi.COMM_WORLD.rank
        self.size: int = mpi.COMM_WORLD.size
        self._reductions, self._sent, self._received = 0, Counter[int](), Counter[int]()
        self._notices = Notices(mpi)
        self._link = functools.cache(functools.partial(Link, mpi, self._notices))
        self._comm: Any = None  # for reductions
        self._has_left = False
        self._undelivered: deque[_Message] = deque()
        self._undelivered_bytes = 0
        # Requests that an error or Ctrl-C leaves here keep their buffers, which MPI may still write to.
        self._open: list[Any] = []
        self._combiner = functools.cache(self._make_combiner)
        # `MPI.Finalize` deletes this attribute before all else.
        mpi.COMM_SELF.Set_attr(mpi.Comm.Create_keyval(delete_fn=lambda *_: self.leave()), None)

    def all_reduce(self, ufunc: np.ufunc, arrays: Sequence[NDArray[Any]]) -> Iterator[NDArray[Any]]:
        """All are under way at once. Each stays a message, so ranks need not group them alike."""
        self._require_in_step()
        if self._comm is None:  # no sooner, since only here must every rank take part
            comm, request = self._mpi.COMM_WORLD.Idup()
            self._open.append((comm, request))
            self._await_reduction(request)
            self._comm, _ = self._open.pop()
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
        def absentee() -> int | None:
            ranks = self._notices.read(f"reductions-{self._reductions}")
            return ranks[0] if ranks else None

        self._wait(request.Test, "all_reduce", absentee)

    def send(self, array: NDArray[Any], peer: int) -> None:
        self._require_in_step()
        self._deliver(MAX_UNDELIVERED_BYTES, MAX_UNDELIVERED_MESSAGES)
        header = np.array([ord(array.dtype.char), array.ndim, *array.shape], np.int64)
        requests: list[Any] = []
        for part in header, np.array(array, order="C"):
            self._link(peer).send(part, requests)
        self._undelivered.append(_Message(requests, peer, self._sent[peer], array.nbytes))
        self._undelivered_bytes += array.nbytes
        self._sent[peer] += 1

    def _deliver(self, spare_bytes: int, spare_messages: int) -> None:
        while self._undelivered:
            message = self._undelivered[0]
            is_delivered = functools.partial(self._is_delivered, message)
            if self._undelivered_bytes > spare_bytes or len(self._undelivered) > spare_messages:
                self._wait(is_delivered, "send", functools.partial(self._absent_receiver, message))
            elif not is_delivered():
                return
            self._undelivered.popleft()
            self._undelivered_bytes -= message.nbytes

    def _is_delivered(self, message: _Message) -> bool:
        return self._link(message.peer).is_ready() and self._mpi.Request.Testall(message.requests)

    def _absent_receiver(self, message: _Message) -> int | None:
        traffic = self._last_traffic(message.peer)
        return message.peer if traffic is not None and traffic.received <= message.number else None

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
        def absentee() -> int | None:
            traffic = self._last_traffic(peer)
            return peer if traffic is not None and traffic.sent <= self._received[peer] else None

        self._wait(self._link(peer).is_ready, "recv", absentee)
        self._open.append(request := self._link(peer).receive(array))
        self._wait(request.Test, "recv", absentee)

    def _require_in_step(self) -> None:
        if self._open:
            raise RankError(f"rank {self.rank} cannot communicate, as an earlier exchange was cut short")

    def _wait(self, is_done: Callable[[], bool], name: str, absentee: Callable[[], int | None]) -> None:
        """`absentee` gives a rank that has exited too early for this to be done."""
        start, next_look = time.monotonic(), _FIRST_LOOK_SECONDS
        while not is_done():
            if (waited := time.monotonic() - start) < _SPIN_SECONDS:
                continue
            if waited > next_look:
                if (peer := absentee()) is not None and not is_done():
                    raise RankError(f"rank {peer} has exited, while rank {self.rank} waits for it in {name}")
                next_look = waited + min(waited, _LONGEST_LOOK_SECONDS)
            time.sleep(_NAP_SECONDS)

    def _last_traffic(self, peer: int) -> _Traffic | None:
        """None unless the peer has exited."""
        if self._notices.read(f"exit-{peer}") is None:
            return None
        return _Traffic(*self._notices.read(f"traffic-{peer}-{self.rank}") or ())

    def leave(self) -> bool:
        """Whether all that this rank began has been finished."""
        if os.getpid() != self._process or self._has_left or self.size == 1:
            return True
        self._has_left = True
        try:
            if self._open:
                return False
            for peer in self._sent | self._received:
                self._notices.post(f"traffic-{self.rank}-{peer}", self._sent[peer], self._received[peer])
            self._notices.post(f"exit-{self.rank}")
            self._notices.post(f"reductions-{self._reductions}", self.rank)
            self._deliver(0, 0)
        except RankError as error:
            print(f"tracejit: {error}", file=sys.stderr)
            return False
        finally:
            self._notices.close()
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
    if has_crashed or not world().leave():
        importlib.import_module("mpi4py.run").set_abort_status(1)
