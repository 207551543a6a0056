"""Writes the LLVM IR of a program's thunks and of its scheduled kernels.

thunk_emitter, thunk_context: the calls, loops and branches of the whole program, and where its arrays are
kernel_functions: a function for each distinct kernel
nest_emitter, vectors, matmul_tiles: a kernel's loops, its loads and stores, and matrix products
ufunc_loops, host_call_records: calls of NumPy's inner loops, and of Python
native_effects, mask_loops: native code in place of some host calls
exit_flags: keeps a fault of LLVM away from the flags that end loops
safepoint_emitter, saves: pauses in long loops, and the saving of what a write overwrites
"""
