"""Giving elements another shape: transposes, reshapes, broadcasts and concatenation."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from varjit.graph import ops, sizes
from varjit.graph.index_map import IndexMap, axes
from varjit.graph.sizes import Shape
from varjit.tracer.context import current
from varjit.tracer.errors import NoLowering, Raises, as_the_function
from varjit.tracer.facts import Condition
from varjit.tracer.numpy_rules import broadcasting, layout, rule
from varjit.tracer.numpy_rules.conversion import (
    as_array,
    as_axes,
    as_axis,
    as_dtype,
    as_operand,
    as_shape,
    as_sizes,
    check_size,
    is_python_number,
    is_scalar,
    result_type,
    static,
)
from varjit.tracer.numpy_rules.ufuncs import as_output, check_casting, deliver
from varjit.tracer.values import Array, scalar


def _like(given: Any, array: Array) -> Any:
    """The methods of a NumPy scalar give a scalar where an array's give a 0-d array."""
    keeps_scalar = is_scalar(given) and not is_python_number(given) and not array.ndim
    return scalar(array.read()) if keeps_scalar else array


@rule(np.transpose, np.ndarray.T)
def transpose(a: Any, axes: Any = None) -> Any:
    array = as_array(a)
    with as_the_function():
        order = range(array.ndim)[::-1] if axes is None else normalize_axis_tuple(static(axes), array.ndim)
    if len(order) != array.ndim:
        raise Raises(ValueError("axes don't match array"))
    return _like(a, layout.transposed(array, order))


@rule(np.ndarray.transpose)
def _transpose_method(a: Any, /, *axes: Any) -> Any:
    return transpose(a, axes[0] if len(axes) == 1 else axes or None)


@rule(np.swapaxes, np.ndarray.swapaxes)
def swapaxes(a: Any, axis1: Any, axis2: Any) -> Array:
    array = as_array(a)
    order, first, second = list(range(array.ndim)), as_axis(axis1, array.ndim), as_axis(axis2, array.ndim)
    order[first], order[second] = second, first
    return layout.transposed(array, order)


@rule(np.ndarray.mT)
def _matrix_transpose(a: Array, /) -> Array:
    if a.ndim < 2:
        raise Raises(ValueError("matrix transpose with ndim < 2 is undefined"))
    return swapaxes(a, -1, -2)


def _completed(wanted: Shape, size: sizes.Size) -> Shape:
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
    if not context.facts.cannot_overflow(
        known := sizes.product(n for k, n in enumerate(shape) if k not in unknown)
    ):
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


def reshaped(array: Array, shape: Shape, copy: bool | None = None) -> Array:
    """An array in a shape of its size, in C order: a view if its strides allow one."""
    map = IndexMap.reshape(array.extents, shape)
    if not array.is_plain and _differ_only_in_ones(array.extents, shape):
        moving = (axis for axis in axes(shape) if axis != 0)
        map = IndexMap(shape, tuple(0 if extent == 1 else next(moving) for extent in array.extents))
    if not copy and layout.is_view(array, map):
        return array.through(map)
    made = Array.of(array.read(map))
    if not copy:
        layout.note_forced_copy(array, made)
    if copy is False:
        raise Raises(ValueError("Unable to avoid creating a copy while reshaping."))
    return made


@rule(np.reshape)
def reshape(a: Any, /, shape: Any, order: Any = "C", *, copy: Any = None) -> Any:
    array, letter = as_array(a), layout.order_letter(order, "C")
    if letter == "K":
        raise Raises(ValueError("order 'K' is not permitted for reshaping"))
    shape = _completed(as_sizes(shape), sizes.product(array.extents))
    if letter == "C" or (letter == "A" and layout.order_like(array, "A") == tuple(range(array.ndim))):
        return _like(a, reshaped(array, shape, static(copy)))
    return _like(a, transpose(reshaped(transpose(array), shape[::-1], static(copy))))


@rule(np.ndarray.reshape)
def _reshape_method(a: Any, first: Any, /, *rest: Any, order: Any = "C", copy: Any = None) -> Any:
    return reshape(a, (first, *rest) if rest else first, order, copy=copy)


def _flat(a: Any, order: Any, copy: bool) -> Array:
    array, letter = as_array(a), layout.order_letter(order, "C")
    walk = layout.iteration_order([array], array.ndim) if letter == "K" else layout.order_like(array, letter)
    array = layout.transposed(array, walk)
    is_forced = not copy and not layout.is_contiguous(array)
    flat = reshaped(array, (sizes.product(array.extents),), copy or is_forced or None)
    if is_forced:
        layout.note_forced_copy(array, flat)
    return flat


@rule(np.ravel, np.ndarray.ravel)
def ravel(a: Any, order: Any = "C") -> Array:
    return _flat(a, order, copy=False)


@rule(np.ndarray.flatten)
def flatten(a: Any, /, order: Any = "C") -> Array:
    return _flat(a, order, copy=True)


@rule(np.squeeze, np.ndarray.squeeze)
def squeeze(a: Any, axis: Any = None) -> Any:
    array, facts = as_array(a), current().facts
    if axis is None:
        is_one = [facts.decide(Condition(extent - 1, "==")) for extent in array.extents]
        if None in is_one:
            raise NoLowering("the number of axes after squeezing depends on the data")
        dropped = tuple(k for k in range(array.ndim) if is_one[k])
    else:
        dropped = () if not array.ndim and static(axis) in (0, -1) else as_axes(axis, array.ndim)
    for k in dropped:
        broadcasting.same_extent(array.extents[k], 1, "cannot squeeze out an axis of length {0}")
    if not dropped:
        return _like(a, array)
    shape = tuple(extent for k, extent in enumerate(array.extents) if k not in dropped)
    along = iter(axes(shape))
    return array.through(
        IndexMap(shape, tuple(0 if k in dropped else next(along) for k in range(array.ndim)))
    )


@rule(np.expand_dims)
def expand_dims(a: Any, axis: Any) -> Array:
    array = as_array(a)
    ndim = array.ndim + (len(axis) if isinstance(axis, (tuple, list)) else 1)
    added, extents = as_axes(axis, ndim), iter(array.extents)
    shape = tuple(1 if k in added else next(extents) for k in range(ndim))
    return array.through(IndexMap(shape, tuple(i for k, i in enumerate(axes(shape)) if k not in added)))


@rule(np.broadcast_to)
def broadcast_to(array: Any, shape: Any, subok: Any = False) -> Array:
    array, shape = as_array(array), as_shape(shape)
    check_size(shape, array.dtype)
    broadcasting.check_broadcasts(array.extents, shape)
    return array.through(broadcasting.stretch(array.extents, shape), writeable=False)


def _parts(arrays: Any) -> list[Any]:
    if not isinstance(arrays, (list, tuple, Array)):
        raise NoLowering(f"joining the items of a {type(arrays).__name__} has no compiled form")
    parts = [as_operand(part) for part in arrays]
    if not parts:
        raise Raises(ValueError("need at least one array to concatenate"))
    return parts


def _rows(arrays: Any) -> Array | None:
    """The parts as the rows of one array, if that is how they are held, since there may be many."""
    is_one_array = isinstance(arrays, Array) or hasattr(type(arrays), "__varjit_array__")
    if not is_one_array or not (rows := as_array(arrays)).ndim:
        return None
    current().check(Condition(rows.extents[0] - 1), ValueError, "need at least one array to concatenate")
    return rows


def _joined_dtype(parts: list[Any], out: Any, dtype: Any, casting: Any) -> np.dtype[Any]:
    if out is not None and dtype is not None:
        raise Raises(TypeError("only one of `out` and `dtype` may be given"))
    if out is not None:
        dtype = as_output(out).dtype
    dtype = result_type(*parts) if dtype is None else as_dtype(dtype)
    for part in parts:
        if not is_python_number(part):
            check_casting(part.dtype, dtype, casting)
    return dtype


@rule(np.concatenate)
def concatenate(
    arrays: Any, /, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    builder = current().builder
    if (rows := _rows(arrays)) is not None and (rows.ndim > 1 or axis is None):
        dtype = _joined_dtype([rows], out, dtype, casting)
        return deliver(as_array(_merged(rows, axis), dtype), out)
    given = _parts(arrays)
    dtype = _joined_dtype(given, out, dtype, casting)
    parts = [as_array(part) if axis is not None else flatten(part) for part in given]
    ndim = parts[0].ndim
    if not ndim:
        raise Raises(ValueError("zero-dimensional arrays cannot be concatenated"))
    axis = as_axis(0 if axis is None else axis, ndim)
    shape = list(parts[0].extents)
    for part in parts:
        if part.ndim != ndim:
            raise Raises(ValueError("all the input arrays must have same number of dimensions"))
        message = "the arrays must match except along the concatenation axis, but have lengths {0} and {1}"
        shape = [
            n if k == axis else broadcasting.same_extent(n, part.extents[k], message)
            for k, n in enumerate(shape)
        ]
    order, vars = layout.joined_order(parts), []
    for part in parts:
        shape[axis] = part.extents[axis]
        vars.append(builder.cast(part.read(IndexMap.transpose(tuple(shape), order)), dtype))
    var = vars[0] if len(vars) == 1 else builder.apply(ops.Concatenate(order.index(axis)), *vars)
    return deliver(Array.of(var, order), out)


def _merged(rows: Array, axis: Any) -> Array:
    """The concatenation of an array's rows."""
    if axis is None:
        return flatten(rows)
    axis, (count, *shape) = as_axis(axis, rows.ndim - 1), rows.extents
    row = rows.through(IndexMap(tuple(shape), (0, *axes(tuple(shape)))))
    shape[axis] = count * shape[axis]
    merged = reshaped(_rows_along(rows, axis), tuple(shape), copy=True)
    return layout.copied(merged, layout.joined_order([row]))


def _rows_along(rows: Array, axis: int) -> Array:
    return layout.transposed(rows, (*range(1, axis + 1), 0, *range(axis + 1, rows.ndim)))


@rule(np.stack)
def stack(
    arrays: Any, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    if (rows := _rows(arrays)) is not None:
        moved = _rows_along(rows, as_axis(axis, rows.ndim))
        dtype = _joined_dtype([rows], out, dtype, casting)
        return deliver(as_array(layout.copied(moved, range(rows.ndim)), dtype), out)
    parts = [as_array(part) for part in _parts(arrays)]
    if len({part.ndim for part in parts}) > 1:
        raise Raises(ValueError("all input arrays must have the same shape"))
    axis = as_axis(axis, parts[0].ndim + 1)
    return concatenate([expand_dims(part, axis) for part in parts], axis, out, dtype=dtype, casting=casting)
