import os

from hypothesis import HealthCheck, settings

os.environ["TRACEJIT_VERIFY_PASSES"] = "1"

_common = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=20, derandomize=True, **_common)
settings.register_profile("thorough", max_examples=200, derandomize=True, **_common)
settings.register_profile("explore", max_examples=1000, **_common)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))
