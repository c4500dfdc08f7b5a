"""A program is text: a function `f`, and for each call some statements that make its `arguments`."""

from dataclasses import dataclass

import numpy as np

from support.guarded import guarded

HEADER = "import math\nimport numpy as np\nfrom support.programs.program import array\n"
LAYOUTS = {
    "rows": guarded,
    "start": lambda x: guarded(x, at_end=False),
    "columns": lambda x: guarded(x.T).T,
    "reversed": lambda x: guarded(x[::-1], at_end=False)[::-1],
    "strided": lambda x: guarded(x.repeat(2, axis=-1))[..., 1::2],
    "sliced": lambda x: guarded(np.concatenate([x, x], axis=-1))[..., x.shape[-1] :],
}


@dataclass(frozen=True)
class Program:
    source: str
    calls: tuple[str, ...]

    def __str__(self):
        return f"{self.source}\n\n" + "\n".join(f"{call}; f(*arguments)" for call in self.calls)


def array(code, shape, seed, layout="rows", extreme=False):
    """Small numbers, often equal or zero, against a guard page. `extreme` adds the ends of the range."""
    random, dtype = np.random.default_rng(seed), np.dtype(code)
    real, imaginary = random.integers(-9 * (dtype.kind != "u"), 10, (2, *shape))
    if dtype.kind in "biu":
        values = np.array(real > 0 if dtype.kind == "b" else real, dtype)
        ends = [True] if dtype.kind == "b" else [np.iinfo(dtype).min, np.iinfo(dtype).max]
    else:
        values = np.array((real + 1j * imaginary if dtype.kind == "c" else real) / (4 + seed % 2 * 3), dtype)
        ends = [np.nan, np.inf, -np.inf, -0.0]
    if extreme:
        np.copyto(values, random.choice(np.array(ends, dtype), shape), where=random.random(shape) < 0.1)
    return LAYOUTS[layout](values)


def namespace(text=""):
    names = {}
    exec(HEADER + text, names)
    return names
