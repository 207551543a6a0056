"""Calls of routines that have no kernel: `routine_calls` makes them, after a trial on `sample_inputs`."""
