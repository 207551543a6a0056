"""Decides where each array lives, so that updates happen in place and a failed call can be undone.

deferred_writes, private_copies    update a copy of an argument, where that is needed or quicker
bitcasts, loop_aliasing            say which values may share memory
copy_insertion, scheduling         add the copies that are unavoidable, and order the work to need no more
buffer_assignment                  gives each value its memory, and each step its thunk
undoable_writes                    marks the thunks that have to save what they overwrite
"""
