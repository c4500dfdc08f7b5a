"""Short functions whose work is on Python's own objects, where a compiler has little to gain."""

import logging
import math
from collections import deque

import numpy as np

logger = logging.getLogger(__name__)


def deque_argument(window):
    total = 0.0
    for _ in range(len(window)):
        total += window[0] * window[-1]
        window.rotate(1)
    return total


def logging_calls(values):
    total = 0.0
    for i, value in enumerate(values):
        total += value
        logger.debug("step %d: total %g", i, total)
    return total


def string_comparisons(sides, amounts):
    position = 0.0
    for i in range(len(sides)):
        position += amounts[i] if sides[i] == "buy" else -amounts[i]
    return position


def list_argument(values, found):
    found.clear()
    for i, value in enumerate(values):
        if value > 0.5:
            found.append((i, value))
    return len(found)


def log_gamma(values):
    total = 0.0
    for value in values:
        total += math.lgamma(value + 1)
    return total


def scipy_scalars(values, bessel):
    total = 0.0
    for value in values:
        total += bessel(2, value)
    return total


class Particle:
    def __init__(self, position, velocity):
        self.position, self.velocity = position, velocity

    def move(self, step):
        self.position += self.velocity * step

    def energy(self):
        return self.velocity**2 / 2


def object_methods(particles, step):
    energy = 0.0
    for particle in particles:
        particle.move(step)
        energy += particle.energy()
    return energy


def generator(values):
    total = 0.0
    for i, value in enumerate(values):
        total += value
        yield total / (i + 1)


def tiny_function(celsius):
    return celsius + 273.15


def data_frame(frame, weight):
    import pandas as pd

    prices = frame["price"].to_numpy()
    smooth, level = np.empty(len(prices)), prices[0]
    for i, price in enumerate(prices):
        level += weight * (price - level)
        smooth[i] = level
    return pd.Series(smooth, index=frame.index, name="smooth")


def with_bessel(values):
    from scipy.special import jv

    return values, jv


def in_frame(values):
    import pandas as pd

    return pd.DataFrame({"price": np.tile(values, 100)}), 0.1


ARGUMENTS = {
    deque_argument: lambda values: (deque(values.tolist()),),
    logging_calls: lambda values: (values,),
    string_comparisons: lambda values: (["buy" if value < 0.5 else "sell" for value in values], values),
    list_argument: lambda values: (values, []),
    log_gamma: lambda values: (values,),
    scipy_scalars: with_bessel,
    object_methods: lambda values: ([Particle(0.0, value) for value in values.tolist()], 0.01),
    generator: lambda values: (values,),
    tiny_function: lambda values: (float(values[0]),),
    data_frame: in_frame,
}
"""Each makes a function's arguments from an array, or raises `ImportError` for want of a package."""
