"""Making arrays, and rearranging them.

creation: new arrays. reshaping, dtype_views: views. concatenation: joining, splitting and repeating.
where_clip_round, bits: elementwise functions that are not ufuncs.
"""
