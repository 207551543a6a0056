"""The loop workloads, rewritten for JAX."""

import jax.numpy as jnp
import numpy as np
from jax import lax

from benchmarks.jax_ports.registry import port


@port()
def cartpole_rollout(start, actions, dt):
    gravity, pole_mass, half_length, total = 9.8, 0.1, 0.5, 1.1
    first = tuple(start.T)

    def step(carry, action):
        (x, x_dot, theta, theta_dot), reward, episodes = carry
        cos, sin = jnp.cos(theta), jnp.sin(theta)
        push = (jnp.where(action == 1, 10.0, -10.0) + pole_mass * half_length * theta_dot**2 * sin) / total
        theta_acc = (gravity * sin - cos * push) / (half_length * (4 / 3 - pole_mass * cos**2 / total))
        x_acc = push - pole_mass * half_length * theta_acc * cos / total
        state = (x + dt * x_dot, x_dot + dt * x_acc, theta + dt * theta_dot, theta_dot + dt * theta_acc)
        done = (jnp.abs(state[0]) > 2.4) | (jnp.abs(state[2]) > 12 * np.pi / 180)
        state = tuple(jnp.where(done, s0, s) for s0, s in zip(first, state))
        return (state, reward + ~done, episodes + done), None

    n = len(start)
    (state, reward, episodes), _ = lax.scan(step, (first, jnp.zeros(n), jnp.zeros(n, jnp.int64)), actions)
    return jnp.stack(state, axis=1), reward, episodes


@port()
def thomas_columns(a, b, c, d):
    def forward(carry, level):
        cp, dp = carry
        ak, bk, ck, dk = level
        denom = bk - ak * cp
        carry = ck / denom, (dk - ak * dp) / denom
        return carry, carry

    def backward(x, level):
        x = level[1] - level[0] * x
        return x, x

    zero = jnp.zeros(d.shape[0], d.dtype)
    _, swept = lax.scan(forward, (zero, zero), (a.T, b.T, c.T, d.T))
    return lax.scan(backward, zero, swept, reverse=True)[1].T


@port(static=(2,))
def escape_time(re, im, max_iter):
    c = re[None, :] + 1j * im[:, None]

    def step(_, carry):
        z, alive, counts = carry
        z = jnp.where(alive, z * z + c, z)
        alive &= z.real**2 + z.imag**2 <= 4.0
        return z, alive, counts + alive

    return lax.fori_loop(
        0, max_iter, step, (jnp.zeros_like(c), jnp.ones(c.shape, bool), jnp.zeros(c.shape, jnp.int32))
    )[2]


@port()
def relax_until_converged(charge, screening, tol, max_iter):
    def unfinished(carry):
        return (carry[1] > tol) & (carry[2] < max_iter)

    def sweep(carry):
        old, _, n_iter = carry
        neighbours = old[2:, 1:-1] + old[:-2, 1:-1] + old[1:-1, 2:] + old[1:-1, :-2]
        phi = jnp.pad((neighbours + charge[1:-1, 1:-1]) / (4 + screening), 1)
        return phi, jnp.max(jnp.abs(phi - old)), n_iter + 1

    phi, _, n_iter = lax.while_loop(unfinished, sweep, (jnp.zeros(charge.shape), jnp.inf, 0))
    return phi, n_iter
