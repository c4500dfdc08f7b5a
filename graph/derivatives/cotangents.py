"""The running sums of a backward pass."""

from collections import defaultdict

from varjit.graph import ops
from varjit.graph.builder import Builder
from varjit.graph.core import Var
from varjit.graph.ops.terms import Contribution, Scatter, Term
from varjit.graph.ops.transposes import is_injective


class Cotangents:
    """Scatters wait until a sum is taken, so that they start from its dense part rather than from zeros."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.dense: dict[Var, Var] = {}
        self.scatters: dict[Var, list[Scatter]] = defaultdict(list)

    def __contains__(self, var: Var) -> bool:
        return var in self.dense or var in self.scatters

    def add(self, var: Var, contribution: Contribution | Var) -> None:
        if isinstance(contribution, Scatter):
            self.scatters[var].append(contribution)
        elif contribution is not None:
            term = contribution if isinstance(contribution, Term) else Term(self.builder, contribution)
            if not var.shape:
                term = term.reduce("add", range(term.ndim))
            self.dense[var] = (Term(self.builder, self.dense[var]) + term if var in self.dense else term).var

    def take(self, var: Var) -> Var:
        """Remove a var's sum and return it."""
        total = self.dense.pop(var, None) or self.builder.full(var.shape, 0, var.dtype)
        scatters = self.scatters.pop(var, [])
        refill = next((scatter for scatter in scatters if _refills(scatter, total)), None)
        if refill is not None and total.owner is not None:
            scatters.remove(refill)
            total, read = total.owner.inputs[0], refill.value.var.owner
            if read is None or (read.primitive, read.inputs) != (ops.View(refill.map), (total,)):
                total = self.builder.apply(ops.Update(refill.map), total, refill.value.var)
        for scatter in scatters:
            inputs = (term.var for term in (scatter.value, *scatter.lookups))
            total = self.builder.apply(ops.Update(scatter.map, "add"), total, *inputs)
        return total


def _refills(scatter: Scatter, total: Var) -> bool:
    """Whether a scatter adds to the elements that were just cleared, as in the reverse of `a[s] += b`."""
    op = total.owner
    if op is None or op.primitive != ops.Update(scatter.map) or scatter.lookups:
        return False
    cleared = op.inputs[1].value is not None and not op.inputs[1].value.any()
    return cleared and is_injective(scatter.map, total.shape, ())
