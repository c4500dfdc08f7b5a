"""Turns a Python function that uses NumPy into a graph, with the guards under which it is right."""

from varjit.tracer.errors import Raises, Unsupported
from varjit.tracer.history import History, Spec
from varjit.tracer.tracing import trace

__all__ = ["History", "Raises", "Spec", "Unsupported", "trace"]
