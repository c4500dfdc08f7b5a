"""Making arrays: from other values, filled, or counting."""

import functools
import math
import operator
from typing import Any

import numpy as np

from varjit.graph import ops
from varjit.graph.core import INDEX, Var
from varjit.graph.index_map import axes
from varjit.graph.ops.functions import DType
from varjit.graph.sizes import Shape
from varjit.tracer.context import current
from varjit.tracer.errors import NoLowering, Raises
from varjit.tracer.facts import Condition
from varjit.tracer.numpy_rules import broadcasting, call, layout, rule
from varjit.tracer.numpy_rules.conversion import (
    apply,
    as_array,
    as_dtype,
    as_element,
    as_operand,
    as_shape,
    as_size,
    check_size,
    dtype_of,
    is_python_number,
    is_scalar,
    result_type,
    static,
)
from varjit.tracer.numpy_rules.indexing import as_one_element, as_target, without_leading_ones
from varjit.tracer.numpy_rules.overlap import copy_into
from varjit.tracer.numpy_rules.positions import count
from varjit.tracer.numpy_rules.shapes import expand_dims
from varjit.tracer.numpy_rules.ufuncs import as_mask, check_casting
from varjit.tracer.values import Array, Order


def _converted(array: Array, dtype: DType, letter: str, copy: bool | None) -> Array:
    """The array in a dtype and order: itself if that will do, unless a copy is asked for."""
    letters = {"K": "", "A": "CF"}.get(letter, letter)
    may_keep = not copy and dtype == array.dtype
    if may_keep and (not letters or any(layout.is_contiguous(array, each) for each in letters)):
        return array
    order = layout.order_like(array, letter)
    walked = layout.transposed(array, order)
    made = Array.of(current().builder.cast(walked.read(), dtype), order)
    if may_keep:
        layout.note_forced_copy(walked, made)
    if copy is False:
        raise Raises(ValueError("Unable to avoid copy while creating an array as requested."))
    return made


@rule(np.array)
def array(
    object: Any, dtype: Any = None, *, copy: Any = True, order: Any = "K", subok: Any = False, ndmin: Any = 0
) -> Array:
    letter, copy = layout.order_letter(order, "K"), static(copy)
    if isinstance(copy, np._CopyMode):
        copy = None if copy is np._CopyMode.IF_NEEDED else bool(copy)
    if isinstance(object, Array):
        source = object if object.type is np.ndarray else layout.copied(object, (0,))
        letter = "K" if letter == "A" and not copy else letter
    elif copy is False:
        raise Raises(ValueError("Unable to avoid copy while creating an array as requested."))
    else:
        source, copy = as_array(object, dtype), True
    made = _converted(source, source.dtype if dtype is None else as_dtype(dtype), letter, copy)
    missing = static(ndmin) - made.ndim
    return expand_dims(made, tuple(range(missing))) if missing > 0 else made


@rule(np.asarray, np.asanyarray)
def asarray(a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None) -> Array:
    return array(a, dtype, copy=copy, order=order)


@rule(np.ascontiguousarray)
def ascontiguousarray(a: Any, dtype: Any = None) -> Array:
    return array(a, dtype, copy=None, order="C", ndmin=1)


@rule(np.asfortranarray)
def asfortranarray(a: Any, dtype: Any = None) -> Array:
    return array(a, dtype, copy=None, order="F", ndmin=1)


@rule(np.copy)
def _copy(a: Any, order: Any = "K", subok: Any = False) -> Array:
    return array(a, order=order)


@rule(np.ndarray.copy)
def _copy_method(a: Any, /, order: Any = "C") -> Any:
    return a if is_scalar(a) else array(a, order=order)


@rule(np.ndarray.astype)
def astype(
    a: Any, /, dtype: Any, order: Any = "K", casting: Any = "unsafe", subok: Any = True, copy: Any = True
) -> Any:
    dtype = as_dtype(dtype)
    check_casting(dtype_of(a), dtype, casting)
    if is_scalar(a):
        return call(dtype.type, a)
    return _converted(as_array(a), dtype, layout.order_letter(order, "K"), static(copy) or None)


@rule(np.astype)
def _astype_function(x: Any, dtype: Any, /, *, copy: Any = True) -> Any:
    if is_python_number(x) or isinstance(x, (list, tuple)):
        raise Raises(TypeError("Input should be a NumPy array or scalar."))
    return astype(x, dtype, copy=copy)


@rule(np.copyto)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    target, value = as_target(dst), as_operand(src)
    weak = is_python_number(value) and result_type(target, value) == target.dtype
    check_casting(target.dtype if weak else dtype_of(value), target.dtype, casting)
    if not weak:
        value = without_leading_ones(as_array(value), target.ndim)
    copy_into(target, value, as_mask(where))


@rule(np.ndarray.fill)
def _fill(a: Any, value: Any, /) -> None:
    target = as_target(a)
    broadcasting.assign(target, Array.of(as_one_element(value, target.dtype)))


def _new(shape: Shape, dtype: DType, order: Order, fill: Any) -> Array:
    """A new array, which is left empty if `fill` is None."""
    check_size(shape, dtype)
    if fill is None:
        return Array.of(current().builder.apply(ops.Empty(dtype, layout.permuted(shape, order))), order)
    if is_scalar(fill):
        weak = is_python_number(fill) and result_type(dtype, fill) == dtype
        value = fill if weak else as_array(fill)
    else:
        value = without_leading_ones(as_array(fill), len(shape))
        broadcasting.check_broadcasts(value.extents, shape)
    return broadcasting.spread(broadcasting.aligned(value, dtype, shape, order), shape, order)


def _fresh(fill: Any, shape: Any, dtype: Any = None, order: Any = "C") -> Array:
    extents, letter = as_shape(shape), layout.order_letter(order, "C")
    if letter not in "CF":
        raise Raises(ValueError("only 'C' or 'F' order is permitted"))
    return _new(extents, as_dtype(dtype), layout.named_order(letter, len(extents)), fill)


def _modelled(
    fill: Any, a: Any, dtype: Any = None, order: Any = "K", subok: Any = True, shape: Any = None
) -> Array:
    model, letter = as_array(a), layout.order_letter(order, "K")
    extents = model.extents if shape is None else as_shape(shape)
    same_rank = len(extents) == model.ndim
    walk = layout.order_like(model, letter) if same_rank else layout.named_order(letter, len(extents))
    return _new(extents, model.dtype if dtype is None else as_dtype(dtype), walk, fill)


for _fill_value, _function, _like in [
    (None, np.empty, np.empty_like),
    (False, np.zeros, np.zeros_like),
    (True, np.ones, np.ones_like),
]:
    rule(_function)(functools.partial(_fresh, _fill_value))
    rule(_like)(functools.partial(_modelled, _fill_value))


@rule(np.full)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C") -> Array:
    fill = as_operand(fill_value)
    return _fresh(fill, shape, dtype_of(fill) if dtype is None else dtype, order)


@rule(np.full_like)
def full_like(
    a: Any, fill_value: Any, dtype: Any = None, order: Any = "K", subok: Any = True, shape: Any = None
) -> Array:
    return _modelled(as_operand(fill_value), a, dtype, order, subok, shape)


@rule(np.arange)
def arange(start: Any = None, stop: Any = None, step: Any = None, dtype: Any = None) -> Array:
    if stop is None:
        start, stop = None, start
    given = [0 if start is None else start, stop, 1 if step is None else step]
    if not all(map(is_scalar, given)):
        raise NoLowering("arange of anything but scalars has no compiled form")
    natural = np.result_type(INDEX, *map(dtype_of, given))
    dtype = natural if dtype is None else as_dtype(dtype)
    if "c" in (natural.kind, dtype.kind) or dtype.kind == "b" or dtype == np.float16:
        raise NoLowering(f"arange of dtype {dtype} has no compiled form")
    var = (_whole_range if natural == INDEX else _stepped_range)(dtype, *given)
    check_size(var.shape, dtype)
    return Array.of(var)


def _whole_range(dtype: DType, start: Any, stop: Any, step: Any) -> Var:
    context = current()
    first, stride = as_size(call(int, start)), as_size(call(int, step))
    distance = as_size(call(operator.sub, call(int, stop), call(int, start)))
    context.check(Condition(stride, "!="), ZeroDivisionError, "division by zero")
    is_forward = context.facts.decide(stride)
    if is_forward is None or (dtype.kind == "f" and dtype.itemsize < 8 and stride != 1):
        return _stepped_range(dtype, start, stop, step)
    shape = (count(distance, stride) if is_forward else count(-distance, -stride),)
    if dtype != INDEX and shape != (0,):
        as_element(call(int, start), dtype)
    return context.builder.cast(context.builder.index(first + stride * axes(shape)[0], shape), dtype)


def _stepped_range(dtype: DType, start: Any, stop: Any, step: Any) -> Var:
    """NumPy stores the first two elements, and makes the rest from their difference."""
    builder = current().builder
    steps = call(operator.truediv, call(operator.sub, stop, start), step)
    shape = (current().facts.maximum(as_size(call(math.ceil, steps)), 0),)
    first, second = as_element(start, dtype), as_element(call(operator.add, start, step), dtype)
    counter = builder.cast(builder.index(axes(shape)[0], shape), dtype)
    return apply("add", first, apply("multiply", counter, apply("subtract", second, first)))
