"""Matrix products, large and small, and the work around them."""

import numpy as np

from benchmarks.catalogue import program, single


def regression(random, n):
    return random.random((n, 200)) - 0.5, random.random(n).round(), random.random(200)


@program("statistics", (11, 300, 50_000), regression, operations=lambda n: 800 * n)
def logistic_gradient(features, labels, weights):
    predicted = 1 / (1 + np.exp(-(features @ weights)))
    return features.T @ (predicted - labels) / len(labels)


@program("linear algebra", (9, 200, 2_400), lambda r, n: (r.random((n, n)), *r.random((3, n))))
def bfgs_update(inverse_hessian, step, change, gradient):
    rho = 1 / (change @ step)
    hy = inverse_hessian @ change
    cross = np.outer(step, hy) + np.outer(hy, step)
    updated = inverse_hessian - rho * cross + (rho * rho * (change @ hy) + rho) * np.outer(step, step)
    return updated, -(updated @ gradient)


@program("linear algebra", (9, 200, 2_400), lambda r, n: (r.random((n, n)), r.random(n) + 1))
def normalised_adjacency(weights, degree):
    scale = 1 / np.sqrt(degree)
    return 0.5 * (weights + weights.T) * scale[:, None] * scale


def perceptron(random, n):
    first, second = single(random, 64, 128) / 8, single(random, 128, 10) / 8
    return single(random, n, 64), first, single(random, 128), second, single(random, 10)


@program("neural networks", (5, 256, 140_000), perceptron, operations=lambda n: 2 * n * 128 * 74)
def perceptron_forward(x, w1, b1, w2, b2):
    return np.tanh(np.maximum(x @ w1 + b1, 0) @ w2 + b2)


@program(
    "neural networks",
    (2, 8, 800),
    lambda r, n: tuple(single(r, 3, n, 96, 32)),
    operations=lambda n: 4 * n * 96 * 96 * 32,
)
def attention(q, k, v):
    scores = q @ k.transpose(0, 2, 1) / q.shape[-1] ** 0.5
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True) @ v


@program("physics", (5, 2_000, 300_000), lambda r, n: tuple(r.random((2, n, 3, 3))))
def rotate_tensors(rotation, stress):
    return rotation @ stress @ rotation.transpose(0, 2, 1)


@program("statistics", (21, 500, 80_000), lambda r, n: (r.random((n, 64)),), operations=lambda n: n * 64**2)
def correlation_matrix(samples):
    centred = samples - samples.mean(axis=0)
    norms = np.sqrt((centred**2).sum(axis=0))
    return centred.T @ centred / np.outer(norms, norms)
