import re

import pytest

import tracejit
from benchmarks import gpu as gpu_benchmark
from benchmarks import measure
from benchmarks.contenders import CONTENDERS
from benchmarks.workloads import WORKLOADS

NAMES = [
    "black_scholes",
    "moist_thermodynamics",
    "hash_feature_cross",
    "srgb_to_lab",
    "rotate_image",
    "deposit_charge",
    "price_bonds",
    "despike",
    "mlp_forward",
    "causal_attention",
    "logistic_step",
    "kalman_tracks",
    "cartpole_rollout",
    "thomas_columns",
    "escape_time",
    "relax_until_converged",
    "masked_softmax",
    "nearest_centroid",
    "nbody_forces",
    "column_moments",
    "heat_plate",
    "shallow_water_step",
    "harris_corners",
    "tracer_advection",
]


@pytest.mark.parametrize("name", NAMES)
def test_a_workload_gives_numpys_results(gpu, name):
    function, args = WORKLOADS[name].function, WORKLOADS[name].arguments("small")
    jitted = tracejit.jit(function, device="cuda", strict=True)
    measure.checked_call(False, CONTENDERS["numpy"](jitted, args), function, args)
    assert not jitted.cache_info().fallbacks


@pytest.mark.parametrize("name", NAMES)
def test_a_workload_has_ptx_with_no_gpu(name):
    pytest.importorskip("numba_cuda")
    lowered = tracejit.jit(WORKLOADS[name].function).lower(*WORKLOADS[name].arguments("small"))
    ptx = lowered.compile(arch="sm_90").assembly()
    assert ".target sm_90" in ptx and ".entry" in ptx


def test_the_gpu_benchmark_checks_and_reports(gpu, monkeypatch, capsys):
    monkeypatch.setattr(gpu_benchmark, "COPY_BYTES", 4096)
    monkeypatch.setattr(gpu_benchmark, "SECONDS", 0)
    assert gpu_benchmark.main(["-k", "masked_softmax", "--sizes", "small", "--arrays", "own", "--peers"]) == 0
    assert re.search(r"masked_softmax .*\d%", capsys.readouterr().out)
