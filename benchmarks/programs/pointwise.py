"""Each output element depends on the input elements at its own position."""

import numpy as np

from benchmarks.catalogue import program, single

EARTH_RADIUS = 6371.0
PLANCK, LIGHT, BOLTZMANN = 6.62607015e-34, 2.99792458e8, 1.380649e-23


@program("linear algebra", (37, 20_000, 10_000_000), lambda r, n: (0.3, *r.random((2, n))), streaming=True)
def axpy(a, x, y):
    y += a * x
    return y


@program("physics", (37, 4_000, 2_000_000), lambda r, n: (*r.random((3, n, 3)), 0.01), streaming=True)
def verlet_step(position, velocity, acceleration, dt):
    position += velocity * dt + 0.5 * acceleration * dt**2
    velocity += acceleration * dt
    return position, velocity


@program("signals", (37, 20_000, 6_000_000), lambda r, n: (r.random(n),))
def calibration_polynomial(x):
    return 0.25 + 1.5 * x - 0.75 * x**2 + 0.125 * x**3


@program("neural networks", (5, 64, 8_192), lambda r, n: (3 * single(r, n, 768), single(r, 768)))
def bias_gelu(x, bias):
    h = x + bias
    return 0.5 * h * (1 + np.tanh(0.7978845608028654 * (h + 0.044715 * h * h * h)))


@program("geography", (37, 10_000, 1_500_000), lambda r, n: tuple(r.uniform(-80, 80, (4, n))))
def haversine(lat1, lon1, lat2, lon2):
    phi1, phi2 = np.radians(lat1), np.radians(lat2)
    across = np.sin(np.radians(lon2 - lon1) / 2) ** 2
    a = np.sin((phi2 - phi1) / 2) ** 2 + np.cos(phi1) * np.cos(phi2) * across
    return 2 * EARTH_RADIUS * np.arcsin(np.sqrt(a))


def air(random, n):
    return random.uniform(230, 310, n), random.uniform(3e4, 1e5, n), random.uniform(0, 0.01, n)


@program("weather", (37, 10_000, 1_500_000), air)
def moist_air(temperature, pressure, mixing_ratio):
    celsius = temperature - 273.15
    over_water = 611.2 * np.exp(17.62 * celsius / (243.12 + celsius))
    over_ice = 611.2 * np.exp(22.46 * celsius / (272.62 + celsius))
    saturation = np.where(celsius > 0, over_water, over_ice)
    vapour = pressure * mixing_ratio / (0.622 + mixing_ratio)
    potential_temperature = temperature * (1e5 / pressure) ** 0.286
    return np.clip(vapour / saturation, 0, 1), potential_temperature


@program("physics", (7, 100, 16_000), lambda r, n: (np.linspace(3e-7, 3e-6, 400), r.uniform(3e3, 9e3, n)))
def planck_spectra(wavelength, temperature):
    x = PLANCK * LIGHT / (BOLTZMANN * wavelength * temperature[:, None])
    return 2 * PLANCK * LIGHT**2 / wavelength**5 / np.expm1(x)


@program("images", (9, 200, 3_200), lambda r, n: (r.integers(0, 256, (n, n, 3), np.uint8),))
def luminance(image):
    rgb = image.astype(np.float32)
    grey = 0.25 * rgb[..., 0] + 0.625 * rgb[..., 1] + 0.125 * rgb[..., 2]
    return np.clip(1.25 * grey - 16, 0, 255).astype(np.uint8)


def spectra(random, n):
    return *random.random((2, 2 * n)).view(np.complex128), 0.05


@program("signals", (37, 10_000, 1_500_000), spectra)
def wiener_filter(signal, response, noise):
    return signal * np.conj(response) / (response.real**2 + response.imag**2 + noise)
