"""Runs a function of a test module in a new interpreter, where a crash or a hang fails just one test."""

import functools
import os

import pytest

long_running = pytest.mark.skipif(
    os.environ.get("HYPOTHESIS_PROFILE", "quick") == "quick", reason="`.ci/run sweeps` runs it"
)


def isolated(scenario):
    """Makes a test of a function that takes no arguments."""

    @functools.wraps(scenario)
    def test():
        from tests.runtime.programs import run_python  # loads LLVM, which a scenario must do itself

        run_python(f"""
            import faulthandler, warnings, tracejit
            faulthandler.enable()
            faulthandler.dump_traceback_later(50, exit=True)
            warnings.simplefilter("error", tracejit.FallbackWarning)
            from {scenario.__module__} import {scenario.__name__} as test
            test.__wrapped__()
            faulthandler.cancel_dump_traceback_later()
        """)

    return test
