"""NumPy's own inner loops and BLAS, called on arrays with odd strides and shapes."""

import numpy as np
import pytest

from tests.ops.compiled import assert_matches_numpy

# Each takes an array of shape (2 * rows, 2 * columns) to one of shape (rows, columns).
LAYOUTS = {
    "corner": lambda x: x[len(x) // 2 :, x.shape[1] // 2 :],
    "spaced": lambda x: x[::2, 1::2],
    "reversed": lambda x: x[::-2, : x.shape[1] // 2][:, ::-1],
    "columns": lambda x: np.asfortranarray(x)[: len(x) // 2, ::2],
    "repeated": lambda x: np.broadcast_to(x[0, ::2], (len(x) // 2, x.shape[1] // 2)),
}


def numbers(*dims):
    """Whole numbers, whose products are exact in any order."""
    return np.random.default_rng(0).integers(1, 20, dims).astype(np.float64)


def next_and_split(x, y):
    return np.nextafter(x, y), *np.frexp(x)


@pytest.mark.parametrize("dims", [(3, 5), (70, 301)])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_inner_loops_follow_strides(layout, dims):
    x = LAYOUTS[layout](numbers(2 * dims[0], 2 * dims[1]))
    assert "numpy.nextafter" in assert_matches_numpy(next_and_split, x, numbers(dims[1])).as_text()


def test_inner_loops_read_views_made_in_the_program():
    def views(x):
        return np.nextafter(x[::-1, :, 1::2].T, x[:, :1, ::2].T), np.nextafter(x.T.reshape(-1), 0)

    assert_matches_numpy(views, numbers(3, 5, 8))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_products_follow_strides(layout):
    def products(x, y):
        return x @ y, y.T @ x.T, x @ x.T, x[::-1, 1:] @ y[1:, ::2]

    assert (
        "numpy.matmul"
        in assert_matches_numpy(products, LAYOUTS[layout](numbers(42, 66)), numbers(33, 19)).as_text()
    )


def test_batches_of_products_broadcast():
    assert_matches_numpy(lambda x, y: x @ y, numbers(3, 1, 17, 18), numbers(8, 18, 19)[::-2])


@pytest.mark.parametrize(
    ("left", "right"), [((0, 20), (20, 30)), ((20, 0), (0, 30)), ((20, 30), (30, 0)), ((0, 20, 20), (20, 20))]
)
def test_empty_shapes(left, right):
    assert_matches_numpy(lambda x, y: (x @ y, *next_and_split(x, x)), numbers(*left), numbers(*right))
