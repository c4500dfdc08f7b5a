"""numexpr for the elementwise parts. NumPy reduces, since numexpr does that on one thread and slowly."""

import numpy as np
from numexpr import evaluate

from benchmarks.programs.pointwise import EARTH_RADIUS
from benchmarks.programs.stencil import GRAVITY


def _evaluate(expression, out=None, **names):
    return evaluate(expression, names, {}, out=out)


def axpy(a, x, y):
    return _evaluate("y + a * x", y, a=a, x=x, y=y)


def calibration_polynomial(x):
    return _evaluate("0.25 + 1.5 * x - 0.75 * x**2 + 0.125 * x**3", x=x)


def bias_gelu(x, bias):
    half, a, b = np.float32([0.5, 0.7978845608028654, 0.044715])
    expression = "half * (x + bias) * (1 + tanh(a * (x + bias + b * (x + bias)**3)))"
    return _evaluate(expression, x=x, bias=bias, half=half, a=a, b=b)


def haversine(lat1, lon1, lat2, lon2):
    a = "sin((lat2 - lat1) * k / 2)**2 + cos(lat1 * k) * cos(lat2 * k) * sin((lon2 - lon1) * k / 2)**2"
    expression = f"{2 * EARTH_RADIUS} * arcsin(sqrt({a}))"
    return _evaluate(expression, lat1=lat1, lon1=lon1, lat2=lat2, lon2=lon2, k=np.pi / 180)


def moist_air(temperature, pressure, mixing_ratio):
    c = "(t - 273.15)"
    saturation = f"611.2 * exp(where({c} > 0, 17.62 * {c} / (243.12 + {c}), 22.46 * {c} / (272.62 + {c})))"
    humidity = _evaluate(f"p * r / (0.622 + r) / ({saturation})", t=temperature, p=pressure, r=mixing_ratio)
    return humidity.clip(0, 1, out=humidity), _evaluate("t * (1e5 / p)**0.286", t=temperature, p=pressure)


def weighted_rmse(predicted, observed, weight):
    return np.sqrt(_evaluate("w * (p - o)**2", w=weight, p=predicted, o=observed).sum() / weight.sum())


def softmax(x):
    e = _evaluate("exp(x - peak)", x=x, peak=x.max(axis=-1, keepdims=True))
    return _evaluate("e / total", e, e=e, total=e.sum(axis=-1, keepdims=True))


def layer_norm(x, gain, bias):
    mean = x.mean(axis=-1, keepdims=True)
    out = _evaluate("(x - mean)**2", x=x, mean=mean)
    scale = 1 / np.sqrt(out.mean(axis=-1, keepdims=True) + 1e-5)
    return _evaluate("g * (x - mean) * scale + b", out, x=x, mean=mean, scale=scale, g=gain, b=bias)


def nearest_neighbour(points, sites):
    names = {f"p{k}": points[:, k] for k in range(points.shape[1])}
    names |= {f"s{k}": sites[:, k, None] for k in range(points.shape[1])}
    squared = _evaluate(" + ".join(f"(p{k} - s{k})**2" for k in range(points.shape[1])), **names)
    return squared.argmin(axis=0), np.sqrt(squared.min(axis=0))


def laplacian_3d(u, spacing):
    inner = slice(1, -1)
    names = {"a": u[2:, inner, inner], "b": u[:-2, inner, inner], "c": u[inner, 2:, inner]}
    names |= {"d": u[inner, :-2, inner], "e": u[inner, inner, 2:], "f": u[inner, inner, :-2]}
    return _evaluate("(a + b + c + d + e + f - 6 * u) / h", u=u[inner, inner, inner], h=spacing**2, **names)


def shallow_water(h, u, v, coriolis, dt, dx):
    names = {"h": h, "u": u, "v": v, "f": coriolis, "dt": dt, "dx": dx, "g": GRAVITY}
    u_next = _evaluate("u + dt * (f * v - g * (beside - h) / dx)", beside=np.roll(h, -1, 1), **names)
    v_next = _evaluate("v - dt * (f * u + g * (beside - h) / dx)", beside=np.roll(h, -1, 0), **names)
    east, north = h * u_next, h * v_next
    names |= {"east": east, "north": north, "west": np.roll(east, 1, 1), "south": np.roll(north, 1, 0)}
    return _evaluate("h - dt * (east - west + north - south) / dx", **names), u_next, v_next


def logistic_gradient(features, labels, weights):
    error = _evaluate("1 / (1 + exp(-score)) - labels", score=features @ weights, labels=labels)
    return error @ features / len(labels)


def rotate_tensors(rotation, stress):
    def product(a, b):
        names = {f"a{k}": a[:, :, k, None] for k in range(3)} | {f"b{k}": b[:, None, k] for k in range(3)}
        return _evaluate("a0 * b0 + a1 * b1 + a2 * b2", **names)

    return product(product(rotation, stress), rotation.transpose(0, 2, 1))


def table_lookup(x, table):
    position = x * (len(table) - 1)
    cell = position.astype(np.int64)
    expression = "low * (1 - (position - cell)) + high * (position - cell)"
    return _evaluate(expression, low=table[cell], high=table[1:][cell], position=position, cell=cell)


def heat_equation(initial, alpha, steps):
    u, new = initial.copy(), initial.copy()
    for _ in range(steps):
        names = {"a": u[2:, 1:-1], "b": u[:-2, 1:-1], "c": u[1:-1, 2:], "d": u[1:-1, :-2], "u": u[1:-1, 1:-1]}
        _evaluate("u + alpha * (a + b + c + d - 4 * u)", new[1:-1, 1:-1], alpha=alpha, **names)
        u, new = new, u
    return u


def n_body(position, velocity, mass, dt, steps):
    for _ in range(steps):
        x, y, z = position.T.copy()
        names = {"x": x, "y": y, "z": z, "a": x[:, None], "b": y[:, None], "c": z[:, None], "mass": mass}
        pull = _evaluate("mass / sqrt((x - a)**2 + (y - b)**2 + (z - c)**2 + 0.01)**3", **names)
        velocity += dt * (pull @ position - pull.sum(axis=1, keepdims=True) * position)
        position += dt * velocity
    return position, velocity
