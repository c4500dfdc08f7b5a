"""Chooses which values inside loops and branches are saved for the backward pass, and which are recomputed.

A value that the backward pass needs is either saved, at a price per byte, or its op runs again, at the
op's cost, and then the op's inputs are needed. The cheapest choice is a minimum cut in a network where
an edge `a -> b` means "to have `b` without `a`, pay this". Values outside every loop and branch are
simply there: whether to store or inline those is the compiler's business.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from varjit.graph import ops, sizes
from varjit.graph.core import OBJECT, Block, Op, Var
from varjit.graph.derivatives.editing import symbols_needed
from varjit.graph.derivatives.errors import NotDifferentiable
from varjit.graph.derivatives.minimum_cut import Network
from varjit.graph.derivatives.nests import Nest, estimate
from varjit.graph.ops.functions import FUNCTIONS
from varjit.graph.sizes import Shape

_NEVER = 1 << 400
_ROUTINE_COST = 100
"""Per element, for a sort or a native loop. Costs are in the units of `Function.cost`."""


@dataclass
class Keeping:
    saved: dict[Var, Nest]
    recomputed: dict[Op, Nest]


def tape_shape(var: Var, nest: Nest) -> Shape | None:
    """An axis for each loop around a var, then room for the var."""
    extents = [*(loop.count for loop in nest.loops if loop.count is not None), *var.shape]
    shape = tuple(bound for extent in extents if (bound := nest.ceiling(extent)) is not None)
    return shape if len(shape) == len(extents) and var.dtype != OBJECT else None


def choose(region: Block, backward: Block, mirrors: dict[Block, Block], byte_price: int) -> Keeping:
    nests = dict(Nest().blocks(region))
    homes: dict[Op | Var, Block] = {
        item: block
        for block in nests
        for item in (*block.parameters, *(item for op in block.ops for item in (op, *op.outputs)))
    }
    definers = {block: nest.definers() for block, nest in nests.items()}
    invariant = _invariant_ops(nests, homes)

    def needs(block: Block, forward: Block | None) -> Iterator[Op | Var]:
        known = definers[forward] if forward else {}
        yield from block.results
        for op in block.ops:
            yield from (*op.inputs, *_in_order(known, symbols_needed(op)))
            for inner in op.blocks:
                yield from needs(inner, mirrors.get(inner, forward))

    network = Network()
    pending = [item for item in dict.fromkeys(needs(backward, None)) if item in homes or isinstance(item, Op)]
    seen = set(pending)
    for item in pending:
        network.connect(item, "backward", _NEVER)
    while pending:
        item = pending.pop()
        if item not in homes:
            raise _cannot_keep(item)
        nest, known = nests[homes[item]], definers[homes[item]]
        requires: list[Op | Var] = []
        if isinstance(item, Var):
            bytes = estimate(item.size) * item.dtype.itemsize * nest.trips
            price = _NEVER if tape_shape(item, nest) is None else bytes * byte_price
            network.connect(item.owner or "forward", item, price)
            requires = _in_order(known, sizes.symbols_of(item.shape))
            found = [item.owner] if item.owner else []
        else:
            cost, found = _cost(item), []
            if cost < _NEVER:
                cost *= 1 if item in invariant else nest.trips
                requires = [
                    *(var for var in item.inputs if var in homes),
                    *_in_order(known, symbols_needed(item)),
                ]
            network.connect("forward", item, cost)
        for required in requires:
            network.connect(required, item, _NEVER)
        pending += [other for other in dict.fromkeys([*found, *requires]) if other not in seen]
        seen.update(pending)

    available = network.cut("forward", "backward")
    keeping = Keeping({}, {})
    for item, block in homes.items():
        if item in available and isinstance(item, Op):
            keeping.recomputed[item] = nests[block]
        elif item in available and isinstance(item, Var) and item.owner not in available:
            keeping.saved[item] = nests[block]
    _refuse_impossible(keeping, seen, available)
    return keeping


def _in_order(definers: dict[sizes.Symbol, Op], symbols: frozenset[sizes.Symbol]) -> list[Op | Var]:
    return [op for symbol, op in definers.items() if symbol in symbols]


def _invariant_ops(nests: dict[Block, Nest], homes: dict[Op | Var, Block]) -> set[Op]:
    """Those that the compiler will move out of the backward loops."""
    invariant: set[Op] = set()
    for block, nest in nests.items():
        changing = {*nest.definers(), *(loop.index for loop in nest.loops)}
        for op in block.ops:
            fixed = all(var not in homes or var.owner in invariant for var in op.inputs)
            if fixed and _cost(op) < _NEVER and changing.isdisjoint(op.symbols_used()):
                invariant.add(op)
    return invariant


def _cost(op: Op) -> int:
    if op.blocks or op.primitive.has_effect:
        return _NEVER
    elements = sum(estimate(var.size) for var in op.outputs)
    match op.primitive:
        case ops.Elementwise(function):
            return FUNCTIONS[function].cost * elements
        case ops.View() | ops.Constant() | ops.Index() | ops.Empty() | ops.Bind():
            return elements if op.inputs[1:] else 0
        case ops.NativeLoop() | ops.Sort() | ops.SearchSorted():
            return _ROUTINE_COST * max(elements, estimate(op.inputs[0].size))
    return max(elements, estimate(op.primitive.arithmetic(op)))


def _refuse_impossible(keeping: Keeping, asked: set[Op | Var], available: set[object]) -> None:
    for var, nest in keeping.saved.items():
        if tape_shape(var, nest) is None:
            raise _cannot_keep(var.owner or nest.path[-1][0])
    for op in keeping.recomputed:
        if _cost(op) >= _NEVER:
            raise _cannot_keep(op)


def _cannot_keep(item: Op | Var) -> NotDifferentiable:
    op = item if isinstance(item, Op) else item.owner
    cause = (
        "the backward pass needs an array whose length changes from step to step and cannot be found again"
    )
    return NotDifferentiable(cause, "give it a fixed length, and mask it with np.where", op and op.source)
