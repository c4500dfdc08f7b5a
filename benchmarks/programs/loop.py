"""Python loops and branches around array or scalar code.

LU, Gram-Schmidt, Floyd-Warshall, the n-body problem, the fractal and the CRC do so much work for each
byte that NumPy would need minutes to get beyond a shared cache. Their large sizes stop short of it.
"""

import numpy as np

from benchmarks.catalogue import program, single


def dominant(random, n):
    """A symmetric matrix whose diagonal makes it positive definite and safe to factor without pivots."""
    a = random.random((n, n))
    return a + a.T + 2 * n * np.eye(n)


@program("linear algebra", (9, 150, 1_500), lambda r, n: (dominant(r, n),), operations=lambda n: n**3 / 3)
def cholesky(a):
    n = len(a)
    lower = np.zeros_like(a)
    for j in range(n):
        lower[j, j] = np.sqrt(a[j, j] - lower[j, :j] @ lower[j, :j])
        for i in range(j + 1, n):
            lower[i, j] = (a[i, j] - lower[i, :j] @ lower[j, :j]) / lower[j, j]
    return lower


@program("linear algebra", (9, 120, 700), lambda r, n: (dominant(r, n),), operations=lambda n: n**3 / 1.5)
def lu_in_place(a):
    for k in range(len(a) - 1):
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
    return a


@program("linear algebra", (5, 50, 300), lambda r, n: (r.random((n, 4 * n)),), operations=lambda n: 8 * n**3)
def gram_schmidt(vectors):
    q = vectors.copy()
    for k in range(len(q)):
        q[k] /= np.sqrt(q[k] @ q[k])
        for j in range(k + 1, len(q)):
            q[j] -= (q[k] @ q[j]) * q[k]
    return q


@program("linear algebra", (9, 250, 3_200), lambda r, n: (r.random((n, n)) + n * np.eye(n), r.random(n)))
def forward_substitution(lower, b):
    x = np.zeros_like(b)
    for i in range(len(b)):
        x[i] = (b[i] - lower[i, :i] @ x[:i]) / lower[i, i]
    return x


@program("linear algebra", (9, 5_000, 800_000), lambda r, n: (r.random(n) + 3, *r.random((3, n))))
def tridiagonal_solve(diagonal, below, above, rhs):
    n = len(rhs)
    c, x = np.empty(n), np.empty(n)
    c[0], x[0] = above[0] / diagonal[0], rhs[0] / diagonal[0]
    for i in range(1, n):
        pivot = diagonal[i] - below[i] * c[i - 1]
        c[i] = above[i] / pivot
        x[i] = (rhs[i] - below[i] * x[i - 1]) / pivot
    for i in range(n - 2, -1, -1):
        x[i] -= c[i] * x[i + 1]
    return x


@program("physics", (7, 60, 1_500), lambda r, n: (*r.random((2, n, n)), 5 if n < 100 else 1))
def gauss_seidel(u, source, sweeps):
    rows, columns = u.shape
    for _ in range(sweeps):
        for i in range(1, rows - 1):
            for j in range(1, columns - 1):
                u[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] - source[i, j])
    return u


@program("physics", (7, 100, 1_600), lambda r, n: (r.random((n, n)), 0.2, 200 if n == 100 else 8))
def heat_equation(initial, alpha, steps):
    u, new = initial.copy(), initial.copy()
    for _ in range(steps):
        around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
        new[1:-1, 1:-1] = u[1:-1, 1:-1] + alpha * (around - 4 * u[1:-1, 1:-1])
        u, new = new, u
    return u


def implicit_sweep(u, r):
    """Solves the implicit diffusion equations down every column at once, keeping the end rows."""
    n = len(u)
    c = np.zeros(n)
    for i in range(1, n - 1):
        pivot = 1 + 2 * r + r * c[i - 1]
        c[i] = -r / pivot
        u[i] = (u[i] + r * u[i - 1]) / pivot
    for i in range(n - 2, 0, -1):
        u[i] -= c[i] * u[i + 1]


@program("physics", (7, 100, 2_200), lambda r, n: (r.random((n, n)), 0.8, 5 if n < 200 else 1))
def alternating_directions(u, r, steps):
    for _ in range(steps):
        implicit_sweep(u, r)
        implicit_sweep(u.T, r)
    return u


@program("biology", (9, 150, 2_100), lambda r, n: tuple(r.integers(0, 4, (2, n), np.uint8)))
def edit_distance(a, b):
    table = np.zeros((len(a) + 1, len(b) + 1), np.int64)
    table[:, 0] = np.arange(len(a) + 1)
    table[0, :] = np.arange(len(b) + 1)
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            cost = 0 if a[i - 1] == b[j - 1] else 1
            table[i, j] = min(table[i - 1, j] + 1, table[i, j - 1] + 1, table[i - 1, j - 1] + cost)
    return table


@program("optimisation", (40, 10_000, 4_500_000), lambda r, n: (r.integers(1, n // 4, 16), r.random(16), n))
def knapsack(weights, values, capacity):
    best = np.zeros(capacity + 1)
    for weight, value in zip(weights, values):
        best[weight:] = np.maximum(best[weight:], best[:-weight] + value)
    return best[capacity]


@program("graphs", (9, 100, 600), lambda r, n: (r.random((n, n)),), operations=lambda n: 2 * n**3)
def floyd_warshall(lengths):
    distance = lengths.copy()
    for k in range(len(distance)):
        distance = np.minimum(distance, distance[:, k : k + 1] + distance[k, :])
    return distance


@program(
    "physics",
    (5, 64, 1_200),
    lambda r, n: (*r.random((2, n, 3)), r.random(n) / n, 0.01, 5),
    operations=lambda n: 5 * 19 * n**2,
)
def n_body(position, velocity, mass, dt, steps):
    for _ in range(steps):
        for i in range(len(mass)):
            offset = position - position[i]
            squared = (offset**2).sum(axis=1) + 0.01
            pull = mass / (squared * np.sqrt(squared))
            velocity[i] += dt * (offset * pull.reshape(-1, 1)).sum(axis=0)
        position += dt * velocity
    return position, velocity


@program("fractals", (9, 64, 600), lambda r, n: (np.linspace(-2, 0.6, n), np.linspace(-1.2, 1.2, n), 60))
def mandelbrot(xs, ys, limit):
    counts = np.zeros((len(ys), len(xs)), np.int32)
    for i in range(len(ys)):
        for j in range(len(xs)):
            c, z, count = complex(xs[j], ys[i]), 0j, 0
            while count < limit and z.real * z.real + z.imag * z.imag <= 4:
                z = z * z + c
                count += 1
            counts[i, j] = count
    return counts


def sparse_matrix(random, n):
    starts = np.concatenate([[0], np.cumsum(random.integers(4, 28, n))])
    return starts, random.integers(0, n, starts[-1]), random.random(starts[-1]), random.random(n)


@program("linear algebra", (9, 1_500, 200_000), sparse_matrix)
def sparse_product(starts, columns, values, x):
    y = np.empty(len(starts) - 1)
    for row in range(len(y)):
        begin, end = starts[row], starts[row + 1]
        y[row] = values[begin:end] @ x[columns[begin:end]]
    return y


def message(random, n):
    table = np.arange(256)
    for _ in range(8):
        table = np.where(table & 1, table >> 1 ^ 0xEDB88320, table >> 1)
    return random.integers(0, 256, n, np.uint8), table


@program("checksums", (37, 20_000, 3_000_000), message)
def crc32(data, table):
    crc = 0xFFFFFFFF
    for byte in data:
        crc = int(table[(crc ^ int(byte)) & 0xFF]) ^ (crc >> 8)
    return crc ^ 0xFFFFFFFF


@program(
    "images",
    (9, 200, 2_400),
    lambda r, n: (single(r, n, n), single(r, 5, 5)),
    operations=lambda n: 50 * (n - 4) ** 2,
)
def sliding_convolution(image, taps):
    rows, columns = image.shape[0] - taps.shape[0] + 1, image.shape[1] - taps.shape[1] + 1
    out = np.zeros((rows, columns), image.dtype)
    for i in range(taps.shape[0]):
        for j in range(taps.shape[1]):
            out += taps[i, j] * image[i : i + rows, j : j + columns]
    return out


@program("linear algebra", (9, 200, 2_200), lambda r, n: (dominant(r, n), r.random(n), 1e-20))
def conjugate_gradient(a, b, tolerance):
    x, residual, direction = np.zeros_like(b), b.copy(), b.copy()
    error = residual @ residual
    while error > tolerance:
        product = a @ direction
        step = error / (direction @ product)
        x += step * direction
        residual -= step * product
        previous, error = error, residual @ residual
        direction = residual + error / previous * direction
    return x
