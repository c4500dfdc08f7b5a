"""Each output element depends on a neighbourhood of input elements."""

import numpy as np

from benchmarks.catalogue import program, single

GRAVITY = 9.81


@program("physics", (7, 32, 176), lambda r, n: (r.random((n, n, n)), 0.1))
def laplacian_3d(u, spacing):
    return (
        u[2:, 1:-1, 1:-1]
        + u[:-2, 1:-1, 1:-1]
        + u[1:-1, 2:, 1:-1]
        + u[1:-1, :-2, 1:-1]
        + u[1:-1, 1:-1, 2:]
        + u[1:-1, 1:-1, :-2]
        - 6 * u[1:-1, 1:-1, 1:-1]
    ) / spacing**2


@program("weather", (6, 32, 400), lambda r, n: (r.random((16, n + 4, n + 4)), 0.1 * r.random((16, n, n))))
def limited_diffusion(phi, coefficient):
    """Fourth-order horizontal diffusion, with fluxes that would sharpen a gradient set to zero."""
    around = phi[:, 2:, 1:-1] + phi[:, :-2, 1:-1] + phi[:, 1:-1, 2:] + phi[:, 1:-1, :-2]
    laplacian = 4 * phi[:, 1:-1, 1:-1] - around
    north = laplacian[:, 1:, 1:-1] - laplacian[:, :-1, 1:-1]
    north = np.where(north * (phi[:, 2:-1, 2:-2] - phi[:, 1:-2, 2:-2]) > 0, 0.0, north)
    east = laplacian[:, 1:-1, 1:] - laplacian[:, 1:-1, :-1]
    east = np.where(east * (phi[:, 2:-2, 2:-1] - phi[:, 2:-2, 1:-2]) > 0, 0.0, east)
    divergence = north[:, 1:] - north[:, :-1] + east[:, :, 1:] - east[:, :, :-1]
    return phi[:, 2:-2, 2:-2] - coefficient * divergence


@program("ocean", (9, 96, 1_200), lambda r, n: (*r.random((3, n, n)), 1e-4, 0.01, 2.0))
def shallow_water(h, u, v, coriolis, dt, dx):
    u_next = u + dt * (coriolis * v - GRAVITY * (np.roll(h, -1, 1) - h) / dx)
    v_next = v - dt * (coriolis * u + GRAVITY * (np.roll(h, -1, 0) - h) / dx)
    east, north = h * u_next, h * v_next
    h_next = h - dt * (east - np.roll(east, 1, 1) + north - np.roll(north, 1, 0)) / dx
    return h_next, u_next, v_next


@program("images", (9, 200, 2_500), lambda r, n: (single(r, n, n),))
def sobel(image):
    p = np.pad(image, 1, mode="edge")
    gx = p[:-2, 2:] + 2 * p[1:-1, 2:] + p[2:, 2:] - p[:-2, :-2] - 2 * p[1:-1, :-2] - p[2:, :-2]
    gy = p[2:, :-2] + 2 * p[2:, 1:-1] + p[2:, 2:] - p[:-2, :-2] - 2 * p[:-2, 1:-1] - p[:-2, 2:]
    return np.sqrt(gx**2 + gy**2)


@program("automata", (9, 256, 5_000), lambda r, n: (r.integers(0, 2, (n, n), np.uint8),))
def game_of_life(board):
    rows = board + np.roll(board, 1, 0) + np.roll(board, -1, 0)
    neighbours = rows + np.roll(rows, 1, 1) + np.roll(rows, -1, 1) - board
    return ((neighbours == 3) | ((board == 1) & (neighbours == 2))).astype(np.uint8)
