"""The function in tests/api/export/format_1.vj. It uses every op, function, guard and template.

That file is never made again, so this function must keep its results.
"""

import math
import types
from typing import NamedTuple

import numpy as np

import varjit

TABLE = np.arange(70, dtype=np.int8)

OF_ONE_REAL = """
    absolute arccos arcsin arcsinh arctan arctanh cbrt ceil cos cosh deg2rad degrees exp exp2 expm1 fabs
    floor isfinite isinf isnan log log10 log1p log2 logical_not negative positive rad2deg radians reciprocal
    rint sign signbit sin sinh spacing sqrt square tan tanh trunc
"""
OF_TWO_REALS = """
    add arctan2 copysign divide equal float_power floor_divide fmax fmin fmod greater greater_equal
    heaviside hypot less less_equal logaddexp logaddexp2 logical_and logical_or logical_xor maximum minimum
    multiply nextafter not_equal power remainder subtract
"""
OF_TWO_INTEGERS = "bitwise_and bitwise_or bitwise_xor gcd lcm left_shift right_shift"
UNARY, BINARY, INTEGER = (
    tuple(getattr(np, name) for name in names.split())
    for names in (OF_ONE_REAL, OF_TWO_REALS, OF_TWO_INTEGERS)
)


class Pair(NamedTuple):
    first: object
    second: object


def functions(a, b, i, j, steps):
    z = np.conjugate(complex(a, b) * np.complex64(1))
    return (
        [function(a) for function in UNARY],
        [function(a, b) for function in BINARY],
        [function(i, j) for function in INTEGER],
        (np.arccosh(a + 1), np.bitwise_count(i), np.invert(i), np.ldexp(a, j), math.erf(a), math.erfc(a)),
        (z.real, z.imag, (steps + 1) * (steps - 2), varjit.grad(lambda u: np.sqrt(u) * u)(a)),
    )


def everything(x, matrix, keys, steps, state, options, *, mode):
    if steps < 0:
        raise ValueError("steps is {negative}")
    if x[1] > x[0]:
        x[: min(len(x), 100)] *= 1.5
    history = [0.5]
    for _ in range(steps):
        x[1:] += TABLE[keys[0]] * x[:-1] / 64
        history.append(float(x[-1]))
    np.add.at(x, keys, options["weights"][1] + options.get("offset", 0))
    doubled = x[:1]
    while len(doubled) < 3:
        doubled = np.concatenate([doubled, doubled])
    state.total = state.total + x[x > 1].sum()
    for name in options["sums"]:
        options["sums"][name] = np.cumsum(x[: len(x) // 2]).argmax()
    scratch = np.empty(2, np.float32)
    scratch[:] = matrix[0]
    found = np.searchsorted(np.sort(x), matrix), x[2:5], scratch.view(np.uint32), doubled
    algebra = np.linalg.eigvalsh(matrix @ matrix.T), np.fft.fft(matrix), matrix + 1
    return {
        "functions": functions(matrix[0, 0], matrix[0, 1], keys[0], keys[1], steps),
        "arrays": types.SimpleNamespace(pair=Pair(found, algebra), same=x, history=history),
        "either": x[0] if x[0] > 0 else None,
        "fixed": (mode == "fast", b"\x00", 1.5, np.float32(2), matrix.dtype),
    }


def arguments(n=6, steps=2, first=0.25):
    x, matrix = np.linspace(first, 2, n), np.asfortranarray([[0.3, 0.7], [1.5, -2]])
    options = {"weights": [0.0, 0.5], "sums": {"a": 0}}
    return x, matrix, np.array([5, 3, 3]), steps, types.SimpleNamespace(total=1.0), options
