"""Joins the compiler to the runtime: from a graph to a loaded program, by way of the disk cache.

The compiler, and LLVM with it, is imported only when the cache misses.
"""

import functools
import hashlib
import importlib.util
import os
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from varjit.graph.core import Graph
from varjit.graph.printer import print_graph
from varjit.runtime import disk_cache
from varjit.runtime.program import Program
from varjit.runtime.services import Services

_PROCESSOR_FIELDS = ("vendor_id", "cpu family", "model", "flags", "Features", "CPU implementer", "CPU part")
_MATMULS = {"varjit_matmul_f32": np.dtype(np.float32), "varjit_matmul_f64": np.dtype(np.float64)}


class Code(NamedTuple):
    object_code: bytes
    origin: Literal["compiler", "disk"]


@functools.cache
def _environment() -> str:
    """A digest of everything besides the graph that decides the code: our source, LLVM, NumPy, the CPU."""
    digest = hashlib.sha256(f"{np.__version__} {sys.version} {os.uname().machine}".encode())
    digest.update((_package_folder("llvmlite") / "_version.py").read_bytes())
    for package in ("varjit.graph", "varjit.compiler", "varjit.runtime"):
        for folder, inner, files in os.walk(_package_folder(package)):
            inner[:] = sorted(set(inner) - {"__pycache__"})
            for name in sorted(name for name in files if name.endswith(".py")):
                with open(f"{folder}/{name}", "rb", buffering=0) as file:
                    digest.update(file.read())
    with open("/proc/cpuinfo") as processors:
        for line in iter(lambda: processors.readline().strip(), ""):
            if line.partition(":")[0].strip() in _PROCESSOR_FIELDS:
                digest.update(line.encode())
    return digest.hexdigest()


def _package_folder(name: str) -> Path:
    spec = importlib.util.find_spec(name)
    assert spec is not None and spec.origin is not None
    return Path(spec.origin).parent


def _obtain(description: str, make: Callable[[], bytes], cache: bool = True) -> Code:
    key = disk_cache.key_of(_environment(), description)
    if cache and (code := disk_cache.load(key)):
        return Code(code, "disk")
    with compiling:
        code = make()
    if cache:
        disk_cache.store(key, code)
    return Code(code, "compiler")


class _Toolchain:
    def assemble(self, name: str, text: Callable[[str], str]) -> bytes:
        def make() -> bytes:
            from varjit.compiler.llvm.emit import emit_object
            from varjit.compiler.llvm.target import Target

            return emit_object(text(Target.host().triple), Target.host())

        return _obtain(f"service {name}", make).object_code

    def routine(self, symbol: str) -> bytes | None:
        def text(triple: str) -> str:
            from varjit.compiler.llvm.matmul import matmul_module
            from varjit.compiler.llvm.target import Target

            return str(matmul_module(Target.host(), _MATMULS[symbol]))

        return self.assemble(symbol, text) if symbol in _MATMULS else None


services = Services(_Toolchain())

compiling = threading.RLock()
"""Held while LLVM runs, and across `fork`, so that no child inherits LLVM or an import half way."""
os.register_at_fork(
    before=compiling.acquire, after_in_parent=compiling.release, after_in_child=compiling.release
)


def describe(graph: Graph, fastmath: bool = False) -> str:
    """Text that is equal for two graphs only if the same code serves both."""
    return f"fastmath={fastmath}\n{print_graph(graph, exact=True)}"


def code_for(graph: Graph, fastmath: bool = False, cache: bool = True, description: str = "") -> Code:
    def make() -> bytes:
        from varjit.compiler import compile_graph

        return compile_graph(graph, fastmath=fastmath).object_code

    return _obtain(description or describe(graph, fastmath), make, cache)


def link(graph: Graph, object_code: bytes, symbols: Mapping[str, int] | None = None) -> Program:
    """Load the code compiled from a graph. `symbols` gives the addresses of further imports."""
    return Program(graph, services.load(object_code, symbols), services)


def build(graph: Graph, fastmath: bool = False, cache: bool = True) -> Program:
    return link(graph, code_for(graph, fastmath, cache).object_code)


def run_object(graph: Graph, object_code: bytes, arguments: Sequence[Any]) -> list[Any]:
    return link(graph, object_code).run(arguments)
