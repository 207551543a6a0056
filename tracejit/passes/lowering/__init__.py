"""Passes that rewrite large or unusual operations as the few that the back ends know.

flatten, zero_sized: remove the input's own fusions and tuples, and work on empty arrays
bfloat16, complex_expansion: types that the back ends have no arithmetic for
composite_expansion, batch_norm_expansion, window_expansion, convolution_expansion: large operations
dot_lowering, blas_choice: a product becomes a fused sum, a tiled kernel or a call of BLAS
sort_simplification, reduction_unrolling: faster forms of sorts and of tiny reductions
"""
