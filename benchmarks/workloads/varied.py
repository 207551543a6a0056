"""Short programs that each lean on one thing: layouts, short axes, small types, chains of steps."""

import numpy as np

from benchmarks.workloads.registry import pick, workload


def square_inputs(rng, size):
    n = pick(size, 45, 400, 2500, 7000)
    return (rng.normal(size=(n, n)),)


@workload(square_inputs)
def symmetric_part(a):
    """The symmetric and antisymmetric parts of a matrix."""
    return (a + a.T) / 2, np.ascontiguousarray((a - a.T) / 2)


def channels_inputs(rng, size):
    return (
        rng.random(
            pick(size, (2, 8, 8, 16), (8, 28, 28, 32), (32, 56, 56, 64), (32, 56, 56, 512)), dtype=np.float32
        ),
    )


@workload(channels_inputs)
def normalise_to_planes(images):
    """Normalise each channel of a batch, and move the channels to the front."""
    scaled = (images - images.mean(axis=(0, 1, 2))) / np.sqrt(images.var(axis=(0, 1, 2)) + 1e-5)
    return scaled.transpose(0, 3, 1, 2).copy()


@workload(channels_inputs)
def max_pool(images):
    """The largest of each two-by-two square, after a ReLU."""
    n, h, w, c = images.shape
    return np.maximum(images - 0.5, 0).reshape(n, h // 2, 2, w // 2, 2, c).max(axis=(2, 4))


def logits_inputs(rng, size):
    rows, classes = pick(size, (64, 10), (2000, 100), (8000, 1000), (64_000, 1000))
    return rng.standard_normal((rows, classes), dtype=np.float32), rng.integers(0, classes, rows)


@workload(logits_inputs)
def cross_entropy(logits, labels):
    """The mean loss, the accuracy and the gradient of a softmax classifier."""
    rows = np.arange(len(labels))
    shifted = logits - logits.max(axis=1, keepdims=True)
    log_p = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    gradient = np.exp(log_p)
    gradient[rows, labels] -= 1
    return -log_p[rows, labels].mean(), (logits.argmax(axis=1) == labels).mean(), gradient


def life_inputs(rng, size):
    side, steps = pick(size, (40, 5), (300, 20), (2000, 20), (10_000, 10))
    return (rng.random((side, side)) < 0.3).astype(np.uint8), steps


@workload(life_inputs)
def life(board, steps):
    """Conway's game on a torus."""
    for _ in range(steps):
        near = sum(np.roll(board, (i, j), (0, 1)) for i in (-1, 0, 1) for j in (-1, 0, 1)) - board
        board = ((near == 3) | ((board == 1) & (near == 2))).astype(np.uint8)
    return board


def wave_inputs(rng, size):
    side, steps = pick(size, (12, 6), (48, 20), (160, 20), (320, 10))
    return rng.normal(size=(side,) * 3), rng.uniform(0.05, 0.1, (side,) * 3), steps


@workload(wave_inputs)
def wave(start, speed, steps):
    """Leapfrog steps of the wave equation in a cube."""
    old, now = start.copy(), start.copy()
    inner = np.s_[1:-1, 1:-1, 1:-1]
    for _ in range(steps):
        around = now[2:, 1:-1, 1:-1] + now[:-2, 1:-1, 1:-1] + now[1:-1, 2:, 1:-1] + now[1:-1, :-2, 1:-1]
        around += now[1:-1, 1:-1, 2:] + now[1:-1, 1:-1, :-2]
        old[inner] = 2 * now[inner] - old[inner] + speed[inner] * (around - 6 * now[inner])
        old, now = now, old
    return now


def blend_inputs(rng, size):
    shape = pick(size, (24, 32), (240, 320), (1440, 1920), (6000, 8000))
    return rng.integers(0, 256, (*shape, 4), dtype=np.uint8), rng.integers(
        0, 256, (*shape, 3), dtype=np.uint8
    )


@workload(blend_inputs)
def alpha_blend(top, bottom):
    """Lay an RGBA image over an RGB one, in integers."""
    alpha = top[..., 3:].astype(np.uint16)
    return ((top[..., :3] * alpha + bottom * (255 - alpha) + 127) // 255).astype(np.uint8)


def triangles_inputs(rng, size):
    n = pick(size, 200, 20_000, 700_000, 8_000_000)
    return rng.normal(size=(n // 2, 3)), rng.integers(0, n // 2, (n, 3))


@workload(triangles_inputs)
def face_normals(vertices, faces):
    """The unit normal of each triangle of a mesh, and the total area."""
    a, b, c = (vertices[faces[:, corner]] for corner in range(3))
    normal = np.cross(b - a, c - a)
    length = np.linalg.norm(normal, axis=1, keepdims=True)
    return normal / np.maximum(length, 1e-12), length.sum() / 2


def places_inputs(rng, size):
    n, m = pick(size, (40, 30), (500, 300), (3000, 1500), (30_000, 1500))
    return rng.uniform(-1.5, 1.5, (n, 2)), rng.uniform(-1.5, 1.5, (m, 2))


@workload(places_inputs)
def nearest_station(places, stations):
    """The nearest station to each place on a sphere, and how far it is."""
    lat, lon = places[:, :1], places[:, 1:]
    h = np.sin((stations[:, 0] - lat) / 2) ** 2
    h += np.cos(lat) * np.cos(stations[:, 0]) * np.sin((stations[:, 1] - lon) / 2) ** 2
    distance = 2 * 6371 * np.arcsin(np.sqrt(h))
    return distance.argmin(axis=1), distance.min(axis=1)


def prices_inputs(rng, size):
    days, assets = pick(size, (120, 8), (2500, 60), (10_000, 500), (10_000, 4000))
    return (100 * np.exp(np.cumsum(rng.normal(0, 0.01, (days, assets)), axis=0)),)


@workload(prices_inputs)
def drawdowns(prices):
    """The worst fall from a peak, and the Sharpe ratio, of each asset."""
    returns = np.diff(np.log(prices), axis=0)
    worst = (1 - prices / np.maximum.accumulate(prices, axis=0)).max(axis=0)
    return worst, returns.mean(axis=0) / returns.std(axis=0) * np.sqrt(252)


def optimiser_inputs(rng, size):
    n = pick(size, 1000, 100_000, 4_000_000, 40_000_000)
    weights, gradient, mean = rng.standard_normal((3, n), dtype=np.float32)
    return weights, gradient, mean, rng.random(n, dtype=np.float32), 1e-3


@workload(optimiser_inputs)
def adam_step(weights, gradient, mean, square, rate):
    """One update of Adam, in place, with the gradient clipped to unit length."""
    gradient = gradient / max(np.sqrt((gradient**2).sum()), 1.0)
    mean *= 0.9
    mean += 0.1 * gradient
    square[:] = 0.999 * square + 0.001 * gradient**2
    weights -= rate * mean / (np.sqrt(square) + 1e-8)


def stamps_inputs(rng, size):
    return rng.integers(0, 2**31, pick(size, 2000, 100_000, 4_000_000, 40_000_000)), 86_400, 900


@workload(stamps_inputs)
def time_slots(stamps, day, slot):
    """The weekday and the slot within the day of each time stamp."""
    days, seconds = np.divmod(stamps, day)
    return (days + 3) % 7, seconds // slot
