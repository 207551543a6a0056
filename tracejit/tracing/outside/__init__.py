"""What a call reads from outside itself, the guards that this leaves, and what it changes there.

sources, guards, guard_script: where objects are found, what is checked of them, and one trace's checks
parameters, admission, reads: the three layers of `Outside`, through which the tracer reads everything
scalar_guards, shared_mappings: guards on arithmetic of scalars, and on files that are mapped twice
watches: the reads that a long loop repeats while it runs
epilogue, stores, turns: the result and the stores that follow a run, and their order among threads
"""
