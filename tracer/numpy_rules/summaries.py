"""Statistics made of plain reductions: those that skip NaN, weighted means, and covariance."""

import functools
from typing import Any

import numpy as np

from varjit.tracer.errors import NoLowering
from varjit.tracer.numpy_rules import call, rule
from varjit.tracer.numpy_rules.broadcasting import same_extent
from varjit.tracer.numpy_rules.composing import (
    at_least,
    cast,
    choice,
    filled,
    level_at_zero,
    listed_axes,
    refuse,
    replaced,
    require,
)
from varjit.tracer.numpy_rules.conversion import (
    FLOAT,
    as_array,
    as_axis,
    as_dtype,
    extents_of,
    result_type,
    static,
)
from varjit.tracer.numpy_rules.views import moveaxis
from varjit.tracer.values import Array


def _nan_as(value: Any, a: Any) -> Array:
    array = as_array(a)
    return (
        call(np.where, np.isnan(array), array.dtype.type(value), array) if array.dtype.kind in "fc" else array
    )


def _skipping_nan(function: Any, neutral: int, a: Any, *args: Any, **kwargs: Any) -> Any:
    return call(function, _nan_as(neutral, a), *args, **kwargs)


rule(np.nansum)(functools.partial(_skipping_nan, np.sum, 0))
rule(np.nanprod)(functools.partial(_skipping_nan, np.prod, 1))
rule(np.nancumsum)(functools.partial(_skipping_nan, np.cumsum, 0))
rule(np.nancumprod)(functools.partial(_skipping_nan, np.cumprod, 1))


def _nan_extreme(ufunc: np.ufunc, a: Any, axis: Any = None, out: Any = None, **options: Any) -> Any:
    return ufunc.reduce(as_array(a), axis=axis, out=out, **options)


rule(np.nanmin)(functools.partial(_nan_extreme, np.fmin))
rule(np.nanmax)(functools.partial(_nan_extreme, np.fmax))


def _nan_position(function: Any, worst: float, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    array = as_array(a)
    found = function(_nan_as(worst, array), axis=axis, keepdims=keepdims)
    require(~np.isnan(array).all(axis=axis), ValueError, "All-NaN slice encountered")
    return found


rule(np.nanargmin)(functools.partial(_nan_position, np.argmin, np.inf))
rule(np.nanargmax)(functools.partial(_nan_position, np.argmax, -np.inf))


def _shared_out(total: Any, count: Any) -> Any:
    return cast(call(np.divide, total, count), total.dtype)


@rule(np.nanmean)
def nanmean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Any:
    array = as_array(a)
    if array.dtype.kind not in "fc":
        return array.mean(axis, dtype, keepdims=keepdims)
    refuse(TypeError("If a is inexact, then dtype must be inexact"), as_dtype(dtype).kind not in "fc")
    count = call(np.count_nonzero, ~np.isnan(array), axis, keepdims=keepdims)
    return _shared_out(_nan_as(0, array).sum(axis, dtype, keepdims=keepdims), count)


@rule(np.nanvar)
def nanvar(a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    array = as_array(a)
    if array.dtype.kind not in "fc":
        return array.var(axis, dtype, ddof=ddof, keepdims=keepdims)
    deviations = cast(array - nanmean(array, axis, dtype, keepdims=True), array.dtype)
    deviations = np.where(np.isnan(array), array.dtype.type(0), deviations)
    squares = as_array((deviations * deviations.conj()).real).sum(axis, dtype, keepdims=keepdims)
    freedom = call(np.count_nonzero, ~np.isnan(array), axis, keepdims=keepdims) - ddof
    return choice(freedom > 0, _shared_out(squares, freedom), squares.dtype.type(np.nan))


@rule(np.nanstd)
def nanstd(a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    variance = nanvar(a, axis, dtype, ddof=ddof, keepdims=keepdims)
    return level_at_zero(cast(call(np.sqrt, variance), variance.dtype))


@rule(np.ptp)
def ptp(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> Any:
    array = as_array(a)
    return call(np.subtract, array.max(axis, out, keepdims), array.min(axis, None, keepdims), out)


def _cumulative(
    function: Any,
    neutral: int,
    x: Any,
    /,
    *,
    axis: Any = None,
    dtype: Any = None,
    include_initial: Any = False,
) -> Array:
    array = at_least(x, 1)
    refuse(ValueError("an array of several dimensions needs an axis"), axis is None and array.ndim > 1)
    axis = as_axis(0 if axis is None else axis, array.ndim)
    running = function(array, axis, dtype)
    if not static(include_initial):
        return running
    return call(
        np.concatenate, [filled(replaced(array.extents, axis, 1), neutral, running.dtype), running], axis
    )


rule(np.cumulative_sum)(functools.partial(_cumulative, np.cumsum, 0))
rule(np.cumulative_prod)(functools.partial(_cumulative, np.cumprod, 1))


def _weights_for(array: Array, weights: Array, axis: Any) -> Array:
    """Weights of the array's shape, or of the shape of the reduced axes, so that they broadcast."""
    if weights.ndim == array.ndim and all(mine == theirs for mine, theirs in zip(weights.shape, array.shape)):
        return weights
    refuse(TypeError("Axis must be specified when shapes of a and weights differ."), axis is None)
    reduced = listed_axes(axis, array.ndim)
    message = "Shape of weights must be consistent with shape of a along specified axis."
    refuse(ValueError(message), weights.ndim != len(reduced))
    for extent, k in zip(weights.extents, reduced):
        same_extent(extent, array.extents[k], message)
    return moveaxis(at_least(weights, array.ndim), range(-len(reduced), 0), reduced)


@rule(np.average)
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: Any = False, *, keepdims: Any = False
) -> Any:
    array = as_array(a)
    axis = None if axis is None else listed_axes(axis, array.ndim)
    if weights is None:
        mean = array.mean(axis, keepdims=keepdims)
        total = cast(array.size / mean.size, mean.dtype)
    else:
        weights = _weights_for(array, as_array(weights), axis)
        dtype = result_type(array, weights, *([] if array.dtype.kind in "fc" else [FLOAT]))
        total = weights.sum(axis, dtype, keepdims=keepdims)
        require(total != 0, ZeroDivisionError, "Weights sum to zero, can't be normalized")
        mean = as_array(np.multiply(array, weights, dtype=dtype)).sum(axis, keepdims=keepdims) / total
    if not static(returned):
        return mean
    return mean, np.broadcast_to(as_array(total), mean.shape).copy() if extents_of(mean) else total


@rule(np.cov)
def cov(
    m: Any, y: Any = None, rowvar: Any = True, bias: Any = False, ddof: Any = None, *, dtype: Any = None
) -> Array:
    given = [as_array(part) for part in (m, y) if part is not None]
    refuse(ValueError("m and y can have at most 2 dimensions"), any(part.ndim > 2 for part in given))
    dtype = result_type(*given, FLOAT) if dtype is None else as_dtype(dtype)
    first, *rest = (at_least(cast(part, dtype), 2) for part in given)
    if not static(rowvar):
        first = first if given[0].ndim == 1 else first.T
        rest = [part if part.shape[0] == 1 else part.T for part in rest]
    if dtype.kind not in "fc" or first.shape[0] == 0:
        raise NoLowering("a covariance needs variables, and an inexact dtype")
    lost = (0 if static(bias) else 1) if ddof is None else ddof
    require(lost % 1 == 0, ValueError, "ddof must be integer")
    samples = np.concatenate([first, *rest])
    centred = samples - samples.mean(axis=1, keepdims=True)
    products = centred @ (centred.T.conj() if dtype.kind == "c" else centred.T)
    products *= call(np.divide, 1.0, call(np.maximum, samples.shape[1] - lost, 0))
    return products.squeeze()


@rule(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: Any = True, *, dtype: Any = None) -> Any:
    covariance = cov(x, y, rowvar, dtype=dtype)
    if not covariance.ndim:
        return covariance / covariance
    if covariance.dtype.kind == "c":
        raise NoLowering("complex correlation has no compiled form")
    spread = np.sqrt(np.diagonal(covariance))
    return np.clip(covariance / spread[:, None] / spread, -1, 1)
