"""Functions that read or write chosen elements, in terms of indexing and `where`."""

from typing import Any

import numpy as np

from varjit.graph import sizes
from varjit.graph.core import BOOL, INDEX
from varjit.graph.index_map import IndexMap, axes, lookup, unflatten
from varjit.graph.sizes import Size
from varjit.tracer.context import current
from varjit.tracer.errors import NoLowering
from varjit.tracer.numpy_rules import call, layout, rule
from varjit.tracer.numpy_rules.composing import (
    along,
    cast,
    choice,
    clamped,
    flattened,
    in_c_order,
    lying_along,
    need_elements,
    one_of,
    positions,
    refuse,
    require,
    reshaped,
    with_axis,
)
from varjit.tracer.numpy_rules.conversion import (
    as_array,
    as_axis,
    as_operand,
    as_shape,
    is_scalar,
    result_type,
)
from varjit.tracer.numpy_rules.rearranging import cycled
from varjit.tracer.numpy_rules.ufuncs import as_output, check_casting, deliver
from varjit.tracer.numpy_rules.views import moveaxis
from varjit.tracer.values import Array, from_size

_MOST_CHOICES = 63
"""NumPy broadcasts at most 64 arrays, and the index is one of them."""


def _as_indices(indices: Any) -> Any:
    """Integers, of which bools are 0 and 1 here and not a mask."""
    if isinstance(indices, (list, tuple)) and not indices:
        return as_array(indices, INDEX)
    array = as_array(indices)
    if array.dtype.kind not in "biu":
        raise NoLowering("indices that are not integers have no compiled form")
    return indices if is_scalar(indices) and array.dtype.kind != "b" else cast(array, INDEX)


def _brought_inside(indices: Any, extent: Size, mode: Any) -> Any:
    """Indices after NumPy's `mode`. With "raise" they are left for indexing to check."""
    if one_of(mode, "mode", "raise", "wrap", "clip") == "raise":
        return indices
    need_elements(extent, "wrapping or clipping an index")
    return indices % from_size(extent) if mode == "wrap" else clamped(indices, extent)


def _same_dtype_out(value: Any, out: Any) -> Any:
    if out is not None and out.dtype != value.dtype:
        raise NoLowering("an output of another dtype has no compiled form")
    return deliver(value, out)


@rule(np.take)
def take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: str = "raise") -> Any:
    array, axis = with_axis(a, axis)
    picked = along(array, axis, _brought_inside(_as_indices(indices), array.extents[axis], mode))
    return _same_dtype_out(in_c_order(picked), out)


def _key_along(array: Array, indices: Any, axis: int) -> tuple[Array, ...]:
    indices = as_array(indices)
    refuse(IndexError("`indices` must be an integer array"), indices.dtype.kind not in "iu")
    refuse(ValueError("`indices` and `arr` must have as many dimensions"), indices.ndim != array.ndim)
    return tuple(
        indices if k == axis else lying_along(positions(extent), k, array.ndim)
        for k, extent in enumerate(array.extents)
    )


@rule(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Array:
    array, axis = with_axis(arr, axis)
    return array[_key_along(array, indices, axis)]


@rule(np.put_along_axis)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    if axis is None:
        raise NoLowering("axis=None has no compiled form")
    array = as_output(arr)
    array[_key_along(array, indices, as_axis(axis, array.ndim))] = values


def _source_for(target: Array, values: Any) -> Array:
    if isinstance(values, Array) and values.storage is target.storage:
        raise NoLowering("filling an array from itself in this way has no compiled form")
    return flattened(as_array(values, target.dtype))


@rule(np.put)
def put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    array, indices = as_output(a), flattened(_as_indices(ind))
    values, size = _source_for(array, v), sizes.product(array.extents)
    need_elements(size, "put")
    if values.size == 0:
        return
    indices = _brought_inside(indices, size, mode)
    # NumPy checks each index as it comes to it, so the elements before a bad one are written.
    inside = (indices >= -array.size) & (indices < array.size)
    valid = indices[: np.where(inside, indices.size, positions(indices.extents[0])).min(initial=indices.size)]
    map = IndexMap(valid.extents, unflatten(lookup(0), array.extents))
    array.write(cycled(values, valid.extents[0]).read(), map, (valid % array.size).read())
    message = "an index is out of bounds for an array of size {0}"
    require(valid.size == indices.size, IndexError, message, array.size)


def _mask_for(array: Array, mask: Any) -> Array:
    mask = as_array(mask, BOOL)
    require(mask.size == array.size, ValueError, "mask and data must be the same size")
    return reshaped(mask, array.extents)


@rule(np.putmask)
def putmask(a: Any, /, mask: Any, values: Any) -> None:
    array = as_output(a)
    if isinstance(values, Array):
        check_casting(values.dtype, array.dtype, "safe")
    mask, values = _mask_for(array, mask), _source_for(array, values)
    if values.size > 0:
        call(
            np.copyto,
            array,
            reshaped(cycled(values, sizes.product(array.extents)), array.extents),
            where=mask,
        )


@rule(np.place)
def place(arr: Any, mask: Any, vals: Any) -> None:
    array = as_output(arr)
    if isinstance(vals, Array):
        check_casting(vals.dtype, array.dtype, "safe")
    mask, values = _mask_for(array, mask), _source_for(array, vals)
    need_elements(values.extents[0], "placing the elements")
    turn = (np.cumsum(flattened(mask)) - 1) % values.size
    call(np.copyto, array, reshaped(values[turn], array.extents), where=mask)


@rule(np.compress)
def compress(condition: Any, a: Any, axis: Any = None, out: Any = None) -> Array:
    mask = as_array(condition)
    refuse(ValueError("condition must be a 1-d array"), mask.ndim != 1)
    return take(a, np.flatnonzero(mask), axis, out)


@rule(np.ndarray.compress)
def compress_method(a: Any, condition: Any, axis: Any = None, out: Any = None) -> Array:
    return compress(condition, a, axis, out)


@rule(np.extract)
def extract(condition: Any, arr: Any) -> Array:
    return compress(flattened(condition), arr)


@rule(np.choose)
def choose(a: Any, choices: Any, out: Any = None, mode: str = "raise") -> Any:
    if not isinstance(choices, (list, tuple, Array)) or is_scalar(choices):
        raise NoLowering("choices must be a sequence")
    refuse(ValueError(f"Need from 1 to {_MOST_CHOICES} choices."), not 0 < len(choices) <= _MOST_CHOICES)
    options = [as_operand(option) for option in choices]
    index, dtype = _brought_inside(as_array(_as_indices(a)), len(options), mode), result_type(*options)
    require((index >= 0) & (index < len(options)), ValueError, "invalid entry in choice array")
    picked = as_array(options[0], dtype)
    for number, option in enumerate(options):
        picked = choice(index == number, as_array(option, dtype), picked)
    return _same_dtype_out(in_c_order(picked), out)


@rule(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Array:
    masks, options = [as_array(mask) for mask in condlist], [as_operand(option) for option in choicelist]
    refuse(ValueError("select needs as many choices as conditions"), not masks or len(masks) != len(options))
    refuse(TypeError("conditions should be boolean ndarrays"), any(mask.dtype != BOOL for mask in masks))
    dtype = result_type(*options, as_operand(default))
    picked = cast(as_array(default), dtype)
    for mask, option in zip(reversed(masks), reversed(options)):
        check_casting(as_array(option).dtype, dtype, "same_kind")
        picked = np.where(mask, cast(as_array(option), dtype), picked)
    return in_c_order(picked)


@rule(np.piecewise)
def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Array:
    array = as_array(x)
    if not array.ndim or not isinstance(condlist, (list, tuple)) or not all(map(np.ndim, condlist)):
        raise NoLowering("piecewise needs an array and a list of masks")
    masks = list(as_array(condlist, BOOL))
    if len(funclist) == len(masks) + 1:
        masks.append(~np.any(as_array(masks), axis=0))
    refuse(ValueError("expected one function for each condition, or one more"), len(funclist) != len(masks))
    values = call(np.zeros_like, array)
    for mask, piece in zip(masks, funclist):
        if is_scalar(piece):
            values[mask] = piece
            continue
        chosen, before = array[mask], current().snapshot()
        part = current().call_function(piece, chosen, *args, **kw)
        # NumPy does not call a function whose mask is all false.
        if any(op.has_effect for op in current().builder.block.ops[before.ops :]):
            raise NoLowering("a piece that may fail or has effects has no compiled form")
        values[mask] = part
    return values


def _each_row(function: Any, rows: Any, args: Any, kwargs: Any) -> Any:
    """Traced like a user's function, so that its loop stays one."""
    first = np.asarray(function(rows[0], *args, **kwargs))
    results = np.empty((len(rows), *first.shape), first.dtype)
    results[0] = first
    for k in range(1, len(rows)):
        results[k] = function(rows[k], *args, **kwargs)
    return results


@rule(np.apply_along_axis)
def apply_along_axis(func1d: Any, axis: Any, arr: Any, *args: Any, **kwargs: Any) -> Array:
    array = as_array(arr)
    axis = as_axis(axis, array.ndim)
    *batch, length = (moved := moveaxis(array, axis, -1)).extents
    need_elements(sizes.product(batch), "apply_along_axis")
    # The function may write to its row, so the rows are a view.
    row, place = axes(shape := (sizes.product(batch), length))
    rows = moved.through(IndexMap(shape, (*unflatten(row, tuple(batch)), place)))
    results = current().call_function(_each_row, func1d, rows, args, kwargs)
    results = reshaped(results, (*batch, *results.extents[1:]))
    added = range(len(batch), results.ndim)
    return moveaxis(results, added, range(axis, axis + len(added)))


@rule(np.argwhere)
def argwhere(a: Any) -> Array:
    array = as_array(a)
    if not array.ndim:
        raise NoLowering("argwhere of a scalar has no compiled form")
    return layout.copied(call(np.stack, np.nonzero(array), axis=1), (1, 0))


@rule(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return as_array(a, BOOL).sum(axis=axis, dtype=np.intp, keepdims=keepdims)


def _fastest_first(shape: Any, order: Any) -> list[tuple[int, Size]]:
    numbered = list(enumerate(as_shape(shape)))
    if not numbered:
        raise NoLowering("a shape with no axes has no compiled form")
    return numbered if one_of(order, "order", "C", "F") == "F" else numbered[::-1]


@rule(np.unravel_index)
def unravel_index(indices: Any, shape: Any, order: str = "C") -> tuple[Any, ...]:
    rest, extents = in_c_order(as_array(_as_indices(indices), INDEX)), _fastest_first(shape, order)
    size = from_size(sizes.product(extent for _, extent in extents))
    require(
        (rest >= 0) & (rest < size), ValueError, "an index is out of bounds for array with size {0}", size
    )
    found = {}
    for axis, extent in extents:
        rest, found[axis] = np.divmod(rest, from_size(extent))
    return tuple(found[axis] for axis in sorted(found))


@rule(np.ravel_multi_index)
def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: str = "C") -> Any:
    indices, extents = (
        [as_array(_as_indices(index), INDEX) for index in multi_index],
        _fastest_first(dims, order),
    )
    refuse(ValueError("multi_index needs one index for each axis"), len(indices) != len(extents))
    if not current().facts.ensure(2**62 - sizes.product(extent for _, extent in extents)):
        raise NoLowering("an array of this shape may be too large")
    flat: Any = 0
    for axis, extent in reversed(extents):
        index = _brought_inside(indices[axis], extent, mode)
        require((index >= 0) & (index < from_size(extent)), ValueError, "invalid entry in coordinates array")
        flat = flat * from_size(extent) + index
    return flat


@rule(np.trim_zeros)
def trim_zeros(filt: Any, trim: str = "fb") -> Array:
    trim = one_of(trim, "trim", "fb", "bf", "f", "b")
    if not isinstance(filt, Array) or filt.ndim != 1:
        raise NoLowering("only 1-D arrays can be trimmed")
    place, is_kept = positions(filt.extents[0]), filt != 0
    first = np.where(is_kept, place, filt.size).min(initial=filt.size) if "f" in trim else None
    stop = np.where(is_kept, place + 1, 0).max(initial=0) if "b" in trim else None
    return filt[first:stop]
