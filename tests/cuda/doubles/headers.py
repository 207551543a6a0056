"""NVIDIA's own headers, which the cuda extra installs."""

import ctypes
import re
from functools import cache
from importlib import metadata

_SCALARS = {
    "int": ctypes.c_int,
    "unsigned int": ctypes.c_uint,
    "unsigned char": ctypes.c_ubyte,
    "size_t": ctypes.c_size_t,
    "int64_t": ctypes.c_int64,
    "long long int": ctypes.c_int64,
    "unsigned long long": ctypes.c_uint64,
    "cudaStream_t": ctypes.c_void_p,
    "CUdevice": ctypes.c_int,
    "CUdeviceptr": ctypes.c_uint64,
}


@cache
def text():
    """Without comments, and without the superseded prototypes that end cuda.h."""
    parts = []
    for package, name in (("nvidia-cuda-runtime", "cuda.h"), ("nvidia-cublas", "cublas_api.h")):
        found = [*metadata.distributions(name=package), *metadata.distributions(name=f"{package}-cu12")]
        path = next(file for file in found[0].files if file.name == name)
        parts.append(re.sub(r"/\*.*?\*/|//[^\n]*", "", path.read_text(), flags=re.DOTALL))
    return "\n".join(parts)


@cache
def _prototypes():
    found = re.findall(r"(?:CUDAAPI|CUBLASWINAPI)\s+(\w+)\s*\(([^()]*)\);", text())
    return dict(reversed(found))


@cache
def _renamed():
    found = re.findall(r"#define (cu\w+) +(?:__CUDA_API_PT\w+\()?(cu\w+)", text())
    return dict(reversed(found))


@cache
def _enums():
    return set(re.findall(r"typedef enum[^{;]*\{[^}]*\}\s*(\w+);", text()))


def symbol(name):
    """What a C program that calls this function links to."""
    return _renamed().get(name, name)


def parameters(exported):
    assert symbol(exported) == exported, f"{exported} is superseded by {symbol(exported)}"
    name = next((name for name, target in _renamed().items() if target == exported), exported)
    return [_ctype(each) for each in _prototypes()[name].split(",") if each.strip() != "void"]


def _ctype(parameter):
    kind = " ".join(parameter.replace("const ", "").split()[:-1])
    if "*" in parameter or re.search(rf"typedef struct \w+ ?\* ?{kind};", text()):
        return ctypes.c_void_p
    return ctypes.c_int if kind in _enums() else _SCALARS[kind]


def constant(name):
    """An enumerator with no value of its own counts on from the last that has one."""
    if defined := re.search(rf"#define {name} +(\w+)", text()):
        return int(defined[1], 0)
    end = re.search(rf"\b{name}\b[^,}}]*", text()).end()
    *_, before = (members := text()[text().rindex("{", 0, end) : end]).split("=")
    return (
        int(re.match(r"\s*(\w+)", before)[1], 0) + before.count(",") if "=" in members else members.count(",")
    )
