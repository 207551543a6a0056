"""Stencils: shifted slices, rolls and padding."""

import numpy as np

from benchmarks.workloads.registry import pick, workload


def heat_plate_inputs(rng, size):
    ny, nx, steps = pick(size, (30, 42, 4), (130, 170, 20), (600, 750, 40), (3000, 3500, 20))
    return rng.uniform(280, 320, (ny, nx)), rng.uniform(0, 2, (ny, nx)), 1.1e-4, 0.01, 0.012, 0.2, steps


@workload(heat_plate_inputs)
def heat_plate(T, source, alpha, dx, dy, dt, n_steps):
    """Explicit heat equation, in place, with two fixed and two insulated edges."""
    for _ in range(n_steps):
        d2x = (T[1:-1, 2:] - 2 * T[1:-1, 1:-1] + T[1:-1, :-2]) / dx**2
        d2y = (T[2:, 1:-1] - 2 * T[1:-1, 1:-1] + T[:-2, 1:-1]) / dy**2
        T[1:-1, 1:-1] += dt * (alpha * (d2x + d2y) + 0.01 * source[1:-1, 1:-1])
        T[:, 0] = T[:, 1]
        T[:, -1] = T[:, -2]
        T[0, :] = 350.0
        T[-1, :] = 290.0
    return T


def ddx(f, dx):
    return (np.roll(f, -1, axis=1) - np.roll(f, 1, axis=1)) / (2 * dx)


def ddy(f, dy):
    return (np.roll(f, -1, axis=0) - np.roll(f, 1, axis=0)) / (2 * dy)


def shallow_water_step_inputs(rng, size):
    shape = pick(size, (20, 36), (180, 360), (900, 1800), (3000, 6000))
    coriolis = 1e-4 + 2e-5 * np.linspace(-1, 1, shape[0])
    return (
        100 + rng.normal(0, 0.5, shape),
        rng.normal(0, 0.3, shape),
        rng.normal(0, 0.3, shape),
        coriolis,
        5e3,
        4e3,
        20.0,
    )


@workload(shallow_water_step_inputs)
def shallow_water_step(h, u, v, coriolis, dx, dy, dt):
    """One forward-backward step of the rotating shallow-water equations on a periodic grid."""
    g = 9.81
    f = coriolis[:, None]
    h_new = h - dt * (ddx(h * u, dx) + ddy(h * v, dy))
    vorticity = ddx(v, dx) - ddy(u, dy)
    bernoulli = g * h_new + 0.5 * (u**2 + v**2)
    u_new = u + dt * ((f + vorticity) * v - ddx(bernoulli, dx))
    v_new = v - dt * ((f + vorticity) * u + ddy(bernoulli, dy))
    return h_new, u_new, v_new


def filter3x3(image, kernel):
    h, w = image.shape
    padded = np.pad(image, 1, mode="reflect")
    out = np.zeros_like(image)
    for i in range(3):
        for j in range(3):
            out += kernel[i, j] * padded[i : i + h, j : j + w]
    return out


def harris_corners_inputs(rng, size):
    return rng.random(pick(size, (24, 36), (300, 400), (1500, 2000), (6000, 8000)), dtype=np.float32), 0.05


@workload(harris_corners_inputs)
def harris_corners(image, k):
    """Harris corner response of a float32 grey image."""
    sobel = np.array([[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]], dtype=np.float32) / 8
    blur = np.array([[1, 2, 1], [2, 4, 2], [1, 2, 1]], dtype=np.float32) / 16
    ix = filter3x3(image, sobel)
    iy = filter3x3(image, sobel.T)
    sxx = filter3x3(ix * ix, blur)
    syy = filter3x3(iy * iy, blur)
    sxy = filter3x3(ix * iy, blur)
    return sxx * syy - sxy**2 - k * (sxx + syy) ** 2


def minmod(a, b):
    return np.where(a * b > 0, np.sign(a) * np.minimum(np.abs(a), np.abs(b)), 0.0)


def tracer_advection_inputs(rng, size):
    shape = nx, ny, nz = pick(size, (12, 10, 7), (60, 45, 20), (220, 180, 45), (720, 540, 45))
    depth = rng.integers(nz // 2, nz + 1, (nx, ny))
    wet = np.arange(nz) < depth[:, :, None]
    return (
        rng.normal(35, 1, shape),
        rng.normal(0, 0.2, shape),
        rng.normal(0, 0.2, shape),
        wet,
        np.linspace(5, 200, nz),
        2e4,
        2.5e4,
        1e-3,
    )


@workload(tracer_advection_inputs)
def tracer_advection(c, u, v, wet, dz, dx, dy, kappa):
    """Tendency of an ocean tracer: slope-limited upwind advection plus vertical diffusion."""
    slope_x = np.zeros_like(c)
    slope_y = np.zeros_like(c)
    slope_x[1:-1] = minmod(c[1:-1] - c[:-2], c[2:] - c[1:-1])
    slope_y[:, 1:-1] = minmod(c[:, 1:-1] - c[:, :-2], c[:, 2:] - c[:, 1:-1])

    east = np.zeros_like(c)
    north = np.zeros_like(c)
    east[:-1] = u[:-1] * np.where(u[:-1] > 0, c[:-1] + 0.5 * slope_x[:-1], c[1:] - 0.5 * slope_x[1:])
    north[:, :-1] = v[:, :-1] * np.where(
        v[:, :-1] > 0, c[:, :-1] + 0.5 * slope_y[:, :-1], c[:, 1:] - 0.5 * slope_y[:, 1:]
    )
    east[:-1] *= wet[:-1] & wet[1:]
    north[:, :-1] *= wet[:, :-1] & wet[:, 1:]

    vertical = np.zeros(c.shape[:2] + (c.shape[2] + 1,))
    vertical[..., 1:-1] = kappa * np.diff(c, axis=2) / (0.5 * (dz[1:] + dz[:-1])) * wet[..., 1:]

    tendency = np.diff(vertical, axis=2) / dz
    tendency[1:] -= (east[1:] - east[:-1]) / dx
    tendency[:, 1:] -= (north[:, 1:] - north[:, :-1]) / dy
    return tendency * wet
