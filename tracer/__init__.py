"""Turns a Python function that uses NumPy into a graph, with the guards under which it is right.

Start at `tracing`, which runs one trace from its arguments to its result.

    values, objects   what the function computes with: traced arrays and scalars, and stand-ins for the rest
    context, facts    the graph so far, and what is known or assumed about its sizes
    interpreter       the state of the call being traced, through which the folders below reach each other
    attempts, errors  the limits, and the ways in which a trace stops or starts again
    library, purity   whose code a function is, and which calls compiling may make
    gains, counters   whether a graph is worth running; which ints need no overflow check
    memmaps           which arrays are of the class `np.memmap`, which rules never see
    scalar_forms      a function of scalars applied to whole arrays, for custom ops

    language/         Python's syntax
    python_rules/     its builtins and standard functions
    numpy_rules/      NumPy's functions, which need only `values`, `context`, `facts` and `errors`
    regions/          branches and loops that depend on the data
    host/             calls that stay in Python
    outside/          inputs, guards, results and stores
    parts/            how Python and native code share a call
"""

from varjit.tracer.attempts import Budget
from varjit.tracer.errors import NeedsPython, Raises, Unsupported
from varjit.tracer.numpy_rules import all_rules as load_rules
from varjit.tracer.outside.history import History, Spec
from varjit.tracer.outside.reads import KeepsChanging, Overlap
from varjit.tracer.tracing import trace, trace_part

__all__ = [
    "Budget", "History", "KeepsChanging", "NeedsPython", "Overlap", "Raises", "Spec", "Unsupported",
    "load_rules", "trace", "trace_part",
]  # fmt: skip
