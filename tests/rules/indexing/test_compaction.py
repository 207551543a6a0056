"""Results and searches that walk a mask in native code."""

import numpy as np
import pytest

import tracejit
from tests.rules.harness import check, program
from tracejit.rules.bounded.extents import MIN_FOR_HOST

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("size", [1, 63, 64, 65, 200])
def test_masks_of_any_density_and_length(size):
    function, x = tracejit.jit(lambda a, m: (a[m], np.flatnonzero(m)), strict=True), RNG.random(size)
    masks = [RNG.random(size) < density for density in (0, 0.05, 0.5, 1)]
    for mask in (*masks, RNG.integers(0, 3, size, np.uint8).view(bool)):
        chosen, places = function(x, mask)
        assert chosen.tolist() == x[mask].tolist()
        assert places.tolist() == np.flatnonzero(mask).tolist()
        assert chosen.flags.owndata


@pytest.mark.parametrize(
    "array",
    [
        np.arange(70, dtype=np.int8),
        np.arange(140, dtype=np.float32)[::-2],
        np.broadcast_to(np.int16(3), 70),
        np.arange(70) * 1j,
        RNG.random((70, 3)),
        RNG.random((70, 5, 2)),
        RNG.random((70, 4))[:, ::2],
        RNG.random((3, 70)).T,
        np.zeros((70, 0)),
    ],
    ids=lambda array: f"{array.dtype}{array.shape}{array.strides}",
)
def test_rows_of_any_width_and_layout(array):
    check(program("a[b], np.nonzero(b)"), array, (RNG.random(140) < 0.5)[::2], compiled=True)


@pytest.mark.parametrize("order", "CF")
def test_masks_of_two_axes(order):
    a, mask = RNG.random((9, 11, 2)).copy(order), (RNG.random((9, 11)) < 0.5).copy(order)
    check(program("a[b], a[..., 0][b], np.flatnonzero(b)"), a, mask, compiled=True)


def test_arguments_are_read_as_they_were_before_a_write():
    source = "c = a[b], np.flatnonzero(b)\na[:] = 0\nb[:] = False\nc"
    check(program(source), RNG.random(70), RNG.random(70) < 0.5, compiled=True)


@pytest.mark.parametrize("density", [0, 0.01, 1])
def test_a_long_mask_is_searched_without_python(density):
    function, size = program("np.cumsum(a[b])"), MIN_FOR_HOST + 5
    args = np.arange(size), RNG.random(size) < density
    check(function, *args, compiled=True)
    assert "tracejit_host_call" not in tracejit.jit(function).lower(*args).compile().assembly()
