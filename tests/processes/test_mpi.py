import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

pytest.importorskip("mpi4py")

ROOT = Path(__file__).parents[2]
RANKS = Path(__file__).with_name("ranks.py")
PATIENCE_SECONDS = 40


def on_ranks(*arguments, count=2):
    """`mpiexec` ends the ranks if they wait for ever."""
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    return subprocess.run(
        ["mpiexec", "-n", str(count), sys.executable, *arguments],
        env=os.environ | {"PATH": path, "PYTHONPATH": str(ROOT), "MPIEXEC_TIMEOUT": str(PATIENCE_SECONDS)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )


def test_ranks_reduce_send_and_receive():
    job = on_ranks(RANKS, "exchanges")
    assert job.returncode == 0, job.stderr
    assert "rank 0 passed" in job.stdout and "rank 1 passed" in job.stdout


@pytest.mark.parametrize(
    "name",
    ["beside_the_users_messages", "in_a_ring", "in_a_ring_without_threads", "finalised_before_the_receipt"],
)
def test_the_users_own_mpi_is_undisturbed(name):
    job = on_ranks(RANKS, name, count=3)
    assert (job.returncode, job.stderr) == (0, "") and "passed" in job.stdout


def test_a_third_rank_needs_no_tracejit():
    program = """
from mpi4py import MPI
if (rank := MPI.COMM_WORLD.rank) < 2:
    from tracejit import ops
    ops.send(rank, 1 - rank)
    assert ops.recv(0, 1 - rank) == 1 - rank
print(MPI.COMM_WORLD.Split().allreduce(1), end="")
"""
    job = on_ranks("-c", program, count=3)
    assert (job.returncode, job.stdout) == (0, "333")


def test_the_example_fits_on_two_ranks():
    job = on_ranks(ROOT / "examples" / "data_parallel_fit.py")
    assert (job.returncode, job.stderr) == (0, "")
    assert job.stdout.startswith("2 ranks match least squares")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("raises", "IndexError: index 5 is out of bounds"),
        ("raises_before_any_exchange", "ZeroDivisionError"),
        ("exits_before_all_reduce", "rank 1 has exited, while rank 0 waits for it in all_reduce"),
        ("exits_before_send", "rank 1 has exited, while rank 0 waits for it in recv"),
        ("exits_before_recv", "rank 1 has exited, while rank 0 waits for it in send"),
        ("disagrees", "another dtype, shape or computation on another rank"),
        ("disagrees_in_size", "another dtype, shape or computation on another rank"),
    ],
)
def test_a_failure_on_one_rank_ends_the_job(name, message):
    job = on_ranks(RANKS, name)
    assert job.returncode != 0 and message in job.stderr
    assert "TIMED OUT" not in job.stdout + job.stderr
