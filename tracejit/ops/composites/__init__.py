"""Operations that are rewritten in primitives before any back end sees them. Start at `composite`.

formulas, complex_formulas, rng    elementwise formulas, complex arithmetic, and random numbers
calls, batched_indexing            `call` and `map`, and the general forms of gather and scatter
sorting, triangular                `sort` and `topk`, and Cholesky factors and triangular solves
convolutions, batch_norms          the layers of networks, which passes of their own expand
"""
