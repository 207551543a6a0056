"""The elementwise workloads, rewritten for JAX."""

import jax.numpy as jnp
import numpy as np

from benchmarks.jax_ports.registry import port


def norm_pdf(x):
    return jnp.exp(-0.5 * x**2) / np.sqrt(2 * np.pi)


def norm_cdf(x):
    t = 1.0 / (1.0 + 0.2316419 * jnp.abs(x))
    poly = t * (0.319381530 + t * (-0.356563782 + t * (1.781477937 + t * (-1.821255978 + t * 1.330274429))))
    tail = norm_pdf(x) * poly
    return jnp.where(x >= 0, 1.0 - tail, tail)


@port()
def black_scholes(spot, strike, expiry, vol, is_call, rate, dividend=0.0):
    sqrt_t = jnp.sqrt(expiry)
    d1 = (jnp.log(spot / strike) + (rate - dividend + 0.5 * vol**2) * expiry) / (vol * sqrt_t)
    d2 = d1 - vol * sqrt_t
    carry = jnp.exp(-dividend * expiry)
    sign = jnp.where(is_call, 1.0, -1.0)
    delta = sign * carry * norm_cdf(sign * d1)
    price = spot * delta - sign * strike * jnp.exp(-rate * expiry) * norm_cdf(sign * d2)
    return price, delta, spot * carry * norm_pdf(d1) * sqrt_t


@port()
def moist_thermodynamics(temp, q, levels):
    p = levels[:, None, None]
    tc = temp - 273.15
    water = 611.2 * jnp.exp(17.67 * tc / (tc + 243.5))
    ice = 611.2 * jnp.exp(22.46 * tc / (tc + 272.62))
    liquid = ((tc + 23.0) / 23.0) ** 2
    e_sat = jnp.where(tc >= 0, water, jnp.where(tc <= -23, ice, liquid * water + (1 - liquid) * ice))
    mixing = q / (1 - q)
    e = p * mixing / (0.622 + mixing)
    rh = jnp.clip(e / e_sat, 0.0, 1.0)
    t_lcl = 2840.0 / (3.5 * jnp.log(temp) - jnp.log(e / 100) - 4.805) + 55.0
    theta = temp * (1e5 / p) ** (0.2854 * (1 - 0.28 * mixing))
    theta_e = theta * jnp.exp((3376.0 / t_lcl - 2.54) * mixing * (1 + 0.81 * mixing))
    return rh, theta_e, jnp.where(rh < 0.6, 0.0, 0.5 * (1 + jnp.tanh((rh - 0.85) / 0.06)))


def mix64(h):
    h = (h ^ (h >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    h = (h ^ (h >> 27)) * np.uint64(0x94D049BB133111EB)
    return h ^ (h >> 31)


@port(static=(3,))
def hash_feature_cross(user_id, item_id, seed, n_buckets):
    h = mix64(user_id.astype(jnp.uint64) + jnp.uint64(seed))
    h = mix64(h ^ (item_id.astype(jnp.uint64) * np.uint64(0x9E3779B97F4A7C15)))
    return (h % np.uint64(n_buckets)).astype(jnp.int32), 1 - 2 * (h >> 63).astype(jnp.int8)


@port()
def srgb_to_lab(image):
    rgb = image.astype(jnp.float32) / 255
    rgb = jnp.where(rgb > 0.04045, ((rgb + 0.055) / 1.055) ** 2.4, rgb / 12.92)
    r, g, b = rgb[..., 0], rgb[..., 1], rgb[..., 2]

    def f(t):
        return jnp.where(t > 0.008856, jnp.cbrt(t), 7.787 * t + 16 / 116)

    fx = f((0.4124 * r + 0.3576 * g + 0.1805 * b) / 0.95047)
    fy = f(0.2126 * r + 0.7152 * g + 0.0722 * b)
    fz = f((0.0193 * r + 0.1192 * g + 0.9505 * b) / 1.08883)
    return jnp.stack([116 * fy - 16, 500 * (fx - fy), 200 * (fy - fz)], axis=-1)
