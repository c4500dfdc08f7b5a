"""Functions that only look at an array differently: moved and reversed axes, parts, diagonals, windows."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from varjit.graph import sizes
from varjit.graph.index_map import IndexMap, axes
from varjit.tracer.context import current
from varjit.tracer.errors import NoLowering
from varjit.tracer.numpy_rules import call, rule
from varjit.tracer.numpy_rules.broadcasting import broadcast_shapes, stretch
from varjit.tracer.numpy_rules.composing import along, at_least, listed_axes, one_of, refuse, require
from varjit.tracer.numpy_rules.conversion import as_array, as_axes, as_axis, as_shape, as_size, static
from varjit.tracer.numpy_rules.layout import transposed
from varjit.tracer.values import Array, Traced, from_size


def as_volume(value: Any) -> Array:
    array = at_least(value, 2)
    return array[:, :, None] if array.ndim == 2 else array


def _each(promote: Callable[[Any], Array], *arys: Any) -> Any:
    promoted = tuple(map(promote, arys))
    return promoted[0] if len(promoted) == 1 else promoted


rule(np.atleast_1d)(functools.partial(_each, lambda value: at_least(value, 1)))
rule(np.atleast_2d)(functools.partial(_each, lambda value: at_least(value, 2)))
rule(np.atleast_3d)(functools.partial(_each, as_volume))


def _with_axes(value: Any, ndim: int) -> Array:
    array = as_array(value)
    refuse(ValueError(f"the array must have at least {ndim} dimensions"), array.ndim < ndim)
    return array


@rule(np.moveaxis)
def moveaxis(a: Any, source: Any, destination: Any) -> Array:
    array = as_array(a)
    moved, places = (listed_axes(side, array.ndim) for side in (source, destination))
    refuse(ValueError("`source` and `destination` must be equally long"), len(moved) != len(places))
    placed = dict(zip(places, moved))
    others = (axis for axis in range(array.ndim) if axis not in moved)
    return transposed(array, [placed[k] if k in placed else next(others) for k in range(array.ndim)])


@rule(np.rollaxis)
def rollaxis(a: Array, axis: Any, start: Any = 0) -> Array:
    axis, start = as_axis(axis, as_array(a).ndim), static(start)
    before = start if start == a.ndim else as_axis(start, a.ndim)
    return moveaxis(a, axis, before - (axis < before))


@rule(np.matrix_transpose, np.linalg.matrix_transpose)
def matrix_transpose(x: Any, /) -> Array:
    return moveaxis(_with_axes(x, 2), -1, -2)


@rule(np.flip)
def flip(m: Any, axis: Any = None) -> Any:
    array = as_array(m)
    flipped = as_axes(axis, array.ndim)
    return array[tuple(slice(None, None, -1 if k in flipped else 1) for k in range(array.ndim))]


@rule(np.flipud)
def flipud(m: Any) -> Array:
    return flip(_with_axes(m, 1), 0)


@rule(np.fliplr)
def fliplr(m: Any) -> Array:
    return flip(_with_axes(m, 2), 1)


@rule(np.rot90)
def rot90(m: Any, k: Any = 1, axes: Any = (0, 1)) -> Array:
    array = as_array(m)
    plane = static(tuple(axes))
    valid = len(plane) == 2 and all(-array.ndim <= axis < array.ndim for axis in plane)
    refuse(ValueError("axes must be two axes of the array"), not valid)
    first, second = listed_axes(plane, array.ndim)
    array = array[:]
    for _ in range(static(from_size(as_size(k) % 4))):
        array = np.swapaxes(flip(array, second), first, second)
    return array


@rule(np.broadcast_arrays)
def broadcast_arrays(*args: Any, subok: bool = False) -> tuple[Array, ...]:
    arrays = [as_array(value) for value in args]
    shape = broadcast_shapes(*(array.extents for array in arrays))
    return tuple(a if a.extents == shape else a.through(stretch(a.extents, shape)) for a in arrays)


@rule(np.broadcast_shapes)
def common_shape(*args: Any) -> tuple[Any, ...]:
    return tuple(map(from_size, broadcast_shapes(*map(as_shape, args))))


@rule(np.iterable)
def iterable(y: Any) -> bool:
    return y.ndim > 0 if isinstance(y, Traced) else np.iterable(y)


def _is_sequence(value: Any) -> bool:
    return isinstance(value, (list, tuple, range)) or getattr(value, "ndim", 0) > 0


@rule(np.array_split)
def array_split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Array]:
    array = as_array(ary)
    axis = static(axis)
    refuse(IndexError("tuple index out of range"), not -array.ndim <= axis < array.ndim)
    if _is_sequence(indices_or_sections):
        cuts = [0, *indices_or_sections, None]
    else:
        count = int(static(indices_or_sections))
        refuse(ValueError("number sections must be larger than 0."), count <= 0)
        least, longer = array.extents[axis] // count, array.extents[axis] % count
        # Parts of equal length should be seen to be so, whatever that length is.
        longer = 0 if current().facts.ensure(-longer) else longer
        cuts = [from_size(k * least + sizes.minimum(k, longer)) for k in range(count + 1)]
    return [along(array, axis % array.ndim, slice(*ends)) for ends in itertools.pairwise(cuts)]


@rule(np.split)
def split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Array]:
    if not _is_sequence(indices_or_sections):
        if not isinstance(ary, (Array, np.ndarray)) or static(indices_or_sections) == 0:
            raise NoLowering("only an array can be split, and into some parts")
        refuse(IndexError("tuple index out of range"), not -ary.ndim <= static(axis) < ary.ndim)
        even = ary.shape[static(axis)] % static(indices_or_sections) == 0
        require(even, ValueError, "array split does not result in an equal division")
    return array_split(ary, indices_or_sections, axis)


@rule(np.hsplit)
def hsplit(ary: Any, indices_or_sections: Any) -> list[Array]:
    return split(ary, indices_or_sections, min(_with_axes(ary, 1).ndim - 1, 1))


@rule(np.vsplit)
def vsplit(ary: Any, indices_or_sections: Any) -> list[Array]:
    return split(_with_axes(ary, 2), indices_or_sections, 0)


@rule(np.dsplit)
def dsplit(ary: Any, indices_or_sections: Any) -> list[Array]:
    return split(_with_axes(ary, 3), indices_or_sections, 2)


@rule(np.unstack)
def unstack(x: Any, /, *, axis: Any = 0) -> tuple[Any, ...]:
    return tuple(moveaxis(_with_axes(x, 1), axis, 0))


@rule(np.diagonal)
def diagonal(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Array:
    facts, array = current().facts, _with_axes(a, 2)
    array, offset = moveaxis(array, (axis1, axis2), (-2, -1)), as_size(offset)
    *batch, rows, columns = array.extents
    top, left = facts.maximum(-offset, 0), facts.maximum(offset, 0)
    shape = (*batch, facts.maximum(facts.minimum(rows - top, columns - left), 0))
    *outer, step = axes(shape)
    start = (0, 0) if shape[-1] == 0 else (top, left)
    return array.through(IndexMap(shape, (*outer, start[0] + step, start[1] + step)), writeable=False)


@rule(np.linalg.diagonal)
def last_diagonal(x: Any, /, *, offset: Any = 0) -> Array:
    return diagonal(x, offset, -2, -1)


@rule(np.lib.stride_tricks.sliding_window_view)
def sliding_window_view(
    x: Any, window_shape: Any, axis: Any = None, *, subok: bool = False, writeable: bool = False
) -> Array:
    one_of(writeable, "writeable", False)
    array, window = as_array(x), as_shape(window_shape)
    sliding = range(array.ndim) if axis is None else listed_axes(axis, array.ndim, repeats=True)
    refuse(ValueError("the window needs one length for each axis"), len(window) != len(sliding))
    places = list(array.extents)
    for k, length in zip(sliding, window):
        room = from_size(places[k] - length)
        require(room >= 0, ValueError, "window shape cannot be larger than input array shape")
        places[k] = as_shape(call(max, room + 1, 1))[0]
    shape = (*places, *window)
    indices = list(axes(shape)[: array.ndim])
    for k, inside in zip(sliding, axes(shape)[array.ndim :]):
        indices[k] += inside
    return array.through(IndexMap(shape, tuple(indices)), writeable=False)
