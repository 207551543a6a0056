"""Fits a line to data that is shared among ranks: mpiexec -n 2 python data_parallel_fit.py"""

import numpy as np

from tracejit import jit, ops

ROWS, STEPS, RATE = 20_000, 200, 0.5


@jit(strict=True)
def fit(x, y):
    """Gradient descent. Each rank has some of the rows, and all end with the same weights."""
    weights, bias = np.zeros(x.shape[1]), 0.0
    rows = ops.all_reduce(len(x))
    for _ in range(STEPS):
        error = x @ weights + bias - y
        weights -= RATE / rows * ops.all_reduce(error @ x)
        bias -= RATE / rows * ops.all_reduce(error.sum())
    return weights, bias


def main():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((ROWS, 3))
    y = x @ [2.0, -1.0, 0.5] + 3.0 + 0.1 * rng.standard_normal(ROWS)
    rank, ranks = ops.replica_id(), ops.replica_count()
    weights, bias = fit(np.array_split(x, ranks)[rank], np.array_split(y, ranks)[rank])
    exact = np.linalg.lstsq(np.column_stack([x, np.ones(ROWS)]), y)[0]
    np.testing.assert_allclose([*weights, bias], exact, rtol=1e-9)
    if rank == 0:
        print(
            f"{ranks} ranks match least squares on all the rows: weights {weights.round(2)}, bias {bias:.2f}"
        )


if __name__ == "__main__":
    main()
