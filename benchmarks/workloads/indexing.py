"""Gathers, scatters, masks and windows."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks.workloads.registry import pick, workload


def rotate_image_inputs(rng, size):
    return rng.random(pick(size, (30, 44), (220, 300), (1080, 1440), (4320, 5760))), 0.3, 1.1


@workload(rotate_image_inputs)
def rotate_image(image, angle, zoom):
    """Rotate and zoom an image about its centre with bilinear sampling and clamped edges."""
    h, w = image.shape
    yy, xx = np.meshgrid(np.arange(h) - (h - 1) / 2, np.arange(w) - (w - 1) / 2, indexing="ij")
    xs = np.clip((np.cos(angle) * xx - np.sin(angle) * yy) / zoom + (w - 1) / 2, 0, w - 1)
    ys = np.clip((np.sin(angle) * xx + np.cos(angle) * yy) / zoom + (h - 1) / 2, 0, h - 1)
    x0 = np.floor(xs).astype(int)
    y0 = np.floor(ys).astype(int)
    x1 = np.minimum(x0 + 1, w - 1)
    y1 = np.minimum(y0 + 1, h - 1)
    fx, fy = xs - x0, ys - y0
    top = image[y0, x0] * (1 - fx) + image[y0, x1] * fx
    bottom = image[y1, x0] * (1 - fx) + image[y1, x1] * fx
    return top * (1 - fy) + bottom * fy


def deposit_charge_inputs(rng, size):
    n, cells = pick(size, (700, 12), (30_000, 90), (1_000_000, 300), (10_000_000, 1000))
    return rng.uniform(0, 25.0, (n, 2)), rng.uniform(0.5, 1.5, n), 25.0, cells


@workload(deposit_charge_inputs)
def deposit_charge(pos, charge, box, n_cells):
    """Cloud-in-cell deposition of particles on a periodic 2-D grid."""
    dx = box / n_cells
    cell = np.floor(pos / dx).astype(np.int64)
    frac = pos / dx - cell
    rho = np.zeros((n_cells, n_cells))
    for di, wx in enumerate((1 - frac[:, 0], frac[:, 0])):
        for dj, wy in enumerate((1 - frac[:, 1], frac[:, 1])):
            np.add.at(rho, ((cell[:, 0] + di) % n_cells, (cell[:, 1] + dj) % n_cells), charge * wx * wy)
    return rho / dx**2


def price_bonds_inputs(rng, size):
    n, flows = pick(size, (60, 20), (2500, 40), (60_000, 60), (600_000, 60))
    tenors = np.array([0.08, 0.25, 0.5, 1, 2, 3, 5, 7, 10, 15, 20, 30])
    zero_rates = 0.02 + 0.02 * (1 - np.exp(-tenors / 5)) + rng.normal(0, 5e-4, tenors.size)
    return (
        rng.uniform(0.48, 0.52, (n, flows)),
        rng.integers(1, flows + 1, n),
        rng.uniform(0.01, 0.07, n),
        rng.integers(0, 5, n),
        np.array([0.0, 0.002, 0.006, 0.015, 0.04]),
        tenors,
        zero_rates,
    )


@workload(price_bonds_inputs)
def price_bonds(accruals, n_flows, coupon, rating, spreads, tenors, zero_rates):
    """Present value and duration of coupon bonds off an interpolated zero curve."""
    n, max_flows = accruals.shape
    times = np.cumsum(accruals, axis=1)
    cash = 100 * coupon[:, None] * accruals
    cash[np.arange(max_flows) >= n_flows[:, None]] = 0.0
    cash[np.arange(n), n_flows - 1] += 100.0
    rates = np.interp(times, tenors, zero_rates) + spreads[rating][:, None]
    pv = cash * np.exp(-rates * times)
    price = pv.sum(axis=1)
    return price, (pv * times).sum(axis=1) / price


def despike_inputs(rng, size):
    channels, n = pick(size, (2, 400), (6, 6000), (12, 90_000), (64, 150_000))
    signal = np.sin(np.arange(n) / 40) + rng.normal(0, 0.1, (channels, n))
    signal[rng.random((channels, n)) < 0.01] += 5.0
    signal[:, n // 3] += 8.0
    return signal, 15, 3.0


@workload(despike_inputs)
def despike(signal, width, n_sigma):
    """Replace outliers by their moving average; also count them and give their mean size."""
    half = width // 2
    windows = sliding_window_view(np.pad(signal, ((0, 0), (half, half)), mode="edge"), width, axis=1)
    mean = windows.mean(axis=-1)
    spikes = np.abs(signal - mean) > n_sigma * windows.std(axis=-1)
    clean = signal.copy()
    clean[spikes] = mean[spikes]
    return clean, np.count_nonzero(spikes, axis=1), np.abs(signal[spikes] - mean[spikes]).mean()
