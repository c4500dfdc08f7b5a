"""Code that is not array code, beside itself undecorated and beside its best form for Numba.

    python -m benchmarks.python_code [text ...]

Each program has a new process and an empty disk cache for varjit. The systems take turns, so that a change
in the machine's load meets them alike.
"""

import argparse
import copy
import importlib
import importlib.util
import inspect
import os
import statistics
import tempfile
import warnings
from typing import NamedTuple

import numpy as np

import varjit
from benchmarks import machine
from benchmarks.programs import interpreted, ordinary
from varjit import text
from varjit.measuring.agreement import first_difference, numbers
from varjit.measuring.systems import Varjit
from varjit.measuring.timing import steady_times, watch
from varjit.measuring.worker import Worker, WorkerError

TURNS, TURN_SECONDS, TIMEOUT = 3, 0.03, 20
LARGER = 10
ITEMS = 2000
SETTLING_CALLS, SETTLING_SECONDS = 3, 0.3
"""A function may run in Python for some calls before it is compiled, or the other way round."""
SAMPLING_ERROR = 0.1
"""How far a mean over another random stream may be from the undecorated one."""
LEAST_OVER_NUMBA, LEAST_OVER_PYTHON = 0.5, 0.9


class Figures(NamedTuple):
    seconds: float
    over_python: float
    over_numba: float | None
    first_call: float
    growth: float
    python_growth: float
    peak_bytes: int
    larger_peak_bytes: int
    python_larger_peak_bytes: int


def check(want, got, tolerance=None):
    wrong = first_difference(numbers(want, "result"), numbers(got, "result"), tolerance)
    assert not wrong, wrong


def watched(function, arguments):
    return watch(function, copy.deepcopy(arguments))


def steady(function, arguments):
    """Each call has its own copy of the arguments, so that it starts from the same random state."""
    samples = steady_times(function, lambda: copy.deepcopy(arguments), TURN_SECONDS, batch=False)
    return statistics.median(samples)


def under_varjit(measure, name, arguments):
    return measure(ordinary.PROGRAMS[name].compiled, arguments)


def peak_bytes(function, arguments):
    Varjit().release_memory()
    return watched(function, arguments).peak_bytes


def measure_program(name, forms):
    program = ordinary.PROGRAMS[name]
    function, arguments, larger = program.function, program.arguments(), program.arguments(LARGER)
    want, want_larger = watched(function, arguments), watched(function, larger)
    if form := forms and getattr(forms, name):
        check(
            want.result,
            watched(form, arguments).result,
            SAMPLING_ERROR if name in forms.OTHER_STREAM else None,
        )
    with tempfile.TemporaryDirectory() as cache, Worker({"VARJIT_CACHE_DIR": cache}) as worker:

        def ours(measure, given):
            return worker.call(under_varjit, measure, name, given, timeout=TIMEOUT)

        first = ours(watched, arguments)
        check(want.result, first.result)
        for _ in range(SETTLING_CALLS):
            check(want.result, ours(watched, arguments).result)
        check(want_larger.result, ours(watched, larger).result)
        turns = [
            (
                steady(function, arguments),
                ours(steady, arguments),
                form and steady(form, arguments),
                ours(steady, larger),
            )
            for _ in range(TURNS)
        ]
        peaks = ours(peak_bytes, arguments), ours(peak_bytes, larger)
    python, compiled, numba, compiled_larger = zip(*turns)
    seconds = statistics.median(python)
    return Figures(
        seconds,
        median_ratio(python, compiled),
        form and median_ratio(numba, compiled),
        first.seconds,
        median_ratio(compiled_larger, compiled),
        want_larger.seconds / seconds,
        *peaks,
        want_larger.peak_bytes,
    )


def median_ratio(times, others):
    return statistics.median(time / other for time, other in zip(times, others))


def compare_with_numba(names, forms):
    measured, failures = {}, {}
    for name in names:
        try:
            measured[name] = measure_program(name, forms)
        except WorkerError as error:
            failures[name] = f"{error.status.upper()}, and not in the summary: {error}"

    def speeds(over_python, over_numba, first_call, growth, python_growth):
        beside_numba = f"{over_numba:.2f}" if forms else "-"
        return [
            f"{over_python:.1f}",
            beside_numba,
            text.seconds(first_call),
            f"{growth:.1f}",
            f"{python_growth:.1f}",
        ]

    headings = ["undecorated", "speed-up", "over Numba", "first call", f"time at {LARGER}x", "undecorated"]
    rows = [["", "kind", *headings, "memory", f"at {LARGER}x", "undecorated", ""]]
    for name, figures in measured.items():
        seconds, *ratios = figures[:-3]
        remarks = {
            "UNDER HALF OF NUMBA": forms and figures.over_numba < LEAST_OVER_NUMBA,
            "SLOWER": figures.over_python < LEAST_OVER_PYTHON,
            "Numba draws another stream": forms and name in forms.OTHER_STREAM,
        }
        remark = "; ".join(remark for remark, applies in remarks.items() if applies)
        memory = map(text.byte_count, figures[-3:])
        rows.append(
            [name, ordinary.PROGRAMS[name].kind, text.seconds(seconds), *speeds(*ratios), *memory, remark]
        )
    for name, failure in failures.items():
        rows.append([name, ordinary.PROGRAMS[name].kind, *[""] * (len(rows[0]) - 3), failure])
    if not measured:
        return markdown(rows)
    columns = [
        [value or 1 for value in column] for column in zip(*(figures[1:-3] for figures in measured.values()))
    ]
    summaries = {
        "geometric mean": map(statistics.geometric_mean, columns),
        "worst": (*map(min, columns[:2]), *map(max, columns[2:])),
    }
    rows += [[label, "", "", *speeds(*values), "", "", "", ""] for label, values in summaries.items()]
    return markdown(rows)


def consumed(function, original):
    """A generator does its work only as it is read."""
    return (lambda *args: list(function(*args))) if inspect.isgeneratorfunction(original) else function


def checked_pair(function, items):
    """A function undecorated and decorated, each with arguments of its own."""
    make_arguments, values = interpreted.ARGUMENTS[function], np.random.default_rng(0).random(items)
    pair = [
        (consumed(form, function), make_arguments(values.copy())) for form in (function, varjit.jit(function))
    ]
    check(*((call(*arguments), arguments) for call, arguments in pair))
    return pair


def speed_over_python(function):
    def seconds(call, arguments, duration=TURN_SECONDS):
        return statistics.median(steady_times(call, lambda: arguments, duration, batch=True))

    plain, decorated = checked_pair(function, ITEMS)
    seconds(*decorated, SETTLING_SECONDS)
    python, compiled = zip(*((seconds(*plain), seconds(*decorated)) for _ in range(3 * TURNS)))
    return statistics.median(python), statistics.median(compiled), median_ratio(python, compiled)


def compare_with_python(functions):
    rows = [["never slower", "undecorated", "decorated", "speed-up", ""]]
    for function in functions:
        try:
            *times, speed = speed_over_python(function)
        except ModuleNotFoundError as error:
            rows.append([function.__name__, "", "", "", f"skipped: {error.name} is not installed"])
        else:
            remark = "SLOWER" * (speed < LEAST_OVER_PYTHON)
            rows.append([function.__name__, *map(text.seconds, times), f"{speed:.2f}", remark])
    return markdown(rows)


def markdown(rows):
    """The first and last columns are words, and those between them figures."""
    last = len(rows[0]) - 1
    rule = ["---", *["--:"] * (last - 1), "---"]
    barred = [[part for cell in row for part in ("|", cell)] + ["|"] for row in (rows[0], rule, *rows[1:])]
    return text.table(barred, left=(1, 2 * last + 1))


def numba_forms(cache):
    if not importlib.util.find_spec("numba"):
        print("skipped: numba is not installed", end="\n\n")
        return None
    os.environ["NUMBA_CACHE_DIR"] = cache
    return importlib.import_module("benchmarks.forms.ordinary_for_numba")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("words", nargs="*", default=[""], metavar="text", help="part of a name or a kind")
    words = parser.parse_args().words

    def is_chosen(*labels):
        return any(word in label for word in words for label in labels)

    names = [name for name, program in ordinary.PROGRAMS.items() if is_chosen(name, program.kind)]
    functions = [
        function for function in interpreted.ARGUMENTS if is_chosen(function.__name__, "never slower")
    ]
    if not (names or functions):
        known = [*ordinary.PROGRAMS, *(function.__name__ for function in interpreted.ARGUMENTS)]
        parser.error(f"no program matches; there are: {', '.join(known)}")
    warnings.simplefilter("ignore", varjit.FallbackWarning)
    print(machine.description(), end="\n\n")
    if names:
        with tempfile.TemporaryDirectory() as cache:
            print(compare_with_numba(names, numba_forms(cache)), end="\n\n")
    if functions:
        print(compare_with_python(functions))


if __name__ == "__main__":
    main()
