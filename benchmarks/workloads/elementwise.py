"""Long chains of elementwise operations."""

import numpy as np

from benchmarks.workloads.registry import pick, workload


def norm_pdf(x):
    return np.exp(-0.5 * x**2) / np.sqrt(2 * np.pi)


def norm_cdf(x):
    # Abramowitz & Stegun 26.2.17
    t = 1.0 / (1.0 + 0.2316419 * np.abs(x))
    poly = t * (0.319381530 + t * (-0.356563782 + t * (1.781477937 + t * (-1.821255978 + t * 1.330274429))))
    tail = norm_pdf(x) * poly
    return np.where(x >= 0, 1.0 - tail, tail)


def black_scholes_inputs(rng, size):
    n = pick(size, 1000, 35_000, 800_000, 12_000_000)
    return (
        rng.uniform(60, 140, n),
        rng.uniform(70, 130, n),
        rng.uniform(0.05, 3, n),
        rng.uniform(0.1, 0.6, n),
        rng.random(n) < 0.5,
        0.03,
        0.01,
    )


@workload(black_scholes_inputs)
def black_scholes(spot, strike, expiry, vol, is_call, rate, dividend=0.0):
    """Price, delta and vega of a book of European options."""
    spot = np.asarray(spot, dtype=float)
    strike = np.asarray(strike, dtype=float)
    sqrt_t = np.sqrt(expiry)
    d1 = (np.log(spot / strike) + (rate - dividend + 0.5 * vol**2) * expiry) / (vol * sqrt_t)
    d2 = d1 - vol * sqrt_t
    carry = np.exp(-dividend * expiry)
    discount = np.exp(-rate * expiry)
    sign = np.where(is_call, 1.0, -1.0)
    price = sign * (spot * carry * norm_cdf(sign * d1) - strike * discount * norm_cdf(sign * d2))
    delta = sign * carry * norm_cdf(sign * d1)
    vega = spot * carry * norm_pdf(d1) * sqrt_t
    return price, delta, vega


T_FREEZE = 273.15
EPSILON = 0.622


def saturation_vapour_pressure(temp):
    tc = temp - T_FREEZE
    water = 611.2 * np.exp(17.67 * tc / (tc + 243.5))
    ice = 611.2 * np.exp(22.46 * tc / (tc + 272.62))
    liquid = ((tc + 23.0) / 23.0) ** 2
    return np.where(tc >= 0, water, np.where(tc <= -23, ice, liquid * water + (1 - liquid) * ice))


def moist_thermodynamics_inputs(rng, size):
    shape = pick(size, (5, 12, 20), (17, 45, 70), (37, 181, 300), (37, 721, 720))
    levels = np.linspace(100_000, 25_000, shape[0])
    temp = np.linspace(295, 225, shape[0])[:, None, None] + rng.normal(0, 5, shape)
    q = np.geomspace(1e-2, 1e-4, shape[0])[:, None, None] * rng.uniform(0.2, 1.2, shape)
    return temp, q, levels


@workload(moist_thermodynamics_inputs)
def moist_thermodynamics(temp, q, levels):
    """Relative humidity, equivalent potential temperature and cloud fraction on pressure levels."""
    p = levels[:, np.newaxis, np.newaxis]
    mixing = q / (1 - q)
    e = p * mixing / (EPSILON + mixing)
    rh = np.clip(e / saturation_vapour_pressure(temp), 0.0, 1.0)
    t_lcl = 2840.0 / (3.5 * np.log(temp) - np.log(e / 100) - 4.805) + 55.0
    theta = temp * (1e5 / p) ** (0.2854 * (1 - 0.28 * mixing))
    theta_e = theta * np.exp((3376.0 / t_lcl - 2.54) * mixing * (1 + 0.81 * mixing))
    cloud = 0.5 * (1 + np.tanh((rh - 0.85) / 0.06))
    cloud[rh < 0.6] = 0.0
    return rh, theta_e, cloud


def mix64(h):
    h = h ^ (h >> np.uint64(30))
    h *= np.uint64(0xBF58476D1CE4E5B9)
    h ^= h >> np.uint64(27)
    h *= np.uint64(0x94D049BB133111EB)
    return h ^ (h >> np.uint64(31))


def hash_feature_cross_inputs(rng, size):
    n = pick(size, 3000, 200_000, 4_500_000, 45_000_000)
    return rng.integers(0, 10**12, n), rng.integers(0, 10**6, n, dtype=np.int32), 20240229, 1_000_003


@workload(hash_feature_cross_inputs)
def hash_feature_cross(user_id, item_id, seed, n_buckets):
    """Signed feature hashing of (user, item) pairs with a 64-bit mixer."""
    h = mix64(user_id.astype(np.uint64) + np.uint64(seed))
    h = mix64(h ^ (item_id.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)))
    bucket = (h % np.uint64(n_buckets)).astype(np.int32)
    sign = 1 - 2 * (h >> np.uint64(63)).astype(np.int8)
    return bucket, sign


def srgb_to_lab_inputs(rng, size):
    h, w = pick(size, (30, 40), (240, 320), (1080, 1920), (4320, 7680))
    return (rng.integers(0, 256, (h, w, 3), dtype=np.uint8),)


@workload(srgb_to_lab_inputs)
def srgb_to_lab(image):
    """Convert an 8-bit sRGB image to float32 CIE L*a*b* (D65)."""
    rgb = np.asarray(image).astype(np.float32) / 255
    rgb = np.where(rgb > 0.04045, ((rgb + 0.055) / 1.055) ** 2.4, rgb / 12.92)
    r, g, b = rgb[..., 0], rgb[..., 1], rgb[..., 2]
    x = (0.4124 * r + 0.3576 * g + 0.1805 * b) / 0.95047
    y = 0.2126 * r + 0.7152 * g + 0.0722 * b
    z = (0.0193 * r + 0.1192 * g + 0.9505 * b) / 1.08883

    def f(t):
        return np.where(t > 0.008856, np.cbrt(t), 7.787 * t + 16 / 116)

    fx, fy, fz = f(x), f(y), f(z)
    lab = np.empty_like(rgb)
    lab[..., 0] = 116 * fy - 16
    lab[..., 1] = 500 * (fx - fy)
    lab[..., 2] = 200 * (fy - fz)
    return lab
