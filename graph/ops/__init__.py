"""The primitives. Each is defined once, with its type rule, NumPy evaluation, cost and samples."""

from varjit.graph.core import Primitive
from varjit.graph.ops.control import Bind, Check, If, Loop
from varjit.graph.ops.elementwise import Bitcast, Cast, Constant, Elementwise, Index
from varjit.graph.ops.foreign import HostCall, NativeLoop
from varjit.graph.ops.memory import Concatenate, Empty, Update, View
from varjit.graph.ops.reductions import ArgReduce, MatrixProduct, Reduce, Scan
from varjit.graph.ops.searching import Nonzero, SearchSorted, Select, Sort

__all__ = [
    "ArgReduce", "Bind", "Bitcast", "Cast", "Check", "Concatenate", "Constant", "Elementwise", "Empty",
    "HostCall", "If", "Index", "Loop", "MatrixProduct", "NativeLoop", "Nonzero", "Reduce", "Scan",
    "SearchSorted", "Select", "Sort", "Update", "View",
]  # fmt: skip

PRIMITIVES = {kind.kind(): kind for kind in Primitive.__subclasses__()}
