"""Arrays whose length depends on data, padded to a fixed bound.

extents: the run-time length of an axis. bounded_array: such an array. unpadding: returning one.
bounded_shapes, bounded_functions, bounded_combinations: NumPy's functions on them.
"""
