"""So little work that the cost of the call is all that shows. These have no large size."""

import numpy as np

from benchmarks.catalogue import program


@program("overhead", (8, 8), lambda r, n: (r.random(n),))
def square_plus_one(x):
    return x * x + 1


@program("physics", (3, 3), lambda r, n: (r.random(n), 10.0, 28.0, 8 / 3))
def lorenz(state, sigma, rho, beta):
    x, y, z = state
    return np.array([sigma * (y - x), x * (rho - z) - y, x * y - beta * z])


@program("geometry", (3, 3), lambda r, n: tuple(r.random((2, n))))
def reflect(direction, normal):
    unit = normal / np.linalg.norm(normal)
    return direction - 2 * np.dot(direction, unit) * unit


@program("control", (4, 4), lambda r, n: (r.random(n), *r.random((3, n, n))))
def kalman_predict(state, covariance, transition, noise):
    return transition @ state, transition @ covariance @ transition.T + noise
