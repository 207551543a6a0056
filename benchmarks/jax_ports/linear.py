"""The linear workloads, rewritten for JAX."""

import jax
import jax.numpy as jnp

from benchmarks.jax_ports.registry import port


@port()
def mlp_forward(x, w1, b1, w2, b2, w3, b3):
    x = jax.nn.gelu(x @ w1 + b1)
    x = jax.nn.gelu(x @ w2 + b2)
    return jax.nn.log_softmax(x @ w3 + b3, axis=1)


@port(static=(3,))
def causal_attention(x, w_qkv, w_out, n_heads):
    batch, seq, dim = x.shape
    q, k, v = [
        t.reshape(batch, seq, n_heads, -1).transpose(0, 2, 1, 3) for t in jnp.split(x @ w_qkv, 3, axis=-1)
    ]
    scores = jnp.einsum("bhqd,bhkd->bhqk", q, k) / (dim // n_heads) ** 0.5
    weights = jax.nn.softmax(jnp.where(jnp.tri(seq, dtype=bool), scores, -jnp.inf), axis=-1)
    return x + (weights @ v).transpose(0, 2, 1, 3).reshape(batch, seq, dim) @ w_out


@port(writes=(0,))
def logistic_step(w, X, y, lr, l2):
    p = jnp.clip(jax.nn.sigmoid(X @ w), 1e-12, 1 - 1e-12)
    loss = -jnp.mean(y * jnp.log(p) + (1 - y) * jnp.log(1 - p)) + 0.5 * l2 * (w @ w)
    return loss, (w - lr * ((p - y) @ X / len(y) + l2 * w),)


@port()
def kalman_tracks(x, P, z, dt, q, r):
    F = jnp.eye(4) + dt * jnp.eye(4, k=2)
    H = jnp.eye(2, 4)

    def one(x, P, z):
        x = F @ x
        P = F @ P @ F.T + q * jnp.eye(4)
        K = P @ H.T @ jnp.linalg.inv(H @ P @ H.T + r * jnp.eye(2))
        P = P - K @ (H @ P)
        return x + K @ (z - H @ x), 0.5 * (P + P.T)

    return jax.vmap(one)(x, P, z)
