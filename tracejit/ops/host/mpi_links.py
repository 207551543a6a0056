"""A communicator for two ranks, made without a message on the user's own, or the help of a third rank."""

import itertools
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numpy.typing import NDArray

from tracejit.errors import RankError

TAG = 32766  # every MPI has it
# Each launcher sets one of these, which tell jobs apart where they share a name server.
_JOB_VARIABLES = ("PMIX_NAMESPACE", "PMI_JOBID", "SLURM_JOB_ID", "SLURM_STEP_ID")
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 2e-4, 2e-2


class Notices:
    """Numbers that a rank leaves with MPI's name service, where others can look without receiving."""

    def __init__(self, mpi: Any) -> None:
        self._mpi, self._lock = mpi, threading.Lock()
        self._prefix = "-".join(["tracejit", *(os.environ.get(name, "") for name in _JOB_VARIABLES)])
        # A spawned world would share its names with its parent's.
        self._is_open = mpi.Comm.Get_parent() == mpi.COMM_NULL and "PMI_SPAWNED" not in os.environ

    def post(self, name: str, *numbers: int) -> bool:
        """False if the name is taken, or the launcher has no name service."""
        text = "_".join(["n", *map(str, numbers)])
        return self._ask(self._mpi.Publish_name, name, text) is not False

    def read(self, name: str) -> list[int] | None:
        text = self._ask(self._mpi.Lookup_name, name)
        return [int(number) for number in text.split("_")[1:]] if text else None

    def close(self) -> None:
        with self._lock:
            self._is_open = False

    def _ask(self, function: Callable[..., Any], name: str, *args: str) -> Any:
        """MPI reports a missing name as an error, which the user may have made fatal."""
        mpi = self._mpi
        with self._lock:
            if not self._is_open:
                return False
            handlers = [(comm, comm.Get_errhandler()) for comm in (mpi.COMM_WORLD, mpi.COMM_SELF)]
            try:
                for comm, _ in handlers:
                    comm.Set_errhandler(mpi.ERRORS_RETURN)
                return function(f"{self._prefix}-{name}", *args)
            except mpi.Exception:
                return False
            finally:
                for comm, handler in handlers:
                    comm.Set_errhandler(handler)
                    handler.Free()


def _communicator(mpi: Any, low: int, high: int) -> Any:
    group = mpi.COMM_WORLD.group.Incl([low, high])
    if mpi.get_vendor()[0] == "Open MPI":  # whose `Create_group` sends ordinary messages on the parent
        with suppress(NotImplementedError):
            return mpi.Intracomm.Create_from_group(group, f"tracejit-{low}-{high}")
    return mpi.COMM_WORLD.Create_group(group, (low + high) % TAG)


class Link:
    """Making a communicator waits for the peer, which a send must not. So a thread does that."""

    def __init__(self, mpi: Any, notices: Notices, peer: int) -> None:
        self._mpi, self._lock = mpi, threading.Lock()
        self._comm: Any = None
        self._error: Exception | None = None
        self._unsent: list[tuple[NDArray[Any], list[Any]]] = []
        rank = mpi.COMM_WORLD.rank
        self._peer = sorted({rank, peer}).index(peer)
        if peer == rank:
            self._comm = mpi.COMM_SELF.Dup()
        elif mpi.Query_thread() != mpi.THREAD_MULTIPLE:
            self._comm, self._peer = mpi.COMM_WORLD, peer
        else:
            threading.Thread(target=self._connect, args=(notices, rank, peer), daemon=True).start()

    def _connect(self, notices: Notices, rank: int, peer: int) -> None:
        try:
            if notices.post(f"link-{rank}-{peer}"):  # waiting inside MPI would take a core
                for pauses in itertools.count(1):
                    if notices.read(f"link-{peer}-{rank}") is not None:
                        break
                    time.sleep(min(pauses * _FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS))
            comm = _communicator(self._mpi, *sorted([rank, peer]))
            with self._lock:
                for array, requests in self._unsent:
                    requests.append(comm.Isend([array, self._mpi.BYTE], self._peer, TAG))
                self._comm, self._unsent = comm, []
        except Exception as error:
            self._error = error

    def is_ready(self) -> bool:
        if self._error:
            raise RankError(f"two ranks cannot make a communicator: {self._error}") from self._error
        return self._comm is not None

    def send(self, array: NDArray[Any], requests: list[Any]) -> None:
        """Adds the request to `requests`, by the time that the link is ready."""
        with self._lock:
            if self._comm is None:
                self._unsent.append((array, requests))
            else:
                requests.append(self._comm.Isend([array, self._mpi.BYTE], self._peer, TAG))

    def receive(self, array: NDArray[Any]) -> Any:
        """The request. The link must be ready."""
        return self._comm.Irecv([array, self._mpi.BYTE], self._peer, TAG)
