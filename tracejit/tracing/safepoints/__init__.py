"""Lets a long loop show its effects, run signal handlers, and hand the call over to CPython.

placement, checkpoints: while tracing, which loops get a safepoint, and the Python that rebuilds its state
pausing, early_stores: at run time, what a call does there
resuming: code objects that go on from the middle of the original bytecode
"""
