"""Which vars are successive versions of one array."""

from varjit.graph.core import Graph, Op, Parameter, Var


def predecessors(graph: Graph) -> dict[Var, list[Var]]:
    """For each var that continues others in the same memory, those others."""
    return {var: earlier for op in graph.body.walk() for var, earlier in _continuations(op)}


def _continuations(op: Op) -> list[tuple[Var, list[Var]]]:
    # The ops import the evaluator, which imports this module.
    from varjit.graph.ops import If, Loop, Update

    if isinstance(op.primitive, Update):
        return [(op.outputs[0], [op.inputs[0]])]
    if isinstance(op.primitive, If):
        return [(var, [block.results[k] for block in op.blocks]) for k, var in enumerate(op.outputs)]
    if isinstance(op.primitive, Loop):
        (body,) = op.blocks
        entering = [[first, again] for first, again in zip(op.inputs[1:], body.results[1:])]
        return [*zip(body.parameters, entering), *((o, [p]) for o, p in zip(op.outputs, body.parameters))]
    return []


def argument_versions(graph: Graph) -> dict[Var, Parameter]:
    """The vars that live in a caller's array: those on an unbroken chain from a parameter to its sink."""
    earlier = predecessors(graph) if graph.written else {}
    versions: dict[Var, Parameter] = {}
    for parameter, final in graph.sinks:
        chain, pending = {final}, [final]
        while pending:
            found = [var for var in earlier.get(pending.pop(), []) if var not in chain]
            chain.update(found)
            pending += found
        if all(var in earlier or var is parameter for var in chain) and chain.isdisjoint(versions):
            versions.update(dict.fromkeys(chain, parameter))
    return versions
