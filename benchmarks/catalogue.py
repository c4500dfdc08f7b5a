"""What a benchmark program is: a plain NumPy function, and a way to make its arguments at any size."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])
SIZES = ("check", "small", "large")
"""Quick enough for a test; within a core's own cache; beyond a 32 MiB shared cache."""


@dataclass(frozen=True)
class Program:
    function: Callable[..., Any]
    field: str
    sizes: dict[str, int]
    make: Callable[[np.random.Generator, int], tuple[Any, ...]]
    operations: Callable[[int], float] | None
    """The floating-point operations that the algorithm needs, where they rather than memory limit it."""
    streaming: bool
    """Whether it makes one pass over its arguments, with little arithmetic and no large result."""

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def kind(self) -> str:
        return self.function.__module__.rpartition(".")[2]

    def arguments(self, size: str | int = "check", seed: int = 0) -> tuple[Any, ...]:
        return self.make(np.random.default_rng(seed), self.sizes[size] if isinstance(size, str) else size)


PROGRAMS: dict[str, Program] = {}


def program(
    field: str,
    sizes: tuple[int, ...],
    make: Callable[[np.random.Generator, int], tuple[Any, ...]],
    operations: Callable[[int], float] | None = None,
    streaming: bool = False,
) -> Callable[[Function], Function]:
    """Lists a function, unchanged. One that writes to an argument returns it, for JAX's sake."""

    def register(function: Function) -> Function:
        named = dict(zip(SIZES, sizes))
        PROGRAMS[function.__name__] = Program(function, field, named, make, operations, streaming)
        return function

    return register


def single(random: np.random.Generator, *shape: int) -> np.ndarray:
    """Uniform float32 values in [-1, 1)."""
    return 2 * random.random(shape, np.float32) - 1
