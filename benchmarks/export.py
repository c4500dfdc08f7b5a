"""A loaded archive and a C library beside the JIT, on the same arguments.

    python -m benchmarks.export [--size large] [program ...]

The three take turns, so that a change in the machine's load meets them alike. Each figure is the median of
the turns' ratios. The library is called through ctypes into results that it is given, as a C program would,
so it is not timed on programs that take less than ctypes does.
"""

import argparse
import copy
import functools
import inspect
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import varjit
from benchmarks import machine
from benchmarks.c_library import Library, named_leaves
from benchmarks.programs import PROGRAMS
from varjit import text
from varjit.measuring.agreement import first_difference, numbers
from varjit.measuring.timing import steady_times

DEFAULT = (
    "axpy bias_gelu haversine softmax layer_norm sobel shallow_water table_lookup sigma_clip cholesky "
    "edit_distance logistic_gradient perceptron_forward attention correlation_matrix square_plus_one lorenz"
)
TURNS, TURN_SECONDS = 21, 0.03
REST_SECONDS = 0.15
"""After a turn with BLAS, whose threads spin for a while."""
LIMIT, LIMIT_WITH_PRODUCTS = 1.1, 1.5


def measure(program, size, folder):
    """The seconds that a call takes under each system, in each turn."""
    function, original = program.function, program.arguments(size)
    exported = varjit.export(function, *original)
    exported.save(folder / f"{program.name}.vj")
    exported.save(folder / f"{program.name}.so")
    jitted, loaded = (
        varjit.jit(function, strict=True),
        varjit.load(folder / f"{program.name}.vj", native=True),
    )
    library, args = Library(folder / f"{program.name}.so"), copy.deepcopy(original)
    given = inspect.signature(function).bind(*args).arguments
    named = {path: leaf for name, value in given.items() for path, leaf in named_leaves(value, name).items()}
    written = [named[p.name.rstrip("_")] for p in library.parameters if p.role == "in and out"]
    saved = [array.copy() for array in written]

    def restored(arguments):
        for array, contents in zip(written, saved):
            array[...] = contents
        return arguments

    systems = {"jit": (jitted, args), "archive": (loaded, args), "library": (library.prepare(**named), ())}
    results = {name: copy.deepcopy(call(*restored(arguments))) for name, (call, arguments) in systems.items()}
    expected = named_leaves(results["jit"], "result")
    wrong = first_difference(
        numbers(results["jit"], ""), numbers(results["archive"], ""), 0
    ) or first_difference(
        numbers({name: expected[name] for name in results["library"]}, ""), numbers(results["library"], "")
    )
    assert not wrong, f"{program.name}: {wrong}"
    if program.kind == "tiny":
        del systems["library"]
    times = {name: [] for name in systems}
    for _ in range(TURNS):
        for name, (call, arguments) in systems.items():
            samples = steady_times(call, functools.partial(restored, arguments), TURN_SECONDS, not written)
            times[name].append(statistics.median(samples))
            time.sleep(REST_SECONDS if program.kind == "matrix" else 0)
    return {name: np.array(turns) for name, turns in times.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("programs", nargs="*", default=DEFAULT.split(), metavar="program")
    parser.add_argument("--size", choices=("check", "small", "large"), default="large")
    options = parser.parse_args()
    if unknown := set(options.programs) - set(PROGRAMS):
        parser.error(f"no program is called {', '.join(sorted(unknown))}")
    rows, misses = [["", "kind", "JIT", "archive / JIT", "C library / JIT"]], []
    with tempfile.TemporaryDirectory() as folder:
        for program in (PROGRAMS[name] for name in options.programs):
            print(program.name, file=sys.stderr)
            size = options.size if options.size in program.sizes else "small"
            times = measure(program, size, Path(folder))
            limits = {"archive": LIMIT, "library": LIMIT_WITH_PRODUCTS if program.kind == "matrix" else LIMIT}
            ratios = {name: np.median(times[name] / times["jit"]) for name in limits if name in times}
            cells = [f"{ratios[name]:.2f}" if name in ratios else "" for name in limits]
            rows.append([program.name, program.kind, text.seconds(np.median(times["jit"])), *cells])
            misses += [f"{program.name} ({name})" for name, ratio in ratios.items() if ratio > limits[name]]
    print(machine.description(), text.table(rows, left=(0, 1)), sep="\n\n")
    print(f"\nOver the limit of {LIMIT}, or {LIMIT_WITH_PRODUCTS} for a library's matrix products:", end=" ")
    print(", ".join(misses) or "none")


if __name__ == "__main__":
    main()
