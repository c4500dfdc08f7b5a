"""Gradients of random programs against finite differences.

    PYTHONPATH=tests python -m support.programs.gradients --count 1000 --seed 0

A program is judged only where it is smooth: where steps of two sizes, to either side, give one slope.
"""

import argparse
import collections
import linecache
import random
import re
import warnings

import numpy as np

import varjit
from support.differences import random_like
from support.programs.program import namespace
from support.programs.writer import write_program
from varjit import tracer
from varjit.runtime import reference

LOSS = """
def loss(*arguments):
    total = 0.0
    for result in f(*arguments):
        flat = np.ravel(np.asarray(result).astype(np.complex128))
        total += np.sum(np.sin(flat.real / 9 + np.arange(flat.size)) + flat.imag / 3)
    return total
"""


def load(program):
    # Rounding to a narrow float is flat at the scale of a step.
    source = re.sub("np.float(16|32)", "np.float64", program.source).replace("complex64", "complex128")
    text, name, names = source + LOSS, f"<gradient {hash(program)}>", namespace()
    linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
    exec(compile(text, name, "exec"), names)
    return names["loss"]


def arguments_of(call, noise):
    """In double precision, and moved off the ties that the generator is fond of."""

    def moved(value):
        if not isinstance(value, np.ndarray):
            return value
        if value.dtype.kind not in "fc":
            return value.copy()
        value = np.nan_to_num(value, posinf=2, neginf=-2).astype(np.result_type(value, float))
        value += random_like(noise, value) / 50
        return value

    return [moved(value) for value in namespace(call)["arguments"]]


def slope(loss, arguments, directions):
    """The directional derivative, or None if there seems to be none."""

    def at(step):
        copies = [value.copy(order="K") if isinstance(value, np.ndarray) else value for value in arguments]
        for position, direction in directions.items():
            copies[position] += step * direction
        return loss(*copies)

    middle, steps = at(0), np.array([-1e-6, 1e-6, -1e-7, 1e-7])
    slopes = np.array([(at(step) - middle) / step for step in steps])
    return slopes[:2].mean() if np.ptp(slopes) < 1e-4 * (1 + abs(slopes[0])) else None


def judge(program, native=True):
    """ "agreed", "not smooth", "refused: ..." or "differed: ..."."""
    loss, noise = load(program), np.random.default_rng(0)
    verdict, gradient = "not smooth", None
    for call in program.calls:
        arguments = arguments_of(call, noise)
        floats = [k for k, x in enumerate(arguments) if isinstance(x, np.ndarray) and x.dtype.kind in "fc"]
        directions = {k: random_like(noise, arguments[k]) for k in floats}
        try:
            with warnings.catch_warnings(action="ignore"):
                expected = slope(loss, arguments, directions) if floats else None
        except (ArithmeticError, LookupError, TypeError, ValueError):
            continue
        if expected is None:
            continue
        gradient = gradient or varjit.grad(loss, floats)
        try:
            parts = (
                gradient(*arguments)
                if native
                else reference.run(tracer.trace(gradient, arguments), arguments)
            )
        except (varjit.CompileError, tracer.Unsupported, tracer.Raises) as error:
            return f"refused: {error}"
        except Exception as error:
            return f"differed: raised {error!r}"
        found = sum(np.sum(part * directions[k]).real for k, part in zip(floats, parts))
        if not abs(found - expected) <= 1e-4 * (1 + abs(expected)):
            return f"differed: {found} for {expected}"
        verdict = "agreed"
    return verdict


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--evaluate", action="store_true", help="use the evaluator, not native code")
    options, verdicts = parser.parse_args(), collections.Counter()
    for seed in range(options.seed, options.seed + options.count):
        program = write_program(random.Random(seed))
        verdict = judge(program, native=not options.evaluate)
        verdicts[verdict.partition(":")[0]] += 1
        if ":" in verdict:
            print(f"# seed {seed}, {verdict}\n{program}\n", flush=True)
    print(dict(verdicts))


if __name__ == "__main__":
    main()
