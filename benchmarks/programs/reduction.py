"""Sums, extremes and the elementwise work around them."""

import numpy as np

from benchmarks.catalogue import program, single


@program("statistics", (37, 20_000, 6_000_000), lambda r, n: tuple(r.random((3, n))), streaming=True)
def weighted_rmse(predicted, observed, weight):
    return np.sqrt(np.sum(weight * (predicted - observed) ** 2) / np.sum(weight))


@program("physics", (37, 10_000, 5_000_000), lambda r, n: (r.random(n), r.random((n, 3))), streaming=True)
def kinetic_energy(mass, velocity):
    return 0.5 * np.sum(mass * np.sum(velocity**2, axis=1))


@program("neural networks", (5, 64, 10_000), lambda r, n: (8 * single(r, n, 1000),))
def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


@program("neural networks", (5, 64, 12_000), lambda r, n: (single(r, n, 768), *single(r, 2, 768)))
def layer_norm(x, gain, bias):
    mean = x.mean(axis=-1, keepdims=True)
    variance = x.var(axis=-1, keepdims=True)
    return gain * (x - mean) / np.sqrt(variance + 1e-5) + bias


@program("statistics", (11, 500, 80_000), lambda r, n: (r.random((n, 64)),))
def standardise_columns(table):
    return (table - table.mean(axis=0)) / table.std(axis=0)


@program(
    "statistics",
    (11, 500, 1_000_000),
    lambda r, n: (r.random((n, 4)), r.random((8, 4))),
    operations=lambda n: n * 8 * 12,
)
def nearest_neighbour(points, sites):
    squared = ((points[:, None, :] - sites[None, :, :]) ** 2).sum(axis=2)
    return squared.argmin(axis=1), np.sqrt(squared.min(axis=1))


def mixture(random, n):
    return random.uniform(-3, 3, n), np.linspace(-2, 2, 3), random.uniform(0.5, 1, 3), np.full(3, 1 / 3)


@program("statistics", (37, 5_000, 4_500_000), mixture)
def mixture_log_likelihood(x, mean, sigma, weight):
    z = (x[:, None] - mean) / sigma
    log_density = np.log(weight / (sigma * np.sqrt(2 * np.pi))) - 0.5 * z**2
    peak = log_density.max(axis=1)
    return np.sum(peak + np.log(np.exp(log_density - peak[:, None]).sum(axis=1)))


@program("neural networks", (1, 2, 256), lambda r, n: (single(r, n, 56, 56, 16),))
def relu_max_pool(x):
    n, height, width, channels = x.shape
    return np.maximum(x, 0).reshape(n, height // 2, 2, width // 2, 2, channels).max(axis=(2, 4))
