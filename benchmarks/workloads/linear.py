"""Matrix products and linear algebra."""

import numpy as np

from benchmarks.workloads.registry import pick, workload


def gelu(x):
    return 0.5 * x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))


def mlp_forward_inputs(rng, size):
    batch, widths = pick(
        size,
        (24, (20, 48, 48, 10)),
        (500, (100, 200, 150, 10)),
        (10_000, (300, 500, 400, 10)),
        (60_000, (784, 1000, 500, 10)),
    )
    args = [rng.standard_normal((batch, widths[0]), dtype=np.float32)]
    for n_in, n_out in zip(widths, widths[1:]):
        args.append(rng.normal(0, n_in**-0.5, (n_in, n_out)).astype(np.float32))
        args.append(rng.normal(0, 0.1, n_out).astype(np.float32))
    return tuple(args)


@workload(mlp_forward_inputs)
def mlp_forward(x, w1, b1, w2, b2, w3, b3):
    """Log-probabilities from a float32 perceptron with two GELU layers."""
    for w, b in [(w1, b1), (w2, b2)]:
        x = gelu(x @ w + b)
    logits = x @ w3 + b3
    logits -= np.max(logits, axis=1, keepdims=True)
    return logits - np.log(np.sum(np.exp(logits), axis=1, keepdims=True))


def causal_attention_inputs(rng, size):
    batch, seq, dim, heads = pick(size, (2, 14, 24, 3), (4, 90, 96, 6), (5, 400, 384, 12), (8, 1000, 768, 12))
    return (
        rng.standard_normal((batch, seq, dim), dtype=np.float32),
        rng.normal(0, dim**-0.5, (dim, 3 * dim)).astype(np.float32),
        rng.normal(0, dim**-0.5, (dim, dim)).astype(np.float32),
        heads,
    )


@workload(causal_attention_inputs)
def causal_attention(x, w_qkv, w_out, n_heads):
    """Float32 multi-head causal self-attention with a residual connection."""
    batch, seq, dim = x.shape
    head_dim = dim // n_heads
    q, k, v = [
        t.reshape(batch, seq, n_heads, head_dim).transpose(0, 2, 1, 3)
        for t in np.split(x @ w_qkv, 3, axis=-1)
    ]
    scores = q @ k.swapaxes(-1, -2) / head_dim**0.5
    scores = np.where(np.tril(np.ones((seq, seq), dtype=bool)), scores, -np.inf)
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    weights /= weights.sum(axis=-1, keepdims=True)
    mixed = (weights @ v).transpose(0, 2, 1, 3).reshape(batch, seq, dim)
    return x + mixed @ w_out


def logistic_step_inputs(rng, size):
    n, p = pick(size, (500, 12), (55_000, 30), (800_000, 45), (2_000_000, 45))
    X = rng.standard_normal((n, p))
    y = (X @ rng.normal(0, p**-0.5, p) + rng.logistic(size=n) > 0).astype(np.float64)
    return rng.normal(0, 0.1, p), X, y, 0.3, 1e-2


@workload(logistic_step_inputs)
def logistic_step(w, X, y, lr, l2):
    """One gradient step of ridge logistic regression: updates w in place, returns the loss."""
    p = 1 / (1 + np.exp(-X.dot(w)))
    p = np.clip(p, 1e-12, 1 - 1e-12)
    loss = -np.mean(y * np.log(p) + (1 - y) * np.log(1 - p)) + 0.5 * l2 * np.dot(w, w)
    grad = X.T.dot(p - y) / len(y) + l2 * w
    w -= lr * grad
    return loss


def kalman_tracks_inputs(rng, size):
    n = pick(size, 40, 3000, 100_000, 1_500_000)
    root = rng.normal(0, 0.5, (n, 4, 4))
    return (
        rng.normal(0, 5, (n, 4)),
        root @ root.transpose(0, 2, 1) + np.eye(4),
        rng.normal(0, 5, (n, 2)),
        0.1,
        0.05,
        0.4,
    )


@workload(kalman_tracks_inputs)
def kalman_tracks(x, P, z, dt, q, r):
    """Predict and update many constant-velocity Kalman filters at once."""
    F = np.eye(4)
    F[0, 2] = F[1, 3] = dt
    H = np.eye(2, 4)
    x = x @ F.T
    P = F @ P @ F.T + q * np.eye(4)
    S = H @ P @ H.T + r * np.eye(2)
    K = P @ H.T @ np.linalg.inv(S)
    x = x + np.einsum("nij,nj->ni", K, z - x @ H.T)
    P = P - np.einsum("nij,njk->nik", K, H @ P)
    return x, 0.5 * (P + P.transpose(0, 2, 1))
