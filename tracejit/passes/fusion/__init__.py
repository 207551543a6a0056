"""Groups instructions into kernels, so that few values go through memory.

live_lengths: first marks the padded values of which only a prefix is needed
loop_fusion, fusion_costs: which values are stored, which share a loop nest, and the cost model
row_fusion: then runs successive nests on one block of rows at a time
"""
