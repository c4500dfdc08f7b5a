"""Functions that are one call of NumPy's, beside NumPy. There is nothing to fuse, so losses show here.

    python -m benchmarks.lone_calls [text ...]

The two take turns, so that a change in the machine's load meets them alike.
"""

import argparse
import statistics
import time

import numpy as np

import varjit
from benchmarks import machine
from varjit import text
from varjit.measuring.agreement import first_difference, numbers
from varjit.measuring.timing import steady_times

SIDES = (40, 300, 2000)
TURNS, TURN_SECONDS = 3, 0.02
LEAST_SPEED = 0.95
BLAS_CALLS, REST_SECONDS = ("dot",), 0.15
"""BLAS's threads spin for a while after a call, on the cores that the next turn needs."""

CALLS = {
    "copy": lambda x: x.copy(),
    "add": lambda x: x + x,
    "transposed copy": lambda table: table.T.copy(),
    "astype": lambda x: x.astype(np.float32),
    "exp": lambda x: np.exp(x),
    "log, float32": lambda single: np.log(single),
    "sin": lambda x: np.sin(x),
    "power": lambda x: x**x,
    "power, float32": lambda single: single**single,
    "where": lambda mask, x: np.where(mask, x, 0),
    "sum": lambda x: x.sum(),
    "sum of columns": lambda table: table.sum(axis=0),
    "max": lambda x: x.max(),
    "std": lambda x: x.std(),
    "argmax": lambda x: x.argmax(),
    "argmax, bytes": lambda levels: levels.argmax(),
    "argmax, bool": lambda mask: mask.argmax(),
    "any, decided at once": lambda mask: mask.any(),
    "all, decided at the end": lambda full: full.all(),
    "count_nonzero": lambda mask: np.count_nonzero(mask),
    "nonzero": lambda mask: np.flatnonzero(mask),
    "boolean selection": lambda x, mask: x[mask],
    "take": lambda x, order: x[order],
    "bincount": lambda levels: np.bincount(levels),
    "histogram": lambda x: np.histogram(x, 64),
    "cumsum": lambda x: x.cumsum(),
    "concatenate": lambda x: np.concatenate([x, x]),
    "sort": lambda x: np.sort(x),
    "median": lambda x: np.median(x),
    "percentile": lambda x: np.percentile(x, [5, 95]),
    "searchsorted": lambda taps, x: np.searchsorted(taps, x),
    "interp": lambda x, taps: np.interp(x, taps, taps),
    "convolve": lambda x, taps: np.convolve(x, taps),
    "dot": lambda x: x @ x,
    "rfft": lambda table: np.fft.rfft(table),
    "unique, a host call": lambda levels: np.unique(levels),
}
"""The name of a parameter says which of `arrays` it is given."""


def arrays(side):
    random, count = np.random.default_rng(0), side * side
    x = random.random(count)
    return {
        "x": x,
        "table": x.reshape(side, side),
        "single": x.astype(np.float32),
        "mask": x < 0.5,
        "full": np.ones(count, bool),
        "levels": (200 * x).astype(np.uint8),
        "order": random.permutation(count),
        "taps": np.linspace(0, 1, 32),
    }


def speed_over_numpy(name, named):
    function = CALLS[name]
    args = tuple(named[name] for name in function.__code__.co_varnames)
    compiled = varjit.jit(function, strict=True)
    wrong = first_difference(numbers(function(*args), "result"), numbers(compiled(*args), "result"))
    assert not wrong, wrong

    def seconds(call):
        time.sleep(REST_SECONDS * (name in BLAS_CALLS))
        return statistics.median(steady_times(call, lambda: args, TURN_SECONDS, batch=True))

    return statistics.median(seconds(function) / seconds(compiled) for _ in range(TURNS))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("words", nargs="*", default=[""], metavar="text", help="part of a call's name")
    words = parser.parse_args().words
    chosen = [name for name in CALLS if any(word in name for word in words)]
    if not chosen:
        parser.error(f"no call matches; there are: {'; '.join(CALLS)}")
    columns = [[speed_over_numpy(name, named) for name in chosen] for named in map(arrays, SIDES)]
    rows = [["speed over NumPy; elements", *(f"{side * side:,}" for side in SIDES), ""]]
    for name, *speeds in zip(chosen, *columns):
        rows.append([name, *(f"{speed:.2f}" for speed in speeds), "SLOWER" * (min(speeds) < LEAST_SPEED)])
    rows.append(["geometric mean", *(f"{statistics.geometric_mean(column):.2f}" for column in columns), ""])
    print(machine.description(), text.table(rows), sep="\n\n")


if __name__ == "__main__":
    main()
