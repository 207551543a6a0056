"""Functions that combine many elements.

reducing, accumulating: totals and running totals. statistics, order_statistics: means, sorts and quantiles.
searching, histograms: sorted tables and bins. correlation, polynomial: what NumPy's own code ends in.
"""
