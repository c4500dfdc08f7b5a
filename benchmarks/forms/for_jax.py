"""Functional forms with `scan` and `fori_loop`. Other array programs run unchanged on `jax.numpy`."""

import jax
import jax.numpy as jnp
from jax import lax

from benchmarks.programs import pointwise

# Donating an argument is how JAX writes to it in place.
axpy = jax.jit(pointwise.axpy, donate_argnums=2)
verlet_step = jax.jit(pointwise.verlet_step, donate_argnums=(0, 1))


def softmax(x):
    return jax.nn.softmax(x, axis=-1)


def deposit_charge(position, charge, cells):
    left = (position * cells).astype(jnp.int64)
    fraction = position * cells - left
    return jnp.zeros(cells + 1).at[left].add(charge * (1 - fraction)).at[left + 1].add(charge * fraction)


def sigma_clip(x):
    kept = jnp.abs(x - x.mean()) < 1.5 * x.std()
    return x.mean(where=kept), x.std(where=kept)


def tridiagonal_solve(diagonal, below, above, rhs):
    def eliminate(previous, row):
        (c, x), (middle, left, right, value) = previous, row
        pivot = middle - left * c
        current = right / pivot, (value - left * x) / pivot
        return current, current

    def substitute(following, row):
        x = row[1] - row[0] * following
        return x, x

    _, rows = lax.scan(eliminate, (0.0, 0.0), (diagonal, below, above, rhs))
    return lax.scan(substitute, 0.0, rows, reverse=True)[1]


def heat_equation(initial, alpha, steps):
    def step(_, u):
        around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
        return u.at[1:-1, 1:-1].set(u[1:-1, 1:-1] + alpha * (around - 4 * u[1:-1, 1:-1]))

    return lax.fori_loop(0, steps, step, initial)


def floyd_warshall(lengths):
    return lax.fori_loop(0, len(lengths), lambda k, d: jnp.minimum(d, d[:, k, None] + d[k]), lengths)


def n_body(position, velocity, mass, dt, steps):
    def step(_, state):
        position, velocity = state
        offsets = [axis - axis[:, None] for axis in position.T]
        squared = sum(offset**2 for offset in offsets) + 0.01
        pull = mass / (squared * jnp.sqrt(squared))
        velocity += dt * jnp.stack([(offset * pull).sum(axis=1) for offset in offsets], axis=1)
        return position + dt * velocity, velocity

    return lax.fori_loop(0, steps, step, (position, velocity))


def sparse_product(starts, columns, values, x):
    count = len(starts) - 1
    rows = jnp.repeat(jnp.arange(count), jnp.diff(starts), total_repeat_length=len(values))
    return jax.ops.segment_sum(values * x[columns], rows, count, indices_are_sorted=True)


def sliding_convolution(image, taps):
    rows, columns = image.shape[0] - taps.shape[0] + 1, image.shape[1] - taps.shape[1] + 1
    places = [(i, j) for i in range(taps.shape[0]) for j in range(taps.shape[1])]
    return sum(taps[i, j] * image[i : i + rows, j : j + columns] for i, j in places)


def conjugate_gradient(a, b, tolerance):
    def iterate(state):
        x, residual, direction, previous = state
        product = a @ direction
        step = previous / (direction @ product)
        residual -= step * product
        error = residual @ residual
        return x + step * direction, residual, residual + error / previous * direction, error

    return lax.while_loop(lambda state: state[3] > tolerance, iterate, (jnp.zeros_like(b), b, b, b @ b))[0]
