"""Keeps the numbers by which the runtime knows checks and host calls, while passes copy and drop ops."""

import dataclasses
from collections.abc import Sequence

from varjit.graph.builder import Builder
from varjit.graph.core import Graph, Op, Primitive, Var
from varjit.graph.rewriter import Rewriter
from varjit.runtime import abi


class Sites(Rewriter):
    """`graph` is a copy in which each site has a primitive of its own. Every pass hands primitives on."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(Builder(graph.name))
        self._own = {op: dataclasses.replace(op.primitive) for op in abi.sites(graph)}
        self._numbers = {id(primitive): number for number, primitive in enumerate(self._own.values())}
        self.graph = self.copy_graph(graph)

    def number(self, primitive: Primitive) -> int:
        return self._numbers[id(primitive)]

    def rewrite(self, op: Op, primitive: Primitive, inputs: list[Var]) -> Sequence[Var]:
        return super().rewrite(op, self._own.get(op, primitive), inputs)
