"""Functions of a vector `x` of 7 floats and a 7 x 7 matrix `m`, each with a way to get a gradient wrong."""

import math

import numpy as np

import varjit

PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


def arguments(size=7):
    random = np.random.default_rng(size)
    return random.uniform(0.2, 1.2, size), random.normal(size=(size, size)) / 2


@program
def broadcasts_and_views(x, m):
    return np.sum(np.sin(m.T[::-1] * x[:, None] + np.roll(x, 2)) * m.reshape(-1)[: len(x)]) + m[1:, ::2].var()


@program
def gathers_with_repeats(x, m):
    picks = np.array([0, 3, 3, -1, 0])
    out = x.copy()
    out[picks] = m[picks, 1] * x[picks]
    np.add.at(out, picks, m[2, picks] ** 2)
    return np.sum(out**3)


@program
def writes_through_views(x, m):
    row = m[2]
    row *= x
    m[:, 1] += np.exp(row)
    x[1:] = x[:-1] * m[3, 1:]
    return np.sum(m @ x) + np.linalg.norm(row)


@program
def boolean_masks(x, m):
    m[m > 0.3] *= x[0]
    return np.sum(m[m < 0] ** 2) * np.sort(x)[2] + np.median(x)


@program
def linear_algebra(x, m):
    definite = m @ m.T + np.diag(x)
    factor = np.linalg.cholesky(definite)
    return x @ np.linalg.solve(definite, x) + np.sum(np.sin(factor)) + np.linalg.slogdet(m)[1]


@program
def least_squares(x, m):
    tall, residuals, *_ = np.linalg.lstsq(m[:, :3], x)
    wide = np.linalg.lstsq(m[:3], x[:3])[0]
    return tall @ tall + residuals[0] + wide @ x + np.linalg.svd(m[:3])[1][0]


@program
def complex_intermediates(x, m):
    wave = np.exp(1j * x) * (m[0] + 2j)
    return np.sum(np.abs(np.fft.fft(wave)) ** 3) + np.angle(wave).sum() + np.fft.irfft(np.fft.rfft(x) ** 2)[1]


@program
def cumulative(x, m):
    return np.sum(np.cumsum(m, axis=1) * np.cumprod(x)) + np.prod(x) * m.max(axis=0).sum()


@program
def scalar_recurrence(x, m):
    total, product = 0, 1.0
    for i in range(len(x)):
        product *= math.sin(x[i]) + m[i, i]
        total += product**2
    return total


@program
def one_element_a_step(x, m):
    for i in range(1, len(x)):
        x[i] = np.tanh(x[i - 1] * x[i]) + m[i, 0]
    return np.sum(x * x)


@program
def time_stepping(x, m):
    for _ in range(20):
        x[1:-1] += 0.1 * (x[2:] - 2 * x[1:-1] + x[:-2]) * np.cos(x[1:-1])
        x = np.tanh(m @ x) + 0.5 * x
    return x @ x


@program
def swapped_buffers(x, m):
    old, new = x.copy(), m[0].copy()
    for _ in range(9):
        new[1:] = np.sin(old[:-1] * new[1:]) + 0.5
        old, new = new, old
    return old @ new


@program
def gauss_seidel(x, m):
    u = x.copy()
    for _ in range(6):
        for i in range(len(x)):
            u[i] = (x[i] - np.sum(np.sin(m[i] * u))) / 5
    return np.sum(u**2)


@program
def triangular_loops(x, m):
    a = m @ m.T + np.diag(x)
    for i in range(len(x)):
        for j in range(i):
            a[i, j] = (a[i, j] - a[i, :j] @ a[j, :j]) / a[j, j]
        a[i, i] = np.sqrt(a[i, i] - a[i, :i] @ a[i, :i])
    return np.sum(a**3)


@program
def branch_in_a_loop(x, m):
    for i in range(len(x)):
        if m[i, 0] > 0:
            x[i] = np.sum(x * x) * m[i, 1] / 4
        elif m[i, 2] > 0:
            continue
        x[i - 1] *= np.cos(x[i])
    return np.sum(x**2)


@program
def loops_in_a_branch(x, m):
    if x.sum() > 1:
        for i in range(len(x)):
            x = np.sin(x * m[i]) + 1
        return x.prod()
    return np.sqrt(-x).sum()


@program
def until_converged(x, m):
    root, target = np.ones(len(x)), x + m[0] ** 2
    while np.max(np.abs(root * root - target)) > 1e-13:
        root = (root + target / root) / 2
    return root @ x


@program
def while_in_for(x, m):
    total = 0.0
    for i in range(len(x)):
        value = x[i]
        while value < 9:
            value = value * (1.7 + m[i, i] ** 2)
        total += np.sin(value) * x[i - 1]
    return total


@program
def leaves_early(x, m):
    for i in range(1000):
        x = x * (1.1 + m[i % len(x)] ** 2)
        if x.sum() > 50:
            break
    return np.log(x).sum() ** 2


@program
def indices_from_data(x, m):
    total = 0.0
    for i in range(len(x)):
        best = np.argmax(m[i])
        for k in range(best):
            total += np.sin(m[i, k] * x[k])
        x[best] = x[best] * m[i, best] + np.sum(x[:best] ** 2) / 9
    return total + x.sum()


@program
def masks_in_a_loop(x, m):
    for row in m:
        x = x + np.sum(np.sin(x[row > 0]) * row[row > 0])
    return x @ x


@program
def collects_a_list(x, m):
    states = []
    for row in m:
        x = np.cos(x * row)
        states.append(x)
    return np.sum(np.array(states) ** 2 * m)


@program
def loop_that_never_runs(x, m):
    for i in range(int(m[0, 0] > 99) - 1):
        x = np.sin(x) * i
    return x @ m @ x


@program
def empty_views(x, m):
    total = x[len(x) :].sum() + m[len(x) :, 2].sum()
    for i in range(len(x) + 1):
        total += np.sum(x[i : i + 1, None] ** 2 * m[i : i + 1]) + np.sum(x[i:][:0] * m[0, 0])
    return total


@program
def collects_until_done(x, m):
    states = [x]
    while x.sum() < 300:
        x = x * (1.2 + np.sin(m[0] * x) ** 2 / 99)
        states.append(x)
    return np.sum(np.log(np.array(states)) @ m)


@program
def grows_in_a_loop(x, m):
    total = 0.0
    for row in m:
        kept = x[:2].copy()
        for i in range(len(x)):
            if row[i] > 0:
                kept = np.concatenate([kept, kept[-1:] * row[i] + kept[0] ** 2])
        total += np.sin(kept.sum())
    return total


@program
def branches_of_two_lengths(x, m):
    picked = np.exp(x[x > 0.5]) if m[0, 0] > -9 else np.sin(x[:2])
    return np.sum(picked**3)


def layer(x, m):
    x[0] *= x[1]
    return np.tanh(m @ np.sin(x))


@program
def checkpoints(x, m):
    x = varjit.checkpoint(layer)(x, m) * x
    for _ in range(7):
        x = varjit.checkpoint(layer)(x, m) / 3 + varjit.checkpoint(one_element_a_step)(x * 1, m) / 9
    return x @ x


@program
def gradient_inside(x, m):
    for _ in range(2):
        x = x - 0.1 * varjit.grad(one_element_a_step)(x, m)
    return x @ x
