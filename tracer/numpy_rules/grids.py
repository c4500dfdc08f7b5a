"""Evenly spaced numbers, coordinate grids and window functions: arrays that are formulas of position."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from varjit.graph.core import INDEX
from varjit.graph.sizes import Shape
from varjit.tracer.context import current
from varjit.tracer.errors import NoLowering
from varjit.tracer.numpy_rules import call, rule
from varjit.tracer.numpy_rules.composing import (
    cast,
    choice,
    filled,
    flattened,
    lying_along,
    one_of,
    positions,
    refuse,
    require,
    tabulated,
)
from varjit.tracer.numpy_rules.conversion import (
    FLOAT,
    as_array,
    as_dtype,
    as_operand,
    as_shape,
    as_size,
    dtype_of,
    extents_of,
    is_scalar,
    result_type,
    static,
)
from varjit.tracer.numpy_rules.views import broadcast_arrays, moveaxis
from varjit.tracer.values import Array, from_size


def _with_last(values: Array, last: Any) -> Array:
    """Values whose last row is replaced, unless it is also the first."""
    row = lying_along(positions(values.extents[0]), 0, values.ndim)
    return call(np.where, row == from_size(current().facts.maximum(values.extents[0] - 1, 1)), last, values)


@rule(np.linspace)
def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: Any = 0,
) -> Any:
    (count,), endpoint = as_shape(from_size(as_size(num))), bool(static(endpoint))
    working = result_type(result_type(as_operand(start), as_operand(stop)), 1.0)
    start, stop = as_array(start, working), as_array(stop, working)
    span, gaps = stop - start, from_size(current().facts.maximum(count - endpoint, 1))
    step = span / gaps
    steps = lying_along(positions(count).astype(working), 0, span.ndim + 1)
    # A step that underflows to zero would lose the whole span.
    values = np.where(call(np.any, step == 0), steps / gaps * span, steps * step) + start
    values = moveaxis(_with_last(values, stop) if endpoint else values, 0, axis)
    if dtype is not None:
        values = cast(np.floor(values) if as_dtype(dtype).kind in "iu" else values, dtype)
    values = values.copy("K")
    if static(retstep):
        return values, step if from_size(count) > endpoint else math.nan
    return values


@rule(np.logspace)
def logspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: Any = 0,
) -> Array:
    if not is_scalar(base):
        raise NoLowering("several bases have no compiled form")
    values = np.power(base, linspace(start, stop, num, endpoint, axis=axis))
    return values if dtype is None else cast(values, dtype)


@rule(np.geomspace)
def geomspace(
    start: Any, stop: Any, num: Any = 50, endpoint: bool = True, dtype: Any = None, axis: Any = 0
) -> Array:
    start, stop = as_array(start), as_array(stop)
    require((start != 0) & (stop != 0), ValueError, "Geometric sequence cannot include zero")
    working = result_type(start, stop, 1.0, as_dtype(dtype))
    sign = np.sign(cast(start, working))
    start, stop = cast(start, working) / sign, cast(stop, working) / sign
    values = logspace(np.log10(start), np.log10(stop), num, endpoint)
    values = call(np.where, lying_along(positions(values.extents[0]), 0, values.ndim) == 0, start, values)
    values = (_with_last(values, stop) if static(endpoint) else values) * sign
    return moveaxis(values, 0, axis).astype(working if dtype is None else dtype)


@rule(np.meshgrid)
def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> tuple[Array, ...]:
    one_of(copy, "copy", True)
    places = list(range(len(xi)))
    if one_of(indexing, "indexing", "xy", "ij") == "xy":
        places[:2] = places[1::-1]
    lines = [lying_along(flattened(line), axis, len(xi)) for line, axis in zip(xi, places)]
    return tuple(line.copy() for line in (lines if static(sparse) else broadcast_arrays(*lines)))


def _coordinates(shape: Shape, dtype: Any) -> list[Array]:
    """The position along each axis, for every element."""
    return [tabulated(shape, lambda *position, k=k: position[k]).astype(dtype) for k in range(len(shape))]


@rule(np.indices)
def indices(dimensions: Any, dtype: Any = int, sparse: bool = False) -> Any:
    if is_scalar(dimensions):
        raise NoLowering("dimensions must be a sequence")
    shape, dtype = as_shape(dimensions), as_dtype(dtype)
    if static(sparse):
        lines = (lying_along(positions(n), k, len(shape)) for k, n in enumerate(shape))
        return tuple(line.astype(dtype) for line in lines)
    return np.stack(_coordinates(shape, dtype)) if shape else filled((0,), 0, dtype)


@rule(np.fromfunction)
def fromfunction(function: Any, shape: Any, *, dtype: Any = float, **kwargs: Any) -> Any:
    if is_scalar(shape) or "like" in kwargs:
        raise NoLowering("the shape must be a sequence, and the result an ndarray")
    return current().call_function(function, *_coordinates(as_shape(shape), as_dtype(dtype)), **kwargs)


@rule(np.ix_)
def open_mesh(*args: Any) -> tuple[Array, ...]:
    def line(sequence: Any) -> Array:
        array = as_array(sequence, INDEX if isinstance(sequence, (list, tuple)) and not sequence else None)
        refuse(ValueError("Cross index must be 1 dimensional"), array.ndim != 1)
        return call(np.flatnonzero, array) if array.dtype.kind == "b" else array

    return tuple(lying_along(line(sequence), axis, len(args)) for axis, sequence in enumerate(args))


def _spacing(key: Any) -> tuple[Any, Any, Any, tuple[Any, ...]]:
    """A slice's start, step and count, and the numbers that set the dtype. An imaginary step is a count."""
    if not isinstance(key, slice) or key.stop is None:
        raise NoLowering("a grid is made of slices that have an end")
    start, step = 0 if key.start is None else key.start, 1 if key.step is None else key.step
    if dtype_of(step).kind == "c":
        count = call(int, abs(step))
        spacing = 1 if count == 1 else (key.stop - start) / call(float, count - 1)
        return start, spacing, count, (start, key.stop, abs(step))
    is_whole = all(dtype_of(number).kind in "iu" for number in (start, key.stop, step))
    count = -((start - key.stop) // step) if is_whole else call(math.ceil, (key.stop - start) / step)
    return start, step, count, (start, key.stop, step)


def grid_line(key: slice) -> Array:
    """A slice as `np.r_` reads it."""
    start, step = 0 if key.start is None else key.start, 1 if key.step is None else key.step
    if dtype_of(step).kind == "c":
        return linspace(start, key.stop, call(int, abs(step)))
    return call(np.arange, start, key.stop, step)


@rule(type(np.mgrid).__getitem__)
def grid(maker: Any, key: Any) -> Any:
    """`np.mgrid[key]` and `np.ogrid[key]`."""
    if isinstance(key, slice) and (key.step is None or dtype_of(key.step).kind != "c"):
        return grid_line(key)
    slices = key if isinstance(key, tuple) else (key,)
    starts, steps, counts, numbers = zip(*map(_spacing, slices))
    dtype = result_type(0, *(number for three in numbers for number in three))
    if isinstance(key, slice):
        return positions(as_shape(counts)[0]).astype(dtype) * steps[0] + starts[0]
    if maker.sparse:
        counts = tuple(call(max, call(int, count), 0) for count in counts)
        return tuple(i * step + start for i, step, start in zip(indices(counts, dtype, True), steps, starts))
    lines = zip(_coordinates(as_shape(counts), dtype), steps, starts)
    return np.stack([cast(index * step + start, dtype) for index, step, start in lines])


def _window(taper: Callable[[Array, Any], Array], M: Any) -> Array:
    """`taper` gets positions from `-width` to `width`."""
    if extents_of(M) or dtype_of(M).kind not in "iu":
        raise NoLowering("a window's length must be an integer")
    length = current().facts.maximum(as_size(M), 0)
    place = tabulated((length,), lambda position: 2 * position + 1 - length).astype(FLOAT)
    return choice(from_size(length) == 1, 1.0, taper(place, from_size(length - 1)))


def _cosine(place: Array, width: Any, harmonic: float = 1.0) -> Array:
    return np.cos(harmonic * np.pi * place / width)


for _function, _taper in {
    np.hanning: lambda n, width: 0.5 + 0.5 * _cosine(n, width),
    np.hamming: lambda n, width: 0.54 + 0.46 * _cosine(n, width),
    np.blackman: lambda n, width: 0.42 + 0.5 * _cosine(n, width) + 0.08 * _cosine(n, width, 2.0),
    np.bartlett: lambda n, width: 1 - abs(n) / width,
}.items():
    rule(_function)(functools.partial(_window, _taper))
