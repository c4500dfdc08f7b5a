"""Medians and quantiles, read off sorted values. NaN sorts last, so those that skip it just count less."""

import functools
from typing import Any

import numpy as np

from varjit.graph import sizes
from varjit.tracer.numpy_rules import layout, rule
from varjit.tracer.numpy_rules.composing import (
    along,
    cast,
    choice,
    clamped,
    in_c_order,
    need_elements,
    one_of,
    require,
    reshaped,
)
from varjit.tracer.numpy_rules.conversion import as_array, as_axes, static
from varjit.tracer.numpy_rules.grids import indices
from varjit.tracer.numpy_rules.sorting import sort
from varjit.tracer.numpy_rules.views import moveaxis
from varjit.tracer.values import Array, type_of

_PLACES = {
    "linear": lambda place: place,
    "midpoint": lambda place: 0.5 * (np.floor(place) + np.ceil(place)),
    "lower": lambda place: cast(np.floor(place), np.intp),
    "higher": lambda place: cast(np.ceil(place), np.intp),
    "nearest": lambda place: cast(np.rint(place), np.intp),
}
"""For each method, where it reads the sorted values. A place that is not an integer lies between two."""

_LONG_SLICE = 600
"""From this length on, NumPy's `nanmedian` gives C order whatever the input's is."""


def _sorted_last(array: Array, reduced: tuple[int, ...]) -> Array:
    """The reduced axes merged into a last one, and sorted."""
    moved = moveaxis(array, reduced, range(-len(reduced), 0))
    if len(reduced) != 1:
        kept = array.ndim - len(reduced)
        moved = reshaped(moved, (*moved.extents[:kept], sizes.product(moved.extents[kept:])))
    return sort(moved)


def _restored(value: Any, array: Array, reduced: tuple[int, ...], keepdims: Any) -> Any:
    if not static(keepdims):
        return value
    return as_array(value)[(..., *(None if k in reduced else slice(None) for k in range(array.ndim)))]


def _poisoned(value: Any, ordered: Array) -> Any:
    """NaN wherever the values held one."""
    if ordered.dtype.kind not in "fc":
        return value
    return choice(np.isnan(ordered[..., -1:]).any(axis=-1), ordered.dtype.type(np.nan), value)


@rule(np.median)
def median(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    array = _real(a)
    reduced = as_axes(axis, array.ndim)
    ordered = _sorted_last(array, reduced)
    count = ordered.shape[-1]
    middle = along(ordered, ordered.ndim - 1, slice((count - 1) // 2, count // 2 + 1))
    return _restored(_poisoned(middle.mean(axis=-1), ordered), array, reduced, keepdims)


def _real(a: Any) -> Array:
    array = as_array(a)
    one_of(array.dtype.kind, "the dtype's kind", *"biuf")
    return array


def _at(ordered: Array, places: Any) -> Any:
    """For places that broadcast against all but the last axis."""
    rows = indices(ordered.shape[:-1], sparse=True)
    return ordered[(*rows, clamped(cast(places, np.intp), ordered.extents[-1]))]


@rule(np.nanmedian)
def nanmedian(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    array = _real(a)
    if array.dtype.kind != "f":
        return median(array, axis, keepdims=keepdims)
    reduced = as_axes(axis, array.ndim)
    ordered = _sorted_last(array, reduced)
    need_elements(sizes.product(ordered.extents), "nanmedian")
    count = np.count_nonzero(~np.isnan(ordered), axis=-1)
    low, high = _at(ordered, (count - 1) // 2), _at(ordered, count // 2)
    middle = choice(count % 2 == 1, low, as_array([low, high]).mean(axis=0))
    if ordered.ndim > 2 and ordered.shape[-1] < _LONG_SLICE:
        middle = layout.copied(middle, layout.kept_order(ordered[..., 0]))
    return _restored(middle, array, reduced, keepdims)


def _quantile(
    whole: int,
    skips_nan: bool,
    a: Any,
    q: Any,
    axis: Any = None,
    *,
    method: Any = "linear",
    keepdims: Any = False,
) -> Any:
    array, is_weak = _real(a), type_of(q) in (int, float)
    place_for = _PLACES[one_of(method, "method", *_PLACES)]
    fractions = as_array(q) if whole == 1 else as_array(as_array(q) / whole)
    one_of(fractions.ndim, "q.ndim", 0, 1)
    require((fractions >= 0) & (fractions <= 1), ValueError, f"q must be in the range [0, {whole}]")
    reduced = as_axes(axis, array.ndim)
    ordered = _sorted_last(array, reduced)
    if skips_nan:
        need_elements(sizes.product(ordered.extents), "a quantile")
    require(ordered.shape[-1] > 0, IndexError, "index -1 is out of bounds for axis 0 with size 0")
    last = ordered.shape[-1] - 1
    if skips_nan and array.dtype.kind == "f":
        last = cast(np.count_nonzero(~np.isnan(ordered), axis=-1) - 1, fractions.dtype)
    places = place_for(last * fractions[(..., *[None] * (ordered.ndim - 1))])
    value = _at(ordered, places)
    if places.dtype.kind == "f":
        share = places - np.floor(places)
        following = _at(ordered, np.minimum(np.floor(places) + 1, last))
        # A Python number leaves float32 values in float32.
        dtype = np.result_type(array.dtype, 1.0 if is_weak else share.dtype)
        step = following - value
        nearer_start = value + step * cast(share, dtype)
        value = choice(share >= 0.5, following - step * cast(1 - share, dtype), nearer_start)
    value = value if skips_nan else _poisoned(value, ordered)
    if skips_nan and fractions.ndim:  # The quantiles of one slice lie together.
        value = layout.copied(value, (*range(1, value.ndim), 0))
    return _restored(
        in_c_order(value) if skips_nan and not fractions.ndim else value, array, reduced, keepdims
    )


rule(np.quantile)(functools.partial(_quantile, 1, False))
rule(np.percentile)(functools.partial(_quantile, 100, False))
rule(np.nanquantile)(functools.partial(_quantile, 1, True))
rule(np.nanpercentile)(functools.partial(_quantile, 100, True))
