import os

import numpy as np
import pytest

from tracejit import jit

cloudpickle = pytest.importorskip("cloudpickle")
dask_array = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")
xarray = pytest.importorskip("xarray")

X = np.random.default_rng(0).standard_normal((8, 6))


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


@jit(strict=True)
def spread(x):
    return np.sqrt((x * x).mean(axis=-1))


def scaling(factors):
    @jit(static_argnames="power", strict=True)
    def scale(x, power=1):
        return x * factors if power == 1 else scale(x, power - 1) * factors

    return scale


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 2, "host": "127.0.0.1", "dashboard_address": None}
    with (
        distributed.LocalCluster(**options, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}) as cluster,
        distributed.Client(cluster) as made,
    ):
        yield made


def test_lambdas_and_closures_survive_cloudpickle_after_they_were_compiled():
    for function, expected in ((jit(lambda x: x + 1, strict=True), X + 1), (scaling(X[0]), X * X[0])):
        function(X)
        copy = cloudpickle.loads(cloudpickle.dumps(function))
        np.testing.assert_array_equal(copy(X), expected)
        assert copy.cache_info()[:2] == (0, 1)
    np.testing.assert_array_equal(copy(X, power=2), X * X[0] * X[0])


def test_map_blocks_and_apply_ufunc_run_on_a_cluster(client):
    assert os.getpid() not in client.run(os.getpid).values()
    blocks = dask_array.from_array(X, chunks=(2, 6))
    np.testing.assert_allclose(blocks.map_blocks(jit(softmax, strict=True)).compute(), softmax(X))
    np.testing.assert_allclose(blocks.map_blocks(scaling(X[0]), power=2).compute(), X * X[0] ** 2)
    labelled = xarray.DataArray(blocks, dims=("station", "time"))
    for data in (labelled, labelled.compute()):
        found = xarray.apply_ufunc(spread, data, input_core_dims=[["time"]], dask="parallelized")
        assert found.dims == ("station",)
        np.testing.assert_allclose(found.values, spread.__wrapped__(X))


def test_map_blocks_runs_on_threads_and_compiles_once_for_equal_blocks():
    function = jit(softmax, strict=True)
    blocks = dask_array.from_array(X, chunks=(2, 6)).map_blocks(function, meta=X[:0])
    np.testing.assert_allclose(blocks.compute(scheduler="threads"), softmax(X))
    assert function.cache_info()[:2] == (3, 1)
