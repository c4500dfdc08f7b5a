"""The function in tests/api/export/format_2.vj. It uses what format 2 adds to format 1.

That file is never made again, and holds digests of `activation` and `Spring`. So their code must stay as it
is, and `everything` must keep its results.
"""

import numpy as np

import varjit

GAIN = 1.5


def activation(v, shift=0.25):
    return np.tanh(GAIN * v + shift)


class Spring:
    def __init__(self, stiffness):
        self.stiffness = stiffness

    @property
    def half(self):
        return self.stiffness / 2

    def energy(self, x):
        return self.half * (x * x).sum()


@varjit.custom_op(infer=lambda x: x, scalar=np.floor, derivative=lambda g, y, x: g * np.cumsum(x, axis=0))
def stepped(x):
    return np.floor(x)


@varjit.custom_op(infer=lambda x: x)
def doubled(x):
    return 2 * x


@varjit.custom_op(infer=lambda x: x, scalar=np.square, derivative=lambda g, y, x: g * doubled(x))
def squared(x):
    """Its derivative needs Python, so an archive has none."""
    return np.square(x)


@varjit.checkpoint
def layer(x):
    return np.tanh(np.tanh(x) @ x.T)


def rooted(y):
    y *= 2
    return np.sqrt(y * y + 1).sum() * y[0, 0]


def everything(x, y, z, function, spring):
    lengths = np.linalg.norm(x[:, None] - x, axis=-1).sum()
    inner = varjit.grad(lambda y: np.sum(np.sqrt(y * x + 1)) + rooted(y))(y).sum()
    notes = lengths + np.sum(np.sinc(x) * stepped(x)) + layer(x).sum() + squared(z).sum()
    return notes + inner + function(x).sum() + spring.energy(x)


def arguments():
    x = np.array([[0.0, 1], [2, 0.5], [1, 1]])
    return x, x[::-1] + 0.5, np.array([1.0, 3]), activation, Spring(3.0)
