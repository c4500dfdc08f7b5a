"""Checks gradients against central differences."""

import numpy as np


def random_like(random, value):
    value = np.asarray(value)
    noise = random.normal(size=value.shape)
    return (noise + 1j * random.normal(size=value.shape) if value.dtype.kind == "c" else noise).astype(
        value.dtype
    )


def assert_matches_differences(function, arguments, gradients, step=1e-6, tolerance=1e-6):
    """`gradients` maps positions of `arguments` to the gradient of the real scalar `function` there."""
    random = np.random.default_rng(0)
    for position, gradient in gradients.items():
        argument = arguments[position]
        assert np.shape(gradient) == np.shape(argument)
        assert np.asarray(gradient).dtype == np.asarray(argument).dtype
        for _ in range(2):
            direction = random_like(random, argument)

            def at(distance, position=position, direction=direction):
                moved = [a.copy() if isinstance(a, np.ndarray) else a for a in arguments]
                moved[position] = moved[position] + distance * direction
                return float(function(*moved))

            expected = (at(step) - at(-step)) / (2 * step)
            terms = (gradient * direction).real
            scale = max(np.abs(terms).sum(), 1e-3 * abs(at(0)), 1e-3)
            assert abs(terms.sum() - expected) <= tolerance * scale, (position, terms.sum(), expected)
