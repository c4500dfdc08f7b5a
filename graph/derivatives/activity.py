"""Finds the vars that lie on a path from the inputs of a gradient to its outputs.

Floats carry a derivative. Comparisons and integers end a path, with two exceptions that would otherwise
give a wrong zero: Python objects, and the bits of a float. A path through those is followed so that it
can be refused.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from varjit.graph import ops
from varjit.graph.core import OBJECT, Block, Var, reachable
from varjit.graph.derivatives.editing import flows


def has_cotangent(var: Var) -> bool:
    return var.dtype.kind in "fc"


def active_vars(region: Block, inputs: Sequence[Var], outputs: Sequence[Var]) -> set[Var]:
    later: dict[Var, list[Var]] = defaultdict(list)
    earlier: dict[Var, list[Var]] = defaultdict(list)

    def link(target: Var, sources: Iterable[Var]) -> None:
        for source in sources:
            later[source].append(target)
            earlier[target].append(source)

    for op in region.walk():
        for var, sources in flows(op):
            if var.dtype.kind in "fcO" or isinstance(op.primitive, ops.Bitcast):
                link(var, sources)
            elif var.dtype.kind in "iu":
                link(var, (source for source in sources if source.dtype.kind in "iu"))
        if isinstance(op.primitive, ops.HostCall) and not op.primitive.pure:
            # Python may put a value into an object, for a later call to take out.
            for var in op.inputs:
                if var.dtype == OBJECT:
                    link(var, op.inputs)
    return reachable(inputs, later.__getitem__) & reachable(outputs, earlier.__getitem__)
