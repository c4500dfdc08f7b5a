"""The part of NumPy that `derivatives` writes programs in, on object arrays of 400-digit numbers."""

import functools
import itertools
import math
import types

import mpmath
import numpy as np

mp = mpmath.mp.clone()
mp.dps = 400
numbers = np.frompyfunc(mp.mpf, 1, 1)


class Precise:
    """`is_singular` tells whether a function was taken at a kink, a pole or the edge of its domain."""

    def __init__(self):
        self.is_singular = False
        self.linalg = types.SimpleNamespace(norm=self.norm, det=self.det)
        for name in ("exp", "expm1", "sin", "cos", "tanh"):
            setattr(self, name, np.frompyfunc(self._bounded(getattr(mp, name)), 1, 1))
        self.sinc, self.arctan = np.frompyfunc(mp.sincpi, 1, 1), np.frompyfunc(mp.atan, 1, 1)
        self.sqrt = self._each(lambda x: x <= 0, lambda x: mp.sqrt(x) if x >= 0 else mp.nan)
        self.cbrt = self._each(lambda x: x == 0, lambda x: mp.sign(x) * mp.cbrt(abs(x)))
        self.log = self._each(lambda x: x <= 0, lambda x: mp.log(x) if x >= 0 else mp.nan)
        self.abs = self._each(lambda x: x == 0, abs)
        self.divide = self._each(lambda a, b: b == 0, lambda a, b: a / b if b else a * mp.inf, 2)
        self.power = self._each(lambda a, b: a <= 0, _power, 2)
        self.maximum = self._each(lambda a, b: a == b, lambda a, b: a if a > b or mp.isnan(a) else b, 2)

    def __getattr__(self, name):
        return getattr(np, name)

    def _each(self, is_singular, function, arity=1):
        def noting(*operands):
            operands = [mp.mpf(operand) for operand in operands]
            result = function(*operands)
            self.is_singular |= is_singular(*operands) or not mp.isfinite(result)
            return result

        return np.frompyfunc(noting, arity, 1)

    @staticmethod
    def _bounded(function):
        """Past this, rounding in doubles decides the result."""
        return lambda x: function(x) if abs(x) < 50 or mp.isinf(x) else mp.nan

    def minimum(self, a, b):
        return -self.maximum(-a, -b)

    def max(self, x):
        return functools.reduce(self.maximum, x)

    def hypot(self, a, b):
        return self.sqrt(a * a + b * b)

    def logaddexp(self, a, b):
        return self.log(self.exp(a) + self.exp(b))

    def norm(self, x):
        return self.sqrt(np.sum(x * x))

    def std(self, x):
        return self.sqrt(sum((a - b) ** 2 for a, b in itertools.combinations(x, 2))) / len(x)

    def det(self, rows):
        def sign(order):
            return (-1) ** sum(a > b for a, b in itertools.combinations(order, 2))

        orders = itertools.permutations(range(len(rows)))
        return sum(sign(order) * math.prod(row[k] for row, k in zip(rows, order)) for order in orders)


def _power(base, exponent):
    if base == 0 and exponent < 0:
        return mp.inf
    return base**exponent if base >= 0 and abs(exponent) < 50 else mp.nan
