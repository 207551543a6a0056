"""Lists that grow in a rolled loop.

tapes: where their items go; growing: `append`, `len` and indexing
stacking, length_bounds: `np.array` and other functions of a whole list, and how long it can be
"""
