"""Measures the error of the vector math functions, and prints the table of docs/accuracy.md.

    PYTHONPATH=tests python -m support.accuracy [--points N] [--target NAME]

mpmath is slow, so NumPy's long double functions first pick out the points that look worst.
"""

import argparse
import csv
import math
from pathlib import Path

import mpmath as mp
import numpy as np

from support.elements import RUNNABLE, Loops
from varjit.graph.ops.functions import FUNCTIONS

DTYPES = np.dtype("f4"), np.dtype("f8")
VALIDATION_DATA = Path(np.__file__).parent / "_core" / "tests" / "data"
EXACT = {
    **{name: getattr(mp, name) for name in ["exp", "expm1", "log", "log10", "log1p", "erf", "erfc"]},
    **{name: getattr(mp, name) for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh", "hypot", "power"]},
    **{
        f"arc{name}": getattr(mp, f"a{name}")
        for name in ["sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh"]
    },
    "exp2": lambda x: 2**x,
    "log2": lambda x: mp.log(x, 2),
    "cbrt": lambda x: mp.sign(x) * mp.cbrt(abs(x)),
}
CONSTANT_EXPONENTS = [3, 4, 5, 12, 32, -2, -3, -6, -0.5, 1.5, -1.5, 2.5]
CASES = [(name, None) for name in sorted(EXACT)] + [("power", exponent) for exponent in CONSTANT_EXPONENTS]


def spread(random, dtype, count):
    """Any bit pattern, ordinary sizes, the ends of exp's range, and the neighbours of 1 and of n pi/2."""
    count, limit = count // 7, math.log(np.finfo(dtype).max) * 1.2
    sign = random.choice([-1, 1], count)
    parts = [
        random.integers(0, 256, count * dtype.itemsize, "u1").view(dtype),
        random.uniform(-1, 1, count),
        random.uniform(-6, 6, count),
        random.uniform(-limit, limit, count),
        sign * 2 ** random.uniform(-30, 34, count),
        sign * (1 + random.normal(size=count) * 2 ** -random.uniform(0, 30, count)),
        np.rint(2 ** random.uniform(0, 33, count)) * (np.pi / 2),
    ]
    return random.permutation(np.concatenate(parts, dtype=dtype))


def operands_for(name, exponent, dtype, count):
    random = np.random.default_rng(0)
    x = spread(random, dtype, count)
    if FUNCTIONS[name].arity == 1:
        return [np.clip(x, -40, 40) if name.startswith("erf") else x]
    if exponent is not None:
        return [x, np.full_like(x, exponent)]
    y = spread(random, dtype, count)
    if name == "power":  # Half of the results are spread over the finite range.
        x[::2] = abs(x[::2])
        y[::2] = random.uniform(-1.05, 1, len(y[::2])) * np.log(np.finfo(dtype).max) / np.log(x[::2])
    else:
        y[::2] = x[::2] * random.uniform(-3, 3, len(y[::2]))
    return [x, y]


def last_place(value, dtype):
    info = np.finfo(dtype)
    exponent = np.where(value == 0, info.minexp, np.frexp(value)[1] - 1)
    return np.ldexp(np.longdouble(1), np.maximum(exponent, info.minexp) - info.nmant)


def worst_error(name, run, operands, confirmed):
    """The largest error in ULP and its operands. A wrong NaN or infinity is an infinite error."""
    dtype = operands[0].dtype
    actual = run(*operands)
    estimate = FUNCTIONS[name].evaluate(*(x.astype(np.longdouble) for x in operands))
    rounded = estimate.astype(dtype)
    finite = np.isfinite(rounded) & np.isfinite(actual)
    wrong = ~finite & (actual != rounded) & ~(np.isnan(actual) & np.isnan(rounded))
    if wrong.any():
        return math.inf, [x[wrong][0] for x in operands]
    usable = finite & np.isfinite(operands).all(axis=0) & (estimate != 0)
    unit = last_place(estimate, dtype)
    apparent = abs(actual - estimate) / unit
    if (lost := finite & ~usable & (apparent > 1)).any():
        return float(apparent[lost][0]), [x[lost][0] for x in operands]
    suspects = np.flatnonzero(usable)[np.argsort(-apparent[usable])[:confirmed]]

    def error(index):
        with mp.workprec(120):
            exact = EXACT[name](*(mp.mpf(float(x[index])) for x in operands))
            return float(abs(float(actual[index]) - exact) / float(unit[index]))

    worst = max(suspects, key=error)
    return error(worst), [x[worst] for x in operands]


def validation_error(name, run, dtype):
    """The largest distance in ULP from NumPy's installed validation data, or None if it has none."""
    path = VALIDATION_DATA / f"umath-validation-set-{name}.csv"
    if not path.exists():
        return None
    rows = [row for row in csv.reader(path.read_text().splitlines()) if row and row[0] == f"np.{dtype}"]
    x, expected = (
        np.array([int(row[column], 16) for row in rows], f"u{dtype.itemsize}").view(dtype)
        for column in (1, 2)
    )
    actual = run(x)
    differs = (actual != expected) & ~(np.isnan(actual) & np.isnan(expected))
    distance = abs(actual - expected)[differs] / last_place(expected[differs], dtype)
    return float(np.nan_to_num(distance, nan=math.inf).max(initial=0))


def measure(target, dtype, points):
    """For each case: the error against mpmath, its operands, and the distance from the validation data."""
    loops, lanes = Loops(target), target.vector_bytes // dtype.itemsize
    compiled = [
        loops.function(name, [dtype] * FUNCTIONS[name].arity, lanes, exponent and (None, exponent))
        for name, exponent in CASES
    ]
    results = {}
    with np.errstate(all="ignore"):
        for (name, exponent), run in zip(CASES, compiled):
            # erf and erfc have no long double form, so more of their points go to mpmath.
            confirmed = points // 50 if name.startswith("erf") else 30
            error = worst_error(name, run, operands_for(name, exponent, dtype, points), confirmed)
            label = name if exponent is None else f"x ** {exponent}"
            results[label] = (*error, validation_error(name, run, dtype))
    return results


def main():
    parser = argparse.ArgumentParser(description="Print each function's largest error in ULP.")
    parser.add_argument("--points", type=int, default=1_000_000, help="for each function and precision")
    parser.add_argument("--target", choices=RUNNABLE, default="host")
    options = parser.parse_args()
    columns = [measure(RUNNABLE[options.target], dtype, options.points) for dtype in DTYPES]
    print("| Function | float32 | float64 | NumPy's data, float32 | NumPy's data, float64 |")
    print("|---|---|---|---|---|")
    for label in columns[0]:
        errors = [f"{column[label][0]:.2f}" for column in columns]
        distances = ["" if column[label][2] is None else f"{column[label][2]:g}" for column in columns]
        print(f"| `{label}` | {' | '.join(errors + distances)} |")


if __name__ == "__main__":
    main()
