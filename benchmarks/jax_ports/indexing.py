"""The indexing workloads, rewritten for JAX."""

import jax
import jax.numpy as jnp

from benchmarks.jax_ports.registry import port


@port()
def rotate_image(image, angle, zoom):
    h, w = image.shape
    yy = (jnp.arange(h) - (h - 1) / 2)[:, None]
    xx = (jnp.arange(w) - (w - 1) / 2)[None, :]
    xs = jnp.clip((jnp.cos(angle) * xx - jnp.sin(angle) * yy) / zoom + (w - 1) / 2, 0, w - 1)
    ys = jnp.clip((jnp.sin(angle) * xx + jnp.cos(angle) * yy) / zoom + (h - 1) / 2, 0, h - 1)
    return jax.scipy.ndimage.map_coordinates(image, [ys, xs], order=1, mode="nearest")


@port(static=(3,))
def deposit_charge(pos, charge, box, n_cells):
    dx = box / n_cells
    cell = jnp.floor(pos / dx).astype(jnp.int32)
    frac = pos / dx - cell
    rho = jnp.zeros((n_cells, n_cells))
    for di, wx in enumerate((1 - frac[:, 0], frac[:, 0])):
        for dj, wy in enumerate((1 - frac[:, 1], frac[:, 1])):
            rho = rho.at[(cell[:, 0] + di) % n_cells, (cell[:, 1] + dj) % n_cells].add(charge * wx * wy)
    return rho / dx**2


@port()
def price_bonds(accruals, n_flows, coupon, rating, spreads, tenors, zero_rates):
    times = jnp.cumsum(accruals, axis=1)
    k, last = jnp.arange(accruals.shape[1]), n_flows[:, None] - 1
    cash = jnp.where(k <= last, 100 * coupon[:, None] * accruals, 0.0) + jnp.where(k == last, 100.0, 0.0)
    pv = cash * jnp.exp(-(jnp.interp(times, tenors, zero_rates) + spreads[rating][:, None]) * times)
    price = pv.sum(axis=1)
    return price, (pv * times).sum(axis=1) / price


@port(static=(1,))
def despike(signal, width, n_sigma):
    half, n = width // 2, signal.shape[1]
    padded = jnp.pad(signal, ((0, 0), (half, half)), mode="edge")
    shifted = [padded[:, i : i + n] for i in range(width)]
    mean = sum(shifted) / width
    std = jnp.sqrt(sum((s - mean) ** 2 for s in shifted) / width)
    size = jnp.abs(signal - mean)
    spikes = size > n_sigma * std
    return jnp.where(spikes, mean, signal), spikes.sum(axis=1), jnp.mean(size, where=spikes)
