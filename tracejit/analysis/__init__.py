"""Facts about HLO values, for the rules while they trace and for the passes. No graph's meaning changes.

equality      whether two values are computed in the same way
conditions    what a flag is made of, and what must hold for it to be true or false
sites         which of the user's checks a flag stands for
ranges        the least and the greatest that an integer can be
affine        an integer as a constant plus multiples of others
induction     how integers change from trip to trip, and so how often a loop runs
"""
