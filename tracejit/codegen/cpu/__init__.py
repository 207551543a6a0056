"""The CPU back end.

program: the entry, which makes a program's IR from a module
scheduling, emitting: decide each kernel's loops, and then write the IR
symbols, undo_log, swap: what the code is linked with, and what it shares with the runtime
native, backend: compile the IR with Numba's code generator, and load the result
export, c_header: an object file and a header for C programs
"""
