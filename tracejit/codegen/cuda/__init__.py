"""The CUDA back end: kernels, and the plan that launches them. Only `nvvm` needs the `cuda` extra.

plan, actions: the entry, which turns a buffer assignment into what the host has to do
cublas_products: recognises the products that suit cuBLAS
rounds, schedule: the jobs that each step needs, and the choice of their kind
kernels: a function for a round, or for small rounds with the checks, branches and loops among them
thread_builder, walks: what one thread can do, and how iterations are dealt out to threads
map_kernels, transpose_kernels, reduction_kernels, scan_kernels, scatter_kernels, row_kernels: the kinds
merge_sort, patch_kernel: sorting, and a write of chosen bytes
dialect, nvvm: the IR as NVVM spells it, and its compilation
"""
