"""Results that are views with gaps of memory that nothing else reaches keep NumPy's strides."""

import numpy as np
import pytest

from tests.rules.harness import check, program
from tracejit import ops
from tracejit.errors import Unsupported
from tracejit.rules.host.routine_calls import holding_with_strides

A = np.random.default_rng(0).normal(size=(11, 30))


@pytest.mark.parametrize(
    "source",
    [
        *(
            "a[a > 0][::2]",
            "a[a > 0][::-1]",
            "a[a > 9][::-1]",
            "(a * 1j)[a > 0].imag",
            "np.where(a > 0)[0][::2]",
        ),
        *(
            "a[a[:, 0] > 0][:, 0]",
            "a[a[:, 0] > 0][::-1, 1::2]",
            "a[:, a[0] > 0][::2]",
            "np.sort(a[a > 0])[::-1]",
        ),
    ],
)
def test_views_of_selections(source):
    check(program(source), A, compiled=True)


@pytest.mark.parametrize(
    "call",
    [
        lambda signal, a: signal.filtfilt([0.5, 0.5], [1, 0.1], a[0] * 2),
        lambda signal, a: signal.filtfilt([0.5, 0.5], [1, 0.1], a[None] * 2, axis=1),
        lambda signal, a: signal.decimate(a * 2, 4),
    ],
)
def test_a_write_to_a_contiguous_copy_of_a_routines_view_leaves_that_alone(call):
    signal = pytest.importorskip("scipy.signal")

    def function(a):
        filtered = call(signal, a)
        np.ascontiguousarray(filtered)[0] = 7
        return filtered

    check(function, A, compiled=True)


def test_strides_that_no_slice_has_are_refused():
    with pytest.raises(Unsupported, match="strides"):
        holding_with_strides(ops.literal(np.zeros((2, 2, 2))), (88, 32, 8))
