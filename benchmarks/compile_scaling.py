"""Shows how the time to trace and compile grows with the length of a program.

python -m benchmarks.compile_scaling [OPS ...]
"""

import runpy
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import varjit

STEPS = {
    "pointwise": "x = x * {k}.5 + y / (x + {k})",
    "reductions": "x = x - x.max(axis=1, keepdims=True) * {k}.5 + y",
    "writes": "x[{k} % 60, 1:] += y[{k} % 50, :-1] * x[{k} % 60 + 1, 1:]",
    "scalars": "x[{k} % 60, {k} % 7] = x[{k} % 50, 3] * y[{k} % 61, 2] + {k}",
}
"""Each is repeated, with another `k`, until the graph has enough ops."""


def program(step, lines, folder):
    path = Path(folder, f"{step}_{lines}.py")
    body = "".join(f"    {STEPS[step].format(k=k)}\n" for k in range(lines))
    path.write_text(f"def program(x, y):\n{body}    return x\n")
    return runpy.run_path(str(path))["program"]


def first_call(function, arguments):
    began = time.process_time()
    varjit.jit(function, strict=True, cache=False)(*arguments)
    return time.process_time() - began


def main():
    counts = [int(word) for word in sys.argv[1:]] or [500, 5000]
    arguments = np.ones((64, 64)), np.ones((64, 64))
    print(f"{'ops':12}", *(f"{count:>9}" for count in counts), "  growth of time per op")
    with tempfile.TemporaryDirectory() as folder:
        for step in STEPS:
            sample = program(step, 20, folder)
            first_call(sample, arguments)
            per_line = len(varjit.trace(sample, *arguments).ordered_ops()) / 20
            seconds = [first_call(program(step, round(n / per_line), folder), arguments) for n in counts]
            growth = seconds[-1] / seconds[0] * counts[0] / counts[-1]
            print(f"{step:12}", *(f"{each:7.2f} s" for each in seconds), f"  {growth:.1f}", flush=True)


if __name__ == "__main__":
    main()
