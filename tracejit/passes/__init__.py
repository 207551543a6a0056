"""Transformations from HLO to HLO, and then each array's place in memory.

pipeline, target: the passes in their order, and what they know of where the program will run
rewriting, inspection: how passes rebuild a graph, and what they ask about one
lowering: rewrites large operations as the few that the back ends know
simplify, control: remove work from straight code, and from loops and branches
fusion: groups instructions into kernels
memory: copies, the order of the kernels, and buffer assignment
"""
