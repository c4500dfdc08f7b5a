"""Turns a graph into native code. `pipeline` lists the stages."""

from __future__ import annotations

from typing import TYPE_CHECKING

from varjit.compiler.compilation import Compilation, NotCompilable, Options
from varjit.graph.core import Graph

if TYPE_CHECKING:
    from varjit.compiler.llvm.target import Target

__all__ = ["Compilation", "NotCompilable", "compile_graph"]


def compile_graph(graph: Graph, target: Target | None = None, **options: bool) -> Compilation:
    """Compile for `target`, by default this machine. The options are the fields of `Options`."""
    from varjit.compiler import pipeline  # Importing LLVM takes longer than loading from the disk cache.

    return pipeline.run(graph, target, Options(**options))
