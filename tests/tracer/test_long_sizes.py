"""A size that is built from itself again and again does not grow exponentially."""

import numpy as np
import pytest

from varjit import tracer
from varjit.runtime import reference


def shuffled(x, count):
    return np.concatenate([x[::2], x[1::3]]), count


def smoothed(x, count):
    return np.convolve(x, x[::40], "valid"), count


def counted_down(x, count):
    return x, count // 2 + count // 3


@pytest.mark.parametrize("step", [shuffled, smoothed, counted_down])
def test_the_tracer_keeps_sizes_short(step):
    def function(x):
        x = x[x > 0]
        count = len(x)
        for _ in "twelve steps":  # A loop over text is unrolled.
            x, count = step(x, count)
        return x, count

    x = np.random.default_rng(0).normal(size=1000) / 9
    trace = tracer.trace(function, [x])
    assert len(str(trace.graph)) < 50_000
    for got, expected in zip(reference.run(trace, [x]), function(x), strict=True):
        np.testing.assert_allclose(got, expected)


def test_a_size_that_still_outgrows_the_limit_is_refused_at_its_line():
    def function(x):
        x = x[x > 0]
        for _ in "thirty steps, that are squares":
            x = np.zeros(x.shape * 2).ravel()
        return x

    with pytest.raises(tracer.Unsupported, match=r"test_long_sizes.py:\d+: a size .* 5,000 parts"):
        tracer.trace(function, [np.array([1.0, -1.0])])
