"""Which vars are successive versions of one array."""

from varjit.graph.core import Graph, Parameter, Var, reachable


def predecessors(graph: Graph) -> dict[Var, list[Var]]:
    """For each var that continues others in the same memory, those others."""
    return {var: earlier for op in graph.body.walk() for var, earlier in op.primitive.continuations(op)}


def argument_versions(graph: Graph) -> dict[Var, Parameter]:
    """The vars that live in a caller's array: those on an unbroken chain from a parameter to its sink."""
    earlier = predecessors(graph) if graph.written else {}
    versions: dict[Var, Parameter] = {}
    for parameter, final in graph.sinks:
        chain = reachable([final], lambda var: earlier.get(var, ()))
        if all(var in earlier or var is parameter for var in chain) and chain.isdisjoint(versions):
            versions.update(dict.fromkeys(chain, parameter))
    return versions
