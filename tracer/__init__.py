"""Turns a Python function that uses NumPy into a graph, with the guards under which it is right.

Start at `tracing`, which runs one trace from its arguments to its result.

    values, objects   what the function computes with: traced arrays and scalars, and stand-ins for the rest
    context, facts    the graph so far, and what is known or assumed about its sizes
    interpreter       the state of the call being traced, through which the folders below reach each other
    attempts, errors  the limits, and the ways in which a trace stops or starts again
    library           whose code a function is, and whether it is pure
    memmaps           which arrays are of the class `np.memmap`, which rules never see
    scalar_forms      a function of scalars applied to whole arrays, for custom ops

    language/         Python's syntax
    python_rules/     its builtins and standard functions
    numpy_rules/      NumPy's functions, which need only `values`, `context`, `facts` and `errors`
    regions/          branches and loops that depend on the data
    host/             calls that stay in Python
    outside/          inputs, guards, results and stores
"""

from varjit.tracer.errors import Raises, Unsupported
from varjit.tracer.outside.history import History, Spec
from varjit.tracer.tracing import trace

__all__ = ["History", "Raises", "Spec", "Unsupported", "trace"]
