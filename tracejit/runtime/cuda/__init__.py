"""Runs compiled programs on an NVIDIA GPU.

gpu_executable: the entry, which makes a module callable
interface: the arguments that it accepts, and its results
call_memory, runner: where one call's values lie, and the driver calls that carry out a plan
reports: what kernels tell the host, such as scalar results and failed checks
libraries, toolchain: the bindings of the driver and cuBLAS, and the installed compiler
device, queues: a GPU with its memory pool, and the stream of one call
makers, result_arrays: results as arrays of PyTorch, CuPy, Numba or another library
fallback, write_back: run the plain function on host copies, and carry its changes back
"""
