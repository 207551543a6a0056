"""What passes are written with.

rewrite, patterns    the traversal that rebuilds a graph, and small graphs to match or build
bodies, reopening    look into loops and branches, and rebuild them with other contents
grouping             turns groups of instructions into fusions
"""
