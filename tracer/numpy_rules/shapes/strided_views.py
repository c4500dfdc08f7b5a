"""Views that step through an array in their own way: diagonals, windows and `as_strided`, with `.strides`.

Strides are known for an array whose memory is one contiguous block, since its map then says where each
element lies. Anything else is left to Python: a host call may be lent a copy, so it cannot answer either.
"""

from typing import Any

import numpy as np

from varjit.graph import sizes
from varjit.graph.core import Layout
from varjit.graph.index_map import IndexMap, axes, unflatten
from varjit.graph.sizes import Shape, Size
from varjit.tracer.context import current
from varjit.tracer.errors import Unsupported
from varjit.tracer.numpy_rules import call, layout, rule
from varjit.tracer.numpy_rules.composing import having_axes, one_of, refuse, require
from varjit.tracer.numpy_rules.conversion import as_array, as_shape, as_size, as_sizes, listed_axes, static
from varjit.tracer.numpy_rules.shapes.transposing import moveaxis
from varjit.tracer.objects import Value
from varjit.tracer.values import Array, Storage, from_size


@rule(np.diagonal, np.ndarray.diagonal)
def diagonal(a: Value, offset: Any = 0, axis1: Value = 0, axis2: Value = 1) -> Array:
    facts, array = current().facts, having_axes(a, 2)
    array, offset = moveaxis(array, (axis1, axis2), (-2, -1)), as_size(offset)
    *batch, rows, columns = array.extents
    top, left = facts.maximum(-offset, 0), facts.maximum(offset, 0)
    shape = (*batch, facts.maximum(facts.minimum(rows - top, columns - left), 0))
    *outer, step = axes(shape)
    start = (0, 0) if shape[-1] == 0 else (top, left)
    return array.through(IndexMap(shape, (*outer, start[0] + step, start[1] + step)), writeable=False)


@rule(np.linalg.diagonal)
def last_diagonal(x: Value, /, *, offset: Value = 0) -> Array:
    return diagonal(x, offset, -2, -1)


@rule(np.lib.stride_tricks.sliding_window_view)
def sliding_window_view(
    x: Value, window_shape: Value, axis: Value = None, *, subok: bool = False, writeable: bool = False
) -> Array:
    one_of(writeable, "writeable", False)
    array, window = as_array(x), as_shape(window_shape)
    sliding = listed_axes(axis, array.ndim, repeats=True)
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


def _unknown(what: str) -> Unsupported:
    return Unsupported(f"{what} cannot be compiled here", "do it outside the function")


def _known_placement(array: Value, what: str) -> tuple[Shape, Size]:
    """Strides and offset in elements."""
    if type(array) is Array and type(array.storage) is Storage and array.storage.layout is Layout.CONTIGUOUS:
        found = layout.placement(array)
        if found is not None:
            return found
    raise _unknown(what)


def _steps_along_every_axis(array: Array) -> bool:
    """NumPy's stride along a shorter axis depends on how the array was made."""
    return all(current().facts.ensure(extent - 2) for extent in array.extents)


@rule(np.ndarray.strides)
def strides(a: Any, /) -> tuple[Any, ...]:
    steps, _ = _known_placement(a, "reading an array's strides")
    if not _steps_along_every_axis(a):
        raise _unknown("reading the stride of an axis with less than two elements")
    return tuple(from_size(step * a.dtype.itemsize) for step in steps)


@rule(np.lib.stride_tricks.as_strided)
def as_strided(
    x: Any, shape: Value = None, strides: Value = None, subok: Value = False, writeable: Value = True
) -> Array:
    facts, (steps, offset) = current().facts, _known_placement(x, "as_strided")
    extents = x.extents if shape is None else as_shape(shape)
    if strides is not None:
        given = as_sizes(strides)
        if len(given) != len(extents) or not all(facts.ensure(-(step % x.dtype.itemsize)) for step in given):
            raise _unknown("as_strided with strides that are not whole elements")
        steps = tuple(step // x.dtype.itemsize for step in given)
    elif shape is not None:
        raise _unknown("as_strided with a shape and no strides")
    base = x.storage.var.shape
    reaches = [step * (extent - 1) for step, extent in zip(steps, extents)]
    first = offset + sum(facts.minimum(reach, 0) for reach in reaches)
    last = offset + sum(facts.maximum(reach, 0) for reach in reaches)
    if not (facts.ensure(first) and facts.ensure(sizes.product(base) - 1 - last)):
        raise _unknown("as_strided that may reach outside its array")
    flat = offset + sum(step * position for step, position in zip(steps, axes(extents)))
    return Array(x.storage, IndexMap(extents, unflatten(flat, base)), x.writeable and bool(static(writeable)))
