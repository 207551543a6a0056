"""Python loops round array operations."""

import numpy as np

from benchmarks.workloads.registry import pick, workload


def cartpole_step(state, action, dt):
    gravity, cart_mass, pole_mass, half_length = 9.8, 1.0, 0.1, 0.5
    total = cart_mass + pole_mass
    x, x_dot, theta, theta_dot = state.T
    force = np.where(action == 1, 10.0, -10.0)
    cos, sin = np.cos(theta), np.sin(theta)
    push = (force + pole_mass * half_length * theta_dot**2 * sin) / total
    theta_acc = (gravity * sin - cos * push) / (half_length * (4 / 3 - pole_mass * cos**2 / total))
    x_acc = push - pole_mass * half_length * theta_acc * cos / total
    return np.stack(
        [x + dt * x_dot, x_dot + dt * x_acc, theta + dt * theta_dot, theta_dot + dt * theta_acc], axis=1
    )


def cartpole_rollout_inputs(rng, size):
    carts, steps = pick(size, (2048, 10), (2048, 50), (2048, 1000), (300_000, 100))
    return rng.uniform(-0.05, 0.05, (carts, 4)), rng.integers(0, 2, (steps, carts)), 0.02


@workload(cartpole_rollout_inputs)
def cartpole_rollout(start, actions, dt):
    """Step cart-pole environments through given actions, restarting those that fall."""
    state = start.copy()
    reward = np.zeros(len(start))
    episodes = np.zeros(len(start), dtype=np.int64)
    for action in actions:
        state = cartpole_step(state, action, dt)
        done = (np.abs(state[:, 0]) > 2.4) | (np.abs(state[:, 2]) > 12 * np.pi / 180)
        reward += ~done
        episodes += done
        state[done] = start[done]
    return state, reward, episodes


def thomas_columns_inputs(rng, size):
    shape = pick(size, (60, 25), (2500, 60), (40_000, 90), (200_000, 90))
    lower, upper = -rng.uniform(0.1, 1, shape), -rng.uniform(0.1, 1, shape)
    return lower, 1 - lower - upper, upper, rng.normal(10, 3, shape)


@workload(thomas_columns_inputs)
def thomas_columns(a, b, c, d):
    """Solve one tridiagonal system per water column with the Thomas algorithm."""
    nz = d.shape[1]
    cp = np.zeros_like(d)
    dp = np.zeros_like(d)
    cp[:, 0] = c[:, 0] / b[:, 0]
    dp[:, 0] = d[:, 0] / b[:, 0]
    for k in range(1, nz):
        denom = b[:, k] - a[:, k] * cp[:, k - 1]
        cp[:, k] = c[:, k] / denom
        dp[:, k] = (d[:, k] - a[:, k] * dp[:, k - 1]) / denom
    x = np.empty_like(d)
    x[:, -1] = dp[:, -1]
    for k in range(nz - 2, -1, -1):
        x[:, k] = dp[:, k] - cp[:, k] * x[:, k + 1]
    return x


def escape_time_inputs(rng, size):
    nx, ny, iterations = pick(size, (45, 30, 20), (150, 110, 30), (750, 560, 50), (3000, 2000, 50))
    shift = rng.uniform(0, 1e-3)
    return np.linspace(-1.9, 0.7, nx) + shift, np.linspace(-1.15, 1.2, ny) + shift, iterations


@workload(escape_time_inputs)
def escape_time(re, im, max_iter):
    """Mandelbrot iteration counts, updating only the points still inside."""
    c = re[None, :] + 1j * im[:, None]
    z = np.zeros_like(c)
    counts = np.zeros(c.shape, dtype=np.int32)
    alive = np.ones(c.shape, dtype=bool)
    for _ in range(max_iter):
        z[alive] = z[alive] * z[alive] + c[alive]
        alive &= np.abs(z) <= 2.0
        counts[alive] += 1
    return counts


def relax_until_converged_inputs(rng, size):
    shape, screening = pick(size, ((18, 22), 1.0), ((70, 90), 0.5), ((190, 230), 0.08), ((1900, 2300), 0.5))
    return rng.normal(1, 1, shape), screening, 1e-7, 5000


@workload(relax_until_converged_inputs)
def relax_until_converged(charge, screening, tol, max_iter):
    """Jacobi iteration for a screened Poisson equation until the update falls below a tolerance."""
    phi = np.zeros(charge.shape)
    change = np.inf
    n_iter = 0
    while change > tol and n_iter < max_iter:
        old = phi.copy()
        neighbours = old[2:, 1:-1] + old[:-2, 1:-1] + old[1:-1, 2:] + old[1:-1, :-2]
        phi[1:-1, 1:-1] = (neighbours + charge[1:-1, 1:-1]) / (4 + screening)
        change = np.max(np.abs(phi - old))
        n_iter += 1
    return phi, n_iter
