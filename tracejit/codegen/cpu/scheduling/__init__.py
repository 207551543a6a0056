"""Decides how each kernel runs: its pieces for threads and caches, its vectors and its loops.

nest_schedule: the entry for one nest, which it cuts into pieces
transposed_tiles, vectorise, edge_splitting: tile it, choose its vectorised axis, and build its loops
matmul_blocks, row_blocks: the schedules of a matrix product and of a row fusion
"""
