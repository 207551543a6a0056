"""Programs that tracejit is timed on. Run them with `python -m benchmarks`."""

import os

# The commands that time compiling turn the disk cache on, in a directory of their own.
os.environ["TRACEJIT_CACHE_MB"] = "0"
