"""Models: what the tracer does in place of calling C code that is no array operation.

model_table: how one is registered; standard_library, copying, lru_caches: the builtins and their kin
memmaps, temporary_elision, vectorize: the parts of NumPy that depend on Python's objects
hlo_ops: `tracejit.ops` on traced values
"""
