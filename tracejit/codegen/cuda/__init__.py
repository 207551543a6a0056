"""Kernels for NVIDIA GPUs. Only `nvvm` needs the `cuda` extra."""
