"""Linear algebra and Fourier transforms.

matmul, einsum: products. lapack_and_fft: calls of NumPy's loops. tiny_solves: batches of small systems.
"""
