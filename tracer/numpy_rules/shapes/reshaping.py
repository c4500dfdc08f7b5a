"""Another shape for the same elements: `reshape`, `ravel`, added and dropped axes, and broadcasts."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from varjit.graph import sizes
from varjit.graph.index_map import IndexMap, axes
from varjit.graph.sizes import Shape, Size
from varjit.tracer.context import current
from varjit.tracer.errors import NoLowering, Raises, Unsupported
from varjit.tracer.facts import Condition
from varjit.tracer.numpy_rules import broadcasting, layout, rule
from varjit.tracer.numpy_rules.composing import at_least
from varjit.tracer.numpy_rules.conversion import as_array, as_axes, as_shape, as_sizes, check_size, static
from varjit.tracer.numpy_rules.shapes.transposing import as_given, transpose
from varjit.tracer.objects import Value
from varjit.tracer.values import Array, from_size


def _completed(wanted: Shape, size: Size) -> Shape:
    """A shape of this size, with the extent worked out that was given as negative."""
    context, message = current(), "cannot reshape array of size {0} into the given shape"
    unknown = [axis for axis, extent in enumerate(wanted) if context.facts.decide(extent) is False]
    if len(unknown) > 1:
        raise Raises(ValueError("can only specify one unknown dimension"))
    shape = list(wanted)
    for axis, extent in enumerate(wanted):
        if axis not in unknown and not context.facts.proves(extent):
            context.check(Condition(extent), ValueError, "an extent turned out negative", rerun=True)
            shape[axis] = sizes.maximum(extent, 0)
    known = sizes.product(n for k, n in enumerate(shape) if k not in unknown)
    if not context.facts.cannot_overflow(known):
        raise NoLowering("the size of a new shape may not fit in 64 bits")
    for axis in unknown:
        context.check(Condition(known - 1), ValueError, message, size)
        shape[axis] = size // known
    context.check(Condition(sizes.product(shape) - size, "=="), ValueError, message, size)
    return tuple(shape)


def _differ_only_in_ones(first: Shape, second: Shape) -> bool:
    left, right = ([extent for extent in shape if extent != 1] for shape in (first, second))
    are_equal = (current().facts.decide(Condition(a - b, "==")) for a, b in zip(left, right))
    return len(left) == len(right) and all(are_equal)


def _view_or_copy(array: Array, shape: Shape, copy: bool | None = None) -> Array:
    """An array in a shape of its size, in C order: a view if its strides allow one."""
    map = IndexMap.reshape(array.extents, shape)
    if not array.is_plain and _differ_only_in_ones(array.extents, shape):
        moving = (axis for axis in axes(shape) if axis != 0)
        map = IndexMap(shape, tuple(0 if extent == 1 else next(moving) for extent in array.extents))
    if not copy and layout.is_view(array, map):
        return array.through(map)
    if copy is False:
        raise layout.copy_refused(array, "Unable to avoid creating a copy while reshaping.")
    made = Array.of(array.read(map))
    if not copy:
        layout.note_forced_copy(array, made)
    return made


@rule(np.reshape)
def reshape(a: Value, /, shape: Value, order: Value = "C", *, copy: Value = None) -> Any:
    array, letter = as_array(a), layout.order_letter(order, "C")
    if letter == "K":
        raise Raises(ValueError("order 'K' is not permitted for reshaping"))
    shape = _completed(as_sizes(shape), sizes.product(array.extents))
    if letter == "C" or (letter == "A" and layout.order_like(array, "A") == tuple(range(array.ndim))):
        return as_given(a, _view_or_copy(array, shape, static(copy)))
    return as_given(a, transpose(_view_or_copy(transpose(array), shape[::-1], static(copy))))


@rule(np.ndarray.reshape)
def _reshape_method(a: Value, first: Value, /, *rest: Value, order: Value = "C", copy: Value = None) -> Value:
    return reshape(a, (first, *rest) if rest else first, order, copy=copy)


def _flat(a: Value, order: Value, copy: bool) -> Array:
    array, letter = as_array(a), layout.order_letter(order, "C")
    walk = layout.iteration_order([array], array.ndim) if letter == "K" else layout.order_like(array, letter)
    array = layout.transposed(array, walk)
    is_forced = not copy and not layout.is_contiguous(array)
    flat = _view_or_copy(array, (sizes.product(array.extents),), copy or is_forced or None)
    if is_forced:
        layout.note_forced_copy(array, flat)
    return flat


@rule(np.ravel, np.ndarray.ravel)
def ravel(a: Value, order: Value = "C") -> Array:
    return _flat(a, order, copy=False)


@rule(np.ndarray.flatten)
def flatten(a: Any, /, order: Any = "C") -> Array:
    return _flat(a, order, copy=True)


@rule(np.squeeze, np.ndarray.squeeze)
def squeeze(a: Value, axis: Value = None) -> Value:
    array, facts = as_array(a), current().facts
    if axis is None:
        is_one = [facts.decide(Condition(extent - 1, "==")) for extent in array.extents]
        if None in is_one:
            raise Unsupported("the number of axes after squeezing depends on the data", "name the axis")
        dropped = tuple(k for k in range(array.ndim) if is_one[k])
    else:
        dropped = () if not array.ndim and static(axis) in (0, -1) else as_axes(axis, array.ndim)
    for k in dropped:
        broadcasting.same_extent(array.extents[k], 1, "cannot squeeze out an axis of length {0}")
    if not dropped:
        return as_given(a, array)
    shape = tuple(extent for k, extent in enumerate(array.extents) if k not in dropped)
    along = iter(axes(shape))
    return array.through(
        IndexMap(shape, tuple(0 if k in dropped else next(along) for k in range(array.ndim)))
    )


@rule(np.expand_dims)
def expand_dims(a: Value, axis: Value) -> Array:
    array, axis = as_array(a), axis if isinstance(axis, (tuple, list)) else (axis,)
    ndim = array.ndim + len(axis)
    added, extents = as_axes(axis, ndim), iter(array.extents)
    shape = tuple(1 if k in added else next(extents) for k in range(ndim))
    return array.through(IndexMap(shape, tuple(i for k, i in enumerate(axes(shape)) if k not in added)))


@rule(np.broadcast_to)
def broadcast_to(array: Value, shape: Value, subok: Value = False) -> Array:
    array, shape = as_array(array), as_shape(shape)
    check_size(shape, array.dtype)
    broadcasting.check_broadcasts(array.extents, shape)
    return array.through(broadcasting.stretch(array.extents, shape), writeable=False)


def as_volume(value: Value) -> Array:
    array = at_least(value, 2)
    return array[:, :, None] if array.ndim == 2 else array


def _each(promote: Callable[[Any], Array], *arys: Value) -> Any:
    promoted = tuple(map(promote, arys))
    return promoted[0] if len(promoted) == 1 else promoted


rule(np.atleast_1d)(functools.partial(_each, lambda value: at_least(value, 1)))
rule(np.atleast_2d)(functools.partial(_each, lambda value: at_least(value, 2)))
rule(np.atleast_3d)(functools.partial(_each, as_volume))


@rule(np.broadcast_arrays)
def broadcast_arrays(*args: Value, subok: bool = False) -> tuple[Array, ...]:
    arrays = [as_array(value) for value in args]
    shape = broadcasting.broadcast_shapes(*(array.extents for array in arrays))
    equal = current().facts.ensure_equal
    return tuple(
        a
        if a.ndim == len(shape) and all(map(equal, a.extents, shape))
        else a.through(broadcasting.stretch(a.extents, shape))
        for a in arrays
    )


@rule(np.broadcast_shapes)
def common_shape(*args: Value) -> tuple[Any, ...]:
    return tuple(map(from_size, broadcasting.broadcast_shapes(*map(as_shape, args))))
