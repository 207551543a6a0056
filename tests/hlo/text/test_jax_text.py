"""The text that JAX gives, where it is installed, runs and gives XLA's results."""

import numpy as np
import pytest

import tracejit
from benchmarks.measure import SLACK
from benchmarks.workloads import WORKLOADS
from tracejit.comparison import difference
from tracejit.perturbation import perturbed

jax = pytest.importorskip("jax")
PORTS = pytest.importorskip("benchmarks.jax_ports").PORTS
jnp, lax = jax.numpy, jax.lax


@pytest.fixture(autouse=True)
def wide_types():
    with jax.enable_x64():
        yield


def assert_runs(function, args, static=()):
    lowered = jax.jit(function, static_argnums=static, keep_unused=True).lower(*args)
    args = [arg for number, arg in enumerate(args) if number not in static]
    ours = tracejit.from_hlo(lowered.as_text(dialect="hlo", debug_info=True))
    want = [np.asarray(x) for x in jax.tree.leaves(lowered.compile()(*args))]
    # The benchmarks' slack for a peer: XLA fuses multiply-adds, and turns `x * mask` into a select.
    reruns = (jax.tree.leaves(version(*args)) for version in perturbed(lambda *_: ours, SLACK))
    assert not difference(jax.tree.leaves(ours.compile()(*args)), want, SLACK, reruns)


@pytest.mark.parametrize("name", sorted(PORTS.keys() - {"kalman_tracks"}))
def test_ports(name):
    assert_runs(PORTS[name].function, WORKLOADS[name].arguments("small"), PORTS[name].static)


def test_lapack_is_refused_by_name():
    text = jax.jit(jnp.linalg.inv).lower(np.eye(3)).as_text(dialect="hlo")
    with pytest.raises(tracejit.ParseError, match="custom-call target 'lapack_.*' is not supported"):
        tracejit.from_hlo(text)


IDIOMS = {
    "gradient": jax.grad(lambda x: jnp.tanh(x @ x.T).max(0).sum()),
    "sort": lambda x: (jnp.sort(x), jnp.argsort(-x, 0), lax.top_k(x, 2)),
    "branches": lambda x: (
        lax.cond(x[0, 0] > 0, jnp.sin, jnp.cos, x),
        lax.switch(x.argmax() % 3, [jnp.exp, jnp.abs, jnp.square], x),
    ),
    "scans": lambda x: (lax.cummax(x, 1, reverse=True), jnp.cumprod(x, 0), lax.associative_scan(jnp.add, x)),
    "masks": lambda x: ((x > 0) + (x < -1), (x > 0).max(0), jnp.any(x > 1), jnp.nonzero(x > 0, size=5)),
    "batched_indices": jax.vmap(lambda row: row.at[row.argmin()].multiply(row[row.argmax()])),
    "mixed_product": lambda x: lax.dot(
        *(x.astype(jnp.int8), x.T.astype(jnp.int8)), precision="highest", preferred_element_type=jnp.int32
    ),
    "random": lambda x: x + jax.random.uniform(jax.random.key(1), x.shape),
    "constant": lambda x: x + np.arange(x.size).reshape(x.shape),
    "checkpoint": jax.grad(lambda x: jax.checkpoint(jnp.sin)(x).prod()),
    "convolution": lambda x: jnp.convolve(x[0], x[1, :3]),
    "complex": lambda x: jnp.conj(jnp.exp(1j * x)) * (1 + 2j),
    "bytes": lambda x: (x.view(jnp.uint16), x.astype(jnp.float32).view(jnp.int64)),
}


@pytest.mark.parametrize("name", IDIOMS)
def test_idioms(name):
    assert_runs(IDIOMS[name], [np.random.default_rng(0).normal(size=(5, 40))])
