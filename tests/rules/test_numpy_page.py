"""docs/numpy.md is true, and every name on it gives NumPy's results."""

import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tracejit
from benchmarks.numpy_calls import CALLS, GROUPS, example
from tests.rules.harness import check
from tools import numpy_page
from tools.numpy_page import BESIDE_OTHER_WORK, FALLS_BACK, HOST_CALL, OUT_OF_SCOPE, PAGE, SIZE

LISTED = numpy_page.listed()
INSTALLED = sorted(numpy_page.public_names() & CALLS.keys())
COMPILED = [name for name in INSTALLED if LISTED.get(name) != FALLS_BACK]
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


def test_every_public_name_has_an_example_or_a_reason():
    excluded = {name for names in OUT_OF_SCOPE.values() for name in names.split()}
    assert not numpy_page.public_names() - CALLS.keys() - excluded
    assert not excluded & CALLS.keys()


def test_the_page_is_up_to_date():
    found = numpy_page.installed_verdicts()
    assert not {name: verdict for name, verdict in found.items() if verdict != LISTED.get(name)}
    assert numpy_page.page(LISTED) == PAGE.read_text("utf-8")


@pytest.mark.parametrize("group", GROUPS)
def test_nearly_every_name_compiles(group):
    assert sum(LISTED[name] != FALLS_BACK for name in GROUPS[group]) >= 0.95 * len(GROUPS[group])


@pytest.mark.parametrize("name", ["take", "histogram", "linalg.solve", "median"])
def test_verdicts_agree_with_machine_code(name):
    function, arguments = example(name, SIZE, np.float64, template=BESIDE_OTHER_WORK)
    cost = tracejit.jit(function).lower(*arguments).compile().cost_analysis()
    assert bool(cost.host_calls) == (LISTED[name] == HOST_CALL)


@pytest.mark.parametrize("name", COMPILED)
@settings(max_examples=settings.default.max_examples // 4)
@given(
    size=st.sampled_from([40, 5, 12, 131]),
    dtype=st.sampled_from([np.float64, np.float32, np.int64, np.int32, np.uint8, np.int16]),
    seed=st.integers(0, 2**32),
)
def test_each_name_gives_what_numpy_gives(name, size, dtype, seed):
    function, arguments = example(name, size, dtype, seed, BESIDE_OTHER_WORK)
    with warnings.catch_warnings(action="ignore"):
        check(function, *arguments, slack=4)
