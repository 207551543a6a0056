"""Compile a NumPy function, check its result, and print how much faster it runs."""

import timeit

import numpy as np

import tracejit


def log_density(points, means, widths):
    """The log density of each point under each spherical Gaussian."""
    scaled = (points[:, None, :] - means) / widths[:, None]
    return -0.5 * (scaled**2).sum(axis=2) - points.shape[1] * np.log(widths * np.sqrt(2 * np.pi))


def expectation_step(points, weights, means, widths):
    """Each component's share of each point of a Gaussian mixture, and the mean log likelihood."""
    joint = np.log(weights) + log_density(points, means, widths)
    peak = joint.max(axis=1, keepdims=True)
    shares = np.exp(joint - peak)
    total = shares.sum(axis=1, keepdims=True)
    shares /= total
    return shares, np.mean(peak + np.log(total))


def best_time(function, args):
    return min(timeit.repeat(lambda: function(*args), number=1, repeat=10))


def main():
    rng = np.random.default_rng(0)
    means, widths = rng.normal(0, 3, (16, 3)), rng.uniform(0.5, 2, 16)
    points = rng.choice(means, 50_000) + rng.normal(size=(50_000, 3))
    args = points, rng.dirichlet(np.ones(16)), means, widths

    compiled = tracejit.jit(expectation_step, strict=True)
    for got, want in zip(compiled(*args), expectation_step(*args)):
        np.testing.assert_allclose(got, want, rtol=1e-11, strict=True)
    print("The results match NumPy's.")

    plain, fast = best_time(expectation_step, args), best_time(compiled, args)
    print(f"NumPy {plain * 1e3:.2f} ms, tracejit {fast * 1e3:.2f} ms: {plain / fast:.1f}x speed-up")


if __name__ == "__main__":
    main()
