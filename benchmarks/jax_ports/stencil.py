"""The stencil workloads, rewritten for JAX."""

import jax.numpy as jnp
import numpy as np
from jax import lax

from benchmarks.jax_ports.registry import port


@port(static=(6,), writes=(0,))
def heat_plate(T, source, alpha, dx, dy, dt, n_steps):
    def step(_, T):
        mid = T[1:-1, 1:-1]
        d2x = (T[1:-1, 2:] - 2 * mid + T[1:-1, :-2]) / dx**2
        d2y = (T[2:, 1:-1] - 2 * mid + T[:-2, 1:-1]) / dy**2
        T = T.at[1:-1, 1:-1].set(mid + dt * (alpha * (d2x + d2y) + 0.01 * source[1:-1, 1:-1]))
        T = T.at[:, 0].set(T[:, 1])
        T = T.at[:, -1].set(T[:, -2])
        return T.at[0].set(350.0).at[-1].set(290.0)

    T = lax.fori_loop(0, n_steps, step, T)
    return T, (T,)


@port()
def shallow_water_step(h, u, v, coriolis, dx, dy, dt):
    def ddx(f):
        return (jnp.roll(f, -1, axis=1) - jnp.roll(f, 1, axis=1)) / (2 * dx)

    def ddy(f):
        return (jnp.roll(f, -1, axis=0) - jnp.roll(f, 1, axis=0)) / (2 * dy)

    h_new = h - dt * (ddx(h * u) + ddy(h * v))
    absolute = coriolis[:, None] + (ddx(v) - ddy(u))
    bernoulli = 9.81 * h_new + 0.5 * (u**2 + v**2)
    return h_new, u + dt * (absolute * v - ddx(bernoulli)), v - dt * (absolute * u + ddy(bernoulli))


def filter3x3(image, kernel):
    h, w = image.shape
    padded = jnp.pad(image, 1, mode="reflect")
    return sum(
        kernel[i, j] * padded[i : i + h, j : j + w] for i in range(3) for j in range(3) if kernel[i, j]
    )


@port()
def harris_corners(image, k):
    sobel = np.array([[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]], dtype=np.float32) / 8
    blur = np.array([[1, 2, 1], [2, 4, 2], [1, 2, 1]], dtype=np.float32) / 16
    ix, iy = filter3x3(image, sobel), filter3x3(image, sobel.T)
    sxx, syy, sxy = filter3x3(ix * ix, blur), filter3x3(iy * iy, blur), filter3x3(ix * iy, blur)
    return sxx * syy - sxy**2 - k * (sxx + syy) ** 2


def pad_axis(x, axis, before, after):
    return jnp.pad(x, [(before, after) if a == axis else (0, 0) for a in range(x.ndim)])


@port()
def tracer_advection(c, u, v, wet, dz, dx, dy, kappa):
    def divergence(vel, axis):
        def lo(x):
            return lax.slice_in_dim(x, 0, -1, axis=axis)

        def hi(x):
            return lax.slice_in_dim(x, 1, None, axis=axis)

        d = jnp.diff(c, axis=axis)
        a, b = lo(d), hi(d)
        slope = jnp.where(a * b > 0, jnp.sign(a) * jnp.minimum(jnp.abs(a), jnp.abs(b)), 0.0)
        slope = pad_axis(slope, axis, 1, 1)
        flux = lo(vel) * jnp.where(lo(vel) > 0, lo(c) + 0.5 * lo(slope), hi(c) - 0.5 * hi(slope))
        flux = pad_axis(flux * (lo(wet) & hi(wet)), axis, 0, 1)
        return pad_axis(jnp.diff(flux, axis=axis), axis, 1, 0)

    vertical = pad_axis(kappa * jnp.diff(c, axis=2) / (0.5 * (dz[1:] + dz[:-1])) * wet[..., 1:], 2, 1, 1)
    return (jnp.diff(vertical, axis=2) / dz - divergence(u, 0) / dx - divergence(v, 1) / dy) * wet
