"""A tracing JIT for NumPy."""

from varjit.errors import CompileError, FallbackWarning
from varjit.jit import jit, set_num_threads

__all__ = [
    "CompileError",
    "FallbackWarning",
    "jit",
    "set_num_threads",
]
