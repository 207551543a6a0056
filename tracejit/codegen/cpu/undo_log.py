"""The record of what a call has overwritten in one argument, which compiled code and the runtime share.

The runtime's `i32 tracejit_save(ptr log, ptr first, i64 nbytes)` adds to it, and is 0 unless memory has run
out. `void tracejit_close_log(ptr log, i32 undo)` puts back what was saved if it is told to, and empties it.
"""

import ctypes
from ctypes import c_char, c_int64, c_void_p

FIRST_BYTES = 2048


class UndoLog(ctypes.Structure):
    """At first a list of the overwritten runs of bytes, each followed by its address and its length.

    Once that would be an eighth of the argument, it takes a snapshot and only marks what is written.
    Either way it knows which elements are this call's, and costs time and memory in proportion to them.
    """

    _fields_ = [
        ("entries", c_void_p),
        ("used", c_int64),
        ("capacity", c_int64),
        ("snapshot", c_void_p),
        ("marks", c_void_p),  # null, or a byte for each unit of the snapshot
        ("low", c_void_p),  # the argument lies in the `span` bytes from here
        ("span", c_int64),
        ("shift", c_int64),  # a unit has 2**shift bytes, and each element is whole units
        ("first", c_char * FIRST_BYTES),  # the entries of a call that writes little
    ]
