import ctypes
import mmap
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from tests.runtime.programs import doubling, run_python
from tests.trust.processes import isolated
from tracejit.codegen.cpu import native


def resident_kilobytes():
    return int(Path("/proc/self/status").read_text().split("VmRSS:")[1].split()[0])


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_dropped_code_is_freed():
    code = native.object_code(f'@table = global [50000 x i8] c"{"x" * 50000}"')

    def churn(loads):
        for _ in range(loads):
            native.load(code, ["table"], {})
        return resident_kilobytes()

    before = churn(100)
    assert churn(1000) - before < 3000


def test_code_outlives_what_was_loaded_beside_it():
    call = doubling(3)
    code = native.object_code("@value = global i8 1")
    for _ in range(100):
        native.load(code, ["value"], {})
    assert call(np.ones(3))[0].tolist() == [2, 2, 2]


def test_threads_compile_at_once():
    with ThreadPoolExecutor(4) as executor:
        totals = executor.map(lambda size: doubling(size)(np.ones(size))[0].sum(), range(16))
        assert list(totals) == list(range(0, 32, 2))


def remainder_through_half():
    ir = """
        define double @f(double %x, double %y, ptr %target, ptr %source, i64 %size) {
            call void @llvm.memcpy.p0.p0.i64(ptr %target, ptr %source, i64 %size, i1 false)
            %remainder = frem double %x, %y
            %half = fptrunc double %remainder to half
            %wide = fpext half %half to double
            ret double %wide
        }
    """
    code = native.load(native.object_code(ir), ["f"], {})
    parameters = ctypes.c_double, ctypes.c_double, ctypes.c_char_p, ctypes.c_char_p, ctypes.c_int64
    target = ctypes.create_string_buffer(4)
    return ctypes.CFUNCTYPE(ctypes.c_double, *parameters)(code["f"])(
        7.1, 2.0, target, b"abc", 3
    ), target.value


def test_helper_functions_resolve_even_on_a_baseline_processor(monkeypatch):
    expected = float(np.float16(7.1 % 2.0)), b"abc"
    assert remainder_through_half() == expected
    monkeypatch.setenv("NUMBA_CPU_NAME", "generic")
    source = "from tests.runtime.test_native import *; print(remainder_through_half())"
    assert run_python(source).strip() == str(expected)


@pytest.mark.skipif(sys.platform != "linux", reason="relies on the order in which Linux maps pages")
@isolated
def test_code_loads_when_the_free_pages_are_gigabytes_apart():
    ir = """
        @table = internal constant [2 x i64] [i64 5, i64 7]
        define i64 @f(i64 %at) {
            %address = getelementptr i64, ptr @table, i64 %at
            %item = load i64, ptr %address
            ret i64 %item
        }
    """
    code = native.object_code(ir)
    loaded = [native.load(code, ["f"], {})]

    def address(pages):
        return ctypes.addressof(ctypes.c_char.from_buffer(pages))

    large, pages = mmap.mmap(-1, 3 << 30, mmap.MAP_PRIVATE), [mmap.mmap(-1, mmap.PAGESIZE)]
    while address(pages[-1]) > address(large):
        pages.append(mmap.mmap(-1, mmap.PAGESIZE))
    pages[0].close()  # the only free page above the large ones
    loaded.append(native.load(code, ["f"], {}))
    assert [ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(each["f"])(1) for each in loaded] == [7, 7]
