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


def on_two_ranks(*arguments):
    """`mpiexec` ends both ranks if they wait for ever."""
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    return subprocess.run(
        ["mpiexec", "-n", "2", sys.executable, *arguments],
        env=os.environ | {"PATH": path, "PYTHONPATH": str(ROOT), "MPIEXEC_TIMEOUT": str(PATIENCE_SECONDS)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )


def test_ranks_reduce_send_and_receive():
    job = on_two_ranks(RANKS, "exchanges")
    assert job.returncode == 0, job.stderr
    assert "rank 0 passed" in job.stdout and "rank 1 passed" in job.stdout


def test_the_example_fits_on_two_ranks():
    job = on_two_ranks(ROOT / "examples" / "data_parallel_fit.py")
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
    job = on_two_ranks(RANKS, name)
    assert job.returncode != 0 and message in job.stderr
    assert "TIMED OUT" not in job.stdout + job.stderr
