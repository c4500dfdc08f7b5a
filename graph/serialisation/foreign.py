"""A custom op's derivative that no file can hold does not keep the op itself from being exported."""

from collections.abc import Sequence

from varjit.graph import ops
from varjit.graph.builder import Builder
from varjit.graph.core import Graph, Op, Primitive, Var
from varjit.graph.rewriter import Rewriter
from varjit.graph.serialisation.vocabulary import ALIASES, LIBRARIES


def without_foreign_derivatives(graph: Graph) -> Graph:
    """Each such derivative becomes a note that refuses a gradient."""
    return _Refuser(Builder(graph.name)).copy_graph(graph)


def _is_foreign(op: Op) -> bool:
    if isinstance(op.primitive, ops.NativeLoop):
        return ALIASES.get(op.primitive.module, op.primitive.module) not in LIBRARIES.values()
    return isinstance(op.primitive, ops.HostCall)


class _Refuser(Rewriter):
    def rewrite(self, op: Op, primitive: Primitive, inputs: list[Var]) -> Sequence[Var]:
        if not isinstance(primitive, ops.Custom) or not any(map(_is_foreign, op.blocks[0].walk())):
            return super().rewrite(op, primitive, inputs)
        cause = f"{primitive.label} needs Python, so it was not exported"
        refusal = ops.NoDerivative(cause, "differentiate the original function")
        return [
            self.builder.apply(refusal, var, *inputs[primitive.results :])
            for var in inputs[: primitive.results]
        ]
