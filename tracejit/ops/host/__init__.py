"""What runs in Python while a compiled program waits.

call_spec, call_syntax, host_call    a call as a tree, as text, and as a function to call back
pure_routines, local_warnings        what may be called, and the warning filters that it runs under
effects, c_calls                     the objects that effects act on, and the user's machine code
communication, journal               exchanges with ranks and queues, made once even if a call restarts
mpi, mpi_links                       their messages
"""
