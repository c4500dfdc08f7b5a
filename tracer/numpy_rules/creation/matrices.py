"""Diagonal and triangular matrices, as comparisons of an element's row with its column."""

from typing import Any

import numpy as np

from varjit.graph import sizes
from varjit.graph.index_map import IndexMap, axes
from varjit.tracer.context import current
from varjit.tracer.errors import NoLowering
from varjit.tracer.numpy_rules import call, layout, rule
from varjit.tracer.numpy_rules.composing import (
    cycled,
    filled,
    flattened,
    one_of,
    positions,
    rearranged,
    refuse,
    require,
    tabulated,
)
from varjit.tracer.numpy_rules.conversion import as_array, as_dtype, as_shape, as_size, is_scalar, static
from varjit.tracer.numpy_rules.shapes.strided_views import diagonal
from varjit.tracer.objects import Value
from varjit.tracer.values import Array, from_size


def _offsets(rows: Value, columns: Value = None) -> Array:
    """Which diagonal each element lies on."""
    shape = as_shape((rows, rows if columns is None else columns))
    return tabulated(shape, lambda row, column: column - row)


@rule(np.eye)
def eye(N: Value, M: Value = None, k: Value = 0, dtype: Value = float, order: str = "C") -> Array:
    ones = _offsets(N, M) == from_size(as_size(k))
    return ones.astype(as_dtype(dtype), order=one_of(order, "order", "C", "F"))


@rule(np.identity)
def identity(n: Any, dtype: Value = None) -> Array:
    return eye(n, dtype=dtype)


@rule(np.tri)
def tri(N: Value, M: Value = None, k: Value = 0, dtype: Value = float) -> Array:
    extents = (from_size(current().facts.maximum(as_size(n), 0)) for n in (N, N if M is None else M))
    return (_offsets(*extents) <= from_size(as_size(k))).astype(as_dtype(dtype))


def _matrices(m: Value) -> Array:
    array = as_array(m)
    refuse(TypeError("a triangle needs an array of at least one dimension"), not array.ndim)
    return array


@rule(np.tril)
def tril(m: Value, k: Value = 0) -> Array:
    array = _matrices(m)
    return call(np.where, _offsets(*array.shape[-2:]) <= k, array, array.dtype.type(0))


@rule(np.triu)
def triu(m: Value, k: Value = 0) -> Array:
    array = _matrices(m)
    return call(np.where, _offsets(*array.shape[-2:]) >= k, array, array.dtype.type(0))


@rule(np.diag)
def diag(v: Value, k: Value = 0) -> Array:
    array = as_array(v)
    refuse(ValueError("Input must be 1- or 2-d."), array.ndim not in (1, 2))
    if array.ndim == 2:
        return diagonal(array, k)
    facts, offset, (length,) = current().facts, as_size(k), array.extents
    shape = (length + facts.maximum(offset, -offset),) * 2
    if length == 0:
        return filled(shape, 0, array.dtype)
    if offset != 0 and not facts.ensure(length - 1):
        raise NoLowering("a diagonal that may be empty has no compiled form")
    nearest = axes(shape)[1] - facts.maximum(offset, 0)
    values = rearranged(array, IndexMap(shape, (sizes.minimum(sizes.maximum(nearest, 0), length - 1),)))
    return call(np.where, _offsets(from_size(shape[0])) == from_size(offset), values, array.dtype.type(0))


@rule(np.diagflat)
def diagflat(v: Value, k: Value = 0) -> Array:
    return diag(flattened(v), k)


def _require_cube(array: Array) -> None:
    for extent in array.shape[1:]:
        require(extent == array.shape[0], ValueError, "All dimensions of input must be of equal length")


@rule(np.fill_diagonal)
def fill_diagonal(a: Value, val: Value, wrap: bool = False) -> None:
    one_of(wrap, "wrap", False)
    if not isinstance(a, Array):
        raise NoLowering("a write to an array that is not traced cannot be compiled")
    refuse(ValueError("array must be at least 2-d"), a.ndim < 2)
    if a.ndim > 2:
        _require_cube(a)
    a.require_writeable()
    length = current().facts.minimum(*a.extents[:2])
    values = flattened(as_array(val, a.dtype))
    if isinstance(val, Array) and val.storage is a.storage:
        raise NoLowering("filling a diagonal from the same array has no compiled form")
    if is_scalar(val) or values.size > 0:
        a.through(IndexMap((length,), axes((length,)) * a.ndim))[...] = cycled(values, length)


@rule(np.tril_indices)
def tril_indices(n: Value, k: Value = 0, m: Value = None) -> tuple[Array, ...]:
    return tuple(index.copy() for index in call(np.nonzero, tri(n, m, k, bool)))


@rule(np.triu_indices)
def triu_indices(n: Value, k: Any = 0, m: Value = None) -> tuple[Array, ...]:
    return tuple(index.copy() for index in call(np.nonzero, ~tri(n, m, k - 1, bool)))


def _rows_and_columns(arr: Any) -> tuple[Any, ...]:
    refuse(ValueError("input array must be 2-d"), as_array(arr).ndim != 2)
    return arr.shape


@rule(np.tril_indices_from)
def tril_indices_from(arr: Value, k: Value = 0) -> tuple[Array, ...]:
    rows, columns = _rows_and_columns(arr)
    return tril_indices(rows, k, columns)


@rule(np.triu_indices_from)
def triu_indices_from(arr: Value, k: Value = 0) -> tuple[Array, ...]:
    rows, columns = _rows_and_columns(arr)
    return triu_indices(rows, k, columns)


@rule(np.diag_indices)
def diag_indices(n: Value, ndim: Value = 2) -> tuple[Array, ...]:
    return (positions(current().facts.maximum(as_size(n), 0)),) * static(ndim)


@rule(np.diag_indices_from)
def diag_indices_from(arr: Value) -> tuple[Array, ...]:
    array = as_array(arr)
    refuse(ValueError("input array must be at least 2-d"), array.ndim < 2)
    _require_cube(array)
    return diag_indices(array.shape[0], array.ndim)


@rule(np.vander)
def vander(x: Value, N: Value = None, increasing: bool = False) -> Array:
    array = as_array(x)
    refuse(ValueError("x must be a one-dimensional array or sequence."), array.ndim != 1)
    (count,) = array.extents if N is None else as_shape(N)
    array = array.astype(np.promote_types(array.dtype, int))
    powers = call(np.cumprod, np.where(positions(count) == 0, 1, array[:, None]), axis=1)
    return layout.copied(powers if static(increasing) else powers[:, ::-1], (0, 1))
