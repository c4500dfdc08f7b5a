"""Views with moved or reversed axes."""

from typing import Any

import numpy as np

from varjit.tracer.numpy_rules import layout, rule
from varjit.tracer.numpy_rules.composing import having_axes, refuse
from varjit.tracer.numpy_rules.conversion import (
    as_array,
    as_axes,
    as_axis,
    as_size,
    as_sizes,
    decayed,
    is_python_number,
    is_scalar,
    listed_axes,
    static,
)
from varjit.tracer.objects import Value
from varjit.tracer.values import Array, from_size


def as_given(given: Value, array: Array) -> Any:
    """The methods of a NumPy scalar give a scalar where an array's give a 0-d array."""
    return decayed(array) if is_scalar(given) and not is_python_number(given) else array


@rule(np.transpose, np.ndarray.T)
def transpose(a: Any, axes: Value = None) -> Any:
    array = as_array(a)
    refuse(ValueError("axes don't match array"), axes is not None and len(as_sizes(axes)) != array.ndim)
    order = range(array.ndim)[::-1] if axes is None else listed_axes(axes, array.ndim)
    return as_given(a, layout.transposed(array, order))


@rule(np.ndarray.transpose)
def _transpose_method(a: Value, /, *axes: Value) -> Value:
    return transpose(a, axes[0] if len(axes) == 1 else axes or None)


@rule(np.swapaxes, np.ndarray.swapaxes)
def swapaxes(a: Value, axis1: Value, axis2: Value) -> Array:
    array = as_array(a)
    order, first, second = list(range(array.ndim)), as_axis(axis1, array.ndim), as_axis(axis2, array.ndim)
    order[first], order[second] = second, first
    return layout.transposed(array, order)


@rule(np.moveaxis)
def moveaxis(a: Value, source: Value, destination: Value) -> Array:
    array = as_array(a)
    moved, places = (listed_axes(side, array.ndim) for side in (source, destination))
    refuse(ValueError("`source` and `destination` must be equally long"), len(moved) != len(places))
    placed = dict(zip(places, moved))
    others = (axis for axis in range(array.ndim) if axis not in moved)
    return layout.transposed(array, [placed[k] if k in placed else next(others) for k in range(array.ndim)])


@rule(np.rollaxis)
def rollaxis(a: Array, axis: Value, start: Value = 0) -> Array:
    axis, start = as_axis(axis, as_array(a).ndim), static(start)
    before = start if start == a.ndim else as_axis(start, a.ndim)
    return moveaxis(a, axis, before - (axis < before))


@rule(np.matrix_transpose, np.linalg.matrix_transpose, np.ndarray.mT)
def matrix_transpose(x: Value, /) -> Array:
    return moveaxis(having_axes(x, 2), -1, -2)


@rule(np.flip)
def flip(m: Value, axis: Value = None) -> Any:
    array = as_array(m)
    flipped = as_axes(axis, array.ndim)
    return array[tuple(slice(None, None, -1 if k in flipped else 1) for k in range(array.ndim))]


@rule(np.flipud)
def flipud(m: Value) -> Array:
    return flip(having_axes(m, 1), 0)


@rule(np.fliplr)
def fliplr(m: Value) -> Array:
    return flip(having_axes(m, 2), 1)


@rule(np.rot90)
def rot90(m: Value, k: Value = 1, axes: Any = (0, 1)) -> Array:
    array = as_array(m)
    plane = static(tuple(axes))
    valid = len(plane) == 2 and all(-array.ndim <= axis < array.ndim for axis in plane)
    refuse(ValueError("axes must be two axes of the array"), not valid)
    first, second = listed_axes(plane, array.ndim)
    array = array[:]
    for _ in range(static(from_size(as_size(k) % 4))):
        array = np.swapaxes(flip(array, second), first, second)
    return array
