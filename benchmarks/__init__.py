"""Programs that tracejit is timed on. Run them with `python -m benchmarks`."""
