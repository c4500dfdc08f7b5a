"""Gathers, scatters and masks."""

import numpy as np

from benchmarks.catalogue import program, single


@program("physics", (37, 20_000, 3_000_000), lambda r, n: (r.random(n), r.random(4096)))
def table_lookup(x, table):
    position = x * (len(table) - 1)
    cell = position.astype(np.int64)
    fraction = position - cell
    return table[cell] * (1 - fraction) + table[cell + 1] * fraction


def bags(random, n):
    return single(random, 8 * n, 64), random.integers(0, 8 * n, (n, 12))


@program("neural networks", (5, 200, 20_000), bags)
def embedding_bag(table, tokens):
    return table[tokens].mean(axis=1)


def mesh(random, n):
    nearby = np.arange(2 * n)[:, None] // 2 + np.array([0, 1, 9]) + random.integers(0, 4, (2 * n, 1))
    return random.random((n, 3)), nearby % n


@program("geometry", (37, 3_000, 500_000), mesh)
def triangle_areas(vertices, faces):
    a, b, c = vertices[faces[:, 0]], vertices[faces[:, 1]], vertices[faces[:, 2]]
    return 0.5 * np.sqrt((np.cross(b - a, c - a) ** 2).sum(axis=1))


@program("physics", (37, 20_000, 3_000_000), lambda r, n: (*r.random((2, n)), 512))
def deposit_charge(position, charge, cells):
    left = (position * cells).astype(np.int64)
    fraction = position * cells - left
    density = np.zeros(cells + 1)
    np.add.at(density, left, charge * (1 - fraction))
    np.add.at(density, left + 1, charge * fraction)
    return density


@program("statistics", (37, 20_000, 5_000_000), lambda r, n: (r.random(n) ** 3,))
def sigma_clip(x):
    kept = x[np.abs(x - x.mean()) < 1.5 * x.std()]
    return kept.mean(), kept.std()
