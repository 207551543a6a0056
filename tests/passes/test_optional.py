"""No optional pass is needed for right results."""

import pytest

from tests.ops.test_graphs import check
from tracejit.passes.pipeline import optional_passes

OPTIONAL = optional_passes()


@pytest.mark.parametrize("names", [*OPTIONAL, ",".join(OPTIONAL)])
def test_results_are_right_without(names, monkeypatch):
    monkeypatch.setenv("TRACEJIT_DISABLE_PASSES", names)
    for seed in range(8):
        check(seed, 12, print)
