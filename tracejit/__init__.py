"""A compiler for unchanged NumPy programs."""
