"""No optional pass is needed for right results."""

import pytest

from tests.ops.test_graphs import check
from tracejit.passes.pipeline import PIPELINE

OPTIONAL = {each.name: None for s in PIPELINE for each in getattr(s, "passes", [s]) if not each.required}


@pytest.mark.parametrize("names", [*OPTIONAL, ",".join(OPTIONAL)])
def test_results_are_right_without(names, monkeypatch):
    monkeypatch.setenv("TRACEJIT_DISABLE_PASSES", names)
    for seed in range(8):
        check(seed, 12, print)
