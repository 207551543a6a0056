"""What both ranks run: `mpiexec -n 2 python ranks.py NAME`."""

import os
import sys
import time
import warnings

import numpy as np
import pytest

from tracejit import FallbackWarning, RankError, jit, ops

os.environ["TRACEJIT_VERIFY_PASSES"] = "1"


def sample(rank, dtype):
    return (np.arange(6).reshape(2, 3) * (2 * rank + 1) % 5).astype(dtype).T


def reductions(rank):
    cases = [(np.add, dtype) for dtype in "?bHleDd"] + [(np.multiply, "f"), (np.minimum, "e")]
    cases += [(np.maximum, "i"), (np.bitwise_xor, "B"), (np.bitwise_and, "?"), (np.bitwise_or, "L")]

    def reduce_all(arrays):
        return [ops.all_reduce(array, ufunc) for array, (ufunc, _) in zip(arrays, cases)]

    for function in (reduce_all, jit(reduce_all, strict=True)):
        for found, (ufunc, dtype) in zip(function([sample(rank, dtype) for _, dtype in cases]), cases):
            np.testing.assert_array_equal(found, ufunc(sample(0, dtype), sample(1, dtype)), strict=True)
    assert np.isnan(ops.all_reduce(np.where(np.arange(2) == rank, np.nan, 1.0), ops.maximum)).all()
    assert ops.all_reduce(np.zeros((0, 2))).shape == (0, 2)
    assert type(ops.all_reduce(rank)) is np.int64


def combining(rank):
    """One rank combines, and the other does not."""

    def step(x):
        for _ in range(30):
            total, squares = ops.all_reduce(x), ops.all_reduce((x * x).sum())
            x = x / ops.all_reduce(squares) + total % 2
        return x

    x = np.arange(3.0) + rank
    compiled = jit(step, strict=True).lower(x).compile()
    assert compiled.cost_analysis().host_calls == 2
    np.testing.assert_allclose((compiled if rank else step)(x), step(x), rtol=1e-12)


def messages(rank):
    @jit(strict=True)
    def rally(ball):
        other = 1 - ops.replica_id()
        for number in range(100):
            if number % 2 == ops.replica_id():
                ops.send(ball + number, other)
            else:
                ball = ops.recv(ball, other)
        return ball

    assert rally(np.zeros(2)).tolist() == [sum(range(100 - rank))] * 2
    large = np.full(1 << 20, rank, np.float32)
    ops.send(large, 1 - rank)
    large[:] = 7
    assert (ops.recv(large, 1 - rank) == 1 - rank).all()
    ops.send(np.float16(rank), 1 - rank)
    with pytest.raises(ValueError, match=r"recv from rank \d expects int16\[\], but got float16\[\]"):
        ops.recv(np.int16(0), 1 - rank)
    with pytest.raises(ValueError, match="there is no rank 2"):
        ops.send(1.0, 2)
    with pytest.raises(RankError, match="has sent itself nothing"):
        ops.recv(1.0, rank)
    with pytest.raises(TypeError, match=r"applies one of np\.add"):
        ops.all_reduce(1.0, np.subtract)


def starting_again(rank):
    """Rank 1 runs a second time as plain NumPy, and rank 0 must not notice."""

    @jit
    def forgiving(table, at):
        first = ops.all_reduce(table)
        try:
            value = table[at]
        except IndexError:
            value = 100.0
        return first + ops.all_reduce(value)

    if rank:
        with warnings.catch_warnings(action="ignore", category=FallbackWarning):
            assert forgiving(np.ones(2), np.int64(5)).tolist() == [103.0] * 2
    else:
        assert forgiving(np.ones(2), np.int64(0)).tolist() == [103.0] * 2
    assert forgiving.cache_info().fallbacks == rank
    assert ops.all_reduce(rank + 1) == 3


def exchanges():
    for check in (reductions, combining, messages, starting_again):
        check(ops.replica_id())
    print(f"rank {ops.replica_id()} passed")


def raises():
    jit(lambda x, at: ops.all_reduce(x[at]))(np.ones(2), np.int64(5 * ops.replica_id()))


def raises_before_any_exchange():
    from mpi4py import MPI

    ops.all_reduce(1 / (1 - MPI.COMM_WORLD.rank))


def exits_before_all_reduce():
    ops.all_reduce(1.0)
    if ops.replica_id():
        sys.exit(0)
    ops.all_reduce(1.0)


def exits_before_send():
    if ops.replica_id() == 0:
        ops.recv(1.0, 1)


def exits_before_recv():
    if ops.replica_id() == 0:
        ops.send(np.zeros(1 << 20), 1)


def disagrees():
    ops.all_reduce(np.zeros(2, "dl"[ops.replica_id()]))


def disagrees_in_size():
    ops.all_reduce(np.zeros([2, 50_000][ops.replica_id()]))


def beside_the_users_messages():
    """On three ranks. The last only asks for its number, and exits at once."""
    from mpi4py import MPI

    comm, rank = MPI.COMM_WORLD, ops.replica_id()
    if rank == 1:
        ops.send(np.arange(3.0), 0)
        comm.send("same tag", 0, 32766)
        comm.recv()
    elif rank == 0:
        assert comm.recv() == "same tag"
        assert ops.recv(np.zeros(3), 1).tolist() == [0, 1, 2]
        comm.send("done", 1)
        time.sleep(0.2)
        assert not comm.iprobe()
        print("passed")


def in_a_ring():
    """Each rank sends first, and takes part in the user's own collectives before it receives."""
    from mpi4py import MPI

    comm = MPI.COMM_WORLD
    comm.Set_errhandler(MPI.ERRORS_ARE_FATAL)
    ops.send(comm.rank, (comm.rank + 1) % 3)
    comm.Dup().Barrier()
    assert ops.recv(0, (comm.rank - 1) % 3) == (comm.rank - 1) % 3
    assert ops.all_reduce(1) == 3 and comm.Get_errhandler() == MPI.ERRORS_ARE_FATAL
    print("passed")


def in_a_ring_without_threads():
    import mpi4py

    mpi4py.rc.thread_level = "funneled"
    in_a_ring()


def finalised_before_the_receipt():
    from mpi4py import MPI

    if ops.replica_id() == 0:
        ops.send(5, 2)
    elif ops.replica_id() == 2:
        time.sleep(0.2)
        assert ops.recv(0, 0) == 5
        print("passed")
    MPI.Finalize()


if __name__ == "__main__":
    globals()[sys.argv[1]]()
