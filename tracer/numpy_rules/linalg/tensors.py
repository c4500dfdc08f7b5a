"""Products beyond `@`: outer, inner, cross, Kronecker and tensor products, traces and chains."""

import functools
from typing import Any

import numpy as np

from varjit.graph import sizes
from varjit.tracer.context import current
from varjit.tracer.errors import NoLowering
from varjit.tracer.numpy_rules import call, rule
from varjit.tracer.numpy_rules.broadcasting import same_extent
from varjit.tracer.numpy_rules.composing import (
    at_least,
    flattened,
    having_axes,
    in_c_order,
    numpy_raises,
    refuse,
    require,
    reshaped,
)
from varjit.tracer.numpy_rules.conversion import as_array, as_shape_index, decayed, listed_axes, static
from varjit.tracer.numpy_rules.shapes.strided_views import diagonal
from varjit.tracer.numpy_rules.shapes.transposing import moveaxis
from varjit.tracer.objects import Value
from varjit.tracer.values import Array


@rule(np.outer)
def outer(a: Value, b: Value, out: Any = None) -> Array:
    return np.multiply(flattened(a)[:, None], flattened(b), out=out)


@rule(np.linalg.outer)
def outer_of_vectors(x1: Value, x2: Value, /) -> Array:
    refuse(
        ValueError("Input arrays must be one-dimensional"), (as_array(x1).ndim, as_array(x2).ndim) != (1, 1)
    )
    return outer(x1, x2)


@rule(np.kron)
def kron(a: Value, b: Value) -> Value:
    ndim = max(as_array(a).ndim, as_array(b).ndim)
    left, right = at_least(a, ndim), at_least(b, ndim)
    if not as_array(b).ndim:
        return left * right
    blocks = left[(slice(None), None) * ndim] * right[(None, slice(None)) * ndim]
    return blocks.reshape([m * n for m, n in zip(left.shape, right.shape)])


@rule(np.cross)
def cross(
    a: Value, b: Value, axisa: Value = -1, axisb: Value = -1, axisc: Value = -1, axis: Value = None
) -> Array:
    if axis is not None:
        axisa = axisb = axisc = axis
    left, right = moveaxis(having_axes(a, 1), axisa, -1), moveaxis(having_axes(b, 1), axisb, -1)
    if left.shape[-1] == 2 or right.shape[-1] == 2:
        raise NoLowering("NumPy warns about the cross product of 2-D vectors")
    for side in (left, right):
        require(side.shape[-1] == 3, ValueError, "incompatible dimensions for cross product")
    u, v = ([side[..., k] for k in range(3)] for side in (left, right))
    parts = [u[j] * v[k] - u[k] * v[j] for j, k in ((1, 2), (2, 0), (0, 1))]
    vectors = in_c_order(call(np.stack, parts, axis=-1))
    return vectors if static(axisc) == -1 else moveaxis(vectors, -1, axisc)


@rule(np.linalg.cross)
def cross_in_space(x1: Value, x2: Value, /, *, axis: Value = -1) -> Array:
    checks_ranks = numpy_raises(ValueError, np.linalg.cross, 0, 0)
    sides = [having_axes(x, 1) if checks_ranks else as_array(x) for x in (x1, x2)]
    for length in [side.shape[as_shape_index(axis, side.ndim)] for side in sides]:
        require(length == 3, ValueError, "Both input arrays must be (arrays of) 3-dimensional vectors")
    return cross(x1, x2, axis=axis)


@rule(np.trace, np.ndarray.trace)
def trace(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None, out: Any = None) -> Any:
    return diagonal(a, offset, axis1, axis2).sum(-1, dtype, out)


@rule(np.linalg.trace)
def last_trace(x: Value, /, *, offset: Value = 0, dtype: Value = None) -> Value:
    return trace(x, offset, -2, -1, dtype)


@rule(np.vdot)
def vdot(a: Value, b: Value, /) -> Value:
    return np.dot(flattened(a).conj(), flattened(b))


@rule(np.inner)
def inner(a: Value, b: Value, /) -> Any:
    left, right = as_array(a), as_array(b)
    if not left.ndim or not right.ndim:
        return np.dot(left, right)
    return decayed(tensordot(left, right, (-1, -1)))


@rule(np.tensordot, np.linalg.tensordot)
def tensordot(a: Value, b: Value, axes: Any = 2) -> Array:
    left, right, axes = as_array(a), as_array(b), static(axes)
    mine, theirs = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    mine = listed_axes([as_shape_index(k, left.ndim) for k in np.ravel(mine)], left.ndim)
    theirs = listed_axes([as_shape_index(k, right.ndim) for k in np.ravel(theirs)], right.ndim)
    refuse(ValueError("shape-mismatch for sum"), len(mine) != len(theirs))
    summed = sizes.product(
        same_extent(left.extents[j], right.extents[k], "shape-mismatch for sum") for j, k in zip(mine, theirs)
    )
    left, right = moveaxis(left, mine, range(-len(mine), 0)), moveaxis(right, theirs, range(len(theirs)))
    rows, columns = left.extents[: left.ndim - len(mine)], right.extents[len(theirs) :]
    matrices = (
        reshaped(left, (sizes.product(rows), summed)),
        reshaped(right, (summed, sizes.product(columns))),
    )
    return reshaped(np.dot(*matrices), rows + columns)


@rule(np.linalg.multi_dot)
def multi_dot(arrays: Any) -> Value:
    factors = [as_array(factor) for factor in arrays]
    refuse(ValueError("Expecting at least two arrays."), len(factors) < 2)
    first, *middle, last = factors
    if any(factor.ndim != 2 for factor in middle) or not {first.ndim, last.ndim} <= {1, 2}:
        raise NoLowering("multi_dot needs matrices, with vectors only at the ends")
    estimate = current().facts.estimate
    sides = [estimate(first.extents[0]) if first.ndim == 2 else 1]
    sides += [estimate(factor.extents[0]) for factor in factors[1:]]
    sides += [estimate(last.extents[1]) if last.ndim == 2 else 1]

    @functools.cache
    def cheapest(start: int, stop: int) -> tuple[int, int]:
        """The least arithmetic for a run of factors, and where to cut it."""
        costs = (
            (cheapest(start, cut)[0] + cheapest(cut, stop)[0] + sides[start] * sides[cut] * sides[stop], cut)
            for cut in range(start + 1, stop)
        )
        return min(costs, default=(0, start))

    def product(start: int, stop: int) -> Any:
        cut = cheapest(start, stop)[1]
        return factors[start] if cut == start else np.dot(product(start, cut), product(cut, stop))

    return product(0, len(factors))
