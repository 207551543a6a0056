"""Reading and writing chosen elements.

subscripts: `a[index]`, which is basic (slicing) or by arrays (advanced).
take_put, choose, flat, nonzero: the functions that index. tables: look-ups that other rules use.
"""
