"""Tensor code under `torch.compile`. It would unroll a long loop, so only the loop's body is compiled."""

import torch
from torch.nn import functional

from benchmarks.programs import pointwise, stencil

compiled = torch.compile(dynamic=False)

axpy = compiled(pointwise.axpy)
calibration_polynomial = compiled(pointwise.calibration_polynomial)
laplacian_3d = compiled(stencil.laplacian_3d)


@compiled
def bias_gelu(x, bias):
    return functional.gelu(x + bias, approximate="tanh")


@compiled
def haversine(lat1, lon1, lat2, lon2):
    phi1, phi2 = lat1.deg2rad(), lat2.deg2rad()
    across = ((lon2 - lon1).deg2rad() / 2).sin() ** 2
    a = ((phi2 - phi1) / 2).sin() ** 2 + phi1.cos() * phi2.cos() * across
    return 2 * pointwise.EARTH_RADIUS * a.sqrt().asin()


@compiled
def moist_air(temperature, pressure, mixing_ratio):
    c = temperature - 273.15
    saturation = 611.2 * torch.where(c > 0, 17.62 * c / (243.12 + c), 22.46 * c / (272.62 + c)).exp()
    vapour = pressure * mixing_ratio / (0.622 + mixing_ratio)
    return (vapour / saturation).clamp(0, 1), temperature * (1e5 / pressure) ** 0.286


@compiled
def weighted_rmse(predicted, observed, weight):
    return ((weight * (predicted - observed) ** 2).sum() / weight.sum()).sqrt()


@compiled
def softmax(x):
    return x.softmax(dim=-1)


@compiled
def layer_norm(x, gain, bias):
    return functional.layer_norm(x, gain.shape, gain, bias)


@compiled
def nearest_neighbour(points, sites):
    squared, nearest = ((points[:, None, :] - sites) ** 2).sum(dim=2).min(dim=1)
    return nearest, squared.sqrt()


@compiled
def shallow_water(h, u, v, coriolis, dt, dx):
    u_next = u + dt * (coriolis * v - stencil.GRAVITY * (h.roll(-1, 1) - h) / dx)
    v_next = v - dt * (coriolis * u + stencil.GRAVITY * (h.roll(-1, 0) - h) / dx)
    east, north = h * u_next, h * v_next
    return h - dt * (east - east.roll(1, 1) + north - north.roll(1, 0)) / dx, u_next, v_next


@compiled
def logistic_gradient(features, labels, weights):
    return ((features @ weights).sigmoid() - labels) @ features / len(labels)


@compiled
def rotate_tensors(rotation, stress):
    left = (rotation[:, :, :, None] * stress[:, None, :, :]).sum(dim=2)
    return (left[:, :, None, :] * rotation[:, None, :, :]).sum(dim=3)


def attention(q, k, v):
    return functional.scaled_dot_product_attention(q[None], k[None], v[None])[0]


@compiled
def table_lookup(x, table):
    position = x * (len(table) - 1)
    cell = position.long()
    fraction = position - cell
    return table[cell] * (1 - fraction) + table[cell + 1] * fraction


@compiled
def _heat_step(u, new, alpha):
    around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
    new[1:-1, 1:-1] = u[1:-1, 1:-1] + alpha * (around - 4 * u[1:-1, 1:-1])


def heat_equation(initial, alpha, steps):
    u, new = initial.clone(), initial.clone()
    for _ in range(steps):
        _heat_step(u, new, alpha)
        u, new = new, u
    return u


@compiled
def _n_body_step(position, velocity, mass, dt):
    offsets = [axis - axis[:, None] for axis in position.T.contiguous()]
    squared = sum(offset**2 for offset in offsets) + 0.01
    pull = mass / (squared * squared.sqrt())
    velocity += dt * torch.stack([(offset * pull).sum(dim=1) for offset in offsets], dim=1)
    position += dt * velocity


def n_body(position, velocity, mass, dt, steps):
    for _ in range(steps):
        _n_body_step(position, velocity, mass, dt)
    return position, velocity
