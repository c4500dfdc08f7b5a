"""Selecting by a mask, and undoing that where a selection is only written back.

`x[m] = f(y[m])` is traced as gathers at the positions where `m` is true. `uncompressed` rebuilds the
same computation over every position, so that the statement becomes `x[...] = where(m, f(y), x)` and
nothing needs the positions any more.
"""

import functools

import numpy as np

from varjit.graph import ops, sizes
from varjit.graph.core import Var
from varjit.graph.index_map import IndexMap, axes, lookup
from varjit.graph.sizes import Size, Symbol
from varjit.tracer.context import current
from varjit.tracer.numpy_rules.integer_bounds import formula


def true_positions(mask: Var) -> Var:
    """The flat positions at which a mask is true. Equal masks give one var, and so one length."""
    builder = current().builder
    if mask.value is not None:
        return builder.constant(np.flatnonzero(mask.value))
    return builder.once(
        (ops.Nonzero, mask), lambda: builder.apply(ops.Nonzero(Symbol("count", 0, mask.size)), mask)
    )


class _NeedsPositions(Exception):
    pass


def uncompressed(value: Var, positions: Var) -> Var | None:
    """`value` with its axis over `positions` widened to the whole mask, if it is pointwise along that."""
    context, (count,) = current(), positions.shape
    if not isinstance(count, Symbol) or positions.owner is None:
        return None
    builder, whole = context.builder, positions.owner.inputs[0].size
    # Reading one of these again would make the compiler keep a copy of it.
    overwritten = {var for _, var in context.writes}

    def is_compressed(var: Var) -> bool:
        return any(sizes.mentions(extent, count) for extent in var.shape)

    @functools.cache
    def widen(var: Var) -> Var:
        if not is_compressed(var):
            return var
        if var is positions:
            return builder.index(axes((whole,))[0], (whole,))
        match var.owner and var.owner.primitive:
            case ops.Elementwise() | ops.Cast() as primitive:
                return builder.apply(primitive, *map(widen, var.owner.inputs))  # type: ignore[union-attr]
            case ops.View(picked):
                return widen_view(picked, *var.owner.inputs)  # type: ignore[union-attr]
        raise _NeedsPositions

    def widen_view(map: IndexMap, base: Var, *lookups: Var) -> Var:
        along = [axis for axis, n in zip(axes(map.shape), map.shape) if sizes.mentions(n, count)]
        if len(along) != 1 or count not in map.shape or (base in overwritten and not is_compressed(base)):
            raise _NeedsPositions
        for index, extent in zip(map.indices, base.shape):
            follows = (index, extent) == (along[0], count)
            if not follows and not sizes.symbols_of([index, extent]).isdisjoint([count, along[0]]):
                raise _NeedsPositions
        found: dict[Symbol, Size] = {}
        for k, array in enumerate(lookups):
            if (size := formula(widen(array))) is None:
                raise _NeedsPositions
            found[lookup(k)] = size
        wide = map.substitute({count: whole})
        return builder.view(
            widen(base), IndexMap(wide.shape, tuple(sizes.substitute(i, found) for i in wide.indices))
        )

    snapshot = context.snapshot()
    try:
        return widen(value)
    except _NeedsPositions:
        context.restore(snapshot)
        return None
