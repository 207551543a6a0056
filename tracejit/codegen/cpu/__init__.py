"""The CPU back end.

program: the entry, which makes a program's IR from a buffer assignment
scheduling, emitting: decide each kernel's loops, and then write the IR
symbols, undo_log: what the code is linked with, and a structure that it shares with the runtime
native, backend: compile the IR with Numba's code generator, and load the result
"""
